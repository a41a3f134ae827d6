"""The commands in the manual's console blocks print what the page shows."""

import re
import sys
from pathlib import Path

import pytest
from conftest import PACKAGE
from harness import BUILD, ROOT

PAGES = ["messages", "python", "recovery", "shared-state", "workers"]


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_print_what_the_page_shows(daemon, tmp_path, page):
    """A command that runs NAME.py gets the Python block above it. The ranks' lines may come in any order."""
    (tmp_path / "build").symlink_to(BUILD)
    path = f"{BUILD}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
    env = {"COORD_ADDRESS": daemon.socket, "PYTHONPATH": PACKAGE, "PATH": path}
    program, commands = "", 0
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S):
        if language == "python":
            program = block
        if language != "console":
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            for name in re.findall(r"\w+\.py", command):
                (tmp_path / name).write_text(program)
            printed = daemon.sandbox.run("sh", "-c", command, env=env, cwd=tmp_path).stdout
            assert sorted(printed.splitlines()) == sorted(shown.splitlines()), command
            commands += 1
    assert commands
