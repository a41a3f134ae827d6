"""A reader as PyTorch's input: through a ReaderLoader, and through Elastic. Each row must count exactly once."""

import pytest
from manual import example

ROWS = 3000
START = f"""
import json, os, coordclient, numpy as np, torch
from coordclient.torch import Elastic, ReaderLoader
from elastic_parts import *
ROWS, PARENT, WORKERS = {ROWS}, os.getpid(), int(os.getenv("WORKERS", 2))

def parse(batch):
    return torch.tensor([int(record) for record in batch] if isinstance(batch, list) else batch["id"].to_pylist())
"""


@pytest.fixture
def text(tmp_path):
    (tmp_path / "rows.txt").write_text("".join(f"{number}\n" for number in range(ROWS)))
    return "--input", tmp_path / "rows.txt"


@pytest.fixture
def parquet(jobs, tmp_path):
    writer = f"""
        import pyarrow as pa, pyarrow.parquet as pq
        kinds = pa.array(["a", "b"] * {ROWS // 2}).dictionary_encode()
        pq.write_table(pa.table(dict(id=range({ROWS}), kind=kinds)), "rows.parquet", row_group_size=170)
    """
    assert jobs.start(writer, 1)[0].wait() == 0
    return "--input", tmp_path / "rows.parquet", "--format", "parquet"


def outlive(jobs, workers, policy, victim):
    assert workers.pop(victim).wait() == -9
    return workers + ([jobs.add(COORD_RANK=victim)] if policy == "replace" else [])


COUNTING = """
def parse_apart(batch):
    assert (os.getpid() != PARENT) == (WORKERS > 0)
    return parse(batch)

with coordclient.join() as group, group.reader() as reader:
    loader = ReaderLoader(reader, 32, collate_fn=parse_apart, num_workers=WORKERS, **eval(os.getenv("OPTIONS", "{}")))
    state, ours = np.zeros(ROWS + 1, np.int64), np.zeros(ROWS, np.int64)  # how often each row was used, and the epochs

    def sync(at):
        state[:-1] += group.allreduce(ours)
        ours[:] = 0
        reach(at.number)
        if at.last:
            state[-1] += 1
            reader.rewind()
        group.commit(state)

    group.recover_into(state)
    while state[-1] < 2:
        try:
            with group.schedule(sync, every_rows=100) as schedule:
                for rows in loader:
                    np.add.at(ours, rows.numpy(), 1)
                    schedule.rows(len(rows))
        except coordclient.Error:
            ours[:] = 0
            group.recover_into(state)
    print(json.dumps(sorted(set(state.tolist()))))
"""


@pytest.mark.parametrize(
    "source, policy, workers, options",
    [
        ("text", "shrink", 2, {}),
        ("text", "replace", 2, {"persistent_workers": True}),
        ("text", "shrink", 0, {}),
        ("parquet", "shrink", 2, {"columns": ["id", "kind"]}),
    ],
    ids=str,
)
def test_commits_count_what_the_loop_was_given(request, jobs, source, policy, workers, options):
    flags = *request.getfixturevalue(source), "--shuffle", 1, "--on-failure", policy
    started = jobs.start(START + COUNTING, 3, *flags, KILL="1@4", WORKERS=workers, OPTIONS=options)
    assert all(worker.result() == [2] for worker in outlive(jobs, started, policy, 1))


def test_a_kept_iterator_loses_nothing_and_a_running_loop_follows_a_recovery(jobs, text):
    program = """
with coordclient.join() as group, group.reader() as reader:
    group.recover()
    batches = iter(ReaderLoader(reader, 100, collate_fn=parse, num_workers=2))
    seen = next(batches).tolist()
    for number, rows in enumerate(batches):
        seen += rows.tolist()
        if number == 2:
            group.commit(json.dumps(seen).encode())
        if number == 9:
            seen = json.loads(group.recover())
    print(seen)
"""
    assert jobs.start(START + program, 1, *text, "--on-failure", "shrink")[0].result() == list(range(ROWS))


@pytest.mark.parametrize(
    "dataset, options",
    [("reader", ""), ("Wrapper()", ""), ("reader", "multiprocessing_context='spawn'")],
    ids=["bare", "wrapped", "spawned"],
)
def test_a_reader_in_a_dataloaders_processes_names_the_remedy(jobs, text, dataset, options):
    program = f"""
class Wrapper(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            yield next(reader)

with coordclient.join() as group, group.reader() as reader:
    next(reader)  # so that the children inherit records that were fetched
    for batch in torch.utils.data.DataLoader({dataset}, batch_size=2, num_workers=2, {options}):
        os._exit(3)
"""
    assert "use coordclient.torch.ReaderLoader" in jobs.start(START + program, 1, *text)[0].error()


def test_the_manuals_loader(jobs, tmp_path):
    (tmp_path / "rows.csv").write_text("".join(f"{number},1\n" for number in range(ROWS)))
    workers = jobs.start(example("elastic", "import torch"), 2, "--input", tmp_path / "rows.csv")
    assert [worker.result() for worker in workers] == [[sum(range(ROWS)), ROWS]] * 2


# The gradient of a row's weight is its share of the global batch, which `clip` turns into a count.
TRAINING = """
model = nn.Embedding(ROWS, 1, _weight=torch.zeros(ROWS, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1)

def count():
    shares = model.weight.grad[model.weight.grad != 0]
    assert torch.allclose(shares, torch.tensor(-1 / len(shares))) and len(shares) <= 64
    model.weight.grad.sign_()

def train(batches, steps=0):
    for rows in batches:
        (-model(rows).mean()).backward()
        reach(job.steps)
        if job.step(clip=count) and job.steps == steps:
            break

with coordclient.join() as group:
    job = Elastic(group, model, optimizer)
    reader = group.reader()
    train(job.batches(reader, 64, epochs=2, collate_fn=parse, **eval(os.getenv("OPTIONS", "{}"))))
    print(model.weight.flatten().long().bincount().tolist())
"""


@pytest.mark.parametrize(
    "source, policy, options",
    [
        ("text", "shrink", {}),
        ("text", "replace", {"num_workers": 2, "micro_batches": 2}),
        ("parquet", "replace", {}),
        ("parquet", "shrink", {"num_workers": 1, "columns": ["id"]}),
    ],
    ids=str,
)
def test_elastic_trains_on_each_row_once_an_epoch(request, jobs, source, policy, options):
    flags = *request.getfixturevalue(source), "--shuffle", 1, "--on-failure", policy
    workers = jobs.start(START + TRAINING, 3, *flags, KILL="0@75", OPTIONS=options)
    assert all(worker.result() == [0, 0, ROWS] for worker in outlive(jobs, workers, policy, 0))


def test_elastic_with_ranks_that_have_no_input(jobs, tmp_path):
    (tmp_path / "rows.txt").write_text("7\n")
    workers = jobs.start(START + TRAINING, 3, "--input", tmp_path / "rows.txt")
    assert all(worker.result() == [ROWS - 1, 0, 1] for worker in workers)


def test_elastic_resumes_a_reader_from_a_checkpoint(jobs, text, tmp_path):
    flags = *text, "--checkpoint-dir", tmp_path / "saved", "--checkpoint-interval", 0.001
    assert jobs.start(START + TRAINING, 2, *flags, KILL="1@85")[0].wait() == 1
    assert all(worker.result() == [0, 0, ROWS] for worker in jobs.start(START + TRAINING, 3, *flags, KILL="0@0"))


def test_a_break_ends_the_readers_epoch(jobs, text):
    program = TRAINING.replace(
        "    train(job", "    train(job.batches(reader, 64, collate_fn=parse), 3)\n    train(job"
    )
    workers = jobs.start(START + program, 2, *text, "--on-failure", "replace", KILL="1@30")
    assert all(worker.result() == [0, 0, ROWS - 192, 192] for worker in outlive(jobs, workers, "replace", 1))


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("epochs=2", "seed=1", "--shuffle SEED"),
        ("    train(job", "    next(reader)\n    train(job", "before making Elastic"),
        ("    train(job", "    list(reader); reader.rewind()\n    train(job", "before making Elastic"),
        (
            "    print(",
            "    reader.close(); job.batches(group.reader(), 64)\n    print(",
            "one reader for all its loops",
        ),
    ],
)
def test_a_mistake_with_a_reader_is_named(jobs, text, old, new, cause):
    assert cause in jobs.start(START + TRAINING.replace(old, new), 1, *text)[0].error()


def test_a_second_loop_gets_the_whole_pass_or_is_refused(jobs, text):
    program = """
def refusal(call):
    try:
        call()
    except (RuntimeError, ValueError) as error:
        return str(error)

with coordclient.join() as group, group.reader() as reader:
    for workers in 0, 1:
        loader = ReaderLoader(reader, 500, collate_fn=parse, num_workers=workers)
        next(iter(loader))
        assert "reader.rewind()" in refusal(lambda: list(loader))
        assert "reader.rewind()" in refusal(lambda: list(ReaderLoader(reader, 10)))
        if workers:
            assert all("has read ahead" in refusal(loop) for loop in (lambda: list(reader), lambda: reader.batches(9)))
        reader.rewind()
        assert torch.cat(list(loader)).tolist() == list(range(ROWS))
        assert "reader.rewind()" in refusal(lambda: list(loader))
        reader.rewind()
        assert "an earlier loop" in refusal(lambda: list(zip(loader, loader)))
        reader.rewind()
        assert "used elsewhere" in refusal(lambda: list(zip(loader, reader)))
        reader.rewind()
    assert "has no drop_last" in refusal(lambda: ReaderLoader(reader, 10, drop_last=True))
    assert "takes no sampler" in refusal(lambda: ReaderLoader(reader, 10, sampler=[0]))
    print(sum(map(len, ReaderLoader(reader, 500, drop_last=False, sampler=None))))
"""
    assert jobs.start(START + program, 1, *text)[0].result() == ROWS


def test_an_exception_in_a_loaders_process_is_reported_in_one_line(jobs, text):
    program = """
def fail(batch):
    try:
        return {}["label"]
    except KeyError as error:
        raise ValueError("no label") from error

with coordclient.join() as group:
    if group.rank == 1:
        list(ReaderLoader(group.reader(), 10, collate_fn=fail, num_workers=1))
    group.barrier()
"""
    cause = "ValueError: Caught ValueError in DataLoader worker process 0. ValueError: no label"
    assert jobs.start(START + program, 2, *text)[0].error().strip().endswith(cause)
