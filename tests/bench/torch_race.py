"""Races the backend "coord" against Gloo, by turns within the same processes. Run it by `make bench-torch`."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import coordclient.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn

PAIRS = 21
BLOCK_SECONDS = 0.25
WIDTH, BATCH = 2048, 8
TRANSPORTS = {"memory": "auto", "tcp": "tcp"}

Step = Callable[[], object]


def allreduce(size: int) -> Callable[[dist.ProcessGroup], Step]:
    def prepare(group: dist.ProcessGroup) -> Step:
        tensor = torch.ones(size // 4)
        dist.all_reduce(tensor, group=group)
        assert (tensor == group.size()).all()
        tensor.zero_()  # so that the sums stay finite
        return lambda: dist.all_reduce(tensor, group=group)

    return prepare


def ddp_step(group: dist.ProcessGroup, **options: bool) -> Step:
    torch.manual_seed(0)
    layers = nn.Linear(784, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 10)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers), process_group=group, **options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    torch.manual_seed(group.rank())
    inputs, targets = torch.randn(BATCH, 784), torch.randint(10, (BATCH,))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()

    return step


CASES = {
    "allreduce, 4 B": allreduce(4),
    "allreduce, 16 MiB": allreduce(16 << 20),
    "DDP step": ddp_step,
    "DDP step, bucket views": partial(ddp_step, gradient_as_bucket_view=True),
}


def seconds_each(step: Step, count: int) -> float:
    """On the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return coordclient.torch.group().allreduce((time.perf_counter() - start) / count, "max")


def race(ours: Step, theirs: Step) -> str:
    counts, times = {}, {ours: [], theirs: []}
    for step in times:
        seconds_each(step, 2)  # DDP rebuilds its buckets in the second step
        counts[step] = max(2, round(BLOCK_SECONDS / seconds_each(step, 3)))
    for pair in range(PAIRS):
        for step in (ours, theirs) if pair % 2 else (theirs, ours):
            times[step].append(seconds_each(step, counts[step]))
    low, median, high = statistics.quantiles(b / a for a, b in zip(times[ours], times[theirs], strict=True))
    our_ms, their_ms = (statistics.median(times[step]) * 1e3 for step in (ours, theirs))
    return f"{our_ms:.3g} | {their_ms:.3g} | {median:.2f} | {low:.2f}–{high:.2f}"


def work(transport: str) -> None:
    dist.init_process_group("coord")
    gloo = dist.new_group(backend="gloo")
    for name, prepare in CASES.items():
        figures = race(prepare(dist.group.WORLD), prepare(gloo))
        if dist.get_rank() == 0:
            print(f"| {name} | {dist.get_world_size()} | {transport} | {figures} |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", nargs="+", default=["4", "2"])
    parser.add_argument("--transports", nargs="+", choices=TRANSPORTS, default=list(TRANSPORTS))
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        work(arguments.worker)
        return
    print(
        "| Case | Ranks | Transport | Ours, ms | Gloo, ms | Our speed over Gloo's | Quartiles |\n" + "| --- " * 7 + "|"
    )
    for ranks in arguments.ranks:
        for transport in arguments.transports:
            command = [
                "coordctl",
                "run",
                "-n",
                ranks,
                "--private",
                "--",
                sys.executable,
                __file__,
                "--worker",
                transport,
            ]
            env = os.environ | {"COORD_TRANSPORT": TRANSPORTS[transport]}
            for line in subprocess.check_output(command, env=env, text=True).splitlines():
                print(line[line.index("|") :], flush=True)


if __name__ == "__main__":
    main()
