"""What an earlier release's daemon would ignore, or cannot serve, is refused."""

import pytest
from harness import BUILD, Code, Puppet
from releases import NEW


@pytest.mark.parametrize("option", ["--shuffle 1", "--balance", "--escape \\ --format csv"])
def test_an_old_daemon_gets_no_job_that_it_would_read_in_order(sandbox, oldest, data, records, option):
    daemon = oldest.daemon(sandbox)
    for command, *words in ["create"], ["splits"], ["run", "true"]:
        result = NEW.ctl(daemon, command, "-n", 2, "--input", data, *option.split(), *words, status=1)
        assert f"the daemon is too old for {option.split()[0]}" in result.stderr
    assert daemon.status()["jobs"] == []


def test_an_old_daemon_gets_no_part_of_a_job(sandbox, oldest):
    daemon = oldest.daemon(sandbox)
    result = NEW.ctl(daemon, "run", "--name", "train", "--size", 4, "-n", 2, "true", status=1)
    assert "the daemon is too old for a run on several hosts" in result.stderr
    assert daemon.status()["jobs"] == []


def test_an_old_daemon_is_named_as_the_obstacle_to_messages(sandbox, old):
    daemon = old.daemon(sandbox)
    env = {"COORD_ADDRESS": daemon.address, "COORD_JOB": "fit", "COORD_SIZE": 1}
    worker = sandbox.start(BUILD / "tests/messenger", env=env, kind=Puppet)
    worker.do("join")
    worker.send("subgroup 0")
    assert "the daemon is too old for send, receive" in worker.error(Code.REFUSED)
