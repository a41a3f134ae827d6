"""coord_subgroup, send, receive and all-to-all, through the workers of messenger.c."""

import itertools
import os
import re
import signal

import pytest
from harness import BUILD, Code, Puppet, label, place, together, wait_until

ANY = -1
FLOAT32 = 2
LARGE = 3_000_001  # elements: far more than a socket holds


def start_worker(daemon, prefix=(), **variables):
    env = {f"COORD_{name.upper()}": value for name, value in {"address": daemon.address, **variables}.items()}
    worker = daemon.sandbox.start(*prefix, BUILD / "tests/messenger", env=env, kind=Puppet)
    worker.host = variables.get("host", worker.host)
    worker.send("join")
    return worker


def team(daemon, size, layout="shm", *job_options, **variables):
    job = daemon.create(size, *job_options)
    workers = [start_worker(daemon, job=job, size=size, rank=r, **place(layout, r), **variables) for r in range(size)]
    workers = [worker.joined() for worker in workers]
    if job_options:
        together(workers, "recover")  # sets commit 0
    return workers


def finish(daemon, workers):
    for worker in workers:
        worker.popen.stdin.close()
    assert [(worker.wait(), worker.log) for worker in workers] == [(0, "")] * len(workers)
    daemon.wait_job(workers[0].job, state="succeeded")


def words(*values):
    return " ".join(map(str, values))


def threads(worker):
    return len(os.listdir(f"/proc/{worker.pid}/task"))


# ---- Subgroups ----


def test_only_members_make_a_subgroup_in_any_order_and_again(daemon, layout):
    workers = team(daemon, 6, layout)
    before = threads(workers[2]), workers[2].descriptors()
    for ranks in [[4, 0, 3], [4, 0, 3], [0, 1], [5], [5, 4, 3, 1, 0], [0, 3, 4], [4, 0, 3]]:
        members = [workers[rank] for rank in ranks]
        assert together(members, words("subgroup", *ranks)) == [words(at, len(ranks)) for at in range(len(ranks))]
        assert set(together(members, "sum")) == {str(sum(ranks))}
        together(members, "up")
    assert (threads(workers[2]), workers[2].descriptors()) == before
    assert set(together(workers, "sum")) == {"15"}
    finish(daemon, workers)


def test_members_may_come_long_after_a_link_would_have_timed_out(daemon, layout):
    early, late = workers = team(daemon, 2, layout, join_timeout=2)
    early.send("subgroup 1 0")
    assert not early.has_output(3)
    assert late.do("subgroup 1 0") == "0 2"
    assert early.ok() == "1 2"
    finish(daemon, workers)


@pytest.mark.parametrize("lists", [["0 1", "1 0"], ["0 1 2", "0 1", "0 1 2"], ["0 1 2", "1 2", "0 1 2"]])
def test_lists_that_disagree_are_named(daemon, lists):
    workers = team(daemon, len(lists))
    for worker, ranks in zip(workers, lists, strict=True):
        worker.send(f"subgroup {ranks}")
    for worker in workers:
        found = re.search(r"rank (\d) listed (.*) but rank (\d) listed (.*)", worker.error(Code.MISMATCH))
        assert [lists[int(found[i])] for i in (1, 3)] == [found[i].replace(",", "") for i in (2, 4)]


def test_bad_arguments_leave_the_group_usable(daemon):
    workers = team(daemon, 2)
    for command, reason in {
        "subgroup": "at least one rank",
        "subgroup 0 0": "listed twice",
        "subgroup 0 2": "2 is not a rank",
        "subgroup 1": "rank 0 is not listed",
        "send -1 0 1 0": "-1 is not a rank",
        "start receive 2 0 1": "2 is not a rank",
        "start send 1 -1 1 0": "tag must be 0 or more",
        "send 1 0 1 0 99": "not a coord_type",
        "start all 1 99": "not a coord_type",
    }.items():
        workers[0].send(command)
        assert reason in workers[0].error(Code.ARGUMENT)
    together(workers, "all 1")
    finish(daemon, workers)


def test_messages_of_a_subgroup_use_its_ranks_and_stay_in_it(daemon, layout):
    a, _, b, c = workers = team(daemon, 4, layout)
    outer = a.do("start send 2 0 5 100")
    together([a, b, c], "subgroup 3 2 0")
    together([a, b], "subgroup 2 1")
    receive = b.do(f"start receive {ANY} 0 5")
    a.do("send 1 0 5 200")
    assert b.do(f"wait {receive}") == "0 200"
    together([a, b], "all 3")
    together([a, b, c], "drop")
    assert b.do("receive 0 0 5") == "0 100"
    a.do(f"wait {outer}")
    finish(daemon, workers)


# ---- Send and receive ----


@pytest.mark.parametrize("count", [0, 1, 4096, 4097, LARGE])
def test_a_ring(daemon, layout, count):
    workers = team(daemon, 4, layout)
    sends = together(workers, lambda w: f"start send {(w.rank + 1) % 4} 7 {count} {w.rank}")
    got = together(workers, lambda w: f"receive {(w.rank - 1) % 4} 7 {count}")
    assert got == [words(rank, rank if count else 0) for rank in (3, 0, 1, 2)]
    together(workers, lambda w: f"wait {sends[w.rank]}")
    finish(daemon, workers)


def test_every_pair_at_once_and_each_with_itself(daemon, layout):
    workers = team(daemon, 5, layout)
    for worker, other in itertools.product(workers, range(5)):
        worker.send(f"start send {other} 0 200001 {10 * worker.rank + other}")
        worker.send(f"start receive {other} 0 200001")
    for worker in workers:
        requests = [worker.ok() for _ in range(10)]
        results = [worker.do(f"wait {request}") for request in requests]
        assert results[1::2] == [words(other, 10 * other + worker.rank) for other in range(5)]
    finish(daemon, workers)


def test_tags_are_taken_in_any_order_and_each_in_its_own(daemon, layout):
    a, b = workers = team(daemon, 2, layout)
    counts = [3, 100000, 4096]
    sends = [a.do(f"start send 1 {seed % 3} {counts[seed % 3]} {seed}") for seed in range(150)]
    for tag in (2, 0, 1):
        assert [b.do(f"receive 0 {tag} {counts[tag]}") for _ in range(50)] == [f"0 {n}" for n in range(tag, 150, 3)]
    for send in sends:
        a.do(f"wait {send}")
    finish(daemon, workers)


def test_a_receive_from_any_rank_outlasts_those_that_leave_but_not_all(daemon, layout):
    workers = team(daemon, 4, layout)
    receiver = workers[2]
    workers[0].do("leave")
    for sender in workers[3], workers[1]:
        receive = receiver.do(f"start receive {ANY} 1 9")
        sender.do(f"send 2 1 9 {50 + sender.rank}")
        sender.do("leave")
        assert receiver.do(f"wait {receive}") == words(sender.rank, 50 + sender.rank)
    receiver.send(f"receive {ANY} 1 9")
    assert "all other ranks left" in receiver.error(Code.LEFT)


def test_messages_move_while_both_compute_and_hold_up_no_collective(daemon, layout):
    a, b = workers = team(daemon, 2, layout)
    receive = b.do(f"start receive 0 0 {LARGE}")
    together(workers, "sum")
    together(workers, "all 2")
    assert b.do(f"test {receive}") == "0"
    send = a.do(f"start send 1 0 {LARGE} 5")
    wait_until(lambda: a.do(f"test {send}") == "1")
    assert b.do(f"test {receive}") == "1"
    assert [a.do(f"wait {send}"), b.do(f"wait {receive}")] == ["", "0 5"]
    finish(daemon, workers)


@pytest.mark.parametrize(
    ("send", "sent"), [("4 0", "4 x int32"), ("99999 0", "99999 x int32"), (f"5 0 {FLOAT32}", "5 x float32")]
)
def test_a_send_and_a_receive_that_differ_are_named(daemon, send, sent):
    a, b = team(daemon, 2)
    a.send(f"send 1 3 {send}")
    b.send("receive 0 3 5")
    wanted = f"ranks disagree in a receive with tag 3: rank 0 sends {sent} but rank 1 expects 5 x int32"
    assert [a.error(Code.MISMATCH), b.error(Code.MISMATCH)] == [wanted] * 2


@pytest.mark.parametrize("count", [1, LARGE])
def test_what_was_sent_before_leaving_arrives(daemon, layout, count):
    a, b = workers = team(daemon, 2, layout)
    send = a.do(f"start send 1 0 {count} 8")
    unanswered = a.do("start receive 1 0 1")
    a.send("leave")
    assert b.do(f"receive 0 0 {count}") == "0 8"
    a.ok()
    a.do(f"wait {send}")
    a.send(f"wait {unanswered}")
    assert "left before its receive with tag 0 was answered" in a.error(Code.LEFT)
    finish(daemon, workers)


@pytest.mark.parametrize("leaver", [0, 1])
@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("call", ["send", "receive"])
def test_a_rank_that_has_left_is_named(daemon, call, linked, leaver):
    workers = team(daemon, 2, "tcp")
    if linked:
        together(workers, "all 1")
    waiter = workers[1 - leaver]
    request = waiter.do(f"start {call} {leaver} 4 1 0")
    workers[leaver].do("leave")
    waiter.send(f"wait {request}")
    assert waiter.error(Code.LEFT) == f"rank {leaver} left without answering rank {waiter.rank}'s {call} with tag 4"


@pytest.mark.parametrize(("leaver", "waiter"), [(0, 1), (0, 3), (3, 0)])  # only the first pair has a link yet
def test_a_rank_that_has_left_a_subgroup_is_named(daemon, leaver, waiter):
    workers = team(daemon, 6)
    together(workers, "subgroup 0 1 2 3 4 5")
    workers[leaver].do("drop")
    workers[waiter].send(f"receive {leaver} 0 1")
    assert f"rank {leaver} left without" in workers[waiter].error(Code.LEFT)


@pytest.mark.parametrize("linked", [False, True])
def test_a_death_is_named_although_a_child_lives_and_the_rest_recover(daemon, layout, linked):
    workers = team(daemon, 4, layout, "--on-failure", "shrink")
    together(workers, "commit")
    if linked:
        together(workers, "all 1")
    victim = workers.pop(1)
    victim.do("fork")
    pending = workers[0].do(f"start send 1 0 {LARGE} 0")
    for worker, command in zip(workers, [f"wait {pending}", f"receive {ANY} 0 1", "subgroup 1 3"], strict=True):
        worker.send(command)
    victim.signal(signal.SIGKILL)
    for worker in workers:
        assert label(victim) in worker.error(Code.LOST)
    together(workers, "recover")
    together(workers, "all 1000")
    together(workers, "subgroup 2 1 0")
    together(workers, "commit")
    finish(daemon, workers)


def test_recovering_ends_pending_messages(daemon):
    a, b = workers = team(daemon, 2, "shm", "--on-failure", "shrink")
    together(workers, "commit")
    stale = a.do("start send 1 0 1 111")
    together(workers, "recover")
    a.send(f"wait {stale}")
    a.error(Code.ROLLBACK)
    a.send("send 1 0 1 222")
    assert (b.do("receive 0 0 1"), a.ok()) == ("0 222", "")
    finish(daemon, workers)


@pytest.mark.parametrize("first", ["sum", "receive 1 0 1"])
@pytest.mark.parametrize("second", ["receive 2 6 1", "send 2 6 1 0", "subgroup 1 2"])
def test_a_timeout_evicts_only_the_end_of_the_chain(daemon, first, second):
    a, b, stuck = workers = team(daemon, 3, "shm", "--on-failure", "shrink", timeout=1.5)
    together(workers, "commit")
    a.send(first)
    b.send(second)
    for worker in a, b:
        message = worker.error(Code.TIMEOUT)
        assert label(stuck) in message
        assert label(b) not in message
    assert [answer.split()[1] for answer in together([a, b], "recover")] == ["2", "2"]


@pytest.mark.parametrize("commands", [[f"receive {ANY} 0 1"], ["receive 1 0 1", "receive 0 0 1"], ["send 0 0 1 0"]])
def test_a_timeout_that_is_no_one_ranks_fault_evicts_nobody(daemon, commands):
    workers = team(daemon, 3, "shm", "--on-failure", "shrink", timeout=1)
    together(workers, "commit")
    for worker, command in zip(workers, commands, strict=False):
        worker.send(command)
    for worker in workers[: len(commands)]:
        assert "with tag 0" in worker.error(Code.TIMEOUT)
    assert [answer.split()[1] for answer in together(workers, "recover")] == ["3"] * 3


@pytest.mark.parametrize("pending", ["receive 0 5 1", "send 0 5 1 0"])
def test_a_stuck_rank_is_evicted_although_it_has_a_message_pending(daemon, pending):
    waiter, stuck = team(daemon, 2, "shm", "--on-failure", "shrink", timeout=1)
    message = stuck.do(f"start {pending}")
    assert stuck.do(f"test {message}") == "0"
    assert not waiter.has_output(0.8)  # so the message is the first to be a timeout old
    waiter.send("sum")
    assert label(stuck) in waiter.error(Code.TIMEOUT)
    assert waiter.do("recover").split()[1] == "1"


def test_a_rank_that_polls_counts_as_waiting(daemon):
    waiter, poller = workers = team(daemon, 2, "shm", "--on-failure", "shrink", timeout=1)
    waiter.send("sum")
    receive = poller.do("start receive 0 0 1")
    wait_until(lambda: poller.do(f"test {receive}") == "1")
    waiter.error(Code.TIMEOUT)
    assert [answer.split()[1] for answer in together(workers, "recover")] == ["2", "2"]


def test_a_started_message_times_out_only_once_the_program_waits(daemon):
    a, b = team(daemon, 2, timeout=0.5)
    taken = a.do("start send 1 0 1 7")
    a.do("start send 1 1 1 8")
    assert not a.has_output(0.8)
    a.send(f"wait {taken}")
    assert (b.do("receive 0 0 1"), a.ok()) == ("0 7", "")
    a.send("leave")
    assert "late for rank 0's send with tag 1" in str(daemon.wait_job(a.job, state="failed"))


def test_a_receive_that_is_only_polled_times_out_and_evicts_nobody(daemon):
    early, _ = workers = team(daemon, 2, "shm", "--on-failure", "shrink", timeout=1)
    receive = early.do("start receive 1 0 1")
    wait_until(lambda: early.do(f"test {receive}") == "1")
    early.send(f"wait {receive}")
    assert f"waiting for {label(workers[1])} in its receive with tag 0" in early.error(Code.TIMEOUT)
    assert [answer.split()[1] for answer in together(workers, "recover")] == ["2", "2"]


def test_subgroups_are_linked_while_a_link_for_messages_is_pending(daemon, layout):
    workers = team(daemon, 6, layout)
    send = workers[3].do("start send 0 0 1 77")
    for _ in range(10):
        together(workers[:3], "subgroup 2 1 0")
        together(workers[:3], "drop")
    assert workers[0].do("receive 3 0 1") == "3 77"
    workers[3].do(f"wait {send}")
    finish(daemon, workers)


def test_ranks_on_loopback_and_on_other_hosts_reach_each_other(sandbox, hosts):
    for host in 1, 2:
        hosts.add(host)
    daemon = sandbox.daemon(prefix=hosts.prefix(1), listen="[::]:26540", trust_everyone_on_the_network="yes")
    ways = [(1, daemon.socket), (2, f"{hosts.ipv4(1)}:26540")] * 2
    workers = [
        start_worker(daemon, hosts.prefix(host), address=way, job="fit", size=4, rank=rank)
        for rank, (host, way) in enumerate(ways)
    ]
    workers = [worker.joined() for worker in workers]
    receive = workers[0].do(f"start receive {ANY} 0 {LARGE}")
    workers[3].do(f"send 0 0 {LARGE} 6")
    assert workers[0].do(f"wait {receive}") == "3 6"
    together(workers, "all 1000")
    together(workers[:3], "subgroup 1 2 0")
    assert together(workers[:3], "sum") == ["3"] * 3


def test_the_example(daemon):
    result = daemon.ctl("run", "-n", 3, "--", BUILD / "examples/ring")
    assert sorted(re.findall(r"rank (\d) got (\d)", result.stdout)) == [("0", "4"), ("1", "0"), ("2", "1")]


def test_only_the_first_call_needs_the_daemon(daemon):
    workers = team(daemon, 3)
    together(workers, "all 0")
    daemon.kill()
    together(workers, "all 1000")
    together(workers, "subgroup 2 0 1")


# ---- All-to-all ----


def uneven(rank, size, count):
    return words("allv", *(count(rank, to) for to in range(size)), *(count(source, rank) for source in range(size)))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_all_to_all(daemon, layout, size):
    workers = team(daemon, size, layout)
    for count in 0, 1, 5000, 300001:
        together(workers, f"all {count}")
    started = [
        together(workers, lambda w, n=n: "start " + uneven(w.rank, size, lambda a, b: (a + 2 * b + n) % 3 * 9000**n))
        for n in (0, 1)
    ]
    assert set(together(workers, "sum")) == {str(sum(range(size)))}
    for requests in started:
        assert set(together(workers, lambda w, requests=requests: f"test {requests[w.rank]}")) == {"1"}
        together(workers, lambda w, requests=requests: f"wait {requests[w.rank]}")
    finish(daemon, workers)


@pytest.mark.parametrize(
    ("odd", "named"),
    [
        ("sum", "rank 2 called allreduce"),
        (f"all 1 {FLOAT32}", "1 x float32"),
        ("allv 1 0 1 1 1 1", "rank 2 sends 0 x int32 but rank 1 expects 1 x int32"),
        ("allv 1 1 2 1 1 1", "rank 2 sends 2 x int32 but rank 2 expects 1 x int32"),
    ],
)
def test_all_ranks_learn_of_a_mismatch_in_all_to_all(daemon, layout, odd, named):
    workers = team(daemon, 3, layout)
    for worker, command in zip(workers, ["all 1", "all 1", odd], strict=True):
        worker.send(command)
    for worker in workers:
        message = worker.error(Code.MISMATCH)
        assert "all_to_all" in message
        assert named in message
