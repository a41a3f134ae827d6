"""This rank's share of the job's input."""

import os
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from ._handle import Handle
from ._library import check, copy_bytes, lib


class Origin(NamedTuple):
    path: str
    offset: int
    line: int


class Range(NamedTuple):
    path: str
    offset: int
    length: int


class Reader:
    """Iterates over records: the file's own bytes, without the line end. From Group.reader."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._data, self._size = c_void_p(), c_size_t()
        self._outputs = byref(self._data), byref(self._size)

    def __iter__(self) -> "Reader":
        return self

    def __next__(self) -> bytes:
        with self._handle as reader:
            if check(lib.coord_reader_next(reader, *self._outputs)):
                return copy_bytes(self._data.value, self._size.value)
        raise StopIteration

    def rewind(self) -> None:
        """Starts the next pass."""
        with self._handle as reader:
            check(lib.coord_reader_rewind(reader))

    @property
    def header(self) -> bytes | None:
        """What the files begin with under --header, also on a rank with nothing to read."""
        with self._handle as reader:
            found = check(lib.coord_reader_header(reader, *self._outputs))
            return copy_bytes(self._data.value, self._size.value) if found else None

    def origin(self) -> Origin:
        """Where the last record came from, for error messages. May read the file up to that point."""
        path, offset, line = c_char_p(), c_uint64(), c_uint64()
        with self._handle as reader:
            check(lib.coord_reader_origin(reader, byref(path), byref(offset), byref(line)))
            return Origin(os.fsdecode(path.value or b""), offset.value, line.value)

    def ranges(self) -> list[Range]:
        """For programs that read the bytes themselves. A record belongs to the range that holds its first byte."""
        found: list[Range] = []
        path, offset, length = c_char_p(), c_uint64(), c_uint64()
        with self._handle as reader:
            while check(lib.coord_reader_range(reader, len(found), byref(path), byref(offset), byref(length))):
                found.append(Range(os.fsdecode(path.value or b""), offset.value, length.value))
        return found

    def close(self) -> None:
        """Ends the pass. Dropping the reader or leaving the job does so too."""
        self._handle.close()

    __del__ = close

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
