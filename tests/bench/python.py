"""Races the Python package against open() and mpi4py, by turns within one process. Run it by `make bench-python`."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import coordclient
import numpy as np
from collectives import SIZES
from harness import Sandbox
from mpis import PEERS, mpirun
from plot import size_text

PAIRS, FEW_PAIRS = 41, 7
LINES = 500_000
CALLS = 5_000  # in a block, at most
BLOCK_BYTES = 32 << 20
AVERAGED = 700_000


def race(
    name: str, peer: str, ours: Callable[[], object], theirs: Callable[[], object], count: int, pairs: int = PAIRS
) -> str:
    """A row of the table. Each function does `count` operations."""
    times: dict[object, list[float]] = {ours: [], theirs: []}
    for pair in range(pairs):
        for function in (ours, theirs) if pair % 2 else (theirs, ours):
            start = time.perf_counter()
            function()
            times[function].append((time.perf_counter() - start) / count * 1e9)
    low, median, high = statistics.quantiles(b / a for a, b in zip(times[ours], times[theirs], strict=True))
    our_ns, their_ns = (statistics.median(times[function]) for function in (ours, theirs))
    return f"| {name} | {our_ns:.0f} | {peer} | {their_ns:.0f} | {median:.2f} | {low:.2f}–{high:.2f} |"


def iterate(records: Iterable[bytes]) -> None:
    for _ in records:
        pass


def race_reading(path: str) -> None:
    def ours() -> None:
        with group.reader() as reader:
            iterate(reader)

    def theirs() -> None:
        with open(path, "rb") as file:
            iterate(file)

    with coordclient.join() as group:
        assert sum(1 for _ in group.reader()) == LINES
        print(race(f"a line of {os.path.getsize(path) // LINES} bytes", "`open()`", ours, theirs, LINES))


def repeat(calls: int, function: Callable[..., object], *arguments: object) -> Callable[[], None]:
    def block() -> None:
        for _ in range(calls):
            function(*arguments)

    return block


def race_collectives() -> None:
    from mpi4py import MPI

    world, rows = MPI.COMM_WORLD, []
    with coordclient.join(rank=world.rank) as group:
        assert group.allreduce(1) == world.size
        for size in SIZES:
            values = np.full(size // 4, 0, np.float32)
            calls = max(min(CALLS, BLOCK_BYTES // size) // (world.size // 2) ** 3, 1)
            ours = repeat(calls, group.allreduce, values)
            theirs = repeat(calls, world.Allreduce, MPI.IN_PLACE, values)
            name = f"an allreduce of {size_text(size)}, {world.size} ranks"
            rows.append(race(name, "mpi4py", ours, theirs, calls, pairs=PAIRS if size < BLOCK_BYTES else FEW_PAIRS))
        values = np.full(AVERAGED, 0, np.float32)
        ours, theirs = repeat(10, group.average, values, group.rank + 1), repeat(10, group.allreduce, values)
        rows.append(race(f"`average` of {AVERAGED:,} floats, {world.size} ranks", "our `allreduce`", ours, theirs, 10))
        if group.rank == 0:
            print(*rows, sep="\n")


def run_races(sandbox: Sandbox) -> None:
    def run(job: object, *command: object) -> None:
        variables = {"COORD_ADDRESS": daemon.address, "COORD_JOB": job, "COORD_PEERS": PEERS, "OPENBLAS_NUM_THREADS": 1}
        print(sandbox.run(*command, env=variables, timeout=300).stdout, end="", flush=True)

    daemon, peer = sandbox.daemon(), PEERS / "mpi4py/bin"
    print("| Case | Ours, ns | Peer | Its ns | Our speed over its | Quartiles |\n" + "| --- " * 6 + "|")
    for width in 10, 100:
        path = sandbox.directory / f"lines{width}"
        path.write_text("".join(f"{line:0{width - 1}}\n" for line in range(LINES)))
        run(daemon.create(1, "--input", path), sys.executable, __file__, "reading", path)
    keep_freed_memory = "env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 30}"  # as race.c does
    for ranks in 2, 8:
        launcher = [*keep_freed_memory, peer / "mpirun", *mpirun("openmpi5", ranks, "memory")[1:]]
        run(daemon.create(ranks), *launcher, peer / "python", __file__, "collectives")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        sandbox = Sandbox(Path(directory))
        try:
            run_races(sandbox)
        finally:
            with contextlib.redirect_stdout(None):  # it would print each process's log
                sandbox.close()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        {"reading": race_reading, "collectives": race_collectives}[sys.argv[1]](*sys.argv[2:])
