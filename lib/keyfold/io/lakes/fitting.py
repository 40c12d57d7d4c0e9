"""Fits a batch's columns to those of a table. No value is ever changed on the way."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.config.patterns import folded
from keyfold.errors import InputError, listing
from keyfold.io.lakes.writing import Table, whole
from keyfold.io.types import common_type, describe, plain, round_trip

_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20, 0)}


@dataclass(frozen=True)
class Fit:
    table: str  # How messages speak of it.
    columns: Mapping[str, pa.Field]  # The table's, by their names in the batch.
    added: pa.Schema  # Those of them that it does not have yet.

    @classmethod
    def of(cls, batch: pa.Schema, table: Table, on_the_wall: Collection[str] = ()) -> "Fit":
        """The columns `on_the_wall` hold the local times of a zone, and so are no instants."""
        existing = {folded(column.name): column for column in table.schema or ()}
        columns, added, faults = {}, [], []
        for name, type_ in zip(batch.names, map(plain, batch.types), strict=True):
            if (column := existing.get(folded(name))) is not None:
                columns[name] = column
                is_other_clock = name in on_the_wall and bool(getattr(column.type, "tz", None))
                if is_other_clock or not _is_of_one_kind(type_, plain(column.type)):
                    faults.append(f'"{name}" is {describe(plain(column.type))} there and {describe(type_)} here')
            elif (stored := _stored_type(type_)) is not None:
                columns[name] = pa.field(name, stored)
                added.append(columns[name])
            elif not kinds.is_null(type_):  # A column that has had no value is added once it has a type.
                faults.append(f'"{name}" is {type_}, which a table cannot hold')
        given = {column.name for column in columns.values()}
        if lacking := [name for name in table.required if name not in given]:
            faults.append(f"it needs {listing(lacking)} in every row")
        if faults:
            raise _misfit(str(table), "; ".join(faults[:8]))
        return cls(str(table), columns, pa.schema(added))

    def apply(self, rows: pa.Table) -> pa.Table:
        return pa.table({c.name: self._cast(whole(rows[name]), c) for name, c in self.columns.items()})

    def _cast(self, values: pa.Array, column: pa.Field) -> pa.Array:
        if values.null_count and not column.nullable:
            raise _misfit(self.table, f'it needs "{column.name}" in every row')
        if values.null_count == len(values):
            return pa.nulls(len(values), column.type)
        if (cast := _exactly(values, column.type)) is None:
            there, here = describe(column.type), describe(plain(values.type))
            raise _misfit(self.table, f'"{column.name}" is {there} there, which would change a value that needs {here}')
        return cast


def _misfit(table: str, faults: str) -> InputError:
    return InputError(
        f"the rows do not fit {table}: {faults}. Nothing was written. "
        "Change the table, leave the column out with `data.columns`, or choose another table."
    )


def _exactly(values: pa.Array, type_: pa.DataType) -> pa.Array | None:
    if values.type == type_:
        return values
    if (
        kinds.is_timestamp(values.type) and values.type.unit == "ns"
    ):  # No table holds them, and no row is known by them.
        values = pc.floor_temporal(values.cast(pa.timestamp("ns")), unit="microsecond").cast(values.type)
    is_widened = kinds.is_floating(values.type) and type_ == pa.float64()
    if is_widened or kinds.is_nested(type_):  # These may hold NaN, which equals nothing.
        with suppress(pa.ArrowException):
            return values.cast(type_)
        return None
    return round_trip(values, type_)


def _is_of_one_kind(given: pa.DataType, stored: pa.DataType) -> bool:
    if kinds.is_struct(given) and kinds.is_struct(stored):
        return given.names == stored.names and all(
            _is_of_one_kind(plain(a.type), plain(b.type)) for a, b in zip(given, stored, strict=True)
        )
    if kinds.is_map(given) or kinds.is_map(stored):
        return bool(kinds.is_map(given) and kinds.is_map(stored))
    if hasattr(given, "value_type") and hasattr(stored, "value_type"):
        return _is_of_one_kind(plain(given.value_type), plain(stored.value_type))
    return kinds.is_null(given) or (not kinds.is_null(stored) and common_type(given, stored) is not None)


def _stored_type(type_: pa.DataType) -> pa.DataType | None:
    """What Delta, Iceberg and Spark all have for it."""
    type_ = _SIGNED.get(type_) or plain(type_)
    if kinds.is_timestamp(type_):
        return pa.timestamp("us", type_.tz and "UTC")
    if kinds.is_nested(type_):
        children = [*type_.field(0).type] if kinds.is_map(type_) else map(type_.field, range(type_.num_fields))
        parts = [_stored_type(child.type) for child in children]
        if any(part is None for part in parts):
            return None
        if kinds.is_struct(type_):
            return pa.struct(zip(type_.names, parts, strict=True))
        return pa.map_(*parts) if kinds.is_map(type_) else pa.list_(*parts)
    is_unknown = kinds.is_null(type_) or kinds.is_time(type_) or kinds.is_duration(type_) or kinds.is_decimal256(type_)
    return None if is_unknown else type_
