"""The HTTP listener. Prometheus's checker and a real browser are in tests/interop."""

import http.client
import json
import resource
import urllib.parse

import pytest
import survivors
import wire
from harness import Code, together, wait_until


@pytest.fixture
def served(sandbox):
    return sandbox.daemon(http_listen="127.0.0.1:0", heartbeat_interval=0.1)


def fetch(daemon, path, method="GET", **options):
    connection = http.client.HTTPConnection(daemon.ready["http_listen"])
    connection.request(method, path, **options)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def metrics(daemon):
    lines = [line.split() for line in fetch(daemon, "/metrics")[1].splitlines() if not line.startswith("#")]
    return {name.removeprefix("coordinatord_"): int(value) for name, value in lines}


def test_status_is_what_coordctl_shows(served):
    name = '<a href="x">&é'
    served.ctl("cancel", served.create(2, "--name", name))
    over_http, from_coordctl = json.loads(fetch(served, "/status.json")[1]), served.status()
    for status in over_http, from_coordctl:
        del status["total"]["memory"], status["total"]["connections"]  # which count the asker's connection
    assert over_http == from_coordctl
    for job in 1, urllib.parse.quote(name):
        assert json.loads(fetch(served, f"/status.json?job={job}")[1])["jobs"] == [served.job(1)]
    assert fetch(served, "/status.json?job=2") == (404, "there is no job 2\n")
    assert fetch(served, "/status.json?page=x")[0] == fetch(served, "/status.json?job=1&brief=2")[0] == 400


def test_it_only_reads_and_bounds_what_it_takes(served):
    before = served.process.descriptors()
    with wire.connect(served.ready["http_listen"]) as halted:
        halted.sendall(b"GET /hea")
        assert fetch(served, "/healthz") == (200, "ok\n")
    assert fetch(served, "/", "HEAD") == (200, "")
    assert fetch(served, "/../state/state.db")[0] == 404
    assert {fetch(served, "/status.json", method)[0] for method in ("POST", "PUT", "DELETE")} == {501}
    assert fetch(served, "/", headers={"Content-Length": "1000000"})[0] == 413
    assert fetch(served, "/", headers={"Cookie": "a" * 17000})[0] == 400
    wait_until(served.process.descriptors, lambda count: count == before)


def test_metrics_count_jobs_in_a_fixed_set_of_series(served):
    before = metrics(served)
    together(served.team(2), "leave")
    served.ctl("cancel", served.create(1, "--name", "gone"))
    served.create(1)
    team = served.team(3)
    team[0].send("barrier")
    team[1].send("barrier")
    after = wait_until(lambda: metrics(served), lambda seen: seen["workers_late"] == 1)
    assert after.keys() == before.keys()
    assert (after["jobs_created_total"], after["workers"]) == (4, 3)
    for series in "open:forming", "open:running", "ended_total:succeeded", "ended_total:cancelled":
        assert after['jobs_{}{{state="{}"}}'.format(*series.split(":"))] == 1


def test_metrics_tell_a_retirement_from_a_loss(served):
    workers = survivors.team(served, served.create(3, "--on-failure", "shrink"), 3, "mixed")
    served.ctl("drain", "host2")
    assert json.loads(fetch(served, "/status.json")[1])["drained_hosts"] == ["host2"]
    survivors.commit_until_regroup(workers)
    survivors.send(workers, "recover")
    workers.pop().error(Code.RETIRED)
    survivors.agreed(workers)
    seen = metrics(served)
    assert (seen["workers_retired_total"], seen["workers_lost_total"]) == (1, 0)
    workers.pop().kill()
    assert wait_until(lambda: metrics(served), lambda seen: seen["workers_lost_total"])["workers_retired_total"] == 1


def test_health_fails_and_metrics_go_on_while_the_state_cannot_be_stored(served):
    served.create(1)
    limits = resource.prlimit(served.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(served.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    assert "cannot store" in served.ctl("create", "--size", 1, status=1).stderr
    assert fetch(served, "/healthz")[0] == 503
    for _ in range(3):  # each failure leaves the daemon without its jobs in memory for a moment
        with wire.Client(served.socket) as client:
            assert client.call(create={"spec": {"size": 1}, "token": b"t" * 16}).error.code == Code.DAEMON
        assert metrics(served)["store_failing"] == 1 and fetch(served, "/")[0] == 200
    resource.prlimit(served.pid, resource.RLIMIT_FSIZE, limits)
    wait_until(lambda: fetch(served, "/healthz"), lambda seen: seen[0] == 200)
    assert served.create(1) == 2
