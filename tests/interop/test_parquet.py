"""Parquet tables that pyarrow wrote, read by Python workers. pyarrow is only in the peers' Python, so all that needs it
is the text of a program."""

import json
import subprocess
import sys
import textwrap

import pytest
from harness import ROOT
from manual import example
from object_store import PYTHON, ObjectStore

IMPORTS = "import json, os, coordclient, numpy as np, pyarrow as pa, pyarrow.parquet as pq\n"
PACKAGE = {"PYTHONPATH": str(ROOT / "build/python"), "OPENBLAS_NUM_THREADS": "1"}
WRITE = """
def write(path, columns, **options):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
"""
ROWS = 60_000
# Small row groups and a large one, in partitions, with the files that Spark leaves beside them.
TABLE = """
for part, (begin, end, group) in enumerate([(0, 20_000, 500), (20_000, 20_001, 1), (20_001, 45_000, 333),
                                            (45_000, 60_000, 10**6), (0, 0, 1)]):
    ids = np.arange(begin, end)
    columns = {"id": ids, "name": pa.array([f"row {n}" for n in ids], pa.string()), "price": ids / 4}
    write(f"sales/day={part % 2}/part {part}.parquet", columns, row_group_size=group)
for name in "_SUCCESS", "day=0/empty.parquet":
    open(f"sales/{name}", "w").close()
"""
# Counts how often each row was used. Rank 1 of 3 is killed after its third commit.
COUNTING = """
def use(batch):
    ids = batch["id"].to_numpy()
    assert batch["name"].to_pylist() == [f"row {n}" for n in ids]
    assert batch["day"].to_pylist() == [int(n == 20_000 or n >= 45_000) for n in ids]
    np.add.at(ours, ids, 1)

def sync(at):
    global commits
    state[:-1] += group.allreduce(ours)
    state[-1], ours[:] = at.last, 0
    group.commit(state)
    commits += 1
    if (group.size, group.rank, commits) == (3, 1, 3):
        os.kill(os.getpid(), 9)
    if commits == int(os.environ.get("STOP_AT", 0)):
        raise RuntimeError("stopped")

with coordclient.join() as group, group.reader() as reader:
    state, ours, commits = np.zeros(60_001, np.int32), np.zeros(60_000, np.int32), 0
    group.recover_into(state)
    resumed = int(state.sum())
    while not state[-1]:
        try:
            with group.schedule(sync, every_rows=2000) as schedule:
LOOP
        except coordclient.Error as error:
            if error.code in (coordclient.Code.ARGUMENT, coordclient.Code.INPUT):
                raise
            ours[:] = 0
            group.recover_into(state)
    print(json.dumps({"once": int((state[:-1] == 1).sum()), "resumed": resumed}))
"""
PLAIN = "for batch in reader.batches(701):\n use(batch); schedule.rows(len(batch))"
PREPARED = "for batch in reader.batches(701, prepare=lambda batch: batch):\n use(batch); schedule.rows(len(batch))"
AHEAD = "for batch in list(reader.batches(701)):\n use(batch); reader.consumed(batch); schedule.rows(len(batch))"
# A row counts eight times on the other ranks, so rank 0 reads more from one commit to the next.
UNEVEN = "for batch in reader.batches(100):\n use(batch); schedule.rows(len(batch) * (8 if group.rank else 1))"
SHUFFLE = ["--shuffle", 7, "--shuffle-window", "256K"]


def make(directory, program):
    subprocess.run([PYTHON, "-c", IMPORTS + WRITE + textwrap.dedent(program)], cwd=directory, env=PACKAGE, check=True)


def counting(loop):
    return COUNTING.replace("LOOP", textwrap.indent(loop, " " * 16))


def start(daemon, size, path, program, *options, env=None):
    job = daemon.create(size, "--format", "parquet", "--input", path, *options)
    variables = {**PACKAGE, **(env or {}), "COORD_ADDRESS": daemon.address, "COORD_JOB": job}
    return job, [
        daemon.sandbox.start(PYTHON, "-uc", IMPORTS + program, env={**variables, "COORD_RANK": rank})
        for rank in range(size)
    ]


def results(workers):
    lines = [worker.read_line() for worker in workers]
    assert [worker.wait() for worker in workers] == [0] * len(workers), workers[0].log
    return [json.loads(line) for line in lines]


def reading(body):
    return "with coordclient.join() as group, group.reader() as reader:\n" + textwrap.indent(textwrap.dedent(body), " ")


def read(daemon, path, body, *options, size=1, env=None):
    return results(start(daemon, size, path, reading(body), *options, env=env)[1])


def failure(daemon, path, program, *options, env=None):
    (worker,) = start(daemon, 1, path, program, *options, env=env)[1]
    assert worker.wait() == 1
    return worker.log.splitlines()[-1]


def assert_exact_after_a_death(workers):
    assert workers[1].wait() == -9, workers[1].log
    assert [found["once"] for found in results(workers[::2])] == [ROWS] * 2


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    make(directory, TABLE)
    return directory / "sales"


def test_the_manuals_example(daemon, sales):
    """It does not import pyarrow itself, so the listing's thread is the first to need it."""
    run = ["run", "-n", 2, "--format", "parquet", "--input", sales, "--", PYTHON, "-c"]
    output = daemon.ctl(*run, example("parquet", "import coordclient"), env=PACKAGE).stdout
    assert output.count(f"{ROWS} rows, total {sum(range(ROWS)) / 4:.2f}") == 2


@pytest.mark.parametrize(
    "loop, options",
    [(PLAIN, []), (PREPARED, SHUFFLE), (AHEAD, ["--tasks", 2]), (AHEAD, SHUFFLE)],
    ids=["in order", "prepared and shuffled", "ahead", "ahead and shuffled"],
)
def test_each_row_counts_once_through_a_death(daemon, sales, loop, options):
    assert_exact_after_a_death(start(daemon, 3, sales, counting(loop), "--on-failure", "shrink", *options)[1])


@pytest.mark.parametrize("options", [[], SHUFFLE], ids=["in order", "shuffled"])
def test_row_groups_move_to_a_faster_worker(daemon, sales, options):
    job, workers = start(daemon, 3, sales, counting(UNEVEN), "--on-failure", "shrink", "--balance", *options)
    assert_exact_after_a_death(workers)
    assert daemon.wait_job(job, ended=True)["input"]["moved_bytes"] > 0


def test_objects_are_shuffled_and_balanced_and_must_not_change(daemon, sales):
    store = ObjectStore(daemon.sandbox)
    store.upload(sales, "sales")
    options = "--on-failure", "shrink", "--balance", *SHUFFLE
    job, workers = start(daemon, 3, "s3://bucket/sales/", counting(UNEVEN), *options, env=store.env)
    assert_exact_after_a_death(workers)
    assert daemon.wait_job(job, ended=True)["input"]["moved_bytes"] > 0
    body = """
        import fsspec
        s3, name = fsspec.filesystem("s3"), "bucket/sales/day=0/part 0.parquet"
        for batch in reader.batches(500):
            s3.pipe(name, bytes(s3.size(name)))
    """
    message = failure(daemon, "s3://bucket/sales/", reading(body), env=store.env)
    assert "part 0.parquet" in message and "changed" in message


@pytest.mark.parametrize("options", [[], SHUFFLE], ids=["in order", "shuffled"])
def test_a_checkpoint_resumes_with_other_workers(daemon, sales, tmp_path, options):
    options = [*options, "--checkpoint-dir", tmp_path / "saved", "--checkpoint-interval", 0.001]
    assert "stopped" in failure(daemon, sales, counting(PLAIN), *options, env={"STOP_AT": 5})
    for found in results(start(daemon, 2, sales, counting(PLAIN), *options)[1]):
        assert found["once"] == ROWS and 0 < found["resumed"] < ROWS


@pytest.mark.parametrize(
    "loop, refusal",
    [
        ("for batch in list(reader.batches(701)):\n schedule.rows(len(batch))", "an earlier one is held"),
        ("for batch in reader.batches(701):\n for row in batch.to_pylist(): schedule.row()", "middle of a batch"),
        ("for batch in reader.batches(701):\n reader.consumed(batch.slice(1))", "not another RecordBatch"),
        ("for record in reader: pass", "reader.batches(n)"),
        ("next(reader.batches(1, columns=['cost']))", "no column 'cost'; it has id, name, price, day"),
    ],
)
def test_misuse_is_refused(daemon, sales, loop, refusal):
    assert refusal in failure(daemon, sales, counting(loop))


@pytest.mark.parametrize("options", [[], SHUFFLE], ids=["in order", "shuffled"])
def test_the_order_does_not_depend_on_batch_sizes_or_columns(daemon, sales, options):
    plain = """
        batches = list(reader.batches(1000, columns=["day", "id"]))
        assert all(batch.schema.names == ["day", "id"] and len(batch) == 1000 for batch in batches)
        first = [n for batch in batches for n in batch["id"].to_pylist()]
        reader.rewind()
        print(json.dumps([first, next(reader.batches(2**62))["id"].to_pylist()]))
    """
    changing = """
        ids = []
        for size, columns in [(900, ["id"]), (7, None), (5000, ["name", "id"]), (1, ["id"])] * 11:
            for batch in reader.batches(size, columns=columns, prepare=lambda batch: batch):
                assert len(batch) == min(size, 60_000 - len(ids))
                ids += batch["id"].to_pylist()
                break
        reader.rewind()
        print(json.dumps([ids, sum(len(batch) for batch in reader.batches(999, columns=["day"]))]))
    """
    ((first, second),) = read(daemon, sales, plain, *options)
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert read(daemon, sales, changing, *options) == [[first, ROWS]]
    neighbours = sum(after == before + 1 for before, after in zip(first, first[1:], strict=False))
    assert (first != second and neighbours < ROWS / 100) if options else first == second


ALL_ROWS = """
    rows = [row for batch in reader.batches(2) for row in batch.to_pylist()]
    print(json.dumps([{field.name: str(field.type) for field in reader.schema}, rows], default=str))
"""


def test_a_batch_holds_the_categories_of_several_files(daemon, tmp_path):
    program = """
        for file in range(3):
            values = pa.array([f"{file}-{n}" for n in range(100)])
            write(f"t/id=12e345/{file}", {"c": pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), values)})
    """
    make(tmp_path, program)
    ((_, rows),) = read(daemon, tmp_path / "t", ALL_ROWS, size=1)
    assert rows == [{"c": f"{file}-{n}", "id": "12e345"} for file in range(3) for n in range(100)]


def test_nested_categories_get_wide_codes_too(daemon, tmp_path):
    program = """
        for file in range(2):
            values = pa.DictionaryArray.from_arrays(pa.array(range(99), pa.int8()), [f"{file}-{n}" for n in range(99)])
            write(f"t/{file}", {"s": pa.StructArray.from_arrays([values], ["d"]),
                                "l": pa.ListArray.from_arrays(range(100), values)})
    """
    make(tmp_path, program)
    ((_, rows),) = read(daemon, tmp_path / "t", ALL_ROWS)
    assert rows == [{"s": {"d": f"{file}-{n}"}, "l": [f"{file}-{n}"]} for file in range(2) for n in range(99)]


def test_a_column_may_be_categorical_in_some_files_only(daemon, tmp_path):
    make(tmp_path, "write('t/a', {'c': pa.array(['x', 'y']).dictionary_encode()}); write('t/b', {'c': ['z']})")
    assert read(daemon, tmp_path / "t", ALL_ROWS) == [[{"c": "string"}, [{"c": "x"}, {"c": "y"}, {"c": "z"}]]]


@pytest.mark.parametrize("nested", [False, True])
def test_a_batch_spans_row_groups_with_other_categories_and_empty_ones(daemon, tmp_path, nested):
    program = f"""
        def rows(words):
            values = pa.array(list(words), pa.string()).dictionary_encode()
            return pa.table({{"c": pa.ListArray.from_arrays(range(len(words) + 1), values) if {nested} else values}})
        with pq.ParquetWriter("t", rows("a").schema) as writer:
            for words in "", "abc", "d", "", "efg", "hi", "":
                writer.write_table(rows(words))
    """
    make(tmp_path, program)
    ((_, rows),) = read(daemon, tmp_path / "t", ALL_ROWS)
    assert rows == [{"c": [word] if nested else word} for word in "abcdefghi"]


def test_schemas_are_unified_and_a_rank_without_rows_has_the_schema(daemon, tmp_path):
    program = """
        write("k=1/t/a", {"n": pa.array([1], pa.int32()), "a.b": ["x"]})
        write("k=1/t/p=a%2Fb c/b", {"more": [[1.5]], "n": [2**40], "p": [5]})
        write("k=1/t/p=__HIVE_DEFAULT_PARTITION__/c", {"n": pa.array([], pa.int8())})
    """
    make(tmp_path, program)
    found = read(daemon, tmp_path / "k=1/t", ALL_ROWS, size=3)
    types = {"n": "int64", "a.b": "string", "more": "list<element: double>", "p": "string"}
    assert [schema for schema, _ in found] == [types] * 3
    assert sorted((row for _, rows in found for row in rows), key=lambda row: row["n"]) == [
        {"n": 1, "a.b": "x", "more": None, "p": None},
        {"n": 2**40, "a.b": None, "more": [1.5], "p": "a/b c"},
    ]


@pytest.mark.parametrize(
    "program, words",
    [
        ("write('t/a', {'m': [1]}); write('t/b', {'n': [1]}); write('t/c', {'n': ['x']})", ["t/b and", "t/c differ"]),
        ("write('t/a', {'n': [1]}); open('t/b', 'w').write('1,2,3,4,5,6,7')", ["Parquet file", "t/b"]),
        ("write('t/a', {'n': [2**60 + 1]}); write('t/b', {'n': [0.5]})", ["t/a", str(2**60 + 1)]),
        ("write('t/a', {'n': pa.array([], pa.int8())})", ["the input is empty"]),
        ("write('t/a', {'n': [1]}); os.mkdir('t/_delta_log')", ["Delta Lake"]),
        (
            "for n in 1, 2: write(f't/{n}', {'c': pa.DictionaryArray.from_arrays([0], ['m', 'z'][-n:], ordered=True)})",
            ["'c' has ordered categories that differ"],
        ),
    ],
    ids=["schemas", "not Parquet", "inexact", "no rows", "Delta Lake", "orders"],
)
def test_bad_tables(daemon, tmp_path, program, words):
    make(tmp_path, program)
    message = failure(daemon, tmp_path / "t", reading(ALL_ROWS))
    assert all(word in message for word in words), message


@pytest.mark.parametrize("group", [1000, 10**6], ids=["between row groups", "within one"])
def test_a_file_that_changes_is_an_error(daemon, tmp_path, group):
    options = f"row_group_size={group}, compression='none', use_dictionary=False"
    make(tmp_path, f"write('t', {{'n': np.arange(100_000)}}, {options})")
    body = f"""
        for batch in reader.batches(1000):
            assert batch["n"][0].as_py() >= 0
            pq.write_table(pa.table({{"n": -np.arange(100_000)}}), "{tmp_path}/t", {options})
    """
    assert "/t has changed" in failure(daemon, tmp_path / "t", reading(body))


def test_a_huge_row_group_is_not_held_in_memory(daemon, tmp_path):
    make(tmp_path, "write('t', {'n': np.arange(2**23)}, row_group_size=2**23, compression='none')")
    body = """
        total = sum(int(batch["n"].to_numpy().sum()) for batch in reader.batches(10_000))
        print(json.dumps([total, pa.default_memory_pool().max_memory()]))
    """
    ((total, peak),) = read(daemon, tmp_path / "t", body)
    assert total == sum(range(2**23)) and peak < (tmp_path / "t").stat().st_size / 8


def test_workers_that_cannot_read_parquet_say_why(daemon, sales):
    run = ["run", "-n", 1, "--format", "parquet", "--input", sales, "--"]
    hidden = (
        "import sys; sys.modules['pyarrow'] = None; import coordclient; next(coordclient.join().reader().batches(1))"
    )
    for program, advice in ([sys.executable, "-c", hidden], "pip install"), ([ROOT / "build/examples/count"], "Python"):
        assert advice in daemon.ctl(*run, *program, env=PACKAGE, status=1).stderr
