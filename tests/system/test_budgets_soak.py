"""One user goes to every limit, again and again, while another runs short jobs. SOAK_SECONDS makes it last longer."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import hog
from cluster import Cluster
from harness import BUILD, SANITIZED, Puppet, together, wait_until
from hog import MIB

BUDGET = 96 * MIB


def take_shared_state(client):
    hog.start_job(client(), "values")
    return hog.store_values(client.last) + hog.store_values(client.last, 3000)


def take_ids(client):
    hog.start_job(client(), "ids")
    return hog.store_keys(client.last)


def take_file_lists(client):
    return hog.send_files(client(), hog.create(client.last, paths=1).standing.job) + hog.send_files(client.last)


def take_jobs(client):
    return hog.create_jobs(client(), paths=500) + hog.create_jobs(client.last)


def take_buffers(client):
    """Requests that are never finished, and then replies that are never read."""
    request = {"spec": {"size": 1, "input": {"paths": [b"/" * 2048] * 1000, "tasks": 1}}, "token": os.urandom(16)}
    client().ask(create=request)
    for _ in range(6):
        client().socket.sendall((3 * MIB).to_bytes(4, "big") + b"\x08\x07" + bytes(2 * MIB))
    for _ in range(6):
        reader = client()
        for _ in range(20):
            reader.send(create={**request, "spec": {}})
    return hog.create_jobs(client(), paths=500)


def take_connections(client):
    try:
        while True:
            client()
    except AssertionError as refusal:
        return str(refusal)


class Connections(contextlib.ExitStack):
    """Opens one more of alice's each time that it is called."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster

    def __call__(self):
        self.last = self.enter_context(self.cluster.client("alice"))
        return self.last


def go_to_every_limit(cluster, wait_for_a_short_job):
    daemon = cluster.daemon
    for take in take_shared_state, take_ids, take_file_lists, take_jobs, take_buffers, take_connections:
        with Connections(cluster) as connections:
            assert "user alice" in take(connections)
            wait_for_a_short_job()
        wait_until(
            daemon.status, lambda seen: not any(s["connections"] for s in seen["shares"] if s["user"] == "alice")
        )
        with cluster.client("alice") as client:
            for job in daemon.status()["jobs"]:
                if job["owner"] == "alice" and not job["ended"]:
                    client.call(cancel={"job": {"id": job["id"]}})


def run_short_job(cluster, data):
    env = {"COORD_ADDRESS": cluster.daemon.address, "COORD_KEY_FILE": cluster.key_of("bob")}
    job = int(cluster.ctl("bob", "create", "--size", 2, "--input", data).stdout)
    program = BUILD / "tests/shared_puppet"
    team = [cluster.sandbox.start(program, env={**env, "COORD_JOB": job}, kind=Puppet) for _ in range(2)]
    assert together([worker.joined() for worker in team], "fill table 1000 64") == ["1000"] * 2
    assert "2 splits" in cluster.ctl("bob", "splits", job).stdout
    together(team, "leave")
    assert cluster.daemon.wait_job(job, ended=True)["state"] == "succeeded"
    for worker in team:
        worker.close()
    return job


def test_a_user_at_every_limit_harms_no_other(sandbox, records, tmp_path):
    settings = {"memory_budget": "96 MiB", "disk_budget": "96 MiB", "max_open_jobs": 400, "max_ended_jobs": 200}
    cluster = Cluster(sandbox, prefix=["prlimit", "--nofile=100"], **settings)
    cluster.key_of("bob")
    jobs, stop, rounds = [], Event(), 0

    def run_short_jobs():
        while not stop.is_set():
            jobs.append(run_short_job(cluster, tmp_path / "data"))

    def wait_for_a_short_job():
        """One that began and ended while alice was at the limit."""
        enough = len(jobs) + 2
        wait_until(lambda: len(jobs) >= enough or (bob.done() and bob.result()))

    with ThreadPoolExecutor() as pool:
        bob = pool.submit(run_short_jobs)
        end = time.monotonic() + float(os.environ.get("SOAK_SECONDS", 0))
        try:
            while not rounds or time.monotonic() < end:
                go_to_every_limit(cluster, wait_for_a_short_job)
                rounds += 1
        finally:
            stop.set()
        bob.result()
    peak = cluster.daemon.process.peak_memory()
    print(f"{rounds} rounds and {len(jobs)} short jobs; the daemon's peak was {peak / MIB:.0f} of {BUDGET // MIB} MiB")
    assert SANITIZED or peak < BUDGET
    assert set(jobs[-50:]) <= {job["id"] for job in cluster.daemon.status()["jobs"]}
