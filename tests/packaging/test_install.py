"""`make install`, and programs outside the checkout that use what it installs."""

import re
import subprocess
import sys

import pytest
from harness import ROOT
from manual import example

# Valid as C99 and as C++. It defines names that the library uses inside, which must not collide.
WORKER = """
#include <coordclient.h>
#include <stdio.h>
int frame_free, session_open, text_append;
int main(void)
{
    coord_options options = COORD_OPTIONS_INIT;
    coord_group *group;
    int32_t sum = 7;
    if (coord_join(&options, &group) || coord_allreduce(group, &sum, &sum, 1, COORD_INT32, COORD_SUM))
        return puts(coord_last_error());
    printf("sum %d\\n", (int)sum);
    return coord_leave(group);
}
"""


def install(*variables):
    argv = ["env", "-u", "MAKEFLAGS", "make", "-C", ROOT, "install", *variables]
    return subprocess.run(argv, text=True, capture_output=True, umask=0o077)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    result = install(f"PREFIX={prefix}")
    assert result.returncode == 0, result.stderr
    return prefix


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -std=c++11 -x c++"])
@pytest.mark.parametrize("command", example("install", "cc ").splitlines(), ids=["shared", "static"])
def test_a_worker_builds_with_pkg_config_and_runs(sandbox, prefix, tmp_path, compiler, command):
    (tmp_path / "worker.c").write_text(WORKER)
    command = command.replace("cc", f"{compiler} -Wall -Wextra -Wpedantic -Werror", 1)
    sandbox.run("sh", "-ec", command, env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}, cwd=tmp_path)
    shared = "static" not in command
    assert ("libcoordclient.so.1" in sandbox.run("objdump", "-p", tmp_path / "worker").stdout) == shared
    env = {"PATH": "/usr/bin", "LD_LIBRARY_PATH": prefix / "lib" if shared else None}
    run = sandbox.run(prefix / "bin/coordctl", "run", "--private", "-n", 3, "--", tmp_path / "worker", env=env)
    assert run.stdout.count("sum 21\n") == 3


def test_the_library_stays_loaded_for_its_threads(sandbox, prefix):
    script = "import ctypes, _ctypes, sys; _ctypes.dlclose(ctypes.CDLL(sys.argv[1])._handle)"
    script += "; print(open('/proc/self/maps').read())"
    assert "libcoordclient" in sandbox.run(sys.executable, "-c", script, prefix / "lib/libcoordclient.so").stdout


def test_the_libraries_export_the_header_and_nothing_else(sandbox, prefix):
    header = (prefix / "include/coordclient.h").read_text()
    calls = set(re.findall(r"^(?!typedef)\w.*[ *](coord_\w+)\(", header, re.MULTILINE))
    shared = sandbox.run("nm", "-Dj", "--defined-only", prefix / "lib/libcoordclient.so").stdout.split()
    versioned = [re.fullmatch(r"(?:(\w+)@@)?COORDCLIENT_[\d.]+", symbol) for symbol in shared]
    assert all(versioned) and {match[1] for match in versioned if match[1]} == calls
    assert set(sandbox.run("nm", "-gj", "--defined-only", prefix / "lib/libcoordclient.a").stdout.split()) == calls


def manual(sandbox, prefix, page):
    shown = sandbox.run("man", "--warnings", "-M", prefix / "share/man", page, env={"MANWIDTH": 2000, "LC_ALL": "C"})
    assert not shown.stderr
    return shown.stdout


def words(text):
    return set(re.findall(r"[\w-]*\w", text))


def test_the_manual_pages_lose_no_word_of_their_sources(sandbox, prefix):
    for program in (prefix / "bin").iterdir():
        text = sandbox.run(program, "--help").stdout
        if program.name == "coordctl":
            commands = re.findall(r"^  (\S+)  ", text, re.MULTILINE)
            assert "run" in commands
            text = "".join(sandbox.run(program, command, "--help").stdout for command in commands)
        assert words(text) - words(manual(sandbox, prefix, program.name)) == {"Usage"}
    assert words((ROOT / "conf/coordinatord.conf").read_text()) <= words(manual(sandbox, prefix, "coordinatord.conf"))
    header = (prefix / "include/coordclient.h").read_text()
    header = re.sub(r'^(#(?!define COORD_)|extern "C"|/\* clang-format).*', "", header, flags=re.MULTILINE)
    assert words(header) <= words(manual(sandbox, prefix, "coord_allreduce"))


def test_the_unit_names_the_installed_files(sandbox, prefix):
    unit = (prefix / "lib/systemd/system/coordinatord.service").read_text()
    start, reload = (re.search(f"^Exec{verb}=(.*)$", unit, re.MULTILINE)[1].split() for verb in ("Start", "Reload"))
    assert start[0] == f"{prefix}/bin/coordinatord" and start[2] == f"{prefix}/etc/coordinatord/coordinatord.conf"
    sandbox.run(*start, "--check")
    sandbox.run(*[sandbox.daemon().pid if word == "$MAINPID" else word for word in reload])
    assert reload[0] == start[0]


def test_destdir_stages_readable_files_and_keeps_the_configuration(tmp_path):
    stage = tmp_path / "a stage"
    assert install(f"DESTDIR={stage}", "PREFIX=/usr").returncode == 0
    assert {path.name for path in stage.iterdir()} == {"etc", "usr"}
    assert [path for path in stage.rglob("*") if not path.stat().st_mode & 0o004] == []
    assert "libdir=/usr/lib\n" in (stage / "usr/lib/pkgconfig/coordclient.pc").read_text()
    configuration = stage / "etc/coordinatord/coordinatord.conf"
    configuration.write_text("dead_after = 9\n")
    assert install(f"DESTDIR={stage}", "PREFIX=/usr").returncode == 0
    assert configuration.read_text() == "dead_after = 9\n"


def test_a_prefix_that_is_not_absolute_is_refused(tmp_path):
    result = install(f"DESTDIR={tmp_path}/", "PREFIX=~/opt")
    assert result.returncode and "must be absolute" in result.stderr
