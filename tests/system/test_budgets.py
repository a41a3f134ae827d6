"""The daemon's budgets of memory and disk, users' shares of them, and what ended jobs leave behind."""

import contextlib
import json
import os
import re
import sqlite3
import struct
import sys
import urllib.request
from pathlib import Path

import hog
import pytest
import wire
from cluster import Cluster
from harness import BUILD, SANITIZED, Code, Puppet, together, wait_until
from hog import MIB
from proto.input_pb2 import FilePage


def sharer(daemon):
    env = {"COORD_ADDRESS": daemon.socket, "COORD_JOB": daemon.create(1)}
    return daemon.sandbox.start(BUILD / "tests/shared_puppet", env=env, kind=Puppet).joined()


def store(worker, mib):
    """Has it fill a table of ids, and gives the answer."""
    worker.send(f"fill table {mib * 256} 4096")
    return worker.answer()


def run_short_job(daemon):
    worker = sharer(daemon)
    assert worker.do("offer name value") == "0 value"
    worker.do("leave")
    daemon.wait_job(worker.job, state="succeeded")


def on_own_disk(sandbox, hosts, size, prefix=(), **settings):
    """A daemon on a file system of its own, and the path by which the test can fill that."""
    prefix = [*hosts.add(1), *prefix]
    disk = sandbox.directory / "disk"
    disk.mkdir()
    hosts.shell(1, f"mount -t tmpfs -o size={size} tmpfs {disk}")
    daemon = sandbox.daemon(prefix=prefix, state_dir=disk, **settings)
    return daemon, Path(f"/proc/{hosts.holders[1].pid}/root{disk}/ballast")


def fill_up(ballast):
    with pytest.raises(OSError, match="No space"), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(MIB))


def test_a_job_that_outgrows_the_disk_is_refused_and_its_space_is_reused(sandbox, hosts):
    daemon, _ = on_own_disk(sandbox, hosts, "64m")
    for ending in "leave", "cancel", "cancel after a restart", "leave":
        worker = sharer(daemon)
        assert not store(worker, 15).code
        refused = store(worker, 100)
        assert refused.code == Code.LIMIT and re.search(r"disk budget \(disk_budget\).* of 21.3 MiB", refused.text)
        run_short_job(daemon)
        if "restart" in ending:
            daemon.restart()
        if ending == "leave":
            worker.do("leave")
        else:
            daemon.ctl("cancel", worker.job)
        daemon.wait_job(worker.job, ended=True)
        assert "cannot store" not in daemon.log


@pytest.mark.parametrize("value_size", [3000, 60000])
def test_jobs_end_on_a_disk_that_others_have_filled(sandbox, hosts, value_size):
    daemon, ballast = on_own_disk(sandbox, hosts, "32m")
    team = daemon.team(2, address=daemon.socket)
    with wire.Client(daemon.socket) as client:
        job = hog.start_job(client, "large")
        assert "disk_budget" in hog.store_values(client, value_size)
        fill_up(ballast)
        assert "disk is full (state_dir)" in hog.create_jobs(client)
        together(team, "leave")
        daemon.wait_job(team[0].job, state="succeeded")
        fill_up(ballast)
        daemon.ctl("cancel", job)
    wait_until(lambda: daemon.ctl("create", "--size", 1, status=None).returncode == 0)
    run_short_job(daemon)
    assert "cannot store" not in daemon.log
    daemon.restart()
    assert daemon.job(job)["state"] == "cancelled"


def test_a_start_on_a_disk_that_others_have_filled_costs_no_history_and_no_budget(sandbox, hosts):
    daemon, ballast = on_own_disk(sandbox, hosts, "64m")
    with wire.Client(daemon.socket) as client:
        for _ in range(10):
            client.ask(cancel={"job": {"id": hog.create(client, paths=200).standing.job}})
    daemon.stop()
    fill_up(ballast)
    os.truncate(ballast, ballast.stat().st_size - MIB)
    daemon.start()
    assert len(daemon.status()["jobs"]) == 10
    ballast.unlink()
    assert not store(sharer(daemon), 10).code


def test_a_full_disk_is_shown_and_a_reload_finds_the_room_that_was_made(sandbox, hosts):
    daemon, ballast = on_own_disk(sandbox, hosts, "32m", http_listen="127.0.0.1:0")
    fetch = "import urllib.request as r; print(r.urlopen('http://{}/metrics').read().decode())"

    def signs():
        metrics = sandbox.run(*daemon.prefix, sys.executable, "-c", fetch.format(daemon.ready["http_listen"])).stdout
        return daemon.status()["disk_full"], "disk is full" in daemon.ctl("status").stdout, "disk_full 1\n" in metrics

    assert not any(signs())
    daemon.stop()
    fill_up(ballast)
    daemon.start()
    with wire.Client(daemon.socket) as client:
        hog.create_jobs(client, paths=32)
    assert all(signs())
    ballast.unlink()
    hosts.shell(1, f"mount -o remount,size=96m {sandbox.directory}/disk")
    daemon.ctl("reload")
    assert not any(signs()) and daemon.status()["total"]["disk_limit"] > 31 * MIB


def test_jobs_within_their_own_limit_cannot_take_the_daemons_memory(sandbox, hosts):
    """ASan's shadow memory fits no limit of the kernel's."""
    limit = {"memory_budget": "192 MiB"} if SANITIZED else {"prefix": ["prlimit", f"--data={256 * MIB}"]}
    daemon, _ = on_own_disk(sandbox, hosts, "1g", dead_after=600, **limit)  # which spares 2,000 syncs

    def store_60_mib(name):
        client = stack.enter_context(wire.Client(daemon.socket))
        hog.start_job(client, name)
        return (hog.offer(client, str(number), 64 << 10) for number in range(60 * 16))

    with contextlib.ExitStack() as stack:
        for name in "first", "second":
            assert not any(reply.HasField("error") for reply in store_60_mib(name))
        assert re.search(r"memory budget \(memory_budget\).* of 192.0 MiB", hog.refusal(store_60_mib("third")))
        run_short_job(daemon)
        assert SANITIZED or daemon.process.peak_memory() < 192 * MIB
        daemon.restart()
    run_short_job(daemon)
    assert daemon.status()["total"]["memory"] > 160 * MIB
    assert SANITIZED or daemon.process.peak_memory() < 192 * MIB


def test_large_requests_reuse_the_memory_that_served_the_last(daemon):
    """A heap that shrinks after each request touches as many fresh pages again, and takes twice as long."""
    with wire.Client(daemon.socket) as client:
        hog.start_job(client, "large")
        before = daemon.process.page_faults()
        assert not any(hog.offer(client, str(number), 64 << 10).HasField("error") for number in range(300))
        touched = (daemon.process.page_faults() - before) * os.sysconf("SC_PAGESIZE")
    assert SANITIZED or touched < 1.5 * 300 * (64 << 10)


@pytest.mark.parametrize(
    "groups, limits",
    [
        ("0::/system/ours\n", {"system/ours/memory.max": "max", "system/memory.max": 400 * MIB}),
        ("4:memory:/ours\n0::/\n", {"memory/ours/memory.limit_in_bytes": 400 * MIB}),
    ],
)
def test_the_memory_budget_follows_the_control_group(sandbox, tmp_path, groups, limits):
    """In a mount namespace, where files of ours stand in for the kernel's."""
    (tmp_path / "cgroup").write_text(groups)
    for name, limit in limits.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(f"{limit}\n")
    script = f'mount --bind {tmp_path}/cgroup /proc/$$/cgroup; mount --bind {tmp_path}/fs /sys/fs/cgroup; exec "$@"'
    daemon = sandbox.daemon(prefix=["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"])
    assert daemon.status()["total"]["memory_limit"] == 300 * MIB


def test_a_state_past_the_budgets_opens_and_its_jobs_go_on(sandbox):
    daemon = sandbox.daemon()
    worker = sharer(daemon)
    assert not store(worker, 40).code
    daemon.settings.update(memory_budget="64 MiB", disk_budget="10 MiB")
    daemon.restart()
    assert worker.do("fill table 10 4096") == str(40 * 256)
    assert "memory_budget" in daemon.ctl("create", "--size", 1, status=1).stderr
    assert re.search(r"Budget: memory 7\d.* of 64.* MiB, disk 4\d.* of 10.* MiB", daemon.ctl("status").stdout)
    worker.do("leave")
    daemon.wait_job(worker.job, state="succeeded")
    run_short_job(daemon)


def write_manifest(path, files):
    path.write_text("".join(f"/data/part-{number:07}.csv 1000\n" for number in range(files)))
    return path


def test_ended_jobs_drop_their_file_lists_and_keep_their_status(sandbox, daemon):
    manifest = write_manifest(sandbox.directory / "manifest", 100_000)
    shown = {}
    for _ in range(10):
        (worker,) = daemon.team(1, job=daemon.create(1, "--manifest", manifest))
        shown[worker.job] = daemon.wait_job(worker.job, lambda seen: seen["input"]["splits"])["input"]
        one_list = daemon.status()["total"]["disk"]
        worker.do("leave")
        daemon.wait_job(worker.job, state="succeeded")
    assert daemon.status()["total"]["disk"] < one_list / 100
    assert "has ended (succeeded), so its file list is no longer kept" in daemon.ctl("splits", 1, status=1).stderr
    daemon.stop()
    assert (daemon.state_dir / "state.db").stat().st_size < 2 * one_list
    daemon.start()
    assert {job: daemon.job(job)["input"] for job in shown} == shown and shown[1]["files"] == 100_000


def test_the_lists_that_an_earlier_release_kept_are_dropped(sandbox, daemon):
    daemon.ctl("cancel", daemon.create(1, "--manifest", write_manifest(sandbox.directory / "manifest", 1)))
    before = daemon.job(1)
    daemon.stop()
    page = FilePage(pieces=[{"path": b"/a", "length": 1}], last=True).SerializeToString()
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "state.db", isolation_level=None)) as database:
        database.execute("INSERT OR REPLACE INTO records VALUES (1, 4, ?, ?)", (-(1 << 63), page))
    daemon.start()
    assert daemon.job(1) == before
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "state.db")) as database:
        assert not database.execute("SELECT * FROM records WHERE kind = 4").fetchall()


def test_a_file_list_past_the_budget_is_refused_and_dropped(sandbox):
    daemon = sandbox.daemon(memory_budget="64 MiB")
    manifest = write_manifest(sandbox.directory / "manifest", 100_000)
    for command in "create", "splits":
        assert "memory_budget" in daemon.ctl(command, "--size", 1, "--manifest", manifest, status=1).stderr
        assert daemon.status()["total"]["memory"] < 33 * MIB
    assert daemon.job(1)["ended"]


def test_requests_that_do_not_fit_are_refused_on_a_connection_that_goes_on(sandbox):
    daemon = sandbox.daemon(memory_budget="64 MiB")
    with wire.Client(daemon.socket) as client:
        assert "memory_budget" in hog.refusal([hog.create(client, paths=6000)])
        costly = b"\x08\x63" + b"\xf8\x7f\x00" * 600_000  # the id 99, and fields that the daemon does not know
        client.socket.sendall(struct.pack(">I", len(costly)) + costly)
        reply = client.receive()
        assert reply.id == 99
        assert re.search(r"request of 1758 KiB .*\(memory_budget\).* of 64.0 MiB", hog.refusal([reply]))
        assert hog.create(client).standing.job == 1
    assert SANITIZED or daemon.process.peak_memory() < 64 * MIB


def test_replies_that_are_not_read_count(sandbox):
    daemon = sandbox.daemon(memory_budget="64 MiB")
    request = {"spec": {"size": 1, "input": {"paths": [b"/" * 2048] * 2000, "tasks": 1}}, "token": os.urandom(16)}
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(wire.Client(daemon.socket)) for _ in range(20)]
        clients[0].ask(create=request)
        for client in clients:  # the answer repeats the job's options
            client.send(create={**request, "spec": {}})
        run_short_job(daemon)
        assert SANITIZED or daemon.process.peak_memory() < 64 * MIB
        assert "the reply cannot be sent: the daemon's memory" in hog.refusal(client.receive() for client in clients)


def test_a_user_is_held_to_a_share_and_sees_only_that(sandbox):
    cluster = Cluster(sandbox, memory_budget="128 MiB", disk_budget="40 MiB", http_listen="127.0.0.1:0")
    with cluster.client("alice") as alice, cluster.client("bob") as bob, wire.Client(cluster.daemon.socket) as admin:
        for client in alice, bob, admin:
            hog.start_job(client, "train")
        assert "user alice's share of the daemon's disk (user_share of disk_budget)" in hog.store_values(alice)
        cluster.reload(disk_budget="1 GiB")
        assert "user bob's share of the daemon's memory (user_share of memory_budget)" in hog.store_keys(bob)
        assert "the daemon's memory budget (memory_budget)" in hog.store_values(admin)

        status = alice.ask(status={}).status
        (share,) = status.shares
        assert (share.user, share.memory_limit, share.open_jobs, share.connections) == ("alice", 24 * MIB, 1, 1)
        assert 8 * MIB < share.disk < 10 * MIB and 110 * MIB < status.total.memory < status.total.memory_limit
        assert [share["user"] for share in cluster.daemon.status()["shares"]] == ["alice", "bob"]
        assert re.findall(r"Share of (\w+): memory .* of 24", cluster.ctl("bob", "status").stdout) == ["bob"]
        site = f"http://{cluster.daemon.ready['http_listen']}"
        with urllib.request.urlopen(f"{site}/metrics") as page, urllib.request.urlopen(f"{site}/status.json") as shown:
            metrics = {
                name: int(value) for name, value in re.findall(r"\ncoordinatord_(\w+) (\d+)", page.read().decode())
            }
            assert b'"shares":[]' in shown.read()
        assert (metrics["memory_budget_bytes"], metrics["disk_budget_bytes"]) == (128 * MIB, 1024 * MIB)
        assert (metrics["disk_used_bytes"], metrics["budget_refusals_total"]) == (status.total.disk, 3)
        assert metrics["memory_used_bytes"] > 110 * MIB

        for client in alice, bob, admin:
            client.ask(leave={})
    wait_until(cluster.daemon.status, lambda seen: not seen["shares"] and seen["total"]["memory"] < 33 * MIB)


def test_two_users_with_half_each_leave_room_for_each_other(sandbox):
    cluster = Cluster(sandbox, memory_budget="64 MiB", user_share="50%")
    with cluster.client("alice") as alice, cluster.client("bob") as bob:
        for client in alice, bob:
            hog.start_job(client, "train")
            assert "MiB are in use" in hog.store_values(client)
        shares = cluster.daemon.status()["shares"]
    assert [share["memory_limit"] for share in shares] == [16 * MIB] * 2
    assert all(share["memory"] > 13 * MIB for share in shares)


@pytest.mark.parametrize("limit", ["memory", "connections"])
def test_a_user_at_their_share_can_list_and_cancel_jobs(sandbox, limit):
    prefix = ["prlimit", "--nofile=100"] if limit == "connections" else []
    cluster = Cluster(sandbox, memory_budget="64 MiB", user_share="8%", prefix=prefix)
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(cluster.client("alice"))
        assert "share of the daemon's memory" in hog.create_jobs(first)
        with pytest.raises(AssertionError, match=f"share of .*{limit}"):
            while True:
                stack.enter_context(cluster.client("alice"))
        jobs = [job["id"] for job in cluster.daemon.status()["jobs"]]
        assert [job["id"] for job in json.loads(cluster.ctl("alice", "status", "--json").stdout)["jobs"]] == jobs
        assert "forming" in cluster.ctl("alice", "status", jobs[0]).stdout
        for job in jobs[:10]:  # more than there are spare connections
            cluster.ctl("alice", "cancel", job)
        assert cluster.daemon.job(jobs[9])["state"] == "cancelled"


def test_spare_connections_are_few_and_only_list_and_cancel(sandbox):
    cluster = Cluster(sandbox, user_share="1%", prefix=["prlimit", "--nofile=100"])
    with contextlib.ExitStack() as stack:
        stack.enter_context(cluster.client("alice"))
        spares = [stack.enter_context(cluster.client("alice", lists_or_cancels=True)) for _ in range(8)]
        assert "share of 1 connections" in cluster.ctl("alice", "status", status=1).stderr
        assert "share of 1 connections" in hog.refusal([hog.create(spares[0])])
        cluster.ctl("alice", "status")


def test_a_user_has_a_share_of_open_jobs_and_of_connections(sandbox):
    cluster = Cluster(sandbox, max_open_jobs=50, user_share="4%", prefix=["prlimit", "--nofile=100"])
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(cluster.client("alice")) for _ in range(4)]
        assert "user alice is at their share of 2 open jobs (user_share of" in hog.create_jobs(clients[0])
        worker = cluster.daemon.joining(1, key_file=cluster.key_of("alice"))
        assert "user alice is at their share of 4 connections (user_share of" in worker.error(Code.LIMIT)
        together(cluster.team("bob", 2), "barrier")


def test_a_users_ended_jobs_push_out_only_their_own(sandbox):
    cluster = Cluster(sandbox, max_ended_jobs=10, disk_budget="8 MiB")

    def end_jobs(user, count, paths=0):
        with cluster.client(user) as client:
            for _ in range(count):
                client.ask(cancel={"job": {"id": hog.create(client, paths).standing.job}})
        return [job["owner"] for job in cluster.daemon.status()["jobs"]]

    end_jobs("bob", 3)
    assert end_jobs("alice", 20) == ["bob"] * 3 + ["alice"] * 7
    assert end_jobs("alice", 20, paths=400) == ["bob"] * 3 + ["alice"] * 2
    used = cluster.daemon.status()["total"]["disk"]
    cluster.daemon.restart()
    assert cluster.daemon.status()["total"]["disk"] == used


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("memory_budget", "4G", "KiB, MiB, GiB or TiB"),
        ("memory_budget", "63MiB", "at least 64 MiB"),
        ("disk_budget", "1000000", "KiB, MiB, GiB or TiB"),
        ("disk_budget", "0 GiB", "KiB, MiB, GiB or TiB"),
        ("disk_budget", "99999999999999999999 TiB", "KiB, MiB, GiB or TiB"),
        ("user_share", "0.25", "percentage"),
        ("user_share", "101%", "percentage"),
    ],
)
def test_a_bad_budget_is_refused(sandbox, name, value, cause):
    process = sandbox.daemon(start=False, **{name: value}).launch()
    assert process.wait() == 1 and name in process.log and cause in process.log
