"""A DataLoader over a reader. This process reads, and sends records to the loader's processes in place of indices."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset

from .._library import integer
from .._progress import Reading
from .._reader import Reader

# The batches that were read and not yet given to a loop. They outlast a `break`, but no rewind or recovery.
_read_ahead: "weakref.WeakKeyDictionary[Reading, deque[Any]]" = weakref.WeakKeyDictionary()


def pack(batch: Any) -> list[bytes] | bytes:
    """A reader's batch, for another process. A pickle of Parquet's rows would hold all that they are a slice of."""
    if isinstance(batch, list):
        return batch[:]
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def unpack(packed: list[bytes] | bytes) -> Any:
    if isinstance(packed, list):
        return packed
    import pyarrow

    return pyarrow.ipc.open_stream(packed).read_next_batch()


def _unchanged(batch: Any) -> Any:
    return batch


class _Records(Dataset):
    """Its keys are the batches themselves."""

    def __getitem__(self, packed: list[bytes] | bytes) -> Any:
        return unpack(packed)


class _Sampler:
    def __init__(self, reader: Reader, size: int, columns: list[str] | None) -> None:
        self._reader, self._size, self._columns = reader, size, columns

    def pending(self) -> deque[Any]:
        """The batches that were read ahead: at least one, unless the pass is at its end."""
        reader = self._reader
        if reader._reading not in _read_ahead:
            reader.consumed(reader.position())
        pending = _read_ahead.setdefault(reader._reading, deque())
        if not pending and (batch := next(reader.batches(self._size, columns=self._columns), None)) is not None:
            pending.append(batch)
        return pending

    def __iter__(self) -> Iterator[list[bytes] | bytes]:
        pending = self.pending()
        yield from map(pack, list(pending))
        for batch in self._reader.batches(self._size, columns=self._columns):
            pending.append(batch)
            yield pack(batch)


class ReaderLoader(DataLoader):
    """A DataLoader over the rest of a reader's pass, for which a commit counts the batches that the loop was given.

    `collate_fn` gets each batch of `reader.batches(batch_size, columns=columns)`, in a loader process if `num_workers`
    is above 0. The other `options` are DataLoader's. Call `reader.rewind()` for the next epoch.
    """

    def __init__(
        self,
        reader: Reader,
        batch_size: int,
        *,
        collate_fn: Callable[[Any], Any] | None = None,
        columns: list[str] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(reader, Reader):
            raise TypeError(f"ReaderLoader needs a reader from group.reader(), not {type(reader).__name__}")
        if options.get("shuffle") or not options.get("in_order", True):
            raise ValueError("a ReaderLoader keeps the reader's order, as commits need: shuffle with --shuffle SEED")
        self._reader = reader
        sampler = _Sampler(reader, integer(batch_size, "batch_size", 1), columns)
        super().__init__(_Records(), batch_size=None, sampler=sampler, collate_fn=collate_fn or _unchanged, **options)

    def __len__(self) -> int:
        raise TypeError("a ReaderLoader has no len(): a reader does not know how many records are to come")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        reader = self._reader
        while pending := self.sampler.pending():
            reading = reader._reading
            for prepared in super().__iter__():
                reader.consumed(pending.popleft())
                left = len(pending), reader._count_given()
                yield prepared
                if reader._reading is not reading:  # recovered or rewound, so what was read ahead is void
                    break
                if (len(pending), reader._count_given()) != left:
                    raise RuntimeError("the reader was used elsewhere during a loop over its ReaderLoader")
