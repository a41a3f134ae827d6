"""The daemon as a process: its settings, its start, its reload and its stop. The file's syntax is in tests/unit."""

import re
import signal
import socket

import pytest
import wire
from harness import COORDINATORD, ROOT, Code, together


def reload(daemon, answer, **settings):
    before = len(daemon.log)
    daemon.settings.update(settings)
    daemon.write_config()
    daemon.process.signal(signal.SIGHUP)
    daemon.wait_log(rf"(?s)^.{{{before}}}.*{answer}")


def refusal(daemon):
    process = daemon.launch()
    assert process.wait() == 1
    return process.log


def test_a_bad_setting_stops_the_start_with_file_line_and_cause(sandbox):
    daemon = sandbox.daemon(start=False, config="\ndead_afetr = 3\n")
    assert f"{daemon.config_path}:6: unknown setting 'dead_afetr'" in refusal(daemon)
    assert not daemon.state_dir.exists()


def test_a_comment_that_could_be_more_of_a_path_is_named(sandbox):
    def check(line):
        return sandbox.run(COORDINATORD, "--check", "--config", "/dev/stdin", input=line).stderr

    assert "stdin:1: state_dir is '/data/a', and '; b' is taken for a comment" in check("state_dir = /data/a ; b")
    assert "state_dir is '/data/run', and '#2' is taken for a comment" in check("state_dir = /data/run #2")
    assert "state_dir is '/data/a', and ';b' is taken for a comment" in check("state_dir = /data/a ;b")
    assert "vw_allow is '10.0.0.0/8', and '; 192.0.2.7' is taken" in check("vw_allow = 10.0.0.0/8 ; 192.0.2.7")
    assert check("state_dir = /data/a;b#c # the large disk; see below\ndead_after = 9 ;seconds") == ""


def test_a_doubtful_comment_stays_a_comment_and_a_reload_warns_of_it(sandbox):
    state = sandbox.directory / "state"
    daemon = sandbox.daemon(state_dir=f"{state} ;large\x1b", vw_allow="127.0.0.1 ; 192.0.2.7")
    assert (state / "state.db").exists()
    for said in daemon.log, daemon.ctl("reload").stderr:
        assert r"';large\x1b' is taken for a comment" in said and "'; 192.0.2.7' is taken for a comment" in said


def test_another_services_state_directory_is_not_taken(sandbox):
    assert sandbox.daemon(prefix=["env", "STATE_DIRECTORY=/var/lib/other", "SYSTEMD_EXEC_PID=1"]).create(1) == 1


def test_bad_flags_are_named(sandbox):
    for flags, status, why in [
        (["--listen", "26540"], 1, "--listen: '26540' must be host:port"),
        (["--vw-listen", "[::1]:0"], 1, "Vowpal Wabbit speaks only IPv4"),
        (["--state-dir="], 1, "--state-dir: '' is empty"),
        (["--config", sandbox.directory / "none"], 1, "none: No such file"),
        (["--config", sandbox.directory], 1, "Is a directory"),
        (["--key-file", ROOT / "Makefile"], 1, "must hold 64 hexadecimal digits"),
        (["--frob"], 2, "--help"),
        (["start"], 2, "unexpected argument 'start'"),
    ]:
        assert why in sandbox.run(COORDINATORD, "--check", *flags, status=status).stderr


def test_the_shipped_file_and_the_manual_have_every_setting(sandbox):
    shipped = (ROOT / "conf/coordinatord.conf").read_text()
    names = re.findall(r'\{"(\w+)", parse_', (ROOT / "daemon/base/config.c").read_text())
    assert sorted(re.findall(r"(?m)^#(\w+) =", shipped)) == sorted(names)
    assert [name for name in names if f"| `{name}` |" not in (ROOT / "docs/operating.md").read_text()] == []
    for text in shipped, re.sub(r"(?m)^#(\w+ = \S)", r"\1", shipped):
        sandbox.run(COORDINATORD, "--check", "--config", "/dev/stdin", input=text)


def test_flags_override_the_file_and_status_shows_the_real_ports(sandbox):
    daemon = sandbox.daemon("--listen", "off", "--vw-listen", "127.0.0.1:0")
    shown = daemon.status()["daemon"]
    assert (shown["listen"], shown["http_listen"], shown["socket"]) == ("", "", str(daemon.socket))
    wire.connect(shown["vw_listen"]).close()


def test_an_address_in_use_is_left_to_its_owner(sandbox, daemon):
    assert "Address already in use" in refusal(sandbox.daemon(start=False, listen=daemon.address))
    assert "Address already in use" in refusal(sandbox.daemon(start=False, socket=daemon.socket))
    assert "Address already in use" in refusal(sandbox.daemon(start=False, socket=daemon.config_path))
    assert daemon.config_path.is_file()
    assert daemon.status()["daemon"]["pid"] == daemon.pid


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_is_clean_and_running_jobs_go_on(daemon, number):
    team = daemon.team(2)
    daemon.process.signal(number)
    assert daemon.process.wait() == 0
    assert not daemon.socket.exists()
    assert [path.name for path in daemon.state_dir.iterdir()] == ["state.db"]
    together(team, "barrier")
    daemon.start()
    together(team, "leave")
    daemon.wait_job(team[0].job, state="succeeded")


def test_a_reload_applies_good_settings_and_keeps_the_old_ones_otherwise(daemon):
    create = {"spec": {"size": 1}}
    with wire.Client(daemon.address) as client:
        client.ask(create={**create, "token": b"a" * 16})
        reload(daemon, "reloaded", max_open_jobs=1)
        assert client.call(create={**create, "token": b"b" * 16}).error.code == Code.LIMIT
        reload(daemon, r"conf:\d+: dead_after: 'soon' .* the old settings stay", max_open_jobs=2, dead_after="soon")
        assert client.call(create={**create, "token": b"b" * 16}).error.code == Code.LIMIT
        reload(daemon, "need a restart.*reloaded", dead_after=9, listen="off", heartbeat_interval=2)
        client.ask(create={**create, "token": b"b" * 16})
    with wire.Client(daemon.ready["listen"]) as client:
        assert client.welcome.heartbeat_ms == 100


def test_coordctl_reload_tells_what_the_daemon_made_of_the_file(daemon):
    def reload_with(status, **settings):
        daemon.settings.update(settings)
        daemon.write_config()
        return daemon.ctl("reload", status=status).stderr

    assert reload_with(0, max_open_jobs=1) == ""
    daemon.create(1)
    assert re.search(
        r"conf:\d+: dead_after: 'soon' .* old settings stay", reload_with(1, max_open_jobs=2, dead_after="soon")
    )
    assert "max_open_jobs" in daemon.ctl("create", "--size", 1, status=1).stderr
    assert "it needs a key" in reload_with(1, dead_after=9, listen="0.0.0.0:0")
    assert "changes to listen need a restart" in reload_with(0, dead_after=9, listen="off")
    assert "changes to listen, local_users need a restart" in reload_with(0, local_users="yes")
    daemon.create(1)


def test_a_reload_by_process_id_needs_no_socket_and_tells_the_outcome(sandbox):
    daemon = sandbox.daemon("--socket", "off")

    def reload_with(status, **settings):
        daemon.settings.update(settings)
        daemon.write_config()
        return sandbox.run(COORDINATORD, "--reload", daemon.pid, status=status).stderr

    assert reload_with(0, max_open_jobs=1) == "" and "reloaded the settings" in daemon.log
    assert "has refused" in reload_with(1, dead_after="soon") and "'soon'" in daemon.log
    daemon.stop()
    assert "No such process" in reload_with(1)
    for pid in "0", "-1", "":
        assert "not a process id" in sandbox.run(COORDINATORD, "--reload", pid, status=2).stderr


def test_a_service_manager_hears_of_readiness_life_and_the_stop(sandbox):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(sandbox.directory / "notify"))
        manager.settimeout(60)
        daemon = sandbox.daemon(prefix=["env", f"NOTIFY_SOCKET={manager.getsockname()}", "WATCHDOG_USEC=90000"])
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        daemon.process.signal(signal.SIGTERM)
        assert set(iter(lambda: manager.recv(99), b"STOPPING=1")) <= {b"WATCHDOG=1"}
        daemon.expected_to_run = False
        assert daemon.process.wait() == 0
