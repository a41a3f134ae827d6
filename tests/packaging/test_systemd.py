"""The Debian packages under a real systemd. Each test boots a container of its own."""

import os
import re
from pathlib import Path

from harness import ROOT, wait_until
from machines import CONFIGURATION, JOB, PACKAGES, HeldJob, documented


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

    machine.run(f"echo >{CONFIGURATION}; chmod 600 {CONFIGURATION}")
    machine.run("systemctl reload coordinatord", status=1)
    machine.wait_journal(f"{CONFIGURATION}: Permission denied")

    machine.run("systemctl restart coordinatord", status=1)
    machine.run(
        f"chmod 644 {CONFIGURATION}; echo >{CONFIGURATION}; systemctl restart coordinatord; coordctl create --size 2"
    )


def test_reload_works_without_the_socket(machine):
    machine.run(f"""systemctl stop coordinatord.socket coordinatord
        mkdir /etc/systemd/system/coordinatord.socket.d; cd /etc/systemd/system/coordinatord.socket.d
        printf '[Socket]\\nListenStream=\\nListenStream=127.0.0.1:26540\\n' >tcp.conf
        echo 'socket = off' >{CONFIGURATION}; systemctl daemon-reload; systemctl start coordinatord""")
    machine.wait_journal("ready: .*socket=off")
    machine.run("systemctl reload coordinatord")
    machine.wait_journal("reloaded")
    machine.run(f"echo 'listen = [::]:26540' >>{CONFIGURATION}; systemctl reload coordinatord", status=1)
    machine.wait_journal("it needs a key.*the old settings stay")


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


def test_an_upgrade_from_the_first_release_keeps_jobs_and_waiting_clients(bare_machine):
    machine = bare_machine
    machine.take_packages(Path(os.environ["COORD_OLD_PACKAGES"]), "old")
    machine.take_packages(PACKAGES, "build/deb")
    machine.run("apt-get install -y ./old/*.deb")
    machine.run(f"coordctl run -n 2 --name before -- {JOB}", "ada")
    machine.operate("sudo systemctl stop", "cp -a /var/lib")
    assert machine.status()["daemon"]["version"] == "0.1.0"
    job = HeldJob(machine, steps=2)
    job.step()

    # The old daemon is kept from starting, so the client waits on the socket until the new package starts its own.
    socket = machine.show("InvocationID", "coordinatord.socket")
    machine.drop_in("ExecStartPre=/bin/sh -c '! coordinatord --version | grep -qF 0.1.0 || exec sleep infinity'")
    machine.run("systemctl restart --no-block coordinatord")
    wait_until(lambda: machine.show("SubState"), "start-pre".__eq__)
    client = machine.start_waiting_client()
    machine.run(documented("sudo apt install"))
    assert client.read_line() == "answered"
    assert machine.show("InvocationID", "coordinatord.socket") == socket
    assert machine.status()["daemon"]["version"] != "0.1.0"
    job.step()
    job.finish()

    machine.run("rm -r /etc/systemd/system/coordinatord.service.d; systemctl daemon-reload")
    machine.operate("sudo apt install --allow-downgrades")
    status = machine.status()
    assert (status["daemon"]["version"], [job["name"] for job in status["jobs"]]) == ("0.1.0", ["before"])


def test_service_and_socket_outlast_any_number_of_failed_starts(machine):
    machine.drop_in("RestartSec=20ms")
    machine.run(f"echo nonsense >{CONFIGURATION}; kill {machine.show('MainPID')}")
    wait_until(lambda: int(machine.show("NRestarts")))
    client = machine.start_waiting_client()
    wait_until(lambda: int(machine.show("NRestarts")), lambda count: count > 25)  # past the socket's limit too
    machine.run(f"echo >{CONFIGURATION}")
    assert client.read_line() == "answered"
    assert machine.output(f"coordctl run -n 2 -- {JOB}", "ada").count("ok 10") == 2


def test_the_state_directory_is_the_units_unless_the_service_can_keep_another(machine):
    def ids_after_restart():
        machine.run("systemctl restart coordinatord")
        return [job["id"] for job in machine.status()["jobs"]]

    machine.run("coordctl create --size 1; install -d -o coordinatord /srv/state")
    for directory, why in ("/srv/state", "is not writable"), ("/var/tmp/state", "would be emptied"):
        machine.run(f"echo 'state_dir = {directory}' >{CONFIGURATION}; systemctl restart coordinatord", status=1)
        machine.wait_journal(f"state_dir {directory} {why}.*The unit's StateDirectory is /var/lib/coordinatord")
    machine.run(f"echo >{CONFIGURATION}")
    assert ids_after_restart() == [1]

    machine.drop_in("StateDirectory=\nStateDirectory=elsewhere")
    assert ids_after_restart() == []
    machine.run("test -s /var/lib/elsewhere/state.db")
    machine.drop_in("ReadWritePaths=/srv/state")
    machine.run(f"echo 'state_dir = /srv/state' >{CONFIGURATION}")
    assert ids_after_restart() == []
    machine.run("test -s /srv/state/state.db")


def test_the_watchdog_brings_back_a_frozen_daemon(machine):
    assert machine.show("WatchdogUSec") == "30s"
    machine.drop_in("WatchdogSec=3")
    machine.run("systemctl restart coordinatord")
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
