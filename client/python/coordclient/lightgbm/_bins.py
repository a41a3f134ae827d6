"""Builds a rank's lightgbm.Dataset with the bins of a sample of all ranks' rows.

Left to itself, LightGBM gives each rank some of the features, and that rank finds their bins from its own rows. Here it
shares the work in the same way, but every rank hands it the same sample.
"""

from ctypes import byref, c_int, c_int64, c_void_p
from typing import Any

import numpy as np

from .._arrays import Array
from .._frames import is_sparse
from .._group import Group
from ._moving import sparse_rows
from ._share import Features, Share

SAMPLE_ROWS = 200_000  # LightGBM's default
SAMPLE_VALUES = 2**24  # 200 MB with their row numbers, so a wide table's sample has fewer rows
FEWEST_SAMPLE_ROWS = 10_000  # 40 for each of the default 255 bins
_FLOAT_TYPES, _INT64 = {4: 0, 8: 1}, 3  # C_API_DTYPE_*; the floats by their size


def training_set(group: Group, share: Share, features: Features, params: dict[str, Any]) -> Any:
    """Collective, and LightGBM must be attached."""
    import lightgbm
    from lightgbm.basic import _LIB, _param_dict_to_str, _safe_call

    matrix, total = share.matrix, group.allreduce(len(share))
    sample = _draw_sample(group, matrix, total, params)
    counts = group.allgather(sample.shape[0])
    columns = (_sparse_columns if is_sparse(matrix) else _dense_columns)(group, sample, counts)
    values = np.array([column.ctypes.data for column, _ in columns], np.uintp)
    rows = np.array([numbers.ctypes.data for _, numbers in columns], np.uintp)
    lengths = np.array([len(column) for column, _ in columns], np.intc)
    dataset, handle = lightgbm.Dataset(None, params=params), c_void_p()
    sizes = c_int(int(counts.sum())), c_int(len(share)), c_int64(total)
    text = _param_dict_to_str(params).encode()
    _safe_call(
        _LIB.LGBM_DatasetCreateFromSampledColumn(
            _pointer(values), _pointer(rows), c_int(len(columns)), _pointer(lengths), *sizes, text, byref(handle)
        )
    )
    dataset._handle, dataset.pandas_categorical = handle, features.categories
    del sample, columns
    _safe_call(_push_rows(_LIB, handle, matrix))
    dataset.set_label(share.labels).set_weight(share.weights).set_group(share.query_sizes())
    return dataset.set_feature_name(features.names or "auto")


def _pointer(array: Array) -> c_void_p:
    return c_void_p(array.ctypes.data)


def _draw_sample(group: Group, matrix: Any, total: int, params: dict[str, Any]) -> Any:
    rows = matrix.shape[0]
    values_in_row = group.allreduce(int(matrix.size)) / total  # a sparse matrix's size counts what is stored
    affordable = max(FEWEST_SAMPLE_ROWS, SAMPLE_VALUES / max(values_in_row, 1))
    wanted = float(params.get("bin_construct_sample_cnt", min(SAMPLE_ROWS, affordable)))
    if total <= wanted:
        return matrix
    seed = int(params.get("data_random_seed", params.get("seed", 1))) % 2**32
    chosen = np.random.default_rng([seed, group.rank]).choice(rows, int(np.ceil(rows * wanted / total)), replace=False)
    return matrix[np.sort(chosen)]


def _dense_columns(group: Group, sample: Array, counts: Array) -> list[tuple[Array, Array]]:
    """For each column of all ranks' samples, the values other than 0 and their rows."""
    every_row, columns = np.arange(counts.sum(), dtype=np.intc), []
    for own in np.ascontiguousarray(sample.T):
        values = group.allgatherv(_sorted_if_harmless(own), counts).astype(np.float64, copy=False)
        is_kept = values != 0
        columns.append((values, every_row) if is_kept.all() else (values[is_kept], every_row[is_kept]))
    return columns


def _sorted_if_harmless(values: Array) -> Array:
    """LightGBM sorts each column, which is much quicker if it comes in sorted runs.

    Which row has which value matters to it only for bundling features that are mostly zero, missing or one value.
    """
    ordered, many = np.sort(values), len(values) // 100 + 1
    has_common_value = (ordered[many:] == ordered[:-many]).any()
    return values if has_common_value or np.isnan(ordered[-1]) or not ordered.all() else ordered


def _sparse_columns(group: Group, sample: Any, counts: Array) -> list[tuple[Array, Array]]:
    parts = sample.data, sample.indices.astype(np.int32), np.diff(sample.indptr).astype(np.int64)
    values, columns, lengths = (group.allgatherv(part) for part in parts)
    whole = sparse_rows(values, columns, lengths, sample.shape[1]).tocsc()
    whole.eliminate_zeros()
    cuts = whole.indptr[1:-1]
    values, rows = whole.data.astype(np.float64), whole.indices.astype(np.intc)
    return list(zip(np.split(values, cuts), np.split(rows, cuts), strict=True))


def _push_rows(library: Any, handle: c_void_p, matrix: Any) -> Any:
    (rows, width), kind = matrix.shape, c_int(_FLOAT_TYPES[matrix.dtype.itemsize])
    if not is_sparse(matrix):
        return library.LGBM_DatasetPushRows(handle, _pointer(matrix), kind, c_int(rows), c_int(width), c_int(0))
    starts = np.ascontiguousarray(matrix.indptr, np.int64)
    columns, values = np.ascontiguousarray(matrix.indices, np.int32), np.ascontiguousarray(matrix.data)
    sizes = (c_int64(size) for size in (rows + 1, len(values), width, 0))
    return library.LGBM_DatasetPushRowsByCSR(
        handle, _pointer(starts), c_int(_INT64), _pointer(columns), _pointer(values), kind, *sizes
    )
