"""A worker of `make bench-lightgbm`: trains in turns with `network` and with `train`, from arrays to the model."""

import time

import coordclient
import lightgbm
import numpy as np

ROWS, COLUMNS, TREES, PAIRS = 100_000, 28, 100, 16
PARAMS = {"num_threads": 1, "force_col_wise": True, "verbosity": -1}


def table(seed, count):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, COLUMNS))
    return rows, rows[:, 0] * rows[:, 1] + np.sin(rows[:, 2:8]).sum(axis=1) + random.normal(size=count) > 0


def with_network(params, valid):
    with coordclient.lightgbm.network(group) as added:
        valid_sets = [lightgbm.Dataset(*valid)] if valid else None
        return lightgbm.train(params | added, lightgbm.Dataset(*data), TREES, valid_sets)


def with_train(params, valid):
    return coordclient.lightgbm.train(group, params, *data, valid=valid, num_boost_round=TREES)


def measure(way, params, valid):
    group.barrier()
    start = time.perf_counter()
    assert way(PARAMS | params, valid).num_trees() == TREES
    return group.allreduce(time.perf_counter() - start, "max")


def measure_pair(number, params, valid):
    """Each way goes first in every other pair."""
    ways = (with_network, with_train) if number % 2 else (with_train, with_network)
    times = {way: measure(way, params, valid) for way in ways}
    return times[with_network], times[with_train]


with coordclient.join() as group:
    data, held_out = table([0, group.rank], ROWS // group.size), table([1, group.rank], ROWS // 5 // group.size)
    for name, *case in (
        ("no validation", {"objective": "binary"}, None),
        ("AUC in each round", {"objective": "binary", "metric": "auc"}, held_out),
    ):
        times = np.array([measure_pair(number, *case) for number in range(PAIRS)])
        low, ratio, high = np.percentile(times[:, 1] / times[:, 0], [25, 50, 75])
        plain, ours = np.median(times, axis=0) * 1000
        if group.rank == 0:
            print(
                f"{group.size} ranks, {name:17}: network {plain:4.0f} ms, train {ours:4.0f} ms,"
                f" ratio {ratio:.2f} (quartiles {low:.2f} to {high:.2f}; target under 1.10)"
            )
