"""The line reader against wc -l on the file given, and a million files planned while another client is served."""

import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import hog
from harness import BUILD, Daemon, Puppet, Sandbox
from wire import Client

FILES, WORKERS, HOSTS = 1_000_000, 10_000, 1_250
PAIRS = 21


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def race_wc(daemon: Daemon, path: Path, name: str) -> None:
    env = {"COORD_ADDRESS": daemon.socket, "COORD_JOB": daemon.create(1, "--input", path, "--format", name)}
    worker = daemon.sandbox.start(BUILD / "tests/input_puppet", env=env, kind=Puppet).joined()
    worker.do("open")
    before, ours, theirs = peak_mib(worker.pid), [], []
    for _ in range(PAIRS):
        start = time.perf_counter()
        counted = worker.do("count")
        ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        assert daemon.sandbox.run("wc", "-l", path).stdout.split()[0] == counted
        theirs.append(time.perf_counter() - start)
        worker.do("rewind")
    print(
        f"{name}, {path.stat().st_size / 1e6:.0f} MB: {statistics.median(ours) * 1000:.0f} ms a pass, "
        f"{statistics.median(a / b for a, b in zip(ours, theirs, strict=True)):.2f} times wc -l; "
        f"memory grew by {peak_mib(worker.pid) - before:.1f} MiB"
    )


def serve_other_job(client: Client, is_over: Callable[[], object]) -> float:
    """Has another job's worker store a value again and again, and gives its longest wait."""
    longest = 0.0
    while not is_over():
        start = time.perf_counter()
        client.ask(shared={"generation": 1, "name": str(start), "offer": {}})
        longest = max(longest, time.perf_counter() - start)
        time.sleep(0.005)
    return longest


def write_manifest(path: Path, hosts: list[str], replicas: int, only: bool) -> None:
    chance = Random(0)
    with path.open("w") as out:
        for i in range(FILES):
            holders = "only:" * only + ",".join(chance.choices(hosts, k=replicas))
            out.write(f"/data/train/day{i % 365}/part-{i:07}.csv\t{chance.getrandbits(27) + 1}\t{holders}\n")
        out.flush()
        os.fsync(out.fileno())  # or the daemon's first write would wait for this one


def plan_million(sandbox: Sandbox, replicas: int, only: bool) -> None:
    manifest, hosts = sandbox.directory / "manifest", [f"node{i}" for i in range(HOSTS)]
    write_manifest(manifest, hosts, replicas, only)
    options = "--size", WORKERS, "--manifest", manifest, "--hosts", ",".join(hosts)
    daemon = sandbox.daemon()
    steps = []
    with Client(daemon.socket) as other, Client(daemon.socket) as worker:

        def measure(step: str, is_over: Callable[[], object]) -> None:
            start = time.perf_counter()
            waited = serve_other_job(other, is_over)
            steps.append(f"{step} {time.perf_counter() - start:.2f} s (another job waited {waited * 1000:.0f} ms)")

        def measure_command(step: str, *words: object) -> None:
            command = daemon.start_ctl(*words, stdout=subprocess.DEVNULL)
            measure(step, lambda: command.popen.poll() is not None)
            assert not command.wait(), command.log

        job = hog.start_job(other, "other") + 1
        measure_command("list and store", "create", *options)
        worker.send(input={"job": job, "plan": {"rank": 0}})
        measure("plan and store", lambda: select.select([worker.socket], [], [], 0)[0])
        assert worker.receive().input.spans
        status, counted = daemon.job(job)["input"], daemon.status()["total"]["memory"]
        daemon.start_ctl("cancel", job)
        end = time.perf_counter() + 2
        measure("cancel", lambda: time.perf_counter() > end)
        measure_command("dry run", "splits", *options)
    print(
        f"{status['files']} files {'only ' * only}on {replicas} hosts each, {status['splits']} workers: "
        f"daemon {peak_mib(daemon.pid):.0f} MiB, counted as {counted >> 20}; imbalance {status['imbalance']:.2%}, "
        f"{status['local_bytes'] / status['bytes']:.1%} local"
    )
    print(*(f"    {step}" for step in steps), sep="\n")
    daemon.stop()


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="coord-") as directory:
        sandbox = Sandbox(Path(directory))
        try:
            daemon = sandbox.daemon()
            for name in "lines", "csv":
                race_wc(daemon, Path(sys.argv[1]), name)
            for replicas, only in (0, False), (3, False), (3, True):
                plan_million(sandbox, replicas, only)
        finally:
            for process in sandbox.processes:
                process.close()


if __name__ == "__main__":
    main()
