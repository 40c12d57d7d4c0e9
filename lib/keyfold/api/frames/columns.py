"""One column of any kind as an Arrow array, with no value changed and no key merged with another."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.zones import is_utc
from keyfold.errors import InputError, InputValueError
from keyfold.io.times import mixed_zones
from keyfold.io.types import as_meant, common_type, conform, plain

# Arrow has few kernels for views, and parquet has no unit of seconds.
_STORED_AS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary(), pa.time32("s"): pa.time32("ms")}


def is_column(values: Any) -> bool:
    return isinstance(values, list | tuple | range | pa.Array | pa.ChunkedArray) or bool(getattr(values, "shape", ()))


def from_values(values: Any, where: str, saved: pa.DataType | None = None) -> pa.Array | pa.ChunkedArray:
    """From a list, a Series or an array. Values of no one type, such as numbers among words, become text."""
    values = values.sparse.to_dense() if hasattr(values, "sparse") else values
    are_objects = getattr(values, "dtype", None) == object  # noqa: E721
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(values, from_pandas=True)
        type_ = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        are_times = pa.types.is_timestamp(type_) and (are_objects or isinstance(values, list))
        if (
            are_times
            and len({time.tzinfo is None for time in values if isinstance(time, datetime) and time == time}) > 1
        ):
            raise mixed_zones(where)
        was_text = are_objects and saved == pa.string() != type_
        if not (was_text or isinstance(type_, pa.BaseExtensionType)):
            return array
    if saved not in (None, pa.string()) and any(_is_blank(value) for value in values):
        return from_values([None if _is_blank(value) else value for value in values], where)
    if isinstance(values, list) and all(
        value is None or (type(value) is int and 0 <= value < 2**64) for value in values
    ):
        return pa.array(values, pa.uint64())  # As pandas has them.
    return _as_text(values, where)


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and not value


def _as_text(values: Any, where: str) -> pa.Array:
    try:
        if hasattr(values, "factorize"):
            codes, distinct = values.factorize()
        else:
            distinct = {}
            codes = [-1 if v is None or v != v else distinct.setdefault(v, len(distinct)) for v in values]
    except (TypeError, ValueError):
        raise InputValueError(f"{where}: the column mixes lists or mappings with other values. Mend it.") from None
    spelled: dict[str, object] = {}
    for value in distinct:
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)  # 1.0 is the key 1.
        if text in spelled:
            raise InputValueError(
                f"{where}: the column holds both {spelled[text]!r} and {value!r}. If they are one value, make it text."
            )
        spelled[text] = value
    codes = pa.array(codes, pa.int64())
    return pa.array(list(spelled), pa.string()).take(pc.if_else(pc.less(codes, 0), None, codes))


def storable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a layout that a parquet file could give, so that it is read alike from memory and from a disk."""
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_dictionary(type_ := column.type):
        values = _STORED_AS.get(type_.value_type, type_.value_type)
        column = column.cast(pa.dictionary(type_.index_type, values, type_.ordered))
        if plain(values) != pa.string() or any(chunk.dictionary.null_count for chunk in column.chunks):
            column = column.cast(values)
    return column.cast(_STORED_AS[column.type]) if column.type in [*_STORED_AS] else column


def in_saved_type(column: pa.ChunkedArray, saved: pa.DataType, where: str, may_be_utc: bool) -> Any:
    """If that changes no value. Times with no zone `may_be_utc`, unless the job gives them another."""
    column = as_meant(column.combine_chunks(), saved, where)
    zones = {type_.tz for type_ in (saved, column.type) if pa.types.is_timestamp(type_)}
    if None in zones and not all(may_be_utc and is_utc(zone) for zone in zones if zone):
        return column  # To be refused as in a file.
    with suppress(InputError):
        return conform(column, saved, (), where) if common_type(plain(column.type), saved) else column
    return column


def taken(column: pa.ChunkedArray, rows: Any) -> pa.ChunkedArray:
    """As `take`, which Arrow lacks for views and runs."""
    if pa.types.is_run_end_encoded(type_ := column.type):
        return pc.run_end_encode(pc.run_end_decode(column).take(rows), run_end_type=type_.run_end_type)
    return column.cast(_STORED_AS[type_]).take(rows).cast(type_) if type_ in [*_STORED_AS] else column.take(rows)
