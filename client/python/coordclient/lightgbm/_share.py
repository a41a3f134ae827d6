"""A rank's rows as LightGBM takes them, made from what the program gave."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._agree import checked_together
from .._arrays import Array
from .._frames import align, as_table, is_frame, is_sparse
from .._group import Group
from ._params import words


@dataclass
class Share:
    matrix: Any  # once encoded, a row-major array or a CSR matrix of floats
    labels: Array
    weights: Array | None
    queries: Array | None  # a 64-bit key for each row

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Share":
        weights, queries = (None if array is None else array[rows] for array in (self.weights, self.queries))
        return Share(self.matrix[rows], self.labels[rows], weights, queries)

    def weights_or_ones(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights.astype(np.float64)

    def query_sizes(self) -> Array | None:
        """Each query's rows must be next to each other."""
        if self.queries is None:
            return None
        starts = np.flatnonzero(self.queries[1:] != self.queries[:-1]) + 1
        return np.diff(np.concatenate([[0], starts, [len(self)]]))


@dataclass
class Features:
    names: list[str] | None
    categorical: list[int]
    categories: list[list[Any]] | None  # of each column that has any, as in Booster.pandas_categorical


def read_share(data: Any, label: Any, weight: Any = None, groups: Any = None) -> Share:
    """Takes what is lazy or named by a column. The table stays a DataFrame if it is one."""
    table, given = as_table(data), {"label": label, "weight": weight, "groups": groups}
    rows = table.shape[0]
    if not rows:
        return Share(None, np.empty(0, np.float32), None, None)
    named = {role: name for role, name in given.items() if isinstance(name, str)}
    for role, name in named.items():
        if not is_frame(table) or name not in table.columns:
            raise ValueError(f"{role} is {name!r}, but the data has no column of that name")
        given[role] = table[name]
    if named:
        table = table.drop(columns=list(named.values()))
    if label is None:
        raise ValueError("the data has rows, but label is None")
    columns = {role: _column(role, values, rows) for role, values in given.items() if values is not None}
    weights = None if weight is None else _numbers("weight", columns["weight"])
    queries = None if groups is None else _query_keys(columns["groups"])
    return Share(table, _numbers("label", columns["label"]), weights, queries)


def _column(role: str, values: Any, rows: int) -> Array:
    array = np.asarray(values)
    if array.shape not in ((rows,), (rows, 1)):
        advice = ": give each row's query id, not the queries' sizes" if role == "groups" else ""
        raise ValueError(f"the data has {rows} rows, but {role} has shape {array.shape}{advice}")
    return array.reshape(rows)


def _numbers(role: str, values: Array) -> Array:
    if values.dtype.kind in "US" or (values.dtype.kind == "O" and any(isinstance(v, (str, bytes)) for v in values)):
        raise ValueError(f"{role} holds text, and LightGBM needs numbers: map it with the same dict on every rank")
    numbers = values.astype(np.float32)
    if not np.isfinite(numbers).all():
        raise ValueError(f"{role} is missing or infinite in row {np.argmin(np.isfinite(numbers))}")
    return numbers


def _query_keys(ids: Array) -> Array:
    """An id has the same key whether a rank has read it as an integer, a float or text."""
    if ids.dtype.kind == "O":
        ids = np.array([_id_text(each) for each in ids.tolist()], object)
    distinct, inverse = np.unique(ids, return_inverse=True)
    digests = (hashlib.blake2b(_id_text(each).encode(), digest_size=8).digest() for each in distinct.tolist())
    return np.frombuffer(b"".join(digests), np.uint64)[inverse]


def _id_text(value: Any) -> str:
    if value is None or value != value:
        raise ValueError("groups has a missing query id")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def encode(group: Group, given: list[Share], settings: dict[str, Any], init_model: Any) -> tuple[list[Share], Features]:
    """Collective. Turns the training rows and the validation sets into matrices that mean the same on all ranks."""
    tables = align(group, *(share.matrix for share in given))
    with checked_together(group):
        if is_frame(given[0].matrix):
            _check_order(list(map(str, given[0].matrix.columns)), list(map(str, tables[0].columns)))
        features = _features(tables[0], settings, init_model)
    needs_doubles = group.allreduce(int(any(_needs_doubles(table) for table in tables if table.shape[0])), "max")
    shares = []
    for share, table in zip(given, tables, strict=True):
        matrix = _matrix(table, features, np.float64 if needs_doubles else np.float32)
        weights = _on_all_or_none(group, "weight", share.weights, len(share), np.float32)
        queries = _on_all_or_none(group, "groups", share.queries, len(share), np.uint64)
        shares.append(Share(matrix, share.labels, weights, queries))
    return shares, features


def _check_order(own: list[str], common: list[str]) -> None:
    """Booster.predict goes by position, so this rank's own frames would get wrong predictions from the model."""
    for position, (name, expected) in enumerate(zip(own, common, strict=True)):
        if name != expected:
            raise ValueError(
                f"column {position} is {name!r}, but {expected!r} on a lower rank: give all the columns in one order"
            )


def _on_all_or_none(group: Group, role: str, values: Array | None, rows: int, dtype: Any) -> Array | None:
    having, lacking = group.allgather([values is not None, values is None and rows > 0]).T
    if having.any() and lacking.any():
        raise ValueError(f"rank {having.argmax()} gave {role}, but rank {lacking.argmax()} did not")
    return np.empty(0, dtype) if having.any() and not rows else values


def _features(table: Any, settings: dict[str, Any], init_model: Any) -> Features:
    features = Features(None, [], None)
    if is_frame(table):
        types = {at: dtype for at, dtype in enumerate(table.dtypes) if dtype.name == "category"}
        features.names = [str(name) for name in table.columns]
        features.categorical = [at for at, dtype in types.items() if not dtype.ordered]
        features.categories = [dtype.categories.tolist() for dtype in types.values()]
    listed = settings.get("categorical_feature", "auto")
    if not isinstance(listed, str):
        listed = words(listed)
    elif listed.startswith("name:"):
        listed = words(listed.removeprefix("name:"))
    else:
        listed = [] if listed == "auto" else [int(word) for word in words(listed)]
    for column in listed:
        if column not in ((features.names or []) if isinstance(column, str) else range(table.shape[1])):
            raise ValueError(f"categorical_feature has {column!r}, which is no column of the data")
        features.categorical.append((features.names or []).index(column) if isinstance(column, str) else int(column))
    if init_model is not None:
        _follow_model(features, table.shape[1], init_model)
    return features


def _follow_model(features: Features, width: int, model: Any) -> None:
    """Keeps the codes that the model's trees test; new categories get the next ones."""
    if model.num_feature() != width:
        raise ValueError(f"init_model has {model.num_feature()} features, but the data has {width}")
    if features.names is None or features.categories is None:
        features.categories = model.pandas_categorical
        return
    known = model.pandas_categorical
    if known is not None and model.feature_name() != [name.replace(" ", "_") for name in features.names]:
        raise ValueError("the data's columns are not those of init_model, in its order")
    if len(known or []) != len(features.categories):
        raise ValueError(
            f"init_model has {len(known or [])} columns of categories, the data {len(features.categories)}"
        )
    features.categories = [
        list(dict.fromkeys([*old, *new])) for old, new in zip(known or [], features.categories, strict=True)
    ]


def _needs_doubles(table: Any) -> bool:
    """As Booster.predict decides, or the trees would split between values that it rounds to one."""
    if not is_frame(table):
        return bool(table.dtype == np.float64)
    return any(not np.can_cast(dtype, np.float32) for dtype in table.dtypes if dtype.name != "category")


def _matrix(table: Any, features: Features, dtype: Any) -> Any:
    if is_sparse(table):
        matrix = table.astype(dtype, copy=not table.has_canonical_format)
        matrix.sum_duplicates()
        return matrix
    if not is_frame(table):
        return np.ascontiguousarray(table, dtype)
    matrix, categories = np.empty(table.shape, dtype), iter(features.categories or [])
    for at, (_, values) in enumerate(table.items()):
        if values.dtype.name == "category":
            codes = values.cat.set_categories(next(categories)).cat.codes.to_numpy()
            matrix[:, at] = np.where(codes < 0, np.nan, codes)
        else:
            matrix[:, at] = values.to_numpy()
    return matrix
