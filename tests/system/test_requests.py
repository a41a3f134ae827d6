"""Collectives that are started and waited for later: their order, their progress, and every way in which they end."""

import os

import pytest
from harness import BUILD, Code, Puppet, label, place, together, wait_until

LARGE = 600_000  # of int64: more than shared memory's boxes or a socket's buffers hold


def team(daemon, size, layout="shm", job_options=(), **variables):
    job = daemon.create(size, *job_options)
    workers = []
    for rank in range(size):
        settings = {"address": daemon.address, "job": job, "rank": rank, **place(layout, rank), **variables}
        env = {f"COORD_{name.upper()}": value for name, value in settings.items()}
        worker = daemon.sandbox.start(BUILD / "tests/starter", env=env, kind=Puppet)
        worker.host = settings.get("host", worker.host)
        worker.send("join")
        workers.append(worker)
    return [worker.joined() for worker in workers]


def start_three(workers):
    for count in (LARGE, 1, 1000):
        together(workers, f"start {count}")


def causes(workers, code, requests=3):
    """The messages of the workers' requests, which must all have failed so."""
    for worker in workers:
        for _ in range(requests):
            worker.send("wait")
    return {worker.error(code) for worker in workers for _ in range(requests)}


def finish(workers):
    """Sanitizers report through the exit status."""
    for worker in workers:
        worker.popen.stdin.close()
    assert [worker.wait() for worker in workers] == [0] * len(workers)


def threads(worker):
    return len(os.listdir(f"/proc/{worker.pid}/task"))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_started_calls_give_the_bits_of_blocking_ones(daemon, layout, size):
    workers = team(daemon, size, layout)
    for count in (1, 3000, 70_001):
        together(workers, f"compare {count}")
    finish(workers)


def test_requests_progress_while_their_worker_makes_no_call(daemon, layout):
    *absent, last = workers = team(daemon, 4, layout)
    start_three(absent)
    assert together(absent, "test") == ["0 0 0"] * 3
    for count in (LARGE, 1, 1000):
        last.do(f"sum {count}")
    wait_until(lambda: together(absent, "test") == ["1 1 1"] * 3)
    for _ in range(3):
        together(absent, "wait")
    finish(workers)


@pytest.mark.parametrize("blocking", ["barrier", "sum 5", "commit", "split 0"])
def test_a_blocking_call_comes_after_those_that_were_started(daemon, layout, blocking):
    *early, late = workers = team(daemon, 4, layout)
    together(workers, "recover")
    start_three(early)
    for worker in early:
        worker.send(blocking)
    start_three([late])
    late.do(blocking)
    for worker in early:
        worker.ok()
    assert together(workers, "test") == ["1 1 1"] * 4
    for _ in range(3):
        together(workers, "wait")
    finish(workers)


def test_only_a_group_that_starts_a_call_has_a_thread(daemon):
    workers = team(daemon, 2)
    before = threads(workers[0])
    together(workers, "misuse")
    together(workers, "split 0")
    together(workers, "sum 5")
    assert threads(workers[0]) == before
    start_three(workers)
    assert threads(workers[0]) == before + 1
    together(workers, "leave")
    wait_until(lambda: threads(workers[0]) == before)
    finish(workers)


def test_a_request_keeps_the_reducer_that_it_started_with(daemon, layout):
    workers = team(daemon, 4, layout)
    for worker in workers:
        worker.do("start 20000 custom")
    together(workers, "wait")
    finish(workers)


def test_a_subgroups_requests_do_not_wait_for_its_parents(daemon):
    first, second = workers = team(daemon, 2)
    together(workers, "split 0")
    first.do("start 7")
    together(workers, "whole")
    together(workers, "sum 9")
    assert first.do("test") == "0"
    second.do("leave")
    (message,) = causes([first], Code.LEFT, requests=1)
    assert "rank 1" in message
    finish(workers)


def test_a_death_fails_every_pending_request_with_its_cause(daemon, layout):
    *survivors, victim = team(daemon, 4, layout)
    start_three(survivors)
    survivors[0].do("watch")
    daemon.wait_waiting(survivors)
    victim.kill()
    assert all(label(victim) in message for message in causes(survivors, Code.LOST))
    together(survivors, "start 1")
    assert all(label(victim) in message for message in causes(survivors, Code.LOST, requests=1))
    finish(survivors)


def test_a_mismatch_fails_the_requests_after_it_and_not_those_before(daemon, layout):
    workers = team(daemon, 4, layout)
    together(workers, "start 10")
    together(workers, "wait")
    together(workers, lambda worker: f"start {21 if worker.rank == 2 else 20}")
    together(workers, "start 30")
    for message in causes(workers, Code.MISMATCH, requests=2):
        assert "operation 2" in message and "allreduce(20 x" in message and "allreduce(21 x" in message
    finish(workers)


def test_one_timeout_ends_all_pending_requests_and_names_the_late_rank(daemon, layout):
    *waiting, late = workers = team(daemon, 3, layout, timeout=0.5)
    start_three(waiting)
    (message,) = causes(waiting, Code.TIMEOUT)
    assert label(late) in message and "operation 1" in message
    finish(workers)


def test_an_interrupt_ends_pending_requests_and_the_wait_for_one(daemon, layout):
    interrupted, other, _ = workers = team(daemon, 3, layout)
    start_three([interrupted, other])
    interrupted.do("watch")
    interrupted.do("interrupt")
    causes([interrupted], Code.INTERRUPTED)
    assert causes([other], Code.ABORTED) == {f"{label(interrupted)} was interrupted"}
    finish(workers)


def test_leaving_lets_started_collectives_finish(daemon, layout):
    leaver, *others = workers = team(daemon, 4, layout)
    start_three([leaver])
    leaver.send("leave")
    for count in (LARGE, 1, 1000):
        together(others, f"sum {count}")
    leaver.ok()
    assert leaver.do("test") == "1 1 1"
    for _ in range(3):
        leaver.do("wait")
    finish(workers)
    daemon.wait_job(leaver.job, state="succeeded")


def test_leaving_after_an_abort_waits_for_nobody(daemon, layout):
    quitter, _ = workers = team(daemon, 2, layout)
    start_three([quitter])
    quitter.do("abort")
    quitter.do("leave")
    quitter.do("protect")
    assert quitter.do("test") == "1 1 1"
    assert all("enough" in message for message in causes([quitter], Code.ABORTED))
    finish(workers)


@pytest.mark.parametrize("death", [False, True])
def test_a_recovery_ends_the_requests_of_a_group_and_its_subgroups(daemon, layout, death):
    *starters, last = workers = team(daemon, 4, layout, ["--on-failure", "shrink"])
    together(workers, "recover")
    together(workers, "split 0")
    start_three(starters)
    together(workers, "whole")
    start_three(starters)
    if death:
        last.kill()
        wait_until(lambda: together(starters, "test") == ["1 1 1 1 1 1"] * 3)
        workers = starters
    together(workers, "recover")
    together(starters, "protect")
    assert together(starters, "test") == ["1 1 1 1 1 1"] * 3
    together(workers, f"start {LARGE}")
    causes(starters, Code.LOST if death else Code.ROLLBACK, requests=6)
    together(workers, "wait")
    finish(workers)


def test_a_child_is_refused_its_parents_request_which_goes_on(daemon):
    parent, other = workers = team(daemon, 2)
    parent.do("start 1000")
    parent.do("fork")
    other.do("sum 1000")
    parent.do("wait")
    finish(workers)


def test_the_manuals_example_sums_while_it_computes(sandbox):
    result = sandbox.ctl("run", "-n", 3, "--private", "--", BUILD / "examples/overlap")
    assert result.stdout.count("the last layer's gradient is 24") == 3
