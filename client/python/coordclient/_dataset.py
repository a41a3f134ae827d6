"""One data set per host."""

import threading
from ctypes import POINTER, byref, sizeof
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._arrays import TYPES, Array, address, as_array, exact_integers, plain, type_code
from ._handle import Handle
from ._library import check, coord_rows, integer, lib, memory


@dataclass(frozen=True, eq=False)
class Rows:
    """A host's rows in rank order. The arrays are read-only views of shared memory, which lasts as long as any does."""

    shape: tuple[int, int]
    values: Array  # the matrix if it is dense
    offsets: Array | None  # these two if it is sparse: CSR's indptr and indices
    indices: Array | None
    labels: Array | None
    weights: Array | None
    groups: Array | None

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def matrix(self) -> Any:
        """`values`, or for sparse rows a scipy.sparse.csr_matrix over them."""
        if self.offsets is None:
            return self.values
        from scipy.sparse import csr_matrix

        return csr_matrix((self.values, self.indices, self.offsets), self.shape)


class Dataset:
    """Collects this worker's rows, to be seen together with the other rows of its host. From Group.dataset."""

    def __init__(self, handle: Handle, group: Handle, splitting: "threading.Lock") -> None:
        self._handle, self._group, self._splitting = handle, group, splitting

    def __del__(self) -> None:
        self._handle.close()

    def append(
        self,
        rows: Any,
        labels: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        """Copies in a matrix: an array of two dimensions, or one of SciPy's sparse kinds."""
        if hasattr(rows, "tocsr"):
            rows = rows.tocsr()
            if not rows.has_canonical_format:  # SciPy adds up repeated entries, which other readers would not
                rows = rows.copy()
                rows.sum_duplicates()
            self.append_csr(rows.data, rows.indices, rows.indptr, rows.shape[-1], labels, weights, groups)
            return
        values = plain(rows)
        if values.shape == (0,):
            values = values.reshape(0, 0)
        if values.ndim != 2:
            raise ValueError(f"rows must have two dimensions, not the shape {values.shape}")
        self._append(len(values), values.shape[1], {"values": values}, labels, weights, groups)

    def append_csr(
        self,
        values: ArrayLike,
        indices: ArrayLike,
        offsets: ArrayLike,
        columns: int,
        labels: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        """Copies in sparse rows: row i has values[offsets[i]:offsets[i + 1]], in the columns that `indices` gives."""
        values = plain(values)
        indices = exact_integers(indices, np.int32, "indices")
        offsets = exact_integers(offsets, np.int64, "offsets")
        if values.ndim != 1 or indices.shape != values.shape:
            raise ValueError(f"values and indices must be flat and alike, not {values.shape} and {indices.shape}")
        if offsets.ndim != 1 or not offsets.size or offsets.max() > len(values):
            raise ValueError(f"offsets must be flat, one more than the rows, and at most {len(values)}")
        arrays = {"values": values, "indices": indices, "offsets": offsets}
        self._append(len(offsets) - 1, integer(columns, "columns", 0), arrays, labels, weights, groups)

    def _append(self, count: int, columns: int, arrays: dict[str, Array], *per_row: ArrayLike | None) -> None:
        for name, given in zip(("labels", "weights", "groups"), per_row, strict=True):
            if given is None:
                continue
            array = as_array(given)
            if array.shape != (count,):
                raise ValueError(f"{name} must have an entry for each of {count} rows, not the shape {array.shape}")
            if name == "groups":
                arrays[name] = exact_integers(array, np.int64, "groups (see Group.dense_ids)")
            else:
                arrays[name] = plain(array.astype(np.float32, casting="same_kind", copy=False))
        pointers = {name: address(array) for name, array in arrays.items()}
        rows = coord_rows(sizeof(coord_rows), count, columns, type_code(arrays["values"]), **pointers)
        with self._group, self._handle as dataset:
            check(lib.coord_dataset_append(dataset, byref(rows)))

    def finish(self) -> Rows:
        """Collective, also for a worker with no rows. Gives every worker its host's rows."""
        result = POINTER(coord_rows)()
        with self._group, self._splitting, self._handle as dataset:
            check(lib.coord_dataset_finish(dataset, byref(result)))
        rows = result[0]

        def view(at: int | None, dtype: DTypeLike, count: int) -> Array:
            return np.frombuffer(memory(at, count * np.dtype(dtype).itemsize, self).toreadonly(), dtype)

        shape = rows.count, rows.columns
        offsets = indices = None
        if rows.offsets:
            offsets = view(rows.offsets, np.int64, rows.count + 1)
            indices = view(rows.indices, np.int32, int(offsets[-1]))
            values = view(rows.values, TYPES[rows.type], len(indices))
        else:
            values = view(rows.values, TYPES[rows.type], rows.count * rows.columns).reshape(shape)
        labels, weights, groups = (
            view(at, dtype, rows.count) if at else None
            for at, dtype in ((rows.labels, "float32"), (rows.weights, "float32"), (rows.groups, "int64"))
        )
        return Rows(shape, values, offsets, indices, labels, weights, groups)
