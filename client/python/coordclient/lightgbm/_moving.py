"""Moves rows between ranks, where LightGBM cannot train on them as they lie."""

from typing import Any

import numpy as np

from .._arrays import Array
from .._frames import is_sparse
from .._group import Group
from ._params import objective_of
from ._share import Share

FEW_ROWS = 32  # of fewer, bagging or GOSS may draw none


def arrange_training_rows(group: Group, share: Share, settings: dict[str, Any]) -> Share:
    """Collective. Afterwards every rank has rows that LightGBM accepts, and no query is cut."""
    total = group.allreduce(len(share))
    if total < group.size:
        raise ValueError(f"there are {total} training rows for {group.size} ranks: use fewer ranks")
    if share.queries is not None:
        share = join_queries(group, share)
        if group.allreduce(len(share), "min") == 0:
            raise ValueError(f"there are fewer training queries than the {group.size} ranks: use fewer ranks")
        return share
    needed, what = _needed_rows(share, settings)
    if group.allreduce(int(needed.any() and len(share) >= min(FEW_ROWS, total // group.size)), "min"):
        return share
    count = group.allreduce(int(needed.sum()))
    if count < group.size:
        raise ValueError(f"LightGBM needs {what} on each of the {group.size} ranks, but there are {count} in all")
    numbers = np.empty(len(share), np.int64)
    numbers[needed] = _number_across_ranks(group, int(needed.sum()))
    numbers[~needed] = count + _number_across_ranks(group, int((~needed).sum()))
    return _send(group, share, numbers % group.size)


def _needed_rows(share: Share, settings: dict[str, Any]) -> tuple[Array, str]:
    """Every rank must have one of these. LightGBM refuses a rank whose counts are all 0, and one with no positive
    label would not bag by class."""
    has_weight = np.ones(len(share), bool) if share.weights is None else share.weights > 0
    bags_by_class = any(float(settings.get(f"{sign}_bagging_fraction", 1)) < 1 for sign in ("pos", "neg"))
    objective = objective_of(settings)
    if objective in ("poisson", "gamma", "tweedie") or (objective == "binary" and bags_by_class):
        return has_weight & (share.labels > 0), "a row with a label above 0"
    return has_weight, "a row with a weight above 0"


def join_queries(group: Group, share: Share) -> Share:
    """Collective. Deals out whole queries, each with its rows next to each other and in their order."""
    assert share.queries is not None
    keys, query_of_row = np.unique(share.queries, return_inverse=True)
    # A key's rank, found by hashing, numbers the query. Numbers leave no rank empty, as the hash alone might.
    order, counts = _sort_by_rank(group, (keys % np.uint64(group.size)).astype(np.int64))
    asked, asked_counts = group.all_to_all(keys[order], counts), group.all_to_all(counts)
    distinct, inverse = np.unique(asked, return_inverse=True)
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = group.all_to_all(_number_across_ranks(group, len(distinct))[inverse], asked_counts)
    share = _send(group, share, numbers[query_of_row] % group.size)
    assert share.queries is not None
    return share.take(np.argsort(share.queries, kind="stable"))


def _number_across_ranks(group: Group, count: int) -> Array:
    return np.arange(count) + int(group.allgather(count)[: group.rank].sum())


def _sort_by_rank(group: Group, ranks: Array) -> tuple[Array, Array]:
    return np.argsort(ranks, kind="stable"), np.bincount(ranks, minlength=group.size)


def _send(group: Group, share: Share, ranks: Array) -> Share:
    order, counts = _sort_by_rank(group, ranks)
    share = share.take(order)
    matrix = share.matrix
    if is_sparse(matrix):
        value_counts = np.diff(matrix.indptr[np.concatenate([[0], np.cumsum(counts)])])
        lengths = group.all_to_all(np.diff(matrix.indptr).astype(np.int64), counts)
        values = group.all_to_all(matrix.data, value_counts)
        columns = group.all_to_all(matrix.indices.astype(np.int32), value_counts)
        matrix = sparse_rows(values, columns, lengths, matrix.shape[1])
    else:
        matrix = group.all_to_all(matrix, counts)
    weights, queries = (None if a is None else group.all_to_all(a, counts) for a in (share.weights, share.queries))
    return Share(matrix, group.all_to_all(share.labels, counts), weights, queries)


def sparse_rows(values: Array, columns: Array, lengths: Array, width: int) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix((values, columns, np.concatenate([[0], np.cumsum(lengths)])), shape=(len(lengths), width))
