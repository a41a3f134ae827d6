"""Races reader.batches against pyarrow's iter_batches on the same columns, by turns within one process, and measures a
worker's memory at ten times the input. Both sides decode with pyarrow's threads. Run it by `make bench-parquet`."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import coordclient
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

PAIRS = int(os.environ.get("PAIRS", 21))
FILES, FILE_ROWS, GROUP_ROWS = 4, 500_000, 125_000
LARGE_COPIES = 10
CASES = [(None, 65536), (["id", "x0", "x1"], 65536), (None, 1024)]  # columns, and rows in a batch


def write_table(directory: Path, copies: int) -> Path:
    generator = np.random.default_rng(1)
    columns = {"id": np.arange(FILE_ROWS), "word": pa.array(generator.integers(10**6, size=FILE_ROWS)).cast("string")}
    columns |= {f"x{number}": generator.normal(size=FILE_ROWS).astype(np.float32) for number in range(8)}
    directory.mkdir()
    pq.write_table(pa.table(columns), directory / "part-0", row_group_size=GROUP_ROWS)
    for number in range(1, FILES * copies):
        (directory / f"part-{number}").write_bytes((directory / "part-0").read_bytes())
    return directory


def race(group: coordclient.Group, table: Path, columns: list[str] | None, size: int) -> str:
    def ours() -> int:
        with group.reader() as reader:
            return sum(len(batch) for batch in reader.batches(size, columns=columns))

    def theirs() -> int:
        files = map(pq.ParquetFile, sorted(table.iterdir()))
        return sum(len(batch) for file in files for batch in file.iter_batches(size, columns=columns))

    speeds: dict[Callable[[], int], list[float]] = {ours: [], theirs: []}
    for pair in range(PAIRS):
        for function in (ours, theirs) if pair % 2 else (theirs, ours):
            start = time.perf_counter()
            assert function() == FILES * FILE_ROWS
            speeds[function].append(FILES * FILE_ROWS / (time.perf_counter() - start) / 1e6)
    low, median, high = statistics.quantiles(a / b for a, b in zip(speeds[ours], speeds[theirs], strict=True))
    our_speed, their_speed = (statistics.median(speeds[function]) for function in (ours, theirs))
    name = f"{len(columns) if columns else 'all 10'} columns, batches of {size:,}"
    return f"| {name} | {our_speed:.1f} | {their_speed:.1f} | {median:.2f} | {low:.2f}–{high:.2f} |"


def work(task: str, table: Path) -> None:
    with coordclient.join() as group:
        if task == "race":
            print("\n".join(race(group, table, columns, size) for columns, size in CASES))
            return
        reader, files = group.reader(), len(os.listdir(table))
        for _ in range(LARGE_COPIES * FILES // files):  # equal work, so that the allocator is equally warm
            assert sum(len(batch) for batch in reader.batches(4096)) == files * FILE_ROWS
            reader.rewind()
        resident = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10
        print(f"{resident} ({pa.default_memory_pool().max_memory() >> 20})")


def run(task: str, table: Path, *options: str) -> str:
    coordctl = Path(os.environ["COORD_BUILD"]) / "bin/coordctl"
    command = [coordctl, "run", "--private", "-n", "1", "--format", "parquet", "--input", table, *options, "--"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COORD_")}
    output = subprocess.check_output([*command, sys.executable, __file__, task, table], env=environment, text=True)
    return re.sub(r"(?m)^\[\d+\] ", "", output).strip()


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        small, large = write_table(Path(directory, "small"), 1), write_table(Path(directory, "large"), LARGE_COPIES)
        print("| Parquet, million rows a second | Ours | pyarrow | Ratio | Quartiles |\n" + "| --- " * 5 + "|")
        print(run("race", small), end="\n\n")
        print(
            f"| Peak MiB (and in Arrow's buffers) | {FILES * FILE_ROWS:,} rows, ten passes | ten times as many |\n"
            + "| --- " * 3
            + "|"
        )
        for name, options in ("in order", []), ("shuffled", ["--shuffle", "1"]):
            print(f"| {name} | {run('memory', small, *options)} | {run('memory', large, *options)} |", flush=True)


if __name__ == "__main__":
    work(sys.argv[1], Path(sys.argv[2])) if len(sys.argv) > 1 else main()
