"""The time of an allreduce with this build over that with another: counting.py OTHER.so [RUNS].

Where each group's memory lands shifts one run by several percent, so the figure is the median of many fresh ones.
"""

import contextlib
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from harness import BUILD, Daemon, Sandbox


def run_once(daemon: Daemon, libraries: list[Path], transport: str | None) -> list[list[float]]:
    jobs = [daemon.create(2) for _ in libraries]
    workers = [
        daemon.sandbox.start(
            *("taskset", "--cpu-list", rank, BUILD / "tests/bench/counting", *libraries, *jobs),
            env={"COORD_ADDRESS": daemon.socket, "COORD_RANK": rank, "COORD_TRANSPORT": transport},
        )
        for rank in range(2)
    ]
    rows = [list(map(float, workers[0].read_line().split())) for _ in range(3)]
    assert not any(worker.wait() for worker in workers)
    return rows


def main() -> None:
    runs = int(sys.argv[2]) if len(sys.argv) > 2 else 40
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        sandbox = Sandbox(Path(directory))
        daemon = sandbox.daemon()
        other = shutil.copy(sys.argv[1], sandbox.directory / "other.so")  # so it is loaded apart even if it is ours
        libraries = [other, BUILD / "lib/libcoordclient.so"]
        for transport in None, "tcp":
            times, ratios = defaultdict(list), defaultdict(list)
            for run in range(runs):
                swapped = run % 2
                for size, first, second, ratio in run_once(daemon, libraries[:: -1 if swapped else 1], transport):
                    times[size].append(second if swapped else first)
                    ratios[size].append(1 / ratio if swapped else ratio)
            for size, found in ratios.items():
                low, middle, high = statistics.quantiles(found)
                print(
                    f"{transport or 'shm'} {size:7.0f} B: {statistics.median(times[size]):8.0f} ns with the other, "
                    f"ratio {middle:.3f}, quartiles {low:.3f} to {high:.3f}"
                )
        with contextlib.redirect_stdout(None):  # the logs
            sandbox.close()


if __name__ == "__main__":
    main()
