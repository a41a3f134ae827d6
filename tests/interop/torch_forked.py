"""Workers that use PyTorch, each a real process, forked by torch_forker.py."""

import itertools
import json
import os
import textwrap
from pathlib import Path

import pytest
from harness import ROOT, Sandbox, is_running, wait_until

HERE = Path(__file__).parent
PACKAGE = {"PYTHONPATH": f"{ROOT}/build/python:{HERE}", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def python(peer="torch"):
    return Path(os.environ["COORD_PEERS"]) / peer / "bin/python"


def ask(forker, **request):
    forker.send(json.dumps(request))
    return forker.read_line()


class Worker:
    def __init__(self, forker, program, env, name):
        self._forker, self._status = forker, None
        self._output, self._log = program.with_name(f"{name}.out"), program.with_name(f"{name}.log")
        self._output.touch()
        self._log.touch()
        files = {"program": program, "output": self._output, "log": self._log, "directory": program.parent}
        self.pid = int(ask(forker, env={k: str(v) for k, v in env.items()}, **{k: str(v) for k, v in files.items()}))

    @property
    def log(self):
        return self._log.read_text()

    def wait_log(self, text):
        wait_until(lambda: self.log, lambda log: text in log)

    def wait(self):
        if self._status is None:
            wait_until(lambda: (is_running(self.pid), self.log), lambda found: not found[0])
            self._status = int(ask(self._forker, wait=self.pid))
        return self._status

    def result(self):
        """The JSON that it printed before it succeeded."""
        assert self.wait() == 0, self.log
        return json.loads(self._output.read_text())

    def error(self):
        assert self.wait() == 1, self.log
        return self.log


class Jobs:
    """Starts jobs of programs that are given as text, in the test's directory."""

    def __init__(self, forker, daemon, directory):
        self._forker, self.daemon, self.directory = forker, daemon, directory
        self._numbers = itertools.count()

    def start(self, program, size, *options, **env):
        self.job = self.daemon.create(size, *options)
        self._program = self.directory / f"program{self.job}.py"
        self._program.write_text(textwrap.dedent(program))
        return [self.add(COORD_RANK=rank, STARTED_AS=rank, **env) for rank in range(size)]

    def add(self, **env):
        """One more worker for the last job."""
        env = {"COORD_ADDRESS": self.daemon.socket, "COORD_JOB": self.job, **env}
        return Worker(self._forker, self._program, env, f"worker{next(self._numbers)}")


@pytest.fixture(scope="session")
def forkers(tmp_path_factory):
    box, started = Sandbox(tmp_path_factory.mktemp("forkers")), {}

    def forker(peer):
        if peer not in started:
            started[peer] = box.start(python(peer), HERE / "torch_forker.py", env=PACKAGE)
        return started[peer]

    yield forker
    box.close()


@pytest.fixture
def jobs(request, forkers, daemon, tmp_path):
    """On the newest PyTorch, unless the test is parametrized with another peer."""
    forker = forkers(getattr(request, "param", "torch"))
    yield Jobs(forker, daemon, tmp_path)
    ask(forker, end=True)
