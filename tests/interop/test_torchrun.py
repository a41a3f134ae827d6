"""Workers under torchrun on two hosts, through restarts that the two agents count differently."""

import shlex

import pytest
from harness import PUPPET
from launched import PEERS

# Rank 1 dies in its first two attempts. Rank 0 then waits for its agent to end it, where the agents agree on restarts,
# so that this one counts none. Elsewhere it fails of itself.
WORKER = """#!/bin/sh
puppet={puppet}
echo >>attempts.$RANK
if [ "$(wc -l <attempts.$RANK)" -le 2 ]; then
    exec $puppet join barrier "on 1 kill 9" "{survive}" >&2
fi
result=$($puppet join {read} "allreduce int32 sum 3" leave) || {{ echo "$result" >&2; exit 1; }}
echo $TORCHELASTIC_RESTART_COUNT $result >out.$RANK
"""


def static(host):
    return "--master-addr", "10.77.0.1", "--master-port", 29500, "--node-rank", host - 1


def c10d(host):
    meeting = "--rdzv-backend", "c10d", "--rdzv-endpoint", "10.77.0.1:29400", "--rdzv-id", "run7"
    return *meeting, "--rdzv-conf", f"is_host={host == 1}", "--local-addr", f"10.77.0.{host}"


@pytest.mark.parametrize(("rendezvous", "made_beforehand"), [(static, False), (c10d, True)])
def test_each_attempt_is_a_job(sandbox, hosts, rendezvous, made_beforehand):
    directory, daemon = sandbox.directory, hosts.daemon()
    env = {"COORD_ADDRESS": daemon.address, "OMP_NUM_THREADS": 1}
    if made_beforehand:
        (directory / "data").mkdir()
        (directory / "data/rows").write_text("1\n2\n3\n4\n")
        env["COORD_JOB"] = int(daemon.ctl("create", "--size", 2, "--input", "rows", cwd=directory / "data").stdout)
    survive = "compute 600000" if rendezvous is c10d else "barrier"
    worker = directory / "train"
    worker.write_text(WORKER.format(puppet=shlex.quote(str(PUPPET)), survive=survive, read="read" * made_beforehand))
    worker.chmod(0o755)

    torchrun = "env", "-C", directory, PEERS / "torch/bin/torchrun", "--nnodes", 2, "--max-restarts", 2, "--no-python"
    agents = [sandbox.start(*hosts.add(host), *torchrun, *rendezvous(host), worker, env=env) for host in (1, 2)]
    assert [agent.wait() for agent in agents] == [0, 0], agents[0].log + agents[1].log

    outcomes = [(directory / f"out.{rank}").read_text().split() for rank in (0, 1)]
    assert [words[0] for words in outcomes] == ["0" if rendezvous is c10d else "2", "2"]
    for rank, words in enumerate(outcomes):
        assert words[1:5] == ["ok", str(rank), "2", "3"] and words[-3:] == ["ok", "6", "ok"]
    if made_beforehand:
        assert sum(int(words[6]) for words in outcomes) == 4
    for job, state in enumerate(["failed", "failed", "succeeded"], start=1):
        daemon.wait_job(job, state=state)
