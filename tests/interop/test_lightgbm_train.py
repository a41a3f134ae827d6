"""coordclient.lightgbm.train gives one process's model, or an error, however the rows lie."""

import random
import re
from pathlib import Path

import pytest
from test_lightgbm import ENV, PYTHON

WORKER = Path(__file__).with_name("lightgbm_train_worker.py")


@pytest.mark.parametrize(
    "cases",
    [
        ("same_trees", "same_error", "frames", "digests", "functions"),
        ("metrics", "early_stopping", "ranking", "refusals", "network_reports"),
    ],
    ids=["models", "metrics and errors"],
)
def test_against_one_process(daemon, cases):
    output = daemon.ctl("run", "-n", 4, "--", PYTHON, WORKER, *cases, env=ENV).stdout
    assert sorted(re.findall(r"passed (\w+)", output)) == sorted(cases * 4)


@pytest.fixture
def run(daemon, tmp_path):
    draw = random.Random(1).random
    rows = sorted((draw(), draw(), draw()) for _ in range(1500))
    (tmp_path / "rows.csv").write_text("".join(f"{a * b + c:.3f},{a:.3f},{b:.3f},{c:.3f}\n" for a, b, c in rows))

    def run(size, *options, deaths=(), patience=150, **checks):
        command = "--input", tmp_path / "rows.csv", *options, "--", PYTHON, WORKER, "interrupted", tmp_path, *deaths
        return daemon.ctl("run", "-n", size, *command, env=ENV | {"PATIENCE": patience}, **checks)

    return run


def models(finished):
    """Each rank's model, and the first round that its process trained."""
    return re.findall(r"model (.*) from round (\w+)", finished.stdout)


def test_a_replacement_goes_on_from_the_last_commit(run):
    (expected, _), _ = models(run(2))
    (first, start), (second, later_start) = sorted(models(run(2, "--on-failure", "replace", deaths=["0:100"])))
    assert first == second == expected
    assert start == "0" and 0 < int(later_start) <= 100


def test_a_checkpoint_needs_the_same_training_and_shrinking_is_refused(run, tmp_path):
    options = "--checkpoint-dir", tmp_path / "checkpoints", "--checkpoint-interval", 0.001, "--on-failure", "shrink"
    assert "went from 2 to 1 ranks" in run(2, *options, deaths=["1:100"], status=1).stderr
    # Each rank validates on its own first rows, so a job of another size has other data.
    assert "cannot go on, since the data is 1500 rows with" in run(1, *options, status=1).stderr
    assert re.search(r"early_stopping\(1, .* now, but .*\(150, ", run(2, *options, patience=1, status=1).stderr)
    resumed = run(2, *options)
    (first, start), (second, _) = models(resumed)
    assert first == second and 0 < int(start) <= 100
    assert resumed.stderr.count(f"resuming after round {start} ") == 1
    # A finished run leaves nothing to resume from.
    anew = run(2, *options, patience=1)
    assert models(anew) == models(run(2, patience=1)) and models(anew)[0][0] != first
    assert "resuming" not in anew.stderr


def test_a_replacement_after_the_last_round_gets_the_model_without_training(run, tmp_path):
    options = "--on-failure", "replace", "--checkpoint-dir", tmp_path / "checkpoints", "--checkpoint-interval", 0.001
    finished = run(2, *options, deaths=["1:end"], patience=1)
    (first, start), (second, _) = models(finished)
    assert first == second and start == "none" and "resuming" not in finished.stderr
