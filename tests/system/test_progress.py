"""What status says of a job's way through its input, and the search for jobs."""

import re

import pytest
import readers
import survivors
import wire
from harness import Code, together, wait_until

ROWS = 1000  # of 8 bytes


@pytest.fixture
def rows(tmp_path):
    readers.write_numbers(tmp_path / "rows", ROWS)
    return tmp_path / "rows"


class Follower:
    """Fails if it ever sees the progress of job 1 fall."""

    def __init__(self, daemon):
        self.daemon, self.last = daemon, (0, 0)

    def look(self):
        progress = self.daemon.job(1)["progress"]
        now = (progress["pass"], progress["bytes_read"] // 8) if progress else (0, 0)
        assert now >= self.last
        self.last = now
        return now

    def reaches(self, *goal):
        assert wait_until(self.look, lambda now: now >= goal) == goal


def test_progress_rises_as_ranks_finish_and_ends_with_all_read(daemon, rows):
    workers, progress = readers.team(daemon, 4, "--input", rows), Follower(daemon)
    workers[0].do("open")
    workers[0].do("count")
    workers[0].do("rewind")
    progress.reaches(1, 250)
    together(workers[1:], "open")
    readers.read(workers, 100)
    progress.reaches(1, 550)
    together(workers[1:], "count")
    together(workers[1:], "rewind")
    progress.reaches(2, 100)
    for command in "count", "close":
        together(workers, command)
    progress.reaches(2, ROWS)
    daemon.ctl("cancel", 1)
    daemon.restart()
    assert daemon.ctl("status", 1).stdout.count("pass 2 all read") == 5
    assert "pass 2 all read" in daemon.ctl("status").stdout


@pytest.mark.parametrize(
    ("name", "count", "options"),
    [
        ("rows", 3, ["--tasks", 3]),
        ("rows.gz", 200, []),
        ("rows", 200, ["--shuffle", 1, "--tasks", 2]),
        ("rows", 200, ["--balance"]),
    ],
)
def test_a_job_that_succeeded_has_all_read_whatever_its_input(daemon, tmp_path, name, count, options):
    records = readers.write_numbers(tmp_path / name, count)
    workers = survivors.team(daemon, daemon.create(4, "--input", tmp_path / name, *options), 4)
    survivors.finish(daemon, workers, records, passes=2)
    status = daemon.ctl("status", 1).stdout
    assert re.search("Progress: +pass 2 all read", status) and "% of pass" not in status


def test_a_pass_that_is_ended_early_is_not_all_read(daemon, rows):
    workers = readers.ready(daemon, 2, "--input", rows, "--tasks", 2)
    readers.read(workers, 150)
    together(workers, "close")
    daemon.wait_job(1, lambda job: all(worker["pass"] == 1 for worker in job["workers"]))
    assert daemon.ctl("status", 1).stdout.count("30% of pass 1") == 3


def test_progress_holds_through_a_shrink_which_status_explains(daemon, rows):
    workers, progress = readers.ready(daemon, 4, "--input", rows, "--on-failure", "shrink"), Follower(daemon)
    readers.read(workers, 100)
    together(workers, "commit")
    readers.read(workers, 20)
    progress.reaches(1, 480)
    workers.pop(1).kill()
    together(workers, "recover")
    daemon.wait_job(1, lambda job: all(worker["progress"] for worker in job["workers"]), generation=2)
    progress.reaches(1, 480)
    readers.read(workers, 50)
    progress.reaches(1, 550)
    assert re.search(r"rank 1 +ranks 2-3 became 1-2", daemon.ctl("status", 1).stdout)
    assert re.search(r"LOST.*\n1 .* 3/3 +1 ", daemon.ctl("status").stdout)


def test_input_that_balance_moves_does_not_count_as_read(daemon, rows):
    daemon.create(2, "--input", rows, "--balance")
    with wire.Client(daemon.socket) as giver, wire.Client(daemon.socket) as taker:
        for rank, client in enumerate([giver, taker]):
            identity = {"token": b"%16d" % rank, "host": "h", "domain": "h", "release": "0.2.0"}
            endpoint = {"address": "127.0.0.1", "port": 1}
            client.ask(
                join={"job": {"id": 1}, "rank": rank, "timeout_ms": 60000, "identity": identity, "endpoint": endpoint}
            )
        for client, moved in (giver, 0), (taker, 0), (giver, 2000), (taker, -2000):
            client.ask(
                heartbeat={"generation": 1, "bytes_read": 800, "bytes_total": 4000 - moved, "net_bytes_given": moved}
            )
            assert daemon.job(1)["progress"]["bytes_read"] == (1600 if moved or client is taker else 800)


def test_status_searches_by_name_and_state(daemon):
    for name in "Click-1", "click-2", "other":
        daemon.create(1, "--name", name)
    daemon.ctl("cancel", 2)

    def found(*options):
        return re.findall(r"^(\d+) ", daemon.ctl("status", *options).stdout, re.MULTILINE)

    assert found("--name", "LICK") == ["1", "2"]
    assert found("--name", "click", "--state", "open") == ["1"]
    assert found("--state", "cancelled") == found("--state", "ended") == ["2"]
    assert found("--owner", "alice") == []
    assert "succeeded, failed" in daemon.ctl("status", "--state", "done", status=2).stderr
    assert "take no JOB" in daemon.ctl("status", 1, "--name", "x", status=2).stderr
    with wire.Client(daemon.socket) as client:
        first = client.ask(status={"newest": 2}).status
        second = client.ask(status={"newest": 2, "page": first.next_page}).status
        assert [job.id for job in [*first.jobs, *second.jobs]] == [3, 1, 2]
        assert (second.found.open, second.found.ended, second.next_page) == (2, 1, 0)
        assert client.call(status={"search": {"state": "done"}}).error.code == Code.ARGUMENT
