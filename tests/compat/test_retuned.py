"""Builds that differ in one number of their tuning never work together, whichever daemon they have."""

import pytest
from harness import BUILD, Code
from releases import NEW, Build

RETUNED = Build(BUILD, library_directory=BUILD / "tests/retuned")


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_the_links_refuse_them_under_a_daemon_that_does_not_know(sandbox, oldest, transport):
    daemon = oldest.daemon(sandbox)
    job = daemon.create(3)
    workers = [build.worker(daemon, job, transport=transport) for build in (NEW, RETUNED, NEW)]
    for worker in workers:
        assert "versions differ" in worker.error(Code.MISMATCH)


def test_the_daemon_refuses_the_one_that_comes_later(sandbox):
    daemon = NEW.daemon(sandbox)
    job = daemon.create(2)
    first = RETUNED.worker(daemon, job)
    daemon.wait_job(job, joined=1)
    answer = NEW.worker(daemon, job).answer()
    assert answer.code and "versions differ" in answer.text
    assert RETUNED.worker(daemon, job).joined().size == first.joined().size == 2
