"""Global batches, and this rank's share of each, from a map-style data set or from a reader."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from .._arrays import Array
from .._group import Group
from .._reader import Reader
from ._loader import ReaderLoader, pack, unpack
from ._randomness import seeded
from ._values import broadcast_bytes, decode, encode, leaves

LEAST_ROWS = 2  # in a part of a batch, where it has as many: batch norm refuses a single row
SAMPLED_ROWS = 8  # by which ranks compare their data sets


class Part(NamedTuple):
    """What one run of the loop's body gets. With 0 rows it is a stand-in: real rows, whose gradient is not used."""

    rows: int
    batch: Any
    kept_rows: int  # by collate_fn


class Share(NamedTuple):
    """This rank's work for one step."""

    parts: list[Part]
    global_rows: int
    busiest_rank: int  # it has the most rows, so its buffers have seen the fewest stand-ins


@dataclass
class Loading:
    """How rows become batches."""

    batch_size: int
    micro_batches: int
    collate_fn: Callable[[Any], Any] | None
    num_workers: int

    def options(self, *seeds: int) -> dict[str, Any]:
        """For a DataLoader. Its processes' seeds differ by rank and place, and leave the user's generator alone."""
        seed = zlib.crc32(repr((torch.initial_seed(), seeds)).encode())
        return {"num_workers": self.num_workers, "generator": torch.Generator().manual_seed(seed)}


def cut(rows: int, count: int) -> list[slice]:
    """`count` slices of about equal size, of which the last may be empty."""
    used = max(1, min(count, rows // LEAST_ROWS))
    size, larger = divmod(rows, used)
    ends = [min(rows, number * size + min(number, larger)) for number in range(count + 1)]
    return [slice(*pair) for pair in zip(ends, ends[1:], strict=False)]


def _kept_rows(batch: Any, rows: int) -> int:
    """Fewer than `rows` if all the batch's tensors have one smaller length, and do not hold the rows in another way."""
    shapes = []
    pending = [batch]
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            pending += value.values()
        elif isinstance(value, list | tuple):
            if len(value) == rows:  # an item for each row
                return rows
            pending += value
        elif isinstance(value, torch.Tensor | np.ndarray) and value.ndim and not getattr(value, "is_nested", False):
            if len(value) >= rows:
                return rows
            shapes.append(value.shape)
    is_time_first = all(shape[1:2] == (rows,) for shape in shapes)
    return rows if is_time_first or len({shape[0] for shape in shapes}) > 1 else int(shapes[0][0])


@dataclass
class _MakeParts:
    """Cuts a share of rows into micro-batches, and collates each."""

    count: int
    collate: Callable[[Any], Any] | None

    def __call__(self, rows: Any, is_stand_in: bool = False) -> list[Part]:
        parts = []
        for piece in cut(len(rows), self.count):
            size = 0 if is_stand_in else piece.stop - piece.start
            chosen = rows[piece] if size else rows[:LEAST_ROWS]
            batch = self.collate(chosen) if self.collate else chosen
            parts.append(Part(size, batch, size and _kept_rows(batch, size)))
        return parts


@dataclass
class _Shares(Dataset):
    """Its keys are the indices of a global batch."""

    dataset: Any
    loading: Loading
    rank: int
    size: int

    def _fetch(self, indices: list[int]) -> Any:
        fetch_all = getattr(self.dataset, "__getitems__", None)
        rows = fetch_all(indices) if fetch_all else [self.dataset[index] for index in indices]
        return (self.loading.collate_fn or default_collate)(rows)

    def __getitem__(self, indices: Array) -> Share:
        ours = indices[cut(len(indices), self.size)[self.rank]]
        make_parts = _MakeParts(self.loading.micro_batches, self._fetch)
        parts = make_parts(ours.tolist()) if len(ours) else make_parts(indices.tolist(), is_stand_in=True)
        return Share(parts, len(indices), busiest_rank=0)


def _as_it_is(share: Share) -> Share:
    return share


def _magnitude(leaf: Any) -> float:
    """A number that rounding in the making of a row changes little, and another row much."""
    if isinstance(leaf, str | bytes):
        return zlib.crc32(repr(leaf).encode())
    if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
        leaf = leaf.detach().abs().double().numpy() if leaf.is_complex() else leaf.detach().double().numpy()
    if isinstance(leaf, int | float | np.ndarray | np.generic) and np.asarray(leaf).dtype.kind in "biuf":
        values = np.abs(np.asarray(leaf, np.float64))
        return float(values[np.isfinite(values)].sum())
    return 0.0


class DatasetBatches:
    """The order of an epoch is that of a DistributedSampler with the same seed."""

    def __init__(self, dataset: Any, loading: Loading, seed: int | None, drop_last: bool) -> None:
        self._dataset, self._loading, self._seed = dataset, loading, seed
        self._length = len(dataset)
        self._used = self._length - self._length % loading.batch_size if drop_last else self._length
        if not self._used:
            raise ValueError(f"a data set of {self._length} rows gives no batch")

    def _sample(self) -> list[float]:
        with seeded(0):
            indices = np.linspace(0, self._length - 1, SAMPLED_ROWS, dtype=np.int64).tolist()
            return [float(sum(map(_magnitude, leaves(self._dataset[index])))) for index in indices]

    def settings(self) -> dict[str, Any]:
        sample = self._sample()
        return {
            "input": "a data set",
            "batch_size": self._loading.batch_size,
            "seed": self._seed,
            "number of rows": self._length,
            "rows in an epoch": self._used,
            "sample": sample if sample == self._sample() else None,  # it may have a generator of its own
        }

    def shares(self, group: Group, epoch: int, first_batch: int) -> Iterator[Share]:
        if self._seed is None:
            order = np.arange(self._length)
        else:
            order = torch.randperm(self._length, generator=torch.Generator().manual_seed(self._seed + epoch)).numpy()
        size = self._loading.batch_size
        batches = (order[start : start + size] for start in range(first_batch * size, self._used, size))
        shares = _Shares(self._dataset, self._loading, group.rank, group.size)
        if not self._loading.num_workers:
            return map(shares.__getitem__, batches)
        options = self._loading.options(group.rank, epoch, first_batch)
        return iter(DataLoader(shares, batch_size=None, sampler=batches, collate_fn=_as_it_is, **options))

    def end_epoch(self) -> None:
        pass


class ReaderBatches:
    """Each rank takes its share of a batch from its own part of the input, until all have run out."""

    def __init__(self, reader: Reader, loading: Loading, columns: list[str] | None) -> None:
        self._reader, self._loading, self._columns = reader, loading, columns

    def settings(self) -> dict[str, Any]:
        return {"input": "a reader", "batch_size": self._loading.batch_size}

    def shares(self, group: Group, epoch: int, first_batch: int) -> Iterator[Share]:
        """Collective, at each batch."""
        loading = self._loading
        size, larger = divmod(loading.batch_size, group.size)
        make_parts = _MakeParts(loading.micro_batches, loading.collate_fn)
        loader = ReaderLoader(
            self._reader,
            max(1, size + (group.rank < larger)),
            collate_fn=make_parts,
            columns=self._columns,
            **loading.options(group.rank, epoch, first_batch),
        )
        stand_in = self._find_stand_in(group, loader)
        if stand_in is None and not first_batch:
            raise ValueError("the reader has no rows for this epoch: the input is empty, or was read and not rewound")
        loaded = iter(loader)
        while stand_in is not None:
            parts = next(loaded, None) or make_parts(unpack(stand_in), is_stand_in=True)
            rows = group.allgather(sum(part.rows for part in parts))
            if not rows.any():
                return
            yield Share(parts, int(rows.sum()), int(rows.argmax()))

    @staticmethod
    def _find_stand_in(group: Group, loader: ReaderLoader) -> list[bytes] | bytes | None:
        """Collective. Rows for the ranks that run out before the others, or None if no rank has any."""
        pending = loader.sampler.pending()
        rows = group.allgather(len(pending[0]) if pending else 0)
        if not rows.any():
            return None
        root = int(rows.argmax())
        ours = encode(pack(pending[0][:LEAST_ROWS])) if group.rank == root else b""
        found: list[bytes] | bytes = decode(broadcast_bytes(group, ours, root))
        return found

    def end_epoch(self) -> None:
        self._reader.rewind()
