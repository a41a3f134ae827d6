"""The line reader against wc -l on the file given, and a million files planned while another client is served."""

import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from harness import BUILD, Daemon, Process, Puppet, Sandbox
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


def longest_wait(client: Client, command: Process) -> float:
    """Asks for status again and again until a command has ended."""
    longest = 0.0
    while command.popen.poll() is None:
        start = time.perf_counter()
        client.ask(status={})
        longest = max(longest, time.perf_counter() - start)
        time.sleep(0.02)
    assert not command.wait(), command.log
    return longest


def plan_million(sandbox: Sandbox, replicas: int) -> None:
    chance, manifest, hosts = Random(0), sandbox.directory / "manifest", [f"node{i}" for i in range(HOSTS)]
    with manifest.open("w") as out:
        for i in range(FILES):
            holders = ",".join(chance.choices(hosts, k=replicas))
            out.write(f"/data/train/day{i % 365}/part-{i:07}.csv\t{chance.getrandbits(27) + 1}\t{holders}\n")
        os.fsync(out.fileno())  # or the daemon's first write would wait for this one
    daemon = sandbox.daemon()
    with Client(daemon.socket) as other, Client(daemon.socket) as worker:
        start = time.perf_counter()
        create = daemon.start_ctl("create", "--size", WORKERS, "--manifest", manifest, "--hosts", ",".join(hosts))
        waited = longest_wait(other, create)
        job, listed = int(create.read_line()), time.perf_counter()
        worker.send(input={"job": job, "plan": {"rank": 0}})
        other.ask(status={})
        assert worker.receive().input.spans
        end = time.perf_counter()
    status = daemon.job(job)["input"]
    print(
        f"{status['files']} files on {replicas} hosts each, {status['splits']} workers: {end - start:.2f} s "
        f"(list and store {listed - start:.2f}, plan and store {end - listed:.2f}); "
        f"daemon {peak_mib(daemon.pid):.0f} MiB; "
        f"another client waited at most {max(waited, end - listed):.2f} s; imbalance {status['imbalance']:.2%}, "
        f"{status['local_bytes'] / status['bytes']:.1%} local"
    )
    daemon.stop()


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="coord-") as directory:
        sandbox = Sandbox(Path(directory))
        try:
            daemon = sandbox.daemon()
            for name in "lines", "csv":
                race_wc(daemon, Path(sys.argv[1]), name)
            for replicas in 0, 3:
                plan_million(sandbox, replicas)
        finally:
            for process in sandbox.processes:
                process.close()


if __name__ == "__main__":
    main()
