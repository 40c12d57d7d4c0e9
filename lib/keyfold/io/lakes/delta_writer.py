"""Writes to a Delta table. Tasks write plain parquet files, and deltalake commits them. Import it only with that."""

import json
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, Schema, exceptions, transaction
from pyarrow import types as kinds

from keyfold.errors import listing
from keyfold.io.arrays import to_arrow
from keyfold.io.lakes import delta
from keyfold.io.lakes.delta_files import DeltaFile, DeltaWriter
from keyfold.io.lakes.overlay import bare
from keyfold.io.lakes.snapshot import unreadable
from keyfold.io.lakes.writing import (
    Bounds,
    Change,
    DataFile,
    NotCommitted,
    Table,
    Writer,
    comparable,
    may_hold,
    remove_files,
    unwritable,
)
from keyfold.io.location import Location

_APPLICATION = "keyfold"
# A writer must refuse a table with any other feature. Some of these do no harm only until they are used.
_FEATURES = {"appendOnly", "changeDataFeed", "deletionVectors", "timestampNtz", "v2Checkpoint"}
_FEATURES |= {"checkConstraints", "columnMapping", "generatedColumns", "invariants"}
_RULES = {
    "delta.generationExpression": "generated columns",
    "delta.invariants": "constraints",
    "delta.identity.start": "an identity column",
}
_STATISTICS_STEP = np.timedelta64(1, "ms")  # A writer may cut a file's greatest time to whole milliseconds.


class DeltaOut(Table):
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        self._table: DeltaTable | None = None
        self.refresh()

    def __str__(self) -> str:
        return f"the Delta table {self.location}"

    def refresh(self) -> None:
        self.schema = None
        with self._explained():
            if self._table is not None:
                self._table.update_incremental()
            elif any(re.match(r"\d{20}\..*(json|parquet)$", name) for name in self._log()):
                self._table = delta.table_at(self.location)
            else:
                return
            _check(self, self._table)
            columns, partitions = pa.schema(self._table.schema().to_arrow()), self._table.metadata().partition_columns
        self.schema = pa.schema(pa.field(column.name, bare(column.type), column.nullable) for column in columns)
        self.required = [column.name for column in columns if column.name in partitions or not column.nullable]

    def _log(self) -> Sequence[str]:
        return [*(self.location / "_delta_log").entries(recursive=False)]

    def files(self, bounds: Sequence[Bounds], columns: Sequence[str], work: Location) -> list[DataFile]:
        if self._table is None:
            return []
        with self._explained():
            actions = pa.table(self._table.get_add_actions())
            wanted = [{name: comparable(ends) for name, ends in each.items()} for each in bounds]
            extremes = {name: _extremes(actions, name) for name in {name for each in bounds for name in each}}
            is_wanted = [may_hold({n: of[row] for n, of in extremes.items()}, wanted) for row in range(len(actions))]
            actions = actions.filter(to_arrow(np.array(is_wanted, bool)))
            actions = actions.sort_by([("modification_time", "descending")])
            live = delta.live_files(self._table, actions, self.location, self.location, None)
        paths = map(unquote, actions["path"].to_pylist())
        return [DeltaFile(file.location, file.overlay, path, file.size) for file, path in zip(live, paths, strict=True)]

    def writer(self, change: Change) -> Writer:
        if self._table is None:
            return DeltaWriter(self.location, change.added_columns, change.partition_by, change.token)
        if change.removed and self._table.metadata().configuration.get("delta.appendOnly", "").lower() == "true":
            raise unwritable(self, "is append-only, and holds some of these rows", "Unset delta.appendOnly.")
        if any(file.has_deletion_vector for file in _removed(change)) and self._partitions_of(change) is None:
            remedy = "Run REORG TABLE with APPLY (PURGE) on it, or name it as table:NAME on Spark."
            raise unwritable(self, "has some of these rows in files with deletion vectors", remedy)
        schema = pa.schema([*(self.schema or ()), *change.added_columns])
        return DeltaWriter(self.location, schema, self._table.metadata().partition_columns, change.token)

    def commit(self, change: Change) -> None:
        now = round(time.time() * 1000)
        added = [transaction.AddAction(modification_time=now, data_change=True, **facts) for facts in change.added]
        properties = transaction.CommitProperties(
            app_transactions=[transaction.Transaction(_APPLICATION, _number(change.token))]
        )
        with self._explained():
            if self._table is None:
                address, options = delta.address_of(self.location)
                transaction.create_table_with_add_actions(
                    address,
                    Schema.from_arrow(change.added_columns),
                    added,
                    partition_by=[*change.partition_by],
                    storage_options=options,
                    commit_properties=properties,
                )
            else:
                self._commit_to(self._table, change, added, properties, now)

    def _commit_to(
        self, table: DeltaTable, change: Change, added: list[Any], properties: transaction.CommitProperties, now: int
    ) -> None:
        """deltalake takes new columns and deletion vectors only in a commit that overwrites whole partitions."""
        new_columns, partition_by = Schema.from_arrow(change.added_columns).fields, table.metadata().partition_columns
        needs_feature = "timestamp_ntz" in Schema.from_arrow(change.added_columns).to_json()
        if needs_feature and "timestampNtz" not in (table.protocol().writer_features or ()):
            table.alter.add_columns(new_columns)
            new_columns = []
        has_vectors = any(file.has_deletion_vector for file in _removed(change))
        if (new_columns or has_vectors) and (partitions := self._partitions_of(change)) is not None:
            schema = Schema([*table.schema().fields, *new_columns])
            table.create_write_transaction(
                added, "overwrite", schema, partition_by, partitions or None, commit_properties=properties
            )
            return
        if has_vectors:
            raise NotCommitted(self)
        if new_columns:
            table.alter.add_columns(new_columns)
        removed = [
            transaction.RemoveAction(file.path, True, now, file.size, {**file.partitions}) for file in _removed(change)
        ]
        table.create_write_transaction(
            [*added, *removed], "append", table.schema(), partition_by, commit_properties=properties
        )

    def _partitions_of(self, change: Change) -> list[Any] | None:
        """A filter that takes just the removed files, if there is one. An empty filter takes all files."""
        assert self._table is not None
        removed, names = _removed(change), self._table.metadata().partition_columns
        values = {name: {file.partitions[name] for file in removed} for name in names}
        if not all(map(all, values.values())):
            return None
        filter_ = [(name, "in", [*own]) for name, own in values.items()]
        taken = [uri.rpartition("/")[2] for uri in self._table.file_uris(file_pruning_predicate=filter_ or None)]
        return filter_ if sorted(taken) == sorted(file.location.name for file in removed) else None

    def recover(self, token: uuid.UUID, work: Location) -> None:
        self.refresh()
        if self._table is None or self._table.transaction_version(_APPLICATION) != _number(token):
            remove_files(self.location, token)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except exceptions.CommitFailedError as error:
            if re.search("concurrent|changed since|already exists", str(error), re.IGNORECASE):
                raise NotCommitted(self) from None
            raise unreadable(str(self), error, "Name it as table:NAME on Spark.", "write to") from None
        except (exceptions.DeltaError, OSError) as error:
            raise unreadable(str(self), error, "Check its log and the right to write it.", "write to") from None


def _removed(change: Change) -> list[DeltaFile]:
    return [file for file in change.removed if isinstance(file, DeltaFile)]


def _number(token: uuid.UUID) -> int:
    return token.int >> 65


def _check(out: DeltaOut, table: DeltaTable) -> None:
    settings, columns = table.metadata().configuration, json.loads(table.schema().to_json())["fields"]
    if settings.get("delta.columnMapping.mode", "none").lower() != "none":
        raise unwritable(out, "has column mapping")
    if any(name.lower().startswith("delta.constraints.") for name in settings):
        raise unwritable(out, "has constraints")
    if rule := next((rule for key, rule in _RULES.items() if any(key in c["metadata"] for c in columns)), None):
        raise unwritable(out, f"has {rule}")
    if any("CHAR_VARCHAR" in key for column in columns for key in column["metadata"]):
        raise unwritable(out, "limits the length of its texts")
    if unknown := set(table.protocol().writer_features or ()) - _FEATURES:
        raise unwritable(out, f"uses {listing(sorted(unknown))}")
    for column in (column for column in columns if column["name"] in table.metadata().partition_columns):
        if not re.fullmatch("string|date|boolean|byte|short|integer|long", str(column["type"])):
            raise unwritable(out, f'is partitioned by "{column["name"]}", which is no date, text or whole number')


def _extremes(actions: pa.Table, name: str) -> list[tuple[Any, Any]]:
    """A column's least and greatest value in each file."""

    def of(kind: str) -> pa.Array | None:
        is_there = kind in actions.column_names and name in actions[kind].type.names
        return pc.struct_field(actions[kind], [name]).combine_chunks() if is_there else None

    least, greatest = (of("min"), of("max")) if of("partition") is None else (of("partition"), of("partition"))
    if least is None or greatest is None:
        return [(None, None)] * len(actions)
    highs = comparable(greatest)
    if kinds.is_timestamp(greatest.type):
        highs = [None if high is None else high + _STATISTICS_STEP for high in highs]
    return list(zip(comparable(least), highs, strict=True))
