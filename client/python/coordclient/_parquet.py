"""--format parquet: the library says which rows come next, and pyarrow, imported only then, decodes them."""

import contextlib
import importlib
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_void_p, sizeof, string_at
from typing import TYPE_CHECKING, Any

import numpy as np

from ._activity import Activity
from ._batch import Delivery, Position, RecordBatch
from ._library import Code, Error, check, coord_position, coord_row_batch, coord_row_group, coord_row_run, lib, memory

if TYPE_CHECKING:
    from ._parquet_file import File
    from ._parquet_table import Decoder, Run

LEAST_PYARROW = 19  # has concat_batches


def _load_pyarrow() -> None:
    """pyarrow's allocator crashes the process if the thread that first imported it has ended, as a listing's does."""
    if "pyarrow" in sys.modules or threading.current_thread() is threading.main_thread():
        return
    has_tried = threading.Event()

    def load_and_stay() -> None:
        with contextlib.suppress(Exception):  # the caller's own import reports it
            importlib.import_module("pyarrow.parquet")
        has_tried.set()
        if "pyarrow" in sys.modules:
            threading.Event().wait()

    threading.Thread(target=load_and_stay, name="coordclient-pyarrow", daemon=True).start()
    has_tried.wait()


def tables() -> Any:
    """The module _parquet_table."""
    advice = f"--format parquet needs the Python package pyarrow, {LEAST_PYARROW} or later: pip install -U pyarrow"
    _load_pyarrow()
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise Error(f"{advice} ({error})", Code.INPUT) from error
    if int(pyarrow.__version__.split(".")[0]) < LEAST_PYARROW:
        raise Error(f"{advice} (this is {pyarrow.__version__})", Code.INPUT)
    from . import _parquet_table

    return _parquet_table


def _file(path: bytes, version: bytes | None, size: int) -> "File":
    from ._parquet_file import File

    return File(os.fsdecode(path), None if version is None else os.fsdecode(version), size)


def describe(inputs: Any, entries: Sequence[Any], set_table: Any, listing: int) -> None:
    """The work of coord_source's describe_parquet."""
    describe_table = tables().describe
    paths = [os.fsdecode(path) for path in itertools.takewhile(bool, inputs)]
    schema, found = describe_table(paths, [_file(entry.name, entry.version, entry.size) for entry in entries])
    groups = [coord_row_group(number, *group) for number, groups in enumerate(found) for group in groups]
    set_table(listing, schema, len(schema), (coord_row_group * len(groups))(*groups), len(groups))


class ParquetRows:
    """A reader's rows. Each call that takes the library's reader needs its handle held.

    The rows of the library's last batch wait here until they are given, so a failure to decode them loses none.
    """

    def __init__(self, described: bytes, as_reading: Activity) -> None:
        self._as_reading = as_reading
        self._tables = tables()
        self.table = self._tables.Table(described)
        self._schema = self.table.schema
        self._positions: dict[int, tuple[weakref.ref[RecordBatch], Position]] = {}  # by the id of a batch that lives
        self.drop()

    def drop(self) -> None:
        """After a rewind or a recovery."""
        self._batch = coord_row_batch()
        self._served = self.given = 0
        self._forget_decoded()

    def _forget_decoded(self) -> None:
        self._decoder: Decoder | None = None
        self._decoded: RecordBatch | None = None  # all of the library's batch
        self._round: RecordBatch | None = None  # in a shuffle: the rows of the runs that were decoded last
        self._round_starts: dict[Run, int] = {}
        self._round_runs = b""  # the same runs, as the library gave them

    def peek(self, reader: c_void_p, most: int, schema: Any) -> RecordBatch | None:
        """The next rows, which stay the next. It fetches only if none are waiting, so they may be fewer."""
        if schema is not self._schema and not schema.equals(self._schema):
            self._forget_decoded()
        self._schema = schema
        if self._served == self._batch.count:
            self._served, self._decoded = 0, None
            if not check(lib.coord_reader_rows(reader, most, byref(self._batch))):
                self._forget_decoded()
                return None
        if self._decoded is None:
            try:
                with self._as_reading:
                    self._decoded = self._decode_shuffled() if self._batch.order else self._decode(self._runs())
            except BaseException:
                self._forget_decoded()
                raise
        is_whole = not self._served and most >= self._batch.count
        return self._decoded if is_whole else self._decoded.slice(self._served, most)

    def advance(self, count: int) -> None:
        """Passes rows that `peek` showed."""
        self._served += count
        self.given += count

    def position(self, reader: c_void_p, ahead: int = 0) -> Position:
        """After the rows that were given, and `ahead` more that `peek` showed."""
        position = coord_position()
        check(lib.coord_reader_position(reader, self._batch.count - self._served - ahead, byref(position)))
        return Position(bytes(position))

    def join(self, parts: list[RecordBatch]) -> RecordBatch:
        return self._tables.join(parts)

    def copy_of(self, rows: RecordBatch, position: Position) -> RecordBatch:
        """An object of its own, whose position is known while it lives. A RecordBatch takes no attributes."""
        batch = rows[:]
        positions, key = self._positions, id(batch)
        positions[key] = weakref.ref(batch, lambda _: positions.pop(key)), position
        return batch

    def position_of(self, batch: object) -> Position | None:
        return self._positions.get(id(batch), (None, None))[1]

    def _runs(self) -> "list[Run]":
        runs = self._batch.runs[: self._batch.run_count]
        return [(_file(run.path, run.version, run.file_size), run.first, run.count) for run in runs]

    def _decode(self, runs: "Sequence[Run]") -> RecordBatch:
        self._decoder = self._decoder or self._tables.Decoder(self.table, self._schema)
        return self._decoder.read(runs)

    def _decode_shuffled(self) -> RecordBatch:
        """The batch may start with the last runs of the one before, and it takes from those first."""
        batch = self._batch
        order = np.frombuffer(memory(batch.order, 8 * batch.count), np.int64)
        given_runs = string_at(batch.runs, batch.run_count * sizeof(coord_row_run))
        if self._round is not None and given_runs == self._round_runs:
            return self._round.take(order)
        runs = self._runs()
        old = [run for run in runs if run in self._round_starts]
        old_rows = sum(count for _, _, count in old)
        parts = []
        if self._round is not None and old:
            parts.append(self._round.take(order[order < old_rows] + self._round_starts[old[0]]))
        if new := runs[len(old) :]:
            self._round = None  # frees it first
            self._round = self._decode(new)
            starts = np.cumsum([0, *(count for _, _, count in new[:-1])]).tolist()
            self._round_starts = dict(zip(new, starts, strict=True))
            self._round_runs = given_runs[len(old) * sizeof(coord_row_run) :]
            parts.append(self._round.take(order[order >= old_rows] - old_rows))
        return self.join(parts)


class RowDelivery(Delivery):
    """Of a RecordBatch. No loop over its rows can be seen, so it has only the position after the last."""

    def __init__(self, source: ParquetRows, rows: RecordBatch, after: Position) -> None:
        super().__init__(rows, b"")
        self._source, self._after = source, after

    def position_after(self, count: int) -> Position:
        return self._after

    def make_batch(self) -> RecordBatch:
        batch = self._source.copy_of(self.records, self._after)
        self.batch = weakref.ref(batch)
        return batch
