"""Joining, failing, Ctrl-C, and objects that outlive their group."""

import os
import pickle
import signal
import threading

import coordclient
import pytest
from coordclient import Code, Error
from harness import process_stat, wait_until


def test_abort_job_gives_the_others_its_message(ranks):
    def work(group):
        if group.rank == 1:
            group.abort_job("no such column")
        group.barrier()

    assert all(error.code == Code.INPUT and "no such column" in str(error) for error in ranks(2, work, raising=True))


def test_an_exception_aborts_with_its_message(ranks, daemon):
    def work(group):
        if group.rank == 1:
            raise ValueError("bad\n\trow \0 \udcff")
        group.barrier()

    theirs, ours = ranks(2, work, raising=True)
    assert isinstance(ours, ValueError)
    assert theirs.code == Code.ABORTED and "rank 1" in str(theirs) and "ValueError: bad row" in str(theirs)
    copy = pickle.loads(pickle.dumps(theirs))
    assert (str(copy), copy.code) == (str(theirs), theirs.code)
    daemon.wait_job(1, state="failed")


def test_exit_status_0_is_a_success(ranks, daemon):
    def work(group):
        raise SystemExit(0)

    ranks(1, work, raising=True)
    daemon.wait_job(1, state="succeeded")


def test_join_takes_options_and_restores_the_signals(daemon, tmp_path):
    (tmp_path / "rows").write_text("a\n")
    before = signal.getsignal(signal.SIGINT), threading.active_count()
    with pytest.raises(Error, match="no job 7"):
        coordclient.join(7, address=daemon.socket)
    with coordclient.join("mine", size=1, address=daemon.socket, job_options=["--input", tmp_path / "rows"]) as group:
        assert list(group.reader()) == [b"a"]
        reader, subgroup, dataset = group.reader(), group.split(0), group.dataset()
    assert (signal.getsignal(signal.SIGINT), threading.active_count()) == before
    assert signal.set_wakeup_fd(-1) == -1
    for use in group.barrier, subgroup.barrier, reader.rewind, dataset.finish, lambda: group.rank:
        with pytest.raises(ValueError, match="is closed"):
            use()
    group.leave()


def test_leaving_while_another_thread_waits(ranks, daemon):
    finished = threading.Event()

    def work(group):
        if group.rank == 1:
            return finished.wait()
        errors = []
        thread = threading.Thread(target=lambda: errors.append(pytest.raises(Error, group.barrier).value.code))
        thread.start()
        try:
            daemon.wait_job(1, lambda job: "barrier" in str(job["workers"][0]))
            group.interrupt()
            group.leave()
            thread.join()
        finally:
            finished.set()
        return errors

    assert ranks(2, work)[0] == [Code.INTERRUPTED]


@pytest.mark.parametrize("wait", ["group.barrier()", "group.latch('never').wait(1)", "group.elect('x', False)"])
def test_ctrl_c_ends_a_wait(daemon, script, wait):
    job = daemon.create(2)
    other = daemon.joining(job, rank=1)
    worker = script(job, 0, f"with coordclient.join() as group:\n print('in')\n {wait}")
    other.joined()
    worker.read_line()
    wait_until(lambda: process_stat(worker.pid)[0] == "S")
    worker.signal(signal.SIGINT)
    assert worker.wait() == -signal.SIGINT and "KeyboardInterrupt" in worker.log
    other.send("barrier")
    assert "rank 0" in other.error(Code.ABORTED)


def test_ctrl_c_ends_a_join(daemon, script):
    job = daemon.create(2)
    worker = script(job, 0, "coordclient.join()")
    daemon.wait_job(job, lambda job: job.get("workers"))
    worker.signal(signal.SIGINT)
    assert worker.wait() == -signal.SIGINT and "KeyboardInterrupt" in worker.log


def test_a_second_ctrl_c_overrides_a_handler(daemon, script):
    program = "import signal\nsignal.signal(signal.SIGINT, lambda *_: None)\nwith coordclient.join() as group:\n"
    worker = script(daemon.create(1), 0, program + " print('in')\n group.latch('never').wait(1)")
    worker.read_line()
    wait_until(lambda: worker.signal(signal.SIGINT) or "was interrupted" in worker.log)


def test_signals_still_reach_an_earlier_wakeup_descriptor(daemon):
    ours, theirs = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(theirs)
    former = signal.signal(signal.SIGUSR1, lambda *_: None)
    with coordclient.join("mine", size=1, address=daemon.socket):
        signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, former)
    assert signal.set_wakeup_fd(-1) == theirs and os.read(ours, 9) == bytes([signal.SIGUSR1])
    os.close(ours)
    os.close(theirs)


SURVIVOR = """
import os, signal, sys, time
with coordclient.join() as group:
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        print("caught")
    if not os.fork():
        try:
            group.barrier()
        except ValueError as error:
            print(error)
        signal.raise_signal(signal.SIGINT)
    os.wait()
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGUSR1)
    try:
        group.latch("never").wait(1, timeout=0.4)
    except coordclient.Error as error:
        print(error.code.name, group.allreduce(1))
"""


def test_handled_signals_and_forks_leave_the_group_alone(daemon, script):
    worker = script(daemon.create(1), 0, SURVIVOR)
    assert worker.read_line() == "caught"
    assert "does not survive fork" in worker.read_line()
    assert worker.read_line() == "TIMEOUT 1"
    daemon.wait_job(1, state="succeeded")
