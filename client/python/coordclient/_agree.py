"""What ranks tell each other before they train, so that all go on or all raise the same error."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ._group import Group


def gather_json(group: Group, value: Any) -> list[Any]:
    """Collective. Every rank's `value`, in rank order."""
    line = np.frombuffer(json.dumps(value).encode() + b"\n", np.uint8)
    return [json.loads(text) for text in group.allgatherv(line).tobytes().splitlines()]


@contextmanager
def checked_together(group: Group) -> Iterator[None]:
    """Collective at its end. A ValueError or TypeError in one rank's block becomes a ValueError on every rank.

    The block must make no collective call.
    """
    mistake = None
    try:
        yield
    except (ValueError, TypeError) as error:
        mistake = error
    messages = gather_json(group, None if mistake is None else str(mistake))
    for rank, message in enumerate(messages):
        if message is not None:
            is_general = messages.count(message) == len(messages)
            raise ValueError(message if is_general else f"rank {rank}: {message}") from mistake
