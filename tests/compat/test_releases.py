"""Earlier releases' programs, state and checkpoints work with this tree's, or are refused with the reason."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from harness import place, together
from releases import NEW, advance
from survivors import agreed, totals

POLICIES = pytest.mark.parametrize("policy", ["shrink", "replace"])


def lose_last_rank(daemon, build, job, workers, policy):
    """Kills a worker that has read past the last commit. Returns the workers of the next generation."""
    agreed(workers, "step 7")
    workers[-1].kill()
    for worker in workers[:-1]:
        worker.send("recover")
    return [*workers[:-1], *replacements(daemon, build, job, workers, policy)]


def replacements(daemon, build, job, workers, policy):
    if policy != "replace":
        return []
    rank = len(workers) - 1
    return [build.worker(daemon, job, "recover", rank=rank, **place("mixed", rank)).joined()]


def finish(daemon, job, workers, records):
    assert agreed(workers, "run 50 2")[:3] == totals(records, 2)
    together(workers, "leave")
    daemon.ctl("wait", job)


def loaded_libraries(worker):
    lines = Path(f"/proc/{worker.pid}/maps").read_text().splitlines()
    return {Path(line.split()[-1]).parent for line in lines if "libcoordclient" in line}


def contains(new, old):
    """Whether JSON has every key of older JSON, with the same value."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@POLICIES
@pytest.mark.parametrize("library", ["new", "old", "static"])
def test_old_programs_recover_under_the_new_daemon(sandbox, old, data, records, library, policy):
    build, expected = {
        "new": (replace(old, library_directory=NEW.directory / "lib"), {NEW.directory / "lib"}),
        "old": (old, {old.directory / "lib"}),
        "static": (replace(old, worker_name="survivor-static"), set()),
    }[library]
    daemon = NEW.daemon(sandbox)
    job = old.create(daemon, 4, "--input", data, "--on-failure", policy)
    workers = build.team(daemon, job, 4)
    assert loaded_libraries(workers[0]) == expected
    committed = advance(workers)
    workers = lose_last_rank(daemon, build, job, workers, policy)
    assert agreed(workers) == committed
    finish(daemon, job, workers, records)


@POLICIES
def test_new_workers_recover_under_the_old_daemon(sandbox, old, data, records, policy):
    daemon = old.daemon(sandbox)
    job = NEW.create(daemon, 4, "--input", data, "--on-failure", policy)
    workers = NEW.team(daemon, job, 4)
    committed = advance(workers)
    workers = lose_last_rank(daemon, NEW, job, workers, policy)
    assert agreed(workers) == committed
    finish(daemon, job, workers, records)


@pytest.mark.parametrize("daemon_is_old", [True, False], ids=["old daemon", "old workers"])
def test_the_key_works_between_releases(sandbox, old, data, records, daemon_is_old):
    key = sandbox.directory / "key"
    sandbox.run(old.coordctl, "keygen", key)
    serving, working = (old, NEW) if daemon_is_old else (NEW, old)
    daemon = serving.daemon(sandbox, key_file=key)
    job = serving.create(daemon, 2, "--input", data)
    workers = [working.worker(daemon, job, rank=rank, key_file=key) for rank in range(2)]
    agreed([worker.joined() for worker in workers], "recover")
    finish(daemon, job, workers, records)


@pytest.mark.parametrize("library", ["new", "old"])
def test_the_old_python_package_works(sandbox, old, tmp_path, data, records, library):
    package = shutil.copytree(old.directory / "python/coordclient", tmp_path / "path/coordclient")
    if library == "new":
        shutil.copy(NEW.directory / "lib/libcoordclient.so", package)
    program = """import coordclient, zlib
with coordclient.join() as group, group.reader() as reader:
    assert group.recover(b"first") == b"first"
    sums = [zlib.crc32(record) for record in reader]
    print(group.allreduce(len(sums)), group.allreduce(sum(sums)))
    group.commit(b"last")
"""
    command = sys.executable, "-c", program
    result = NEW.daemon(sandbox).ctl("run", "-n", 2, "--input", data, *command, env={"PYTHONPATH": package.parent})
    _, count, checksum = totals(records)
    assert sorted(result.stdout.splitlines()) == [f"[{rank}] {count} {checksum}" for rank in range(2)]


@pytest.mark.parametrize("worker_is_old", [True, False], ids=["old workers", "new workers"])
@pytest.mark.parametrize("coordctl_is_old", [True, False], ids=["old coordctl", "new coordctl"])
def test_coordctl_works_with_the_other_daemon(sandbox, old, tmp_path, data, records, coordctl_is_old, worker_is_old):
    ours, theirs = (old, NEW) if coordctl_is_old else (NEW, old)
    daemon = theirs.daemon(sandbox)
    survivor = (old if worker_is_old else NEW).survivor
    script = f"""if [ $COORD_RANK = 1 ] && mkdir {tmp_path}/died 2>/dev/null; then
            exec {survivor} join recover 'step 50' commit die
        fi
        exec {survivor} join recover 'run 50 2'"""
    result = ours.ctl(daemon, "run", "-n", 3, "--input", data, "--on-failure", "replace", "sh", "-c", script)
    assert result.stdout.count(" {} {} {} ".format(*totals(records, 2))) == 3
    assert "rank 1 was killed by SIGKILL; starting it again" in result.stderr
    ours.ctl(daemon, "wait", 1)
    assert ours.ctl(daemon, "status", 1).stdout.startswith("Job 1: succeeded")
    assert ours.ctl(daemon, "tree", 1).stdout.count("rank ") == 3

    if not coordctl_is_old:
        assert "too old to search" in ours.ctl(daemon, "status", "--state", "failed", status=1).stderr

    job = ours.create(daemon, 2, "--input", data)
    assert "2 splits" in ours.ctl(daemon, "splits", job).stdout
    shares = [ours.ctl(daemon, "cat", job, "--rank", rank, text=False).stdout for rank in range(2)]
    assert b"".join(shares).splitlines() == records
    ours.ctl(daemon, "cancel", job, "--reason", "no longer needed")
    assert "no longer needed" in ours.ctl(daemon, "wait", job, status=1).stderr


@pytest.mark.parametrize("worker_is_old", [True, False], ids=["old workers", "old daemon"])
def test_a_job_with_a_part_of_an_old_release_shows_no_times(sandbox, old, data, records, worker_is_old):
    build, daemons = (old, NEW) if worker_is_old else (NEW, old)
    daemon = daemons.daemon(sandbox)
    job = NEW.create(daemon, 4, "--input", data)
    finish(daemon, job, build.team(daemon, job, 4), records)
    seen = json.loads(NEW.ctl(daemon, "status", job, "--json").stdout)["jobs"][0]
    assert seen["timing"] is None and [worker["times"] for worker in seen["workers"]] == [None] * 4
    assert "Time spent" not in NEW.ctl(daemon, "status", job).stdout


def test_drain_says_that_the_daemon_is_too_old(sandbox, oldest):
    assert "needs a daemon of release 0.2.0" in oldest.daemon(sandbox).ctl("drain", "host0", status=1).stderr


@POLICIES
@pytest.mark.parametrize("worker_is_old", [True, False], ids=["old workers", "new workers"])
def test_a_job_runs_on_through_an_upgrade_and_then_recovers(sandbox, old, data, records, worker_is_old, policy):
    build = old if worker_is_old else NEW
    daemon = old.daemon(sandbox)
    job = old.create(daemon, 4, "--input", data, "--on-failure", policy)
    workers = build.team(daemon, job, 4)
    daemon.stop()
    advance(workers)
    NEW.take_over(daemon)
    committed = advance(workers)
    daemon.wait_job(job, lambda seen: all(worker["state"] == "running" for worker in seen["workers"]), commit=3)
    workers = lose_last_rank(daemon, build, job, workers, policy)
    assert agreed(workers) == committed
    finish(daemon, job, workers, records)
    assert daemon.job(job)["generation"] == 2


@pytest.mark.parametrize("coordctl_is_old", [True, False], ids=["old coordctl", "new coordctl"])
def test_coordctl_run_lasts_through_an_upgrade(sandbox, old, tmp_path, data, records, coordctl_is_old):
    build = old if coordctl_is_old else NEW
    daemon = old.daemon(sandbox)
    script = f"[ $COORD_RANK = 0 ] && exec {build.survivor}; exec {build.survivor} join recover 'run 50 2'"
    command = "run", "-n", 2, "--input", data, "--on-failure", "replace", "sh", "-c", script
    run = sandbox.start(build.coordctl, *command, env={"COORD_ADDRESS": daemon.socket})
    run.send("join\nrecover\nstep 50\ncommit")
    daemon.wait_job(1, commit=1)
    daemon.stop()
    NEW.take_over(daemon)
    run.send("recover\nrun 50 2")
    run.popen.stdin.close()
    assert run.wait() == 0, run.log
    assert run.popen.stdout.read().decode().count(" {} {} {} ".format(*totals(records, 2))) == 2
    assert daemon.job(1)["state"] == "succeeded"


@POLICIES
def test_a_recovery_that_began_before_an_upgrade_ends_after_it(sandbox, old, data, records, policy):
    daemon = old.daemon(sandbox)
    job = old.create(daemon, 4, "--input", data, "--on-failure", policy)
    workers = old.team(daemon, job, 4)
    committed = advance(workers)
    workers[3].kill()
    for worker in workers[:2]:
        worker.send("recover")
    states = ["waiting", "waiting", "running", "lost"]
    daemon.wait_job(job, lambda seen: [worker["state"] for worker in seen["workers"]] == states, state="recovering")
    daemon.kill()
    NEW.take_over(daemon)
    assert daemon.job(job)["state"] == "recovering"
    workers[2].send("recover")
    workers = [*workers[:3], *replacements(daemon, old, job, workers, policy)]
    assert agreed(workers) == committed
    finish(daemon, job, workers, records)
    assert daemon.job(job)["generations"][0]["lost"] == "rank 3"


def test_stored_jobs_keep_their_json_and_an_unformed_one_runs(sandbox, old, data, records):
    daemon = old.daemon(sandbox)
    good = old.create(daemon, 2, "--name", "good", "--input", data)
    finish(daemon, good, old.team(daemon, good, 2), records)
    bad = old.create(daemon, 2, "--name", "bad", "--input", data)
    old.team(daemon, bad, 2)[1].kill()
    daemon.wait_job(bad, state="failed")
    old.ctl(daemon, "cancel", dropped := old.create(daemon, 5), "--reason", "wrong size")
    unformed = old.create(daemon, 3, "--name", "later", "--input", data, "--tasks", 2)
    daemon.restart()  # so that both daemons answer from what was stored
    before = {job: json.loads(old.ctl(daemon, "status", job, "--json").stdout)["jobs"][0] for job in range(1, 5)}
    daemon.stop()
    NEW.take_over(daemon)
    for job in good, bad, dropped, unformed:
        assert contains(after := daemon.job(job), before[job]), (after, before[job])
    assert "Progress:    pass 2 all read" in daemon.ctl("status", good).stdout
    finish(daemon, unformed, NEW.team(daemon, unformed, 3), records)
    assert daemon.create(1) == 5


@pytest.mark.parametrize("order", ["", "--shuffle 1", "--balance", "--shuffle 1 --balance"])
@pytest.mark.parametrize("size", [3, 2])
def test_new_workers_resume_from_an_old_checkpoint(sandbox, old, tmp_path, data, records, size, order):
    options = "--input", data, "--checkpoint-dir", tmp_path / "checkpoints"
    daemon = old.daemon(sandbox)
    workers = old.team(daemon, old.create(daemon, 3, *options), 3)
    written = agreed(workers, "step 0")  # the first commit is always written
    for worker in workers:
        worker.kill()
    daemon = NEW.daemon(sandbox)
    job = NEW.create(daemon, size, *options, *order.split())
    workers = [NEW.worker(daemon, job, "recover") for _ in range(size)]
    resumed = agreed([worker.joined() for worker in workers])
    assert (resumed.records, resumed.checksum) == (60, written.checksum)
    finish(daemon, job, workers, records)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("old_rank", [0, 1])
@pytest.mark.parametrize("daemon_is_old", [True, False], ids=["old daemon", "new daemon"])
def test_a_job_of_mixed_releases_is_refused(sandbox, oldest, daemon_is_old, old_rank, transport):
    daemon = (oldest if daemon_is_old else NEW).daemon(sandbox)
    job = daemon.create(2)
    builds = [oldest if rank == old_rank else NEW for rank in range(2)]
    first = builds[0].worker(daemon, job, rank=0, transport=transport)
    daemon.wait_job(job, joined=1)
    second = builds[1].worker(daemon, job, rank=1, transport=transport)
    if daemon_is_old:  # it forms the job, and the workers find out as they link
        answers = [first.answer(), second.answer()]
        assert all(answer.code for answer in answers)
        assert "versions differ" in answers[1 - old_rank].text
        assert "versions differ" in daemon.wait_job(job, state="failed")["cause"]["message"]
    else:
        answer = second.answer()
        assert answer.code and "versions differ" in answer.text
        assert "versions differ" in daemon.job(job)["refusal"]
        assert builds[0].worker(daemon, job, rank=1, transport=transport).joined().rank == 1
        assert first.joined().rank == 0


@pytest.mark.parametrize("option", ["--shuffle 1", "--balance"])
def test_old_workers_and_daemons_do_not_ignore_an_order(sandbox, oldest, data, records, option):
    daemon = NEW.daemon(sandbox)
    job = NEW.create(daemon, 1, "--input", data, *option.split())
    assert f"the job has {option.split()[0]}" in oldest.worker(daemon, job).answer().text
    command = "run", "-n", 1, "--input", data, *option.split(), NEW.survivor, "join", "recover", "run 50 1"
    result = NEW.ctl(oldest.daemon(sandbox), *command, status=1)
    assert "the daemon is too old" in result.stdout + result.stderr
