"""The coord_source of every Python worker.

The library calls it only from threads of its own, so no KeyboardInterrupt is raised inside a callback. A callback
leaves the work to another thread and waits for it: a silent store then holds up neither Ctrl-C nor the exit.
"""

import _thread
import atexit
import ctypes
import os
import select
from collections.abc import Callable
from contextlib import closing
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p, sizeof
from types import SimpleNamespace
from typing import Any, TypeVar

from ._handle import close_readers
from ._library import Code, Error, _fields, memory

ERROR_SIZE = 1024  # COORD_SOURCE_ERROR
LOOK_INTERVAL = 0.05  # seconds between looks at whether a wait should end

T = TypeVar("T")


class coord_entry(Structure):
    _fields_ = _fields(name=c_char_p, version=c_char_p, size=c_uint64, is_directory=c_int)


coord_add_entry = CFUNCTYPE(None, c_void_p, POINTER(coord_entry))
coord_set_table = CFUNCTYPE(None, c_void_p, c_char_p, c_size_t, c_void_p, c_size_t)


class coord_source(Structure):
    _fields_ = _fields(
        struct_size=c_size_t,
        context=c_void_p,
        list=CFUNCTYPE(c_int, c_void_p, c_char_p, coord_add_entry, c_void_p, c_void_p),
        open=CFUNCTYPE(c_int, c_void_p, c_char_p, c_uint64, c_char_p, POINTER(c_void_p), c_void_p),
        read=CFUNCTYPE(c_int, c_void_p, c_void_p, c_uint64, c_void_p, c_size_t, POINTER(c_size_t), c_void_p),
        close=CFUNCTYPE(None, c_void_p, c_void_p),
        describe_parquet=CFUNCTYPE(
            c_int, c_void_p, POINTER(c_char_p), POINTER(coord_entry), c_size_t, coord_set_table, c_void_p, c_void_p
        ),
    )


_objects: dict[int, tuple[str, str, int]] = {}  # the URL, version and size of each that is open
_sources: dict[int, coord_source] = {}  # by id: the library's threads may outlast a group that nobody refers to
_cancellations = 0
_has_read = _is_exiting = False


def read_object(url: str, version: str, size: int, begin: int, end: int) -> bytes:
    """Exactly these bytes of an object, which must still have this version and size. Any thread may call it."""
    from ._fsspec import read_range

    parts: list[bytes] = []
    try:
        read_range(url, version, size, begin, end, parts.append)
    except Error as error:
        raise Error(f"cannot read {url}: {error}", error.code) from None
    return b"".join(parts)


def has_read() -> bool:
    """Whether the library's threads have ever called into Python for a reader."""
    return _has_read


def cancel_reads() -> None:
    """Ends the present waits, so that readers can close at once. The library asks again for what it still needs."""
    global _cancellations
    _cancellations += 1


@atexit.register
def _stop_reading() -> None:
    """No thread of the library may call into an interpreter that is being taken down."""
    global _is_exiting
    _is_exiting = True
    if _has_read:
        close_readers()


def _await(context: int | None, work: Callable[[], T], is_cancelled: Callable[[], bool] = lambda: False) -> T:
    """`work` may outlast the callback, so it must not touch the library's memory."""
    alarm = select.poll()
    if context:
        alarm.register(context - 1, select.POLLIN)
    results: list[T] = []
    errors: list[BaseException] = []
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        done.release()

    if not _is_exiting:
        _thread.start_new_thread(run, ())
    while not (_is_exiting or is_cancelled() or alarm.poll(0)):
        if done.acquire(timeout=LOOK_INTERVAL):
            if errors:
                raise errors.pop()
            return results.pop()
    raise Error("interrupted", Code.INTERRUPTED)


def _reporting(function: Callable[..., Code]) -> Callable[..., int]:
    """Takes the callback's last argument, and writes an exception into it."""

    def callback(*arguments: Any) -> int:
        try:
            return function(*arguments[:-1])
        except BaseException as error:
            message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            encoded = message.encode(errors="backslashreplace")[: ERROR_SIZE - 1] + b"\0"
            ctypes.memmove(arguments[-1], encoded, len(encoded))
            return error.code if isinstance(error, Error) else Code.INPUT

    return callback


def _list(context: int | None, path: bytes, add: Any, listing: int) -> Code:
    from ._fsspec import list_entries

    entries = _await(context, lambda: list_entries(os.fsdecode(path)))
    for name, version, size, is_directory in entries or ():
        add(listing, byref(coord_entry(os.fsencode(name), version.encode(), size, is_directory)))
    return Code.END if entries is None else Code.OK


def _open(_context: int | None, path: bytes, size: int, version: bytes, opened: Any) -> Code:
    global _has_read
    _has_read = True
    facts = os.fsdecode(path), version.decode(), size
    _objects[id(facts)] = facts
    opened[0] = id(facts)
    return Code.OK


class _Output:
    """The library's buffer, for work that may outlast the callback: once it is closed, `write` raises."""

    def __init__(self, address: int, size: int) -> None:
        self._bytes, self._written = memory(address, size), 0

    def write(self, part: bytes) -> None:
        self._bytes[self._written : self._written + len(part)] = part
        self._written += len(part)

    def close(self) -> None:
        self._bytes.release()


def _read(context: int | None, opened: int, offset: int, out: int, size: int, got: Any) -> Code:
    from ._fsspec import read_range

    facts, before = _objects[opened], _cancellations
    with closing(_Output(out, size)) as output:
        _await(
            context, lambda: read_range(*facts, offset, offset + size, output.write), lambda: _cancellations != before
        )
    got[0] = size
    return Code.OK


def _close(_context: int | None, opened: int) -> None:
    del _objects[opened]


def _describe_parquet(context: int | None, inputs: Any, files: Any, count: int, set_table: Any, listing: int) -> Code:
    from ._parquet import describe

    paths: list[bytes] = []
    while path := inputs[len(paths)]:
        paths.append(path)
    entries = [SimpleNamespace(name=file.name, version=file.version, size=file.size) for file in files[:count]]
    table: list[object] = []
    _await(context, lambda: describe(paths, entries, lambda *arguments: table.extend(arguments), listing))
    set_table(*table)
    return Code.OK


_TYPES: dict[str, Any] = {field[0]: field[1] for field in coord_source._fields_}
_CALLBACKS = {
    "list": _TYPES["list"](_reporting(_list)),
    "open": _TYPES["open"](_reporting(_open)),
    "read": _TYPES["read"](_reporting(_read)),
    "close": _TYPES["close"](_close),
    "describe_parquet": _TYPES["describe_parquet"](_reporting(_describe_parquet)),
}


def new_source(alarm: int) -> coord_source:
    """Its waits end once `alarm`, a worker's interrupt_fd or -1, is readable."""
    source = coord_source(sizeof(coord_source), alarm + 1, **_CALLBACKS)
    _sources[id(source)] = source
    return source


def release(source: coord_source) -> None:
    """Once its worker has left."""
    _sources.pop(id(source), None)
