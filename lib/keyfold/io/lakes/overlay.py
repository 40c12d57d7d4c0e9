"""What a table's metadata adds to the bytes of one of its files.

A data file is written once. The table may later rename, add, drop or widen its columns, and delete some of its rows.
Partition values may stand in the metadata alone.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import time
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types as kinds

from keyfold.io.arrays import texts
from keyfold.io.digest import digest
from keyfold.io.types import is_number, is_time

Positions = NDArray[np.int64]

FIELD_ID = b"PARQUET:field_id"
_NAMES = b"stored_names"
_DEFAULT = b"default"


def table_field(
    name: str, type_: pa.DataType, names: Sequence[str], field_id: int | None = None, default: str | None = None
) -> pa.Field:
    """A column or a struct's field. A file stores it under `field_id`, or without ids under one of `names`."""
    facts = {_NAMES: json.dumps(list(names)), FIELD_ID: field_id, _DEFAULT: default}
    return pa.field(name, type_, metadata={key: str(value) for key, value in facts.items() if value is not None})


def with_fields(type_: pa.DataType, change: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    """The type with `change` applied to the fields of its structs, at any depth, innermost first."""
    if kinds.is_struct(type_):
        return pa.struct([change(child.with_type(with_fields(child.type, change))) for child in type_])
    if kinds.is_map(type_):
        return pa.map_(with_fields(type_.key_type, change), with_fields(type_.item_type, change))
    if kinds.is_list(type_) or kinds.is_large_list(type_):
        return pa.list_(with_fields(type_.value_type, change))
    return type_


def with_stored_names(type_: pa.DataType) -> pa.DataType:
    """For files that store each field of the type's structs under its name."""
    return with_fields(type_, lambda child: table_field(child.name, child.type, [child.name]))


def bare(type_: pa.DataType) -> pa.DataType:
    """The type without the ids and stored names of its fields."""
    return with_fields(type_, pa.Field.remove_metadata)


def has_text_form(type_: pa.DataType) -> bool:
    """Whether Arrow casts every value to text and back."""
    return is_number(type_) or is_time(type_) or kinds.is_string(type_)


def as_text(value: object, type_: pa.DataType) -> str | None:
    """A partition value, as Arrow spells it."""
    return None if value is None else str(pa.scalar(value, type_).cast(pa.string()).as_py())


def default_as_text(value: Any, type_: pa.DataType) -> str | None:
    """A default in Iceberg's JSON, as Arrow spells it if it can."""
    if value is None:
        return None
    return _from_json(value, type_).cast(pa.string())[0].as_py() if has_text_form(type_) else json.dumps(value)


def pack(positions: Positions) -> bytes:
    """Deleted positions travel to every executor, and their differences compress well."""
    return zlib.compress(np.diff(np.unique(positions), prepend=0).astype("<i8").tobytes(), 1) if len(positions) else b""


@dataclass(frozen=True, eq=False)
class Overlay:
    schema: pa.Schema  # Of fields that `table_field` made. All files of a table share it.
    partitions: Mapping[str, str | None] = field(default_factory=dict)  # As Arrow spells the values.
    packed_deletes: bytes = b""

    @property
    def deleted(self) -> Positions:
        """The positions of the file's deleted rows, in order."""
        return np.frombuffer(zlib.decompress(self.packed_deletes) if self.packed_deletes else b"", "<i8").cumsum()

    def stored_names(self, stored: pa.Schema) -> dict[str, str]:
        """The name in the file of each of the table's columns that the file has."""
        return {name: stored.field(place).name for name, place in _match(self.schema, list(stored)).items()}

    def constant(self, column: pa.Field) -> str | None:
        """The value of a column that the file does not store."""
        return self.partitions[column.name] if column.name in self.partitions else _default(column)

    def digest(self, stored: pa.Schema) -> str:
        """Changes when the file's rows do. A column that is added with no value does not change them."""
        names = self.stored_names(stored)
        columns = {
            column.name: (names[column.name], schema_digest([column])) if column.name in names else constant
            for column in self.schema
            if (constant := self.constant(column)) is not None or column.name in names
        }
        return digest(columns, hashlib.sha256(self.deleted.tobytes()).hexdigest())

    def live_counts(self, row_groups: Sequence[int]) -> list[int]:
        deleted = np.diff(np.searchsorted(self.deleted, np.cumsum([0, *row_groups])))
        return [rows - int(gone) for rows, gone in zip(row_groups, deleted, strict=True)]

    def span(self, first: int, count: int) -> tuple[range, NDArray[np.bool_] | None]:
        """Where `count` live rows lie in the file, from live row number `first` on. Also which rows there are live."""
        deleted, ends = self.deleted, np.array([first, first + count - 1])
        before = np.searchsorted(deleted - np.arange(len(deleted)), ends, side="right")
        start, last = map(int, ends + before)
        if before[0] == before[1]:
            return range(start, last + 1), None
        is_live = np.ones(last + 1 - start, bool)
        is_live[deleted[before[0] : before[1]] - start] = False
        return range(start, last + 1), is_live

    def project(
        self, rows: pa.Table, count: int, stored_names: Mapping[str, str], columns: Iterable[pa.Field]
    ) -> pa.Table:
        """The table's `columns`, from `count` rows that were read from the file."""
        projected = {}
        for column in columns:
            if column.name in stored_names:
                chunks = rows[stored_names[column.name]].chunks
                projected[column.name] = pa.chunked_array([_as_type(chunk, column.type) for chunk in chunks])
            elif column.name in self.partitions:
                projected[column.name] = _repeated(self.partitions[column.name], column.type, count)
            else:
                projected[column.name] = _defaults(column, count)
        return pa.table(projected)


def schema_digest(fields: Iterable[pa.Field]) -> str:
    return digest([_described(column) for column in fields])


def _described(column: pa.Field) -> object:
    facts = sorted((key.decode(), value.decode()) for key, value in (column.metadata or {}).items())
    children = [_described(column.type.field(number)) for number in range(column.type.num_fields)]
    return column.name, str(column.type), facts, children


def _default(column: pa.Field) -> str | None:
    return column.metadata[_DEFAULT].decode() if _DEFAULT in column.metadata else None


def _match(wanted: Iterable[pa.Field], stored: Sequence[pa.Field]) -> dict[str, int]:
    """The place among `stored` of each wanted field that is there."""
    by_id = {child.metadata[FIELD_ID]: n for n, child in enumerate(stored) if FIELD_ID in (child.metadata or {})}
    by_name = {child.name.lower(): n for n, child in enumerate(stored)}
    by_name |= {child.name: n for n, child in enumerate(stored)}
    places = {}
    for column in wanted:
        if by_id and FIELD_ID in column.metadata:
            place = by_id.get(column.metadata[FIELD_ID])
        else:
            names = json.loads(column.metadata[_NAMES])
            place = next((by_name[name] for name in [*names, *map(str.lower, names)] if name in by_name), None)
        if place is not None:
            places[column.name] = place
    return places


def _repeated(value: str | None, type_: pa.DataType, count: int) -> pa.Array:
    return pa.nulls(count, bare(type_)) if value is None else pa.repeat(texts([value]).cast(type_)[0], count)


def _defaults(column: pa.Field, count: int) -> pa.Array:
    if (default := _default(column)) is None or has_text_form(column.type):
        return _repeated(default, column.type, count)
    return _from_json(json.loads(default), column.type).take(np.zeros(count, np.int32))


def _from_json(value: Any, type_: pa.DataType) -> pa.Array:
    """An array of one value, which is written as Iceberg's specification has it."""

    def joined(values: Sequence[Any], of: pa.DataType) -> pa.Array:
        return pa.concat_arrays([pa.nulls(0, bare(of)), *(_from_json(each, of) for each in values)])

    if value is None:
        return pa.nulls(1, bare(type_))
    if kinds.is_struct(type_):
        by_id = {child.metadata[FIELD_ID].decode(): child for child in type_}
        children = [
            _from_json(value[n], child.type) if n in value else _defaults(child, 1) for n, child in by_id.items()
        ]
        return pa.StructArray.from_arrays(children, fields=list(bare(type_)))
    if kinds.is_map(type_):
        keys, items = joined(value["keys"], type_.key_type), joined(value["values"], type_.item_type)
        return pa.MapArray.from_arrays([0, len(keys)], keys, items)
    if kinds.is_list(type_):
        return pa.ListArray.from_arrays([0, len(value)], joined(value, type_.value_type))
    if kinds.is_temporal(type_) and isinstance(value, int):
        return pa.array([value], type_)
    if kinds.is_time(type_):
        return pa.array([time.fromisoformat(value)], type_)
    if has_text_form(type_) or kinds.is_large_string(type_):
        return texts([value if isinstance(value, str) else json.dumps(value)]).cast(type_)
    return pa.array([bytes.fromhex(value.replace("-", ""))], type_)  # Binary, or a UUID.


def _as_type(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Stored values in the table's type. The fields of a struct are matched as columns are."""
    if kinds.is_null(values.type):
        return pa.nulls(len(values), bare(type_))
    if kinds.is_dictionary(values.type) and kinds.is_string(type_):
        return values
    if not kinds.is_nested(type_):
        return values.cast(type_)
    missing = values.is_null()
    if kinds.is_struct(type_):
        places = _match(type_, list(values.type))
        children = [
            _as_type(values.field(places[child.name]), child.type)
            if child.name in places
            else _defaults(child, len(values))
            for child in type_
        ]
        return pa.StructArray.from_arrays(children, fields=list(bare(type_)), mask=missing)
    values = pa.concat_arrays([values])  # Arrow takes a mask only with offsets that are not a slice.
    offsets = values.offsets.cast(pa.int32())
    if kinds.is_map(type_):
        keys, items = _as_type(values.keys, type_.key_type), _as_type(values.items, type_.item_type)
        return pa.MapArray.from_arrays(offsets, keys, items, mask=missing)
    return pa.ListArray.from_arrays(offsets, _as_type(values.values, type_.value_type), mask=missing)
