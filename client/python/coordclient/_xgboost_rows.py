"""A rank's rows as XGBoost needs them, so that it learns what one process would."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._agree import checked_together, gather_json
from ._frames import as_table, is_frame, is_sparse
from ._group import Group

HALVINGS = 64  # of the labels' range in search of a quantile: more than a float has bits


@dataclass
class Share:
    """A rank's aligned table. `fields` has DMatrix's label, weight and group, as far as the ranks give them."""

    table: Any
    fields: dict[str, Any]
    some_label: Any  # the same on all ranks

    @property
    def rows(self) -> int:
        return int(self.table.shape[0])


def take_named_columns(data: Any, label: Any, weight: Any = None, groups: Any = None) -> tuple[Any, dict[str, Any]]:
    """The features, and the other arguments that are given. One that names a column is that column."""
    table = as_table(data)
    given = {name: each for name, each in dict(label=label, weight=weight, groups=groups).items() if each is not None}
    if not table.shape[0]:
        return None, {}
    columns = {name: each for name, each in given.items() if isinstance(each, str)}
    for name, column in columns.items():
        if not is_frame(table) or column not in table.columns:
            raise ValueError(f"{name} names the column {column!r}, which the data lacks")
        given[name] = table[column]
    return table.drop(columns=list(columns.values())) if columns else table, given


def checked_share(group: Group, what: str, table: Any, given: dict[str, Any]) -> Share:
    """Collective."""
    with checked_together(group):
        fields, query_ids = _fields(what, table.shape[0], given) if table.shape[0] else ({}, [])
    gathered = gather_json(group, [list(fields), fields["label"][0].tolist()] if fields else None)
    described = {rank: each for rank, each in enumerate(gathered) if each}
    if not described:
        raise ValueError(f"no rank has any {what}")
    first, (names, some_label) = next(iter(described.items()))
    for rank, (theirs, their_label) in described.items():
        if theirs != names:
            raise ValueError(f"rank {rank}'s {what} has {', '.join(theirs)}, but rank {first}'s {', '.join(names)}")
        if len(their_label) != len(some_label):
            raise ValueError(f"rank {rank} has {len(their_label)} labels a row, but rank {first} {len(some_label)}")
    if "group" in names:
        _refuse_scattered_queries(group, what, query_ids)
    return Share(table, fields or {name: np.empty(0) for name in names}, some_label)


def _fields(what: str, rows: int, given: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """For DMatrix, and the id of each run of rows that have one."""
    arrays = {name: np.asarray(values) for name, values in {"label": None, **given}.items()}
    for name, values in arrays.items():
        if values.shape[:1] != (rows,):
            raise ValueError(f"{name} needs a value for each of the {rows} rows of the {what}")
    ids = arrays.pop("groups", None)
    fields: dict[str, Any] = {name: values.astype(np.float32) for name, values in arrays.items()}
    fields["label"] = fields["label"].reshape(rows, -1)
    if ids is None:
        return fields, []
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    fields["group"] = np.diff(starts, append=rows)
    if "weight" in fields:
        by_row, fields["weight"] = fields["weight"], fields["weight"][starts]
        if not np.array_equal(by_row, np.repeat(fields["weight"], fields["group"])):
            raise ValueError("XGBoost weighs whole queries, so the rows of one must have one weight")
    return fields, ids[starts].tolist()


def _refuse_scattered_queries(group: Group, what: str, ids: list[Any]) -> None:
    """Collective. Each run of a query's rows counts as a query, which is harmless only where the shares were cut."""
    digests = b"".join(hashlib.blake2b(str(each).encode(), digest_size=8).digest() for each in ids)
    hashes = np.frombuffer(digests, np.uint64)
    owners = (hashes % np.uint64(group.size)).astype(np.intp)
    owned = group.all_to_all(hashes[np.argsort(owners)], np.bincount(owners, minlength=group.size))
    repeats = group.allreduce(len(owned) - len(np.unique(owned)))
    if repeats >= group.size * max(1, group.split_count):
        raise ValueError(
            f"the queries of the {what} are scattered: {repeats} runs of rows repeat another's id. Keep each query's "
            "rows next to each other, and give no two queries one id, even on different ranks"
        )


def as_matrix(group: Group, share: Share, for_training: bool) -> Any:
    """Collective. XGBoost mishandles an empty matrix, so a rank without rows gets one row that counts for nothing."""
    import xgboost

    table, fields, is_ranking = share.table, dict(share.fields), "group" in share.fields
    if group.allreduce(share.rows == 0, "or"):
        if not share.rows:
            # A query of one row teaches nothing, and training divides by the sum of a rank's queries' weights.
            table, weight = _missing_row(table), float(is_ranking and for_training)
            fields = {"label": np.array([share.some_label]), "weight": [weight], "group": [1] if is_ranking else None}
        elif "weight" not in fields:  # either all ranks have weights or none
            fields["weight"] = np.ones(len(fields["group"]) if is_ranking else share.rows)
    with checked_together(group):
        matrix = xgboost.DMatrix(table, enable_categorical=True, **fields)
    if matrix.feature_types:  # the model keeps them, and a column of integers is one of floats where it has a null
        matrix.feature_types = [kind if kind == "c" else "float" for kind in matrix.feature_types]
    return matrix


def _missing_row(table: Any) -> Any:
    if is_frame(table):
        return table.reindex([0])
    shape = (1, table.shape[1])
    return type(table)(shape) if is_sparse(table) else np.full(shape, np.nan)


def label_quantiles(group: Group, matrix: Any, levels: Any) -> list[float]:
    """Collective. The weighted quantiles of all ranks' labels."""
    labels = matrix.get_label()
    order = np.argsort(labels)
    labels, weights = labels[order], matrix.get_weight()
    weight_below = np.append(0, np.cumsum(weights[order] if len(weights) else np.ones(len(labels)), dtype=np.float64))
    wanted = np.ravel(levels) * group.allreduce(float(weight_below[-1]))
    low = np.full(len(wanted), group.allreduce(float(labels[0]), "min"))
    high = np.full(len(wanted), group.allreduce(float(labels[-1]), "max"))
    labels = labels.astype(np.float64)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        is_enough = group.allreduce(weight_below[np.searchsorted(labels, middle, "right")]) >= wanted
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return [float(value) for value in high]
