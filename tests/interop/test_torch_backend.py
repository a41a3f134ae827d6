"""The backend "coord" in two versions of PyTorch, on hosts of their own, where PyTorch's ports are free."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import COORDCTL, PATIENCE, ROOT
from manual import example

PEERS = Path(os.environ["COORD_PEERS"])
NEW, OLD = PEERS / "torch/bin/python", PEERS / "torch_old/bin/python"
CASES, LIVES = (Path(__file__).with_name(name) for name in ("torch_cases.py", "torch_lives.py"))
# Given no port, torchrun would dial the host by a name that does not resolve.
TORCHRUN = "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", 29500, "--nproc-per-node"
ENV = {
    "PYTHONPATH": f"{ROOT}/build/python:{ROOT}/tests/support",
    "OMP_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
    "GLOO_SOCKET_IFNAME": "lo",
}
both_versions = pytest.mark.parametrize("python", [NEW, OLD], ids=["new", "old"])


@pytest.fixture
def run(daemon, hosts):
    host = hosts.add(1)

    def run(*command, status=0, **variables):
        env = ENV | {"COORD_ADDRESS": daemon.socket} | variables
        process = daemon.sandbox.start(*host, *command, env=env)
        output, _ = process.popen.communicate(timeout=3 * PATIENCE)
        assert process.popen.returncode == status, process.log
        return output.decode() + (process.log if status else "")

    return run


def check_twice(daemon, output, size):
    places = sorted(re.findall(r"rank (\d+) of job (\d+)", output))
    job = places[0][1]
    assert places == [(str(rank), job) for rank in range(size)]
    return daemon.wait_job(job, state="succeeded")


@pytest.mark.parametrize(
    "command, transport",
    [((NEW, *TORCHRUN, 4), "auto"), ((COORDCTL, "run", "-n", 4, "--", OLD), "tcp")],
    ids=["new under torchrun", "old under coordctl over tcp"],
)
def test_gloos_results(daemon, run, tmp_path, command, transport):
    run(*command, CASES, tmp_path, COORD_TRANSPORT=transport)
    for rank in range(4):
        outcomes = json.loads((tmp_path / f"outcomes.{rank}").read_text())
        failures = [f"{name}, on rank {rank}: {failure}" for name, failure in outcomes.items() if failure]
        assert outcomes and not failures, "\n".join(failures)
    daemon.wait_job(1, state="succeeded")


@both_versions
def test_ends_and_failures(run, python):
    outcomes = json.loads(run(python, LIVES, "forks").splitlines()[-1])  # Gloo may print too
    expected = {  # of each rank, the exit status or a pattern of its error
        "again_with_one_store": [0, 0],
        "beside_a_default_group_of_gloo": [0, 0],
        "dropped_send": [0, 0],
        "unanswered_receive": [0, 0],
        "exception": [r"RuntimeError: .*rank 1 .*ValueError: a bad batch", "a bad batch"],
        "mismatch": [r"RuntimeError: .*rank 0 called allreduce\(3 .* rank 1 called allreduce\(4 "] * 2,
        "death_in_backward": [r"RuntimeError: .*rank 1 \(host h1, pid \d+\)", -9],
        "mismatch_in_backward": [r"RuntimeError: (?=.*allreduce)(?=.*barrier)"] * 2,
        "timeout": [r"RuntimeError: timed out: waiting for rank 1", 0],
        "timeout_of_a_subgroup": [r"RuntimeError: .*timed out after 0.2 s", 0],
        "longer_timeout_of_a_subgroup": ["give the longest timeout to the first init_process_group"] * 2,
    }
    assert outcomes.keys() == expected.keys()
    for name, ranks in expected.items():
        for outcome, wanted in zip(outcomes[name], ranks, strict=True):
            assert outcome == wanted or re.search(f"^{wanted}$" if wanted in (0, -9) else wanted, str(outcome), re.S), (
                f"{name}: {outcomes[name]}"
            )


def test_mp_spawn_makes_a_job_of_its_own(daemon, run):
    run(NEW, LIVES, "spawns")
    assert daemon.wait_job(1, state="succeeded")["name"].startswith("torch-")


def test_init_destroy_and_init_again(daemon, run):
    check_twice(daemon, run(COORDCTL, "run", "-n", 2, "--", NEW, LIVES, "twice"), 2)


def test_mpirun_needs_no_master(daemon, run):
    output = run("mpirun.mpich", "-n", 2, OLD, LIVES, "twice", "coord://")
    assert check_twice(daemon, output, 2)["name"].startswith("mpich-")


def test_the_store_reaches_other_hosts(sandbox, hosts):
    daemon = hosts.daemon()
    env = ENV | {"COORD_ADDRESS": daemon.address, "COORD_JOB": "a", "COORD_SIZE": 2, "GLOO_SOCKET_IFNAME": "eth0"}
    workers = [sandbox.start(*hosts.add(host), NEW, LIVES, "twice", "coord://", env=env) for host in (1, 2)]
    check_twice(daemon, "\n".join(worker.read_line() for worker in workers), 2)
    assert [worker.wait() for worker in workers] == [0, 0]


def test_a_program_that_joins_for_the_reader(run, tmp_path):
    (tmp_path / "numbers").write_text("".join(f"{number}\n" for number in range(101)))
    output = run(COORDCTL, "run", "-n", 2, "--input", tmp_path / "numbers", "--", OLD, LIVES, "reads")
    assert output.count("5050") == 2


def test_an_exception_reaches_the_other_ranks(daemon, hosts):
    host, env = hosts.add(1), ENV | {"COORD_ADDRESS": daemon.socket, "COORD_JOB": daemon.create(2)}
    workers = [daemon.sandbox.start(*host, OLD, LIVES, "raises", env=env | {"COORD_RANK": rank}) for rank in range(2)]
    assert [worker.wait() for worker in workers] == [1, 1]
    assert re.search(r"BackendError: .*rank 1 .*ValueError: a bad batch", workers[0].log)


def test_the_manuals_example(run, tmp_path):
    (tmp_path / "train.py").write_text(example("pytorch", "import coordclient.torch"))
    output = run(COORDCTL, "run", "-n", 2, "--", NEW, tmp_path / "train.py")
    assert float(re.search(r"loss (\S+)", output)[1]) < 0.01
