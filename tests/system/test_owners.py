"""Users' keys and accounts: whose a job is, what others may do to it and see of it, revocation and a change of key."""

import json
import os
import pwd
import re
import shutil
import struct
import urllib.request

import pytest
import wire
from cluster import Cluster
from harness import COORDCTL, PUPPET, Code, together, wait_until
from survivors import agreed, commit_until_regroup, send, team

TOKEN = b"t" * 16


@pytest.fixture
def cluster(sandbox):
    return Cluster(sandbox)


def test_two_users_each_have_their_own_job_of_one_name(cluster):
    alices, bobs = (cluster.daemon.joining("train", size=2, key_file=cluster.key_of(user)) for user in ("alice", "bob"))
    wait_until(lambda: len(cluster.daemon.status()["jobs"]) == 2)
    cluster.daemon.restart()
    teams = {
        user: [first, cluster.daemon.joining("train", size=2, key_file=cluster.key_of(user))]
        for user, first in (("alice", alices), ("bob", bobs))
    }
    for value, (user, workers) in enumerate(teams.items(), 1):
        assert together([each.joined() for each in workers], f"allreduce int32 sum {value}") == [str(2 * value)] * 2
        status = json.loads(cluster.ctl(user, "status", "train", "--json").stdout)
        assert (status["user"], status["jobs"][0]["id"], status["jobs"][0]["owner"]) == (user, workers[0].job, user)
    said = cluster.daemon.ctl("cancel", "train", status=1).stderr
    assert f"job {alices.job} of user alice" in said and f"job {bobs.job} of user bob" in said
    cluster.ctl("bob", "cancel", "train")
    assert [cluster.daemon.job(each.job)["state"] for each in (alices, bobs)] == ["running", "cancelled"]


def test_only_the_owner_and_administrators_use_a_job(cluster, tmp_path, records):
    job = int(cluster.ctl("alice", "create", "--size", 2, "--input", tmp_path / "data").stdout)
    refusal = f"job {job} belongs to user alice, and you are user bob"
    assert refusal in cluster.daemon.joining(job, key_file=cluster.key_of("bob")).error(Code.ACCESS)
    for words in ["cancel", job], ["wait", job], ["drain", "h", "--job", job], ["splits", job]:
        assert refusal in cluster.ctl("bob", *words, status=1).stderr
    assert "only an administrator" in cluster.ctl("bob", "drain", "h", status=1).stderr
    assert cluster.daemon.job(job)["refusal"] == "" and not cluster.daemon.status()["drained_hosts"]
    workers = [cluster.daemon.joining(job, key_file=key) for key in (cluster.key_of("alice"), cluster.key)]
    assert together([each.joined() for each in workers], "allreduce int32 sum 1") == ["2", "2"]
    cluster.daemon.ctl("cancel", job)

    clusters_own = cluster.daemon.create(1)
    assert "belongs to the cluster's administrators" in cluster.ctl("alice", "cancel", clusters_own, status=1).stderr


def test_every_request_that_names_anothers_job_is_refused(cluster):
    def talk(user, *bodies):
        digits = cluster.key_of(user).read_text().split()[2]
        client = ["openssl", "s_client", "-quiet", "-connect", cluster.daemon.address]
        frames = [wire.frame(id=number, **body) for number, body in enumerate([{"hello": {"version": 1}}, *bodies], 1)]
        goodbye = struct.pack(">I", 2**31)
        psk = ["-psk_identity", f"coordinatord:{user}", "-psk", digits]
        said = cluster.sandbox.run(*client, *psk, input=b"".join(frames) + goodbye, text=False, status=None).stdout
        replies = []
        while said:
            end = 4 + struct.unpack(">I", said[:4])[0]
            replies.append(wire.Reply.FromString(said[4:end]))
            said = said[end:]
        return replies[1:-1]

    create = {"create": {"spec": {"size": 2}, "token": TOKEN}}
    job = talk("alice", create)[0].standing.job
    ref = {"id": job}
    part = {"token": TOKEN, "host": "h", "count": 1, "address": "127.0.0.1"}
    requests = {
        **create,
        "join": {"job": ref, "identity": {"token": TOKEN, "host": "h"}, "endpoint": {"address": "127.0.0.1"}},
        "leave": {"job": ref, "token": TOKEN},
        "wait": ref,
        "cancel": {"job": ref},
        "supervise": ref,
        "exited": {"job": job},
        "input": {"job": job},
        "vw_id": {"job": job},
        "drain_job": {"job": ref, "host": "h"},
        "launch": {"job": ref, "part": part},
        "feed": {"job": ref},
        "vw_node": {"job": job},
        "backup": {},
        "reload": {},
    }
    replies = talk("bob", *({kind: body} for kind, body in requests.items()))
    assert [reply.error.code for reply in replies] == [Code.ACCESS] * len(requests)
    # A new kind of request must be added above, unless it names no job or acts only on the sender's own seat.
    others = {"hello", "status", "drain", "heartbeat", "shared", "members"}
    assert {field.name for field in wire.Request.DESCRIPTOR.oneofs_by_name["body"].fields} - others == set(requests)


def test_others_and_http_see_only_a_jobs_outline(sandbox, tmp_path, records):
    cluster = Cluster(sandbox, http_listen="127.0.0.1:0")
    job = int(cluster.ctl("alice", "create", "--size", 1, "--name", "train", "--input", tmp_path / "data").stdout)
    cluster.team("alice", 1, job, host="private-host")[0].do("abort private-reason")
    cluster.daemon.wait_job(job, state="failed")

    def http(path):
        with urllib.request.urlopen(f"http://{cluster.daemon.settings['http_listen']}{path}") as answer:
            return answer.read().decode()

    def secrets_in(text):
        return [word for word in ("private-host", "private-reason", '"files"') if word in text]

    views = [cluster.ctl("bob", "status", *words).stdout for words in ([], ["--json"], [job], [job, "--json"])]
    views += [http("/status.json"), http(f"/status.json?job={job}")]
    for text in views:
        assert not secrets_in(text) and all(word in text for word in ("train", "alice", "failed"))
    assert "only its owner" in cluster.ctl("bob", "tree", job, status=1).stderr
    assert "alice" not in http("/metrics")
    cluster.reload(http_shows_users_jobs="yes")
    for text in cluster.ctl("alice", "status", job, "--json").stdout, http(f"/status.json?job={job}"):
        assert len(secrets_in(text)) == 3


def test_a_key_with_another_name_edited_in_opens_nothing(cluster):
    tag, _, digits = cluster.key_of("bob").read_text().split()
    for number, text in enumerate([f"{tag} alice {digits}", f"{tag} root {digits}", digits, f"{tag} {digits}"]):
        (cluster.sandbox.directory / f"edited{number}.key").write_text(text)
        assert "key" in cluster.ctl(f"edited{number}", "status", status=1).stderr
    (cluster.sandbox.directory / "saved.key").write_text(f"\ufeff{tag} bob  {digits.lower()}\r\n\r\n")
    assert "You are user bob." in cluster.ctl("saved", "status").stdout


def test_a_users_key_is_hkdf_of_the_clusters_and_cannot_stand_in_for_it(cluster):
    sandbox, alices = cluster.sandbox, cluster.key_of("alice")
    inputs = ["digest:SHA256", f"hexkey:{cluster.key.read_text().strip()}", "salt:user-key-1", "info:alice"]
    derived = sandbox.run("openssl", "kdf", "-keylen", 32, *(w for i in inputs for w in ("-kdfopt", i)), "HKDF").stdout
    assert alices.read_text() == f"user-key-1 alice {derived.strip().replace(':', '')}\n"
    assert alices.stat().st_mode & 0o777 == 0o600

    new = sandbox.directory / "new"
    assert "it is a user's key" in sandbox.ctl("keygen", "--user", "bob", "--key-file", alices, new, status=1).stderr
    for words in ["--user", "bob"], ["--key-file", cluster.key], ["--user", "a b", "--key-file", cluster.key]:
        sandbox.ctl("keygen", *words, new, status=2)
    assert not new.exists()
    process = sandbox.daemon(start=False, key_file=alices).launch()
    assert process.wait() == 1 and "it is a user's key" in process.log


def test_a_users_key_says_who_it_is_on_the_socket_too(cluster):
    env = {"COORD_KEY_FILE": cluster.key_of("alice")}
    cluster.daemon.ctl("run", "-n", 2, "--name", "train", "--", PUPPET, "join", "barrier", "leave", env=env)
    assert [(job["owner"], job["state"]) for job in cluster.daemon.status()["jobs"]] == [("alice", "succeeded")]


@pytest.mark.parametrize("fault", ["missing", "unreadable", "junk"])
def test_a_key_file_that_cannot_be_used_fails_on_the_socket_of_a_daemon_with_a_key(cluster, fault):
    sandbox, daemon, bad = cluster.sandbox, cluster.daemon, cluster.sandbox.directory / "bad.key"
    if fault == "unreadable":
        bad.mkdir()  # which stops root too
    elif fault == "junk":
        bad.write_text("user-key-1 alice\n")
    job, env = int(cluster.ctl("bob", "create", "--size", 1).stdout), {"COORD_KEY_FILE": bad}
    assert str(bad) in daemon.ctl("cancel", job, env=env, status=1).stderr
    assert str(bad) in daemon.joining("train", size=1, address=daemon.socket, key_file=bad).error(Code.ACCESS)
    assert [each["state"] for each in daemon.status()["jobs"]] == ["forming"]

    workers = "-n", 2, "--", PUPPET, "join", "barrier", "leave"
    sandbox.daemon().ctl("run", *workers, env=env)
    sandbox.ctl("run", "--private", *workers, env=env)


def test_a_user_with_a_key_can_run_a_private_daemon(cluster):
    job = "run", "--private", "-n", 2, "--", PUPPET, "join", "allreduce int32 sum 5", "leave"
    assert cluster.sandbox.ctl(*job, env={"COORD_KEY_FILE": cluster.key_of("alice")}).stdout.count("ok 10") == 2


def test_two_users_vowpal_wabbit_nodes_of_one_name_do_not_meet(sandbox):
    def unique_id(user):
        env = {"COORD_ADDRESS": cluster.daemon.address, "COORD_JOB": "train"}
        env |= {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_RANK": 0}
        key = cluster.key_of(user) if user else cluster.key
        words = sandbox.ctl("vw-args", "--key-file", key, env=env).stdout.split()
        return words[words.index("--unique_id") + 1]

    cluster = Cluster(sandbox, vw_listen="127.0.0.1:0")
    assert len({unique_id(user) for user in ("alice", "alice", "bob", None)}) == 3


def test_a_reload_revokes_a_user_and_cancels_their_jobs(cluster):
    alices, bobs = cluster.team("alice", 2), cluster.team("bob", 2)
    cluster.key_of("al")
    bobs[0].send("barrier")
    cluster.reload(revoked_users="carol, bob")
    assert "user bob is revoked" in bobs[0].error(Code.CANCELLED, Code.ACCESS)
    assert "user bob is revoked" in cluster.ctl("bob", "status", status=1).stderr
    assert cluster.daemon.job(bobs[0].job)["state"] == "cancelled"
    together(alices, "barrier")
    cluster.reload(revoked_users="bob, caro")
    news = re.findall(r"user (caro\w*) is (.*revoked)", cluster.daemon.log)
    assert news == [("carol", "revoked"), ("caro", "revoked"), ("carol", "no longer revoked")]

    cluster.daemon.settings["revoked_users"] = "alice"
    cluster.daemon.restart()
    cluster.daemon.wait_job(alices[0].job, state="cancelled")
    for user in "bob", "al":
        cluster.ctl(user, "status")


def test_the_clusters_key_changes_under_running_jobs(cluster):
    sandbox, daemon = cluster.sandbox, cluster.daemon
    copy = shutil.copy(cluster.key, sandbox.directory / "copy.key")
    workers = cluster.team("alice", 2) + daemon.team(2, key_file=copy)
    shutil.copy(cluster.key_of("alice"), sandbox.directory / "old.key")

    previous = cluster.key.rename(sandbox.directory / "previous.key")
    sandbox.ctl("keygen", cluster.key)
    cluster.reload(previous_key_file=previous)
    for user in "alice", "bob":  # her key is old, and his is new
        cluster.ctl(user, "status")
    daemon.restart()
    together(workers, "barrier")
    cluster.wait_present(workers)

    shutil.copy(cluster.key, copy)
    cluster.key_of("alice").unlink()
    cluster.key_of("alice")
    cluster.reload(previous_key_file=None)
    assert "its key is not ours" in cluster.ctl("old", "status", status=1).stderr
    daemon.restart()
    together(workers, "leave")
    for job in {worker.job for worker in workers}:
        daemon.wait_job(job, state="succeeded")


def test_the_operator_is_told_who_has_the_previous_key(sandbox):
    cluster = Cluster(sandbox, http_listen="127.0.0.1:0")
    daemon = cluster.daemon
    cluster.team("alice", 2)
    cluster.key_of("carol")
    previous = cluster.key.rename(sandbox.directory / "previous.key")
    sandbox.ctl("keygen", cluster.key)
    cluster.reload(previous_key_file=previous)
    with urllib.request.urlopen(f"http://{daemon.ready['http_listen']}/metrics") as page:
        assert b"connections_with_previous_key 2\n" in page.read()
    for user in "alice", "bob", "carol", "carol":  # only his key is new
        cluster.ctl(user, "status")
    cluster.reload()
    assert re.findall(r"user (\w+) still uses the previous key", daemon.log) == ["alice", "carol", "alice"]
    assert "key has changed" not in daemon.log

    cluster.key.unlink()
    sandbox.ctl("keygen", cluster.key)
    assert "previous_key_file does not name the old one" in daemon.ctl("reload").stderr


def test_an_owner_drains_one_job_from_a_host(cluster, tmp_path, records):
    daemon, options = cluster.daemon, ["--size", 3, "--input", tmp_path / "data", "--on-failure", "shrink"]
    jobs = {user: int(cluster.ctl(user, "create", *options).stdout) for user in ("alice", "bob")}
    alices, bobs = (team(daemon, job, 3, "mixed", key_file=cluster.key_of(user)) for user, job in jobs.items())
    assert "at the next commit" in cluster.ctl("alice", "drain", "host1", "--job", jobs["alice"]).stdout
    daemon.restart()
    env = {"COORD_ADDRESS": daemon.address, "COORD_KEY_FILE": cluster.key_of("alice")}
    waiter = cluster.sandbox.start(COORDCTL, "drain", "host1", "--job", jobs["alice"], "--wait", env=env)
    commit_until_regroup(alices)
    send(alices, "recover")
    alices.pop(1).error(Code.RETIRED)
    assert waiter.wait() == 0
    assert "host1 is drained" in daemon.joining(jobs["alice"], host="host1", key_file=cluster.key).error(Code.REFUSED)
    agreed(bobs, "commit")
    assert [daemon.job(job)["drained_hosts"] for job in jobs.values()] == [["host1"], []]
    assert not any(worker["retiring"] for worker in daemon.job(jobs["bob"])["workers"])
    cluster.ctl("alice", "drain", "host1", "--job", jobs["alice"], "--undo")
    assert not daemon.job(jobs["alice"])["drained_hosts"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be someone else")
def test_with_local_users_the_account_says_who_it_is(sandbox):
    cluster = Cluster(sandbox, local_users="yes")
    daemon, name = cluster.daemon, pwd.getpwuid(65534).pw_name
    for path in sandbox.directory, daemon.socket.parent:
        path.chmod(0o755)
    program = shutil.copy(COORDCTL, sandbox.directory)

    def as_account(uid, *words, **options):
        env = {"COORD_ADDRESS": daemon.socket}
        return sandbox.run(program, *words, env=env, user=uid, group=os.getegid(), extra_groups=[], **options)

    job = int(as_account(65534, "create", "--size", 1, "--name", "train").stdout)
    assert f"belongs to user {name}, and you are user 54321" in as_account(54321, "cancel", job, status=1).stderr
    assert "only an administrator" in as_account(54321, "drain", "h", status=1).stderr
    assert cluster.team(name, 1)[0].job == job
    daemon.ctl("cancel", job)

    assert "Permission denied" in as_account(54321, "status", "--key-file", cluster.key, status=1).stderr
    cluster.key.chmod(0o644)
    as_account(54321, "drain", "h", "--key-file", cluster.key)
    assert daemon.status()["drained_hosts"] == ["h"]


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"local_users": "yes"}, "with local_users it needs a key"),
        ({"revoked_users": "alice"}, "revoked_users has no effect"),
        ({"revoked_users": '"alice"'}, "without quotes"),
    ],
)
def test_settings_that_would_protect_nothing_are_refused(sandbox, settings, cause):
    process = sandbox.daemon(start=False, **settings).launch()
    assert process.wait() == 1 and cause in process.log
