"""Expands a manual page's template, on standard input, into scdoc. Its argument is the directory of the programs.

@help PROGRAM        the program's --help, from the usage on
@commands PROGRAM    the --help of each command that the program's own lists
@settings FILE       a commented configuration file
@header FILE         a C header: its comments as text and its declarations as code
"""

import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path


def escape(text: str) -> str:
    """As one line of scdoc in which nothing is markup but `code`."""
    text = re.sub(r"([\\*_])", r"\\\1", " ".join(text.split()))
    return re.sub(r"^([-.#|\[\]:;])", r"\\\1", re.sub(r"`([^`]*)`", r"*\1*", text))


def code(text: str) -> str:
    return "```\n" + textwrap.dedent(text).strip("\n").replace("\\", "\\\\") + "\n```"


def item(term: str, text: str) -> str:
    return f"*{escape(term)}*\n\t{escape(text)}" if text.strip() else f"*{escape(term)}*"


def paragraphs(text: str) -> Iterator[str]:
    """Those that are indented are code."""
    for paragraph in filter(str.strip, re.split(r"\n *\n", text)):
        yield code(paragraph) if paragraph.lstrip("\n").startswith("  ") else escape(paragraph)


def ask_help(*words: str) -> str:
    return subprocess.check_output([f"{sys.argv[1]}/{words[0]}", *words[1:], "--help"], text=True)


def help_text(text: str, seen: set[str]) -> Iterator[str]:
    """An option that is in `seen` is only named."""
    usage, _, rest = text.partition("\n")
    yield f"*{escape(usage.removeprefix('Usage: '))}*"
    for block in rest.strip("\n").split("\n\n"):
        options = re.split(r"^ {2,6}(?=-)", block, flags=re.MULTILINE)
        if len(options) == 1:
            yield from paragraphs(block)
            continue
        yield from paragraphs(options[0])
        entries = [re.split(r" {2,}|\n", f"{option}\n", maxsplit=1) for option in options[1:]]
        yield from (item(term, meaning) for term, meaning in entries if term + meaning.strip() not in seen)
        if repeated := [term for term, meaning in entries if term + meaning.strip() in seen]:
            yield "As above: " + ", ".join(f"*{escape(term)}*" for term in repeated) + "."
        seen.update(term + meaning.strip() for term, meaning in entries)


def commands(program: str) -> Iterator[str]:
    seen: set[str] = set()
    for command in re.findall(r"^  ([a-z][\w-]*) ", ask_help(program), re.MULTILINE):
        yield f"## {command}"
        yield from help_text(ask_help(program, command), seen)


def settings(path: str) -> Iterator[str]:
    for block in Path(path).read_text().split("\n\n"):
        comment = " ".join(re.findall(r"^# (.*)", block, re.MULTILINE))
        if names := re.findall(r"^#(\w.*)", block, re.MULTILINE):
            yield "++\n".join(f"*{escape(name)}*" for name in names) + f"\n\t{escape(comment)}"
        else:
            yield f"## {comment.strip('- ')}" if comment.startswith("--") else escape(comment)


def header(path: str) -> Iterator[str]:
    text = re.sub(r"^#ifn?def.*\n(#define \w+\n|(.*\n)?#endif\n)|^#(include|endif).*\n|^/\* clang-format.*\n", "",
                  Path(path).read_text(), flags=re.MULTILINE)  # fmt: skip
    for number, part in enumerate(re.split(r"^/\*(.*?)\*/$", text, flags=re.MULTILINE | re.DOTALL)):
        if number % 2 == 0:
            yield from [code(part)] if part.strip() else []
            continue
        comment = re.sub(r"^ \* ?", "", part.strip(), flags=re.MULTILINE)
        if title := re.match(r"---- (.*) ----", comment):
            yield f"## {title[1]}"
        yield from paragraphs(comment[title.end() if title else 0 :])


def expand(directive: re.Match[str]) -> str:
    name, argument = directive.groups()
    if name == "help":
        return "\n\n".join(help_text(ask_help(argument), set()))
    return "\n\n".join({"commands": commands, "settings": settings, "header": header}[name](argument))


if __name__ == "__main__":
    sys.stdout.write(re.sub(r"^@(\w+) (.*)", expand, sys.stdin.read(), flags=re.MULTILINE))
