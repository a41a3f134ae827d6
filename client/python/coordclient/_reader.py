"""This rank's share of the job's input."""

import _thread
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple, NoReturn, TypeVar, overload

from . import _native
from ._activity import Activity
from ._batch import POSITION_SIZE, Batch, Delivery, Position, RecordBatch
from ._handle import LOADER_ADVICE, Handle
from ._library import Code, Error, check, coord_bytes, coord_position, copy_bytes, integer, lib
from ._parquet import ParquetRows, RowDelivery
from ._progress import Progress, Reading
from ._source import has_read

Prepared = TypeVar("Prepared")
MOST_FETCHED = 1 << 16  # records in one call of the library, so that a huge batch size costs no memory by itself
STALE_LOOP = "the reader was recovered or rewound while this thread read ahead: drop what it read, and start a new loop"


class Origin(NamedTuple):
    path: str
    offset: int
    line: int


class Range(NamedTuple):
    path: str
    offset: int
    length: int


class Reader(_native.Records):
    """Iterates over records: the file's own bytes, without the line end. From Group.reader."""

    def __init__(self, handle: Handle, progress: Progress, is_one_split: bool, counted: Activity) -> None:
        super().__init__(handle)
        self._handle, self._is_one_split = handle, is_one_split
        self._as_reading = counted  # for the time that Python spends on input
        self._reading = Reading(progress)
        self._says_consumed = False
        self._stale_threads: set[threading.Thread] = set()  # whose loops would take records from the loops after them
        self._parquet: ParquetRows | None = None  # once the input is known to be Parquet
        handle.user = weakref.ref(self)
        progress.passes_begun += 1
        if torch_data := sys.modules.get("torch.utils.data"):
            torch_data.IterableDataset.register(
                Reader
            )  # so a DataLoader's processes get the error that names the remedy

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a reader cannot be copied or sent to another process; {LOADER_ADVICE}")

    def _check_no_loader_is_ahead(self) -> None:
        if self._reading.in_loader:
            raise RuntimeError("a ReaderLoader has read ahead, so this loop would miss records: call reader.rewind()")

    def __iter__(self) -> "Reader":
        self._check_no_loader_is_ahead()
        self._stale_threads.discard(threading.current_thread())
        return self

    def _note_thread(self) -> None:
        """Called before a record goes to another thread than the last one did."""
        if threading.current_thread() in self._stale_threads:
            raise Error(STALE_LOOP, Code.ROLLBACK)
        self._reading.record_threads.add(threading.current_thread())

    @overload
    def batches(self, size: int) -> Generator[Batch, None, None]: ...

    @overload
    def batches(self, size: int, *, columns: Sequence[str] | None) -> Generator[RecordBatch, None, None]: ...

    @overload
    def batches(
        self, size: int, *, columns: Sequence[str] | None = None, prepare: Callable[[Any], Prepared]
    ) -> Generator[Prepared, None, None]: ...

    def batches(
        self, size: int, *, columns: Sequence[str] | None = None, prepare: Callable[[Any], Any] | None = None
    ) -> Generator[Any, None, None]:
        """Yields lists of `size` records; fewer at the end of the pass, or before an error.

        Under --format parquet it yields each time a pyarrow.RecordBatch, with all the table's columns or `columns`.

        With `prepare` it yields what that makes of each batch. It runs in a background thread, one batch ahead of the
        loop, and commits count only the batches that the loop has been given.
        """
        if isinstance(columns, str):
            raise TypeError("columns must be a list of names, not one string")
        if prepare is not None and not callable(prepare):
            raise TypeError(f"prepare needs a function, not {type(prepare).__name__}")
        size = integer(size, "a batch's size", 1, 2**63 - 1)
        self._check_no_loader_is_ahead()
        return self._batches(size, None if columns is None else list(columns), prepare)

    def _batches(
        self, size: int, columns: list[str] | None, prepare: Callable[[Any], Any] | None
    ) -> Generator[Any, None, None]:
        parquet = self._find_parquet()
        if not parquet and columns is not None:
            raise ValueError("a choice of columns needs --format parquet")
        schema = parquet.table.select(columns) if parquet else None
        deliveries = self._deliveries(size, schema)
        if prepare is not None:
            yield from self._prepared(deliveries, size, schema, prepare)
        else:
            yield from (delivery.make_batch() for delivery in deliveries)

    def _find_parquet(self) -> ParquetRows | None:
        described = coord_bytes()
        with self._handle as reader:
            if not self._parquet and check(lib.coord_reader_schema(reader, byref(described))):
                self._parquet = ParquetRows(copy_bytes(described.data, described.size), self._as_reading)
        return self._parquet

    @property
    def schema(self) -> Any:
        """The table's pyarrow.Schema under --format parquet, also on a rank with nothing to read; or else None."""
        parquet = self._find_parquet()
        return parquet.table.schema if parquet else None

    def _deliveries(self, size: int, schema: Any) -> Generator[Delivery, None, None]:
        reading = self._reading
        while True:
            with self._handle:
                if reading is not self._reading and self._reading.opener is not threading.current_thread():
                    raise Error(STALE_LOOP, Code.ROLLBACK)
                reading = self._reading
                delivery = self._take_rows(self._parquet, size, schema) if self._parquet else self._take(size)
                if not delivery:
                    return
                reading.note_delivery(delivery, self._count_given())
            yield delivery

    def _take(self, size: int) -> Delivery | None:
        may_be_more = self._served < self._fetched or size > MOST_FETCHED  # a needless fetch would forget the origins
        records = self._peek(min(size, MOST_FETCHED))
        positions = [self._advance(len(records))]
        while may_be_more and 0 < len(records) < size and (more := self._peek_quietly(size - len(records))):
            records += more
            positions.append(self._advance(len(more))[POSITION_SIZE:])
        return Delivery(records, b"".join(positions)) if records else None

    def _take_rows(self, parquet: ParquetRows, size: int, schema: Any) -> Delivery | None:
        rows = parquet.peek(self._handle.pointer, size, schema)
        if not rows:
            return None
        parquet.advance(len(rows))
        if len(rows) < size and (more := self._peek_quietly(size - len(rows), schema)):
            rows = parquet.join([rows, more])
            parquet.advance(len(more))
        return RowDelivery(parquet, rows, self._here())

    def _peek_quietly(self, size: int, schema: Any = None) -> Any:
        """An error comes again when the program has used the records before it."""
        with self._handle as reader, contextlib.suppress(Error):
            return self._parquet.peek(reader, size, schema) if self._parquet else self._peek(min(size, MOST_FETCHED))
        return None

    def _prepared(
        self, deliveries: Generator[Delivery, None, None], size: int, schema: Any, prepare: Callable[[Any], Prepared]
    ) -> Generator[Prepared, None, None]:
        """The batch that is prepared ahead stays in the reader, so a commit, a recovery or a `break` cannot lose it."""
        copy: Callable[[Any, Position], Any] = self._parquet.copy_of if self._parquet else Batch.copy_of
        with ThreadPoolExecutor(1, "coordclient-prepare") as pool:
            expected: tuple[Any, Position] | None = None
            coming: Future[Prepared] | None = None
            for delivery in deliveries:
                given = delivery.records, delivery.position_after(len(delivery.records))
                is_expected = expected and (given[0] is expected[0] if self._parquet else given == expected)
                ready = coming if coming and is_expected else pool.submit(prepare, copy(*given))
                expected = self._peek_batch(size, schema)
                coming = pool.submit(prepare, copy(*expected)) if expected else None
                with self._as_reading:
                    ready.exception()  # waits
                yield ready.result()

    def _peek_batch(self, size: int, schema: Any) -> tuple[Any, Position] | None:
        """The next records, and the position after them."""
        with self._handle as reader:
            if not (records := self._peek_quietly(size, schema)):
                return None
            if self._parquet:
                return records, self._parquet.position(reader, len(records))
            after = coord_position()
            check(lib.coord_reader_position(reader, self._fetched - self._served - len(records), byref(after)))
            return records, Position(bytes(after))

    def _count_given(self) -> int:
        return self._parquet.given if self._parquet else self._given

    def _here(self) -> Position:
        """With the handle held."""
        return self._parquet.position(self._handle.pointer) if self._parquet else Position(self._advance(0))

    def position(self) -> Position:
        """The place after the last record that was given, for `consumed`."""
        with self._handle:
            if threading.current_thread() in self._stale_threads:
                raise Error(STALE_LOOP, Code.ROLLBACK)
            self._reading.position_threads.add(threading.current_thread())
            return self._here()

    def consumed(self, used: Batch | RecordBatch | Position) -> None:
        """For programs that read ahead: commits keep the place that was given here last. Any thread may call it."""
        position = used.position if isinstance(used, Batch) else used
        if self._parquet:
            position = self._parquet.position_of(used) or used
        if not isinstance(position, Position):
            kind = "another RecordBatch" if type(used).__name__ == "RecordBatch" else type(used).__name__
            raise TypeError(f"consumed needs a batch from batches() or a position, not {kind}")
        self._keep(position)
        self._says_consumed = True

    def _keep(self, position: Position) -> None:
        check(self._handle.call(lib.coord_reader_consumed, position._content))

    def _is_told_what_is_consumed(self) -> bool:
        return self._says_consumed and (self._reading.may_have_positions() or not self._count_given())

    def _prepare_commit(self) -> bool:
        """Tells the library which position to keep. False if that may lie after records that are not yet used."""
        if self._is_told_what_is_consumed():
            return True
        with self._handle:
            self._keep(self._reading.position_in_batch(self._count_given()) or self._here())
        self._reading.earlier.clear()
        return not self._reading.may_be_ahead(self._count_given(), self._is_one_split)

    def _start_again(self, is_recovery: bool) -> None:
        reading = self._reading
        ahead = reading.record_threads
        if not self._says_consumed and (self._is_one_split or not is_recovery):
            ahead = ahead & reading.position_threads  # the others are taken to have been waited for
        stale = (self._stale_threads | ahead) - {threading.current_thread()}
        self._stale_threads = {thread for thread in stale if thread.is_alive()}
        self._reading = Reading(reading.progress)
        self._drop()
        if self._parquet:
            self._parquet.drop()

    def rewind(self) -> None:
        """Starts the next pass."""
        with self._handle as reader:
            check(lib.coord_reader_rewind(reader))
            self._start_again(is_recovery=False)
            self._reading.progress.passes_begun += 1

    @property
    def header(self) -> bytes | None:
        """What the files begin with under --header, also on a rank with nothing to read."""
        data, size = c_void_p(), c_size_t()
        with self._handle as reader:
            found = check(lib.coord_reader_header(reader, byref(data), byref(size)))
            return copy_bytes(data.value, size.value) if found else None

    def origin(self, index: int | None = None) -> Origin:
        """Where the last record came from, or the one at `index` in the last batch. May read the file up to there."""
        path, offset, line = c_char_p(), c_uint64(), c_uint64()
        if self._parquet:
            raise Error("the rows of --format parquet have no origin", Code.ARGUMENT)
        with self._handle as reader:
            outputs = byref(path), byref(offset), byref(line)
            if index is not None:
                check(lib.coord_reader_batch_origin(reader, self._fetched_index(index), *outputs))
            elif not self._fetched:
                check(lib.coord_reader_origin(reader, *outputs))
            elif self._served:
                check(lib.coord_reader_batch_origin(reader, self._served - 1, *outputs))
            else:
                raise Error("the last record's origin is not known while the next batch is prepared", Code.ARGUMENT)
            return Origin(os.fsdecode(path.value or b""), offset.value, line.value)

    def _fetched_index(self, index: int) -> int:
        """Where the last batch's record at `index` lies in the library's."""
        delivery = self._reading.delivery
        if delivery and self._given == self._reading.given_with_delivery:
            size = len(delivery.records)
            found = self._served - size + integer(index, "index", 0, size - 1)
            if found >= 0:
                return found
        raise Error("a batch's origins are known only until more is fetched, as `prepare` does at once", Code.ARGUMENT)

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

    def __del__(self) -> None:
        """The collector may call it in a thread that fetches for this reader, which closing would wait for."""
        reading = self._reading
        users = {threading.main_thread(), reading.opener, *reading.record_threads, *reading.batch_threads}
        if threading.get_ident() in (thread.ident for thread in users if thread.is_alive()) or not has_read():
            self.close()
        elif self._handle.is_open:
            _thread.start_new_thread(self._handle.close, ())

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
