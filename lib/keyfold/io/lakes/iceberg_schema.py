"""An Iceberg table's columns. Import it only with pyiceberg.

pyiceberg rejects a table's whole metadata for one type or default that it does not know, such as a variant. So it is
given the metadata without these, and each field's `doc` carries them past it.
"""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import NestedField

from keyfold.io import spark_types
from keyfold.io.lakes.overlay import FIELD_ID, default_as_text, table_field, with_fields


def for_pyiceberg(metadata: dict[str, Any]) -> dict[str, Any]:
    """Changes the JSON of a table's metadata, and returns it."""
    for schema in filter(None, [metadata.get("schema"), *metadata.get("schemas", ())]):
        for field in schema["fields"]:
            _set_aside(field)
    return metadata


def _set_aside(field: dict[str, Any]) -> list[str]:
    """Returns the unknown types that were in the field."""
    unknown = list(_replace_unknown(field, "type"))
    field.pop("write-default", None)
    field["doc"] = json.dumps({"unknown": unknown, "default": field.pop("initial-default", None)})
    return unknown


def _replace_unknown(holder: dict[str, Any], key: str) -> Iterator[str]:
    if isinstance(type_ := holder[key], dict):
        for field in type_.get("fields", ()):
            yield from _set_aside(field)
        for part in sorted(type_.keys() & {"element", "key", "value"}):
            yield from _replace_unknown(type_, part)
    elif type_.startswith(("geometry", "geography")):
        holder[key] = "binary"  # As they are stored.
    elif not _is_known(type_):
        holder[key] = "binary"
        yield type_


def _is_known(type_: str) -> bool:
    try:
        NestedField(1, "any", type_)
    except ValueError:
        return False
    return True


def arrow_schema(metadata: TableMetadata) -> pa.Schema:
    """Of metadata that went through `for_pyiceberg`."""
    declared, names = metadata.schema(), {}
    mapped = list(metadata.name_mapping() or ())  # For files that were added to the table as they were, with no ids.
    while mapped:
        entry = mapped.pop()
        names[entry.field_id] = entry.names
        mapped += entry.fields

    def as_stored(column: pa.Field) -> pa.Field:
        field_id, facts = int(column.metadata[FIELD_ID]), json.loads(column.metadata[b"doc"])
        if facts["unknown"]:
            return table_field(column.name, spark_types.refused(facts["unknown"][0]), names.get(field_id, ()), field_id)
        type_ = pa.string() if pa.types.is_large_string(column.type) else column.type
        default = default_as_text(facts["default"], type_)
        return table_field(column.name, type_, names.get(field_id, ()), field_id, default)

    return pa.schema(with_fields(pa.struct(schema_to_pyarrow(declared)), as_stored))
