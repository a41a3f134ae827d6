"""One job from a coordctl run on each of several hosts. Unless a test has namespaces, COORD_HOST makes the hosts."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import COORDCTL, PUPPET, Code, is_running, wait_until
from survivors import SURVIVOR

# Each worker but rank 0 reaches rank 0 at the master's address and port, as PyTorch's do.
MEET = """
import os, socket, time
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    server = socket.create_server(master)
    print("met", sorted(int(server.accept()[0].recv(9)) for _ in range(int(os.environ["WORLD_SIZE"]) - 1)))
else:
    while (peer := socket.socket()).connect_ex(master):
        time.sleep(0.01)
    peer.send(os.environ["RANK"].encode())
"""


def launch(daemon, host, count, *words, size=4, prefix=(), **variables):
    env = {"COORD_ADDRESS": daemon.address, "COORD_HOST": host, **variables}
    return daemon.sandbox.start(
        *prefix, COORDCTL, "run", "--name", "train", "--size", size, "-n", count, *words, env=env
    )


def waiting(*arguments, **options):
    run = launch(*arguments, **options)
    run.wait_log("they start once all hosts have come")
    return run


def output(run, status=0):
    assert run.wait() == status, run.log
    return sorted(run.popen.stdout.read().decode().splitlines())


def failure(run, status=1):
    assert run.wait() == status, run.log
    return run.log.splitlines()[-1]


def shell(script):
    return "sh", "-c", script


def gated(tmp_path):
    """Says its process id, and ends once the file `go` exists."""
    return shell(f"echo $$; until [ -e {tmp_path}/go ]; do sleep 0.02; done")


def pids(run, count):
    return [int(run.read_line().split()[1]) for _ in range(count)]


def children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_hosts_get_consecutive_ranks_in_any_order_and_the_name_can_be_used_again(daemon, order):
    command = shell("echo $COORD_JOB $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE")
    for job in 1, 2:
        runs = {host: waiting(daemon, host, {"a": 1, "b": 3}[host], *command) for host in order}
        assert output(runs["a"]) == [f"[0] {job} 0/4 0/1 0/2"]
        assert output(runs["b"]) == [f"[{rank}] {job} {rank}/4 {rank - 1}/3 1/2" for rank in (1, 2, 3)]
        assert daemon.job(job)["state"] == "succeeded"


def test_real_hosts_reach_the_master_and_reduce(hosts, tmp_path):
    """The daemon's own host comes by the Unix socket, so it has no address to give, and must not get rank 0."""
    daemon = hosts.daemon()
    (tmp_path / "meet.py").write_text(MEET)
    command = shell(f"echo $MASTER_ADDR; {sys.executable} {tmp_path}/meet.py && {PUPPET} join 'allreduce int32 sum 5'")
    runs = [waiting(daemon, "a", 1, *command, prefix=daemon.prefix, COORD_ADDRESS=daemon.socket)]
    runs += [launch(daemon, None, host, *command, prefix=hosts.add(host)) for host in (2, 1)]
    lines = [line[4:] for run in runs for line in output(run)]
    assert lines.count(hosts.ipv4(1)) == lines.count("ok 20") == 4 and "met [1, 2, 3]" in lines
    assert [worker["host"] for worker in daemon.job(1)["workers"]] == ["h1", "h2", "h2", "a"]


def test_cat_shares_the_input_between_hosts(daemon, tmp_path):
    (tmp_path / "data").write_text("".join(f"{number}\n" for number in range(1000)))
    runs = [launch(daemon, host, 2, "--input", tmp_path / "data", "coordctl", "cat") for host in "ab"]
    shares = [[int(line[4:]) for line in output(run)] for run in runs]
    assert all(shares) and sorted(shares[0] + shares[1]) == list(range(1000))


def test_each_host_reads_the_files_that_only_it_has(daemon, tmp_path):
    for host in "ab":
        (tmp_path / host).write_text(f"{host}\n")
    (tmp_path / "list").write_text("".join(f"{tmp_path / host}\t2\tonly:{host}\n" for host in "ab"))
    runs = [
        launch(daemon, host, n, "--manifest", tmp_path / "list", "coordctl", "cat") for host, n in [("a", 3), ("b", 1)]
    ]
    assert [[line[4:] for line in output(run)] for run in runs] == [["a"], ["b"]]


@pytest.mark.parametrize(
    "count, size, options, reason",
    [
        (2, 5, [], "it gave --size 5, but the job has size 4"),
        (3, 4, [], "its 3 workers are too many: other hosts run 2 of the job's 4"),
        (2, 4, ["--on-failure", "shrink"], "its --on-failure is not the job's"),
        (2, 4, ["--input", __file__], "its --input or --manifest is not the job's"),
        (4, 4, [], 'the name "train" is in use by job 1'),
    ],
)
def test_a_host_that_disagrees_is_refused_and_the_job_waits_on(daemon, count, size, options, reason):
    first = waiting(daemon, "a", 2, "true")
    assert reason in failure(launch(daemon, "b", count, *options, "true", size=size))
    assert launch(daemon, "b", 2, "true").wait() == first.wait() == 0


def test_a_host_too_many_is_refused(daemon, tmp_path):
    runs = [waiting(daemon, host, 2, *gated(tmp_path)) for host in "ab"]
    pids(runs[0], 2)
    assert "all of the job's 4 workers have been started" in failure(launch(daemon, "c", 2, "true"))
    (tmp_path / "go").touch()
    assert [run.wait() for run in runs] == [0, 0]


@pytest.mark.parametrize(
    "words, reason",
    [
        (["--name", "train", "--size", 4, "-n", 2, "--private"], "cannot use a private daemon"),
        (["--size", 4, "-n", 2], "give all the same --name"),
        (["--size", 2, "-n", 4], "-n 4 is more than --size 2"),
        (["--name", "train", "--size", 4, "-n", 2, "--input", __file__, "--hosts", "a,b"], "takes no --hosts"),
    ],
)
def test_command_lines_that_cannot_make_one_job(daemon, words, reason):
    assert reason in daemon.ctl("run", *words, "true", status=2).stderr


def test_no_address_starts_no_private_daemon(sandbox):
    without_system_socket = ["unshare", "--user", "--map-root-user", "--mount"]
    script = "mount -t tmpfs tmpfs /run && coordctl run --name train --size 4 -n 2 echo ran"
    result = sandbox.run(*without_system_socket, *shell(script), status=2)
    assert "give all hosts the same one" in result.stderr and not result.stdout


def test_a_host_that_never_comes(daemon):
    run = launch(daemon, "a", 2, "echo", "ran", COORD_JOIN_TIMEOUT=0.3)
    assert "the join deadline passed with a coordctl run for only 2/4 workers (2 on a)" in failure(run)
    assert output(run, 1) == []


def test_a_launcher_that_dies_before_the_start_is_forgotten(daemon):
    first = waiting(daemon, "a", 1, "true")
    waiting(daemon, "b", 2, "true").kill()
    assert launch(daemon, "b", 3, "true").wait() == first.wait() == 0


def test_a_host_whose_commands_succeed_exits_with_the_jobs_failure(daemon):
    runs = [launch(daemon, host, 2, *shell("[ $RANK != 3 ]")) for host in "ab"]
    assert all("job 1 failed: rank 3 exited with status 1" in failure(run) for run in runs)


@pytest.mark.parametrize("restarts, status", [(2, 0), (1, 1)])
def test_each_launcher_restarts_its_own_within_one_limit(daemon, restarts, status):
    command = shell("[ $LOCAL_RANK$TORCHELASTIC_RESTART_COUNT != 10 ]")
    runs = [launch(daemon, host, 2, "--on-failure", "replace", "--max-restarts", restarts, *command) for host in "ab"]
    assert [run.wait() for run in runs] == [status] * 2
    if status:
        assert all("has used its 1 restarts" in failure(run) for run in runs)
    else:
        assert [re.findall(r"rank (\d) .*starting it again", run.log) for run in runs] == [["1"], ["3"]]


def test_a_launcher_kills_its_own_evicted_worker(sandbox):
    daemon = sandbox.daemon(heartbeat_interval=0.1, unresponsive_after=0.5, dead_after=1)
    script = f"""case $RANK.$TORCHELASTIC_RESTART_COUNT in
        3.0) exec {PUPPET} join recover 'kill {signal.SIGSTOP:d}';;
        3.1) exec {PUPPET} join recover 'sum 10';;
        *) printf 'join\\nrecover\\nbarrier\\nrecover\\nsum 10\\n' | {PUPPET};;
    esac"""
    runs = [launch(daemon, host, 2, "--on-failure", "replace", *shell(script)) for host in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert ["has evicted rank 3" in run.log for run in runs] == [False, True]


@pytest.mark.parametrize("started", [False, True])
def test_ctrl_c_on_one_host_cancels_the_job(daemon, started):
    runs = [waiting(daemon, host, 2, *shell("echo $$; exec sleep 600"), size=4 if started else 6) for host in "ab"]
    workers = [pid for run in runs if started for pid in pids(run, 2)]
    runs[1].signal(signal.SIGINT)
    assert "job 1 was cancelled: coordctl run got SIGINT" in failure(runs[0])
    assert runs[1].wait() == -signal.SIGINT and not any(map(is_running, workers))


def test_a_launchers_death_fails_the_job(daemon, tmp_path):
    first, second = (launch(daemon, host, 2, *gated(tmp_path)) for host in "ab")
    pids(second, 2)
    second.kill()
    again = launch(daemon, "b", 2, *gated(tmp_path))
    assert "rank 2 was lost: the coordctl run on host b has died" in failure(first)
    (tmp_path / "go").touch()
    assert launch(daemon, "a", 2, *gated(tmp_path)).wait() == again.wait() == 0
    assert daemon.job("train")["id"] == 2


def test_a_new_launcher_runs_only_the_commands_that_had_not_ended(daemon):
    command = ["--on-failure", "replace", *shell("echo $$; [ $RANK$TORCHELASTIC_RESTART_COUNT != 30 ] || sleep 600")]
    first, second = (launch(daemon, host, 2, *command) for host in "ab")
    pids(second, 2)
    (keeper,) = children(second.pid)
    wait_until(lambda: len(children(keeper)) == 1)
    second.kill()
    assert "it needs -n 2" in failure(launch(daemon, "b", 1, *command))
    assert [line[:3] for line in output(launch(daemon, "c", 2, *command))] == ["[3]"]
    assert first.wait() == 0


def test_a_launcher_that_is_not_started_again(daemon, tmp_path):
    command = ["--on-failure", "replace", *gated(tmp_path)]
    first = waiting(daemon, "a", 2, *command)
    second = launch(daemon, "b", 2, *command, COORD_JOIN_TIMEOUT=0.3)
    pids(second, 2)
    second.kill()
    assert "on host b was lost, and none with -n 2 took its place" in failure(first)


def start_team(daemon, *options, prefixes=((), ())):
    """Rank 0 is alone on host a, and obeys the test. Host b's two workers stay until they are killed."""
    first = waiting(daemon, "a", 1, *options, PUPPET, size=3, prefix=prefixes[0])
    second = launch(daemon, "b", 2, *options, PUPPET, "join", "recover", "compute 600000", size=3, prefix=prefixes[1])
    first.send("join\nrecover")
    assert first.read_line() == "[0] ok 0 3 1" and first.read_line().startswith("[0] ok")
    return first, second


def finish(first, total):
    first.send("barrier\nrecover\nallreduce int32 sum 1")
    first.popen.stdin.close()
    assert f"[0] ok {total}" in output(first)


def test_a_host_that_loses_power_and_reboots_is_replaced(hosts):
    daemon = hosts.daemon(heartbeat_interval=0.1, unresponsive_after=0.5, dead_after=1)
    options = ["--on-failure", "replace"]
    first, second = start_team(daemon, *options, prefixes=[hosts.add(1), hosts.add(2)])
    hosts.remove(2)
    second.kill()
    again = launch(
        daemon, "b", 2, *options, PUPPET, "join", "recover", "allreduce int32 sum 1", size=3, prefix=hosts.add(2)
    )
    finish(first, 3)
    assert {"[1] ok 3", "[2] ok 3"} <= set(output(again))


def test_a_host_that_was_cut_off_finds_its_workers_given_up(hosts):
    daemon = hosts.daemon(heartbeat_interval=0.1, unresponsive_after=0.5, dead_after=1)
    first, second = start_team(daemon, "--on-failure", "shrink", prefixes=[hosts.add(1), hosts.add(2)])
    hosts.cut(2)
    daemon.wait_log("the coordctl run on host b was declared dead")
    hosts.heal(2)
    assert failure(second) == "coordctl: the daemon lost touch with this coordctl run, and has given its workers up"
    finish(first, 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_job_shrinks_past_a_host_that_shuts_down(daemon, number):
    first, second = start_team(daemon, "--on-failure", "shrink")
    second.signal(number)
    assert failure(second, 128 + number) == f"coordctl: this host has left job 1: coordctl run got {number.name}"
    finish(first, 1)


def test_a_host_that_shuts_down_is_replaced(daemon):
    options = ["--on-failure", "replace"]
    first, second = start_team(daemon, *options)
    second.signal(signal.SIGTERM)
    assert second.wait() == 128 + signal.SIGTERM
    again = launch(daemon, "c", 2, *options, PUPPET, "join", "recover", "allreduce int32 sum 1", size=3)
    finish(first, 3)
    assert again.wait() == 0


def test_the_workers_of_a_host_that_shuts_down_can_retire(daemon, tmp_path):
    (tmp_path / "data").write_text("".join(f"{number}\n" for number in range(1000)))
    options = "--input", tmp_path / "data", "--on-failure", "shrink", "--max-restarts", 0
    commands = "join", "retire-on-term", "compute 1", "recover", "run 13 0"
    first, second = (launch(daemon, host, 2, *options, SURVIVOR, *commands) for host in "ab")
    second.wait_log("they start once all hosts have come")
    daemon.wait_job(1, lambda job: job["operations"] > 20, state="running")
    second.signal(signal.SIGTERM)
    assert sum(f" error {Code.RETIRED:d} " in line for line in output(second, 128 + signal.SIGTERM)) == 2
    daemon.wait_log("the coordctl run on host b has died")
    job = daemon.wait_job(1, state="running")
    os.kill(next(worker["pid"] for worker in job["workers"] if worker["state"] == "running"), signal.SIGUSR1)
    assert first.wait() == 0, first.log


def test_a_host_that_shuts_down_fails_a_job_that_cannot_recover(daemon, tmp_path):
    first, second = (launch(daemon, host, 2, *gated(tmp_path)) for host in "ab")
    workers = pids(second, 2)
    second.signal(signal.SIGTERM)
    assert "job 1 failed: rank 2 was lost: the coordctl run on host b" in failure(first)
    assert second.wait() == 128 + signal.SIGTERM and not any(map(is_running, workers))


def test_a_job_shrinks_past_a_dead_launcher(daemon):
    first, second = start_team(daemon, "--on-failure", "shrink")
    second.kill()
    again = launch(daemon, "b", 2, "--on-failure", "shrink", "true", size=3)
    assert "the job has gone on without host b, and takes no more workers (see --max-size)" in failure(again)
    finish(first, 1)


@pytest.mark.parametrize("status", [0, 1])
def test_a_job_that_may_grow_takes_the_host_back_and_heeds_its_exits(daemon, status):
    options = ["--on-failure", "shrink", "--max-size", 3]
    first, second = start_team(daemon, *options)
    second.kill()
    script = f"{PUPPET} join recover 'allreduce int32 sum 1' && exit {status}"
    again = launch(daemon, "b", 2, *options, *shell(script), size=3)
    wait_until(lambda: daemon.log.count(") joined"), lambda count: count == 2)
    first.send("barrier\nrecover\nallreduce int32 sum 1")
    first.popen.stdin.close()
    assert any(line.endswith("] ok 3") for line in output(again, status))
    assert first.wait() == status


def test_the_daemon_restarts_before_and_after_the_start(daemon, tmp_path):
    runs = [waiting(daemon, "a", 2, *gated(tmp_path))]
    daemon.restart()
    runs.append(launch(daemon, "b", 2, *gated(tmp_path)))
    assert [len(pids(run, 2)) for run in runs] == [2, 2]
    daemon.kill()
    (tmp_path / "go").touch()
    daemon.start()
    assert [output(run) for run in runs] == [[], []]
    assert daemon.job(1)["state"] == "succeeded"


@pytest.mark.parametrize("size, cause", [(4, "how the others ended is not known"), (6, "before all hosts had come")])
def test_no_host_claims_success_once_the_daemon_has_lost_the_job(daemon, tmp_path, size, cause):
    runs = [waiting(daemon, host, 2, *gated(tmp_path), size=size) for host in "ab"]
    for run in runs if size == 4 else []:
        pids(run, 2)
    daemon.kill()
    shutil.rmtree(daemon.state_dir)
    daemon.start()
    (tmp_path / "go").touch()
    assert all(cause in failure(run) for run in runs)


@pytest.mark.parametrize("policy", ["replace", "shrink"])
def test_a_job_fails_once_every_launcher_is_lost(daemon, policy):
    for run in start_team(daemon, "--on-failure", policy):
        run.kill()
    daemon.wait_job(1, state="failed")


def test_a_launcher_that_dies_while_the_daemon_is_down_is_replaced(sandbox):
    daemon = sandbox.daemon(heartbeat_interval=0.1, unresponsive_after=1, dead_after=2)
    options = ["--on-failure", "replace"]
    first, second = start_team(daemon, *options)
    daemon.kill()
    second.kill()
    daemon.start()
    again = launch(daemon, "b", 2, *options, PUPPET, "join", "recover", "allreduce int32 sum 1", size=3)
    finish(first, 3)
    assert again.wait() == 0
