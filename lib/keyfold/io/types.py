"""Column types: the one type that several files agree on, and casts that never change a value."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.config.zones import is_utc
from keyfold.errors import InputError
from keyfold.io.arrays import present, text, text_column, texts
from keyfold.io.spark_types import is_refused
from keyfold.io.times import mixed_zones, parse_times, zones_in

# The usual ways to write that a value is missing, in lower case.
MISSING_SPELLINGS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "?", r"\n", "-", "."}
)
_USUAL = {
    pa.type_for_alias(name).id for name in ("bool", "int8", "int16", "int32", "int64", "float", "double", "string")
}
_CAST_FAILURES = (pa.ArrowInvalid, pa.ArrowNotImplementedError)


def is_number(type_: pa.DataType) -> bool:
    return kinds.is_integer(type_) or kinds.is_floating(type_) or kinds.is_decimal(type_) or kinds.is_boolean(type_)


def is_time(type_: pa.DataType) -> bool:
    return kinds.is_timestamp(type_) or kinds.is_date(type_)


def describe(type_: pa.DataType) -> str:
    return "text" if kinds.is_string(type_) else str(type_)


def plain(type_: pa.DataType) -> pa.DataType:
    """The type without its choice of memory layout, and in units that Spark reads."""
    if type_.id in _USUAL:
        return type_
    if kinds.is_dictionary(type_):
        return plain(type_.value_type)
    if kinds.is_large_string(type_) or kinds.is_string_view(type_) or type_ == pa.uuid():
        return pa.string()
    if isinstance(type_, pa.BaseExtensionType) and not (is_refused(type_) or kinds.is_nested(type_.storage_type)):
        return pa.bool_() if type_ == pa.bool8() else plain(type_.storage_type)
    if kinds.is_large_binary(type_) or kinds.is_binary_view(type_) or kinds.is_fixed_size_binary(type_):
        return pa.binary()
    if kinds.is_decimal(type_) and type_.bit_width < 128:
        return pa.decimal128(type_.precision, type_.scale)
    if kinds.is_timestamp(type_):
        return pa.timestamp("us", type_.tz)
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(type_, type_)


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type that holds both columns' values, or None where they are of different kinds."""
    if a == b or kinds.is_null(b):
        return a
    if kinds.is_null(a):
        return b
    if is_time(a) and is_time(b):
        stamps = [type_ for type_ in (a, b) if kinds.is_timestamp(type_)]
        unit = "ns" if any(stamp.unit == "ns" for stamp in stamps) else "us"
        return pa.timestamp(unit, next((stamp.tz for stamp in stamps if stamp.tz), None))
    if not (is_number(a) and is_number(b)):
        return None
    if kinds.is_boolean(a) or kinds.is_boolean(b):
        return b if kinds.is_boolean(a) else a
    if kinds.is_floating(a) or kinds.is_floating(b):
        return pa.float64()
    if kinds.is_decimal(a) or kinds.is_decimal(b):
        other, longest = sorted((a, b), key=lambda type_: getattr(type_, "precision", 0))
        return decimal_type(longest, getattr(other, "scale", 0))
    wider = np.promote_types(a.to_pandas_dtype(), b.to_pandas_dtype())
    # No integer type holds both uint64 and a signed one, and an id may not pass through a double.
    return pa.decimal128(20, 0) if wider.kind == "f" else pa.from_numpy_dtype(wider)


def decimal_type(decimal: pa.DataType, scale: int) -> pa.DataType:
    """A decimal type with as many digits as there can be, and at least `scale` of them after the point."""
    scale = max(scale, decimal.scale)
    return pa.decimal256(76, scale) if decimal.precision > 38 else pa.decimal128(38, scale)


def read_folder_values(values: pa.Array) -> pa.Array:
    """Values from the names of folders as numbers, booleans or times, or as they are if that would lose something.

    `month=01` and `day_of_year=001` are numbers, but `zip=01234` is not.
    """
    if values.null_count == len(values):
        return pa.nulls(len(values))
    unpadded = pc.replace_substring_regex(values, r"^0(?:0?(\d)|(\d\d))$", r"\1\2")
    for type_ in pa.int64(), pa.float64(), pa.bool_():
        written = pc.replace_substring_regex(unpadded, r"\.0$", "") if type_ == pa.float64() else unpadded
        with suppress(*_CAST_FAILURES):
            if (typed := written.cast(type_)).cast(pa.string()).equals(written):
                return typed
    times = parse_times(pc.replace_substring_regex(values, r"^(\d{4}-\d\d-\d\d)[-_](\d\d)$", r"\1T\2"))
    return times if times.null_count == values.null_count else values


def without_nan(column: pa.Array) -> pa.Array:
    """NaN is missing."""
    if not kinds.is_floating(column.type):
        return column
    is_nan = pc.is_nan(column)
    return pc.if_else(is_nan, pa.nulls(len(column), column.type), column) if is_nan.true_count else column


def decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if kinds.is_dictionary(column.type) else column


def as_meant(column: pa.Array, expected: pa.DataType, where: str) -> pa.Array:
    """What values stand for where another kind is `expected`: no value at all, or times that are written as text."""
    column = _without_blanks(decoded(column), expected)
    if not (kinds.is_string(column.type) and is_time(expected)):
        return column
    if (times := parse_times(column)).null_count > column.null_count:
        return column
    if not getattr(times.type, "tz", None):
        return times
    # The written zone decides whether they can stand beside times that have none.
    if None in (zones := zones_in(column.filter(pc.match_substring(column, ":")))):
        raise mixed_zones(where)
    return times.cast(pa.timestamp(times.type.unit, next((zone for zone in zones if zone and not is_utc(zone)), "UTC")))


def _without_blanks(column: pa.Array, expected: pa.DataType) -> pa.Array:
    """NaN is missing. So is empty text among numbers or times, as it is in a CSV file."""
    if column.type in (pa.string(), pa.large_string(), pa.string_view()) and (is_number(expected) or is_time(expected)):
        column = column.cast(pa.string())
        column = pc.if_else(pc.equal(column, text("")), pa.nulls(len(column), pa.string()), column)
    return pa.nulls(len(column)) if (column := without_nan(column)).null_count == len(column) else column


def conform(column: pa.Array, type_: pa.DataType, missing: Sequence[str], where: str) -> pa.Array:
    """The column in `type_`, its `missing` spellings made null. Text that came as a dictionary stays one."""
    if column.null_count == len(column) or kinds.is_null(type_):
        return pa.nulls(len(column), type_)
    if kinds.is_dictionary(column.type) and kinds.is_string(type_):
        column = column.cast(pa.dictionary(pa.int32(), pa.string()))
        if missing:
            marked = pc.is_in(column, _markers(missing, type_))
            indices = pc.if_else(marked, pa.nulls(len(column), pa.int32()), column.indices)
            column = pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)
        return column
    column = decoded(column)
    if isinstance(column, pa.ExtensionArray) and column.type != type_:
        column = _uuids_as_text(column) if column.type == pa.uuid() else column.storage.cast(plain(column.type))
    if column.type != type_:
        column = _without_blanks(column, type_)
        if kinds.is_null(column.type):
            return pa.nulls(len(column), type_)
        column = _cast_exactly(column, type_, where)
    if missing and len(markers := _markers(missing, type_)):
        column = pc.if_else(pc.is_in(column, markers), pa.nulls(len(column), type_), column)
    return column


def _markers(spellings: Sequence[str], type_: pa.DataType) -> pa.Array:
    """The spellings that are values of this type, such as -1 among integers."""
    values = []
    for spelling in spellings if not kinds.is_boolean(type_) else ():
        with suppress(*_CAST_FAILURES):
            values.append(texts([spelling]).cast(type_))
    return pa.concat_arrays(values) if values else pa.nulls(0, type_)


def _cast_exactly(column: pa.Array, type_: pa.DataType, where: str) -> pa.Array:
    cast = _from_text if kinds.is_string(column.type) else round_trip
    if (exact := cast(column, type_)) is not None:
        return exact
    while len(column) > 1:  # Halve the column down to the first value that does not fit.
        first, second = column[: len(column) // 2], column[len(column) // 2 :]
        column = first if cast(first, type_) is None else second
    raise InputError(
        f"{where}: the column is {describe(type_)}, which cannot hold {column.cast(pa.string())[0]} unchanged. "
        "Give the column one type in every file."
    )


def _from_text(column: pa.Array, type_: pa.DataType) -> pa.Array | None:
    """For the names of folders, and for numbers in CSV files that have too many digits for a double."""
    if kinds.is_binary(type_):
        return column.cast(type_)
    if kinds.is_integer(type_) or kinds.is_decimal(type_):
        with suppress(*_CAST_FAILURES):
            if not pc.match_substring_regex(column, r"^-?0\d\d").true_count:
                return column.cast(type_ if kinds.is_decimal(type_) else pa.decimal128(38, 0)).cast(type_)
    typed = read_folder_values(column)
    return round_trip(typed, type_) if kinds.is_string(typed.type) or common_type(typed.type, type_) else None


def round_trip(column: pa.Array, type_: pa.DataType) -> pa.Array | None:
    """The column in `type_`, or None if that changes a value. Arrow's own check lets a double be rounded."""
    with suppress(*_CAST_FAILURES):
        cast = _cast(column, type_)
        if _cast(cast, column.type).equals(column):
            return cast
        if (column.type, type_) == (pa.float64(), pa.float32()):  # A float32 holds the 0.1 that it prints as.
            printed = cast.cast(pa.string()).cast(column.type)
            return None if pc.or_(pc.equal(printed, column), pc.equal(cast, column)).false_count else cast
    return None


def _cast(column: pa.Array, type_: pa.DataType) -> pa.Array:
    """To and from decimals by way of the digits, since Arrow's direct cast to a double may be off by one bit."""
    if kinds.is_decimal(column.type) == kinds.is_decimal(type_):
        return column.cast(type_)
    if kinds.is_boolean(column.type):
        column = column.cast(pa.int8())
    if kinds.is_floating(type_) or kinds.is_decimal(type_):
        return column.cast(pa.string()).cast(type_)
    return column.cast(pa.int8() if kinds.is_boolean(type_) else type_).cast(type_)


def _uuids_as_text(column: pa.Array) -> pa.Array:
    stored = column.storage
    content = memoryview(stored.buffers()[1])[16 * stored.offset : 16 * (stored.offset + len(stored))]
    digits = np.frombuffer(content.hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return text_column(dashed.ravel(), np.arange(0, dashed.size + 1, 36, dtype=np.int32), present(stored), pa.string())
