"""Writes to an Iceberg table. pyiceberg writes the data files in tasks, and commits them. Import it only with that."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds
from pyiceberg import expressions, table
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError, ValidationException
from pyiceberg.io.pyarrow import ArrowScan, pyarrow_to_schema, schema_to_pyarrow, write_file
from pyiceberg.manifest import FileFormat
from pyiceberg.partitioning import PartitionField, PartitionFieldValue, PartitionKey
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import TimeTransform

from keyfold.errors import InputError
from keyfold.io.lakes import iceberg_catalogs
from keyfold.io.lakes.iceberg import explained
from keyfold.io.lakes.iceberg_catalogs import Files
from keyfold.io.lakes.overlay import bare
from keyfold.io.lakes.snapshot import located
from keyfold.io.lakes.writing import (
    PIECE_ROWS,
    Bounds,
    Change,
    DataFile,
    NotCommitted,
    Table,
    Writer,
    filled,
    grouped,
    remove_files,
    unwritable,
    whole,
)
from keyfold.io.location import Location
from keyfold.io.types import plain

_LAST_COMMIT = "keyfold.last-commit"
_DISK = Location("", "/")


class IcebergOut(Table):
    location: Location

    def __init__(self, address: Location) -> None:
        self._address = address
        with explained(address, "write to"):
            self._catalog, self._name = iceberg_catalogs.catalog_of(address)
        try:
            self.refresh()
            self._folder = self._table.location() if self._table else self._folder_to_be()
        except BaseException:
            self.close()
            raise
        self.location = located(self._folder, _DISK)

    def __str__(self) -> str:
        return f"the Iceberg table {self._address}"

    def close(self) -> None:
        self._catalog.close()

    def _folder_to_be(self) -> str:
        """The catalog says where it would put the table."""
        with explained(self._address, "write to"):
            if not self._catalog.namespace_exists(namespace := self._catalog.namespace_from(self._name)):
                raise InputError(f'the catalog of {self._address} has no namespace "{".".join(namespace)}". Create it.')
            staged = self._catalog.create_table_transaction(self._name, pa.schema({"any": pa.int64()}))
            return str(staged.table_metadata.location)

    def refresh(self) -> None:
        self._table: table.Table | None = None
        self.schema = None
        with explained(self._address, "write to"):
            try:
                self._table = self._catalog.load_table(self._name)
            except NoSuchTableError:
                return
        metadata, columns = self._table.metadata, self._table.schema()
        if metadata.format_version > 2:
            raise unwritable(self, f"has format version {metadata.format_version}")
        if (stored_as := metadata.properties.get("write.format.default", "parquet")).lower() != "parquet":
            raise unwritable(self, f"keeps its rows as {stored_as}")
        self.schema = _arrow_schema(columns)
        sources = {columns.find_column_name(field.source_id) for field in metadata.spec().fields}
        self.required = [column.name for column in self.schema if column.name in sources or not column.nullable]

    def files(self, bounds: Sequence[Bounds], columns: Sequence[str], work: Location) -> list[DataFile]:
        if not (self._table and bounds):
            return []
        wanted = expressions.Or(expressions.AlwaysFalse(), *map(_within, bounds))
        with explained(self._address, "write to"):
            try:
                tasks = [*self._table.scan(wanted).plan_files()]
            except ValueError as error:
                if "equality deletes" not in str(error):
                    raise
                raise unwritable(self, "has equality deletes", "Compact it, or name it as table:NAME.") from None
        if any(task.file.file_format != FileFormat.PARQUET for task in tasks):
            raise unwritable(self, "has files that are not parquet")
        metadata = _without_history(self._table.metadata)
        return [_IcebergFile(metadata, task) for task in tasks]

    def writer(self, change: Change) -> Writer:
        with explained(self._address, "write to"):
            if self._table:
                self._transaction = self._table.transaction()
                if len(change.added_columns):
                    with self._transaction.update_schema() as update:
                        update.union_by_name(change.added_columns)
            else:
                self._transaction = self._catalog.create_table_transaction(
                    self._name, change.added_columns, self._folder
                )
                for name in change.partition_by:
                    with self._transaction.update_spec() as spec:
                        spec.add_identity(name)
        return _IcebergWriter(_without_history(self._transaction.table_metadata), change.token)

    def commit(self, change: Change) -> None:
        with explained(self._address, "write to"):
            try:
                mark = {_LAST_COMMIT: str(change.token)}
                update = self._transaction.set_properties(mark).update_snapshot(mark)
                with update.overwrite() if change.removed else update.merge_append() as snapshot:
                    snapshot.commit_uuid = change.token
                    for file in change.added:
                        snapshot.append_data_file(file)
                    for removed in change.removed:
                        assert isinstance(removed, _IcebergFile)
                        snapshot.delete_data_file(removed.task.file)
                self._transaction.commit_transaction()
            except (CommitFailedException, ValidationException):
                raise NotCommitted(self) from None

    def recover(self, token: uuid.UUID, work: Location) -> None:
        self.refresh()
        if self._table and _has_commit(self._table, token):
            iceberg_catalogs.finish_commit(self._table)
            remove_files(self.location, None)
            return
        for file in iceberg_catalogs.unlisted_metadata(self._table, self.location, token):
            file.delete()
        remove_files(self.location, token)


@dataclass(frozen=True, eq=False)
class _IcebergFile(DataFile):
    metadata: TableMetadata
    task: table.FileScanTask

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        schema = self.metadata.schema()
        schema = Schema(*(field for field in schema.fields if columns is None or field.name in columns))
        rows = ArrowScan(self.metadata, Files(), schema, expressions.AlwaysTrue()).to_table([self.task])
        for first in range(0, len(rows), PIECE_ROWS):
            yield rows.slice(first, PIECE_ROWS).cast(_arrow_schema(schema))


@dataclass(frozen=True)
class _IcebergWriter(Writer):
    metadata: TableMetadata
    token: uuid.UUID

    def add(self, rows: pa.Table, label: str) -> list[Any]:
        schema, spec, tasks = self.metadata.schema(), self.metadata.spec(), []
        rows = filled(rows, _arrow_schema(schema))
        given = pyarrow_to_schema(rows.schema, schema.name_mapping)
        for number, (values, own) in enumerate(grouped(rows, [_partitions(rows, schema, f) for f in spec.fields])):
            key = [PartitionFieldValue(field, value.as_py()) for field, value in zip(spec.fields, values, strict=True)]
            name: Any = f"{label}-{number}"
            partition = PartitionKey(key, spec, schema) if key else None
            tasks.append(table.WriteTask(self.token, name, given, own.to_batches(), partition_key=partition))
        return [*write_file(Files(), self.metadata, iter(tasks))]


def _has_commit(of: table.Table, token: uuid.UUID) -> bool:
    """Snapshots expire, and a user may unset a property, so either will do."""
    said = [of.properties, *(snapshot.summary.additional_properties for snapshot in of.snapshots() if snapshot.summary)]
    return any(properties.get(_LAST_COMMIT) == str(token) for properties in said)


def _partitions(rows: pa.Table, schema: Schema, field: PartitionField) -> pa.Array:
    """Each distinct value is transformed once. For whole columns pyiceberg would need a further package."""
    source = schema.find_field(field.source_id)
    name = schema.find_column_name(field.source_id) or ""
    top, *within = [name] if name in rows.column_names else name.split(".")
    values = whole(pc.struct_field(rows[top], within) if within else rows[top])
    if isinstance(field.transform, TimeTransform) and kinds.is_timestamp(values.type):
        values = pc.floor_temporal(values, unit="hour")
    coded, transform = _as_stored(values).dictionary_encode(), field.transform.transform(source.field_type)
    return pa.array([transform(value) for value in coded.dictionary.to_pylist()]).take(coded.indices)


def _as_stored(values: pa.Array) -> pa.Array:
    """Iceberg counts days and microseconds."""
    if kinds.is_temporal(values.type):
        return values.cast(pa.int32() if kinds.is_date32(values.type) else pa.int64())
    return values


def _within(bounds: Bounds) -> expressions.BooleanExpression:
    iceberg: Any = expressions  # Its annotations describe pydantic's constructors, and not those that it documents.

    def of(name: str, low: Any, high: Any) -> expressions.BooleanExpression:
        between = iceberg.GreaterThanOrEqual(name, low) & iceberg.LessThanOrEqual(name, high)
        return between | iceberg.IsNull(name)

    conditions = (of(name, *_as_stored(ends).to_pylist()) for name, ends in bounds.items())
    return expressions.And(expressions.AlwaysTrue(), expressions.AlwaysTrue(), *conditions)


def _arrow_schema(schema: Schema) -> pa.Schema:
    columns = schema_to_pyarrow(schema, include_field_ids=False)
    return pa.schema(pa.field(column.name, plain(bare(column.type)), column.nullable) for column in columns)


def _without_history(metadata: TableMetadata) -> TableMetadata:
    """It travels to every task."""
    history: dict[str, Any] = {"snapshots": [], "snapshot_log": [], "metadata_log": [], "refs": {}}
    return metadata.model_copy(update=history | {"current_snapshot_id": None})
