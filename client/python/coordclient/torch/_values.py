"""Nested values, such as a state_dict or a batch, and their way to other ranks. Nothing here runs what it loads."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._group import Group


def leaves(value: Any) -> Iterator[Any]:
    """All that is no container, in an order that does not depend on how a dictionary was filled."""
    if isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from leaves(value[key])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def storable(value: Any, name: str) -> Any:
    """`value` in the types that `decode` accepts. Any other is refused now, and not in a recovery."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (type(None), bool, int, float, str, bytes, torch.dtype) or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, dict):
        items = {storable(key, name): storable(item, f"{name}[{key!r}]") for key, item in value.items()}
        return Counter(items) if isinstance(value, Counter) else items
    if type(value) in (list, tuple, set):
        return type(value)(storable(item, f"an item of {name}") for item in value)
    raise TypeError(
        f"{name} is of type {type(value).__name__}, which cannot be loaded safely: keep only tensors, numbers and "
        "strings, in lists, tuples and dictionaries"
    )


def encode(value: Any) -> bytes:
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def decode(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), weights_only=True)


def broadcast_bytes(group: Group, data: bytes, root: int) -> bytes:
    """The root's `data`, whose size the others need not know."""
    size = group.broadcast(len(data), root)
    if group.rank == root:
        group.broadcast(np.frombuffer(data, np.uint8), root)
        return data
    return group.broadcast(np.empty(size, np.uint8), root).tobytes()


def allgather_bytes(group: Group, data: bytes) -> list[bytes]:
    sizes = group.allgather(len(data))
    joined = group.allgatherv(np.frombuffer(data, np.uint8), sizes)
    return [part.tobytes() for part in np.split(joined, np.cumsum(sizes)[:-1])]
