"""Runs elastic_worker.py, and prints the tables of docs/performance.md. The arguments choose parts: steps, deaths."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKER = Path(__file__).with_name("elastic_worker.py")
COORDCTL = [f"{os.environ['COORD_BUILD']}/bin/coordctl", "run", "--private"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
LAUNCHERS = {
    "Elastic, `shrink`": [*COORDCTL, "-n", "4", "--on-failure", "shrink", "--", sys.executable],
    "Elastic, `replace`": [
        *COORDCTL,
        "-n",
        "4",
        "--on-failure",
        "replace",
        "--max-restarts",
        "3",
        "--",
        sys.executable,
    ],
    "torchelastic": [*TORCHRUN, "--local-addr=127.0.0.1", "--nproc-per-node=4", "--max-restarts=3"],
}


def run(launcher: list[str], part: str, directory: str) -> str:
    env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run([*launcher, WORKER, part, directory], env=env, capture_output=True, text=True, timeout=600)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def steps() -> None:
    print("| Network | Ranks | A step of Elastic | Over DDP on `coord` | Over DDP on Gloo |\n" + "| --- " * 5 + "|")
    for size in "2", "4":
        with tempfile.TemporaryDirectory() as directory:
            rows = run([*COORDCTL, "-n", size, "--", sys.executable], "steps", directory)
        print(rows.replace("[0] ", ""), end="", flush=True)


def deaths() -> None:
    print("| From a kill to the next step | Median | Worst |\n| --- | --- | --- |")
    for name, launcher in LAUNCHERS.items():
        with tempfile.TemporaryDirectory() as directory:
            run(launcher, "torchelastic" if name == "torchelastic" else "elastic", directory)
            times = [float(path.read_text()) for path in Path(directory).glob("gap-*")]
        assert len(times) == 3, times
        print(f"| {name} | {statistics.median(times):.3f} s | {max(times):.3f} s |", flush=True)


for part in sys.argv[1:] or ["steps", "deaths"]:
    {"steps": steps, "deaths": deaths}[part]()
    print()
