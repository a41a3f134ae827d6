"""Every release must take over the state that earlier ones left. states/ keeps one of each format."""

import contextlib
import sqlite3
from pathlib import Path

import pytest
import wire
from harness import Code

STATES = Path(__file__).parent / "states"


def rejoin(daemon, job, rank, **fields):
    """A worker of the stored job comes back, by the token that it had."""
    client = wire.Client(daemon.socket)
    identity = {"token": b"worker %9d" % rank, "host": f"host{rank}"}
    client.ask(join={"job": {"id": job}, "identity": identity, "rank": rank, "generation": 1, **fields})
    return client


def daemon_with_state(sandbox, name):
    daemon = sandbox.daemon(start=False)
    daemon.state_dir.mkdir()
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "state.db")) as database:
        database.executescript((STATES / name).read_text())
    daemon.start()
    return daemon


@pytest.fixture
def upgraded(sandbox):
    return daemon_with_state(sandbox, "format-1.sql")


def test_owners_times_and_input_of_format_2(sandbox):
    daemon = daemon_with_state(sandbox, "format-2.sql")
    ended, forming = daemon.job(1), daemon.job(2)
    assert (ended["name"], ended["owner"], ended["state"]) == ("train", "alice", "succeeded")
    assert (ended["input"]["files"], ended["timing"]["total"]["records_read"]) == (2, 400)
    assert [worker["times"]["bytes_read"] for worker in ended["workers"]] == [1000, 1000]
    assert (forming["name"], forming["owner"], forming["drained_hosts"]) == ("train", "bob", ["old-host"])
    assert "2 files, 2.0 KiB in 2 splits" in daemon.ctl("splits", 2).stdout
    assert daemon.create(1) == 3


def test_history_plans_and_counters_of_format_1(upgraded):
    assert [(job["id"], job["name"], job["state"], job["size"]) for job in upgraded.status()["jobs"]] == [
        (1, "done", "succeeded", 2),
        (2, "broken", "failed", 2),
        (3, "dropped", "cancelled", 5),
        (4, "42", "released", 1),
        (5, "waiting", "forming", 3),
        (6, "busy", "running", 2),
        (7, "mending", "recovering", 2),
    ]
    broken = upgraded.job("broken")
    assert broken["cause"] == {"code": Code.ABORTED, "rank": 1, "message": "out of patience"}
    assert [(worker["host"], worker["pid"], worker["parent"]) for worker in broken["workers"]] == [
        ("host0", 100, -1),
        ("host1", 101, 0),
    ]
    assert upgraded.job("busy")["input"]["bytes"] == 4000
    assert upgraded.create(1) == 8
    with wire.Client(upgraded.socket) as client:
        assert [client.ask(vw_id={"job": job}).vw_id for job in (5, 0)] == [1000000001, 1000000002]
        assert client.ask(input={"job": 6, "plan": {"rank": -1}}).input.spans == [0, 0, 2000, 0, 1, 2000, 4000, 0]
        pieces = client.ask(input={"job": 6, "pieces": {"spans": [0, 0, 4000, 0]}}).input.pieces
        assert [(piece.path, piece.size) for piece in pieces] == [(b"/data/a", 1000), (b"/data/b", 3000)]


def test_open_jobs_of_format_1_go_on(upgraded):
    upgraded.team(3, job="waiting")
    with rejoin(upgraded, 6, 0) as worker:

        def shared(name, **body):
            return worker.ask(shared={"generation": 1, "name": name, **body}).shared

        assert shared("seed", offer={"data": b"other"}).value.data == b"first"
        assert list(shared("words", keys={"strings": {"data": b"newdog", "lengths": [3, 3]}}).ids) == [2, 1]
        shared("gate", await_latch=2, impatient=True)
        assert worker.call(shared={"generation": 1, "name": "gate", "await_latch": 3, "impatient": True}).error.code
        current = shared("search", report={"works": True, "share": 1, "max_rounds": 9, "patience_ms": 60000}).round
        assert (current.number, current.data) == (1, b"working set")
    with rejoin(upgraded, 7, 0, endpoint={"address": "192.0.2.1", "port": 1}, timeout_ms=60000):
        job = upgraded.wait_job(7, state="running", generation=2, size=1, commit=3)
    assert job["generations"][0]["lost"] == "rank 1"
