"""Gives every rank's table the same columns and the same category codes, for any learner."""

import sys
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ._agree import checked_together, gather_json
from ._group import Group

MAX_CATEGORIES = 1_000_000  # of one column; every rank holds all of them
_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}  # as pandas infers them


@dataclass
class Column:
    """One rank's view of a column. Its kind is "numbers", "categories", "ordered categories", or "null" if unknown."""

    name: Any
    kind: str
    categories: list[Any] = field(default_factory=list)


@dataclass
class Layout:
    """One rank's view of a table. Its form is "data frame", "dense matrix" or "sparse matrix"."""

    place: str
    form: str
    rows: int
    width: int
    columns: list[Column]


def align(group: Group, *tables: Any) -> list[Any]:
    """Collective. Returns this rank's `tables` (training data, then validation data) as every rank has them.

    Each rank passes as many tables. One without rows may be None or []. pandas and Arrow data, and lists of their
    batches, come back as DataFrames: the columns in one order, and each column of text or categories with the union
    of all ranks' categories. Other data comes back as a NumPy or CSR matrix. The arguments are not changed. If the
    ranks' columns cannot be matched, every rank raises the same ValueError.
    """
    with checked_together(group):
        own = [as_table(table) for table in tables]
        described = [_describe(table, _place(group.rank, index)) for index, table in enumerate(own)]
    gathered = gather_json(group, [asdict(layout) for layout in described])
    for rank, of_rank in enumerate(gathered):
        if len(of_rank) != len(gathered[0]):
            raise ValueError(f"rank {rank} has {len(of_rank) - 1} validation sets, but rank 0 {len(gathered[0]) - 1}")
    layouts = [_parse(of_rank[index]) for index in range(len(own)) for of_rank in gathered]
    common = _merge([layout for layout in layouts if layout.rows])
    return [_conform(table, common) for table in own]


def is_frame(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def _is_arrow(data: Any) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(data, (arrow.Table, arrow.RecordBatch))


def _place(rank: int, index: int) -> str:
    return f"rank {rank}'s {'validation data' if index else 'data'}"


def as_table(data: Any) -> Any:
    """A DataFrame, a CSR matrix or a two-dimensional array of numbers."""
    if hasattr(data, "__next__"):
        data = list(data)
    if isinstance(data, (list, tuple)) and data and _is_arrow(data[0]):
        import pyarrow

        data = pyarrow.concat_tables([pyarrow.table(batch) for batch in data])
    if _is_arrow(data):
        return data.to_pandas()
    if isinstance(data, (list, tuple)) and data and is_frame(data[0]):
        return sys.modules["pandas"].concat(data, ignore_index=True)
    if is_frame(data):
        return data
    if is_sparse(data):
        return sys.modules["scipy.sparse"].csr_matrix(data)
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow

        return pyarrow.table(data).to_pandas()
    matrix = np.asarray([] if data is None else data)
    if matrix.ndim and not len(matrix):
        return np.empty((0, 0))
    if matrix.ndim != 2:
        raise ValueError(f"the data must be a table of rows and columns, not of shape {matrix.shape}")
    return matrix if matrix.dtype.kind in "biuf" else matrix.astype(np.float64)


def _name(label: Any) -> Any:
    """A column's label as it comes back from JSON."""
    return int(label) if isinstance(label, (int, np.integer)) else str(label)


def _describe(table: Any, place: str) -> Layout:
    rows, width = table.shape
    if not is_frame(table):
        return Layout(place, "sparse matrix" if is_sparse(table) else "dense matrix", rows, width, [])
    names = [_name(label) for label in table.columns]
    if len(set(names)) < width:
        raise ValueError(f"two columns are named {next(name for name in names if names.count(name) > 1)!r}")
    columns = [_describe_column(name, table.iloc[:, at]) for at, name in enumerate(names)] if rows else []
    return Layout(place, "data frame", rows, width, columns)


def _describe_column(name: Any, values: Any) -> Column:
    import pandas

    if isinstance(values.dtype, pandas.CategoricalDtype) and len(values.cat.categories):
        kind, categories = "ordered categories" if values.cat.ordered else "categories", values.cat.categories
    elif values.isna().all():  # a reader cannot tell the type of such a column
        return Column(name, "null")
    elif values.dtype.kind in "biuf":
        return Column(name, "numbers")
    else:
        categories = pandas.Index(values.dropna().astype(object).unique(), dtype=object)
        if categories.inferred_type in _NUMBER_TYPES and not str(values.dtype).startswith("dictionary"):
            return Column(name, "numbers")
        kind = "categories"
        if categories.inferred_type == "string":
            categories = categories.sort_values()
    _check_category_count(name, len(categories))
    listed = [value.item() if isinstance(value, np.generic) else value for value in categories.tolist()]
    for value in listed:
        if not isinstance(value, (str, int, float)):
            raise TypeError(f"column {name!r} holds {type(value).__name__} values: make them numbers or text")
    return Column(name, kind, listed)


def _check_category_count(name: Any, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise ValueError(f"column {name!r} has over {MAX_CATEGORIES:,} categories: drop it, or make it numbers")


def _parse(fields: dict[str, Any]) -> Layout:
    fields["columns"] = [Column(**column) for column in fields["columns"]]
    return Layout(**fields)


def _merge(layouts: list[Layout]) -> Layout:
    """The layout that fits all the tables that have rows."""
    if not layouts:
        raise ValueError("no rank has any rows")
    first = layouts[0]
    by_name = [{column.name: column for column in layout.columns} for layout in layouts]
    for layout, columns in zip(layouts, by_name, strict=True):
        if layout.form != first.form:
            raise ValueError(f"{layout.place} is a {layout.form}, but {first.place} is a {first.form}")
        for name in [*by_name[0], *columns]:
            if (name in columns) != (name in by_name[0]):
                having, lacking = (layout, first) if name in columns else (first, layout)
                raise ValueError(f"column {name!r} is in {having.place}, but not in {lacking.place}")
        # A sparse file's reader sees only the columns up to the last one that its share uses.
        if layout.width != first.width and first.form != "sparse matrix":
            raise ValueError(f"{layout.place} has {layout.width} columns, but {first.place} has {first.width}")
    merged = [
        _merge_column(name, {layout.place: columns[name] for layout, columns in zip(layouts, by_name, strict=True)})
        for name in by_name[0]
    ]
    return Layout("", first.form, 0, max(layout.width for layout in layouts), merged)


def _merge_column(name: Any, by_place: dict[str, Column]) -> Column:
    known = {place: column for place, column in by_place.items() if column.kind != "null"}
    if not known:
        return Column(name, "numbers")
    first_place, first = next(iter(known.items()))
    for place, column in known.items():
        if _contents(column) != _contents(first):
            raise ValueError(
                f"column {name!r} holds {_contents(column)} in {place}, but {_contents(first)} in {first_place}: "
                "give its type when you read it"
            )
    lists = [column.categories for column in known.values()]
    if all(categories == first.categories for categories in lists):
        return first
    union = set().union(*lists)
    _check_category_count(name, len(union))
    in_order = sorted(union, key=lambda value: (isinstance(value, str), value))
    if first.kind == "categories":
        return Column(name, first.kind, in_order)
    for order in (max(lists, key=len), in_order):
        if all(_keeps_order(categories, order) for categories in lists):
            return Column(name, first.kind, order)
    raise ValueError(f"the ranks order the categories of column {name!r} differently: give all the same list")


def _contents(column: Column) -> str:
    if column.kind == "numbers":
        return column.kind
    return f"{column.kind} of {'text' if any(isinstance(value, str) for value in column.categories) else 'numbers'}"


def _keeps_order(categories: list[Any], order: list[Any]) -> bool:
    members = set(categories)
    return [value for value in order if value in members] == categories


def _conform(table: Any, layout: Layout) -> Any:
    rows = table.shape[0]
    if layout.form == "dense matrix":
        return table if rows else np.empty((0, layout.width))
    if layout.form == "sparse matrix":
        from scipy.sparse import csr_matrix

        contents = (table.data, table.indices, table.indptr) if rows else (0, layout.width)
        return csr_matrix(contents, shape=(rows, layout.width))
    import pandas

    own = {_name(label): values for label, values in table.items()} if rows else {}
    nothing = pandas.Series([], dtype=np.float64)
    columns = {column.name: _conform_column(own.get(column.name, nothing), column) for column in layout.columns}
    return pandas.DataFrame(columns, index=table.index if rows else None, copy=False)


def _conform_column(values: Any, column: Column) -> Any:
    import pandas

    if column.kind != "numbers":
        categories = pandas.Index(column.categories)
        if isinstance(values.dtype, pandas.CategoricalDtype):
            new_codes = np.append(categories.get_indexer(values.cat.categories), -1)  # a null's code is -1
            codes = new_codes[values.cat.codes.to_numpy()]
        else:
            codes = categories.get_indexer(values.astype(object))
        return pandas.Categorical.from_codes(codes, categories, ordered=column.kind == "ordered categories")
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return values.to_numpy()
    if values.dtype.kind not in "biuf":
        values = values.astype(object)
    return values.to_numpy(dtype=np.float64, na_value=np.nan)
