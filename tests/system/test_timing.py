"""Where a job's time went: the workers' counts, the finding, what the daemon keeps, and how it is shown."""

import contextlib
import json
import os
import re
import urllib.request

import pytest
import survivors
import wire
from cluster import Cluster
from harness import BUILD, COORDCTL, together, wait_until

PLODDER = BUILD / "tests/plodder"
ACTIVITIES = "computing", "reading", "waiting", "moving", "committing", "recovering"
MEETINGS = {"allreduce": 0, "started": 1, "schedule": 2, "commit": 3, "messages": 4}


def start(daemon, job, rank, prefix=(), host=None, **settings):
    env = {"COORD_ADDRESS": daemon.address, "COORD_JOB": job, "COORD_RANK": rank, "COORD_HOST": host}
    return daemon.sandbox.start(*prefix, PLODDER, *(f"{name}={value}" for name, value in settings.items()), env=env)


def train(daemon, ranks, *job_options):
    """Runs a worker for each dict of settings. Gives the ended job, and each rank's steps and records."""
    job = daemon.create(len(ranks), *job_options)
    workers = [start(daemon, job, rank, **settings) for rank, settings in enumerate(ranks)]
    counts = [tuple(map(int, worker.read_line().split())) for worker in workers]
    return daemon.wait_job(job, state="succeeded"), counts


def seconds(times):
    return sum(times[activity] for activity in ACTIVITIES)


def share(worker, activity):
    return worker["times"][activity] / seconds(worker["times"])


def verdict(job):
    finding = job["timing"]["finding"]
    return finding and (finding["kind"], finding["rank"])


# ---- Findings ----


@pytest.mark.parametrize("meeting", MEETINGS)
def test_a_slow_rank_is_named(daemon, meeting):
    ranks = [dict(meeting=MEETINGS[meeting], compute_ms=100 if rank == 2 else 5) for rank in range(3)]
    job, _ = train(daemon, [dict(each, host=f"host-{'aab'[rank]}") for rank, each in enumerate(ranks)])
    assert verdict(job) == ("slow_rank", 2)
    sentence = r"rank 2 on host-b computes [\d.]+ times longer than the median; the others spent \d+% of their time "
    assert re.fullmatch(sentence + "waiting for it", job["timing"]["finding"]["message"])
    assert [share(worker, "waiting") > 0.5 for worker in job["workers"]] == [True, True, False]
    assert share(job["workers"][2], "computing") > 0.5


@pytest.mark.parametrize("order", [(), ("--shuffle", 1)], ids=["in order", "shuffled"])
@pytest.mark.parametrize("slow", [[1], [0, 1, 2]], ids=["one rank's", "all ranks'"])
def test_slow_input_is_named(daemon, tmp_path, records, slow, order):
    ranks = [dict(read_ms=300 * (rank in slow), compute_ms=1, steps_in_pass=1) for rank in range(3)]
    job, _ = train(daemon, ranks, "--input", f"slow://{tmp_path}/data", *order)
    assert verdict(job) == ("slow_input", 1 if slow == [1] else -1)
    assert [rank for rank, worker in enumerate(job["workers"]) if share(worker, "reading") > 0.5] == slow


@pytest.mark.parametrize("floats", [30_000, 1_000_000])
def test_a_slow_link_is_named(hosts, floats):
    daemon = hosts.daemon()
    prefixes = [hosts.add(host) for host in (1, 2, 3)]
    hosts.shape(3, "4mbit" if floats < 100_000 else "80mbit")
    layout = [prefixes[0], *prefixes]  # the first host's two ranks share memory
    job, _ = train(daemon, [dict(prefix=each, floats=floats, compute_ms=5, steps_in_pass=1) for each in layout])
    assert verdict(job) == ("slow_network", -1), str([worker["times"] for worker in job["workers"]])


def test_an_uneven_share_is_not_taken_for_a_slow_rank(daemon, tmp_path):
    (tmp_path / "in").mkdir()
    for name, lines in ("a", 10), ("b", 10), ("c", 200):
        daemon.sandbox.run(
            "sh", "-c", f"head -c {lines * 30} /dev/urandom | base64 -w 40 | gzip >{tmp_path}/in/{name}.gz"
        )
    job, counts = train(daemon, [dict(record_ms=1, steps_in_pass=1)] * 3, "--input", tmp_path / "in")
    assert verdict(job) == ("uneven_input", counts.index(max(counts))) and job["input"]["warning"]


@pytest.mark.parametrize("meeting", ["allreduce", "started", "commit"])
def test_nothing_is_found_in_a_healthy_job(daemon, tmp_path, records, meeting):
    ranks = [dict(meeting=MEETINGS[meeting], compute_ms=50, floats=10_000, host=f"host{rank}") for rank in range(4)]
    job, _ = train(daemon, ranks, "--input", tmp_path / "data")
    assert verdict(job) is None
    assert "Finding" not in daemon.ctl("status", job["id"]).stdout


def test_nothing_is_found_among_more_ranks_than_cores(daemon):
    one_core = "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))
    job, _ = train(daemon, [dict(prefix=one_core, floats=200_000)] * 5)
    assert verdict(job) is None
    assert all(worker["times"]["without_core"] > 0.5 for worker in job["workers"])
    assert re.search(r"Time spent: .*; no core for \d+%", daemon.ctl("status", job["id"]).stdout)


# ---- Counts ----


def test_a_job_that_ends_before_a_heartbeat_has_its_counts(sandbox, tmp_path, records):
    daemon = sandbox.daemon(heartbeat_interval=1)
    job, counts = train(daemon, [dict(seconds=0, steps_in_pass=3, floats=100)] * 2, "--input", tmp_path / "data")
    timing = job["timing"]
    assert [worker["times"]["records_read"] for worker in job["workers"]] == [count for _, count in counts]
    assert timing["total"]["records_read"] == len(records)
    assert timing["total"]["bytes_read"] == (tmp_path / "data").stat().st_size
    assert [(each["times"]["operations"], each["times"]["bytes_moved"]) for each in job["workers"]] == [(4, 1204)] * 2
    assert (timing["history"][-1]["passes"], timing["history"][-1]["operations"]) == (1, 4)
    assert timing["finding"] is None and timing["seconds_left"] == 0


def test_counts_add_up_over_passes(daemon, tmp_path, records):
    job, counts = train(daemon, [dict(seconds=0.3, compute_ms=1)] * 2, "--input", tmp_path / "data", "--tasks", 2)
    timing, passes = job["timing"], counts[0][0] // 5
    assert timing["total"]["records_read"] == passes * len(records)
    assert timing["total"]["bytes_read"] == passes * (tmp_path / "data").stat().st_size
    assert timing["records_per_second"] == pytest.approx(passes * len(records) / timing["seconds"])
    assert all(0.3 <= seconds(worker["times"]) <= timing["seconds"] + 0.01 for worker in job["workers"])


def test_the_clock_stops_when_the_workers_have_left(daemon):
    script = f"sleep 1; {PLODDER} seconds=0.2 compute_ms=1; sleep 1.1"
    daemon.sandbox.run(COORDCTL, "run", "-n", 2, "sh", "-c", script, env={"COORD_ADDRESS": daemon.socket})
    job = daemon.wait_job(1, state="succeeded")
    timing, last = job["timing"], job["timing"]["history"][-1]
    assert last["at_ms"] == round(timing["started_ms"] + 1000 * timing["seconds"]) <= job["ended_ms"] - 1000
    assert timing["operations_per_second"] == pytest.approx(last["operations"] / timing["seconds"])
    line = r"Duration: +\S+, after \S+ of start-up, then \S+ for its processes to exit\n"
    assert re.search(line, daemon.ctl("status", 1).stdout)


def test_calls_too_quick_for_the_clock_still_count(daemon):
    job, _ = train(daemon, [dict(seconds=0.5, steps_in_pass=1000, floats=2000)] * 2)
    times = job["timing"]["total"]
    assert times["computing"] - times["without_core"] < times["moving"] + times["waiting"]


def test_a_wait_counts_while_it_lasts(daemon):
    team = daemon.team(2)
    team[0].send("barrier")
    job = daemon.wait_job(team[0].job, lambda seen: seen["timing"] and seen["timing"]["total"]["waiting"] > 0.3)
    assert job["workers"][1]["times"]["waiting"] == 0


def test_recovery_is_counted_and_the_lost_stay_in_the_total(daemon):
    workers = survivors.team(daemon, job := daemon.create(3, "--on-failure", "replace"), 3)
    survivors.agreed(workers, "commit")
    before = daemon.wait_job(
        job, lambda seen: all(each["times"] and each["times"]["committing"] for each in seen["workers"])
    )
    assert before["timing"]["total"]["recovering"] == 0  # though each has begun with a recover
    (dead := workers.pop()).kill()
    survivors.send(workers, "recover")
    daemon.wait_job(job, lambda seen: seen["workers"][0]["times"]["recovering"] > 2.2)
    survivors.agreed([*workers, survivors.replacement(daemon, dead).joined()])
    after = daemon.wait_job(job, lambda seen: all(each["times"] for each in seen["workers"]), generation=2)
    timing, first = after["timing"], after["generations"][0]
    of_the_lost = seconds(timing["total"]) - sum(seconds(worker["times"]) for worker in after["workers"])
    assert of_the_lost >= seconds(before["workers"][2]["times"]) - 1e-6
    assert timing["started_ms"] == first["started_ms"] < first["ended_ms"] < timing["generation_started_ms"]
    assert timing["finding"] is None


# ---- What the daemon keeps ----


def test_times_outlive_restarts_of_the_daemon(daemon):
    job = daemon.create(2)
    workers = [start(daemon, job, rank, compute_ms=5 + 95 * rank, seconds=3) for rank in range(2)]
    early = daemon.wait_job(job, lambda seen: seen["timing"] and seen["timing"]["total"]["operations"])
    daemon.restart()
    steps = int(workers[0].read_line().split()[0])
    ended = daemon.wait_job(job, state="succeeded")
    assert ended["timing"]["started_ms"] == early["timing"]["started_ms"] and verdict(ended) == ("slow_rank", 1)
    assert ended["timing"]["total"]["operations"] == 2 * (steps + steps // 5)
    daemon.restart()
    again = daemon.job(job)
    assert again["timing"] == ended["timing"]
    assert [each["times"] for each in again["workers"]] == [each["times"] for each in ended["workers"]]


def test_heartbeats_write_nothing_and_the_history_stays_short(sandbox):
    daemon = sandbox.daemon(heartbeat_interval=0.01)
    job = daemon.team(2)[0].job

    def state():
        return [(path.stat().st_mtime_ns, path.stat().st_size) for path in sandbox.directory.rglob("state.db*")]

    written, lengths = state(), [0]

    def was_thinned(seen):
        lengths.append(len(seen["timing"]["history"]) if seen["timing"] else 0)
        return lengths[-1] < max(lengths)

    timing = daemon.wait_job(job, was_thinned)["timing"]
    times = [moment["at_ms"] for moment in timing["history"]]
    assert max(lengths) <= 65 and times == sorted(times) and times[0] == timing["started_ms"]
    assert written and (state() == written or timing["seconds"] >= 30)


def joined_crowd(daemon, stack, size, *job_options):
    job = daemon.create(size, *job_options)
    clients = [stack.enter_context(wire.Client(daemon.socket)) for _ in range(size)]
    for rank, client in enumerate(clients):
        identity = {"token": rank.to_bytes(16, "big"), "host": f"host{rank}", "pid": 1}
        endpoint = {"address": "127.0.0.1", "port": 1}
        client.send(join=dict(job={"id": job}, identity=identity, rank=rank, endpoint=endpoint, timeout_ms=60_000))
    daemon.wait_job(job, state="running")
    return job, clients


def test_a_large_job_has_few_bands_that_name_their_slowest(daemon):
    with contextlib.ExitStack() as stack:
        job, clients = joined_crowd(daemon, stack, 130)
        for rank, client in enumerate(clients):
            computing = 9 if rank == 100 else 3
            client.ask(heartbeat=dict(generation=1, times=dict(computing=computing, waiting=10 - computing)))
        timing = daemon.job(job)["timing"]
    ranks = [rank for band in timing["bands"] for rank in range(band["first_rank"], band["last_rank"] + 1)]
    assert len(timing["bands"]) <= 64 and ranks == list(range(130))
    (band,) = (band for band in timing["bands"] if band["slowest"]["computing"] == 9)
    assert (band["slowest_rank"], band["slowest_host"], band["mean"]["computing"]) == (100, "host100", 5)
    assert timing["finding"]["message"].startswith("rank 100 on host100 computes 3.0 times longer than the median")
    assert daemon.status()["jobs"][0]["timing"]["bands"] == []


def test_brief_pages_are_small_and_only_the_first_describes_the_job(daemon):
    with contextlib.ExitStack() as stack:
        job, clients = joined_crowd(daemon, stack, 501)
        clients[0].ask(heartbeat=dict(generation=1, times=dict(computing=1)))
        first = clients[0].ask(status=dict(id=job, brief=True)).status
        last = clients[0].ask(status=dict(id=job, brief=True, page=first.next_page)).status
        [whole] = clients[0].ask(status=dict(id=job)).status.jobs
    assert [worker.rank for worker in first.jobs[0].workers] == list(range(500))
    assert [worker.rank for worker in last.jobs[0].workers] == [500] and last.next_page == 0
    assert first.jobs[0].timing.bands and not first.jobs[0].workers[0].HasField("times")
    assert [field.name for field, _ in last.jobs[0].ListFields()] == ["id", "workers"]
    assert len(whole.workers) == 501 and whole.workers[0].times.computing == 1


def test_times_that_are_missing_or_impossible_are_not_shown(daemon):
    with contextlib.ExitStack() as stack:
        job, clients = joined_crowd(daemon, stack, 5)
        for client, computing in zip(clients[:4], [float("nan"), float("inf"), -1, 1e300], strict=True):
            client.ask(heartbeat=dict(generation=1, times=dict(computing=computing)))
        clients[4].ask(heartbeat=dict(generation=1))
        seen = daemon.job(job)
        assert seen["timing"] is None and not any(worker["times"] for worker in seen["workers"])


def test_the_time_left_is_that_of_the_slowest_rank(daemon, tmp_path, records):
    size = (tmp_path / "data").stat().st_size
    with contextlib.ExitStack() as stack:
        job, clients = joined_crowd(daemon, stack, 2, "--input", tmp_path / "data")
        share = size // 2
        for client, read in zip(clients, [share // 2, share // 5], strict=True):
            times = dict(computing=10, bytes_read=read)
            client.ask(heartbeat=dict(generation=1, bytes_read=read, bytes_total=share, has_share=True, times=times))
        assert daemon.job(job)["timing"]["seconds_left"] == pytest.approx(40, rel=0.02)
        assert re.search(r"Time left: +(39|40)s in this pass", daemon.ctl("status", job).stdout)


def test_an_unresponsive_rank_is_not_called_slow(sandbox, tmp_path, records):
    daemon = sandbox.daemon(heartbeat_interval=0.1, unresponsive_after=0.5)
    progress = dict(generation=1, bytes_read=10, bytes_total=(tmp_path / "data").stat().st_size // 2, has_share=True)
    with contextlib.ExitStack() as stack:
        job, clients = joined_crowd(daemon, stack, 2, "--input", tmp_path / "data")

        def report(*times):
            for client, own in zip(clients, times, strict=False):
                client.ask(heartbeat=dict(progress, times=dict(own, bytes_read=10, operations=100)))
            return daemon.job(job)

        working, waiting = dict(computing=5), dict(computing=5, waiting=20)
        wait_until(lambda: report(working, working), lambda seen: seen["timing"]["seconds_left"])
        seen = wait_until(lambda: report(waiting), lambda seen: seen["workers"][1]["state"] == "unresponsive")
        assert verdict(seen) is None and seen["timing"]["seconds_left"] == 0
        seen = wait_until(lambda: report(waiting, dict(computing=25)), lambda seen: seen["timing"]["seconds_left"])
        assert verdict(seen) is None


# ---- Who sees it ----


def test_status_and_metrics_show_the_finding(sandbox, tmp_path, records):
    daemon = sandbox.daemon(http_listen="127.0.0.1:0", heartbeat_interval=0.1)
    job = daemon.create(2, "--input", tmp_path / "data")
    for rank in range(2):
        start(daemon, job, rank, compute_ms=5 + 95 * rank, seconds=600, host=f"host{rank}")
    daemon.wait_job(job, lambda seen: seen["timing"] and seen["timing"]["finding"])
    text = daemon.ctl("status", job).stdout
    assert re.search(r"Duration: +[\d.]+s.*\n +Rate: +[\d.]+ \w*B/s, [\d.]+ records/s, [\d.]+ collectives/s\n", text)
    assert re.search(r"Finding: +rank 1 on host1 computes .*; try --balance", text)
    assert re.search(r"\n0 +computing \d+%.* waiting \d+%", text)
    with urllib.request.urlopen(f"http://{daemon.ready['http_listen']}/metrics") as answer:
        metrics = dict(line.split() for line in answer.read().decode().splitlines() if not line.startswith("#"))
    assert metrics['coordinatord_jobs_held_back{finding="slow_rank"}'] == "1"
    assert metrics['coordinatord_jobs_held_back{finding="slow_input"}'] == "0"
    assert int(metrics['coordinatord_worker_seconds_total{activity="waiting"}']) >= 1
    assert int(metrics["coordinatord_input_records_total"]) >= len(records)


def test_other_users_see_no_times(sandbox):
    cluster = Cluster(sandbox)
    team = cluster.team("alice", 2)
    together(team, "leave")

    def timings(user):
        one, listed = (cluster.ctl(user, "status", *job, "--json").stdout for job in ([team[0].job], []))
        return [json.loads(text)["jobs"][0]["timing"] for text in (one, listed)]

    assert all(timings("alice")) and timings("bob") == [None, None]
