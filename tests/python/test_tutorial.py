"""Follows the tutorial and the README: saves their files, types their commands, and compares the output."""

import re
import sys
from pathlib import Path

from harness import BUILD, ROOT, wait_until
from hosts import Hosts

BLOCKS = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
DONE = "the commands are done"


class Terminal:
    def __init__(self, sandbox, prefix):
        path = f"{Path(sys.executable).parent}:{sandbox.env['PATH']}"
        self.shell = sandbox.start(*prefix, "bash", "-e", env={"PATH": path, "PYTHONPATH": None})
        self.shell.send(f"cd {sandbox.directory}")

    def type(self, commands):
        self.shell.send(f"{{ {commands} }} </dev/null; echo {DONE}")

    def output(self):
        return list(iter(self.shell.read_line, DONE))


def wait_until_ready(log):
    wait_until(lambda: log.exists() and "ready" in log.read_text())


def test_the_tutorial_prints_what_it_says(sandbox):
    hosts = Hosts(sandbox)
    (sandbox.directory / "build").mkdir()
    for built in "bin", "python":
        (sandbox.directory / "build" / built).symlink_to(BUILD / built)
    first, second = Terminal(sandbox, hosts.add(1)), Terminal(sandbox, hosts.add(2))
    folder, printed, compared = sandbox.directory / "build/tutorial", [], 0
    for name, language, text in BLOCKS.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "python":
            (folder / name).write_text(text)
        elif language == "text":
            assert printed == text.splitlines()
            compared += 1
        elif not text.startswith("make "):  # `make test` has done that
            terminals = [first, second] if text.startswith(("export PATH", "# on host-a and host-b")) else [first]
            for terminal in terminals:
                terminal.type(text.replace("host-a:", f"{hosts.ipv4(1)}:"))
            printed = [line for terminal in terminals for line in terminal.output()]
            if log := re.search(r"^coordinatord .* 2>(\S+)", text, re.MULTILINE):
                wait_until_ready(folder / log[1])
    assert compared == 5


def test_the_readmes_worker_finds_the_mean(sandbox):
    worker, commands = re.search(
        r"```python\n(.*?)```\s+```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    ).groups()
    (sandbox.directory / "build").symlink_to(BUILD)
    (sandbox.directory / "mean.py").write_text(worker)
    terminal = Terminal(sandbox, [])
    terminal.type(commands.replace("make all python && ", "").replace(" run ", " run --private "))
    assert sorted(terminal.output()) == [f"[{rank}] rank {rank}: the mean is 500.5" for rank in range(4)]
