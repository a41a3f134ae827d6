"""The steps of docs/operating.md, run from its own text under a real systemd."""

import json
import shutil

from harness import wait_until
from machines import CONFIGURATION, JOB, HeldJob, documented

STATE = "/var/lib/coordinatord/state.db"
BACKUP = "var/backups/coordinatord.backup"
FETCH_METRICS = r'exec 3<>/dev/tcp/127.0.0.1/26541; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'
REMOTE = "COORD_ADDRESS=127.0.0.1:26540 COORD_KEY_FILE=~/{}.key"


def job_names(machine):
    return [job["name"] for job in machine.status()["jobs"]]


def restore(machine):
    machine.operate("sudo systemctl stop", "--restore")


def hand_out_key(machine, user):
    """The user's key goes to ada's home, in the place of an older one."""
    machine.run(documented("coordctl keygen --user", page="operating").replace("alice", user))
    machine.run(f"install -m 600 -o ada {user}.key ~ada/; rm {user}.key")


def test_revoking_a_user_and_changing_the_key_while_jobs_run(machine):
    machine.run(documented("sudo install -d"))
    for user in "alice", "bob":
        hand_out_key(machine, user)
    alices, bobs = (HeldJob(machine, 4, REMOTE.format(user)) for user in ("alice", "bob"))
    pid = machine.show("MainPID")
    machine.operate("echo 'revoked_users")
    assert "alice is revoked" in machine.run(f"{REMOTE.format('alice')} coordctl status", "ada", status=1).stderr
    assert alices.run.wait() == 1 and "revoked" in alices.run.log
    assert machine.show("MainPID") == pid
    bobs.step()

    machine.operate("sudo mv")
    machine.run("systemctl reload coordinatord; cp -p ~ada/bob.key ~ada/stale.key")
    machine.run(f"{REMOTE.format('stale')} coordctl status", "ada")
    bobs.step()
    hand_out_key(machine, "bob")
    bobs.step()
    machine.operate("sudo rm")
    assert "key" in machine.run(f"{REMOTE.format('stale')} coordctl status", "ada", status=1).stderr
    bobs.step()
    bobs.finish()

    machine.run(f"echo 'local_users = yes' >>{CONFIGURATION}; systemctl restart coordinatord")
    assert json.loads(machine.output("coordctl status --json", "ada"))["user"] == "ada"
    for command in "backup copy", "reload":
        assert "only an administrator" in machine.run(f"coordctl {command}", "ada", status=1).stderr
    machine.run("systemctl reload coordinatord")


def test_a_state_that_cannot_be_used_is_restored_or_reset(machine):
    def break_state(script, complaint):
        machine.run(f"kill -STOP {machine.show('MainPID')}; {script}; systemctl kill --signal=KILL coordinatord")
        machine.wait_journal(complaint)

    job = HeldJob(machine, steps=3)
    machine.run("coordctl create --size 1 --name kept")
    machine.operate("sudo coordctl backup")
    ids = {int(machine.output("coordctl create --size 1 --name lost"))}
    assert "in use by another coordinatord" in machine.run(f"coordinatord --restore /{BACKUP}", status=1).stderr
    for script, complaint in [
        (f"echo nonsense | dd of={STATE} conv=notrunc; rm {STATE}-wal", "is damaged"),
        (f"printf '\\177' | dd of={STATE} bs=1 seek=63 conv=notrunc; rm {STATE}-wal", "from a newer coordinatord"),
        (f"rm {STATE}", "is missing, though its log is there"),
    ]:
        break_state(script, complaint)
        restore(machine)
        assert job_names(machine) == ["", "kept"]
        ids.add(int(machine.output("coordctl create --size 1")))
        job.step()
    job.finish()

    break_state(f"mkdir /var/lib/coordinatord/restoring; rm {STATE}*", "a restore was cut short")
    machine.operate("sudo systemctl stop", "--reset")
    assert job_names(machine) == []
    ids.add(int(machine.output("coordctl create --size 1")))
    assert len(ids) == 5
    assert machine.output("find /var/lib/coordinatord/ ! -user coordinatord") == ""


def test_a_back_up_is_restored_on_a_host_whose_daemon_has_never_run(sandbox, machine):
    daemon = sandbox.daemon()
    daemon.create(1, "--name", "moved")
    daemon.ctl("backup", sandbox.directory / "copy")
    shutil.copy(sandbox.directory / "copy", machine.root / BACKUP)
    machine.run("systemctl disable --now coordinatord.socket coordinatord")
    assert "cannot reach" in machine.run("coordctl status", status=1).stderr
    machine.run("rm -r /var/lib/coordinatord /var/lib/private/coordinatord")
    restore(machine)
    assert job_names(machine) == ["moved"]
    assert machine.output(f"coordctl run -n 2 -- {JOB}", "ada").count("ok 10") == 2


def test_a_lack_of_descriptors_a_full_disk_and_a_lack_of_a_key_are_repaired(machine):
    machine.drop_in("LimitNOFILE=20")
    machine.run("systemctl restart coordinatord")
    run = machine.sandbox.start(*machine.command(f"coordctl run -n 16 -- {JOB}", "ada"))
    machine.wait_journal("cannot accept connections")
    machine.operate("sudo mkdir -p")
    assert run.wait() == 0

    machine.run(f"""systemctl stop coordinatord.socket coordinatord
        mount -t tmpfs -o size=64m,mode=700 tmpfs /var/lib/private/coordinatord
        echo 'http_listen = 127.0.0.1:26541' >{CONFIGURATION}; systemctl start coordinatord
        ! cat /dev/zero >/var/lib/coordinatord/ballast""")
    wait_until(lambda: machine.run("coordctl create --size 1", status=None).returncode)
    machine.wait_journal("disk is full")
    page = machine.output(f"bash -c '{FETCH_METRICS}'")
    assert page.startswith("HTTP/1.0 200") and "coordinatord_budget_refusals_total 1" in page
    machine.run("rm /var/lib/coordinatord/ballast")
    machine.run("coordctl create --size 1")

    machine.run(f"echo 'listen = [::]:26540' >{CONFIGURATION}; systemctl restart coordinatord", status=1)
    machine.wait_journal("beyond loopback it needs a key")
    machine.run(f"echo >{CONFIGURATION}")
    machine.run(documented("sudo install -d"))
    machine.run("coordctl status --address 127.0.0.1:26540", status=1)
    machine.wait_journal("turned away 127.0.0.1:.* requires a key")
