"""Keeps Python code from using a C object that is freed or busy, and exceptions from vanishing in C's callbacks."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_void_p
from typing import Any

from . import _native
from ._library import Error, check, lib

LOADER_ADVICE = "in place of a DataLoader over a reader, use coordclient.torch.ReaderLoader"
# From the first traceback's heading to the last indented line of the last one, since exceptions may be chained.
_QUOTED_TRACEBACK = re.compile(r"(?:Original )?Traceback \(most recent call last\):(?s:.*)\n  File .*(?:\n  .*)*")
_counting = threading.RLock()
_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()


class Handle(_native.Handle):
    """`with handle as pointer` gives one thread at a time the object. Closing frees it once nobody holds it."""

    def __init__(self, kind: str, pointer: c_void_p, free: Callable[[c_void_p], object], parent: "Handle | None"):
        super().__init__(pointer.value)
        self.kind, self.pointer, self._free, self.parent = kind, pointer, free, parent
        self.children: set[Handle] = set()
        self.user: weakref.ref[Any] | None = None  # the object that the program has for it
        self._why_closed = "is closed"
        with _counting:
            _handles.add(self)
            if parent:
                parent._holds += 1  # also if another thread has just closed it
                parent.children.add(self)

    def _refuse(self) -> None:
        raise ValueError(f"the {self.kind} {self._why_closed}")

    def _destroy(self) -> None:
        self._free(self.pointer)
        if self.parent:
            self.parent.children.discard(self)
            self.parent.release()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """For a function that any thread may call at any time."""
        pointer = self.hold()
        try:
            return function(pointer, *arguments)
        finally:
            self.release()

    def call_if_open(self, function: Callable[..., object], *arguments: object) -> None:
        """For a function that never blocks. This call never frees the object, so a signal's handler may make it."""
        with _counting:
            if not self.is_closed:
                function(self.pointer, *arguments)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other threads out, also if it is closed."""
        self.lock()
        try:
            yield
        finally:
            self.unlock()

    @property
    def is_open(self) -> bool:
        return not self.is_closed

    def close(self) -> None:
        with _counting:
            if self.is_closed:
                return
            self.is_closed = True
        for child in list(self.children):
            child.close()
        self.release()


def _disown_after_fork() -> None:
    global _counting
    _counting = threading.RLock()
    for handle in _handles:
        handle.disown()
        handle._why_closed = f"belongs to the parent process: it does not survive fork; {LOADER_ADVICE}"


os.register_at_fork(after_in_child=_disown_after_fork)


def close_readers() -> None:
    for handle in list(_handles):
        if handle.kind == "reader":
            handle.close()


def _one_line(error: BaseException) -> str:
    """A DataLoader puts its process's whole traceback into the message. Only the exception at its end is kept."""
    message = str(error)
    if traceback := _QUOTED_TRACEBACK.search(message):
        message = message[: traceback.start()] + message[traceback.end() :]
    lines = filter(None, map(str.strip, message.splitlines()))
    return f"{type(error).__name__}: {' '.join(lines)}".removesuffix(": ")


def abort(group: Handle, reason: BaseException | str, job: bool = False) -> None:
    if not isinstance(reason, str):
        reason = _one_line(reason)
    if group.is_open:
        message = reason.replace("\0", " ").encode(errors="backslashreplace")
        group.call(lib.coord_abort_job if job else lib.coord_abort, message)


class Guard:
    """Runs the callbacks of one C call. The first exception ends them, and `check` raises it afterwards.

    It also aborts the worker. But the library's own Error may only report a peer's death, from which the worker can
    recover, so with `hand_back` C gets what that makes of the Error, and decides.
    """

    def __init__(self, group: Handle, failed: int | None = None, hand_back: Callable[[Error], int] | None = None):
        self.group, self.hand_back = group, hand_back
        self.failed = failed  # what C gets from a callback that raised
        self.error: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        if self.error is not None:
            return
        self.error = error
        if self.hand_back and isinstance(error, Error):
            self.failed = self.hand_back(error)
        else:
            abort(self.group, error)

    def run(self, function: Callable[..., int | None], *arguments: object) -> int | None:
        try:
            if self.error is None:
                return function(*arguments)
        except BaseException as error:
            self.fail(error)
        return self.failed

    def check(self, status: int) -> bool:
        if self.error is not None:
            raise self.error
        return check(status)
