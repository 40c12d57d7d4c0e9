"""Columns that mean more to Spark than their parquet types say.

Spark keeps its own schema in a file's footer. Only that tells an interval from an integer, or a variant from a struct.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types as kinds

from keyfold.errors import InputError

DESCRIPTION = b"description"  # In a column's metadata.
SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
ZONE_VARIABLE = "KEYFOLD_PARTITION_TIME_ZONE"

_DAY_TIME = ("interval day", "interval hour", "interval minute", "interval second")
_IN_BOTH = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
}
_SPARK_NAMES = {type_: name for name, type_ in _IN_BOTH.items()} | {
    pa.uint8(): "short",
    pa.uint16(): "integer",
    pa.uint32(): "long",
    pa.uint64(): "decimal(20,0)",
    pa.large_string(): "string",
    pa.null(): "integer",
    pa.duration("us"): "interval day to second",
}
_ARROW_TYPES = _IN_BOTH | {
    "varchar": pa.string(),
    "geometry": pa.binary(),  # Well-known binary, as it is stored.
    "geography": pa.binary(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}


def meant_types(file: pq.ParquetFile) -> dict[str, pa.DataType]:
    """The columns whose type is not the one that Arrow gives them, with the type that they have."""
    types = {}
    leaves = file.schema
    if any(are_instants := [leaves.column(number).physical_type == "INT96" for number in range(len(leaves))]):
        is_instant = iter(are_instants)
        zoned = ((column, _with_zones(column.type, is_instant)) for column in file.schema_arrow)
        types = {column.name: type_ for column, type_ in zoned if type_ != column.type}
    declared = (file.metadata.metadata or {}).get(SCHEMA_KEY, b"")
    if b'"interval' in declared or b'"variant"' in declared:
        schema = json.loads(declared)
        stored = {column.name: column.type for column in file.schema_arrow}
        durations = (column["name"] for column in schema["fields"] if _is_day_time(column["type"]))
        # Another tool may have copied Spark's schema into a file with other columns.
        types |= {name: pa.duration("us") for name in durations if stored.get(name) == pa.int64()}
        types |= {name: type_ for name, type_ in refused_in(schema).items() if name in stored}
    return types


def meant_in_orc(column: pa.Field) -> pa.Field:
    """Spark stores times without a zone, and intervals, as integers. An attribute of the column names the type."""
    declared = (column.metadata or {}).get(b"spark.sql.catalyst.type", b"").decode()
    meant = arrow_type(declared) if column.type == pa.int64() else None
    return pa.field(column.name, meant or column.type)


def refused_in(schema: Mapping[str, Any]) -> dict[str, pa.DataType]:
    """A placeholder type for each column of a Spark schema that keyfold could not write back as it came."""
    return {
        column["name"]: refused(name)
        for column in schema["fields"]
        for name in _leaf_types(column["type"])
        if name.startswith(("interval", "variant")) and not _is_day_time(column["type"])
    }


def refused(type_name: str) -> pa.DataType:
    """Stands for a column that cannot be read. Only a job that uses the column is refused."""
    return pa.opaque(pa.null(), type_name, "Spark")


UNKNOWN_ZONE = refused("timestamp in an unknown zone")


def is_refused(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.OpaqueType) and type_.vendor_name == "Spark"


def refusal(where: object, name: str, type_: pa.DataType) -> InputError:
    if type_ == UNKNOWN_ZONE:
        return InputError(
            f'{where}: the table\'s log gives the times of the partition column "{name}" with no zone. Set the '
            f"variable {ZONE_VARIABLE} to the writer's, such as UTC or America/New_York, or name the table as "
            "table:NAME on Spark."
        )
    return InputError(
        f'{where}: the column "{name}" holds values of the type {type_.type_name}, which keyfold cannot carry. '
        "Leave it out with `data.columns`, or cast it in Spark to a number or to text."
    )


def arrow_type(type_: Any) -> pa.DataType | None:
    """For a type in Spark's JSON, or None for one that is not known here. pyspark's own differs in each version."""
    if isinstance(type_, dict):
        return _nested_arrow_type(type_)
    if decimal := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", type_):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    return pa.duration("us") if _is_day_time(type_) else _ARROW_TYPES.get(type_.partition("(")[0])


def _nested_arrow_type(type_: Mapping[str, Any]) -> pa.DataType | None:
    parts = [arrow_type(part) for part in _parts(type_)]
    if any(part is None for part in parts):
        return None
    if type_["type"] == "struct":
        return pa.struct(zip([field["name"] for field in type_["fields"]], parts, strict=True))
    if type_["type"] == "udt":
        return parts[0]
    return pa.map_(*parts) if type_["type"] == "map" else pa.list_(*parts)


def _parts(type_: Mapping[str, Any]) -> list[Any]:
    fields = [field["type"] for field in type_.get("fields", ())]
    return fields + [type_[key] for key in ("elementType", "keyType", "valueType", "sqlType") if key in type_]


def footer_metadata(schema: pa.Schema) -> dict[bytes, str]:
    """What makes Spark read a written file's durations as intervals, and its descriptions as comments."""
    if pa.duration("us") in schema.types or any(map(_comment, schema)):
        with suppress(KeyError):  # Spark cannot read the file anyway.
            return {SCHEMA_KEY: json.dumps(_spark_type(pa.struct(schema)))}
    return {}


def _comment(field: pa.Field) -> dict[str, str]:
    text = (field.metadata or {}).get(DESCRIPTION)
    return {"comment": text.decode()} if text else {}


def quoted(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def _is_day_time(type_: object) -> bool:
    return isinstance(type_, str) and type_.startswith(_DAY_TIME)


def _leaf_types(type_: Any) -> Iterator[str]:
    if isinstance(type_, str):
        yield type_
        return
    for child in _parts(type_):
        yield from _leaf_types(child)


def _with_zones(type_: pa.DataType, is_instant: Iterator[bool]) -> pa.DataType:
    """An INT96 is an instant, though Arrow reads it with no zone. `is_instant` has an entry for each leaf column."""

    def zoned(child: pa.Field) -> pa.Field:
        return child.with_type(_with_zones(child.type, is_instant))

    if kinds.is_struct(type_):
        return pa.struct([zoned(child) for child in type_])
    if kinds.is_map(type_):
        return pa.map_(zoned(type_.key_field), zoned(type_.item_field))
    if kinds.is_nested(type_):
        element = zoned(type_.value_field)
        return type_ if element == type_.value_field else pa.list_(element)
    if isinstance(type_, pa.BaseExtensionType):
        _with_zones(type_.storage_type, is_instant)  # To pass over its leaves.
        return type_
    return pa.timestamp("us", type_.tz or "UTC") if next(is_instant) and kinds.is_timestamp(type_) else type_


def _spark_type(type_: pa.DataType) -> object:
    if kinds.is_struct(type_):
        fields = [
            {"name": f.name, "type": _spark_type(f.type), "nullable": True, "metadata": _comment(f)} for f in type_
        ]
        return {"type": "struct", "fields": fields}
    if kinds.is_map(type_):
        key, value = _spark_type(type_.key_type), _spark_type(type_.item_type)
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if kinds.is_list(type_) or kinds.is_large_list(type_) or kinds.is_fixed_size_list(type_):
        return {"type": "array", "elementType": _spark_type(type_.value_type), "containsNull": True}
    if kinds.is_timestamp(type_) and type_.unit != "ns":
        return "timestamp" if type_.tz else "timestamp_ntz"
    if kinds.is_decimal(type_) and type_.precision <= 38:
        return f"decimal({type_.precision},{type_.scale})"
    if kinds.is_duration(type_) and type_.unit != "us":
        return "long"
    return _SPARK_NAMES[type_]
