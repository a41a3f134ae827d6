"""Checks the cost model against runs on rate-limited links, and prints its table. Run it through `make bench-model`."""

import argparse
import itertools
import statistics
import subprocess

from harness import BUILD
from markdown_table import print_head, print_row
from slow_links import PAYLOAD_SHARE, cluster_of, output_of

MODEL = BUILD / "tests/bench/model"
CALLS = "allreduce", "broadcast", "allgather", "reduce_scatter"
ALGORITHMS = "butterfly", "ring"
SIZES = 200_000, 500_000, 1_300_000
MEGABITS = 40  # slow enough that two cores can time the packets of all the links
ROUNDS = 3
TOLERANCE = 0.15

TABLE_HOSTS = 64, 100, 256, 1000, 1024, 4096
TABLE_SIZES = {"8 B": 8, "1 MiB": 1 << 20, "64 MiB": 64 << 20, "1 GiB": 1 << 30}
TABLE_NETWORKS = {10: 25e-6, 100: 10e-6}  # Gbit/s, and the latency that we assume with it


def predict(
    hosts: int, bits_a_second: float, latency: float, call: str, algorithm: str, size: int
) -> tuple[float, str]:
    words = MODEL, "predict", hosts, bits_a_second / 8 * PAYLOAD_SHARE, latency, call, algorithm, size
    seconds, name = subprocess.check_output(list(map(str, words)), text=True).split()
    return float(seconds), name


def measure(hosts: int, congestion: str, cases: list[tuple[str, str, int]]) -> list[float]:
    with cluster_of(hosts) as cluster:
        cluster.shape(f"{MEGABITS}mbit", burst="8kb", queue="400ms")
        for number in cluster.numbers:
            cluster.hosts.shell(number, f"echo {congestion} >/proc/sys/net/ipv4/tcp_congestion_control")
        workers = cluster.start(1, MODEL, "measure", ROUNDS, *itertools.chain(*cases), COORD_JOB="model")
        return [statistics.median(map(float, line.split())) for line in output_of(workers).splitlines()]


def check(all_hosts: list[int], congestion: str) -> None:
    cases = list(itertools.product(CALLS, ALGORITHMS, SIZES))
    title = f"Measured time over the model's at {MEGABITS} Mbit/s, for {', '.join(f'{size:,}' for size in SIZES)} bytes"
    ratios: dict[tuple[str, str], dict[int, list[float]]] = {}
    for hosts in all_hosts:
        for (call, algorithm, size), seconds in zip(cases, measure(hosts, congestion, cases), strict=True):
            modelled, _ = predict(hosts, MEGABITS * 1e6, 0, call, algorithm, size)
            ratios.setdefault((call, algorithm), {}).setdefault(hosts, []).append(seconds / modelled)
    print_head(title, "Call", "Algorithm", *(f"{hosts} hosts" for hosts in all_hosts))
    for names, by_hosts in ratios.items():
        print_row(*names, *(", ".join(map(ratio_text, cell)) for cell in by_hosts.values()))


def ratio_text(ratio: float) -> str:
    return f"{ratio:.2f}" if abs(ratio - 1) <= TOLERANCE else f"**{ratio:.2f}**"


def table() -> None:
    print_head("A model: the time of an allreduce, in ms", "Gbit/s", "Hosts", *TABLE_SIZES)
    for (gigabits, latency), hosts in itertools.product(TABLE_NETWORKS.items(), TABLE_HOSTS):
        cells = []
        for size in TABLE_SIZES.values():
            seconds, name = predict(hosts, gigabits * 1e9, latency, "allreduce", "chosen", size)
            digits = 0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2
            cells.append(f"{seconds * 1000:,.{digits}f}" + " (ring)" * (name == "ring"))
        print_row(gigabits, f"{hosts:,}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["check", "table", []], help="default: both")
    parser.add_argument("--hosts", nargs="+", type=int, default=[3, 4, 6, 8, 13])
    parser.add_argument("--congestion", choices=["reno", "bbr"], default="reno", help="set in the namespaces alone")
    options = parser.parse_args()
    if "check" in (options.parts or ["check"]):
        check(options.hosts, options.congestion)
    if "table" in (options.parts or ["table"]):
        table()


if __name__ == "__main__":
    main()
