"""What an earlier release's daemon would ignore, or cannot serve, is refused."""

import gzip
import sys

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


def test_an_old_daemon_runs_the_released_vw_recipe_only_where_it_is_right(sandbox, old, tmp_path):
    daemon = old.daemon(sandbox, vw_listen="127.0.0.1:0")
    rows = b"1 | a\n-1 | b\n" * 50
    (tmp_path / "rows").write_bytes(rows)
    (tmp_path / "rows.gz").write_bytes(gzip.compress(rows))
    node = f"{sys.executable} -c 'import sys; print(len(sys.stdin.readlines()))' vw"  # this -c is not VW's
    recipe = "sh", "-c", f"{NEW.coordctl} cat | {node} $({NEW.coordctl} vw-args) -d /dev/stdin"
    result = NEW.ctl(daemon, "run", "-n", 2, "--input", tmp_path / "rows", *recipe)
    assert sorted(result.stdout.splitlines()) == ["[0] 50", "[1] 50"]
    result = NEW.ctl(daemon, "run", "-n", 2, "--input", tmp_path / "rows.gz", *recipe, status=1)
    assert "would predict 0 for everything" in result.stderr and "upgrade the daemon" in result.stderr
