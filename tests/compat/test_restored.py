"""A daemon that was restored from a back-up, with the workers of earlier releases."""

from harness import COORDINATORD, Code, together
from releases import NEW, advance
from survivors import agreed, totals


def restore(daemon, copy):
    daemon.kill()
    daemon.sandbox.run(COORDINATORD, "--config", daemon.config_path, "--restore", copy)
    daemon.start()


def test_old_workers_recover_after_a_restore_and_are_not_misled_by_an_older_one(
    sandbox, old, oldest, tmp_path, data, records
):
    daemon = NEW.daemon(sandbox)
    job = old.create(daemon, 3, "--input", data, "--on-failure", "shrink")
    workers = old.team(daemon, job, 3)
    daemon.ctl("backup", tmp_path / "copy")
    committed = advance(workers)
    restore(daemon, tmp_path / "copy")
    workers.pop().kill()
    assert agreed(workers, "recover") == committed
    advance(workers)

    restore(daemon, tmp_path / "copy")
    daemon.wait_job(job, state="unknown")
    if old == oldest:
        workers[0].send("run 13 100000")
        assert "restored from a back-up" in workers[0].error(Code.NO_JOB)
    else:
        assert agreed(workers, "run 13 2")[:3] == totals(records, 2)
        together(workers, "leave")


def test_an_old_daemon_makes_no_back_up(sandbox, old, tmp_path):
    assert "does not know that request" in old.daemon(sandbox).ctl("backup", tmp_path / "copy", status=1).stderr
    assert not list(tmp_path.iterdir())
