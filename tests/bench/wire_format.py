"""The bfloat16 wire format against float32, between hosts. Run it through `make bench-wire-format`."""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from harness import ROOT
from markdown_table import print_head, print_row
from slow_links import cluster_of, output_of

WORKER = Path(__file__).with_name("wire_format_worker.py")
PARTS = "speed", "error", "demo"
PAIRS = 5


def compare(hosts: int, ranks_a_host: int, size: int, pairs: int, rate: str | None) -> dict:
    with cluster_of(hosts) as cluster:
        if rate:
            cluster.shape(rate)
        variables = {"PYTHONPATH": os.environ["PYTHONPATH"], "OPENBLAS_NUM_THREADS": 1}
        return json.loads(output_of(cluster.start(ranks_a_host, sys.executable, WORKER, size, pairs, **variables)))


def speed() -> None:
    print_head("64 MiB on links of 1 Gbit/s", "Hosts", "Ranks on each", "float32, ms", "bfloat16, ms", "Ratio", "Range")
    for hosts, ranks_a_host in (2, 1), (3, 1), (4, 2):
        times = compare(hosts, ranks_a_host, 64 << 20, PAIRS, "1gbit")["times"]
        medians = (f"{statistics.median(column) * 1000:,.0f}" for column in zip(*times, strict=True))
        ratios = [exact / narrow for exact, narrow in times]
        spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
        print_row(hosts, ranks_a_host, *medians, f"{statistics.median(ratios):.2f}", spread)


def error() -> None:
    print_head("Sums of 16 MiB of normal values", "Hosts", "Typical error", "Worst error", "Its bound")
    for hosts in 2, 3, 4, 8, 13, 16:
        found = compare(hosts, 1, 16 << 20, 1, None)
        print_row(hosts, f"{found['typical']:.2%}", f"{found['worst']:.2%}", f"{hosts / 240:.2%}")


def demo() -> None:
    print_head("An epoch of fashion_cnn.py, with one rank on each of 2 hosts", "Format", "Result")
    command = Path(os.environ["COORD_PEERS"], "torch/bin/python"), ROOT / "client/examples/fashion_cnn.py"
    variables = {"PYTHONPATH": os.environ["PYTHONPATH"], "OMP_NUM_THREADS": 1}
    with cluster_of(2) as cluster:
        for name in "float32", "bfloat16":
            workers = cluster.start(1, *command, "--epochs", 1, COORD_JOB=name, COORD_WIRE_FORMAT=name, **variables)
            print_row(name, output_of(workers).strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []], help="default: all")
    parts = parser.parse_args().parts or PARTS
    for part in speed, error, demo:
        if part.__name__ in parts:
            part()


if __name__ == "__main__":
    main()
