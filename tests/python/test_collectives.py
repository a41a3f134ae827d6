import ctypes
import tracemalloc
from array import array as typed_array

import coordclient
import numpy as np
import pytest
from coordclient import Code, Error

TYPES = "int8 uint8 int32 uint32 int64 uint64 float16 float32 float64".split()
OPS = {"sum": np.sum, "min": np.min, "max": np.max, "product": np.prod}


def values(rank, dtype="float32"):
    return ((np.arange(24).reshape(6, 4) * (rank + 1)) % 5).astype(dtype)


def unaligned(array):
    moved = np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = [
    np.copy,
    np.asfortranarray,
    unaligned,
    lambda array: array.astype(array.dtype.newbyteorder()),
    lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    lambda array: array[::-1].copy()[::-1],
]


def test_every_type_and_operation(ranks):
    def work(group):
        for dtype in TYPES:
            for op, reference in OPS.items():
                ours = values(group.rank, dtype)
                assert group.allreduce(ours, op) is ours
                assert (ours == reference([values(rank, dtype) for rank in range(3)], axis=0)).all(), (dtype, op)

    ranks(3, work, hosts=2)


def test_ranks_with_different_layouts_agree(ranks):
    everyone = np.stack([values(rank) for rank in range(3)])

    def work(group):
        for turn in range(len(LAYOUTS)):
            lay = LAYOUTS[(turn + group.rank) % len(LAYOUTS)]
            ours = values(group.rank)
            for method, expected in (
                (group.allreduce, everyone.sum(0)),
                (lambda array: group.broadcast(array, 1), everyone[1]),
                (lambda array: group.average(array, group.rank == 2), everyone[2]),
                (lambda array: group.allreduce(array.copy(), out=array), everyone.sum(0)),
                (lambda array: group.allreduce(array, out=array), everyone.sum(0)),
            ):
                array = lay(ours)
                assert method(array) is array and (array == expected).all()
            assert (group.allgather(lay(ours)) == everyone).all()
            assert (group.reduce_scatter(lay(ours)) == everyone.sum(0)[2 * group.rank :][:2]).all()

    ranks(3, work)


def test_numbers_lists_and_uneven_blocks(ranks):
    def work(group):
        rank = group.rank
        assert (group.allreduce(rank), group.allreduce(rank / 2, "max"), group.broadcast(rank, 2)) == (3, 1.0, 2)
        assert type(group.allreduce(1)) is int
        assert group.allreduce([rank, 1]).tolist() == [3, 3]
        assert group.allgather(rank).tolist() == [0, 1, 2]
        assert group.allreduce(np.empty((0, 3))).shape == (0, 3)
        assert group.allgatherv(np.full((rank, 2), rank)).tolist() == [[1, 1], [2, 2], [2, 2]]
        assert group.reduce_scatter([1, 2, 3], counts=[1, 0, 2]).tolist() == [[3], [], [6, 9]][rank]
        assert group.allreduce(np.full(100_000, 1 << rank), np.bitwise_or).tolist() == [7] * 100_000
        with group.split(rank % 2) as half, group.split(coordclient.HOST) as host:
            assert half.allgather(rank).tolist() == host.allgather(rank).tolist() == [[0, 2], [1]][rank % 2]
        assert group.split(None) is None
        return group.job_id

    assert ranks(3, work, hosts=2) == [1, 1, 1]


def test_a_list_of_arrays_gives_a_new_array_or_is_refused(ranks):
    def work(group):
        ours = [np.full(2, group.rank + 1.0), np.zeros(2)]
        for method, expected in (group.allreduce, 3), (group.broadcast, 1), (group.average, 1.5):
            assert method(ours).tolist() == method(tuple(ours)).tolist() == [[expected] * 2, [0, 0]]
            assert ours[0].tolist() == [group.rank + 1] * 2
            method([1.0, 2.0])
            for container in [np.ones(2), np.ones(3)], iter(ours), {"weights": ours[0]}:
                with pytest.raises(TypeError, match="a call for each array"):
                    ours = method(container)
        for container in ours, tuple(ours), [ours, ours]:
            with pytest.raises(TypeError, match="a call for each array"):
                group.allreduce(container)
            with pytest.raises(TypeError, match="a call for each array"):
                group.average(container, weight=2)
            with pytest.raises(TypeError, match="a call for each array"):
                group.broadcast(container, 1 - group.rank)
        for method in group.start_allreduce, group.start_broadcast, group.reduce, group.receive:
            assert pytest.raises(TypeError, method, ours).match("a call for each array")
        if group.rank == 0:
            group.broadcast(ours)  # the root has no need of the result
        else:
            assert group.broadcast(ours).tolist() == [[1, 1], [0, 0]]

    ranks(2, work)


@pytest.mark.parametrize("op, refusal", [(lambda a, b: np.max([a, b]), "a value for each"), (np.hypot, "float64")])
def test_a_functions_result_is_neither_repeated_nor_rounded(ranks, op, refusal):
    for error in ranks(2, lambda group: group.allreduce(np.arange(1000), op), raising=True):
        assert isinstance(error, Exception) and refusal in str(error)


def test_the_average_of_a_whole_number(ranks):
    assert ranks(2, lambda group: group.average(2.5 if group.rank else 0)) == [1.25] * 2


def test_integers_are_averaged_only_into_a_new_result(ranks):
    def work(group):
        for dtype in "int64", "uint8", "bool":
            with pytest.raises(TypeError, match=f"{dtype} to hold an average"):
                group.average(np.ones(2, dtype))
        return group.average([group.rank, 2]).tolist(), group.average(np.int32(group.rank)), group.average(True)

    assert ranks(2, work) == [([0.5, 2], 0.5, 1)] * 2


def test_nothing_is_copied(ranks):
    ones = np.ones(1 << 20)

    def work(group):
        tracemalloc.start()
        group.average(group.broadcast(group.allreduce(ones)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert ranks(1, work)[0] < ones.nbytes / 50


def test_bad_arguments_are_refused_and_leave_the_group_usable(ranks):
    def work(group):
        for bad in np.ones(2, "int16"), np.ones(2, complex), ["a"], [None], 2**70, np.ma.ones(2):
            for method in group.allreduce, group.broadcast, group.allgather, group.allgatherv, group.reduce_scatter:
                with pytest.raises(TypeError, match="cannot use"):
                    method(bad)
        for message, call in {
            "read-only": lambda: group.allreduce(np.broadcast_to(1.0, 3)),
            "out must be": lambda: group.allreduce(np.ones(3), out=np.ones(2)),
            "op must be": lambda: group.allreduce(1, "mean"),
            "root must be": lambda: group.broadcast(1, 2**32),
            "cannot cut 3 rows": lambda: group.reduce_scatter([1, 2, 3]),
            "each of the 2 ranks": lambda: group.allgatherv([1], [1]),
            "but it has 1": lambda: group.allgatherv([1], [2, 2]),
            "must fit": lambda: group.reduce_scatter([1], counts=[2, -1]),
            "colour must be": lambda: group.split(-1),
        }.items():
            with pytest.raises(ValueError, match=message):
                call()
        with pytest.raises(Error, match="root is not a rank") as caught:
            group.broadcast(1, 2)
        assert caught.value.code is Code.ARGUMENT
        return group.allreduce(1)

    assert ranks(2, work) == [2, 2]


def test_different_types_are_a_mismatch(ranks):
    errors = ranks(2, lambda group: group.allreduce(np.ones(2, ["int32", "float32"][group.rank])), raising=True)
    assert all(error.code == Code.MISMATCH and "float32" in str(error) for error in errors)


@pytest.mark.parametrize("weight", [0, 1])
def test_an_average_of_different_counts_is_a_mismatch_whatever_the_weights(ranks, weight):
    errors = ranks(2, lambda group: group.average(np.ones(3 + group.rank), weight), raising=True)
    assert all(error.code == Code.MISMATCH and "1: rank 0 called average(3 x float64" in str(error) for error in errors)


@pytest.mark.parametrize("odd_ranks", [{3}, {4, 5, 6, 7}])
@pytest.mark.parametrize("odd_call", ["allreduce", "all_to_all"])
def test_calls_that_take_different_routes_between_hosts_are_a_mismatch(ranks, odd_ranks, odd_call):
    def work(group):
        if group.rank in odd_ranks:
            return getattr(group, odd_call)(np.ones(8000))
        return group.allreduce(np.ones(8))  # only this goes through hubs

    assert [error.code for error in ranks(8, work, hosts=8, raising=True)] == [Code.MISMATCH] * 8


@pytest.mark.parametrize("count", [4, 100_000])
def test_a_reducer_that_raises_on_one_rank_gives_no_rank_a_wrong_result(ranks, count):
    def work(group):
        assert set(group.allreduce(np.ones(count), lambda a, b: a + b if group.rank else 1 / 0)) == {3}
        group.barrier()

    assert all("division by zero" in str(error) for error in ranks(3, work, raising=True))


def test_booleans(ranks):
    def work(group):
        rank = group.rank
        assert group.broadcast(rank == 1, 1) is True and group.broadcast(np.bool_(rank), 0) is False
        assert (group.allreduce(rank > 0), group.allreduce(rank > 0, "and")) == (2, False)
        for op, expected in {"and": [0, 0, 0, 1], "or": [0, 1, 1, 1], "xor": [0, 1, 0, 1], "max": [0, 1, 1, 1]}.items():
            flags = np.arange(4) > rank
            assert group.allreduce(flags, op) is flags and flags.tolist() == list(map(bool, expected))
        assert group.broadcast(np.arange(3) == rank, 2).tolist() == [False, False, True]
        assert group.allgather(rank == 1).tolist() == [False, True, False]
        assert (group.allreduce(3 << rank, "bit_xor"), group.allreduce(rank + 2, "and")) == (9, 1)
        with pytest.raises(TypeError, match="op='or'"):
            group.allreduce(np.ones(2, bool))

    ranks(3, work, hosts=2)


class Frozen:
    """Like JAX's arrays, it gives only copies."""

    def __init__(self, content):
        self.content = np.array(content)

    def __array__(self, *_, **__):
        return self.content.copy()


class Column(Frozen):
    """Like a pandas Series."""

    def __setitem__(self, index, content):
        self.content[index] = content


def test_other_libraries_arrays_change_in_place_or_are_refused(ranks):
    def work(group):
        ours = [group.rank + 1.0] * 2
        for kind in lambda: typed_array("d", ours), lambda: (ctypes.c_double * 2)(*ours), lambda: Column(ours):
            for method, expected in (group.allreduce, 3), (group.broadcast, 1), (group.average, 1.5):
                method(values := kind())
                assert np.asarray(values).tolist() == [expected] * 2
        for method in group.allreduce, group.average, lambda values: group.broadcast(values, 1 - group.rank):
            with pytest.raises(ValueError, match="written into this Frozen"):
                method(Frozen(ours))
        assert group.average(np.full(2, 60000, np.float16), 5).tolist() == [60000] * 2

    ranks(2, work)
