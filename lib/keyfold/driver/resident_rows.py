"""Which rows a state in memory holds. It asks `KnownRows`, as the commands do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.recognition import SCORING_REMEDY, count_once, refusal
from keyfold.engine.identity.index import index_rows, indexed, kept_columns
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.identity.resident import ResidentIndex
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.kernels.kernel import Counts, Flags
from keyfold.errors import InputValueError
from keyfold.io.arrays import present, to_arrow
from keyfold.io.types import plain
from keyfold.store.catalog import IndexColumns
from keyfold.store.listing import Listing


@dataclass(frozen=True)
class Identified:
    """Rows with their id and their time, which may be joined or derived."""

    rows: Rows
    times: Counts | None  # In microseconds.

    def where(self, is_kept: Flags) -> "Identified":
        return Identified(self.rows.filter(is_kept), None if self.times is None else self.times[is_kept])


@dataclass(frozen=True)
class ResidentRows:
    """It never changes."""

    columns: Mapping[Role, IndexColumns]  # By table.
    indexes: Mapping[Role, ResidentIndex] = field(default_factory=dict)
    events: Mapping[Role, ResidentIndex] = field(default_factory=dict)  # Of what was observed without an id.

    def refuse_training_rows(self, given: Identified, called: str, has_labels: bool) -> None:
        if self._held(given, "train", KnownRows.training_rows) is not None:
            remedy = "Score a row before its label is observed or appended." if has_labels else SCORING_REMEDY
            raise refusal(called, replace(self._known(given, "train"), has_labels=has_labels), remedy)

    def counted_already(self, given: Identified) -> Flags | None:
        """Of rows to score, those that are held or that their batch repeats."""
        return self._held(given, "test", KnownRows.among, among_new=True)

    def counted_once(self, given: Identified, role: Role, called: str) -> Flags:
        """Of a whole table, the rows that a build counts."""
        if not self._has_id(given, role):
            return np.ones(given.rows.count, bool)
        known = self._known(given, role)
        chunk = indexed(role, called, known.columns, given.rows, given.times)
        count_once(known, table_of(role), Listing([chunk], [chunk], [], {}))
        return ~chunk.skipped.flags(0, chunk.rows)

    def observing(self, given: Identified, role: Role, target: str) -> tuple["ResidentRows", Flags]:
        """With those of these rows that are new, and which they are."""
        tests = self._held(given, "test", KnownRows.among, among_new=role == "test") if role in OWN_ROLES else None
        if tests is None and role == "train" and "test" in self.events:
            unlabelled = {name: column for name, column in given.rows.columns.items() if name != target}
            tests = self.events["test"].holds(hash_columns(unlabelled, given.rows.count))
        if tests is not None and role == "train" and (tests & present(given.rows.columns[target])).any():
            raise InputValueError(
                "the state counts some of these rows already, without their labels, and cannot take them out. "
                "Add the labels by `keyfold append`, and load again."
            )
        found, events, has_id = [np.zeros(given.rows.count, bool), tests], self.events, self._has_id(given, role)
        if has_id and role != "test":  # A training row or an event is its id, so a corrected one is no new row.
            found.append(self._held(given, role, KnownRows.with_known_ids, among_new=True))
        elif role in OWN_ROLES:
            found.append(self._held(given, "train", KnownRows.training_rows))
        is_new = ~np.any([flags for flags in found if flags is not None], axis=0)
        if not has_id:  # Then the very same event is one that is equal in every column.
            index, hashes = events.get(role) or ResidentIndex(), hash_columns(given.rows.columns, given.rows.count)
            is_first = np.zeros(len(hashes), bool)
            is_first[np.unique(hashes, return_index=True)[1]] = True
            is_new &= is_first & ~index.holds(hashes)
            events = {**events, role: index.with_rows(role, {"hash": to_arrow(hashes[is_new])})}
        return replace(self, events=events).with_rows(given if is_new.all() else given.where(is_new), role), is_new

    def with_rows(self, given: Identified, role: Role) -> "ResidentRows":
        if not (given.rows.count and (columns := self.columns.get(table_of(role)))):
            return self
        no_ids = {columns.id: pa.nulls(given.rows.count)} if columns.id else {}
        table = index_rows(columns, no_ids | given.rows.columns, given.rows.count, given.times)
        index = (self.indexes.get(role) or ResidentIndex()).with_rows(role, table)
        return replace(self, indexes={**self.indexes, role: index})

    def kept(self) -> dict[Role, Columns]:
        """The job's own rows, with the columns that the index keeps."""
        tables = {role: self.indexes[role].columns() for role in OWN_ROLES if role in self.indexes}
        return {role: kept_columns(self.columns[OWN_TABLE], table) for role, table in tables.items() if table}

    def _has_id(self, given: Identified, role: Role) -> bool:
        return table_of(role) in self.columns and self.columns[table_of(role)].id in given.rows.columns

    def _known(self, given: Identified, role: Role) -> KnownRows:
        """Rows that lack the id are compared by their values."""
        columns, values = self.columns[table_of(role)], given.rows.columns
        if columns.id and columns.id not in values:
            columns = columns.model_copy(update={"id": None})
        id_type = plain(values[columns.id].type) if columns.id else pa.null()
        return KnownRows(columns, id_type, lacks_others=not values.keys() >= {*columns.others})

    def _held(self, given: Identified, role: Role, test: Callable[..., Marked], **how: bool) -> Flags | None:
        """The rows that the index of a role holds by one of the tests of `KnownRows`, or None if it holds none."""
        known, index, rows = self._known(given, role), self.indexes.get(role) or ResidentIndex(), given.rows
        may_repeat = how.get("among_new") and rows.count > 1 and known.columns.id
        if not (may_repeat or index.may_hold(known, rows.columns, rows.count)):
            return None
        marked = test(known, index.chunks, [chunk := indexed(role, "", known.columns, rows, given.times)], **how)
        return marked[chunk].flags(0, rows.count) if marked else None
