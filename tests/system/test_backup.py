"""Back-ups made while jobs run, restoring them, and what running jobs make of a copy that is older than they are."""

import os
import re
import resource
import shutil
import signal
import threading

import pytest
import wire
from harness import BUILD, COORDCTL, COORDINATORD, Code, Puppet, together, wait_until
from survivors import SURVIVOR, advance, agreed, finish, state_of, team, team_on, totals

GONE_ON = "restored from a back-up, and job 1 had gone on since"


@pytest.fixture
def copy(sandbox):
    return sandbox.directory / "state.backup"


def replace_state(daemon, *words, **options):
    daemon.write_config()
    return daemon.sandbox.run(COORDINATORD, "--config", daemon.config_path, *words, **options)


def restore(daemon, copy):
    daemon.kill()
    replace_state(daemon, "--restore", copy)
    daemon.start()


def sharers(daemon, size, *job_options, prefix=()):
    env = {"COORD_ADDRESS": daemon.address, "COORD_JOB": daemon.create(size, *job_options)}
    program = *prefix, BUILD / "tests/shared_puppet"
    started = [daemon.sandbox.start(*program, env={**env, "COORD_RANK": rank}, kind=Puppet) for rank in range(size)]
    return [puppet.joined() for puppet in started]


def create(client, name):
    return client.ask(create={"spec": {"size": 1, "name": name}, "token": os.urandom(16)}).standing.job


def files_in(directory):
    return {path.relative_to(directory): path.is_dir() or path.read_bytes() for path in directory.rglob("*")}


def test_a_back_up_is_of_one_moment_and_jobs_are_answered_meanwhile(sandbox, daemon, copy):
    (worker,) = sharers(daemon, 1)
    worker.do("fill before 2000 1000")
    with wire.Client(daemon.socket) as reader, wire.Client(daemon.socket) as other:
        pieces = [reader.ask(backup={}).backup]
        assert "another back-up" in daemon.ctl("backup", copy, status=1).stderr
        worker.do("fill meanwhile 8000 1000")  # more than SQLite lets gather in its log
        while pieces[-1]:
            create(other, f"later{len(pieces)}")
            pieces.append(reader.ask(backup={"offset": sum(map(len, pieces))}).backup)
    assert len(pieces) > 8
    copy.write_bytes(b"".join(pieces))
    restored = sandbox.daemon(start=False)
    assert "open jobs: 1" in replace_state(restored, "--restore", copy).stderr
    restored.start()
    assert [job["id"] for job in restored.status()["jobs"]] == [worker.job]


def test_a_back_up_under_load_has_all_that_was_acknowledged_before_it(sandbox, daemon, copy):
    made, done = [], threading.Event()

    def keep_creating():
        with wire.Client(daemon.socket) as client:
            while not done.is_set():
                made.append(create(client, f"j{len(made)}"))

    creator = threading.Thread(target=keep_creating)
    creator.start()
    try:
        before = wait_until(lambda: len(made), lambda count: count > 20)
        daemon.ctl("backup", copy)
    finally:
        done.set()
        creator.join()
    assert copy.stat().st_mode & 0o777 == 0o600
    restore(daemon, copy)
    kept = [job["id"] for job in daemon.status()["jobs"]]
    assert len(kept) >= before and kept == made[: len(kept)]


def test_a_back_up_replaces_only_a_back_up_or_an_empty_file(daemon, copy, tmp_path):
    job = daemon.create(1)
    (tmp_path / "state.db-wal").touch()
    for path in daemon.config_path, daemon.state_dir / "state.db", tmp_path / "state.db-wal":
        before = path.stat().st_ino
        assert "is not a back-up" in daemon.ctl("backup", path, status=2).stderr
        assert path.stat().st_ino == before
    copy.touch()
    daemon.ctl("backup", copy)
    later = daemon.create(1)
    daemon.ctl("backup", copy)
    restore(daemon, copy)
    assert [each["id"] for each in daemon.status()["jobs"]] == [job, later]


def test_a_job_that_ended_since_the_back_up_mentions_the_restore(daemon, copy):
    workers = daemon.team(2)
    daemon.ctl("backup", copy)
    together(workers, "leave")
    daemon.settings.update(unresponsive_after=0.5, dead_after=0.5)
    restore(daemon, copy)
    assert "restored from a back-up" in daemon.wait_job(workers[0].job, state="unknown")["cause"]["message"]


def test_a_failed_back_up_leaves_the_last_one(sandbox, daemon, tmp_path):
    copy = tmp_path / "copy"
    daemon.ctl("backup", copy)
    before = files_in(tmp_path)
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))}
    assert "File too large" in daemon.ctl("backup", copy, status=1, **small).stderr
    assert "No such file" in daemon.ctl("backup", tmp_path / "none/copy", status=1).stderr
    assert "not a plain file" in daemon.ctl("backup", tmp_path, status=2).stderr
    forgetful = sandbox.daemon(start=False)
    forgetful.flags = ["--ephemeral"]
    forgetful.launch()
    wait_until(forgetful.socket.exists)
    assert "in memory only" in forgetful.ctl("backup", copy, status=1).stderr
    forgetful.stop()

    daemon.process.signal(signal.SIGSTOP)
    stopped = daemon.start_ctl("backup", copy)
    wait_until(lambda: len(os.listdir(f"/proc/{stopped.pid}/task")) > 1)
    stopped.signal(signal.SIGTERM)
    assert stopped.wait() == -signal.SIGTERM
    assert files_in(tmp_path) == before


def test_a_back_up_does_not_span_a_restart_nor_outlast_its_reader(sandbox, copy):
    daemon = sandbox.daemon(heartbeat_interval=0.1, dead_after=0.5)
    with wire.Client(daemon.socket) as reader:
        assert "cut off" in reader.call(backup={"offset": 31}).error.message
        reader.ask(backup={})
        assert reader.receive() is None
    daemon.ctl("backup", copy)


def test_a_full_disk_allows_a_back_up_but_running_jobs_come_first(sandbox, hosts, copy):
    prefix, disk = hosts.add(1), sandbox.directory / "disk"
    disk.mkdir()
    hosts.shell(1, f"mount -t tmpfs -o size=8m tmpfs {disk}")
    daemon = sandbox.daemon(prefix=prefix, state_dir=disk)
    (worker,) = sharers(daemon, 1, prefix=prefix)
    worker.do("add l 1")
    hosts.shell(1, f"! cat /dev/zero >{disk}/ballast")
    daemon.ctl("backup", copy)
    with wire.Client(daemon.socket) as reader:
        header = reader.ask(backup={}).backup
        for _ in range(500):  # each takes a page of the log, and together more than the reserve
            worker.do("add l 1")
        assert "needed the room" in reader.call(backup={"offset": len(header)}).error.message
    assert "cannot store" not in daemon.log


def test_a_restore_that_cannot_be_done_changes_nothing(daemon, copy, tmp_path):
    daemon.ctl("backup", copy)
    daemon.create(1)
    assert "must be stopped first" in replace_state(daemon, "--restore", copy, status=1).stderr
    assert "must be stopped first" in replace_state(daemon, "--reset", status=1).stderr
    daemon.kill()
    before, good = files_in(daemon.state_dir), copy.read_bytes()
    for bad, why in [
        (good[:-1], "damaged, or cut short"),
        (good[:31], "damaged, or cut short"),
        (good[:5000] + b"?" + good[5001:], "damaged, or cut short"),
        (good.replace(b"format 1", b"format 2"), "from a newer coordinatord"),
        (good[31:], "not a file that 'coordctl backup' wrote"),
        (b"", "not a file that 'coordctl backup' wrote"),
    ]:
        (tmp_path / "bad").write_bytes(bad)
        assert why in replace_state(daemon, "--restore", tmp_path / "bad", status=1).stderr
    assert "No such file" in replace_state(daemon, "--restore", tmp_path / "none", status=1).stderr
    assert "neither together" in replace_state(daemon, "--restore", copy, "--reset", status=2).stderr
    assert files_in(daemon.state_dir) == before
    (daemon.state_dir / "restoring").symlink_to(tmp_path)
    assert "Not a directory" in replace_state(daemon, "--restore", copy, status=1).stderr


def test_the_replaced_state_is_set_aside_whole(sandbox, daemon, copy):
    daemon.ctl("backup", copy)
    daemon.create(1, "--name", "only-in-the-log")
    daemon.kill()
    said = replace_state(daemon, "--restore", "/dev/stdin", input=copy.read_bytes(), text=False).stderr.decode()
    daemon.start()
    assert daemon.status()["jobs"] == []
    assert sandbox.daemon(state_dir=re.search("the old state is in (.*),", said)[1]).job("only-in-the-log")


def test_no_daemon_starts_on_a_copied_back_up_or_half_a_restore(daemon, copy):
    daemon.create(1)
    daemon.ctl("backup", copy)
    daemon.stop()
    shutil.copy(copy, daemon.state_dir / "state.db")
    assert daemon.launch().wait() == 1 and "coordinatord --restore FILE" in daemon.log
    (daemon.state_dir / "restoring").mkdir()
    (daemon.state_dir / "state.db").rename(daemon.state_dir / "restoring/state.db")
    assert daemon.launch().wait() == 1 and "a restore was cut short" in daemon.log
    restore(daemon, copy)
    assert daemon.job(1)


def test_no_id_is_given_twice(daemon, copy):
    def new_ids():
        with wire.Client(daemon.socket) as client:
            return [id for _ in range(20) for id in (create(client, ""), client.ask(vw_id={}).vw_id)]

    given = new_ids()
    daemon.ctl("backup", copy)
    given += new_ids()
    for words in ["--restore", copy], ["--restore", copy], ["--reset"]:
        daemon.kill()
        replace_state(daemon, *words)
        daemon.start()
        daemon.restart()
        given += new_ids()
    assert len(set(given)) == len(given) == 200
    assert given[::2] == sorted(given[::2]) and max(given) < 2**53
    job = daemon.create(2)
    assert together(daemon.team(2, job=job), "allreduce int32 sum 1") == ["2", "2"]
    assert f"Job {job}: running" in daemon.ctl("status", job).stdout
    assert "reset, or restored" in daemon.ctl("status", given[0], status=1).stderr


def test_a_job_that_has_only_committed_since_recovers_from_its_own_commit(daemon, copy, tmp_path, records):
    workers = team(daemon, daemon.create(3, "--input", tmp_path / "data", "--on-failure", "shrink"), 3, "mixed")
    advance(workers)
    daemon.ctl("backup", copy)
    advance(workers)
    restore(daemon, copy)
    committed = advance(workers)
    restore(daemon, copy)
    workers.pop().kill()
    assert agreed(workers, "recover") == committed
    finish(daemon, workers, records)


@pytest.mark.parametrize("copied", ["before it was created", "while it formed", "a generation ago"])
def test_a_job_that_has_gone_on_computes_to_its_end(daemon, copy, tmp_path, records, copied):
    daemon.ctl("backup", copy)
    job = daemon.create(3, "--input", tmp_path / "data", "--on-failure", "shrink")
    if copied == "while it formed":
        daemon.ctl("backup", copy)
    workers = team(daemon, job, 3)
    advance(workers)
    if copied == "a generation ago":
        daemon.ctl("backup", copy)
    workers.pop().kill()
    agreed(workers, "recover")
    advance(workers)
    restore(daemon, copy)
    if copied != "before it was created":
        assert GONE_ON in daemon.wait_job(job, state="unknown")["cause"]["message"]
    assert agreed(workers, "run 13 2")[:3] == totals(records, 2)
    workers.pop().kill()
    workers[0].send("commit")
    workers[0].error(Code.LOST)
    workers[0].send("recover")
    assert ("lost its state" if copied == "before it was created" else GONE_ON) in workers[0].error(
        Code.LOST, Code.NO_JOB
    )


def test_shared_state_that_the_back_up_has_goes_on(daemon, copy):
    first, second = sharers(daemon, 2)
    assert (first.do("ids t a b"), second.do("offer v old"), second.do("add l 1")) == ("2 0 1", "1 old", "")
    daemon.ctl("backup", copy)
    second.signal(signal.SIGSTOP)
    restore(daemon, copy)
    first.send("ids t c a")
    assert not first.has_output(0.3), "the other may know of an id that the back-up lacks"
    second.signal(signal.SIGCONT)
    assert (first.ok(), first.do("offer v new")) == ("3 2 0", "1 old")
    daemon.restart()
    assert (second.do("add l -1"), first.do("wait l 1"), second.do("ids t c")) == ("", "", "3 2")

    restore(daemon, copy)
    first.send("ids t d")
    assert GONE_ON in first.error(Code.NO_JOB)


@pytest.mark.parametrize("command", ["ids t {}", "offer v {}", "add l 1"])
def test_shared_state_that_the_back_up_lacks_is_an_error(daemon, copy, command):
    ignorant, writer = sharers(daemon, 2)
    daemon.ctl("backup", copy)
    writer.do(command.format("a"))
    writer.signal(signal.SIGSTOP)
    restore(daemon, copy)
    ignorant.send(command.format("b"))
    assert not ignorant.has_output(0.3)
    writer.signal(signal.SIGCONT)
    assert GONE_ON in ignorant.error(Code.NO_JOB)


def test_shared_state_stays_in_doubt_if_a_worker_has_died(daemon, copy):
    survivor, writer = workers = sharers(daemon, 2, "--on-failure", "shrink")
    together(workers, "recover")
    daemon.ctl("backup", copy)
    writer.do("ids t a")
    daemon.kill()
    writer.kill()
    restore(daemon, copy)
    assert survivor.do("recover").startswith("0 1")
    daemon.restart()
    survivor.send("ids t b")
    assert "may be out of date" in survivor.error(Code.NO_JOB)


@pytest.mark.parametrize("exit_status", [0, 3])
def test_a_launcher_whose_reports_the_back_up_lacks_goes_by_the_exits(daemon, copy, tmp_path, exit_status):
    script = f"echo started; read line; mkdir {tmp_path}/failed && exit 9; exit {exit_status}"
    run = daemon.start_ctl("run", "-n", 1, "--on-failure", "replace", "sh", "-c", script)
    run.read_line()
    daemon.ctl("backup", copy)
    run.send("")
    run.wait_log("starting it again")
    run.read_line()
    restore(daemon, copy)
    run.wait_log("job 1 goes on without it")
    run.send("")
    assert run.wait() == bool(exit_status), run.log
    assert GONE_ON in daemon.job(1)["cause"]["message"]


def test_a_launched_job_that_has_shrunk_since_ends_with_the_right_result(daemon, copy, tmp_path, records):
    os.mkfifo(die := tmp_path / "die")
    script = f"""[ $COORD_RANK = 0 ] && exec {SURVIVOR}
        (echo join; echo recover; read line <{die}; echo die) | {SURVIVOR} >/dev/null"""
    run = daemon.start_ctl("run", "-n", 2, "--input", tmp_path / "data", "--on-failure", "shrink", "sh", "-c", script)

    def do(command):
        run.send(command)
        return run.read_line().removeprefix("[0] ").removeprefix("ok ")

    do("join"), do("recover")
    daemon.ctl("backup", copy)
    die.write_text("\n")
    run.wait_log("rank 1 ")
    assert do("recover").startswith("0 1 ")
    restore(daemon, copy)
    run.wait_log("job 1 goes on without it")
    assert state_of(do("run 13 2"))[:3] == totals(records, 2)
    run.send("leave")
    run.popen.stdin.close()
    assert run.wait() == 0, run.log


def test_jobs_follow_the_daemon_to_another_host_of_its_name(sandbox, hosts, copy, tmp_path, records):
    names = tmp_path / "hosts"
    names.write_text(f"{hosts.ipv4(9)} coord\n")
    old = hosts.daemon(heartbeat_interval=0.1)
    prefixes = [hosts.add(host) for host in (1, 2, 3)]
    for host in 1, 2, 3:
        hosts.shell(host, f"mount --bind {names} /etc/hosts")
    env = {"COORD_ADDRESS": "coord:26540"}
    job = old.create(3, "--input", tmp_path / "data", "--on-failure", "shrink")
    workers = team_on(old, job, prefixes, address="coord:26540")
    committed = advance(workers)
    waiter = sandbox.start(*prefixes[0], COORDCTL, "wait", job, env=env)
    run = sandbox.start(*prefixes[0], COORDCTL, "run", "-n", 1, SURVIVOR, env=env)
    run.send("join")
    launched = int(run.read_line().split()[-1])
    wait_until(lambda: hosts.connections(1, 9) == 4)
    old.ctl("backup", copy)
    old.kill()

    listen = f"{hosts.ipv4(8)}:26540"
    new = sandbox.daemon(start=False, prefix=hosts.add(8), listen=listen, trust_everyone_on_the_network="yes")
    replace_state(new, "--restore", copy)
    new.start()
    names.write_text(f"{hosts.ipv4(8)} coord\n")
    workers.pop().kill()
    assert agreed(workers, "recover") == committed
    finish(new, workers, records)
    run.send("leave")
    run.popen.stdin.close()
    assert (waiter.wait(), run.wait(), new.job(launched)["state"]) == (0, 0, "succeeded")
