"""A DataLoader over a reader. This process reads, and sends records to the loader's processes in place of indices."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset

from .._library import integer
from .._reader import Reader

# A second loop would lack what the first was given, while one over a plain DataLoader starts from the beginning.
SECOND_LOOP = (
    "an earlier loop over a ReaderLoader has used some or all of this pass: call reader.rewind() after each epoch, and "
    "after a look at next(iter(loader)). To go on where a loop stopped, keep one `batches = iter(loader)` for both"
)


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

    def _batches(self) -> Iterator[Any]:
        return self._reader._batches(self._size, self._columns, None)

    def pending(self) -> deque[Any]:
        """The batches that were read ahead: at least one, unless the pass is at its end."""
        reader, reading = self._reader, self._reader._reading
        if reading.in_loader is None:
            reader.consumed(reader.position())
            reading.in_loader = deque()
        pending = reading.in_loader
        if not pending and (batch := next(self._batches(), None)) is not None:
            pending.append(batch)
        return pending

    def __iter__(self) -> Iterator[list[bytes] | bytes]:
        pending = self.pending()
        yield from map(pack, list(pending))
        for batch in self._batches():
            pending.append(batch)
            yield pack(batch)


class ReaderLoader(DataLoader):
    """A DataLoader over the rest of a reader's pass, for which a commit counts the batches that the loop was given.

    `collate_fn` gets each batch of `reader.batches(batch_size, columns=columns)`, in a loader process if `num_workers`
    is above 0. The other `options` are DataLoader's. A pass has one loop: call `reader.rewind()` before the next.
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
        if options.get("drop_last"):
            raise ValueError("a ReaderLoader has no drop_last: in the loop, skip a batch of fewer than batch_size rows")
        if options.get("sampler") is not None or options.get("batch_sampler") is not None:
            raise ValueError("a ReaderLoader takes no sampler: the reader already gives this rank its share")
        if isinstance(columns, str):
            raise TypeError("columns must be a list of names, not one string")
        options.pop("sampler", None)
        self._reader = reader
        sampler = _Sampler(reader, integer(batch_size, "batch_size", 1), None if columns is None else list(columns))
        super().__init__(_Records(), batch_size=None, sampler=sampler, collate_fn=collate_fn or _unchanged, **options)

    def __len__(self) -> int:
        raise TypeError("a ReaderLoader has no len(): a reader does not know how many records are to come")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        reader = self._reader
        if reader._reading.has_loader_loop:
            raise RuntimeError(SECOND_LOOP)
        while True:
            reading = reader._reading
            reading.has_loader_loop = True
            if not (pending := self.sampler.pending()):
                return
            for prepared in reader._as_reading(super().__iter__()):
                reader.consumed(pending.popleft())
                left = len(pending), reader._count_given()
                yield prepared
                if reader._reading is not reading:  # recovered or rewound, so what was read ahead is void
                    break
                if (len(pending), reader._count_given()) != left:
                    raise RuntimeError("the reader was used elsewhere during a loop over its ReaderLoader")
