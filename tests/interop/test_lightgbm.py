"""conda-forge's LightGBM trains through us, from Python and from C."""

import gzip
import json
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE, ROOT, place, process_stat, wait_until

PYTHON = Path(os.environ["COORD_PEERS"]) / "lightgbm/bin/python"
WORKER = Path(__file__).with_name("lightgbm_worker.py")
ENV = {"PYTHONPATH": ROOT / "build/python", "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}


def start(daemon, job, rank, *command, prefix=(), **variables):
    variables = {"address": daemon.address, "job": job, "rank": rank, **variables}
    env = ENV | {f"COORD_{name.upper()}": value for name, value in variables.items()}
    return daemon.sandbox.start(*prefix, *command, env=env)


def team(daemon, hosts, *command, job_options=()):
    """A worker for each letter of `hosts`, which names its host."""
    job = daemon.create(len(hosts), *job_options)
    return [start(daemon, job, rank, *command, host=host) for rank, host in enumerate(hosts)]


def result(workers):
    line = workers[0].read_line()
    assert [worker.wait() for worker in workers] == [0] * len(workers)
    return json.loads(line)


@pytest.mark.parametrize("size, layout", [(2, "shm"), (2, "tcp"), (3, "shm"), (4, "mixed")])
def test_as_good_as_its_own_sockets(sandbox, hosts, size, layout):
    prefix = hosts.add(1)  # its sockets need fixed ports, and listen on every address
    daemon = sandbox.daemon(prefix=prefix)
    job = daemon.create(size)
    command = PYTHON, WORKER, "compare"
    cases = result([start(daemon, job, r, *command, prefix=prefix, **place(layout, r)) for r in range(size)])
    print(*cases.items(), sep="\n")
    assert len(cases) == 9
    for name, case in cases.items():
        ours, theirs, alone = case["errors"]
        assert case["alike"] and (case["identical"] or size > 2), name
        assert ours == pytest.approx(theirs, rel=0.02), name
        # Over its own sockets too, LightGBM diverges in the first case, and votes poorly on rows this unevenly dealt.
        if name != "quantized in 32 bits" and "voting" not in name:
            assert ours < alone * 0.8, name


def test_training_alone_by_mistake_is_an_error(daemon):
    errors = result(team(daemon, "ab", PYTHON, WORKER, "traps"))
    assert "pre_partition" in errors["early"] and errors["rebuilt"]
    assert "in the thread that attached it" in errors["elsewhere"]
    assert "num_machines=2" in errors["forgetful"]
    assert "regresion" in errors["misspelt"]


def test_ranking_with_string_query_ids(daemon):
    found = result(team(daemon, "aabb", PYTHON, WORKER, "ranking"))
    assert found["queries"] == 180 and min(found["best first"]) > 0.95


def test_no_failed_collective_yields_a_model(daemon):
    cases = result([start(daemon, None, None, PYTHON, WORKER, "fail_at_every_call")])
    for attempts in cases.values():
        assert len(attempts) > 10
        assert all(re.match("rank 1 .* aborted: enough", error) for errors in attempts for error in errors)


@pytest.mark.parametrize("victim", [1, 2], ids=["helper", "trainer"])
def test_a_death_fails_the_others_within_a_second(daemon, victim):
    workers = team(daemon, "aabb", PYTHON, WORKER, "endless")
    assert [worker.read_line() for worker in workers] == ["busy"] * 4
    killed = time.monotonic()
    workers.pop(victim).kill()
    for worker in workers:
        noticed, message = worker.read_line().split(" ", 1)
        print(f"after {float(noticed) - killed:.3f} s: {message}")
        assert message.startswith(f"rank {victim} (host {'aabb'[victim]}") and float(noticed) - killed < 1
    assert [worker.wait() for worker in workers] == [1] * 3


def test_ctrl_c_while_lightgbm_waits(daemon):
    workers = team(daemon, "ab", PYTHON, WORKER, "endless")
    assert [worker.read_line() for worker in workers] == ["busy"] * 2
    workers[1].signal(signal.SIGSTOP)
    wait_until(lambda: [process_stat(worker.pid)[0] for worker in workers] == ["S", "T"])
    workers[0].signal(signal.SIGINT)
    assert workers[0].wait() == -signal.SIGINT
    workers[1].signal(signal.SIGCONT)
    assert re.search("rank 0 .*(interrupted|KeyboardInterrupt)", workers[1].read_line())


@pytest.fixture
def options(tmp_path):
    """Those of a job whose input is a small table."""
    draw = random.Random(1).random
    rows = [(draw(), draw(), draw()) for _ in range(3000)]
    (tmp_path / "rows.csv").write_text("".join(f"{a * b + c:.3f},{a:.3f},{b:.3f},{c:.3f}\n" for a, b, c in rows))
    return "--input", tmp_path / "rows.csv"


def test_the_manuals_programs(daemon, tmp_path, options):
    train, network = re.findall(r"```python\n(.*?)```", (ROOT / "docs/lightgbm.md").read_text(), re.DOTALL)
    whole = tmp_path / "rows.csv.gz"  # it cannot be split, so one rank has no rows
    whole.write_bytes(gzip.compress(options[1].read_bytes()))
    daemon.ctl("run", "-n", 2, "--input", whole, "--", PYTHON, "-c", train, env=ENV, cwd=tmp_path)
    assert "internal_count=2400 " in (tmp_path / "model.txt").read_text().partition("Tree=20\n")[2]
    daemon.ctl("run", "-n", 2, *options, "--", PYTHON, "-c", network, env=ENV, cwd=tmp_path)
    assert "internal_count=3000 " in (tmp_path / "model.txt").read_text().partition("Tree=99\n")[2]


def test_c_trains_the_same_trees_as_python(daemon, tmp_path, options):
    settings = "objective=regression num_threads=1 verbosity=-1 deterministic=true force_col_wise=true"
    command = BUILD / "examples/lightgbm_train", tmp_path / "model", 10, settings
    assert [worker.wait() for worker in team(daemon, "aabb", *command, job_options=options)] == [0] * 4
    expected = result(team(daemon, "ab", PYTHON, WORKER, "from_csv", job_options=options))
    trees = [text.partition("end of trees")[0] for text in ((tmp_path / "model").read_text(), expected)]
    assert trees[0] == trees[1] and "Tree=9" in trees[0]


def test_fashion_mnist_on_two_hosts(sandbox, hosts, tmp_path):
    """Five files that cannot be split leave one of the six workers empty."""
    lines = (ROOT / "build/data/train.csv").read_bytes().splitlines(keepends=True)
    (data := tmp_path / "data").mkdir()
    for part in range(5):
        (data / f"{part}.csv.gz").write_bytes(gzip.compress(b"".join(lines[part::5]), 0))
    prefixes, key = [hosts.add(1), hosts.add(2)], tmp_path / "key"
    sandbox.ctl("keygen", key)
    daemon = sandbox.daemon(prefix=prefixes[0], listen=f"{hosts.ipv4(1)}:0", key_file=key)
    command = PYTHON, ROOT / "client/examples/lightgbm_hosts.py", ROOT / "build/data/test.csv"

    def launch(size):
        job = daemon.create(size, "--input", data)
        return [start(daemon, job, rank, *command, prefix=prefixes[rank // 3], key_file=key) for rank in range(size)]

    def output(workers):
        wait_until(lambda: all(worker.popen.poll() is not None for worker in workers), timeout=4 * PATIENCE)
        assert [worker.wait() for worker in workers] == [0] * len(workers)
        return "".join(worker.popen.stdout.read().decode() for worker in workers)

    many, one = map(output, [launch(6), launch(1)])
    print(many, one)
    loads = sorted((int(own), int(host)) for own, host in re.findall(r"loaded (\d+) of its host's (\d+)", many))
    assert loads == [(0, 24000)] + [(12000, 24000)] * 2 + [(12000, 36000)] * 3
    first, second = map(float, re.findall(r"one of 2 trainers: accuracy (.*)", many))
    (alone,) = map(float, re.findall(r"one of 1 trainers: accuracy (.*)", one))
    assert first == second > 0.8 and abs(first - alone) < 0.01
