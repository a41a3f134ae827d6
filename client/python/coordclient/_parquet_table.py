"""A table of Parquet files: describes it for the job's listing, and decodes rows in its schema."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ._library import Code, Error
from ._parquet_file import File, FileRows, Footer, OpenFile, naming
from ._partitions import folder_values, partition_fields, table_roots, typed_value

FETCHES = 8  # requests at a time, for a listing or for one reader
KEPT_FOOTERS = 16  # twice the row groups that a shuffle reads side by side
FOLDERS = b"coordclient.folders"  # in the metadata of the job's schema: how to find the partition columns
# Row sizes fix a shuffle's order, so a checkpoint fits only while they are estimated in the same way.
VALUE_SIZES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "FIXED_LEN_BYTE_ARRAY": 16}  # or else 8
ROW_OVERHEAD = 32  # for a row's place in a shuffle's order

Run = tuple[File, int, int]  # with its first row and its count


class Group(NamedTuple):
    rows: int
    stored_bytes: int
    row_size: int


def _least_row_size(group: pq.RowGroupMetaData) -> int:
    """Encodings can make a column far smaller than its values are in memory."""
    total = 0
    for chunk in map(group.column, range(group.num_columns)):
        size = VALUE_SIZES.get(chunk.physical_type, 8)
        if chunk.physical_type == "BYTE_ARRAY" and chunk.statistics and chunk.statistics.has_min_max:
            size += (len(chunk.statistics.min_raw) + len(chunk.statistics.max_raw)) // 2
        total += size * chunk.num_values
    return int(total // group.num_rows)


def _examine(file: File) -> tuple[pa.Schema | None, list[Group]]:
    if not file.size:
        return None, []
    with naming(file):
        parquet = OpenFile(file).parquet()
        schema, metadata = parquet.schema_arrow.remove_metadata(), parquet.metadata
        groups = [group for group in map(metadata.row_group, range(metadata.num_row_groups)) if group.num_rows]
        least = _least_row_size(groups[0]) if groups else 0
    weights = [max(group.total_byte_size, 1) for group in groups]
    total = sum(weights)
    return schema, [
        Group(group.num_rows, max(file.size * weight // total, 1), max(weight // group.num_rows, least) + ROW_OVERHEAD)
        for group, weight in zip(groups, weights, strict=True)
    ]


def _unify(*schemas: pa.Schema) -> pa.Schema:
    return pa.unify_schemas(schemas, promote_options="permissive")


def _conflict(schema: pa.Schema, path: str, earlier: dict[pa.Schema, str], error: Exception) -> Error:
    """Finds an earlier file that the schema does not fit by itself."""
    for other, other_path in earlier.items():
        try:
            _unify(other, schema)
        except pa.ArrowException as cause:
            return Error(f"the schemas of {other_path} and {path} differ: {cause}", Code.INPUT)
    return Error(f"the schema of {path} does not fit the table: {error}", Code.INPUT)


def _with_wide_codes(field: pa.Field) -> pa.Field:
    """Each file has its own dictionaries, and a batch that spans files needs codes for them all."""
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
        return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_with_wide_codes, kind)))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(_with_wide_codes(kind.key_field), _with_wide_codes(kind.item_field)))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_with_wide_codes(kind.value_field)))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(_with_wide_codes(kind.value_field), getattr(kind, "list_size", -1)))
    return field


def _with_common_codes(field: pa.Field, plain_names: set[str]) -> pa.Field:
    if pa.types.is_dictionary(field.type) and field.name in plain_names:
        return field.with_type(field.type.value_type)
    return _with_wide_codes(field)


def _common_schema(first_paths: dict[pa.Schema, str], partitions: list[pa.Field]) -> pa.Schema:
    """A partition column takes the place of a file's column of the same name."""
    by_name = {field.name: field for field in partitions}
    typed = (field for schema in first_paths for field in schema if not pa.types.is_null(field.type))
    plain_names = {field.name for field in typed if not pa.types.is_dictionary(field.type)}
    common = pa.schema([])
    earlier: dict[pa.Schema, str] = {}
    for found, path in first_paths.items():
        schema = pa.schema([by_name.get(field.name, _with_common_codes(field, plain_names)) for field in found])
        try:
            common = _unify(common, schema)
        except pa.ArrowException as error:
            raise _conflict(schema, path, earlier, error) from error
        earlier.setdefault(schema, path)
    everywhere = set(common.names).intersection(*(schema.names for schema in earlier))
    fields = [field if field.name in everywhere else field.with_nullable(True) for field in common]
    return pa.schema(fields + [field for field in partitions if field.name not in common.names])


def describe(inputs: Sequence[str], files: Sequence[File]) -> tuple[bytes, list[list[Group]]]:
    """The job's schema, and each file's row groups that have rows."""
    first_paths: dict[pa.Schema, str] = {}
    groups = []
    with ThreadPoolExecutor(FETCHES, "coordclient-list") as pool:
        for file, (schema, found) in zip(files, pool.map(_examine, files), strict=True):
            groups.append(found)
            if schema is not None:
                first_paths.setdefault(schema, file.path)
    paths = [file.path for file in files if file.size]
    roots = table_roots(inputs, paths)
    partitions = partition_fields(paths, set(roots))
    folders = json.dumps({"roots": roots, "keys": [field.name for field in partitions]})
    return _common_schema(first_paths, partitions).with_metadata({FOLDERS: folders}).serialize().to_pybytes(), groups


def _check_order(name: str, joined: pa.DictionaryArray, parts: list[pa.DictionaryArray]) -> None:
    places = {category: place for place, category in enumerate(joined.dictionary.to_pylist())}
    for part in parts:
        categories = part.dictionary.to_pylist()
        if categories != sorted(categories, key=places.__getitem__):
            raise Error(
                f"the column {name!r} has ordered categories that differ within the table: one file has "
                f"{categories[:10]}; write all files with the same categories, or unordered",
                Code.INPUT,
            )


def join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    joined = pa.concat_batches(batches)
    for index, field in enumerate(joined.schema):
        if pa.types.is_dictionary(field.type) and field.type.ordered:
            _check_order(field.name, joined.column(index), [batch.column(index) for batch in batches])
    return joined


class Table:
    """From the schema that `describe` gave."""

    def __init__(self, described: bytes) -> None:
        schema = pa.ipc.read_schema(pa.py_buffer(described))
        folders = json.loads(schema.metadata[FOLDERS])
        self.schema = schema.remove_metadata()
        self._roots, self._keys = set(folders["roots"]), folders["keys"]

    def select(self, columns: Sequence[str] | None) -> pa.Schema:
        if columns is None:
            return self.schema
        if unknown := [name for name in columns if name not in self.schema.names]:
            raise ValueError(f"the table has no column {unknown[0]!r}; it has {', '.join(self.schema.names)}")
        if not columns or len(set(columns)) < len(columns):
            raise ValueError("columns must name at least one column, and each only once")
        return pa.schema(map(self.schema.field, columns))

    def partition_values(self, path: str) -> dict[str, pa.Scalar]:
        texts = folder_values(path, self._roots)
        return {key: typed_value(texts[key], self.schema.field(key).type) for key in self._keys if key in texts}


class _Stream:
    """A file's rows in the chosen schema."""

    def __init__(self, rows: FileRows, schema: pa.Schema, constants: dict[str, pa.Scalar]) -> None:
        self.rows, self._schema, self._constants = rows, schema, constants
        self._decoded: pa.RecordBatch | None = None
        self._used = 0

    def _conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if batch.schema.equals(self._schema):
            return batch.replace_schema_metadata()
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = []
        for field in self._schema:
            if field.name in self._constants:
                columns.append(pa.repeat(self._constants[field.name], batch.num_rows))
            elif (column := found.get(field.name)) is None:
                columns.append(pa.nulls(batch.num_rows, field.type))
            else:
                columns.append(column if column.type == field.type else column.cast(field.type))
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def read(self, count: int) -> list[pa.RecordBatch]:
        parts = []
        while count:
            if self._decoded is None or self._used == self._decoded.num_rows:
                self._decoded, self._used = self._conform(self.rows.decode(count)), 0
            parts.append(self._decoded.slice(self._used, count))
            self._used += parts[-1].num_rows
            count -= parts[-1].num_rows
        return parts


def _joined(runs: Sequence[Run]) -> list[Run]:
    joined: list[Run] = []
    for file, first, count in runs:
        if joined and joined[-1][0] == file and joined[-1][1] + joined[-1][2] == first:
            _, first, earlier = joined.pop()
            count += earlier
        joined.append((file, first, count))
    return joined


class Decoder:
    """Decodes runs of rows. It keeps a row group open until its last row is read. After a failure, make a new one."""

    def __init__(self, table: Table, schema: pa.Schema) -> None:
        self._table, self._schema = table, schema
        self._streams: dict[tuple[File, int], _Stream] = {}  # in the middle of a row group, by their next row
        self._between_groups: dict[tuple[File, int], _Stream] = {}  # at most one, which the next run may continue
        self._footers: dict[tuple[File, object], Footer] = {}  # the one that was used last comes last
        self._pool = ThreadPoolExecutor(FETCHES, "coordclient-fetch")

    def _open(self, file: File, row: int) -> _Stream:
        opened, constants = OpenFile(file), self._table.partition_values(file.path)
        key = file, opened.stamp
        stored = [name for name in self._schema.names if name not in constants]
        footer = self._footers[key] = self._footers.pop(key) if key in self._footers else Footer(opened, stored)
        if len(self._footers) > KEPT_FOOTERS:
            del self._footers[next(iter(self._footers))]
        rows = FileRows(opened, footer, row, self._pool)
        rows.skip_to(row)
        return _Stream(rows, self._schema, constants)

    def _read_run(self, file: File, first: int, count: int) -> list[pa.RecordBatch]:
        with naming(file):
            stream = self._streams.pop((file, first), None) or self._between_groups.get((file, first))
            self._between_groups.clear()
            stream = stream or self._open(file, first)
            waiting = self._between_groups if stream.rows.starts_group(first + count) else self._streams
            waiting[file, first + count] = stream
            return stream.read(count)

    def read(self, runs: Sequence[Run]) -> pa.RecordBatch:
        return join([part for run in _joined(runs) for part in self._read_run(*run)])
