"""The finding of a job that trains with PyTorch, or reads through pyarrow and fsspec."""

import pytest
from object_store import PYTHON
from torch_forked import PACKAGE

START = """
import os, time, coordclient, coordclient.torch, torch, torch.distributed as dist
from datetime import timedelta
RANK = int(os.environ["COORD_RANK"])
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
"""


def verdict(daemon, job, workers):
    assert [worker.wait() for worker in workers] == [0] * len(workers)
    seen = daemon.wait_job(job, state="succeeded")
    finding = seen["timing"]["finding"]
    return finding and (finding["kind"], finding["rank"])


@pytest.mark.parametrize("group", ["None", "dist.new_group(timeout=timedelta(seconds=50))"], ids=["world", "timeout"])
def test_a_slow_rank_under_ddp(jobs, group):
    program = f"""{START}
with coordclient.join():
    dist.init_process_group("coord", init_method="coord://")
    parallel = torch.nn.parallel.DistributedDataParallel(model, process_group={group})
    for _ in range(20):
        time.sleep(0.15 * (RANK == 1))
        parallel(torch.ones(4, 8)).sum().backward()
    dist.destroy_process_group()
"""
    workers = jobs.start(program, 2)
    assert verdict(jobs.daemon, jobs.job, workers) == ("slow_rank", 1)


@pytest.mark.parametrize(
    "loop",
    [
        "for batch in ReaderLoader(group.reader(), 1, collate_fn=load, num_workers=1): group.barrier()",
        "for batch in job.batches(range(40), batch_size=2, epochs=1, collate_fn=load):\n"
        "        model(batch).mean().backward(); job.step()",
    ],
    ids=["ReaderLoader", "Elastic"],
)
def test_a_slow_loader(jobs, tmp_path, loop):
    (tmp_path / "rows").write_text("row\n" * 40)
    program = f"""{START}
from coordclient.torch import Elastic, ReaderLoader

def load(rows):
    time.sleep(0.15)
    return torch.ones(len(rows), 8)

with coordclient.join() as group:
    job = {"Elastic(group, model, optimizer)" if "job" in loop else None}
    {loop}
"""
    workers = jobs.start(program, 2, "--input", tmp_path / "rows")
    assert verdict(jobs.daemon, jobs.job, workers) == ("slow_input", -1)


@pytest.mark.parametrize("kind", ["lines", "parquet"])
def test_a_slow_file_system_of_fsspec(daemon, tmp_path, kind):
    writer = "import pyarrow as a, pyarrow.parquet as q; q.write_table(a.table({'x': range(100)}), 'parquet', 50)"
    daemon.sandbox.run(PYTHON, "-c", writer, cwd=tmp_path)
    (tmp_path / "lines").write_text("row\n" * 100)
    program = """
import time, coordclient, fsspec, pyarrow.parquet
from fsspec.implementations.local import LocalFileSystem

class Slow(LocalFileSystem):
    protocol = "slow"

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("slow://")

    def _open(self, *arguments, **options):
        time.sleep(0.3)
        return super()._open(*arguments, **options)

fsspec.register_implementation("slow", Slow)
with coordclient.join() as group, group.reader() as reader:
    passes, end = 0, time.monotonic() + 2.5
    while not group.allreduce(int(time.monotonic() > end)):
        assert group.allreduce(sum(map(len, reader.batches(20)))) == 100
        reader.rewind()
        passes += 1
    print(passes)
"""
    job = daemon.create(2, "--input", f"slow://{tmp_path}/{kind}", "--format", kind)
    env = {**PACKAGE, "COORD_ADDRESS": daemon.socket, "COORD_JOB": job}
    workers = [daemon.sandbox.start(PYTHON, "-c", program, env=env) for _ in range(2)]
    passes = int(workers[0].read_line())
    assert verdict(daemon, job, workers) == ("slow_input", -1)
    assert daemon.job(job)["timing"]["total"]["records_read"] == 100 * passes
