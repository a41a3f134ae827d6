"""A worker of `make bench-lightgbm`: trains in turns over LightGBM's own sockets and over our hooks.

Time in communication is the mean over the ranks, and includes waiting for a slower one. For the sockets it is
LightGBM's own count, which leaves out adding up the histograms. For the hooks it is all the time inside them, with the
adding up and the cost of this stopwatch.
"""

import ctypes
import os
import re
import sys
import time
from contextlib import contextmanager
from ctypes import c_int, c_void_p

import coordclient
import lightgbm
import numpy as np
from coordclient._library import check, lib
from lightgbm.basic import _LIB

ROWS, COLUMNS, TREES, PAIRS = 100_000, 28, 20, 9
PARAMS = {"objective": "binary", "num_threads": 1, "tree_learner": "data", "pre_partition": True}
PARAMS |= {"force_col_wise": True, "verbosity": 1}
SCATTER = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p)
GATHER = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int)


class Log(list):
    info = warning = list.append


@contextmanager
def sockets(group, turn, spent):
    ports = [20000 + 10 * turn + rank for rank in range(group.size)]
    machines = ",".join(f"127.0.0.1:{port}" for port in ports)
    assert not _LIB.LGBM_NetworkInit(machines.encode(), ports[group.rank], 1, group.size)
    yield
    _LIB.LGBM_NetworkFree()
    spent.append(float(re.findall(r"Finished linking network in ([\d.]+) seconds", "".join(log))[-1]))


@contextmanager
def hooks(group, turn, spent):
    def timed(kind, address):
        hook = kind(address)

        def call(*arguments):
            start = time.perf_counter()
            hook(*arguments)
            spent.append(time.perf_counter() - start)

        kept.append(kind(call))
        return kept[-1]

    @ctypes.CFUNCTYPE(c_int, c_int, c_int, c_void_p, c_void_p)
    def init(machines, rank, scatter, gather):
        return _LIB.LGBM_NetworkInitWithFunctions(machines, rank, timed(SCATTER, scatter), timed(GATHER, gather))

    kept = []
    check(lib.coord_lightgbm_attach(group._handle.pointer, init, _LIB.LGBM_NetworkFree))
    yield
    check(lib.coord_lightgbm_detach())


def measure(group, network, turn, dataset):
    spent = []
    with network(group, turn, spent):
        group.barrier()
        start = time.perf_counter()
        booster = lightgbm.train(params, dataset, TREES)
        elapsed = time.perf_counter() - start
    assert booster.num_trees() == TREES
    return group.allreduce(sum(spent)) / group.size, group.allreduce(elapsed, "max")


lightgbm.register_logger(log := Log())
sys.stdout = open(os.dup(1), "w")
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # its listening thread logs past the logger
with coordclient.join() as group:
    random = np.random.default_rng(group.rank)
    rows = random.normal(size=(ROWS // group.size, COLUMNS))
    labels = rows[:, 0] * rows[:, 1] + np.sin(rows[:, 2:8]).sum(axis=1) + random.normal(size=len(rows)) > 0
    with coordclient.lightgbm.network(group) as params:
        params |= PARAMS
        dataset = lightgbm.Dataset(rows, labels, params=params)
        lightgbm.train(params, dataset, 2)
    times = np.array([[measure(group, way, turn, dataset) for way in (sockets, hooks)] for turn in range(PAIRS)])
    for column, what in enumerate(("communication", "training") if group.rank == 0 else ()):
        theirs, ours = times[:, :, column].T * 1000
        low, ratio, high = np.percentile(theirs / ours, [25, 50, 75])
        print(
            f"{group.size} ranks, {os.environ['COORD_TRANSPORT']:4} {what:13}: sockets {np.median(theirs):4.0f} ms,"
            f" hooks {np.median(ours):4.0f} ms, ratio {ratio:.2f} (quartiles {low:.2f} to {high:.2f})"
        )
