"""Shared state: of the job, or of a subgroup such as a host's workers. No call here is collective."""

from collections.abc import Iterable
from ctypes import byref, c_int, c_int64, c_size_t, create_string_buffer
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, Buffer, address, exact_integers, raw
from ._handle import Handle
from ._library import check, coord_bytes, integer, lib, text

LARGEST_VALUE = 64 << 10


class Winner(NamedTuple):
    value: bytes
    rank: int


class Latch:
    """A countdown to which each worker owes what it has counted up. From Group.latch."""

    def __init__(self, group: Handle, name: str) -> None:
        self._group, self._name = group, text(name)

    def count_up(self, count: int = 1) -> None:
        with self._group as group:
            check(lib.coord_latch_add(group, self._name, integer(count, "count", 0)))

    def count_down(self, count: int = 1) -> None:
        with self._group as group:
            check(lib.coord_latch_add(group, self._name, -integer(count, "count", 0)))

    def wait(self, least: int = 0, timeout: float | None = None) -> None:
        """Until nobody owes a count and `least` have been counted down. Fails at once if a worker that owes is lost."""
        seconds = 0.0 if timeout is None else float(timeout) or 1e-3  # to the library, 0 is the default
        with self._group as group:
            check(lib.coord_latch_wait(group, self._name, integer(least, "least", 0, 2**64 - 1), seconds))


def _pack_keys(keys: Iterable[int | str | bytes] | Array) -> tuple[Array, Array | None]:
    """The keys as coord_dense_ids takes them, and their lengths if they are strings."""
    if isinstance(keys, str | bytes):
        raise TypeError("keys must be a list or an array, not one string")
    if isinstance(keys, np.ndarray) and keys.ndim != 1:
        raise ValueError(f"keys must have one dimension, not {keys.ndim}")
    if isinstance(keys, np.ndarray) and keys.dtype.kind in "iu":
        return exact_integers(keys, np.int64, "keys"), None
    items: list[Any] = keys.tolist() if isinstance(keys, np.ndarray) else list(keys)
    if all(isinstance(key, int | np.integer) for key in items):
        return exact_integers(items, np.int64, "keys"), None
    if not all(isinstance(key, str | bytes) for key in items):
        raise TypeError("keys must be all integers or all strings")
    items = [key.encode(errors="surrogateescape") if isinstance(key, str) else key for key in items]
    return raw(b"".join(items)), np.fromiter(map(len, items), np.uintp, len(items))


class SharedState:
    _handle: Handle

    def set_once(self, name: str, offer: Buffer | None = None) -> Winner | None:
        """Offers a value, or with None waits for one. Gives the first offer, or None if no rank will make one."""
        data = raw(b"" if offer is None else offer)
        ours = None if offer is None else byref(coord_bytes(address(data), data.nbytes))
        value, size, rank = create_string_buffer(LARGEST_VALUE), c_size_t(LARGEST_VALUE), c_int()
        with self._handle as group:
            found = check(lib.coord_set_once(group, text(name), ours, value, byref(size), byref(rank)))
        return Winner(value.raw[: size.value], rank.value) if found else None

    def elect(self, name: str, stand: bool = True) -> int | None:
        """The rank that stood first, or None if none stands."""
        rank = c_int()
        with self._handle as group:
            return rank.value if check(lib.coord_elect(group, text(name), bool(stand), byref(rank))) else None

    def latch(self, name: str) -> Latch:
        return Latch(self._handle, name)

    def _dense_ids(self, name: str, keys: Array, lengths: Array | None) -> tuple[NDArray[np.int64], int]:
        ids, total = np.empty(len(keys if lengths is None else lengths), np.int64), c_int64()
        arrays = address(keys), None if lengths is None else address(lengths)
        with self._handle as group:
            check(lib.coord_dense_ids(group, text(name), *arrays, len(ids), address(ids), byref(total)))
        return ids, total.value

    def dense_ids(self, name: str, keys: Iterable[int | str | bytes] | Array) -> NDArray[np.int64]:
        """Each key's number in the named table: 0, 1, 2, ... as keys arrive, and alike on every worker."""
        return self._dense_ids(name, *_pack_keys(keys))[0]

    def id_count(self, name: str) -> int:
        """The number of keys in the named table so far."""
        return self._dense_ids(name, *_pack_keys([]))[1]
