"""Races the collectives against the MPIs and Gloo. Run it through `make bench-collectives RACE='...'`."""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, COORDCTL, Daemon, Sandbox
from hosts import Hosts
from markdown_table import print_head, print_row
from mpis import NAMES, can_race, library_of, mpirun
from plot import draw, size_text

FLOORS = ("line", "memcpy", "socket")
PARTS = ("allreduce", "between", "others", "links", "start")
OTHER_CALLS = (
    "broadcast",
    "allgather",
    "reduce_scatter",
    "reduce",
    "gather",
    "scatter",
    "all_to_all",
    "send",
    "barrier",
)
SIZES = [8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
SIZES_BETWEEN = [100, 5000, 40_000, 280_000, 1_000_000, 15_000_000]


@dataclass
class Result:
    """Our race with one peer. Times are microseconds; `ratios` are the quartiles of its time over ours."""

    peer: str
    ratios: list[float]
    ours: float
    theirs: float
    floor: float

    @property
    def ratio(self) -> float:
        return self.ratios[1]


def fastest(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: result.ratio)


def loopback_only(congestion: str | None) -> list[str]:
    """Runs a command in a network namespace of its own, whose traffic the race can count."""
    route = f"ip route replace local 127.0.0.1 dev lo table local congctl {congestion}" if congestion else ":"
    script = f'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; {route}; exec "$@"'
    return ["unshare", "--map-root-user", "--net", "sh", "-ec", script, "-"]


def read_heat(mpi: str, line: str) -> list[Result]:
    times = json.loads(line)["times"]
    ours = times.pop("ours")
    floor = max(statistics.median(times.pop(name, [0])) for name in FLOORS)
    return [
        Result(
            NAMES[mpi] if name == "mpi" else name.capitalize(),
            statistics.quantiles([a / b for a, b in zip(theirs, ours, strict=True)], method="inclusive"),
            statistics.median(ours),
            statistics.median(theirs),
            floor,
        )
        for name, theirs in times.items()
    ]


def race(
    daemon: Daemon, options: argparse.Namespace, ranks: int, transport: str, heats: list[str]
) -> list[list[Result]]:
    """For each heat, the result against each peer."""
    results: list[list[Result]] = [[] for _ in heats]
    for mpi in options.mpis:
        if not can_race(mpi, ranks):
            continue
        variables = {
            "COORD_ADDRESS": daemon.socket,
            "COORD_JOB": daemon.create(ranks),
            "COORD_TRANSPORT": "tcp" if transport == "tcp" else "auto",
        }
        launcher = [*loopback_only(options.congestion), *mpirun(mpi, ranks, transport)]
        command = [*launcher, BUILD / f"tests/race-{library_of(mpi)}", options.rounds, *heats]
        directory = tempfile.mkdtemp(dir=daemon.sandbox.directory)
        output = daemon.sandbox.run(*command, env=variables, cwd=directory, timeout=900).stdout
        for heat, line in zip(results, re.findall(r"^\{.*", output, re.MULTILINE), strict=True):
            heat += read_heat(mpi, line)
    return results


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}" if value else ""


def case_name(ranks: int, transport: str) -> str:
    return f"{ranks} ranks, {'TCP' if transport == 'tcp' else 'one host'}"


def print_ratios(labels: Sequence[str], ratios: Sequence[float], columns: int) -> None:
    cells = [f"{ratio:.2f}" for ratio in ratios] + [""] * (columns - len(ratios))
    print_row(*labels, *cells, f"{statistics.geometric_mean(ratios):.2f}")


def print_fastest(title: str, sizes: Sequence[int], results: Sequence[Result]) -> None:
    mean = statistics.geometric_mean(result.ratio for result in results)
    columns = "Size", "Ours, µs", "Fastest peer", "Its µs", "Ratio", "Quartiles", "Floor, µs"
    print_head(f"{title}: geometric mean {mean:.2f}", *columns)
    for size, result in zip(sizes, results, strict=True):
        low, median, high = (f"{ratio:.2f}" for ratio in result.ratios)
        times = number(result.ours), result.peer, number(result.theirs)
        print_row(size_text(size), *times, median, f"{low}–{high}", number(result.floor))


def print_each_mpi(sizes: Sequence[int], heats: Sequence[Sequence[Result]]) -> None:
    print_head("Each MPI's time over ours", "Peer", *map(size_text, sizes), "Mean")
    for name in NAMES.values():
        ratios = [result.ratio for heat in heats for result in heat if result.peer == name]
        if len(ratios) == len(sizes):
            print_ratios([name], ratios, len(sizes))


def race_in_detail(daemon: Daemon, options: argparse.Namespace) -> None:
    sizes, lines = options.sizes or SIZES, {}
    for call in options.calls or ["allreduce"]:
        for transport in options.transports:
            for ranks in options.ranks or (2, 8):
                heats = race(daemon, options, ranks, transport, [f"{call}:{size}" for size in sizes])
                lines[case_name(ranks, transport)] = [fastest(heat).ratio for heat in heats]
                print_fastest(f"{call}, {case_name(ranks, transport)}", sizes, [fastest(heat) for heat in heats])
                if len(options.mpis) > 1:
                    print_each_mpi(sizes, heats)
    (BUILD / "performance.svg").write_text(draw(sizes, lines))


def race_in_brief(
    daemon: Daemon, options: argparse.Namespace, calls: Sequence[str], all_ranks: Sequence[int], sizes: list[int]
) -> None:
    sizes = options.sizes or sizes
    print_head("The fastest peer's time over ours", "Call", "Case", *map(size_text, sizes), "Mean")
    for transport in options.transports:
        for ranks in options.ranks or all_ranks:
            heats = {call: [f"{call}:{size}" for size in sizes[: 1 if call == "barrier" else None]] for call in calls}
            results = iter(race(daemon, options, ranks, transport, sum(heats.values(), [])))
            for call in calls:
                ratios = [fastest(next(results)).ratio for _ in heats[call]]
                print_ratios([call, case_name(ranks, transport)], ratios, len(sizes))


def fill_links(sandbox: Sandbox) -> None:
    """Four network namespaces of two ranks each, measured as an operator would."""
    hosts, size = Hosts(sandbox), 64 << 20
    prefixes = [hosts.add(host) for host in range(1, 5)]
    for host in range(1, 5):
        hosts.shape(host, "1gbit")
    key = sandbox.directory / "key"
    sandbox.ctl("keygen", key)
    daemon = sandbox.daemon(prefix=prefixes[0], listen=f"{hosts.ipv4(1)}:0", key_file=key)
    command = [COORDCTL, "bench", "links", "--size", 8, "--from", size, "--address", daemon.address, "--key-file", key]
    workers = [sandbox.start(*prefixes[rank // 2], *command, env={"COORD_RANK": rank}) for rank in range(8)]
    assert not any(worker.wait() for worker in workers), [worker.log for worker in workers]
    row = [workers[0].read_line() for _ in range(3)][-1].split()
    seconds = float(row[2]) / 1e6
    least = 1.5 * size / (1e9 / 8 * 1448 / 1514)  # a frame of 1,514 bytes carries 1,448 of TCP's
    print_head("4 hosts of 2 ranks, 1 Gbit/s links, 64 MiB", "Ours, ms", "The links' least, ms", "Share")
    print_row(number(seconds * 1000), number(least * 1000), f"{least / seconds:.1%}")


def race_starts(daemon: Daemon, options: argparse.Namespace) -> None:
    commands = {"coordctl run": [COORDCTL, "run", "-n", 8, "--", BUILD / "tests/start"]}
    for mpi in options.mpis:
        if library_of(mpi) == mpi:
            commands[NAMES[mpi]] = [*mpirun(mpi, 8, "shm"), BUILD / f"tests/start-{mpi}"]
    environment = daemon.sandbox.environment({"COORD_ADDRESS": daemon.socket})
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(options.rounds):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), env=environment, check=True, capture_output=True)
            times[name].append((time.perf_counter() - start) * 1000)
    print_head("Start, join, barrier and exit of 8 workers", "Launcher", "ms", "Over ours")
    for name, taken in times.items():
        ratio = statistics.median(a / b for a, b in zip(taken, times["coordctl run"], strict=True))
        print_row(name, number(statistics.median(taken)), f"{ratio:.1f}")


def parse_size(text: str) -> int:
    return int(text.rstrip("KM")) << {"K": 10, "M": 20}.get(text[-1], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []], help="default: all")
    parser.add_argument("--calls", nargs="+", choices=["allreduce", *OTHER_CALLS])
    parser.add_argument("--ranks", nargs="+", type=int)
    parser.add_argument("--transports", nargs="+", choices=["shm", "tcp"], default=["shm", "tcp"])
    parser.add_argument("--sizes", nargs="+", type=parse_size, help="bytes, as in 8 16K 4M")
    parser.add_argument("--mpis", nargs="+", choices=NAMES, default=list(NAMES), help="Gloo runs beside openmpi4")
    parser.add_argument("--congestion", choices=["bbr", "cubic", "reno"], help="default: the machine's")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    parts = options.parts or PARTS
    with tempfile.TemporaryDirectory(prefix="coord-", dir="/tmp") as directory:
        sandbox = Sandbox(Path(directory))
        try:
            daemon = sandbox.daemon()
            if "allreduce" in parts:
                race_in_detail(daemon, options)
            if "between" in parts:
                race_in_brief(daemon, options, ["allreduce"], (2, 3, 5, 6, 8), SIZES_BETWEEN)
            if "others" in parts:
                race_in_brief(daemon, options, options.calls or OTHER_CALLS, (2, 8), SIZES)
            if "links" in parts:
                fill_links(sandbox)
            if "start" in parts:
                race_starts(daemon, options)
        finally:
            with contextlib.redirect_stdout(None):  # it would print each process's log
                sandbox.close()


if __name__ == "__main__":
    main()
