"""Sync schedules among real workers with very uneven shares, and the trainer that uses one."""

import math
import random
import re

import pytest
from harness import BUILD, Code

AT_END, EVENLY, ROWS, SECONDS, WINDOWS = range(5)
SOFTMAX = BUILD / "examples/softmax"


def pace(sandbox, rule, amount, rows, stop=0):
    """For each rank: its syncs as (number, window, last, own rows, mean), and how the pass ended."""
    command = f'exec {BUILD}/tests/pacer {rule} {amount} {stop} "$@"'
    output = sandbox.ctl(
        "run", "-n", len(rows), "--private", "--", "sh", "-c", command, "sh", *rows, status=None
    ).stdout
    ranks = []
    for rank in range(len(rows)):
        syncs = [tuple(map(float, line.split())) for line in re.findall(rf"\[{rank}\] sync (.*)", output)]
        code, message = re.search(rf"\[{rank}\] end (\d+) (.*)", output).groups()
        ranks.append((syncs, int(code), message))
    return ranks


@pytest.mark.parametrize(
    ("rule", "amount", "count"), [(AT_END, 0, 1), (EVENLY, 7, 7), (ROWS, 100, 11), (SECONDS, 1e-9, 1001)]
)
def test_every_rank_syncs_as_often_and_every_row_is_weighed(sandbox, rule, amount, count):
    rows = [0, 1000, 3, 0, 251]
    ranks = pace(sandbox, rule, amount, rows)
    for (syncs, code, _), own in zip(ranks, rows, strict=True):
        assert code == Code.OK
        assert [(sync[0], sync[2]) for sync in syncs] == [(k, k == count) for k in range(1, count + 1)]
        assert sum(sync[3] for sync in syncs) == own
    for same in zip(*(syncs for syncs, _, _ in ranks), strict=True):
        total = sum(sync[3] for sync in same)
        for sync in same:
            if total:  # the ranks of weight 0 offered NaN
                assert sync[4] == pytest.approx(sum(r * other[3] for r, other in enumerate(same)) / total, rel=1e-5)
            else:
                assert math.isnan(sync[4])


@pytest.mark.parametrize(("rule", "count"), [(AT_END, 1), (EVENLY, 3), (ROWS, 1), (SECONDS, 1), (WINDOWS, 1)])
def test_a_pass_with_no_rows_at_all_still_ends_with_a_sync(sandbox, rule, count):
    assert [(len(syncs), code) for syncs, code, _ in pace(sandbox, rule, 3, [0, 0])] == [(count, Code.OK)] * 2


def test_ranks_may_lack_whole_windows(sandbox):
    ranks = pace(sandbox, WINDOWS, 0, [f"w-5,-5,9,{2**63 - 1}", 0, "w2,2,2", "w-5,3,9,9"])
    assert {tuple(sync[1] for sync in syncs[:-1]) for syncs, _, _ in ranks} == {(-5, 2, 3, 9)}
    own_rows = [[sync[3] for sync in syncs] for syncs, _, _ in ranks]
    assert own_rows == [[2, 0, 0, 1, 1], [0, 0, 0, 0, 0], [0, 3, 0, 0, 0], [1, 0, 1, 2, 0]]


def test_a_window_that_comes_again_gets_another_sync(sandbox):
    ranks = pace(sandbox, WINDOWS, 0, ["w1,2,1,5", "w2,5"])
    assert [[sync[1] for sync in syncs[:-1]] for syncs, _, _ in ranks] == [[1, 2, 1]] * 2


def test_one_rank_stops_all_after_the_same_sync(sandbox):
    ranks = pace(sandbox, ROWS, 10, [500, 35, 0], stop=4)
    assert [(len(syncs), code) for syncs, code, _ in ranks] == [(4, Code.END)] * 3


def test_an_error_in_one_sync_function_fails_all_by_name(sandbox):
    for _, code, message in pace(sandbox, ROWS, 10, [500, 35, 0], stop=-2):
        assert code == Code.INPUT and "the sync function of rank 2 failed" in message


def test_ranks_that_disagree_on_the_schedule_are_told(sandbox):
    for syncs, code, message in pace(sandbox, EVENLY, "$((3 + COORD_RANK))", [10, 10]):
        assert (syncs, code) == ([], Code.MISMATCH) and "amounts from 3 to 4" in message


def images(path, count):
    """Rows that can be learnt: class c lights the c-th tenth of the pixels."""
    draw = random.Random(1).randrange
    rows = [[n % 10] + [draw(100) + 150 * (i // 78 == n % 10) for i in range(784)] for n in range(count)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def test_the_trainer_finishes_with_3_rows_on_8_workers(sandbox, tmp_path):
    data = images(tmp_path / "three.csv", 3)
    output = sandbox.ctl("run", "-n", 8, "--private", "--input", data, "--", SOFTMAX, data).stdout
    assert output.count(": 3 rows, 8 workers") == 5 and output.endswith("accuracy 1.000\n")


def test_the_trainer_names_a_bad_row(sandbox, tmp_path):
    data = images(tmp_path / "bad.csv", 9)
    data.write_text(data.read_text().replace("\n7,", "\nseven,"))
    errors = sandbox.ctl("run", "-n", 3, "--private", "--input", data, "--", SOFTMAX, data, status=1).stderr
    assert f"{data}:8: expected a label" in errors.splitlines()[-1]
