"""The status page, in one real browser, against real daemons and workers. Only the largest jobs are simulated."""

import contextlib
import gzip
import re
import resource
import signal
import tempfile
from pathlib import Path

import pytest
import readers
import survivors
import wire
from browser import Browser
from cluster import Cluster
from harness import Sandbox, together

TAG = "<img src=x onerror=document.title='run'>"
NAMES = "#jobs td[data-key=Name]"
PROGRESS = "dl [data-key=Progress] dd"


@pytest.fixture(scope="module")
def chromium():
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        with contextlib.closing(Sandbox(Path(directory))) as sandbox, contextlib.closing(Browser(sandbox)) as browser:
            yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    chromium.open("about:blank")
    chromium.set_window(1280, "light")
    faults, chromium.faults = chromium.faults, []
    assert not faults


@pytest.fixture
def served(sandbox):
    return sandbox.daemon(http_listen="127.0.0.1:0", heartbeat_interval=0.1, unresponsive_after=600, dead_after=600)


@pytest.fixture
def rows(tmp_path):
    readers.write_numbers(tmp_path / "rows", 1000)
    return tmp_path / "rows"


def page(daemon, place=""):
    return f"http://{daemon.ready['http_listen']}/{place}"


def add_ended_jobs(daemon, names):
    with wire.Client(daemon.socket) as client:
        for name in names:
            client.ask(create={"spec": {"name": name, "size": 1}, "token": name.encode().ljust(16)})
            client.ask(cancel={"job": {"name": name}})


def test_a_search_finds_any_job_and_is_kept_in_the_address(sandbox, browser):
    cluster = Cluster(sandbox, http_listen="127.0.0.1:0")
    together(cluster.team("alice", 2, job="Old-model"), "leave")
    cluster.ctl("bob", "create", "--size", 2, "--name", "old-open")
    add_ended_jobs(cluster.daemon, [f"sweep-{number}" for number in range(200)])
    browser.open(page(cluster.daemon))
    browser.wait_text("1 open, 201 ended")
    assert browser.texts(NAMES)[:2] == ["old-open", "sweep-199"]
    for shown in "101–200 of 202", "201–202 of 202":
        browser.click("#jobs + .pager :last-child")
        browser.wait_text(shown)
    assert browser.texts(NAMES) == ["sweep-0", "Old-model"]

    browser.click("[name=name]")
    browser.type("old")
    browser.wait_texts(NAMES, ["old-open", "Old-model"])
    browser.key("Tab", 9)
    browser.type("alice")
    browser.wait_texts(NAMES, ["Old-model"])
    browser.key("Tab", 9)
    browser.type("f")
    browser.wait_text("No job matches")
    browser.key("End", 35)
    for _ in "unknown", "cancelled", "failed", "succeeded":
        browser.key("ArrowUp", 38)
    browser.wait_value("location.hash", "#?name=old&owner=alice&state=succeeded")
    browser.reload()
    browser.wait_texts("#jobs td[data-key=Owner]", ["alice"])
    assert browser.each("[name]:not(meta)", "node.value") == ["old", "alice", "succeeded"]
    assert re.search(r"all jobs\t.* of .*\t1 of 10,000", browser.texts("#section-budgets")[0])

    browser.click(f"{NAMES} a")
    assert "coordctl status 1" in browser.wait_text("Only an outline: this job belongs to user alice")
    browser.check_looks("outline")
    browser.back()
    browser.wait_text("1 job matches")


def test_the_focus_and_a_click_outlast_a_refresh(served, browser):
    for name in "first", "second":
        served.create(1, "--name", name)
    browser.open(page(served))
    browser.wait_texts(NAMES, ["second", "first"])
    for _ in range(6):  # the heading, three fields, an id and a name
        browser.key("Tab", 9)
    assert browser.texts(":focus") == ["second"]
    served.ctl("cancel", "second")
    browser.wait_texts(NAMES, ["first", "second"])
    assert browser.texts(":focus") == ["second"]

    place = browser.press(f"{NAMES} [href='#1']")
    served.create(1, "--name", "on-top")
    browser.wait_refresh()
    browser.release(place)
    browser.wait_value("document.title", "Job 1: first (forming) · coordinatord")


def test_progress_never_falls_and_a_shrink_is_explained(served, browser, rows):
    hosts = ["host-a", "host-a", "host-b", "host-b"]
    workers = readers.ready(served, hosts, "--name", "click-model", "--input", rows, "--on-failure", "shrink")
    browser.open(page(served, "#1"))
    readers.read(workers, 120)
    together(workers, "commit")
    browser.wait_texts(PROGRESS, ["48% of pass 1"])
    browser.value(f"""window.seen = new Set(); new MutationObserver(() => seen.add(document.querySelector("{PROGRESS}")
        ?.innerText)).observe(document.body, {{subtree: true, childList: true, characterData: true}})""")

    workers.pop(1).kill()
    served.wait_job(1, state="recovering")
    together(workers, "recover")
    text = browser.wait_text("Recovered: Generation 1 lost rank 1")
    assert "Generation 2 went on with 3 workers" in text and "ranks 2-3 became 1-2" in text
    assert browser.texts("#section-generations td[data-key=Lost]") == ["rank 1", ""]
    workers[0].do("count")
    workers[0].do("rewind")
    browser.wait_texts(PROGRESS, ["65% of pass 1"])
    browser.check_looks("shrunk")
    for command in "count", "rewind":
        together(workers[1:], command)
    together(workers, "commit")
    for worker in workers:
        worker.popen.stdin.close()
    browser.wait_texts("dl .state", ["succeeded"])
    assert browser.value("[...seen]") == ["48% of pass 1", "65% of pass 1", "pass 1 all read"]
    assert browser.texts("#section-workers .meter") == ["pass 1 all read"] * 3

    browser.click("header a")
    browser.wait_texts("#jobs td:is([data-key=Workers], [data-key=Progress])", ["3/3, 1 lost", "pass 1 all read"])


def test_the_drawings_show_a_slow_rank_the_progress_and_a_loss(served, browser, rows):
    job = served.create(5, "--name", "click-model", "--input", rows, "--on-failure", "shrink")
    workers = survivors.team(served, job, 5, "mixed")
    together(workers, lambda worker: f"compute {120 if worker.rank == 3 else 30}")
    survivors.send(workers, "run 25 0")
    browser.open(page(served, "#1"))
    served.wait_job(job, lambda seen: seen["progress"] and seen["progress"]["pass"] > 1)
    workers[1].kill()
    browser.wait_text("Generation 2: 4 workers")
    browser.wait_texts(".found .name", ["rank 2 on host0"])
    assert "Finding: rank 2 " in browser.value("document.body.innerText")
    browser.check_looks("slow-rank")

    def widths(activity):
        return browser.each(f".row [data-activity={activity}]", "node.offsetWidth / node.parentNode.offsetWidth")

    assert [width > 0.5 for width in widths("computing")] == [False, False, True, False]
    assert widths("waiting")[2] < min(widths("waiting")[:2])
    [heights] = browser.each(".curve polyline", "[...node.points].map(point => point.y)")
    assert heights == sorted(heights, reverse=True) and heights[0] == 100 and heights[-1] <= 50
    assert browser.each(".loss", "node.title") == ["lost rank 1"]
    assert browser.each(".strip > *", "node.title") == [
        "Generation 1: 5 workers, lost rank 1",
        "Generation 2: 4 workers",
    ]


def test_the_page_stays_live_while_text_is_selected(served, browser):
    workers = served.team(2, job="train")
    browser.open(page(served))
    browser.wait_texts(NAMES, ["train"])
    browser.click(f"{NAMES} a")
    browser.wait_text("Job 1: train")
    browser.value("getSelection().selectAllChildren(document.querySelector('h1'))")
    together(workers, "sum 1 7")
    browser.wait_texts("dl [data-key=Operations] dd", ["7"])
    assert browser.value("getSelection().toString().trim()") == "Job 1: train"
    browser.select_all()
    assert "Tree by host" in browser.value("getSelection().toString()")
    browser.back()
    browser.wait_texts(NAMES, ["train"])


def test_a_frozen_or_stopped_daemon_brings_a_warning(served, browser):
    served.team(2, job="train")
    browser.open(page(served, "#train"))
    browser.wait_text("Job 1: train")
    served.process.signal(signal.SIGSTOP)
    assert "Job 1: train" in browser.wait_text(
        "Not up to date: the daemon does not answer. This is how things stood at"
    )
    assert browser.value("document.title").startswith("Not up to date · Job 1")
    browser.check_looks("frozen")
    served.process.signal(signal.SIGCONT)
    browser.wait_value("document.title", "Job 1: train (running) · coordinatord")
    assert "Not up to date" not in browser.value("document.body.innerText")
    served.stop()
    browser.wait_text("Not up to date: the daemon cannot be reached")


def test_back_and_reload_keep_the_scroll_position(served, browser):
    add_ended_jobs(served, [f"job-{number}" for number in range(100)])
    browser.open(page(served))
    browser.wait_text("100 ended")
    browser.click(f"{NAMES} [href='#30']")
    browser.wait_text("Job 30")
    assert browser.value("scrollY") == 0
    browser.back()
    browser.wait_text("100 ended")
    [top] = browser.each(f"{NAMES} [href='#30']", "node.getBoundingClientRect().top")
    assert 0 < top < 800 < browser.value("scrollY")
    browser.value("scrollTo(0, 777)")
    browser.reload()
    browser.wait_text("100 ended")
    assert browser.value("scrollY") == 777


def test_long_names_can_be_told_apart_at_any_width(served, browser, rows):
    names = [f"{'clicks_by_country_' * 6}{end}" for end in ("seed1", "seed2")]
    hosts = [f"{'gpu.rack7.' * 9}{end}" for end in "ab"]
    served.ctl("cancel", served.create(2, "--name", names[0]))
    readers.read(readers.ready(served, hosts, "--name", names[1], "--input", rows), 100)
    served.create(4, "--name", "waiting")
    browser.open(page(served))
    browser.wait_texts(NAMES, ["waiting", *reversed(names)])
    browser.check_looks("list")
    browser.click(f"{NAMES} [href='#2']")
    browser.wait_texts(".host > .name", hosts)
    browser.check_looks("long-names")


def test_a_link_to_no_job_says_so(served, browser):
    for place, words in ("#99", "No such job"), ("#?state=done", "a job's state is open"), ("#50%", "name “50%”"):
        browser.open(page(served, place))
        assert "Not up to date" not in browser.wait_text(words)
    assert browser.value("document.title") == "No such job · coordinatord"
    browser.click("main a")
    browser.wait_text("No jobs yet")


def test_users_text_stays_text_and_the_first_cause_shows(served, browser):
    hosts = [TAG, TAG, "__proto__", "</script>"]
    job = served.create(4, "--name", TAG)
    workers = [each.joined() for each in [served.joining(job, rank=r, host=host) for r, host in enumerate(hosts)]]
    browser.open(page(served))
    browser.wait_texts(NAMES, [TAG])
    browser.click(f"{NAMES} a")
    browser.wait_texts(".host > .name", hosts[1:])
    workers[2].send("abort <b>no</b>")
    assert "<b>no</b>" in browser.wait_text("First cause: ")
    browser.check_looks("failed")
    assert browser.texts(".rank.trouble") == ["2"]
    assert browser.value("document.images.length") == 0
    assert browser.value("document.title") == f"Job 1: {TAG} (failed) · coordinatord"


@pytest.fixture
def crowd(served):
    """Joins simulated workers on the given hosts to job 1, and gives their clients."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:

        def form(hosts):
            clients = [stack.enter_context(wire.Client(served.socket)) for _ in hosts]
            for rank, (client, host) in enumerate(zip(clients, hosts, strict=True)):
                identity = {"token": b"%16d" % rank, "host": host, "domain": host, "pid": 4100 + rank}
                identity["release"] = "0.2.0"
                join = {"job": {"id": 1}, "rank": rank, "size": len(hosts), "timeout_ms": 600000}
                client.send(join={**join, "identity": identity, "endpoint": {"address": "127.0.0.1", "port": 1}})
            served.wait_log("generation 1 formed")
            return clients

        yield form


def test_the_page_shows_what_balance_moved_and_warns_of_the_input(served, crowd, browser, tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"row\n"))
    served.create(2, "--input", tmp_path / "rows.gz", "--balance")
    for client, field in zip(crowd(["slow", "fast"]), ["bytes_given", "bytes_taken"], strict=True):
        client.ask(heartbeat={"generation": 1, "groups": [{}], field: 3072})
    browser.open(page(served, "#1"))
    assert re.search("Warning: .*rows.gz", browser.wait_text("3.0 KiB moved to faster workers"))
    assert browser.texts("td:is([data-key=Gave], [data-key=Took])") == ["3.0 KiB", "", "", "3.0 KiB"]


@pytest.mark.parametrize(("size", "per_host"), [(10000, 8), (1000, 1000)])
def test_a_large_job_stays_readable(served, crowd, browser, tmp_path, size, per_host):
    readers.write_numbers(tmp_path / "rows", 25 * size)
    served.create(size, "--name", "click-model", "--input", tmp_path / "rows")
    for rank, client in enumerate(crowd([f"node{rank // per_host:04}" for rank in range(size)])):
        is_late = rank in (412, 977)
        group = {"call": "allreduce", "operations": 1811 if is_late else 1812, "waiting_ms": 0 if is_late else 12000}
        read = 70 if is_late else 120 + rank * 7 % 30
        computing = 54 if is_late else 16 + rank * 7 % 4
        times = {"computing": computing, "reading": 3, "waiting": 55 - computing, "moving": 2, "bytes_read": read}
        client.send(
            heartbeat={"generation": 1, "groups": [group], "bytes_read": read, "bytes_total": 200, "times": times}
        )
    browser.open(page(served, "#1"))
    browser.wait_texts(".rank.trouble", ["412", "977"])
    browser.wait_value("document.querySelectorAll('.columns [title*=\"no times\"]').length", 0)
    browser.check_looks(f"large-{size}-{per_host}")
    assert browser.each(".rank.trouble", "node.title")[0].endswith("35% of pass 1, late by 12.0 s")
    assert [name.split()[1] for name in browser.texts(".row .name")[:2]] == ["412", "977"]
    tall = browser.each(
        "figure:last-child [data-activity=computing]", "node.offsetHeight > 80 && node.parentNode.title"
    )
    assert [title.split()[1] for title in tall if title] == ["412", "977"]
    assert browser.value("document.documentElement.scrollHeight") < 3000
    largest = browser.value("Math.max(...performance.getEntriesByType('resource').map(each => each.encodedBodySize))")
    assert 50_000 < largest < 300_000  # other jobs wait while the daemon makes an answer
    browser.click("[name=worker]")
    browser.type("999")
    browser.wait_texts("#section-workers td[data-key=Rank]", ["999"])
