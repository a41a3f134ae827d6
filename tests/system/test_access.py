"""Who may talk to the daemon, and what becomes of their text."""

import contextlib
import os
import shutil
import signal
import stat
import struct

import pytest
import wire
from harness import COORDCTL, Code, together


def make_key(sandbox, name):
    sandbox.ctl("keygen", sandbox.directory / name)
    return sandbox.directory / name


@pytest.fixture
def key(sandbox):
    return make_key(sandbox, "key")


@pytest.fixture
def keyed(sandbox, key):
    return sandbox.daemon(key_file=key)


def over_tcp(daemon, key, status=0):
    return daemon.ctl("status", "--json", env={"COORD_ADDRESS": daemon.address, "COORD_KEY_FILE": key}, status=status)


def test_keygen_makes_a_private_key_and_overwrites_none(sandbox, key):
    text = key.read_text()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert "File exists" in sandbox.ctl("keygen", key, status=1).stderr
    assert key.read_text() == text != make_key(sandbox, "other").read_text()


def test_only_the_key_opens_tcp_and_it_is_never_shown(sandbox, keyed, key):
    team = keyed.team(2, key_file=key)
    wrong = make_key(sandbox, "wrong")
    said = [over_tcp(keyed, None, 1).stderr, over_tcp(keyed, wrong, 1).stderr]
    said += [keyed.joining("a", size=1, key_file=file).error(Code.ACCESS) for file in (None, wrong)]
    assert all("key" in text for text in said)
    keyed.restart()
    together(team, "leave")
    said += [over_tcp(keyed, key).stdout, str(keyed.wait_job(team[0].job, state="succeeded"))]
    said += [process.log for process in sandbox.processes]
    assert len(keyed.status()["jobs"]) == 1
    for file in key, wrong:
        assert file.read_text()[:12].lower() not in "".join(said).lower()


def test_megabytes_pass_through_tls_in_both_directions(sandbox, keyed, key):
    data = sandbox.directory / "data" / ("d" * 200)
    data.mkdir(parents=True)
    for number in range(4000):
        (data / f"{number:0200}").write_text("row\n")
    worker = keyed.joining("wordy", "--input", data, size=1, key_file=key).joined()
    assert worker.do("read").split()[0] == "4000"


def test_a_client_with_a_key_does_not_trust_a_daemon_without(daemon, key):
    assert "key" in over_tcp(daemon, key, 1).stderr
    daemon.wait_log("the client has a key but the daemon has none")


def test_it_is_plain_tls_1_3_with_a_pre_shared_key(sandbox, keyed, key):
    client = ["openssl", "s_client", "-quiet", "-connect", keyed.address]
    psk = ["-psk_identity", "coordinatord", "-psk", key.read_text().strip()]
    talk = wire.frame(id=1, hello={"version": 1}) + wire.frame(id=2, status={}) + struct.pack(">I", 2**31)
    assert str(keyed.socket).encode() in sandbox.run(*client, *psk, input=talk, text=False, status=None).stdout
    for options in [*psk, "-tls1_2"], []:
        assert not sandbox.run(*client, *options, input=talk, text=False, status=1).stdout


def test_requests_that_come_with_the_end_of_tls_are_served(sandbox, keyed, key):
    client = ["openssl", "s_client", "-quiet", "-no_ign_eof", "-nocommands", "-connect", keyed.address]
    psk = ["-psk_identity", "coordinatord", "-psk", key.read_text().strip()]
    job = int(keyed.ctl("create", "--size", 2).stdout)
    talk = wire.frame(id=1, hello={"version": 1}) + wire.frame(id=2, cancel={"job": {"id": job}})
    sandbox.run(*client, *psk, input=talk, text=False, status=None)
    keyed.wait_job(job, state="cancelled")


def test_a_handshake_does_not_wait_for_silent_connections_ahead_of_it(keyed, key):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(wire.connect(keyed.address)) for _ in range(600)]
        over_tcp(keyed, key)
        silent[0].sendall(wire.frame(id=1, hello={"version": 1}))
        assert b"requires a key" in silent[0].recv(4096)


def test_a_key_survives_an_editor_and_changes_by_reload(sandbox, keyed, key):
    copy = sandbox.directory / "copy"
    copy.write_bytes(b"\xef\xbb\xbf " + key.read_bytes().strip().lower() + b"\r\n\r\n")
    over_tcp(keyed, copy)
    make_key(sandbox, "new").replace(key)
    keyed.process.signal(signal.SIGHUP)
    keyed.wait_log("reloaded")
    over_tcp(keyed, key)
    over_tcp(keyed, copy, 1)


def test_with_a_key_the_socket_is_for_the_daemons_group(sandbox, daemon, keyed):
    assert [stat.S_IMODE(each.socket.stat().st_mode) for each in (daemon, keyed)] == [0o666, 0o660]
    assert stat.S_IMODE(keyed.state_dir.stat().st_mode) == 0o700
    keyed.status()
    if os.geteuid() != 0:
        return  # only root can be someone else
    for path in sandbox.directory, keyed.socket.parent, keyed.socket:
        path.chmod(0o777)  # as systemd's socket is
    command = [shutil.copy(COORDCTL, sandbox.directory), "status", "--address", keyed.socket]
    stranger = sandbox.run(*command, user=65534, group=65534, extra_groups=[], status=1)
    assert "open only to its own group" in stranger.stderr
    sandbox.run(*command, user=65534, group=65534, extra_groups=[os.getegid()])


def test_beyond_loopback_it_takes_a_key_or_plain_words(sandbox, hosts, key):
    here, there = hosts.add(1), hosts.add(2)
    for listen in "0.0.0.0:26540", "[::]:26540", "10.77.0.1:26540":
        process = sandbox.daemon(start=False, prefix=here, listen=listen).launch()
        assert process.wait() == 1
        assert "beyond loopback it needs a key" in process.log
    trusting = sandbox.daemon(prefix=here, listen="10.77.0.1:0", trust_everyone_on_the_network="yes")
    sandbox.run(*there, COORDCTL, "status", "--address", trusting.address)

    # The other listeners stay where they were.
    daemon = sandbox.daemon(start=False, prefix=here, listen="[::]:26540", key_file=key)
    del daemon.settings["vw_listen"]
    daemon.start()
    assert (daemon.ready["vw_listen"], daemon.ready["http_listen"]) == ("127.0.0.1:26543", "off")
    variables = {"size": 2, "address": "10.77.0.1:26540", "key_file": key}
    team = [daemon.joining("far", prefix=prefix, **variables) for prefix in (here, there)]
    assert together([puppet.joined() for puppet in team], "allreduce int32 sum 2") == ["4", "4"]


def test_users_text_stays_text_in_the_log_the_terminal_and_json(daemon):
    name = '<b>"%s%n\\'
    job = daemon.create(1, "--name", name)
    daemon.ctl("cancel", job, "--reason", os.fsdecode(b"a\x1b[2J\nforged line\xff\xc2\x9b"))
    shown = r"a\x1b[2J\x0aforged line\xff\xc2\x9b"
    status = daemon.job(job)
    assert status["name"] == name
    for text in status["cause"]["message"], daemon.log, daemon.ctl("status", job).stdout:
        assert shown in text and "\x1b" not in text
    assert f"job {job} ({name}): cancelled" in daemon.log
