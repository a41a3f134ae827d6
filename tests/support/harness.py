"""Real processes for tests: the daemon, coordctl and workers. Tests reach them through the fixtures in fixtures.py.

Every wait has a deadline far beyond what a loaded machine needs, and fails with what it last saw.
"""

import itertools
import json
import os
import re
import resource
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("COORD_BUILD", ROOT / "build"))
COORDINATORD = BUILD / "bin/coordinatord"
COORDCTL = BUILD / "bin/coordctl"
PUPPET = BUILD / "tests/puppet"
SANITIZED = BUILD.name in ("asan", "tsan")
PATIENCE = float(os.environ.get("COORD_TEST_PATIENCE", 60))  # seconds; lower it to see a failure sooner

# coord_status, as in Code.LOST.
Code = IntEnum(  # type: ignore[misc]
    "Code",
    {
        name: int(number)
        for name, number in re.findall(
            r"COORD_(?:ERR_)?(\w+) = (\d+)",
            (ROOT / "client/include/coordclient.h").read_text().split("} coord_status;")[0],
        )
    },
)

T = TypeVar("T")
Json = dict[str, Any]
Variables = Mapping[str, object]

# Under nohup or a shell's `&` these arrive ignored, which the programs under test would inherit. A handler they do not.
for _number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, signal.default_int_handler if _number == signal.SIGINT else lambda *_: None)


def wait_until(look: Callable[[], T], holds: Callable[[T], object] = bool, timeout: float = PATIENCE) -> T:
    """Looks again and again until what it sees holds, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not holds(seen := look()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s; last saw: {seen}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return seen


def is_running(pid: int) -> bool:
    try:
        return process_stat(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def process_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


class Process:
    """A running program. The test reads its standard output line by line; its standard error goes to a file."""

    def __init__(self, argv: Sequence[object], env: dict[str, str], log: Path, **options: Any) -> None:
        self.log_path = log
        self._unread = b""
        with log.open("ab") as errors:
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, **options}
            self.popen = subprocess.Popen(list(map(str, argv)), env=env, bufsize=0, start_new_session=True, **options)
        self.pid = self.popen.pid

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_log(self, pattern: str) -> re.Match[str]:
        def look() -> tuple[bool, str]:
            return self.popen.poll() is not None, self.log

        _, log = wait_until(look, lambda seen: seen[0] or re.search(pattern, seen[1]))
        match = re.search(pattern, log)
        assert match, f"it ended with {self.popen.returncode} and never logged {pattern!r}:\n{log}"
        return match

    def send(self, line: str) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(line.encode() + b"\n")

    def has_output(self, timeout: float = 0) -> bool:
        assert self.popen.stdout
        poller = select.poll()
        poller.register(self.popen.stdout, select.POLLIN)
        return b"\n" in self._unread or bool(poller.poll(timeout * 1000))

    def read_line(self) -> str:
        assert self.popen.stdout
        while b"\n" not in self._unread:
            assert self.has_output(PATIENCE), f"no output from {self.popen.args!r}:\n{self.log}"
            data = self.popen.stdout.read(65536)
            assert data, f"{self.popen.args!r} ended with {self.wait()}:\n{self.log}"
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode()

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def wait(self) -> int:
        wait_until(self.popen.poll, lambda status: status is not None)
        return self.popen.returncode

    def kill(self) -> None:
        """SIGKILL for it and its process group."""
        if self.popen.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()

    def close(self) -> None:
        self.kill()
        for stream in self.popen.stdin, self.popen.stdout:
            if stream:
                stream.close()

    def cpu_seconds(self) -> float:
        return (
            sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{self.pid}/task").glob("*/schedstat")) / 1e9
        )

    def page_faults(self) -> int:
        """Those that needed no disk."""
        return int(Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[7])

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def peak_memory(self) -> int:
        """The most bytes that it has had resident."""
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    def limit_file_size(self, size: int = resource.RLIM_INFINITY) -> None:
        resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def limit_memory(self, more: int) -> None:
        """Lets it take only so many bytes more."""
        kib = int(Path(f"/proc/{self.pid}/status").read_text().partition("VmData:")[2].split()[0])
        resource.prlimit(self.pid, resource.RLIMIT_DATA, (kib * 1024 + more, resource.RLIM_INFINITY))

    def limit_descriptors(self) -> None:
        """Lets it open no more."""
        used = set(map(int, os.listdir(f"/proc/{self.pid}/fd")))
        lowest_free = min(set(range(len(used) + 1)) - used)
        resource.prlimit(self.pid, resource.RLIMIT_NOFILE, (lowest_free, lowest_free))


@dataclass
class Answer:
    code: int
    text: str


class Puppet(Process):
    """A worker that obeys the commands listed in tests/system/puppet.c. `send` one, then read its answer."""

    rank = size = job = -1
    host = socket.gethostname()

    def answer(self) -> Answer:
        word, _, rest = self.read_line().partition(" ")
        if word == "ok":
            return Answer(Code(0), rest)
        code, _, message = rest.partition(" ")
        return Answer(Code(int(code)), message)

    def ok(self) -> str:
        answer = self.answer()
        assert not answer.code, answer
        return answer.text

    def error(self, *codes: int) -> str:
        answer = self.answer()
        assert answer.code in codes, answer
        return answer.text

    def do(self, command: str) -> str:
        self.send(command)
        return self.ok()

    def joined(self) -> "Puppet":
        self.rank, self.size, self.job = map(int, self.ok().split())
        return self


def together(puppets: Sequence[Puppet], command: str | Callable[[Puppet], str]) -> list[str]:
    """Has all do a command, and gives their results."""
    for puppet in puppets:
        puppet.send(command if isinstance(command, str) else command(puppet))
    return [puppet.ok() for puppet in puppets]


def label(puppet: Puppet, rank: int | None = None, host: str | None = None) -> str:
    """How messages name it."""
    return f"rank {puppet.rank if rank is None else rank} (host {host or puppet.host}, pid {puppet.pid})"


@contextmanager
def within(seconds: float, processes: Sequence[Process]) -> Iterator[None]:
    """For a delay that the product promises. Time that we or the processes spend waiting for a core does not count."""
    pids = [os.getpid(), *(process.pid for process in processes)]

    def waits() -> dict[Path, float]:
        found = {}
        for pid in pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    found[task] = int((task / "schedstat").read_text().split()[1]) / 1e9
        return found

    before, start = waits(), time.monotonic()
    yield
    elapsed = time.monotonic() - start
    assert elapsed - sum(wait - before.get(task, 0) for task, wait in waits().items()) < seconds


class Sandbox:
    """Starts a test's processes, with none of the user's COORD_ variables, and ends them after it.

    An `env` adds variables, or with None removes them. A `prefix` goes before a command, as from Hosts.prefix.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory  # short, so that sockets fit in it
        self.processes: list[Process] = []
        self.daemons: list[Daemon] = []
        self.reservations: list[socket.socket] = []
        self._numbers = itertools.count()  # of logs; several threads may start processes
        reports = f"log_path={directory}/sanitizer"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("COORD_")} | {
            "PATH": f"{BUILD}/bin:{os.environ['PATH']}",
            "TMPDIR": str(directory),
            "ASAN_OPTIONS": reports,
            "UBSAN_OPTIONS": f"{reports}:print_stacktrace=1",
            "TSAN_OPTIONS": f"{reports}:atexit_sleep_ms=0",
        }

    def environment(self, env: Variables | None = None) -> dict[str, str]:
        return {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}

    def start(self, *argv: object, env: Variables | None = None, kind: Any = Process, **options: Any) -> Any:
        process = kind(argv, self.environment(env), self.directory / f"{next(self._numbers)}.log", **options)
        self.processes.append(process)
        return process

    def run(
        self, *argv: object, env: Variables | None = None, status: int | None = 0, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Runs a command to its end, which must be `status` unless that is None."""
        options = {"text": True, "timeout": PATIENCE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        result = subprocess.run(list(map(str, argv)), env=self.environment(env), **options)
        assert status in (None, result.returncode), result
        return result

    def reserve_port(self) -> int:
        """A server can listen on it, but the kernel gives it to no other test, even while that server is down."""
        reservation = socket.socket()
        self.reservations.append(reservation)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return int(reservation.getsockname()[1])

    def let_allocations_fail(self) -> None:
        """For Process.limit_memory: ASan would otherwise end the process instead of returning NULL."""
        self.env["ASAN_OPTIONS"] += ":allocator_may_return_null=1"

    def ctl(self, *words: object, **options: Any) -> subprocess.CompletedProcess[Any]:
        return self.run(COORDCTL, *words, **options)

    def puppet(self, prefix: Sequence[str] = (), **variables: object) -> Puppet:
        """job="a" sets COORD_JOB, and so on."""
        env = {f"COORD_{name.upper()}": value for name, value in variables.items()}
        puppet = self.start(*prefix, PUPPET, env=env, kind=Puppet)
        puppet.host = variables.get("host") or puppet.host
        return puppet

    def daemon(self, *flags: object, start: bool = True, **options: Any) -> "Daemon":
        daemon = Daemon(self, self.directory / f"daemon{len(self.daemons)}", flags, **options)
        self.daemons.append(daemon)
        if start:
            daemon.start()
        return daemon

    def close(self) -> None:
        """Fails if a sanitizer has reported, or a daemon has crashed or does not stop cleanly."""
        try:
            for process in self.processes:
                if not any(process is daemon.process for daemon in self.daemons):
                    process.kill()
            for daemon in self.daemons:
                if daemon.expected_to_run:
                    daemon.stop()
        finally:
            for reservation in self.reservations:
                reservation.close()
            for process in self.processes:
                process.close()
                if process.log:
                    print(f"---- {process.popen.args!r}\n{process.log[-4000:]}")
            reports = [path.read_text() for path in self.directory.glob("sanitizer.*")]
            reports += [process.log for process in self.processes if "runtime error:" in process.log]
            # A process that is killed during its check for leaks leaves a note that reports nothing.
            reports = [text for text in reports if re.search("(ERROR|WARNING): .*Sanitizer|runtime error:", text)]
            assert not reports, "\n".join(reports)


class Daemon:
    """A coordinatord with its own state, socket and free port. Keywords are settings, as in dead_after=2."""

    process: Process | None = None
    expected_to_run = False

    def __init__(
        self,
        sandbox: Sandbox,
        directory: Path,
        flags: Sequence[object],
        prefix: Sequence[str] = (),
        config: str = "",
        **settings: object,
    ) -> None:
        directory.mkdir()
        self.sandbox, self.flags, self.prefix, self.config = sandbox, flags, prefix, config
        self.socket = directory / "sock"
        self.state_dir = directory / "state"
        self.config_path = directory / "conf"
        self.settings = {
            "listen": "127.0.0.1:0",
            "vw_listen": "off",
            "socket": self.socket,
            "state_dir": self.state_dir,
        }
        self.settings.update(settings)
        self.ready: dict[str, str] = {}  # the fields of its "ready:" line

    def write_config(self) -> None:
        lines = [f"{name} = {value}\n" for name, value in self.settings.items()]
        self.config_path.write_text("".join(lines) + self.config)

    def launch(self) -> Process:
        """Starts the process, without expecting it to come up."""
        for name, value in self.settings.items():
            if value == "127.0.0.1:0":
                self.settings[name] = f"127.0.0.1:{self.sandbox.reserve_port()}"
        self.write_config()
        self.process = self.sandbox.start(*self.prefix, COORDINATORD, "--config", self.config_path, *self.flags)
        assert self.process
        return self.process

    def start(self) -> None:
        """Also starts it again, on the same ports."""
        self.ready = dict(field.split("=", 1) for field in self.launch().wait_log(r"ready: (.*)\n")[1].split())
        self.settings.update({name: value for name, value in self.ready.items() if name.endswith("listen")})
        self.expected_to_run = True

    def kill(self) -> None:
        assert self.process
        self.expected_to_run = False
        self.process.kill()

    def stop(self) -> None:
        assert self.process
        self.expected_to_run = False
        self.process.signal(signal.SIGCONT)
        self.process.signal(signal.SIGTERM)
        assert self.process.wait() == 0, self.log

    def restart(self) -> None:
        self.kill()
        self.start()

    @property
    def address(self) -> str:
        return str(self.settings["listen"])

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    @property
    def log(self) -> str:
        """Since its last start."""
        assert self.process
        return self.process.log

    def wait_log(self, pattern: str) -> re.Match[str]:
        assert self.process
        return self.process.wait_log(pattern)

    def ctl(self, *words: object, env: Variables | None = None, **options: Any) -> subprocess.CompletedProcess[Any]:
        return self.sandbox.ctl(*words, env={"COORD_ADDRESS": self.socket, **(env or {})}, **options)

    def start_ctl(self, *words: object, **options: Any) -> Process:
        return self.sandbox.start(COORDCTL, *words, env={"COORD_ADDRESS": self.socket}, **options)

    def create(self, size: int, *job_options: object) -> int:
        return int(self.ctl("create", "--size", size, *job_options).stdout)

    def status(self) -> Json:
        return json.loads(self.ctl("status", "--json").stdout)

    def job(self, job: int | str) -> Json:
        """One job with its workers; empty if there is none."""
        result = self.ctl("status", job, "--json", status=None)
        assert not result.returncode or "no job" in result.stderr, result
        return {} if result.returncode else json.loads(result.stdout)["jobs"][0]

    def has_call_from(self, client: Process) -> bool:
        """Whether a client that came by TCP has sent more than its greeting, which is the first segment."""
        connections = self.sandbox.run("ss", "-HOtnip", "dst", self.address).stdout
        return any(int(count) >= 2 for count in re.findall(rf"pid={client.pid},.*data_segs_out:(\d+)", connections))

    def wait_job(self, job: int | str, holds: Callable[[Json], object] = bool, **fields: object) -> Json:
        """Waits until the job's status holds and has these fields, as in state="failed"."""
        return wait_until(lambda: self.job(job), lambda seen: seen and fields.items() <= seen.items() and holds(seen))

    def wait_waiting(self, puppets: Sequence[Puppet]) -> None:
        """Until status shows these ranks of one job blocked in a collective."""
        self.wait_job(puppets[0].job, lambda seen: all(seen["workers"][p.rank]["waiting_ms"] for p in puppets))

    def puppet(self, job: int | str, prefix: Sequence[str] = (), **variables: object) -> Puppet:
        return self.sandbox.puppet(prefix, **{"address": self.address, "job": job, **variables})

    def joining(self, job: int | str, *job_options: object, **variables: Any) -> Puppet:
        """A puppet whose answer to `join` is still to be read."""
        puppet = self.puppet(job, **variables)
        puppet.send(" ".join(map(str, ["join", *job_options])))
        return puppet

    def team(self, size: int, layout: str = "shm", job: int | str | None = None, **variables: object) -> list[Puppet]:
        """The puppets of a job that has formed, by rank. The layout is one of LAYOUTS."""
        job = job or self.create(size)
        puppets = [self.joining(job, size=size, rank=rank, **place(layout, rank), **variables) for rank in range(size)]
        return [puppet.joined() for puppet in puppets]


LAYOUTS = ("shm", "tcp", "mixed")


def place(layout: str, rank: int) -> dict[str, str]:
    """A rank's variables: all share memory, none does, or they are dealt out over three hosts."""
    return {"shm": {}, "tcp": {"transport": "tcp"}, "mixed": {"host": f"host{rank % 3}"}}[layout]
