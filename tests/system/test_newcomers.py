"""A newcomer to a running job costs only itself, whatever is wrong with it."""

import os
import signal

import pytest
from harness import Code, together
from survivors import (
    SURVIVOR,
    agreed,
    commit_until_regroup,
    finish,
    send,
    start,
    state_of,
    team,
    team_on,
    totals,
    wait_for_place,
)

LARGE = 16_000_000  # bytes of state
# With these options the loss of any other worker, or a restart, would end the job.
POLICIES = {"fail": [], "replace": ["--max-restarts", 0], "shrink": ["--min-size", 2]}


def create(daemon, tmp_path, policy):
    return daemon.create(2, "--input", tmp_path / "data", "--max-size", 3, "--on-failure", policy, *POLICIES[policy])


def reasons(daemon, job):
    """What status says of workers that were turned away."""
    seen = daemon.job(job)
    return " ".join([seen["refusal"], *(generation["cause"]["message"] for generation in seen["generations"])])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "lack, code, reason", [("memory", Code.MEMORY, "memory"), ("files", Code.SYSTEM, "open files")]
)
def test_a_newcomer_that_lacks_something_is_turned_away(sandbox, daemon, tmp_path, records, policy, lack, code, reason):
    sandbox.let_allocations_fail()
    job = create(daemon, tmp_path, policy)
    workers = team(daemon, job, 2, "tcp")
    agreed(workers, "step 9")
    committed = agreed(workers, f"commit {LARGE if lack == 'memory' else 0}")
    newcomer = start(daemon, job, transport="tcp")
    wait_for_place(daemon, job, [newcomer])
    if lack == "memory":
        newcomer.limit_memory(LARGE // 4)
    else:
        newcomer.limit_descriptors()
    commit_until_regroup(workers)
    send(workers, "recover")
    if lack == "memory":
        newcomer.joined().send("view")
    assert reason in newcomer.error(code)
    assert agreed(workers) == committed
    assert [worker.size for worker in workers] == [2, 2]
    assert f"pid {newcomer.pid}" in reasons(daemon, job) and reason in reasons(daemon, job)
    agreed(workers, "commit 0")
    finish(daemon, workers, records)


def test_a_newcomer_with_another_wire_format_is_turned_away(daemon, tmp_path, records):
    job = create(daemon, tmp_path, "shrink")
    workers = team(daemon, job, 2)
    answer = start(daemon, job, wire_format="bfloat16").answer()
    assert answer.code == Code.REFUSED
    assert "COORD_WIRE_FORMAT differs: it has bfloat16, and that worker float32" in answer.text
    agreed(workers, "step 9")


def test_a_worker_with_too_few_descriptors_says_so_at_once_however_many_it_lacks(daemon):
    answers = []
    while not answers or answers[-1].code:
        prefix = ["prlimit", f"--nofile={len(answers) + 5}"]
        answers.append(daemon.joining(daemon.create(1), prefix=prefix).answer())
    for answer in answers[:-1]:
        assert answer.code == Code.SYSTEM and "open files" in answer.text, answer


@pytest.mark.parametrize("policy", POLICIES)
def test_newcomers_that_die_abort_or_leave_do_not_keep_out_a_good_one(daemon, tmp_path, records, policy):
    job = create(daemon, tmp_path, policy)
    workers = team(daemon, job, 2)
    send(workers, "compute 1")
    send(workers, "run 13 0")
    for commands in ["die"], ["abort"], ["leave"], ["recover", "die"], ["recover", "step 13", "leave"]:
        daemon.wait_job(job, lambda seen: seen["operations"] > 20, state="running", size=2)
        newcomer = start(daemon, job, *commands).joined()
        newcomer.popen.stdin.close()
        newcomer.wait()
    daemon.wait_job(job, lambda seen: seen["operations"] > 20, state="running", size=2)
    newcomer = start(daemon, job, "recover", "run 13 0").joined()
    for worker in *workers, newcomer:
        worker.ok()
    newcomer.signal(signal.SIGUSR1)
    workers.append(newcomer)
    state = agreed(workers)
    assert state[:3] == totals(records, state.passes) and newcomer.size == 3
    together(workers, "leave")
    daemon.wait_job(job, state="succeeded")


def test_newcomers_that_leave_one_after_another_without_a_commit_do_not_fail_the_job(daemon, tmp_path, records):
    job = daemon.create(2, "--input", tmp_path / "data", "--max-size", 4)
    workers = team(daemon, job, 2)
    committed = agreed(workers, "step 9")
    newcomer = start(daemon, job)
    commit_until_regroup(workers)
    send(workers, "recover")
    for _ in range(3):
        leaving, newcomer = newcomer.joined(), start(daemon, job)
        wait_for_place(daemon, job, [newcomer])
        together([leaving], "leave")
    newcomer.joined().send("recover")
    assert agreed([*workers, newcomer]) == committed
    finish(daemon, [*workers, newcomer], records)


@pytest.mark.parametrize("policy", ["fail", "shrink"])
def test_a_newcomer_behind_a_firewall_is_turned_away(hosts, tmp_path, records, policy):
    daemon = hosts.daemon(heartbeat_interval=0.1, unresponsive_after=1, dead_after=2)
    job = create(daemon, tmp_path, policy)
    workers = team_on(daemon, job, [hosts.add(1), hosts.add(2)])
    prefix = hosts.add(3)
    if policy == "fail":
        hosts.firewall(3, daemon.address.rpartition(":")[2])
    else:
        hosts.drop(3, [1])  # it reaches one of the two, so either end of the broken link could go
    committed = agreed(workers, "step 9")
    newcomer = start(daemon, job, prefix=prefix)
    commit_until_regroup(workers)
    assert agreed(workers, "recover") == committed
    assert "reach" in newcomer.error(Code.LINK)
    assert "host h3" in reasons(daemon, job)
    finish(daemon, workers, records)


def test_a_waiting_newcomer_does_not_take_the_rank_that_run_is_starting_again(daemon, tmp_path, records):
    script = f"""[ $COORD_RANK = 0 ] && exec {SURVIVOR}
        mkdir {tmp_path}/$COORD_RANK 2>&- || until [ -e {tmp_path}/go ]; do sleep 0.02; done
        exec {SURVIVOR} join recover 'run 9 2'"""
    options = "--input", tmp_path / "data", "--on-failure", "replace", "--max-restarts", 1, "--max-size", 4
    run = daemon.start_ctl("run", "-n", 3, *options, "sh", "-c", script)
    run.send("join\nrecover")
    pids = [worker["pid"] for worker in daemon.wait_job(1, lambda job: job["operations"], state="running")["workers"]]
    assert len([run.read_line() for _ in range(6)]) == 6
    newcomer = start(daemon, 1, "recover", "run 9 2", "leave")
    wait_for_place(daemon, 1, [newcomer])
    os.kill(pids[2], signal.SIGKILL)
    run.send("run 9 2")
    run.popen.stdin.close()
    daemon.wait_job(1, lambda job: [w["state"] for w in job["workers"] if w["pid"] in pids[:2]] == ["waiting"] * 2)
    (tmp_path / "go").touch()
    assert newcomer.joined().rank == 3
    newcomer.ok()
    assert state_of(newcomer.ok())[:3] == totals(records, 2)
    assert run.wait() == 0, run.log
    assert run.log.count("starting it again") == 1


@pytest.mark.parametrize("policy", POLICIES)
def test_newcomers_that_leave_over_the_size_of_the_state_are_named_with_it(daemon, tmp_path, records, policy):
    job = create(daemon, tmp_path, policy)
    workers = team(daemon, job, 2)
    committed = agreed(workers, "step 9")
    for _ in range(4):
        newcomer = start(daemon, job, "recover 8", "leave", host="new")
        commit_until_regroup(workers)
        assert agreed(workers, "recover") == committed
        assert "the buffer has" in newcomer.joined().error(Code.ARGUMENT)
        newcomer.ok()
        send(workers, "commit")
        assert all(worker.answer().code for worker in workers)
        assert agreed(workers, "recover") == committed
        refusal = daemon.job(job)["refusal"]
        assert f"host new, pid {newcomer.pid}" in refusal and "the buffer has" in refusal
    assert daemon.job(job)["generations"][0]["cause"]["message"] == "new workers are waiting to join"
    assert "Last refusal: a newcomer" in daemon.ctl("status", job).stdout
    finish(daemon, workers, records)


def test_a_full_job_names_its_limit(daemon):
    job = daemon.create(2, "--max-size", 2)
    team(daemon, job, 2)
    assert "no more than 2 workers (--max-size)" in start(daemon, job).error(Code.REFUSED)


def test_a_replacement_gets_its_rank_after_a_newcomer_has_failed_in_it(daemon, tmp_path, records):
    job = daemon.create(3, "--input", tmp_path / "data", "--on-failure", "replace", "--max-size", 4)
    workers = team(daemon, job, 3)
    agreed(workers, "step 9")
    committed = agreed(workers, "commit")
    newcomer = start(daemon, job)
    wait_for_place(daemon, job, [newcomer])
    workers.pop(1).kill()
    daemon.wait_job(job, state="recovering")
    real = start(daemon, job, "recover")
    wait_for_place(daemon, job, [real])
    send(workers, "recover")
    assert (newcomer.joined().rank, real.joined().rank) == (1, 3)
    newcomer.kill()
    workers.insert(1, real)
    assert agreed(workers) == committed
    assert [(worker.rank, worker.size) for worker in workers] == [(0, 3), (1, 3), (2, 3)]
    finish(daemon, workers, records)
