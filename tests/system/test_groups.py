"""Collectives, subgroups, abort and interrupt through the public header, and the library's manners in a process."""

import math
import os
import re
import signal
from pathlib import Path

import pytest
from harness import BUILD, ROOT, Code, label, together


def text(values):
    return " ".join(map(str, values))


def check_every_collective(puppets):
    size = len(puppets)
    ranks = range(size)

    def expect(command, wanted):
        results = together(puppets, lambda puppet: command(puppets.index(puppet)))
        assert results == [text(wanted(rank)) for rank in ranks], command(0)

    def values(rank, count=3):
        return [(rank + 2 * i) % 5 - 1 for i in range(count)]

    def reduced(fold, count=3):
        return [fold(column) for column in zip(*(values(rank, count) for rank in ranks), strict=True)]

    counts = [(rank + 1) % 3 for rank in ranks]
    starts, listed = [sum(counts[:rank]) for rank in range(size + 1)], ",".join(map(str, counts))
    expect(lambda r: "barrier", lambda r: [])
    expect(lambda r: "allreduce int32 sum", lambda r: [])
    expect(lambda r: f"allreduce float32 sum {text(values(r))}", lambda r: reduced(sum))
    expect(lambda r: f"allreduce float64 min {text(values(r))}", lambda r: reduced(min))
    expect(lambda r: f"allreduce int32 max {text(values(r))}", lambda r: reduced(max))
    expect(lambda r: f"allreduce int64 product {r + 1}", lambda r: [math.factorial(size)])
    expect(lambda r: f"allreduce int64 xor {3 << r}", lambda r: [1 + (1 << size)])
    expect(lambda r: f"broadcast int32 {size - 1} {text(values(r))}", lambda r: values(size - 1))
    expect(lambda r: f"allgather int64 {text(values(r))}", lambda r: [v for q in ranks for v in values(q)])
    expect(
        lambda r: f"allgatherv int32 {listed} {text(values(r, counts[r]))}",
        lambda r: [v for q in ranks for v in values(q, counts[q])],
    )
    expect(lambda r: f"scatter int32 sum {text(values(r, 2 * size))}", lambda r: reduced(sum, 2 * size)[2 * r :][:2])
    expect(
        lambda r: f"scatterv int64 max {listed} {text(values(r, starts[-1]))}",
        lambda r: reduced(max, starts[-1])[starts[r] : starts[r + 1]],
    )
    expect(lambda r: "sum 100003", lambda r: [])


@pytest.mark.parametrize("size", [1, 7])
def test_every_collective(daemon, layout, size):
    puppets = daemon.team(size, layout)
    nodes = {worker["node"] for worker in daemon.job(puppets[0].job)["workers"]}
    assert len(nodes) == {"shm": 1, "tcp": size, "mixed": min(size, 3)}[layout]
    check_every_collective(puppets)
    for puppet in puppets:
        puppet.popen.stdin.close()
    assert [(puppet.wait(), puppet.log) for puppet in puppets] == [(0, "")] * size
    assert daemon.job(puppets[0].job)["state"] == "succeeded"


def test_every_rank_and_every_rerun_gets_the_same_bits(daemon, layout):
    values = [1e8, 0.1, -1e8, 0.7, 1e-3]
    results = set()
    for _ in range(2):
        puppets = daemon.team(5, layout)
        results.update(together(puppets, lambda p: f"allreduce float32 sum {text((values * 2)[p.rank :][:5])}"))
    assert len(results) == 1


def test_a_bad_argument_does_nothing(daemon):
    puppets = daemon.team(2)
    puppets[0].send("broadcast int32 2 1")
    assert "root" in puppets[0].error(Code.ARGUMENT)
    together(puppets, "sum 10")


def test_subgroups_work_apart_and_leave_the_whole_group_usable(daemon, layout):
    puppets = daemon.team(7, layout)
    places = together(puppets, lambda puppet: f"split {-1 if puppet.rank == 6 else puppet.rank % 2}")
    assert places == ["0 3", "0 3", "1 3", "1 3", "2 3", "2 3", ""]
    even, odd = puppets[0:6:2], puppets[1:6:2]
    odd[0].send("barrier")
    check_every_collective(even)
    for puppet in odd[1:]:
        puppet.send("barrier")
    assert [puppet.ok() for puppet in odd] == [""] * 3
    together(even, "leave")
    assert together(odd, lambda puppet: f"split {puppet.rank // 4}") == ["0 2", "1 2", "0 1"]
    together(odd, "whole")
    together(puppets, "sum 1000")
    wanted = {"mixed": ["0 3", "0 2", "0 2", "1 3", "1 2", "1 2", "2 3"]}.get(layout, [f"{r} 7" for r in range(7)])
    assert together(puppets, "split -2") == wanted
    together(puppets, "sum 1000")


def test_a_death_ends_the_waits_of_every_subgroup(daemon, layout):
    puppets = daemon.team(4, layout)
    together(puppets, lambda puppet: f"split {puppet.rank // 2}")
    for rank in 0, 2:
        puppets[rank].send("barrier")
    puppets[3].kill()
    assert all(label(puppets[3]) in puppets[rank].error(Code.LOST) for rank in (0, 2))


@pytest.mark.parametrize("how", ["signal", "thread"])
def test_interrupt_ends_a_wait_and_tells_the_peers(daemon, layout, how):
    puppets = daemon.team(3, layout)
    if how == "thread":
        puppets[0].do("interrupt 100")
    for puppet in puppets[:2]:
        puppet.send("barrier")
    if how == "signal":
        daemon.wait_waiting(puppets[:2])
        puppets[0].signal(signal.SIGUSR1)
    cause = f"{label(puppets[0])} was interrupted"
    assert puppets[0].error(Code.INTERRUPTED) == puppets[1].error(Code.ABORTED) == cause
    puppets[0].send("barrier")
    assert puppets[0].error(Code.INTERRUPTED) == cause
    assert daemon.wait_job(puppets[0].job, state="failed")["cause"]["message"] == cause


def test_interrupt_fd_ends_a_join_and_frees_the_place(daemon):
    puppet = daemon.joining("fit", size=2, rank=0)
    daemon.wait_job("fit", joined=1)
    puppet.signal(signal.SIGUSR1)
    puppet.error(Code.INTERRUPTED)
    assert daemon.team(2, job="fit")[0].job == 1
    daemon.stop()
    puppet = daemon.puppet("fit", size=2)
    puppet.do("interrupt 50")
    puppet.send("join")
    puppet.error(Code.INTERRUPTED)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_threads_of_one_process_are_ranks(daemon, sandbox, transport):
    env = {"COORD_ADDRESS": daemon.address, "COORD_TRANSPORT": transport}
    result = sandbox.run(BUILD / "tests/threads", env=env)
    assert result.stdout == result.stderr == ""
    assert [job["state"] for job in daemon.status()["jobs"]] == ["succeeded"] * 2 + ["failed"] * 2


def signal_set(path, field):
    mask = int(re.search(rf"{field}:\s*(\w+)", Path(path, "status").read_text())[1], 16)
    return {number for number in signal.valid_signals() if mask >> number - 1 & 1}


def test_the_library_leaves_its_process_as_it_found_it(daemon, layout):
    puppets = daemon.team(2, layout, job="twice")
    together(puppets, "leave")  # a sanitizer starts a thread of its own along with the first of ours
    fresh = daemon.puppet("fresh")
    fresh.do("compute 0")
    process = Path(f"/proc/{puppets[0].pid}")

    def signals(path):
        return [signal_set(path, field) for field in ("SigCgt", "SigIgn", "SigBlk")]

    threads, descriptors = set(os.listdir(process / "task")), set(os.listdir(process / "fd"))
    assert len(descriptors) == fresh.descriptors()
    together(puppets, "join")
    together(puppets, "split 0")
    together(puppets, "sum 100000")
    assert signals(process) == signals(f"/proc/{fresh.pid}")
    (thread,) = set(os.listdir(process / "task")) - threads
    blocked = signal_set(process / "task" / thread, "SigBlk")
    assert blocked >= {signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGCHLD, signal.SIGALRM, signal.SIGRTMIN}
    for descriptor in set(os.listdir(process / "fd")) - descriptors:
        assert int(re.search(r"flags:\s*(\d+)", (process / "fdinfo" / descriptor).read_text())[1], 8) & os.O_CLOEXEC

    daemon.kill()
    puppets[1].kill()
    puppets[0].send("sum 1000000")  # into closed sockets
    puppets[0].error(Code.LOST)
    daemon.start()
    puppets[0].do("whole")
    puppets[0].do("leave")
    assert set(os.listdir(process / "fd")) == descriptors
    assert "memfd:" not in (process / "maps").read_text()
    assert puppets[0].log == ""


def test_the_library_exports_only_its_own_names_and_cannot_print_or_exit(sandbox):
    def symbols(library, *flags):
        lines = sandbox.run("nm", *flags, BUILD / "lib" / library).stdout.splitlines()
        return {words[-1].partition("@")[0] for words in map(str.split, lines) if words[1:] and words[-2] != "A"}

    exported = symbols("libcoordclient.so", "--dynamic", "--defined-only")
    header = (ROOT / "client/include/coordclient.h").read_text()
    assert {"coord_join"} <= exported <= set(re.findall(r"\b(coord_\w+)\(", header))
    assert symbols("libcoordclient.a", "--extern-only", "--defined-only") == exported
    rude = "stdout stderr printf __printf_chk puts perror syslog exit _exit abort raise signal sigaction setlocale"
    assert not symbols("libcoordclient.so", "--dynamic", "--undefined-only") & set(rude.split())
    assert not re.search(
        "libevent|sqlite|systemd", sandbox.run("readelf", "-d", BUILD / "lib/libcoordclient.so").stdout
    )
