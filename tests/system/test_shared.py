"""Set-once values, elections, latches and dense ids."""

import sqlite3

import pytest
from harness import BUILD, Code, Puppet, together
from wire import Client


def sharers(daemon, size, *job_options, **variables):
    job = daemon.create(size, *job_options)
    env = {"COORD_ADDRESS": daemon.address, "COORD_JOB": job, **variables}
    program = BUILD / "tests/shared_puppet"
    started = [daemon.sandbox.start(program, env={**env, "COORD_RANK": rank}, kind=Puppet) for rank in range(size)]
    return [puppet.joined() for puppet in started]


def fails(puppet, command, *codes):
    puppet.send(command)
    return puppet.error(*codes)


def lone_worker(daemon):
    """A client that has joined a job of one, and a function that makes its requests."""
    client = Client(daemon.address)
    join = {"job": {"name": "lone"}, "identity": {"token": b"t" * 16, "host": "h"}, "size": 1, "timeout_ms": 60000}
    client.ask(join={**join, "endpoint": {"address": "127.0.0.1", "port": 1}})
    return client, lambda **body: client.call(shared={"generation": 1, "name": "x", **body})


@pytest.mark.parametrize("ranks", ["threads", "processes"])
def test_loading_a_training_set(daemon, sandbox, ranks):
    sandbox.run(BUILD / "tests/shared_ranks", ranks, env={"COORD_ADDRESS": daemon.address, "COORD_JOB": "load"})
    daemon.wait_job("load", state="succeeded")


def test_a_latch_grows_during_a_wait_and_a_timeout_names_who_owes(daemon):
    main, first, second = sharers(daemon, 3)
    assert "counted down 0 of 1 times" in fails(main, "wait rows 1 0.01", Code.TIMEOUT)
    first.do("add rows 1")
    main.send("wait rows 1")
    second.do("add rows 2")
    first.do("add rows -1")
    second.do("add rows -1")
    assert 'latch "rows" is still owed 1 by rank 2' in fails(first, "wait rows 0 0.01", Code.TIMEOUT)
    assert "rank 1 owes 0" in fails(first, "add rows -1", Code.ARGUMENT)
    assert not main.has_output()
    second.do("add rows -1")
    main.ok()


@pytest.mark.parametrize("how", ["dies", "leaves"])
def test_a_wait_fails_when_a_worker_that_owes_goes(daemon, how):
    main, paid, debtor = workers = sharers(daemon, 3)
    together(workers, "host")
    together([paid, debtor], "add rows 1")
    main.send("wait rows 2")
    paid.do("add rows -1")
    paid.do("leave")
    if how == "dies":
        debtor.kill()
    else:
        debtor.do("leave")
    message = main.error(Code.LOST if how == "dies" else Code.LEFT)
    assert "rank 2" in message and f"pid {debtor.pid}" in message


def test_a_value_that_nobody_offers(daemon):
    waiting, slow = sharers(daemon, 2, COORD_TIMEOUT=0.05)
    assert 'no rank has offered a value for "sparse"' in fails(waiting, "get sparse", Code.TIMEOUT)
    # A call whose time is up still takes what the daemon has by then.
    assert slow.do("offer sparse yes") == waiting.do("get sparse") == "1 yes"


def test_a_value_that_nobody_is_left_to_offer(daemon):
    waiting, gone = sharers(daemon, 2)
    gone.do("leave")
    fails(waiting, "get main", Code.END)
    fails(waiting, "offer main me", Code.END)


def test_state_and_waits_outlive_the_daemon_but_not_the_job(daemon):
    one, two, three = workers = sharers(daemon, 3)
    assert one.do("offer sparse yes") == "0 yes"
    assert one.do("ids queries b a b") == "2 0 1 0"
    assert two.do("ids queries c a") == "3 2 1"
    one.do("add rows 2")
    one.do("add rows -1")
    two.send("wait rows 2")
    three.send("get later")
    daemon.kill()
    one.send("offer sparse no")
    daemon.start()
    assert one.ok() == "0 yes"
    assert one.do("ids queries d c b a") == "4 3 2 0 1"
    assert not two.has_output() and not three.has_output()
    one.do("add rows -1")
    two.ok()
    assert two.do("offer later now") == three.ok() == "1 now"
    daemon.restart()
    assert three.do("ids queries d") == "4 3"
    three.do("wait rows 2")

    together(workers, "leave")
    daemon.wait_job(one.job, state="succeeded")
    daemon.stop()
    (path,) = [path for path in daemon.state_dir.iterdir() if path.read_bytes().startswith(b"SQLite")]
    database = sqlite3.connect(path)
    assert database.execute("SELECT count(*) FROM records WHERE kind IN (6, 7, 9)").fetchone() == (0,)
    database.close()


@pytest.mark.parametrize("restart", [False, True])
def test_a_new_generation_keeps_only_the_jobs_ids(daemon, restart):
    lost, *others = workers = sharers(daemon, 3, "--on-failure", "shrink")
    together(workers, "recover")
    lost.do("offer main old")
    lost.do("ids queries a b")
    others[1].do("add rows 1")
    together(workers, "host")
    lost.do("ids local a b")
    others[0].send("get never")
    lost.kill()
    others[0].error(Code.LOST)
    together(others, "recover")
    if restart:
        daemon.restart()
    assert others[1].do("offer main new") == others[0].do("get main") == "1 new"
    others[0].do("wait rows 0")
    assert others[0].do("ids queries c b") == "3 2 1"
    together(others, "host")
    assert others[0].do("ids local b") == "1 0"


def test_a_million_keys(daemon):
    one, two = sharers(daemon, 2)
    assert one.do("fill users 1000000 8") == two.do("fill users 1000000 8") == "1000000"


def test_an_add_that_is_sent_again_counts_once(daemon):
    client, call = lone_worker(daemon)
    with client:
        call(add=1)
        client._last_id -= 1
        assert not call(add=1).HasField("error")
        assert "still owed 1 by" in call(await_latch=0, impatient=True).error.message


def test_malformed_requests_and_the_jobs_limit(daemon):
    with Client(daemon.address) as stranger:
        assert stranger.call(shared={"name": "x", "add": 1}).error.code == Code.REFUSED
    client, call = lone_worker(daemon)
    with client:
        assert call(generation=2, add=1).error.code == Code.REFUSED
        for body in [
            {},
            {"name": "x" * 129, "add": 1},
            {"offer": {"data": bytes(65537)}},
            {"keys": {}},
            {"keys": {"strings": {"data": b"ab", "lengths": [3]}}},
            {"report": {"share": 1, "round": 1}},
            {"report": {"share": float("nan")}},
            {"publish": {"number": 2, "reported": b"\0"}},
            {"publish": {"number": 1}},
        ]:
            assert call(**body).error.code == Code.PROTOCOL, body

        # An unfinished series of rounds takes 16 MiB, and gives it back with its answer.
        first = {"number": 1, "reported": b"\0"}
        errors = [call(name=f"series {i}", publish=first).error for i in range(15)]
        assert [error.code for error in errors] == [0] * 14 + [Code.LIMIT]
        assert "limit of 256 MiB" in errors[-1].message
        keys = [i.to_bytes(4096, "little") for i in range(4200)]

        def ids(some):
            return call(keys={"strings": {"data": b"".join(some), "lengths": [4096] * len(some)}})

        assert ids(keys[:2100]).shared.total == 2100
        assert ids(keys[2100:]).error.code == Code.LIMIT
        assert ids(keys[7:8]).shared.ids == [7]
        call(name="series 0", publish={**first, "number": 2, "final": True})
        assert ids(keys[-1:]).shared.ids[0] > 2100
