"""Plans that are too large to make on the daemon's event loop."""

import contextlib
import json
import os
import sqlite3
from random import Random

import pytest
import wire
from harness import Code, together, wait_until
from hog import MIB


def write_manifest(path, files, hosts):
    """Each file is only on three of the hosts."""
    chance = Random(0)
    places = [",".join(chance.sample(hosts, 3)) for _ in range(min(files, 50_000))]
    lines = (
        f"/d/{number} {chance.getrandbits(27) + 1} only:{places[number % len(places)]}\n" for number in range(files)
    )
    path.write_text("".join(lines))
    return path


def is_planning(daemon):
    """It has threads only for that."""
    return len(os.listdir(f"/proc/{daemon.pid}/task")) > 1


def test_other_jobs_run_while_a_million_files_are_planned(daemon, tmp_path):
    hosts = [f"n{number}" for number in range(1250)]
    manifest = write_manifest(tmp_path / "manifest", 1_000_000, hosts)
    (worker,) = daemon.team(1)
    splits = daemon.start_ctl("splits", "-n", 10_000, "--manifest", manifest, "--hosts", ",".join(hosts))
    wait_until(lambda: is_planning(daemon))
    worker.do("leave")
    daemon.wait_job(worker.job, state="succeeded")
    assert is_planning(daemon) and not splits.has_output()
    splits.kill()
    wait_until(daemon.status, lambda seen: seen["total"]["memory"] < 33 * MIB)


@pytest.fixture
def large(daemon, tmp_path):
    """The options of a job whose plan has more spans than one stored page holds."""
    hosts = [f"host{number}" for number in range(16)]
    return "--manifest", write_manifest(tmp_path / "manifest", 100_000, hosts), "--hosts", ",".join(hosts)


def spans_of(daemon, job):
    with wire.Client(daemon.socket) as client:
        return [list(client.ask(input={"job": job, "plan": {"rank": rank}}).input.spans) for rank in range(16)]


def test_a_large_plan_is_stored_whole_or_made_again(daemon, large):
    job = daemon.create(16, *large)
    plan, status = spans_of(daemon, job), daemon.job(job)["input"]
    assert sum(sum(spans[2::4]) - sum(spans[1::4]) for spans in plan) == status["bytes"]
    daemon.restart()
    assert daemon.job(job)["input"] == status and spans_of(daemon, job) == plan
    assert daemon.ctl("splits", job).stdout == daemon.ctl("splits", "-n", 16, *large).stdout

    daemon.stop()  # as if it had been killed before the plan's last page
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "state.db", isolation_level=None)) as database:
        _, last = database.execute("SELECT key FROM records WHERE kind = 5 ORDER BY key")
        database.execute("DELETE FROM records WHERE kind = 5 AND key = ?", last)
    daemon.start()
    assert daemon.job(job)["input"]["splits"] == 0 and spans_of(daemon, job) == plan


def test_requests_that_wait_for_a_plan_are_answered_whatever_happens(daemon, large):
    job = daemon.create(16, *large)
    plan = {"job": job, "plan": {"rank": 0}}
    with wire.Client(daemon.socket) as client:
        client.socket.sendall(wire.frame(id=7, input=plan) + wire.frame(id=8, cancel={"job": {"id": job}}))
        cancelled, planned = client.receive(), client.receive()
        assert (cancelled.id, planned.id) == (8, 7) and "has ended (cancelled" in planned.error.message

        plan["job"] = daemon.create(16, *large[:2], "--hosts", "host0")
        for _ in range(2):
            error = client.call(input=plan).error
            assert error.code == Code.INPUT and "where the job has no worker" in error.message

        client.send(input={"job": daemon.create(16, *large), "splits": 0})
        client.ask(status={})
        daemon.stop()


def test_a_large_plan_follows_the_workers_or_fails_their_job(daemon, tmp_path):
    manifest = tmp_path / "manifest"
    manifest.write_text("".join(f"/d/{number} 1000 only:host{number % 2}\n" for number in range(5000)))
    team = daemon.team(2, "mixed", job=daemon.create(2, "--manifest", manifest))
    status = daemon.wait_job(team[0].job, lambda seen: seen["input"]["splits"])["input"]
    assert status["local_bytes"] == status["bytes"]
    assert [split["files"] for split in json.loads(daemon.ctl("splits", 1, "--json").stdout)["splits"]] == [2500] * 2
    together(team, "leave")

    job = daemon.create(1, "--manifest", manifest)
    daemon.joining(job, host="host0")
    assert "exists only on host1" in daemon.wait_job(job, state="failed")["cause"]["message"]
