"""Distributed LightGBM, with no machine list or port to choose. LightGBM is imported on first use."""

from typing import Any

import numpy as np

from .._dataset import Rows
from ._network import network
from ._train import train

__all__ = ["dataset", "network", "train"]


def dataset(rows: Rows, **options: Any) -> Any:
    """A lightgbm.Dataset over a host's rows, with its other `options`.

    Rows of one group id form one query. If they are not next to each other, LightGBM gets a copy sorted by id.
    """
    import lightgbm

    arrays, sizes = [rows.matrix, rows.labels, rows.weights], None
    if rows.groups is not None:
        ids, sizes = np.unique(rows.groups, return_counts=True)
        starts = np.flatnonzero(rows.groups[1:] != rows.groups[:-1]) + 1
        if len(starts) < len(ids):
            sizes = np.diff([0, *starts, len(rows)])
        else:
            order = np.argsort(rows.groups, kind="stable")
            arrays = [None if array is None else array[order] for array in arrays]
    return lightgbm.Dataset(arrays[0], label=arrays[1], weight=arrays[2], group=sizes, **options)
