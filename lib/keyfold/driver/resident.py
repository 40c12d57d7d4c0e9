"""A state in memory, which rows in memory ask and feed. It is what a scorer and a transformer hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.faults import Faults
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.indexing import index_columns, known_rows
from keyfold.driver.recognition import count_once, refusal
from keyfold.driver.stages import Pass
from keyfold.driver.typed_rows import TypedRows
from keyfold.driver.widening import for_asking, widened
from keyfold.engine.datasets import InlineDataset
from keyfold.engine.identity.index import index_rows, indexed, microseconds_of
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.identity.resident import ResidentIndex
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.rows import HELD, Columns, Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.kernels.kernel import Counts, Flags
from keyfold.engine.sizing import MOST_ROWS
from keyfold.engine.state.in_memory import MemorySegment
from keyfold.engine.state.merging import compacted, merge_in_memory
from keyfold.engine.state.segment import Segment
from keyfold.engine.state.state import State
from keyfold.errors import InputValueError
from keyfold.io.arrays import present, to_arrow
from keyfold.io.types import plain
from keyfold.plan.plan import Plan, compile_plan
from keyfold.store.catalog import IndexColumns, SegmentEntry, Settings, of_role
from keyfold.store.listing import Listing


@dataclass(frozen=True)
class ResidentState:
    """It never changes, so any number of threads may read it."""

    plan: Plan
    segments: Mapping[Role, Sequence[Segment]]  # By table.
    settings: Settings
    indexes: Mapping[Role, ResidentIndex] = field(default_factory=dict)  # Of the rows that it holds.
    events: Mapping[Role, ResidentIndex] = field(default_factory=dict)  # Of what was observed without an id.

    @classmethod
    def of(cls, plan: Plan, state: State, entries: Sequence[SegmentEntry], settings: Settings) -> "ResidentState":
        segments, chunks = {}, [chunk for entry in entries for chunk in entry.chunks]
        for table in (*plan.lookup_tables, OWN_TABLE):
            operators = [operator for operator in plan.stateful if operator.source.table == table]
            if parts := state.own if table == OWN_TABLE else state.segments_of(operators[0]):
                segments[table] = [merge_in_memory(parts, state, operators)]
        roles = [*plan.feeding_roles, *(role for role in settings.index_columns if role in plan.tables[:-1])]
        return cls(plan, segments, settings, {role: ResidentIndex.of(of_role(role, chunks)) for role in roles})

    @classmethod
    def built(cls, plan: Plan, tables: Mapping[Role, Columns]) -> tuple["ResidentState", Rows]:
        """As `keyfold features`. Returns the training rows too, with their features."""
        segments = {table: MemorySegment() for table in plan.tables}
        done = Pass(plan, State(), segments, asks=True, is_build=True).run(InlineDataset(plan.reader, tables))
        return cls._of_one_build(done.plan, segments), done.data.rows()["train"]

    def stored(self) -> dict[str, Any]:
        """A state that was just built, in plain values. The plan is left out, since later releases make others."""
        plan, segments = self.plan, {table: segment.stored() for table, [segment] in self.segments.items()}  # type: ignore[attr-defined]
        job = {"job": plan.job.model_dump(mode="json"), "code": plan.job.code}
        return job | {"types": plan.reader.types, "statistics": plan.learned, "segments": segments}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "ResidentState":
        job = Job.with_code(stored["job"], stored["code"])
        job_file = JobFile(job, ".", Faults("job"), range(len(job.features)))
        plan = compile_plan(job_file, stored["types"], learned=stored["statistics"])
        job_file.faults.raise_any()
        return cls._of_one_build(
            plan, {table: MemorySegment.restored(each) for table, each in stored["segments"].items()}
        )

    @classmethod
    def _of_one_build(cls, plan: Plan, segments: Mapping[Role, MemorySegment]) -> "ResidentState":
        settings = Settings(split_rows=MOST_ROWS, index_columns=index_columns(plan))
        return cls(plan, {table: [segment] for table, segment in segments.items()}, settings)

    @cached_property
    def state(self) -> State:
        return State.of(self.plan.stateful, self.segments)

    def typed(self, table: pa.Table, role: Role, called: str) -> TypedRows:
        return TypedRows.beside(self.plan, self.settings.conventions, role, table, called)

    def _for(self, rows: TypedRows, role: Role) -> tuple[Plan, State]:
        is_as_saved = rows.types is self.plan.reader.types["train" if role in OWN_ROLES else role]
        if is_as_saved or (plan := widened(self.plan, {role: rows.types})) is self.plan:
            return self.plan, self.state
        return plan, for_asking(self.state, plan, self.plan, self.settings.conventions)

    def ask(self, rows: TypedRows, counted: Flags | None = None) -> Rows:
        """As `keyfold score`: the rows that `data.where` takes, with their features."""
        plan, state = self._for(rows, "test")
        columns = {name: column for name, column in rows.columns.items() if name not in plan.job.data.labels}
        columns |= {} if counted is None else {HELD: to_arrow(counted)}
        return Pass(plan, state, {}, asks=True).run(InlineDataset(plan.reader, {"test": columns})).data.rows()["test"]

    def counted_already(self, rows: TypedRows) -> Flags | None:
        """Of rows to score, those that the state holds or that their batch repeats. Training rows are refused."""
        if self._held(rows, "train", KnownRows.training_rows) is not None:
            remedy = "Score a row before its label is observed or appended."
            raise refusal(rows.called, self._known(rows, "train"), remedy)
        return self._held(rows, "test", KnownRows.among, among_new=True) if "test" in self.plan.feeding_roles else None

    def _known(self, rows: TypedRows, role: Role) -> KnownRows:
        """Rows that lack the id are compared by their values."""
        columns = self.settings.index_columns[table_of(role)]
        if columns.id and columns.id not in rows.columns:
            columns = columns.model_copy(update={"id": None})
        id_type = plain(rows.types[columns.id]) if columns.id else pa.null()
        return KnownRows(columns, id_type, lacks_others=not rows.columns.keys() >= {*columns.others})

    def _held(self, rows: TypedRows, role: Role, test: Callable[..., Marked], **how: bool) -> Flags | None:
        """The rows that the index of a role holds by one of the tests of `KnownRows`, or None if it holds none."""
        known, index = self._known(rows, role), self.indexes.get(role) or ResidentIndex()
        may_repeat = how.get("among_new") and rows.count > 1 and known.columns.id
        if not (may_repeat or index.may_hold(known, rows.columns, rows.count)):
            return None
        chunk = indexed(
            role, rows.called, known.columns, Rows(rows.count, rows.columns), times_of(self.plan, rows, role)
        )
        marked = test(known, index.chunks, [chunk], **how)
        return marked[chunk].flags(0, rows.count) if marked else None

    def observing(self, rows: TypedRows, role: Role) -> "ResidentState":
        """With these rows fed, but for those that it holds already. `role` is "train" if their labels are to count."""
        plan, state = self._for(rows, role)
        if state.key_types:
            raise InputValueError(f"{rows.called} has wider types than the state. Add it by `keyfold append`.")
        is_new, events = self._not_held(rows, role), self.events
        if not (table_of(role) in self.settings.index_columns and self._known(rows, role).columns.id):
            is_new, events = self._not_observed(rows, role, is_new)
        if not is_new.any():
            return self
        rows = rows.where(is_new)
        # Without pooling or a time only training rows are seen, so there rows without a label count as such.
        fed_as = "train" if role == "test" and role not in plan.feeding_roles else role
        columns = rows.columns | {plan.job.data.target: pa.nulls(rows.count)} if role == "test" else rows.columns
        table, segment = table_of(role), MemorySegment()
        data = InlineDataset(plan.reader, {fed_as: columns}, in_folds=role == "train")
        statistics = Pass(plan, state, {table: segment}).run(data).statistics
        operators = [operator for operator in plan.operators if operator.source.table == table]
        segments = {**self.segments, table: compacted([*self.segments.get(table, ()), segment], operators)}
        resident = ResidentState(plan, segments, self.settings, self._indexes_with(rows, role), events)
        if not statistics:
            return resident
        found = {**plan.learned, **statistics, **plan.merged_shares(resident.state, {})}
        return resident if found == plan.learned else replace(resident, plan=plan.knowing(found))

    def _not_held(self, rows: TypedRows, role: Role) -> Flags:
        found = []
        if role in OWN_ROLES:
            found.append(tests := self._held(rows, "test", KnownRows.among, among_new=role == "test"))
            if (
                role == "train"
                and tests is not None
                and (tests & present(rows.columns[self.plan.job.data.target])).any()
            ):
                raise InputValueError(
                    f"the state counts some rows of {rows.called} already, without their labels, and cannot take them "
                    "out. Add the labels by `keyfold append`, and load again."
                )
        if table_of(role) in self.settings.index_columns:
            # A training row or an event is its id, so one with corrected values is no new row.
            is_its_id = role != "test" and self._known(rows, role).columns.id
            if is_its_id:
                found.append(self._held(rows, role, KnownRows.with_known_ids, among_new=True))
            elif role in OWN_ROLES:
                found.append(self._held(rows, "train", KnownRows.training_rows))
        return ~np.any([np.zeros(rows.count, bool), *(flags for flags in found if flags is not None)], axis=0)

    def _not_observed(self, rows: TypedRows, role: Role, is_new: Flags) -> tuple[Flags, Mapping[Role, ResidentIndex]]:
        """Without an id, the very same event is one that is equal in every column."""
        events, hashes = self.events.get(role) or ResidentIndex(), hash_columns(rows.columns, rows.count)
        is_first = np.zeros(rows.count, bool)
        is_first[np.unique(hashes, return_index=True)[1]] = True
        is_new = is_new & is_first & ~events.holds(hashes)
        return is_new, {**self.events, role: events.with_rows(role, {"hash": to_arrow(hashes[is_new])})}

    def _indexes_with(self, rows: TypedRows, role: Role) -> Mapping[Role, ResidentIndex]:
        if not (columns := self.settings.index_columns.get(table_of(role))):
            return self.indexes
        searched = IndexColumns(id=columns.id, needed=columns.needed, others=columns.others)
        values = {columns.id: pa.nulls(rows.count)} | rows.columns if columns.id else rows.columns
        table = index_rows(searched, values, rows.count, times_of(self.plan, rows, role))
        return {**self.indexes, role: (self.indexes.get(role) or ResidentIndex()).with_rows(role, table)}


def times_of(plan: Plan, rows: TypedRows, role: Role = "train") -> Counts | None:
    """In microseconds, if the job is timed and the rows have what their times are derived from."""
    if role not in OWN_ROLES or not (timing := plan.reader.labelling.timing):
        return None
    selection, given = replace(plan.reader.selection, where=None), Rows(rows.count, rows.columns)
    can_derive = selection.with_sources([timing.column]) <= {*rows.columns, *selection.derived}
    return microseconds_of(selection.apply(given, [timing.column]) if can_derive else given, timing)


def counted_once(plan: Plan, role: Role, rows: TypedRows) -> Flags:
    """Of a whole table in memory, the rows that a build counts."""
    if not (columns := index_columns(plan).get(table_of(role))) or not columns.id:
        return np.ones(rows.count, bool)
    chunk = indexed(role, rows.called, columns, Rows(rows.count, rows.columns), times_of(plan, rows, role))
    count_once(known_rows(plan, table_of(role), columns, None), table_of(role), Listing([chunk], [chunk], [], {}))
    return ~chunk.skipped.flags(0, rows.count)
