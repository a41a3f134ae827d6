"""The bfloat16 wire format, as a program chooses it. tests/unit/test_narrow.c has its arithmetic."""

from concurrent.futures import ThreadPoolExecutor

import coordclient
import numpy as np
import pytest
from coordclient import Code, Error
from harness import PATIENCE

COUNT = 4096  # the fewest float32 that are narrowed


def values(rank, count=COUNT):
    return np.random.default_rng(rank).uniform(1, 2, count).astype(np.float32)


def is_narrowed(result, exact):
    np.testing.assert_allclose(result, exact, rtol=3 / 240)
    return not np.allclose(result, exact, rtol=1e-6, atol=0)


def total(ranks, count=COUNT):
    return sum(values(rank, count).astype(float) for rank in ranks)


def test_every_kind_of_sum_is_narrowed_between_hosts_and_only_there(ranks, monkeypatch):
    monkeypatch.setenv("COORD_WIRE_FORMAT", "bfloat16")

    def work(group):
        rank = group.rank
        sums = group.allreduce(values(rank))
        assert is_narrowed(sums, total(range(4)))
        assert group.start_allreduce(values(rank)).wait().tobytes() == sums.tobytes()
        assert is_narrowed(group.reduce_scatter(values(rank)), np.split(total(range(4)), 4)[rank])
        mean = group.average(values(rank), 1001 + rank)
        assert not is_narrowed(mean, np.average([values(each) for each in range(4)], 0, np.arange(1001, 1005)))
        with group.split(rank // 2) as two_hosts, group.split(rank % 2) as one_host:
            assert is_narrowed(two_hosts.allreduce(values(rank)), total([rank, rank ^ 1]))
            assert not is_narrowed(one_host.allreduce(values(rank)), total([rank, rank ^ 2]))
        assert not is_narrowed(group.allreduce(values(rank, COUNT - 1)), total(range(4), COUNT - 1))
        assert not is_narrowed(group.allreduce(values(rank).astype(float)), total(range(4)))
        return sums.tobytes(), mean.tobytes()

    assert len({*ranks(4, work, hosts=2), *ranks(4, work, hosts=2)}) == 1


def test_a_model_that_is_averaged_keeps_its_small_updates(ranks, monkeypatch):
    monkeypatch.setenv("COORD_WIRE_FORMAT", "bfloat16")

    def work(group):
        weights = np.ones(COUNT, np.float32)
        for _ in range(200):
            weights += 1e-3
            group.average(weights)
        return weights

    np.testing.assert_allclose(ranks(2, work, hosts=2), 1.2, rtol=1e-4)


@pytest.mark.parametrize(
    "variable, option, narrows", [("", None, False), ("", "bfloat16", True), ("bfloat16", "float32", False)]
)
def test_the_option_comes_before_the_variable(daemon, monkeypatch, variable, option, narrows):
    monkeypatch.setenv("COORD_WIRE_FORMAT", variable)
    job = daemon.create(2)

    def worker(rank):
        options = dict(address=daemon.address, host=f"host{rank}", timeout=PATIENCE, join_timeout=PATIENCE)
        with coordclient.join(job, rank=rank, wire_format=option, **options) as group:
            return is_narrowed(group.allreduce(values(rank)), total([0, 1]))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(worker, [0, 1])) == [narrows] * 2


def test_a_mistyped_format_is_refused(daemon):
    with pytest.raises(
        Error, match='wire_format or COORD_WIRE_FORMAT must be float32 or bfloat16, not "bf16"'
    ) as caught:
        coordclient.join("trial", size=1, address=daemon.address, wire_format="bf16")
    assert caught.value.code == Code.ARGUMENT
