"""One Parquet file, on disk or behind a URL, and a stream of its rows."""

import bisect
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ._library import Code, Error
from ._source import read_object

DECODED_BYTES = 4 << 20  # short reads are served from about this much, since each call of pyarrow has a fixed cost,
DECODED_ROWS = 1 << 14  # or from this many rows
BUFFERED_BYTES = 16 << 20  # of a row group as it is stored, shared among its columns
SPANNED_GROUPS = 32  # by one of pyarrow's iterators, which costs time for each that it is given


class File(NamedTuple):
    path: str
    version: str | None  # None for a local file
    size: int


@contextmanager
def naming(file: File) -> Iterator[None]:
    """Turns pyarrow's and the system's exceptions into an Error that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise Error(f"cannot read the Parquet file {file.path}: {str(error).strip()}", Code.INPUT) from error


@dataclass
class _Block:
    begin: int
    end: int
    is_continued: bool  # the next block has more of the same column
    bytes_read: int = 0
    content: Future[bytes] | None = None


class _Object(io.RawIOBase):
    """An object in a store, as a file. It fetches ahead in the ranges that it is told to expect."""

    def __init__(self, file: File) -> None:
        self._file, self._offset = file, 0
        self._blocks: list[_Block] = []

    def expect(self, ranges: list[tuple[int, int]], block_size: int, pool: ThreadPoolExecutor) -> None:
        """Each range will be read once from start to end, and all of them side by side."""
        self._pool = pool
        blocks: list[_Block] = []
        for begin, end in sorted(ranges):
            if blocks and blocks[-1].end == begin and end - blocks[-1].begin <= block_size:
                blocks[-1].end = end
                continue
            starts = range(begin, end, block_size)
            blocks += [_Block(start, min(start + block_size, end), start + block_size < end) for start in starts]
        for index, block in enumerate(blocks):
            if not index or not blocks[index - 1].is_continued:
                self._start(block)
        unread = [block for block in self._blocks if block.bytes_read < block.end - block.begin]
        self._blocks = sorted(unread + blocks, key=lambda block: block.begin)

    def _start(self, block: _Block) -> Future[bytes]:
        if not block.content:
            block.content = self._pool.submit(self._fetch, block.begin, block.end)
        return block.content

    def _fetch(self, begin: int, end: int) -> bytes:
        return read_object(self._file.path, self._file.version or "", self._file.size, begin, end)

    def _read_part(self, end: int) -> bytes | memoryview:
        index = bisect.bisect_right(self._blocks, self._offset, key=lambda block: block.begin) - 1
        if index < 0 or self._offset >= self._blocks[index].end:
            return self._fetch(self._offset, end)
        block = self._blocks[index]
        content = self._start(block)
        if block.is_continued:
            self._start(self._blocks[index + 1])
        part = memoryview(content.result())[self._offset - block.begin : end - block.begin]
        block.bytes_read += len(part)
        if block.bytes_read >= block.end - block.begin:
            block.content = None
        return part

    def read(self, size: int = -1) -> bytes:
        end = self._file.size if size < 0 else min(self._offset + size, self._file.size)
        parts = []
        while self._offset < end:
            parts.append(self._read_part(end))
            self._offset += len(parts[-1])
        return b"".join(parts)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._offset, os.SEEK_END: self._file.size}[whence]
        return self._offset

    def readable(self) -> bool:
        return True


class OpenFile:
    """The library has checked a local file against the listing. From then on it must not change."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.bytes = pa.OSFile(os.fsencode(file.path)) if file.version is None else _Object(file)
        self.stamp = self._stamp()
        self.check()

    def _stamp(self) -> tuple[int, int]:
        if isinstance(self.bytes, _Object):
            return self.file.size, 0
        facts = os.fstat(self.bytes.fileno())
        return facts.st_size, facts.st_mtime_ns

    def check(self) -> None:
        if self._stamp() != (self.file.size, self.stamp[1]):
            raise Error(f"{self.file.path} has changed since the job's input was listed", Code.INPUT)

    def parquet(self, metadata: pq.FileMetaData | None = None, buffer_size: int = 0) -> pq.ParquetFile:
        """Spark's timestamps are read as microseconds, since nanoseconds would wrap around outside 1677 to 2262."""
        return pq.ParquetFile(
            self.bytes, metadata=metadata, buffer_size=buffer_size, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )


class Footer:
    """What reading some columns of a file needs of its metadata."""

    def __init__(self, opened: OpenFile, columns: Sequence[str]) -> None:
        parquet = opened.parquet()
        self.metadata = metadata = parquet.metadata
        rows = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        self.starts: list[int] = [0, *itertools.accumulate(rows)]
        wanted = set(columns)
        fields = [field for field in parquet.schema_arrow if field.name in wanted]
        self.columns = [field.name for field in fields]
        # One call of pyarrow cannot join the dictionaries of two row groups within a nested column.
        self.spanned_groups = 1 if any(field.type.num_fields for field in fields) else SPANNED_GROUPS
        self.leaves = [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in wanted]

    def group_of(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1


def _stored_range(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    begin = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return begin, begin + chunk.total_compressed_size


class FileRows:
    """Decodes a file from the start of the row group that holds a row, in memory that does not depend on its size.

    It touches a later row group only when rows of that are wanted, since it may be another rank's.
    """

    def __init__(self, opened: OpenFile, footer: Footer, row: int, pool: ThreadPoolExecutor) -> None:
        self._opened, self._footer, self._pool = opened, footer, pool
        number = self._group_of(row)
        self.next_row = footer.starts[number]
        self._unexpected_group = self._end_group = number  # the latter: after those of `_batches`
        self._column_bytes = max(BUFFERED_BYTES // max(len(footer.leaves), 1), 64 << 10)
        self._parquet = opened.parquet(footer.metadata, min(self._column_bytes, 256 << 10))
        self._batches: Iterator[pa.RecordBatch] = iter(())
        group = footer.metadata.row_group(number)
        self._least_rows = min(DECODED_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1, DECODED_ROWS)

    def _group_of(self, row: int) -> int:
        if row >= self._footer.starts[-1]:
            raise Error(f"{self._opened.file.path} has changed since the job's input was listed", Code.INPUT)
        return self._footer.group_of(row)

    def starts_group(self, row: int) -> bool:
        return self._footer.starts[self._footer.group_of(row)] == row

    def skip_to(self, row: int) -> None:
        while self.next_row < row:
            self.decode(min(row - self.next_row, self._least_rows), exactly=True)

    def _expect_up_to(self, last_group: int) -> None:
        while isinstance(self._opened.bytes, _Object) and self._unexpected_group <= last_group:
            group = self._footer.metadata.row_group(self._unexpected_group)
            ranges = [_stored_range(group.column(leaf)) for leaf in self._footer.leaves]
            self._opened.bytes.expect(ranges if group.num_rows else [], self._column_bytes, self._pool)
            self._unexpected_group += 1

    def decode(self, wanted: int, exactly: bool = False) -> pa.RecordBatch:
        """The next rows: a multiple of `wanted` if there are so many, so that the caller need not join batches."""
        footer = self._footer
        if self.next_row == footer.starts[self._end_group]:
            first = self._group_of(self.next_row)
            self._end_group = min(first + footer.spanned_groups, footer.metadata.num_row_groups)
            self._batches = self._parquet.iter_batches(wanted, range(first, self._end_group), footer.columns)
        last_group = min(self._group_of(self.next_row + wanted - 1), self._end_group - 1)
        multiple = 1 if exactly else max(self._least_rows // wanted, 1)
        rows = min(wanted * multiple, footer.starts[last_group + 1] - self.next_row)
        self._expect_up_to(last_group)
        self._parquet.reader.set_batch_size(rows)
        try:
            batch = next(self._batches, None)
        finally:
            self._opened.check()
        if batch is None:
            raise OSError("a row group has fewer rows than the footer says")
        self.next_row += batch.num_rows
        return batch
