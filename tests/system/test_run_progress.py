"""The line of progress that `coordctl run` keeps on a terminal, and nowhere else."""

import fcntl
import os
import pty
import re
import select
import struct
import termios

import pytest
from harness import BUILD, COORDCTL, PATIENCE

PLODDER = BUILD / "tests/plodder"
COLUMNS = 50
ERASE = "\r\x1b[K"


class Terminal:
    def __init__(self):
        self.screen, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 24, COLUMNS, 0, 0))
        self.text = ""

    def read_until(self, pattern):
        start = len(self.text)
        while not re.search(pattern, self.text[start:]):
            assert select.select([self.screen], [], [], PATIENCE)[0], self.text
            self.text += os.read(self.screen, 65536).decode()

    def read_rest(self):
        os.write(self.device, b"END")
        self.read_until("END$")
        self.text = self.text.removesuffix("END")

    def lines(self):
        """What a person sees."""
        return [line.rpartition(ERASE)[2] for line in self.text.split("\r\n")]


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    os.close(made.screen)
    os.close(made.device)


def test_progress_stays_below_the_workers_output(daemon, terminal, tmp_path, records):
    os.mkfifo(tmp_path / "go")
    script = f"""{PLODDER} seconds=4 compute_ms=$((5 + 95 * COORD_RANK)) >/dev/null &
        if [ $COORD_RANK = 0 ]; then
            exec 3<{tmp_path}/go; echo first; echo second >&2; printf 'half '; read -r _ <&3; echo whole
        fi
        wait"""
    command = COORDCTL, "run", "-n", 2, "--input", tmp_path / "data", "sh", "-c", script
    env = {"COORD_ADDRESS": daemon.socket, "TERM": "xterm"}
    run = daemon.sandbox.start(*command, env=env, stdout=terminal.device, stderr=terminal.device)
    terminal.read_until(r"job 1: [\d.]+s, .*pass \d+")
    with open(tmp_path / "go", "w") as go:
        terminal.read_until("half ")
        age = daemon.job(1)["timing"]["seconds"]
        daemon.wait_job(1, lambda seen: seen["ended"] or seen["timing"]["seconds"] > age + 1.1)  # an update is due
        go.write("\n")
    assert run.wait() == 0
    terminal.read_rest()
    *output, finding, last = terminal.lines()
    assert sorted(output) == ["[0] first", "[0] half whole", "[0] second"]
    assert re.match(r"coordctl: rank 1 on \S+ computes", finding) and last == ""
    for line in re.findall(r"job 1: [^\r]*", terminal.text):
        assert len(line) < COLUMNS and re.search(r"(\ds|pass \d+|all read| left|/s|finishing|succeeded)$", line)


@pytest.mark.parametrize("place", ["pipes", "output in a pipe", "dumb terminal", "background"])
def test_there_are_no_escape_codes_elsewhere(daemon, terminal, place):
    command = [COORDCTL, "run", "-n", 1, PLODDER, "seconds=1.5", "compute_ms=5"]
    streams = {"stdout": terminal.device, "stderr": terminal.device}
    if place == "pipes":
        streams = {}
    elif place == "output in a pipe":
        del streams["stdout"]
    elif place == "background":
        command = ["setsid", "--wait", "--ctty", "bash", "-mc", f"exec 2>&1; {' '.join(map(str, command))} & wait $!"]
        streams["stdin"] = terminal.device
    env = {"COORD_ADDRESS": daemon.socket, "TERM": "dumb" if place == "dumb terminal" else "xterm"}
    result = daemon.sandbox.run(*command, env=env, **streams)
    terminal.read_rest()
    everything = terminal.text + (result.stdout or "") + (result.stderr or "")
    assert re.search(r"\[0\] \d+ 0", everything) and "\x1b" not in everything and "job 1:" not in everything
