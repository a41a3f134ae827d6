"""The Debian packages under a real systemd. Each test boots a container of its own."""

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


def documented(start):
    return example("install", start).replace("sudo ", "")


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

    def show(self, name):
        return self.output(f"systemctl show --value --property={name} coordinatord")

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
    directory = bare_machine.root / "root/build/deb"
    directory.mkdir(parents=True)
    for package in PACKAGES.glob("*.deb"):
        shutil.copy(package, directory)
    bare_machine.run(documented("sudo apt install").replace("apt install", "apt-get install -y"))
    return bare_machine


class HeldJob:
    """An ordinary user's `coordctl run`, whose workers add up numbers whenever the test lets rank 0."""

    def __init__(self, machine, steps):
        others = "puppet join " + '"allreduce int32 sum 5" ' * steps + "leave"
        workers = f"if [ $COORD_RANK = 0 ]; then exec puppet; else exec {others} >/dev/null; fi"
        self.machine = machine
        self.run = machine.sandbox.start(*machine.command(f"coordctl run -n 3 -- sh -c '{workers}'", "ada"))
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
        assert [(job["id"], job["state"]) for job in self.machine.status()["jobs"]] == [(self.id, "succeeded")]


def test_lintian_finds_nothing(sandbox):
    (changes,) = PACKAGES.glob("*.changes")
    sandbox.run("lintian", "--allow-root", "--fail-on", "error,warning", changes, timeout=300)


def test_a_first_job_and_its_lines_in_the_journal(machine):
    assert machine.output(f"ps -o user:20= -p {machine.show('MainPID')}") == "coordinatord"
    for name in "first", "second":
        assert machine.output(f"coordctl run -n 4 --name {name} -- {JOB}", "ada").count("ok 20") == 4
    assert re.search(r"\b1 +first +succeeded", machine.output("coordctl status", "ada"))
    machine.wait_journal("second.*succeeded")
    lines = machine.wait_journal("succeeded", "-t coordinatord JOB_ID=1").splitlines()
    assert len(lines) > 1 and all(line.startswith("job 1 (first): ") for line in lines)
    # Without coordctl, a worker finds the daemon on its default port.
    assert "ok 5" in machine.output(f"COORD_JOB=alone COORD_SIZE=1 {JOB}", "ada")

    machine.run("systemctl stop coordinatord")
    assert (machine.show("Result"), machine.show("ExecMainStatus"), machine.show("MainPID")) == ("success", "0", "0")
    assert len(machine.status()["jobs"]) == 3, "the socket starts it again"

    verdict = machine.run(
        "systemd-analyze verify --man=no --recursive-errors=no coordinatord.service coordinatord.socket"
    )
    assert not verdict.stderr
    exposure = re.search(r"exposure level.*: ([\d.]+)", machine.output("systemd-analyze security coordinatord"))[1]
    assert float(exposure) <= 1.5

    machine.run("dpkg --purge coordinatord libcoordclient-dev libcoordclient1")
    assert machine.output("ps -e -o comm=").count("coordinatord") == 0
    assert (
        machine.output("find /etc /usr /var/lib /run/coordinatord -name '*coordinatord*' ! -path /run/coordinatord")
        == ""
    )


def test_reload_applies_a_good_file_and_refuses_a_bad_one(machine):
    pid = machine.show("MainPID")
    machine.run(f"echo 'max_open_jobs = 1' >{CONFIGURATION}; systemctl reload coordinatord")
    machine.wait_journal("reloaded")
    machine.run("coordctl create --size 2")
    assert "max_open_jobs" in machine.run("coordctl create --size 2", status=1).stderr

    machine.run(f"printf 'max_open_jobs = 5\\ndead_afterr = 1\\n' >{CONFIGURATION}")
    machine.run("systemctl reload coordinatord", status=1)
    machine.wait_journal(f"{CONFIGURATION}:2: .*dead_afterr")
    assert "max_open_jobs" in machine.run("coordctl create --size 2", status=1).stderr
    assert machine.show("MainPID") == pid

    machine.run("systemctl restart coordinatord", status=1)
    machine.run(f"echo >{CONFIGURATION}; systemctl restart coordinatord; coordctl create --size 2")


def test_a_job_outlives_a_restart_and_an_upgrade(machine):
    job = HeldJob(machine, steps=3)
    pids = {machine.show("MainPID")}
    machine.run(f"echo 'dead_after = 99' >>{CONFIGURATION}; systemctl restart coordinatord")
    pids.add(machine.show("MainPID"))
    job.step()
    machine.run("systemctl stop coordinatord.socket coordinatord.service")
    job.step()
    machine.run("systemctl start coordinatord")
    pids.add(machine.show("MainPID"))

    # The next release is these packages with a higher version.
    machine.run(r"""
        for name in coordinatord libcoordclient1 libcoordclient-dev; do
            dpkg-deb --raw-extract build/deb/${name}_*.deb $name
            sed -i -E 's/^Version: .*/&+next/; s/(libcoordclient1 \(= [^)]*)/\1+next/' $name/DEBIAN/control
            dpkg-deb -Znone --build $name next-$name.deb
        done
        apt-get install -y ./next-*.deb""")
    assert machine.output("dpkg-query --show coordinatord").endswith("+next")
    pids.add(machine.show("MainPID"))
    assert len(pids - {"0"}) == 4
    assert machine.output(f"tail -1 {CONFIGURATION}") == "dead_after = 99"
    job.step()
    job.finish()


def test_the_watchdog_brings_back_a_frozen_daemon(machine):
    assert machine.show("WatchdogUSec") == "30s"
    machine.run("""
        mkdir /etc/systemd/system/coordinatord.service.d
        printf '[Service]\\nWatchdogSec=3\\n' >/etc/systemd/system/coordinatord.service.d/impatient.conf
        systemctl daemon-reload; systemctl restart coordinatord""")
    job = HeldJob(machine, steps=2)
    frozen, started = machine.show("MainPID"), int(machine.show("ExecMainStartTimestampMonotonic"))
    wait_until(lambda: int(machine.show("WatchdogTimestampMonotonic")) > started + 3_000_000)
    assert machine.show("MainPID") == frozen, "a healthy daemon is left alone"
    machine.run(f"kill -STOP {frozen}")
    job.step()
    machine.wait_journal("Watchdog timeout")
    assert str(machine.status()["daemon"]["pid"]) != frozen
    job.step()
    job.finish()


def test_make_install_gives_a_service_that_starts(sandbox, bare_machine):
    machine = bare_machine
    sandbox.run("make", "-C", ROOT, "install", f"DESTDIR={machine.root}", env={"MAKEFLAGS": None})
    machine.run("systemctl start coordinatord")
    assert machine.output(f"ps -o uid= -p {machine.show('MainPID')}") != "0"
    assert machine.output(f"coordctl run -n 2 -- {JOB}", "ada").count("ok 10") == 2
    machine.run("systemctl stop coordinatord")
    machine.run(documented("sudo systemd-sysusers"))
    machine.run("grep ^coordinatord: /etc/group")
    assert [job["state"] for job in machine.status()["jobs"]] == ["succeeded"]


def test_the_key_comes_as_a_credential(machine):
    machine.run(documented("sudo install -d"))
    machine.wait_journal(r"ready: listen=\[::\]:26540 .*key=yes")
    machine.run("setpriv --reuid=coordinatord cat /etc/credstore/coordinatord.key", status=1)

    assert "key" in machine.run("coordctl status --address 127.0.0.1:26540", "ada", status=1).stderr
    assert "group" in machine.run("coordctl status", "ada", status=1).stderr
    machine.run(documented("sudo usermod"))
    assert machine.output(f"coordctl run -n 2 -- {JOB}", "ada").count("ok 10") == 2
    remote = "COORD_ADDRESS=127.0.0.1:26540 COORD_KEY_FILE=~/cluster.key"
    assert machine.output(f"{remote} coordctl run -n 2 -- {JOB}", "ada").count("ok 10") == 2
