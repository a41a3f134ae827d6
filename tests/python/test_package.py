"""The package matches the header, and installs outside the checkout."""

import ctypes
import re
import shutil
import sys

import harness
import pytest
from coordclient import Code, _arrays, _calls, _library, _source
from harness import ROOT

HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "client/include/coordclient.h").read_text(), flags=re.DOTALL)


def letter(declaration):
    if "*" in declaration:
        return "s" if re.fullmatch(r"\s*const char \*\w*", declaration) else "p"
    return dict(void="v", size_t="z", int64_t="q", uint64_t="u", double="d").get(declaration.split()[0], "i")


def test_every_function_and_code_is_bound():
    functions = re.findall(r"^(?!typedef)(\w[\w ]*[ *])coord_(\w+)\((.*?)\);", HEADER, re.MULTILINE | re.DOTALL)
    assert _library.SIGNATURES == {
        name: letter(result) + "".join(map(letter, parameters.split(","))).replace("v", "")
        for result, name, parameters in functions
    }
    assert {code.name: code.value for code in Code} == {code.name: code.value for code in harness.Code}
    types = re.findall(r"COORD_(\w+) = (\d+)", re.search(r"enum coord_type {.*?}", HEADER, re.DOTALL)[0])
    assert dict(enumerate(_arrays.TYPES)) == {int(number): name.lower() for name, number in types}
    kinds = re.findall(r"COORD_CALL_(\w+) = (\d+)", HEADER)
    assert {kind.name: kind.value for kind in _calls.Kind} == {name: int(number) for name, number in kinds}


def test_every_struct_has_the_compilers_layout(sandbox):
    checks = ["#include <coordclient.h>"]
    for name in set(re.findall(r"typedef struct (\w+) {", HEADER)) - {"coord_call"}:  # only the extension fills that
        struct = (vars(_library) | vars(_source))[name]
        checks.append(f'_Static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "");')
        for field, kind in struct._fields_:
            checks.append(f'_Static_assert(offsetof({name}, {field}) == {getattr(struct, field).offset}, "");')
            checks.append(f'_Static_assert(sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}, "");')
    assert len(checks) > 50
    sandbox.run("cc", "-fsyntax-only", "-I", ROOT / "client/include", "-xc", "-", input="\n".join(checks))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installing(daemon, sandbox, tmp_path, source):
    """The copy of the repository is gone by the time that the package runs."""
    copy, venv = tmp_path / "a repository", tmp_path / "venv"
    for name in "client", "proto":
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    shutil.copy2(ROOT / "Makefile", copy)
    env = {"CFLAGS": "-O0", "MAKEFLAGS": None, "MAKELEVEL": None, "PYTHONPATH": None, "PIP_NO_CACHE_DIR": 1}
    if source == "wheel":
        for name in "gen", "obj/build", "obj/client", "obj/proto":  # saves compiling everything a second time
            shutil.copytree(ROOT / "build" / name, copy / "build" / name)
        sandbox.run("make", "-C", copy, "wheel", env=env)
        (wheel,) = copy.glob("build/wheel/coordclient-*-cp311-abi3-linux_*.whl")
        target = wheel
    else:
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm all"
        sandbox.run("sh", "-c", commit, cwd=copy)
        target = f"git+{copy.as_uri()}#subdirectory=client/python"
    sandbox.run(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", venv, env=env)
    python = venv / "bin/python"
    sandbox.run(python, "-m", "pip", "install", "--no-index", "--no-build-isolation", target, env=env, timeout=300)
    shutil.rmtree(copy)
    assert list(venv.glob("lib/*/site-packages/coordclient/py.typed"))
    program = "import coordclient\nwith coordclient.join() as group: print(group.allreduce(21))"
    assert daemon.ctl("run", "-n", 2, "--", python, "-c", program, env=env, cwd=venv).stdout.count("42") == 2
