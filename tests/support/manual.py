"""The examples of the manual, for the tests that run them."""

import re

from harness import ROOT


def example(page: str, start: str, containing: str = "") -> str:
    """The one code block of docs/PAGE.md that starts so, and has that text in it."""
    blocks = re.findall(r"```\w*\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    (block,) = [block for block in blocks if block.startswith(start) and containing in block]
    return block
