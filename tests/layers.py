"""Checks the order of the source folders, for `make lint-layers`. Run it from the top of the tree:

    layers.py OBJECT_DIRECTORY

A file may include and call only what is in its own folder or in one listed before it, and no source files may call each
other in a circle. Includes are read from the sources, and calls from the symbols of the object files.
"""

import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PROTO = ["proto/base", "proto"]
DAEMON = [
    *PROTO,
    "daemon/base",
    "daemon/core/job",
    "daemon/core/plan",
    "daemon/core/shared",
    "daemon/core/timing",
    "daemon/core",
    "daemon/store",
    "daemon/net",
    "daemon/vw",
    "daemon/ops",
    "daemon",
]
CLIENT = [
    "client/include",
    *PROTO,
    "client/base",
    "client/link",
    "client/collective",
    "client/message",
    "client/input",
    "client/session",
    "client/worker",
    "client/group",
    "client/reader",
    "client/recovery",
    "client/shared",
    "client/training",
    "client/coordctl",
]
# These see the library as a user's program does.
USERS = [["client/include", folder] for folder in ("client/select", "client/examples", "client/python/native")]
# proto/ takes its rule from the first order, so it cannot use the client's public header.
ORDERS = [DAEMON, CLIENT, *USERS]


def usable_from(source: Path) -> list[str]:
    """The folders that a file may use; empty if its own folder is in no order."""
    folder = str(source.parent)
    return next((order[: order.index(folder) + 1] for order in ORDERS if folder in order), [])


def included_by(source: Path) -> Iterator[tuple[int, Path]]:
    """The headers of this tree that a file includes, each with the number of the line."""
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
            for place in (source.parent, Path(), Path("client/include")):
                if (place / match[1]).is_file():
                    yield number, (place / match[1]).resolve().relative_to(Path.cwd())
                    break


def include_faults(sources: list[Path]) -> Iterator[str]:
    for source in sources:
        usable = usable_from(source)
        if not usable:
            yield f"{source}: its folder has no place in tests/layers.py"
            continue
        for number, header in included_by(source):
            if str(header.parent) not in usable:
                yield f"{source}:{number}: {source.parent}/ may not include {header}"


def symbols(objects: Path, sources: list[Path], which: str) -> dict[Path, list[str]]:
    """The global symbols of each source file; `which` is --defined-only or --undefined-only."""
    source_of = {str(objects / source.with_suffix(".o")): source for source in sources}
    found: dict[Path, list[str]] = {source: [] for source in sources}
    for line in subprocess.check_output(["nm", "-APg", which, *source_of], text=True).splitlines():
        path, name = line.split()[:2]
        found[source_of[path.removesuffix(":")]].append(name)
    return found


def calls_among(objects: Path, sources: list[Path]) -> dict[Path, dict[Path, str]]:
    """For each of the files of one program: the files that it calls, each with one of the symbols that it uses."""
    home = {name: source for source, names in symbols(objects, sources, "--defined-only").items() for name in names}
    used = symbols(objects, sources, "--undefined-only")
    return {source: {home[name]: name for name in names if name in home} for source, names in used.items()}


def call_faults(calls: dict[Path, dict[Path, str]]) -> Iterator[str]:
    for caller, callees in calls.items():
        for callee, name in list(callees.items()):
            if str(callee.parent) not in usable_from(caller):
                yield f"{caller}: {caller.parent}/ may not call {name} in {callee}"
                del callees[callee]
    while True:
        try:
            graphlib.TopologicalSorter(calls).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        steps = "".join(
            f" -> {callee} ({calls[caller][callee]})" for caller, callee in zip(circle, circle[1:], strict=False)
        )
        yield f"files call each other in a circle: {circle[0]}{steps}"
        del calls[circle[-2]][circle[-1]]


def main(objects: Path) -> int:
    sources = sorted(
        path for top in ("proto", "daemon", "client") for path in Path(top).rglob("*.[ch]") if "build" not in path.parts
    )
    faults = list(include_faults(sources))
    for order in ORDERS:
        compiled = [source for source in sources if source.suffix == ".c" and str(source.parent) in order]
        if compiled and "client/examples" not in order:  # each example is a program of one file
            faults += call_faults(calls_among(objects, compiled))
    for fault in dict.fromkeys(faults):
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
