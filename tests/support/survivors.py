"""Jobs of tests/system/survivor.c, and inputs whose totals are known."""

import random
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness import BUILD, Daemon, Puppet, place, together

SURVIVOR = BUILD / "tests/survivor"


class State(NamedTuple):
    passes: int
    records: int
    checksum: int
    bits: str
    extra: int


def state_of(answer: str) -> State:
    _, _, passes, records, checksum, bits, extra = answer.split()
    return State(int(passes), int(records), int(checksum), bits, int(extra))


def totals(records: Sequence[bytes], passes: int = 1) -> tuple[int, int, int]:
    """The start of the State after whole passes."""
    return passes, passes * len(records), passes * sum(map(zlib.crc32, records))


def write_lines(path: Path, count: int) -> list[bytes]:
    draw = random.Random(count).randrange
    records = [b"%d " % n + b"x" * draw(40) for n in range(count)]
    path.write_bytes(b"".join(record + b"\n" for record in records))
    return records


def start(daemon: Daemon, job: int, *commands: str, prefix: Sequence[str] = (), **variables: Any) -> Puppet:
    """A worker that has been told to join and then to do `commands`."""
    env = {f"COORD_{name.upper()}": v for name, v in {"address": daemon.address, "job": job, **variables}.items()}
    worker: Puppet = daemon.sandbox.start(*prefix, SURVIVOR, env=env, kind=Puppet)
    for command in "join", *commands:
        worker.send(command)
    return worker


def agreed(workers: Sequence[Puppet], command: str | None = None) -> State:
    """The state that all workers give, in answer to `command` or to the last one sent. Notes their ranks."""
    answers = together(workers, command) if command else [worker.ok() for worker in workers]
    for worker, answer in zip(workers, answers, strict=True):
        worker.rank, worker.size = map(int, answer.split()[:2])
    states = set(map(state_of, answers))
    assert len(states) == 1, answers
    return states.pop()


def team(daemon: Daemon, job: int, size: int, layout: str = "shm", **variables: Any) -> list[Puppet]:
    """Workers by rank, after their first recovery."""
    workers = [start(daemon, job, rank=rank, **place(layout, rank), **variables) for rank in range(size)]
    agreed([worker.joined() for worker in workers], "recover")
    return workers
