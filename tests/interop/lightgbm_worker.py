"""The workers of test_lightgbm.py. The first argument names a function here; rank 0 prints its result as JSON."""

import hashlib
import itertools
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int, c_void_p
from functools import partial

import coordclient
import lightgbm
import numpy as np
import scipy.sparse
from coordclient.lightgbm import dataset, network
from lightgbm.basic import _LIB

BASE = {"objective": "regression", "num_threads": 1, "verbosity": -1, "deterministic": True, "force_col_wise": True}
CASES = {
    "data": {},
    "voting": {"tree_learner": "voting", "top_k": 3},
    "quantized": {"use_quantized_grad": True},
    "quantized in 32 bits": {"use_quantized_grad": True, "num_grad_quant_bins": 16},
    "empty blocks": {"columns": 1},
    "voting with empty blocks": {"tree_learner": "voting", "top_k": 1, "columns": 2},
    "quantized with empty blocks": {"use_quantized_grad": True, "columns": 1},
    "one buffer for input and output": {"max_cat_threshold": 600},
    "splits larger than a unit": {"max_cat_threshold": 2000},
}


def table(seed, count=2000, columns=8):
    """Each rank's rows lie in a region of their own, so that a model trained by one rank is a poor one."""
    random = np.random.default_rng(seed or 0)
    rows = random.normal(size=(count, columns)).astype(np.float32)
    rows[:, 0] += random.integers(0, 2, count) * 3 if seed is None else seed % 2 * 3
    return rows, 3 * np.sin(rows[:, 0]) + rows[:, 1:4].sum(axis=1) + random.normal(size=count) / 10


def digest(booster):
    return hashlib.sha256(booster.model_to_string().partition("end of trees")[0].encode()).digest()


def alike(group, booster):
    """By predictions: under voting the models' texts differ between ranks, over LightGBM's own sockets too."""
    predictions = group.allgather(booster.predict(table(None, columns=booster.num_feature())[0]))
    return bool((predictions == predictions[0]).all())


def compare(group):
    results = {}
    for turn, (name, case) in enumerate(CASES.items()):
        settings = BASE | case
        columns, learner = settings.pop("columns", 8), settings.pop("tree_learner", "data")
        rows, labels = table(group.rank + 1, 2000 + 100 * group.rank, columns)
        with network(group, learner) as params:
            ours = lightgbm.train(settings | params, lightgbm.Dataset(rows, labels), 8)
        ports = [20000 + 10 * turn + rank for rank in range(group.size)]
        params |= {"machines": [f"127.0.0.1:{port}" for port in ports], "local_listen_port": ports[group.rank]}
        # With no categories it should change nothing, yet on 2 ranks a large one changes the sockets' trees.
        settings.pop("max_cat_threshold", None)
        theirs = lightgbm.train(settings | params, lightgbm.Dataset(rows, labels), 8)
        theirs.free_network()
        alone = lightgbm.train(settings, lightgbm.Dataset(rows, labels), 8)
        rows, labels = table(None, columns=columns)
        errors = [np.mean((booster.predict(rows) - labels) ** 2) for booster in (ours, theirs, alone)]
        identical = bool(group.allreduce(int(digest(ours) == digest(theirs)), "min"))
        results[name] = {"alike": alike(group, ours), "identical": identical, "errors": errors}
    return results


def traps(group):
    """Ways to train a separate model on each rank."""

    def early(params):
        lightgbm.train(BASE | params, constructed, 2)

    def elsewhere(params):
        thread = threading.Thread(target=lightgbm.train, args=(BASE | params, lightgbm.Dataset(*data), 2))
        thread.start()
        thread.join()

    def forgetful(params):
        lightgbm.train(BASE, lightgbm.Dataset(*data), 2)

    def misspelt(params):
        lightgbm.train(BASE | params | {"objective": "regresion"}, lightgbm.Dataset(*data), 2)

    data = table(group.rank + 1)
    constructed = lightgbm.Dataset(*data, params=BASE).construct()
    results = {}
    for trap in early, elsewhere, forgetful, misspelt:
        try:
            with network(group) as params:
                trap(params)
        except (coordclient.Error, lightgbm.basic.LightGBMError) as error:
            results[trap.__name__] = str(error)
    kept = lightgbm.Dataset(*data, params=BASE, free_raw_data=False).construct()
    with network(group) as params:
        results["rebuilt"] = alike(group, lightgbm.train(BASE | params, kept, 2))
    return results


def ranking(group):
    """Sparse rows with string query ids. With "scattered", a query's rows are dealt out over its host's workers."""

    def queries(seed, count):
        random = np.random.default_rng(seed)
        rows = random.random((count * 10, 6)) * (random.random((count * 10, 6)) < 0.6)
        # Between queries the last column goes with the label, but within one it says nothing.
        rows[:, 5] = np.repeat(random.integers(0, 4, count), 10)
        return rows, np.floor(3 * rows[:, 0]) + rows[:, 5], np.repeat([f"q{seed}-é{i}" for i in range(count)], 10)

    host, results = group.split(coordclient.HOST), {}
    rows, labels, names = queries(group.rank // host.size, 90)
    mains = group.split(0 if host.elect("main") == host.rank else None)
    for name, ours in (
        ("adjacent", slice(host.rank * 455, (host.rank + 1) * 455)),
        ("scattered", slice(host.rank, None, 2)),
    ):
        shared = group.dataset()
        shared.append(scipy.sparse.coo_matrix(rows[ours]), labels[ours], groups=group.dense_ids("queries", names[ours]))
        whole = shared.finish()
        assert np.shares_memory(whole.matrix.data, whole.values)
        if mains:
            with network(mains) as params:
                data = dataset(whole)
                booster = lightgbm.train(BASE | params | {"objective": "lambdarank"}, data, 20)
            assert alike(mains, booster) and data.get_group().tolist() == [10] * 90
            test_rows, test_labels, _ = queries(99, 100)
            relevance = test_labels.reshape(-1, 10)
            first = relevance[np.arange(100), booster.predict(test_rows).reshape(-1, 10).argmax(axis=1)]
            results[name] = np.mean(first == relevance.max(axis=1))
    best = [group.allreduce(float(results.get(name, 0)), "max") for name in ("adjacent", "scattered")]
    return {"queries": group.id_count("queries"), "best first": best}


def from_csv(group):
    """What client/examples/lightgbm_train.c does, with a host for each worker."""
    numbers = np.loadtxt(list(group.reader()), np.float32, delimiter=",")
    with network(group) as params:
        booster = lightgbm.train(BASE | params, lightgbm.Dataset(numbers[:, 1:], numbers[:, 0]), 10)
    return booster.model_to_string()


def endless(group):
    host = group.split(coordclient.HOST)
    shared = group.dataset()
    shared.append(*table(group.rank + 1))
    rows, mains = shared.finish(), group.split(None if host.rank else 0)

    def announce(env):
        if env.iteration == 1:
            report("busy")

    try:
        if mains:
            host.latch("trained").count_up()
            with network(mains) as params:
                lightgbm.train(BASE | params | {"learning_rate": 1e-4}, dataset(rows), 10**6, callbacks=[announce])
        else:
            report("busy")
            host.latch("trained").wait(1)
    except coordclient.Error as error:
        report(time.monotonic(), error)
        raise


def fail_at_every_call():
    """Two threads train, and rank 1 aborts in its first collective, then in its second, and so on to the last."""
    real_init, local = _LIB.LGBM_NetworkInitWithFunctions, threading.local()
    gather_type = CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int)
    scatter_type = CFUNCTYPE(None, c_void_p, c_int, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p)

    def count(kind, *arguments):
        local.left -= 1
        if local.left == 0 and local.group.rank == 1:
            local.group.abort("enough")
        kind(local.hooks[kind])(*arguments)

    counting = [kind(partial(count, kind)) for kind in (scatter_type, gather_type)]

    @CFUNCTYPE(c_int, c_int, c_int, c_void_p, c_void_p)
    def init(machines, rank, scatter, gather):
        local.hooks = {scatter_type: scatter, gather_type: gather}
        return real_init(machines, rank, *counting)

    def work(rank, case, calls):
        settings = BASE | {"num_leaves": 4} | CASES[case]
        late = []
        rows, labels = table(rank + 1, 300)
        rows[:, 7] = np.abs(labels).round()
        try:
            with coordclient.join(f"{case} {calls}", size=2, rank=rank) as local.group:
                local.left = calls
                with network(local.group, settings.get("tree_learner", "data")) as params:
                    data = lightgbm.Dataset(rows, labels, categorical_feature=[7])
                    lightgbm.train(settings | params, data, 2, callbacks=[lambda _: late.append(local.left <= 0)])
        except coordclient.Error as error:
            assert sum(late) <= 1, "LightGBM trained on past the round that failed"
            return str(error)
        assert local.left > 0, "a failed collective yielded a model"

    _LIB.LGBM_NetworkInitWithFunctions = init
    results = {}
    with ThreadPoolExecutor(2) as pool:
        for case in "data", "voting", "quantized", "one buffer for input and output":
            attempts = (list(pool.map(work, (0, 1), [case] * 2, [calls] * 2)) for calls in itertools.count(1))
            results[case] = list(itertools.takewhile(any, attempts))
    return results


report = partial(print, file=open(os.dup(1), "w"), flush=True)
os.dup2(2, 1)  # LightGBM's log
if sys.argv[1] == "fail_at_every_call":
    report(json.dumps(fail_at_every_call()))
else:
    with coordclient.join() as group:
        result = globals()[sys.argv[1]](group)
        if group.rank == 0:
            report(json.dumps(result))
