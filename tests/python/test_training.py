"""Input, schedules, recovery, shared state, rounds and the host's data set."""

import gc
import json
import re

import coordclient
import numpy as np
import pytest
from coordclient import Code, Error
from harness import ROOT

MANUAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


def test_reader(ranks, tmp_path):
    path = tmp_path / "é.csv"
    records = [b"%d,\0\xff" % number for number in range(100)]
    path.write_bytes(b"\r\n".join([b"a,b", *records]))

    def work(group):
        with group.reader() as reader:
            first = next(reader)
            assert reader.origin()[::2] == (str(path), records.index(first) + 2)
            ours = [first, *reader]
            reader.rewind()
            assert (list(reader), list(reader), reader.header) == (ours, [], b"a,b")
            assert {each.path for each in reader.ranges()} == {str(path)}
        assert [record for split in range(group.split_count) for record in group.reader(split)] == ours
        return ours

    assert sum(ranks(3, work, "--input", path, "--header", "--tasks", 2), []) == records


@pytest.mark.parametrize(
    "rule, count",
    [({}, 1), ({"syncs": 5}, 5), ({"every_rows": 6}, 4), ({"every_seconds": 1e6}, 1), ({"windows": True}, 2)],
)
def test_schedules(ranks, rule, count):
    def work(group):
        rows, seen = 10 * group.rank, []
        options = {**rule, "rows": rows} if "syncs" in rule else rule
        with group.schedule(lambda sync: seen.append((group.allreduce(sync.rows), sync.last)), **options) as schedule:
            for row in range(rows):
                assert schedule.window(row // 10) and schedule.row()
        assert not schedule.stopped
        return seen

    for seen in ranks(3, work):
        assert sum(rows for rows, _ in seen) == 30
        assert [last for _, last in seen] == [False] * (count - 1) + [True]


def test_an_early_stop(ranks):
    def work(group):
        with group.schedule(lambda sync: group.rank == 0 and sync.number == 3, every_rows=2) as schedule:
            rows = next((row for row in range(100 * group.rank) if not schedule.row()), None)
        return rows, schedule.stopped

    assert ranks(2, work) == [(None, True), (5, True)]


@pytest.mark.parametrize("where", ["sync", "block"])
def test_an_exception_fails_the_pass(ranks, where):
    def work(group):
        def risk(place):
            if (group.rank, place) == (1, where):
                raise KeyError("diverged")

        with group.schedule(lambda sync: risk("sync")):
            risk("block")

    theirs, ours = ranks(2, work, raising=True)
    assert isinstance(ours, KeyError) and "rank 1" in str(theirs) and "diverged" in str(theirs)


def test_a_job_shrinks_in_mid_pass(daemon, script, tmp_path):
    """The manual's program, with a death at the third sync."""
    death = "\n        if (group.size, group.rank, at.number) == (3, 1, 3): os._exit(9)"
    program = "import os\n" + MANUAL[2].replace("global ours", "global ours" + death)
    (tmp_path / "rows").write_text("\n".join(map(str, range(1000))))
    job = daemon.create(3, "--input", tmp_path / "rows", "--on-failure", "shrink")
    workers = [script(job, rank, program) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0, 9, 0]
    assert [worker.read_line() for worker in workers[::2]] == ["499500"] * 2


def test_the_manuals_step_for_each_batch_outlives_a_worker(daemon, script, tmp_path):
    death = "if (group.size, group.rank, state[1], at.number) == (3, 1, 1, 14): os._exit(9)\n        "
    program = "import os\n" + MANUAL[3].replace("gradient, rows =", death + "gradient, rows =")
    (tmp_path / "rows").write_text("".join(f"{row / 2000},{3 * row / 2000}\n" for row in range(2000)))
    job = daemon.create(3, "--input", tmp_path / "rows", "--shuffle", 1, "--on-failure", "shrink")
    workers = [script(job, rank, program) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0, 9, 0], workers[0].log
    assert [worker.read_line() for worker in workers[::2]] == ["slope 3.00 from 6000 rows"] * 2


def test_the_manuals_other_programs(daemon, script, tmp_path):
    (tmp_path / "rows").write_text("5\n30\n7\n")
    for program, expected in (MANUAL[0], "rank 0 of 2: 42"), (MANUAL[1], "1 2.0"), (MANUAL[4], "30"):
        job = daemon.create(2, "--input", tmp_path / "rows")
        assert [script(job, rank, program) for rank in range(2)][0].read_line() == expected


def test_state_of_any_size(ranks):
    def work(group):
        assert group.recover(b"from %d" % group.rank) == b"from 0"
        with pytest.raises(TypeError, match="serialise"):
            group.commit(np.array([None]))
        group.commit(memoryview(b"a.b.c.")[::2])
        try:
            group.barrier()
            if group.rank:
                group.barrier()
        except Error as error:
            assert error.code == Code.ROLLBACK
        return group.recover()

    assert ranks(2, work) == [b"abc"] * 2


def test_shared_state(ranks):
    def work(group):
        value, winner = group.set_once("sparse", b"%d" % group.rank if group.rank else None)
        assert value == b"%d" % winner and winner > 0
        assert group.elect("nobody", False) is None
        with group.split(coordclient.HOST) as host:
            assert host.elect("main", host.rank == host.size - 1) == host.size - 1
        latch = group.latch("loaded")
        latch.count_up(2)
        words = group.dense_ids("words", ["é", "", f"w{group.rank}", "é".encode()])
        numbers = group.dense_ids("numbers", np.array([7, 0, 2**40, 0, 7], ">u8")[::2])
        assert group.dense_ids("words", []).size == 0
        latch.count_down(2)
        latch.wait(least=6)
        assert (group.id_count("words"), group.id_count("numbers")) == (5, 2)
        assert group.dense_ids("words", np.array(["é"]))[0] == words[0] == words[3]
        for bad in "word", [1, "a"], [1.5], np.ones(2), np.array([2**63], "u8"), np.ones((2, 2), int):
            with pytest.raises((TypeError, ValueError), match="keys must"):
                group.dense_ids("bad", bad)
        return winner, words[:2].tolist(), numbers.tolist()

    first, *others = ranks(3, work, hosts=2)
    assert others == [first] * 2


class Doubler(coordclient.Conductor):
    def init(self):
        self.total = 1

    def next(self, round):
        return np.array([self.total])

    def consume(self, round, results):
        self.total = sum(int(result) for result in results if result is not None)

    def stop(self):
        return self.total > 20

    def vote(self):
        return b"%d" % self.total

    def save(self):
        return json.dumps(self.total).encode()

    def load(self, state):
        self.total = json.loads(state)


def test_rounds(ranks):
    def echo(round, working_set):
        return b"%d" % np.frombuffer(working_set, int)[0]

    def work(group):
        roles = (None, Doubler()) if group.rank == 0 else (echo, None)
        return group.rounds(*roles), group.rounds(echo, Doubler(), name="capped", max_rounds=2)

    assert ranks(3, work) == [(b"32", b"9")] * 3
    errors = ranks(2, lambda group: group.rounds(echo if group.rank else lambda *_: 1 / 0, Doubler()), raising=True)
    assert isinstance(errors[0], ZeroDivisionError) and "division by zero" in str(errors[1])


def test_a_peers_failure_inside_the_work_function_is_survived(ranks):
    def work(group):
        def count(round, working_set):
            if group.size == 2 and group.rank == 1:
                group.latch("working").wait(least=1)
                raise KeyError("broken")
            if group.size == 2:
                group.latch("working").count_up()
                group.latch("working").count_down()
                group.latch("never").wait(least=1)
            return b"21"

        group.recover()
        with pytest.raises(Error, match="broken"):
            group.rounds(count, Doubler())
        group.recover()
        return group.rounds(count, Doubler())

    answer, error = ranks(2, work, "--on-failure", "shrink", raising=True)
    assert answer == b"21" and isinstance(error, KeyError)


def test_a_workers_own_error_inside_the_work_function_aborts_it(ranks):
    def work(group):
        return group.rounds(lambda *_: group.latch("owed").count_down() if group.rank else b"1", Doubler())

    theirs, ours = ranks(2, work, raising=True)
    assert (theirs.code, ours.code) == (Code.ABORTED, Code.ARGUMENT) and str(ours) in str(theirs)


def test_dense_rows_outlive_everything_else(ranks):
    def work(group):
        dataset = group.dataset()
        dataset.append([], [])
        for chunk in range(group.rank):
            rows = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3) + 10 * group.rank)
            dataset.append(rows, labels=[chunk, True], groups=np.array([5, 6], "u1"))
        return dataset.finish()

    empty, *_, rows = ranks(3, work, hosts=3)
    gc.collect()
    assert (empty.matrix.shape, empty.labels.shape, empty.weights) == ((0, 3), (0,), None)
    matrix, labels = rows.matrix, rows.labels
    assert rows.groups.tolist() == [5, 6, 5, 6]
    del rows
    gc.collect()
    assert matrix.tolist() == [[20, 21, 22], [23, 24, 25]] * 2 and labels.tolist() == [0, 1, 1, 1]
    with pytest.raises(ValueError):
        matrix.setflags(write=True)


def test_rows_of_different_types_are_named(ranks):
    def work(group):
        dataset = group.dataset()
        dataset.append([[1.5 if group.rank else 1]], [0])
        dataset.finish()

    for error in ranks(2, work, raising=True):
        assert re.search(r"rank 0 .*\(int64 values, labels\), but rank 1 .*\(float64 values, labels\)", str(error))


def test_sparse_rows_and_bad_ones(ranks):
    def work(group):
        dataset = group.dataset()
        dataset.append_csr([9.0, 1.0, 2.0], [0, 0, 3 + group.rank], [1, 1, 3], 4 + group.rank, weights=[1, 2])
        for message, call in {
            "at most 1": lambda: dataset.append_csr([1.0], [0], [0, 2], 4),
            "must fit in int32": lambda: dataset.append_csr([1.0], [2**32], [0, 1], 4),
            "column 4, but 4 columns": lambda: dataset.append_csr([1.0], [4], [0, 1], 4),
            "two dimensions": lambda: dataset.append([1.0, 2.0]),
            "each of 1 rows": lambda: dataset.append([[1.0]], [1, 2]),
            "must be integers": lambda: dataset.append([[1.0]], groups=["q"]),
            "cannot append dense rows": lambda: dataset.append([[1.0]]),
        }.items():
            with pytest.raises((TypeError, ValueError, Error), match=message):
                call()
        rows = dataset.finish()
        return rows.shape, *(array.tolist() for array in (rows.offsets, rows.indices, rows.values, rows.weights))

    assert ranks(2, work) == [((4, 5), [0, 0, 2, 2, 4], [0, 3, 0, 4], [1, 2, 1, 2], [1, 2, 1, 2])] * 2
