"""What the tests of mpirun and Slurm share: a worker to launch, and checks of what it reports."""

import os
import shlex
from pathlib import Path

from harness import PUPPET, ROOT, Daemon, Process, wait_until

PEERS = Path(os.environ["COORD_PEERS"])
TORCH_WORKER = """
import os
import coordclient.torch
import torch
import torch.distributed as dist

dist.init_process_group("coord", init_method="coord://")
total = torch.tensor(int(os.environ["RUN"]))
dist.all_reduce(total)
place = f"{dist.get_rank()} {dist.get_world_size()} {coordclient.torch.group().job_id}"
dist.destroy_process_group()
with open("out." + os.environ["RUN"], "a") as out:
    out.write(f"{os.environ[RANK_VARIABLE]} ok {place} ok {total.item()} ok\\n")
"""


def write_worker(directory: Path, rank_variable: str) -> None:
    """Writes ./train, which leaves a line in out.$RUN: the launcher's rank, our rank, size and job, and a sum. With
    $GATE set, the last of three ranks first waits for that file."""
    worker = directory / "train"
    worker.write_text(f"""#!/bin/sh
while [ "${rank_variable}" = 2 ] && [ ! -e "${{GATE:-.}}" ]; do sleep 0.05; done
result=$({shlex.quote(str(PUPPET))} join "allreduce int32 sum $RUN" leave) || {{ echo "$result" >&2; exit 1; }}
echo ${rank_variable} $result >>out.$RUN
""")
    worker.chmod(0o755)


def write_torch_worker(directory: Path, rank_variable: str) -> None:
    """Writes ./train-torch, which leaves the same line as ./train."""
    worker = directory / "train-torch"
    worker.write_text(
        f"#!{PEERS}/torch/bin/python\nimport sys\nsys.path.insert(0, {str(ROOT / 'build/python')!r})\n"
        f"RANK_VARIABLE = {rank_variable!r}{TORCH_WORKER}"
    )
    worker.chmod(0o755)


def check_refused(run: Process, message: str) -> None:
    assert run.wait() != 0
    assert message in run.log


def job_of(directory: Path, run: int, size: int) -> int:
    """Checks that the run's workers had their launcher's ranks and reduced only with each other."""
    lines = sorted((directory / f"out.{run}").read_text().splitlines())
    job = int(lines[0].split()[4])
    assert lines == [f"{rank} ok {rank} {size} {job} ok {run * size} ok" for rank in range(size)]
    return job


def check_two_runs_at_once(daemon: Daemon, runs: list[Process]) -> list[str]:
    """Runs 1 and 2, of three workers, wait at the gate. Lets them finish, and gives their jobs' names."""
    directory = daemon.sandbox.directory
    wait_until(lambda: [job["joined"] for job in daemon.status()["jobs"]], lambda joined: joined == [2, 2])
    (directory / "gate").touch()
    assert [run.wait() for run in runs] == [0, 0]
    return [daemon.wait_job(job_of(directory, run, 3), state="succeeded")["name"] for run in (1, 2)]
