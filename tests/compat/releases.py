"""The programs of an earlier release and of this tree, behind one interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import BUILD, Daemon, Process, Puppet, Sandbox, place
from survivors import agreed


class ChosenDaemon(Daemon):
    """Runs `program`, which a test may change between starts."""

    program: Path

    def launch(self) -> Process:
        self.write_config()
        self.process = self.sandbox.start(*self.prefix, self.program, "--config", self.config_path)
        assert self.process
        return self.process


@dataclass(frozen=True)
class Build:
    directory: Path
    worker_name: str = "survivor"
    library_directory: Path | None = None  # for its workers, in place of its own

    @property
    def coordctl(self) -> Path:
        return self.directory / "bin/coordctl"

    @property
    def survivor(self) -> Path:
        return self.directory / "tests" / self.worker_name

    def daemon(self, sandbox: Sandbox, **settings: object) -> ChosenDaemon:
        directory = sandbox.directory / f"daemon{len(sandbox.daemons)}"
        daemon = ChosenDaemon(sandbox, directory, (), heartbeat_interval=0.1, **settings)
        sandbox.daemons.append(daemon)
        self.take_over(daemon)
        return daemon

    def take_over(self, daemon: ChosenDaemon) -> None:
        """Starts this build's daemon with the state and addresses of one that has stopped."""
        daemon.program = self.directory / "bin/coordinatord"
        daemon.start()

    def ctl(self, daemon: Daemon, *words: object, **options: Any) -> Any:
        return daemon.sandbox.run(self.coordctl, *words, env={"COORD_ADDRESS": daemon.socket}, **options)

    def create(self, daemon: Daemon, size: int, *job_options: object) -> int:
        return int(self.ctl(daemon, "create", "--size", size, *job_options).stdout)

    def worker(self, daemon: Daemon, job: int, *commands: str, **variables: object) -> Puppet:
        """This build's tests/system/survivor.c, told to join and then to do `commands`."""
        variables = {"address": daemon.address, "job": job, **variables}
        env = {f"COORD_{name.upper()}": value for name, value in variables.items()}
        env["LD_LIBRARY_PATH"] = self.library_directory
        worker: Puppet = daemon.sandbox.start(self.survivor, env=env, kind=Puppet)
        for command in "join", *commands:
            worker.send(command)
        return worker

    def team(self, daemon: Daemon, job: int, size: int) -> list[Puppet]:
        """Workers by rank, over shared memory and TCP, that have committed a part of the first pass."""
        workers = [self.worker(daemon, job, rank=rank, **place("mixed", rank)) for rank in range(size)]
        agreed([worker.joined() for worker in workers], "recover")
        advance(workers)
        return workers


NEW = Build(BUILD)


def advance(workers: Sequence[Puppet]) -> Any:
    agreed(workers, "step 20")
    return agreed(workers, "commit")
