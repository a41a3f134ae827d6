"""The daemon is killed or frozen under its jobs, and comes back."""

import signal

import pytest
from harness import Code, label, together, within

QUICK = {"heartbeat_interval": 0.1, "unresponsive_after": 0.5, "dead_after": 1}


def test_a_running_job_goes_on_and_its_workers_come_back(daemon, layout):
    puppets = daemon.team(4, layout)
    before = daemon.job(puppets[0].job)["workers"]
    daemon.kill()
    together(puppets, "sum 1000 5")
    together(puppets, lambda puppet: f"split {puppet.rank % 2}")
    daemon.start()
    job = daemon.wait_job(puppets[0].job, lambda seen: all(worker["operations"] == 6 for worker in seen["workers"]))
    kept = "rank", "host", "pid", "parent", "address", "state"
    assert [[w[key] for key in kept] for w in job["workers"]] == [[w[key] for key in kept] for w in before]
    together(puppets, "whole")
    together(puppets, "leave")
    assert daemon.job(job["id"])["state"] == "succeeded"


def test_a_forming_job_forms(daemon):
    puppets = [daemon.joining("fit", size=3), daemon.joining("fit", size=3, address=daemon.socket)]
    job = daemon.wait_job("fit", joined=2)["id"]
    daemon.restart()
    puppets.append(daemon.joining("fit", size=3))
    assert [puppet.joined().job for puppet in puppets] == [job] * 3
    together(puppets, "sum 10")


def test_history_and_plans_are_whole(daemon, tmp_path):
    (tmp_path / "rows").write_text("".join(f"{row}\n" for row in range(1000)))
    together(daemon.team(2), "leave")
    daemon.team(2)[1].do("abort no disk")
    daemon.ctl("cancel", daemon.create(3, "--name", "unwanted"))
    readers = daemon.team(3, job=daemon.create(3, "--input", tmp_path / "rows"))
    history = [daemon.job(job) for job in (1, 2, 3)]
    assert [job["state"] for job in history] == ["succeeded", "failed", "cancelled"]
    first = readers[0].do("read")
    daemon.restart()
    assert [daemon.job(job) for job in (1, 2, 3)] == history
    shares = together(readers, "read")
    assert shares[0] == first and sum(int(share.split()[0]) for share in shares) == 1000


def test_an_outage_longer_than_the_liveness_timeout_kills_nobody(sandbox):
    killed, frozen = daemons = sandbox.daemon(**QUICK), sandbox.daemon(**QUICK)
    teams = [daemon.team(2) for daemon in daemons]
    killed.kill()
    frozen.process.signal(signal.SIGSTOP)
    together(teams[0] + teams[1], "compute 1300")
    killed.start()
    frozen.process.signal(signal.SIGCONT)
    for daemon, puppets in zip(daemons, teams, strict=True):
        together(puppets, "sum 10")
        daemon.wait_job(1, lambda seen: all(worker["operations"] for worker in seen["workers"]), state="running")
        together(puppets, "leave")
        daemon.ctl("wait", 1)


def test_a_job_whose_workers_all_went_meanwhile_ends_as_unknown(sandbox):
    daemon = sandbox.daemon(**QUICK)
    finished, crashed = daemon.team(2), daemon.team(2, "tcp")
    daemon.kill()
    together(finished, "leave")
    for puppet in crashed:
        puppet.kill()
    daemon.start()
    for job in 1, 2:
        assert "ranks 0, 1 went while the daemon was down" in daemon.wait_job(job, state="unknown")["cause"]["message"]


def test_a_failure_during_the_outage_is_the_cause_afterwards(daemon, layout):
    puppets = daemon.team(3, layout)
    daemon.kill()
    puppets[1].send("abort no disk")
    puppets[2].send("barrier")
    cause = puppets[2].error(Code.ABORTED)
    assert cause == f"{label(puppets[1])} aborted: no disk"
    puppets[1].kill()
    daemon.start()
    assert daemon.wait_job(1, state="failed")["cause"]["message"] == cause


@pytest.mark.parametrize("size, rank", [(7, 1), (12, 2)])
def test_a_rank_that_leaves_too_early_is_named_in_each_part_of_the_tree_that_it_cuts(daemon, size, rank):
    puppets = daemon.team(size, "tcp")
    together(puppets, "barrier")
    daemon.kill()
    puppets.pop(rank).send("leave")
    for puppet in puppets:
        puppet.send("barrier")
    assert {puppet.error(Code.LEFT) for puppet in puppets} == {f"rank {rank} left after operation 1"}


def test_a_death_is_named_in_a_subgroup_that_goes_on_after_the_other_ranks_have_left(daemon, layout):
    puppets = daemon.team(9, layout)
    *survivors, victim = [puppets[rank] for rank in (3, 4, 5, 6, 8)]
    together(puppets, lambda puppet: f"split {int(puppet in [*survivors, victim])}")
    together([puppets[rank] for rank in (0, 1, 2, 7)], "whole")
    together([puppets[rank] for rank in (0, 1, 2, 7)], "leave")
    daemon.kill()
    for puppet in survivors:
        puppet.send("barrier")
    with within(1, survivors):
        victim.kill()
        messages = {puppet.error(Code.LOST) for puppet in survivors}
    assert messages == {f"{label(victim)} died: its process ended before it left the job"}


def test_a_rank_that_froze_during_the_outage_is_still_found(sandbox):
    daemon = sandbox.daemon(**QUICK)
    waiting, frozen = daemon.team(2)
    daemon.kill()
    frozen.signal(signal.SIGSTOP)
    waiting.send("barrier")
    daemon.start()
    assert waiting.error(Code.LOST).startswith(f"{label(frozen)} was declared dead")
