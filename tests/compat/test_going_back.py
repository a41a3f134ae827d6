"""An earlier release must not run on a state that it would misread, as it would the owners of jobs."""

from releases import NEW


def test_an_earlier_release_refuses_the_state_once_this_one_has_changed_it(sandbox, old):
    daemon = old.daemon(sandbox)
    first = old.create(daemon, 2)
    daemon.stop()
    NEW.take_over(daemon)
    assert daemon.job(first)["state"] == "forming"
    daemon.stop()
    old.take_over(daemon)
    daemon.stop()

    NEW.take_over(daemon)
    second = NEW.create(daemon, 2)
    daemon.kill()
    daemon.program = old.directory / "bin/coordinatord"
    assert daemon.launch().wait() == 1
    assert "from a newer coordinatord (format 2; this one reads up to 1)" in daemon.log
    NEW.take_over(daemon)
    assert [job["id"] for job in daemon.status()["jobs"]] == [first, second]
