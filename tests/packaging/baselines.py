"""Compares the library's ABI and the schemas with their baselines, or records those. Run from the top of the tree:

    baselines.py check|record LIBRARY

A baseline is a list of facts that programs, peers and stored state rely on. Each must stay true; new ones may appear.
"""

import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2  # type: ignore
from pycparser import c_ast, c_generator, c_parser

HEADER = Path("client/include/coordclient.h")
ABI_BASELINE = Path("client/coordclient.baseline")
SCHEMA_BASELINE = Path("proto/schemas.baseline")


def output(*argv: object, text: str | None = None) -> str:
    return subprocess.check_output(list(map(str, argv)), input=text, text=True)


def library_facts(library: str) -> Iterator[str]:
    yield from (f"soname {name}" for name in re.findall(r"SONAME +(\S+)", output("objdump", "-p", library)))
    yield from (f"symbol {name}" for name in re.findall(r" T (\S+)", output("nm", "-D", "--defined-only", library)))


def spell(node: Any) -> str:
    """A type as C, without the names of parameters, which are free to change."""

    def forget_names(node: Any) -> None:
        if isinstance(node, c_ast.TypeDecl):
            node.declname = None
        for child in node:
            forget_names(child)

    forget_names(node)
    return str(c_generator.CGenerator().visit(c_ast.Typename(None, [], None, node)))


def struct_facts(struct: Any, header: str) -> Iterator[str]:
    for place, member in enumerate(struct.decls):
        yield f"struct {struct.name} member {place} {member.name}: {spell(member.type)}"
    promised = re.search(rf"may add fields[^/]*/\s*typedef struct {struct.name}\b", header)
    if struct.decls[0].name != "struct_size" and not promised:
        yield f"struct {struct.name} has {len(struct.decls)} members"


def header_facts(header: str) -> Iterator[str]:
    source = re.sub(r"^#include.*", "", header, flags=re.MULTILINE)
    for name, value in re.findall(r"#define (COORD_\w+) ([^{\n].*)", output("cpp", "-dM", text=source)):
        yield f"macro {name} = {value}"
    standard = set(re.findall(r"\b\w+_t\b", source))
    prelude = "".join(f"typedef int {name};" for name in standard)
    for node in c_parser.CParser().parse(prelude + output("cpp", "-P", text=source)).ext[len(standard) :]:
        inner = getattr(node.type, "type", None)
        if isinstance(inner, c_ast.Enum) and inner.values:
            for place, each in enumerate(inner.values.enumerators):
                value = c_generator.CGenerator().visit(each.value) if each.value else f"place {place}"
                yield f"enum {inner.name} {each.name} = {value}"
        elif isinstance(inner, c_ast.Struct) and inner.decls:
            yield from struct_facts(inner, header)
        else:
            yield f"{'typedef' if isinstance(node, c_ast.Typedef) else 'function'} {node.name}: {spell(node.type)}"


def scope_facts(scope: str, messages: Iterable[Any], enums: Iterable[Any]) -> Iterator[str]:
    """Fields keep their names too, because those are the keys of the JSON."""
    for enum in enums:
        yield from (f"enum {scope}.{enum.name} {value.name} = {value.number}" for value in enum.value)
    for message in messages:
        for field in message.field:
            kind = field.type_name.lstrip(".") or field.Type.Name(field.type).removeprefix("TYPE_").lower()
            repeated = "repeated " if field.label == field.LABEL_REPEATED else ""
            oneof = f" in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
            yield f"message {scope}.{message.name} field {field.number} {field.name}: {repeated}{kind}{oneof}"
        yield from scope_facts(f"{scope}.{message.name}", message.nested_type, message.enum_type)


def schema_facts(top: Path) -> Iterator[str]:
    schemas = sorted(str(path.relative_to(top)) for path in top.glob("proto/*.proto"))
    described = subprocess.check_output(["protoc", "--descriptor_set_out=/dev/stdout", *schemas], cwd=top)
    for file in descriptor_pb2.FileDescriptorSet.FromString(described).file:
        yield from scope_facts(file.package, file.message_type, file.enum_type)


def broken(recorded: Iterable[str], facts: Iterable[str]) -> list[str]:
    return sorted(set(recorded) - set(facts))


def main(action: str, library: str) -> int:
    abi = [*library_facts(library), *header_facts(HEADER.read_text())]
    status = 0
    for baseline, facts in (ABI_BASELINE, abi), (SCHEMA_BASELINE, list(schema_facts(Path()))):
        if action == "record":
            baseline.write_text("# Written by `make baselines`; `make lint` checks it.\n" + "\n".join(facts) + "\n")
        for fact in broken(baseline.read_text().splitlines()[1:], facts):
            print(f"{baseline}: published, but no longer true: {fact}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 and sys.argv[1] in ("check", "record") else __doc__)
