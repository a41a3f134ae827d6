"""conda-forge's XGBoost trains through coordclient.xgboost.train. Its workers listen on every address, so each job runs
in a network namespace."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import COORDCTL, ROOT
from manual import example

PEERS = Path(os.environ["COORD_PEERS"])
PYTHON = PEERS / "xgboost/bin/python"
WORKER = Path(__file__).with_name("xgboost_worker.py")
ENV = {"PYTHONPATH": ROOT / "build/python", "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}


def run(hosts, *words, status=0):
    command = COORDCTL, "run", "-n", 4, "--private", *words
    return hosts.sandbox.run(*hosts.add(1), *command, env=ENV, status=status)


def results(job):
    """In rank order."""
    return [json.loads(line[4:]) for line in sorted(job.stdout.splitlines()) if "got rank" not in line]


def check_objectives(cases):
    assert len(cases) == 8
    for case, (reported, evaluated, alone) in cases.items():
        assert list(reported) == list(alone), case
        assert reported == pytest.approx(evaluated, rel=1e-5), case
        assert reported == pytest.approx(alone, rel=0.05), case


def check_forms(found):
    rounds, best, aucs = found["stopping"]
    assert rounds == best + 4 == len(aucs) < 99 and aucs[best] == max(aucs)
    assert found["stopped"] == 3
    assert found["fresh"] == dict.fromkeys(["own categories", "arrow"], pytest.approx([3, 2], abs=0.4))
    assert found["matrices"] == pytest.approx([11, 11], abs=1)


def check_mistakes(errors):
    expected = [
        "seed is 1 on rank 1, but 0 on rank 0",
        "max_depth is 3 on rank 2, but not set on rank 0",
        "num_boost_round is 6 on rank 2",
        "rank 2: label needs a value for each of the 900 rows",
        "rank 2: .*Label contains NaN",
        "rank 2's training data has label, weight, but rank 1's label",
        "rank 1: label names the column 'price', which the data lacks",
        "queries of the training data are scattered: 180 runs",
        "no rank has any validation data",
        "params must be a dict",
        "gblinear cannot be distributed",
        "cox cannot be distributed",
        "Unknown objective function: `reg:squared`",
        r"rank 2: XGBoost refuses the training labels, which run from . to 2: label must be in \(0, 1\)[^\n]*$",
        r"rank .: XGBoost refuses the training labels, .* to 2: .*\[0, num_class\)",
        "rank 2: XGBoost refuses the training labels, .*must be positive",
        "rank 2: XGBoost refuses the training labels, which run from 40 to 40",
        "rank 2: XGBoost refuses the validation labels, .* to 2",
        "3.4 or later is needed, not 3.2.0",
    ]
    for pattern, error in zip(expected, errors, strict=True):
        assert re.search(pattern, error), error


def test_sorted_rows_and_empty_ranks_give_one_model_and_mistakes_are_named(hosts):
    job = run(hosts, PYTHON, WORKER, "everything", status=1)
    assert re.search(r"failed: rank 3 .*no gradient", job.stderr.splitlines()[-1]), job.stderr
    ranks = results(job)
    assert [rank["forms"] for rank in ranks] == [ranks[0]["forms"]] * 4
    check_objectives(ranks[0]["objectives"])
    check_forms(ranks[0]["forms"])
    for rank in ranks:
        check_mistakes(rank["mistakes"])


def test_the_manuals_recipe_on_three_hosts(hosts, tmp_path):
    """The daemon's own host comes by the Unix socket, and so has only loopback to offer the tracker."""
    daemon = hosts.daemon()
    (tmp_path / "train.py").write_text(example("xgboost", "import io") + "print('rmse', booster.best_score)\n")
    options = "--input", PEERS / "diamonds/plotnine/data/diamonds.csv", "--format", "csv", "--header"
    command = (
        COORDCTL,
        "run",
        "--name",
        "train",
        "--size",
        3,
        "-n",
        1,
        *options,
        "env",
        "-C",
        tmp_path,
        PYTHON,
        "train.py",
    )
    places = [(daemon.prefix, daemon.socket), (hosts.add(1), daemon.address), (hosts.add(2), daemon.address)]
    runs = [hosts.sandbox.start(*prefix, *command, env=ENV | {"COORD_ADDRESS": address}) for prefix, address in places]
    assert [each.wait() for each in runs] == [0, 0, 0], runs[0].log
    (rmse,) = {next(line for line in iter(each.read_line, "") if "rmse" in line).split()[-1] for each in runs}
    assert float(rmse) < 600  # the prices' standard deviation is 3,989
    assert json.loads((tmp_path / "model.json").read_text())["learner"]["feature_types"].count("c") == 3


def test_a_frozen_worker_ends_the_wait_inside_xgboost(hosts, tmp_path):
    prefix = hosts.add(1)
    daemon = hosts.sandbox.daemon(prefix=prefix, heartbeat_interval=0.1, unresponsive_after=1, dead_after=2)
    env = ENV | {"COORD_ADDRESS": daemon.socket, "COORD_JOB": daemon.create(4, "--on-failure", "replace")}
    command = *prefix, PYTHON, WORKER, "struck", tmp_path / "marker", "SIGSTOP"
    workers = [hosts.sandbox.start(*command, env=env | {"COORD_RANK": rank}) for rank in range(4)]
    for worker in workers[:2] + workers[3:]:
        assert worker.wait() == 1, worker.log
        assert re.search(r"coordclient\S*Error: .*rank 2 ", worker.log), worker.log


def test_under_replace_a_program_that_recovers_trains_again(hosts, tmp_path):
    job = run(hosts, "--on-failure", "replace", PYTHON, WORKER, "recovering", tmp_path / "marker", "SIGKILL")
    assert results(job) == [8] * 4
    assert len(re.findall(r"^\[[013]\] .*rank 2 ", job.stderr, re.MULTILINE)) == 3, job.stderr
