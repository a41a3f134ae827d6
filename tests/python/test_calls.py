"""Started calls, rooted ones, and those between pairs of ranks."""

import array
import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest
from coordclient import Code, Error, _calls
from harness import PATIENCE


def test_started_calls_go_on_while_the_program_does_not_call(ranks):
    has_result = threading.Event()

    def work(group):
        strided, plain = np.full((1 << 18, 2), group.rank + 1.0)[:, 0], np.full(3, group.rank)
        requests = group.start_allreduce(strided), group.start_broadcast(plain, 1), group.start_allreduce(2, "max")
        if group.rank:
            assert has_result.wait(PATIENCE)
        assert requests[0].wait() is strided and requests[1].wait() is plain and requests[2].wait() == 2
        has_result.set()
        assert set(strided) == {3} and set(plain) == {1} and all(request.test() for request in requests)

    ranks(2, work, hosts=2)


def test_a_dropped_request_keeps_its_array_until_it_is_done(ranks):
    was_dropped = threading.Event()

    def work(group):
        if group.rank:
            assert was_dropped.wait(PATIENCE)
            assert set(group.allreduce(np.ones(1 << 18))) == {2}
        else:
            values = np.ones(1 << 18)
            reference = weakref.ref(values)
            group.start_allreduce(values)
            del values
            gc.collect()
            assert reference() is not None
            was_dropped.set()
        group.barrier()
        for _ in range(5):
            group.start_allreduce(1).wait()
        assert group.rank or reference() is None

    ranks(2, work)


def test_a_request_raises_its_error_each_time(ranks):
    def work(group):
        request = group.start_allreduce(np.ones(group.rank + 1))
        for _ in range(2):
            with pytest.raises(Error, match="ranks disagree") as caught:
                request.wait()
        return caught.value.code

    assert ranks(2, work) == [Code.MISMATCH] * 2


def test_rooted_calls(ranks):
    def work(group):
        rank, ours = group.rank, np.full(2, group.rank + 1)
        assert (group.reduce(ours, root=1) is ours) == (rank == 1) and ours[0] == [1, 6, 3][rank]
        gathered = group.gather([rank, 7], root=2)
        assert gathered.tolist() == [[0, 7], [1, 7], [2, 7]] if rank == 2 else gathered is None
        assert group.scatter(gathered, ours, root=2).tolist() == [rank, 7]

    ranks(3, work, hosts=2)


def test_all_to_all(ranks):
    def work(group):
        rank = group.rank
        assert group.all_to_all(np.arange(3) + 10 * rank).tolist() == [rank, rank + 10, rank + 20]
        rows = np.array([[rank, to] for to in range(3) for _ in range(to * rank)], int).reshape(-1, 2)
        taken = group.all_to_all(rows, [to * rank for to in range(3)])
        assert taken.tolist() == [[source, rank] for source in range(3) for _ in range(rank * source)]

    ranks(3, work, hosts=2)


def test_messages_and_subgroups(ranks):
    def work(group):
        rank = group.rank
        sending = group.start_send(np.full(1 << 18, rank), (rank + 1) % 3, tag=5)
        receiving = group.start_receive(np.empty(1 << 18, int), tag=5)
        assert set(receiving.wait()) == {receiving.rank} == {(rank - 1) % 3}
        sending.wait()
        if rank != 1:
            with group.subgroup([2, 0]) as pair:
                assert pair.allgather(rank).tolist() == [2, 0]
                assert pair.send(1.5, 0) is None if pair.rank else pair.receive(0.0, 1) == 1.5
        group.barrier()

    ranks(3, work, hosts=2)


def test_an_empty_buffer_is_not_taken_for_a_read_only_one(ranks):
    assert ranks(2, lambda group: group.allreduce(array.array("d")).tolist()) == [[], []]


@pytest.mark.parametrize("raised", [KeyboardInterrupt, TimeoutError])
def test_a_start_that_a_signal_cuts_short_keeps_its_array_and_holds_up_no_other(ranks, monkeypatch, raised):
    def start_and_raise(*arguments, call=_calls._native.call):
        call(*arguments)
        raise raised

    def start_dropped(start):
        values = np.zeros(3)
        with contextlib.suppress(raised):
            start(values)
        return weakref.ref(values)

    def work(group):
        with monkeypatch.context() as patch:
            patch.setattr(_calls._native, "call", start_and_raise)
            cut_short = [start_dropped(group.start_receive) for _ in range(2)]
        dropped = start_dropped(group.start_allreduce)
        for _ in range(5):
            group.start_allreduce(1).wait()
        gc.collect()
        assert all(values() is not None for values in cut_short) and dropped() is None

    monkeypatch.setattr(_calls, "_unfinished", type(_calls._unfinished)())
    ranks(1, work)
