"""The state on disk: nothing is acknowledged and then lost, and a file that cannot be used is never overwritten."""

import contextlib
import os
import shutil
import sqlite3
import time

import wire
from harness import Code, together


def execute(daemon, script):
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "state.db")) as database:
        database.executescript(script)


def overwrite(daemon, offset, data):
    with (daemon.state_dir / "state.db").open("r+b") as file:
        file.seek(offset)
        file.write(data)


DAMAGE = {
    "header": (lambda daemon: overwrite(daemon, 0, b"not a database"), "is damaged"),
    "page": (lambda daemon: overwrite(daemon, 4096, b"\xff" * 4096), "is damaged"),
    "cut short": (lambda daemon: os.truncate(daemon.state_dir / "state.db", 5000), "is damaged"),
    "empty": (lambda daemon: os.truncate(daemon.state_dir / "state.db", 0), "is damaged"),
    "record": (lambda daemon: execute(daemon, "UPDATE records SET data = x'ff' WHERE job = 1"), "a record of job 1"),
    "foreign": (lambda daemon: execute(daemon, "PRAGMA application_id = 7"), "is not coordinatord's"),
    "newer": (lambda daemon: execute(daemon, "PRAGMA user_version = 1000"), "from a newer coordinatord (format 1000"),
}


def test_a_state_that_cannot_be_used_is_named_and_left_alone(sandbox, daemon):
    daemon.create(1)
    daemon.stop()
    for name, (damage, why) in DAMAGE.items():
        other = sandbox.daemon(start=False)
        shutil.copytree(daemon.state_dir, other.state_dir)
        damage(other)
        before = (other.state_dir / "state.db").read_bytes()
        assert other.launch().wait() == 1, name
        assert why in other.log and f"{other.state_dir}/state.db" in other.log, name
        assert (other.state_dir / "state.db").read_bytes() == before, name


def test_a_log_without_its_file_is_not_taken_for_a_fresh_start(daemon):
    daemon.create(1)
    daemon.kill()
    (daemon.state_dir / "state.db").unlink()
    assert daemon.launch().wait() == 1
    assert "is missing, though its log is there" in daemon.log


def test_a_second_daemon_on_the_same_state_stays_out(sandbox, daemon):
    second = sandbox.daemon(start=False, state_dir=daemon.state_dir, socket=daemon.socket)
    assert second.launch().wait() == 1
    assert "in use by another coordinatord" in second.log
    assert daemon.create(1) == 1


def test_a_copy_of_a_stopped_daemons_state_is_a_back_up(sandbox, daemon):
    daemon.create(3, "--name", "kept")
    daemon.stop()
    restored = sandbox.daemon(start=False)
    sandbox.run("cp", "-a", f"{daemon.state_dir}/.", restored.state_dir)
    restored.start()
    assert restored.job("kept")["size"] == 3


def test_what_was_acknowledged_survives_a_kill_in_mid_stream(daemon):
    acknowledged = []
    for turn in range(3):
        with wire.Client(daemon.socket) as client:
            for number in range(200):
                client.send(create={"spec": {"size": 1, "name": f"j{turn}-{number}"}, "token": os.urandom(16)})
            replies = [client.receive().standing for _ in range(1 + 50 * turn)]
            daemon.restart()
        acknowledged += [(reply.job, reply.spec.name) for reply in replies]
    assert set(acknowledged) <= {(job["id"], job["name"]) for job in daemon.status()["jobs"]}


def test_a_disk_that_fails_refuses_changes_and_loses_nothing(daemon):
    team = daemon.team(2, address=daemon.socket)
    daemon.process.limit_file_size(256 << 10)
    jobs = [team[0].job]
    while True:
        with wire.Client(daemon.socket) as client:
            reply = client.call(create={"spec": {"size": 1, "name": f"{len(jobs):x<100}"}, "token": os.urandom(16)})
        if reply.HasField("error"):
            break
        jobs.append(reply.standing.job)
    assert reply.error.code == Code.DAEMON
    assert "File too large" in reply.error.message
    daemon.wait_log("cannot store its state.*File too large")

    # The workers come back in the same turns as changes that fail.
    for _ in range(3):
        large = {
            "size": 1,
            "input": {"paths": [b"/" + b"x" * 2000] * 200, "format": "lines", "tasks": 1, "max_record": 9},
        }
        with wire.Client(daemon.socket) as client:
            assert "File too large" in client.call(create={"spec": large, "token": os.urandom(16)}).error.message
    cpu, start = daemon.process.cpu_seconds(), time.monotonic()
    assert [job["id"] for job in daemon.status()["jobs"]] == jobs
    together(team, "barrier")
    assert daemon.process.cpu_seconds() - cpu < 0.5 * (time.monotonic() - start)

    daemon.process.limit_file_size()
    jobs.append(daemon.create(1))
    daemon.wait_log("can store its state again")
    together(team, "leave")
    daemon.wait_job(jobs[0], state="succeeded")
    daemon.restart()
    assert [job["id"] for job in daemon.status()["jobs"]] == jobs
