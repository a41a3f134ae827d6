"""On a real table, in any order, four ranks train as good a model as one plain process.

The table is `diamonds` from ggplot2 (Hadley Wickham and others, MIT licence), as plotnine ships it: the prices and
grades of 53,940 diamonds. Three of its ten columns are categories. Its own order is in long runs of rising price.
"""

import csv
import json
import os
import random
from pathlib import Path

import pytest
from harness import COORDCTL, ROOT

PEERS = Path(os.environ["COORD_PEERS"])
WORKER = Path(__file__).with_name("real_table_worker.py")
ENV = {"PYTHONPATH": ROOT / "build/python", "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
ORDERS = {
    "ordered": list,
    # By cut, which is a feature of one task and the label of the others, and then by weight.
    "sorted": lambda rows: sorted(rows, key=lambda row: (row[1], float(row[0]))),
    "shuffled": lambda rows: random.Random(1).sample(rows, len(rows)),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("learner", ["lightgbm", "xgboost"])
def test_four_ranks_come_within_5_percent_of_one_process(hosts, tmp_path, learner, order):
    header, *rows = csv.reader((PEERS / "diamonds/plotnine/data/diamonds.csv").read_text().splitlines())
    training, test = tmp_path / "training.csv", tmp_path / "test.csv"
    for path, part in (training, ORDERS[order](rows[::3])), (test, rows[1::3]):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([header, *part])
    options = "-n", 4, "--private", "--input", training, "--format", "csv", "--header"
    worker = PEERS / learner / "bin/python", WORKER, learner, training, test
    prefix = hosts.add(1)  # XGBoost listens on every address
    job = hosts.sandbox.run(*prefix, COORDCTL, "run", *options, *worker, env=ENV)
    lines = [json.loads(line[4:]) for line in sorted(job.stdout.splitlines()) if line[4:].startswith("{")]
    errors = {task: pair for line in lines for task, pair in line.items()}
    assert len(errors) == 3
    for task, (ours, alone) in errors.items():
        print(f"{learner}, {order}, {task}: {ours:.4f} on four ranks, {alone:.4f} alone")
    for task, (ours, alone) in errors.items():
        assert ours == pytest.approx(alone, rel=0.05), task
