"""Ids, names, rendezvous, ranks and the tree: everything up to a job's first collective."""

import math
import random
import resource
import signal
from collections import Counter
from contextlib import ExitStack

import pytest
from harness import Code, label, together
from wire import Client


def test_ids_never_repeat_even_when_the_daemon_is_killed_and_the_jobs_forgotten(sandbox):
    daemon = sandbox.daemon(max_ended_jobs=1)
    ids = []
    for end in daemon.kill, daemon.stop, daemon.kill:
        for _ in range(2):
            ids.append(daemon.create(1))
            daemon.ctl("cancel", ids[-1])
        ids.append(daemon.joining(f"named{len(ids)}", size=1).joined().job)
        end()
        daemon.start()
    assert ids == sorted(set(ids))
    assert "no job 1 any more" in daemon.ctl("status", 1, status=1).stderr


def test_the_first_worker_makes_a_named_job_and_its_end_frees_the_name(daemon):
    first = daemon.team(2, job="naïve <b>")
    assert "in use by job 1" in daemon.ctl("create", "-n", 2, "--name", "naïve <b>", status=1).stderr
    together(first, "leave")
    daemon.wait_job("naïve <b>", id=1, state="succeeded")
    assert [puppet.job for puppet in daemon.team(3, job="naïve <b>")] == [2, 2, 2]
    assert "job 1 has already succeeded" in daemon.joining(1).error(Code.REFUSED)


def test_workers_find_a_created_job_by_id_or_name_and_take_its_size(daemon):
    job = daemon.create(2, "--name", "fit")
    puppets = [daemon.joining(job), daemon.joining("fit", address=daemon.socket)]
    assert {(p.joined().rank, p.size, p.job) for p in puppets} == {(0, 2, job), (1, 2, job)}


def test_workers_join_in_any_order(daemon):
    job, puppets = daemon.create(5), {}
    for rank in 3, 0, 4, 2, 1:
        assert not any(puppet.has_output() for puppet in puppets.values())
        puppets[rank] = daemon.joining(job, rank=rank)
        daemon.wait_job(job, joined=len(puppets))
    assert all(puppet.joined().rank == rank for rank, puppet in puppets.items())
    together(list(puppets.values()), "sum 10")


def test_workers_may_start_before_the_daemon(daemon):
    daemon.stop()
    puppets = [daemon.joining("early", size=2, address=address) for address in (daemon.address, daemon.socket)]
    impatient = daemon.joining("early", size=2, join_timeout=0.3)
    assert f"cannot reach the daemon at {daemon.address}: Connection refused" in impatient.error(Code.DAEMON)
    daemon.start()
    together([puppet.joined() for puppet in puppets], "sum 10")


def test_assigned_ranks_fill_the_gaps_between_brought_ones(daemon):
    puppets = [daemon.joining("some", size=4, rank=rank) for rank in (None, 2, None, 0)]
    ranks = [puppet.joined().rank for puppet in puppets]
    assert ranks in ([1, 2, 3, 0], [3, 2, 1, 0])


def test_a_hosts_ranks_are_consecutive_and_it_has_one_link_up_a_shallow_tree(daemon):
    names = list("aaaaaaabbbbccdeffg")
    random.Random(1).shuffle(names)
    puppets = [daemon.joining("tree", size=len(names), host=name) for name in names]
    together([puppet.joined() for puppet in puppets], "sum 100")
    workers = daemon.job("tree")["workers"]
    assert [(w["host"], w["pid"]) for w in workers] == [
        (name, puppet.pid) for name, puppet in sorted(zip(names, puppets, strict=True), key=lambda pair: pair[1].rank)
    ]
    assert [worker["host"] for worker in workers] == sorted(names)

    def depth(worker):
        return 0 if worker["parent"] < 0 else 1 + depth(workers[worker["parent"]])

    upward = Counter(w["host"] for w in workers if w["parent"] < 0 or workers[w["parent"]]["host"] != w["host"])
    assert upward == dict.fromkeys(names, 1)
    assert sum(worker["parent"] < 0 for worker in workers) == 1
    assert max(map(depth, workers)) <= 2 * math.log2(len(names))

    drawn = daemon.ctl("tree", "tree").stdout.splitlines()[1:]
    assert len(drawn) == len(workers)
    above = {-1: -1}
    for line in drawn:
        level, worker = line.index("rank") // 4, workers[int(line.split("rank")[1].split()[0])]
        assert worker["parent"] == above[level - 1]
        assert line.endswith(f"{worker['host']}  pid {worker['pid']}")
        above[level] = worker["rank"]


def test_in_a_large_job_no_worker_is_sent_the_whole_list_and_status_has_them_all(daemon):
    size = 2048  # more than a page of status
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(daemon.socket)) for _ in range(size)]
        for number, client in enumerate(clients):
            identity = {"token": number.to_bytes(16), "host": f"host{number}"}
            join = {"job": {"name": "large"}, "identity": identity, "endpoint": {"address": "::1", "port": 1}}
            client.send(join={**join, "rank": number, "size": size, "timeout_ms": 600000})
        for client in clients:
            while not (standing := client.receive().standing).HasField("placement"):
                pass
            assert 0 < len(standing.placement.peers) <= 2 * math.log2(size) + 3
        assert [worker["rank"] for worker in daemon.job("large")["workers"]] == list(range(size))
        assert len(daemon.ctl("tree", "large").stdout.splitlines()) == 1 + size


def test_fifty_jobs_at_once_each_get_their_own_sum(daemon):
    puppets = [daemon.joining(f"job{number}", size=2, rank=rank) for rank in (0, 1) for number in range(50)]
    assert len({puppet.joined().job for puppet in puppets}) == 50
    sums = together(puppets, lambda puppet: f"allreduce int64 sum {puppet.job * 10**puppet.rank}")
    assert sums == [str(11 * puppet.job) for puppet in puppets]
    together(puppets, "leave")
    assert [job["state"] for job in daemon.status()["jobs"]] == ["succeeded"] * 50


def test_25_of_36_workers_all_learn_who_is_missing(daemon):
    job, missing = daemon.create(36), "ranks 4, 23, 27-35"
    puppets = [daemon.joining(job, rank=rank) for rank in range(1, 27) if rank not in (4, 23)]
    daemon.wait_job(job, joined=24)
    puppets.append(daemon.joining(job, rank=0, join_timeout=1.5))  # the least patient sets the deadline
    assert daemon.wait_job(job, joined=25)["missing"] == missing
    assert "25/36" in (table := daemon.ctl("status").stdout) and missing in table
    assert {puppet.error(Code.TIMEOUT) for puppet in puppets} == {
        f"the join deadline passed with 25/36 workers; missing: {missing}"
    }


def test_a_worker_that_does_not_fit_is_refused_and_harms_nobody(daemon, tmp_path):
    for name in "ours", "theirs":
        (tmp_path / name).write_text("a\nb\n")
    ours, theirs = ("--input", tmp_path / "ours"), ("--input", tmp_path / "theirs")
    holder = daemon.joining("fit", *ours, size=2, rank=0)
    daemon.wait_job("fit", joined=1)
    for options, variables, reason in [
        ((), {"rank": 0}, label(holder, 0)),
        ((), {"size": 3}, "the job has size 2, but this worker gave size 3"),
        ((), {"rank": 2}, "no rank 2 in a job of size 2"),
        (theirs, {}, "--input"),
        ((*ours, "--format", "csv"), {}, "--format"),
        (("--on-failure", "shrink"), {}, "--on-failure"),
    ]:
        assert reason in daemon.joining("fit", *options, **variables).error(Code.REFUSED)
        assert reason in daemon.job("fit")["refusal"]
    puppets = [daemon.joining("fit", *ours).joined(), holder.joined()]
    assert label(holder) in daemon.joining("fit", rank=0).error(Code.REFUSED)
    assert "takes no more" in daemon.joining("fit").error(Code.REFUSED)
    together(puppets, "sum 10")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_retry_takes_the_place_of_a_holder_that_went_before_the_job_formed(sandbox, fate):
    daemon = sandbox.daemon(heartbeat_interval=0.1, unresponsive_after=0.5)
    job = daemon.create(3)
    holder, other = daemon.joining(job, rank=0), daemon.joining(job, rank=1)
    daemon.wait_job(job, joined=2)
    holder.signal(fate)
    daemon.wait_job(job, lambda seen: (0, "waiting") not in [(w["rank"], w["state"]) for w in seen["workers"]])
    retry = daemon.joining(job, rank=0)
    daemon.wait_job(job, lambda seen: seen["workers"][0]["pid"] == retry.pid)
    together([daemon.joining(job, rank=2).joined(), retry.joined(), other.joined()], "sum 10")


@pytest.mark.parametrize(
    "variables, code, reason",
    [
        ({"job": None}, Code.ARGUMENT, "set COORD_JOB"),
        ({"job": 99}, Code.NO_JOB, "no job 99"),
        ({"size": None}, Code.ARGUMENT, "set COORD_SIZE"),
        ({"size": "two"}, Code.ARGUMENT, "COORD_SIZE"),
        ({"rank": 1}, Code.ARGUMENT, "no rank 1"),
        ({"transport": "udp"}, Code.ARGUMENT, "auto or tcp"),
        ({"timeout": "-1"}, Code.ARGUMENT, "COORD_TIMEOUT"),
        ({"address": "127.0.0.1:port"}, Code.ARGUMENT, "127.0.0.1:port"),
        ({"size": 65537}, Code.LIMIT, "65,536"),
        ({"job": "é" * 64 + "x"}, Code.LIMIT, "128 bytes"),
        ({"job": "a\033[2Jb"}, Code.ARGUMENT, "control character"),
        ({"job": "a\udcffb"}, Code.ARGUMENT, "UTF-8"),
    ],
)
def test_a_bad_setting_is_refused_without_waiting(daemon, variables, code, reason):
    message = daemon.joining(**{"job": "fit", "size": 1, **variables}).error(code)
    assert reason in message and message.isprintable()
    assert daemon.status()["jobs"] == []


def test_the_largest_job_and_the_longest_name_are_taken(daemon):
    name = "é" * 64
    job = daemon.create(65536, "--name", name)
    daemon.joining(name, rank=65535)
    assert daemon.wait_job(job, joined=1, name=name)["missing"] == "ranks 0-65534"
    for words, reason in [
        (("-n", 65537), "65536"),
        (("-n", 1, "--max-size", 65537), "65536"),
        (("-n", 1, "--name", name + "x"), "128 bytes"),
        (("-n", 1, "--name", "123"), "all digits"),
    ]:
        assert reason in daemon.ctl("create", *words, status=None).stderr.replace(",", "")
    assert len(daemon.status()["jobs"]) == 1


@pytest.mark.parametrize("ranked", [True, False])
def test_a_rank_that_joins_a_name_again_before_its_peer_has_left_starts_the_next_job(daemon, ranked):
    quick, slow = [daemon.joining("twice", size=2, **({"rank": rank} if ranked else {})) for rank in range(2)]
    first = quick.joined().job
    slow.joined()
    quick.do("leave")
    quick.send("join")
    daemon.wait_job("twice", id=first + 1, joined=1)
    daemon.restart()
    slow.do("leave")
    slow.send("join")
    assert quick.joined().job == slow.joined().job == first + 1
    daemon.wait_job(first, state="succeeded")


def abandon(daemon, *options):
    """Leaves job 1, named "fit", forming with no workers."""
    first = daemon.joining("fit", *options, size=2)
    daemon.wait_job("fit", lambda job: not job["input"] or job["input"]["files"], joined=1)
    first.kill()
    daemon.wait_job(1, joined=0, state="forming")


def test_a_retry_of_an_abandoned_job_reads_the_files_that_are_there_now(daemon, tmp_path):
    (tmp_path / "a").write_text("1\n2\n")
    abandon(daemon, "--input", tmp_path)
    (tmp_path / "b").write_text("3\n4\n5\n")
    puppets = [daemon.joining("fit", "--input", tmp_path, size=2) for _ in range(2)]
    assert [puppet.joined().job for puppet in puppets] == [1, 1]
    daemon.restart()
    assert sum(int(share.split()[0]) for share in together(puppets, "read")) == 5


def test_a_retry_inherits_no_option_from_an_abandoned_job(daemon):
    abandon(daemon, "--on-failure", "shrink")
    job = daemon.job(daemon.team(2, job="fit")[0].job)
    assert (job["id"], job["on_failure"]) == (2, "fail")
    assert "went before it formed" in daemon.job(1)["cause"]["message"]


def test_an_abandoned_job_gives_its_name_to_one_that_is_created(daemon):
    abandon(daemon)
    assert daemon.create(2, "--name", "fit") == 2


def test_after_a_restart_a_misfit_cannot_end_a_job_whose_workers_are_on_their_way_back(sandbox):
    daemon = sandbox.daemon(unresponsive_after=600, dead_after=600)
    holder = daemon.joining("fit", size=2)
    daemon.wait_job("fit", joined=1)
    holder.signal(signal.SIGSTOP)
    daemon.restart()
    assert "the job has size 2" in daemon.joining("fit", size=1).error(Code.REFUSED)
    holder.signal(signal.SIGCONT)
    assert daemon.joining("fit").joined().job == holder.joined().job == 1


def test_a_job_that_has_succeeded_waits_for_nobody(daemon):
    early, late = daemon.team(2)
    early.send("barrier")
    daemon.wait_job(early.job, lambda job: job["late"])
    for puppet, command in (early, "leave"), (late, "barrier"), (late, "leave"):
        puppet.send(command)
    assert daemon.wait_job(early.job, state="succeeded")["late"] == ""


def test_a_name_can_be_used_again_at_once_if_its_job_went_while_the_daemon_was_down(daemon):
    first = daemon.team(2, job="nightly")
    daemon.kill()
    for puppet in first:
        puppet.kill()
    daemon.start()
    assert [puppet.job for puppet in daemon.team(2, job="nightly")] == [2, 2]


def test_a_worker_that_never_heard_its_jobs_id_finds_its_place_by_the_name(daemon):
    join = {"job": {"name": "fit"}, "identity": {"token": b"t" * 16}, "endpoint": {"address": "::1", "port": 1}}
    for _ in range(2):
        with Client(daemon.socket) as client:
            assert client.ask(join={**join, "size": 1, "timeout_ms": 60000}).standing.job == 1
            assert client.receive().standing.placement.size == 1
            daemon.restart()
