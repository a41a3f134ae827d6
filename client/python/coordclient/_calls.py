"""The library's general call, on bare addresses, and the requests of those that were started."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import addressof, byref, c_int, c_size_t
from enum import IntEnum
from typing import Any

from . import _native
from ._handle import Handle
from ._library import Code, Error, check, lib

Counts = Sequence[int] | None
LOOKS_PER_START = 2  # at requests that nobody has waited for: more than one, so that they cannot pile up


class Kind(IntEnum):
    """coord_call_kind."""

    BARRIER = 0
    ALLREDUCE = 1
    BROADCAST = 2
    ALLGATHER = 3
    REDUCE_SCATTER = 4
    REDUCE = 5
    GATHER = 6
    SCATTER = 7
    ALL_TO_ALL = 8
    SEND = 9
    RECEIVE = 10


# Keeps the buffers of a request that the program has dropped. The one that was looked at last is at the end.
_unfinished: OrderedDict["Request", None] = OrderedDict()


class Request:
    """A call that goes on while the program computes. Leave its arrays alone until it is done."""

    rank: int | None = None
    """Once a receive is done, its sender."""

    def __init__(self, keep: object, finish: Callable[[], object] | None) -> None:
        self._pointer = 0
        self._keep, self._finish = keep, finish
        self._lock = threading.Lock()
        self._result: object = None
        self._error: Error | None = None

    def _collect(self) -> None:
        """With the lock held."""
        pointer, self._pointer, rank = self._pointer, 0, c_int()
        if not pointer:
            return
        try:
            check(lib.coord_wait(pointer, byref(rank)))
            self.rank = rank.value
            self._result = self._finish() if self._finish else None
        except Error as error:
            self._error = error
        except BaseException as error:
            self._error = Error(f"the wait for this call was ended by {type(error).__name__}", Code.INTERRUPTED)
            raise
        finally:
            self._keep = self._finish = None
            _unfinished.pop(self, None)

    def test(self) -> bool:
        """Whether the call is done, or has failed. It does not block."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            if self._pointer and lib.coord_test(self._pointer):
                self._collect()
            return not self._pointer
        finally:
            self._lock.release()

    def wait(self) -> Any:
        """Gives what the blocking call would give, or raises its error. Any thread may call it, and more than once."""
        with self._lock:
            self._collect()
        if self._error:
            raise self._error
        return self._result


def _collect_dropped() -> None:
    for request in list(itertools.islice(_unfinished, LOOKS_PER_START)):
        request.test()
        with suppress(KeyError):  # it has been collected
            _unfinished.move_to_end(request)


class Calls:
    _handle: Handle

    @property
    def rank(self) -> int:
        return int(self._handle.call(lib.coord_rank))

    @property
    def size(self) -> int:
        return int(self._handle.call(lib.coord_size))

    def _counts(self, counts: Counts) -> Any:
        if counts is None:
            return None
        if len(counts) != self.size or min(counts) < 0:
            raise ValueError(f"counts must have an entry of 0 or more for each of the {self.size} ranks")
        return (c_size_t * len(counts))(*counts)

    def _call(self, starts: bool, arguments: tuple[int, ...], in_counts: Counts, out_counts: Counts) -> int:
        if in_counts is None and out_counts is None:
            return _native.call(self._handle, starts, *arguments, 0, 0)
        arrays = self._counts(in_counts), self._counts(out_counts)
        return _native.call(self._handle, starts, *arguments, *(addressof(array) if array else 0 for array in arrays))

    def _run(
        self,
        kind: Kind,
        source: int,
        out: int,
        count: int,
        type: int,
        op: int = 0,
        rank: int = 0,
        tag: int = 0,
        in_counts: Counts = None,
        out_counts: Counts = None,
    ) -> None:
        """coord_run. `source` and `out` are addresses."""
        self._call(False, (kind, source, out, count, type, op, rank, tag), in_counts, out_counts)

    def _start(
        self,
        kind: Kind,
        source: int,
        out: int,
        count: int,
        type: int,
        op: int = 0,
        rank: int = 0,
        tag: int = 0,
        in_counts: Counts = None,
        out_counts: Counts = None,
        keep: object = None,
        finish: Callable[[], object] | None = None,
    ) -> Request:
        """coord_start. `keep` owns the buffers, and `finish` makes the result once the call has succeeded."""
        _collect_dropped()
        request = Request(keep, finish)
        with request._lock:
            _unfinished[request] = None  # first, so that no KeyboardInterrupt can free the buffers of a started call
            try:
                arguments = kind, source, out, count, type, op, rank, tag
                request._pointer = self._call(True, arguments, in_counts, out_counts)
            except (Error, ValueError, TypeError, OverflowError):  # refusals; a signal's exception may follow a start
                del _unfinished[request]
                raise
        return request
