"""Trains LightGBM on Fashion-MNIST, with one data set and one trainer for each host.

coordctl run -n 6 --input build/data/train.csv -- python client/examples/lightgbm_hosts.py build/data/test.csv
"""

import itertools
import sys
from collections.abc import Iterable
from typing import Any

import coordclient
import numpy as np

PARAMS = {"objective": "multiclass", "num_class": 10, "num_leaves": 15, "max_bin": 15, "learning_rate": 0.3}
PARAMS |= {"bin_construct_sample_cnt": 5000, "verbosity": -1}
ROUNDS = 8


def load(group: coordclient.Group, lines: Iterable[bytes]) -> tuple[int, coordclient.Rows]:
    """Adds lines of a label and pixels to a new data set. Gives their number, and the whole host's rows."""
    dataset, remaining, count = group.dataset(), iter(lines), 0
    while chunk := list(itertools.islice(remaining, 1000)):
        table = np.loadtxt(chunk, np.uint8, delimiter=",", ndmin=2)
        dataset.append(table[:, 1:].astype(np.float32), labels=table[:, 0])
        count += len(chunk)
    return count, dataset.finish()


def train(mains: coordclient.Group, rows: coordclient.Rows) -> Any:
    import lightgbm

    with coordclient.lightgbm.network(mains) as params:
        return lightgbm.train(PARAMS | params, coordclient.lightgbm.dataset(rows), ROUNDS)


with coordclient.join() as group:
    host = group.split(coordclient.HOST)
    count, training = load(group, group.reader())
    with open(sys.argv[1], "rb") as file:
        _, validation = load(group, file if host.elect("validation") == host.rank else [])
    is_main = host.elect("main", stand=count > 0) == host.rank
    print(f"rank {group.rank} loaded {count} of its host's {len(training)} rows", flush=True)

    trained = host.latch("trained")
    if (mains := group.split(0 if is_main else None)) is not None:
        trained.count_up()
        predicted = train(mains, training).predict(validation.matrix).argmax(axis=1)
        print(
            f"rank {group.rank} is one of {mains.size} trainers: accuracy {np.mean(predicted == validation.labels):.4f}"
        )
        trained.count_down()
    elif len(training):
        trained.wait(least=1)
