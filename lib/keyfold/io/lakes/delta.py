"""The live files of a Delta table, as deltalake reads them from its log."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from keyfold.errors import InputError, listing
from keyfold.io import spark_types
from keyfold.io.arrays import is_true
from keyfold.io.file_systems import remote
from keyfold.io.lakes import delta_partitions, delta_types
from keyfold.io.lakes.delta_log import Lineages
from keyfold.io.lakes.overlay import Overlay, pack, table_field, with_fields, with_stored_names
from keyfold.io.lakes.snapshot import LiveFile, Snapshot, located, needing, unreadable
from keyfold.io.location import Location

if TYPE_CHECKING:
    from deltalake import DeltaTable

# The protocol says that a reader must refuse a table with any reader feature that it does not know.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantShredding",
}


def read_snapshot(root: Location, time_zone: str | None) -> Snapshot:
    with needing("delta", f"the Delta table {root}"):
        from deltalake import exceptions

    try:
        with _opened(root) as (table, seen_at):
            features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
            if unknown := features - _READER_FEATURES:
                raise _unsupported(root, unknown)
            version = table.version() - (seen_at != root)
            files = live_files(table, pa.table(table.get_add_actions()), root, seen_at, time_zone)
            return Snapshot(root, str(table.metadata().id), f"Delta version {version}", files, Lineages(root, version))
    except (exceptions.DeltaError, OSError, pa.ArrowException) as error:
        if named := re.search(r"Unsupported table features required: \[(.*?)]", str(error)):
            raise _unsupported(root, named[1].split(", ")) from None
        remedy = "Check its log, without which keyfold cannot tell live rows from deleted rows."
        raise unreadable(f"the Delta table {root}", error, remedy) from None


@contextmanager
def _opened(root: Location) -> Iterator[tuple["DeltaTable", Location]]:
    """The table, and the folder that deltalake takes for its own."""
    from deltalake.exceptions import DeltaError

    try:
        table = table_at(root)
    except DeltaError as error:
        if not delta_types.UNKNOWN_TYPE.search(str(error)):
            raise
        with tempfile.TemporaryDirectory(prefix="keyfold-") as folder:
            delta_types.copy_without_unknown_types(root, copy := Location.parse(folder))
            yield table_at(copy), copy
    else:
        yield table, root


def table_at(root: Location) -> "DeltaTable":
    from deltalake import DeltaTable

    address, options = address_of(root)
    return DeltaTable(address, storage_options=options)


def address_of(root: Location) -> tuple[str, dict[str, str]]:
    """A URI and its settings. deltalake would otherwise take a % or # in a folder's name for part of one."""
    store = re.sub(r"^wasbs?(://[^.]*)\.blob\.", r"abfss\1.dfs.", root.root)  # It lacks Hadoop's older name for Azure.
    address = (store or "file://") + quote(root.path)
    patience = {"max_retries": "1000", "retry_timeout": f"{round(remote.RETRY_SECONDS * 1000)}ms"}
    return address, root.storage_options() | patience


def _unsupported(root: Location, features: Iterable[str]) -> InputError:
    return InputError(
        f"the Delta table {root} uses {listing(sorted(features))}, which keyfold cannot read in place. "
        "Name it as table:NAME on Spark."
    )


def live_files(
    table: "DeltaTable", actions: pa.Table, root: Location, seen_at: Location, time_zone: str | None
) -> list[LiveFile]:
    """Those of some of the table's add actions."""
    schema = _schema(table)
    if not actions.num_rows:
        return []
    values = {
        name: actions["partition"].combine_chunks().field(name).cast(pa.string()).to_pylist()
        for name in table.metadata().partition_columns
    }
    for name, instants in _instants(table, root, actions["path"].to_pylist(), time_zone).items():
        if instants is None:
            schema = schema.set(schema.get_field_index(name), table_field(name, spark_types.UNKNOWN_ZONE, []))
        else:
            values[name] = instants
    has_vectors = "deletion_vector" in actions.column_names
    vectors = actions["deletion_vector"].to_pylist() if has_vectors else [None] * actions.num_rows
    deletes = _deletes(table, seen_at) if any(vectors) else {}
    files = []
    for number, action in enumerate(actions.select(["path", "size_bytes", "modification_time"]).to_pylist()):
        location = located(path := unquote(action["path"]), root)
        count, packed = deletes.get(located(path, seen_at).real(), (0, b"")) if deletes else (0, b"")
        if (vector := vectors[number]) and vector["cardinality"] != count:
            raise InputError(f"the deletion vector of {location} disagrees with the table's log. Repair the table.")
        overlay = Overlay(schema, {name: column[number] for name, column in values.items()}, packed)
        files.append(LiveFile(location, action["size_bytes"], action["modification_time"], overlay))
    return files


def _instants(
    table: "DeltaTable", root: Location, paths: list[str], time_zone: str | None
) -> dict[str, list[str | None] | None]:
    """The values of each partition column of timestamps, if their zone is known."""
    stored_names = {
        column["name"]: column["metadata"].get("delta.columnMapping.physicalName", column["name"])
        for column in json.loads(table.schema().to_json())["fields"]
        if column["type"] == "timestamp" and column["name"] in table.metadata().partition_columns
    }
    if not stored_names:
        return {}
    written = delta_partitions.as_written(root, paths)
    writer = next((commit.get("engineInfo") or "" for commit in table.history(1)), "")
    return {
        name: delta_partitions.instants([file.get(stored, file.get(name)) for file in written], time_zone, writer)
        for name, stored in stored_names.items()
    }


def _deletes(table: "DeltaTable", root: Location) -> dict[Location, tuple[int, bytes]]:
    """For each file with a deletion vector, the number of deleted rows and their packed positions."""
    deletes = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for address, is_live in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            positions = np.flatnonzero(~is_true(is_live.values))
            deletes[located(unquote(address), root).real()] = len(positions), pack(positions)
    return deletes


def _schema(table: "DeltaTable") -> pa.Schema:
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()

    def as_stored(column: pa.Field) -> pa.Field:
        facts = {key.decode(): value.decode() for key, value in (column.metadata or {}).items()}
        if mode == "id":
            return table_field(column.name, column.type, [], int(facts["delta.columnMapping.id"]))
        stored = facts["delta.columnMapping.physicalName"] if mode == "name" else column.name
        return table_field(column.name, column.type, [stored])

    partitions = table.metadata().partition_columns
    declared = pa.schema(table.schema().to_arrow())
    refused = spark_types.refused_in(json.loads(table.schema().to_json()))
    columns = []
    for column in declared:
        if unknown := (column.metadata or {}).get(delta_types.DECLARED.encode()):
            type_ = _as_spark_stores(json.loads(unknown), has_own_names=mode != "none")
        else:
            type_ = refused.get(column.name) or with_fields(column.type, as_stored)
        is_partition = column.name in partitions  # The log's value counts, even if the file has such a column.
        columns.append(table_field(column.name, type_, []) if is_partition else as_stored(column.with_type(type_)))
    return pa.schema(columns)


def _as_spark_stores(declared: Any, has_own_names: bool) -> pa.DataType:
    """For a type that deltalake does not know. Column mapping gives no names of its own within a user's type."""
    name = declared if isinstance(declared, str) else declared["type"]
    if (type_ := spark_types.arrow_type(declared)) is None or (has_own_names and name != "udt"):
        return spark_types.refused(name)
    return with_stored_names(type_)
