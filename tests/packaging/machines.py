"""Containers with a real systemd, and jobs in them."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from harness import PUPPET, ROOT, wait_until
from manual import example

PACKAGES = ROOT / "build/deb"
CONFIGURATION = "/etc/coordinatord/coordinatord.conf"
JOB = "puppet join 'allreduce int32 sum 5' leave"


def documented(start, containing="", page="install"):
    """The manual's own commands, for a root who answers no questions."""
    return example(page, start, containing).replace("sudo ", "").replace("apt install", "apt-get install -y")


class Machine:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.container = sandbox.start(ROOT / "tests/support/container", "boot", os.environ["COORD_TREE"])
        self.init = int(self.container.read_line())
        self.root = Path(f"/proc/{self.init}/root")

    def command(self, script, user="root"):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        return ["nsenter", f"--target={self.init}", "--all", *become, "sh", "-ec", f"cd; {script}"]

    def run(self, script, user="root", status=0):
        return self.sandbox.run(*self.command(script, user), status=status)

    def output(self, script, user="root"):
        return self.run(script, user).stdout.strip()

    def take_packages(self, source, directory):
        (self.root / "root" / directory).mkdir(parents=True)
        for package in source.glob("*.deb"):
            shutil.copy(package, self.root / "root" / directory)

    def operate(self, start, containing=""):
        """Runs a block of docs/operating.md."""
        self.run(documented(start, containing, "operating"))

    def drop_in(self, settings):
        directory = self.root / "etc/systemd/system/coordinatord.service.d"
        directory.mkdir(exist_ok=True)
        (directory / "for-test.conf").write_text(f"[Service]\n{settings}\n")
        self.run("systemctl daemon-reload")

    def start_waiting_client(self):
        """A client of the socket that does not connect a second time. It says what became of its greeting."""
        script = r"""use IO::Socket::UNIX; $| = 1;
            $daemon = IO::Socket::UNIX->new("/run/coordinatord/coordinatord.sock");
            print $daemon "\0\0\0\6\x08\1\x12\2\x08\1"; print "waiting\n";
            print read($daemon, $length, 4) ? "answered\n" : "dropped\n";"""
        client = self.sandbox.start(*self.command(f"exec perl -e '{script}'"))
        assert client.read_line() == "waiting"
        return client

    def show(self, name, unit="coordinatord"):
        return self.output(f"systemctl show --value --property={name} {unit}")

    def status(self):
        return json.loads(self.output("coordctl status --json"))

    def wait_journal(self, pattern, match="--unit=coordinatord"):
        return wait_until(lambda: self.output(f"journalctl --output=cat {match}"), lambda log: re.search(pattern, log))


@pytest.fixture
def bare_machine(sandbox):
    machine = Machine(sandbox)
    try:
        wait_until(lambda: machine.run("systemctl is-system-running", status=None).stdout, "running\n".__eq__)
        shutil.copy(PUPPET, machine.root / "usr/local/bin")
        machine.run("useradd --create-home ada")
        yield machine
    finally:
        print(machine.run("journalctl --lines=40", status=None).stdout)
        machine.container.popen.stdin.close()
        assert machine.container.wait() == 0


@pytest.fixture
def machine(bare_machine):
    bare_machine.take_packages(PACKAGES, "build/deb")
    bare_machine.run(documented("sudo apt install"))
    return bare_machine


class HeldJob:
    """An ordinary user's `coordctl run`, whose workers add up numbers whenever the test lets rank 0."""

    def __init__(self, machine, steps, variables=""):
        others = "puppet join " + '"allreduce int32 sum 5" ' * steps + "leave"
        workers = f"if [ $COORD_RANK = 0 ]; then exec puppet; else exec {others} >/dev/null; fi"
        self.machine = machine
        self.run = machine.sandbox.start(*machine.command(f"{variables} coordctl run -n 3 -- sh -c '{workers}'", "ada"))
        self.id = int(self.do("join").split()[-1])

    def do(self, command):
        self.run.send(command)
        return self.run.read_line()

    def step(self):
        assert self.do("allreduce int32 sum 1").endswith("ok 11")

    def finish(self):
        assert self.do("leave").endswith("ok")
        self.run.popen.stdin.close()
        assert self.run.wait() == 0
        assert {job["id"]: job["state"] for job in self.machine.status()["jobs"]}[self.id] == "succeeded"
