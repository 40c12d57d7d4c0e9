"""A state in memory, which rows in memory ask and feed. It is what a scorer and a transformer hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.indexing import known_rows
from keyfold.driver.recognition import refuse
from keyfold.driver.stages import Pass
from keyfold.driver.widening import for_asking, widened
from keyfold.engine.datasets import Columns, InlineDataset
from keyfold.engine.identity.index import NEEDED_HALF, WHOLE, describe, in_memory, index_rows, key_of, microseconds_of
from keyfold.engine.identity.resident import ResidentIndex
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.input.rows import HELD, Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.kernels.kernel import Flags
from keyfold.engine.state.in_memory import MemorySegment
from keyfold.engine.state.merging import compacted, merge_in_memory
from keyfold.engine.state.segment import Segment
from keyfold.engine.state.state import State
from keyfold.errors import InputValueError
from keyfold.io.arrays import present, raw, to_arrow
from keyfold.io.inputs import Types
from keyfold.plan.plan import Plan
from keyfold.store.catalog import IndexColumns, SegmentEntry, Settings, of_role
from keyfold.store.row_set import RowSet


@dataclass(frozen=True)
class Batch:
    """Rows of one table, in the job's spelling and in types that hold the saved ones."""

    types: Types
    columns: Columns
    count: int
    called: str

    def where(self, is_kept: Flags) -> "Batch":
        rows = Rows(self.count, self.columns).filter(is_kept)
        return replace(self, columns=rows.columns, count=rows.count)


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
    def built(cls, plan: Plan, tables: Mapping[Role, Columns], settings: Settings) -> tuple["ResidentState", Rows]:
        """As `keyfold features`. Returns the training rows too, with their features."""
        segments = {table: MemorySegment() for table in plan.tables}
        done = Pass(plan, State(), segments, asks=True, is_build=True).run(InlineDataset(plan.reader, tables))
        return cls(done.plan, {table: [each] for table, each in segments.items()}, settings), done.data.rows()["train"]

    @cached_property
    def state(self) -> State:
        return State.of(self.plan.stateful, self.segments)

    def _for(self, batch: Batch, role: Role) -> tuple[Plan, State]:
        saved = self.plan.reader.types["train" if role in OWN_ROLES else role]
        if batch.types is saved or (plan := widened(self.plan, {role: batch.types})) is self.plan:
            return self.plan, self.state
        return plan, for_asking(self.state, plan, self.plan, self.settings.conventions)

    def ask(self, batch: Batch, counted: Flags | None = None) -> Rows:
        """As `keyfold score`: the rows that `data.where` takes, with their features."""
        plan, state = self._for(batch, "test")
        columns = {name: column for name, column in batch.columns.items() if name not in plan.job.data.labels}
        columns |= {} if counted is None else {HELD: to_arrow(counted)}
        return Pass(plan, state, {}, asks=True).run(InlineDataset(plan.reader, {"test": columns})).data.rows()["test"]

    def counted_already(self, batch: Batch) -> Flags | None:
        """Of rows to score, those that the state holds or that their batch repeats. Training rows are refused."""
        if (training := self.known(batch, "train")) is not None:
            chunk = in_memory("test", batch.called, {"hash": pa.nulls(0)})
            remedy = "Score a row before its label is observed or appended."
            refuse({chunk: RowSet.of(training)}, known_rows(self.plan, OWN_TABLE, self._columns(batch, "train"), None), remedy)
        return self.known(batch, "test", among_new=True) if "test" in self.plan.feeding_roles else None

    def _columns(self, batch: Batch, role: Role) -> IndexColumns:
        """Rows that lack the id are compared by their values."""
        columns = self.settings.index_columns[table_of(role)]
        return columns if not columns.id or columns.id in batch.columns else columns.model_copy(update={"id": None})

    def known(self, batch: Batch, role: Role, among_new: bool = False, by_id_alone: bool = False) -> Flags | None:
        """The rows that the index of a role holds, or None if it holds none."""
        columns, index = self._columns(batch, role), self.indexes.get(role) or ResidentIndex()
        lacks_others = not batch.columns.keys() >= {*columns.others}
        may_repeat = among_new and batch.count > 1 and bool(columns.id)
        if not (batch.count and (may_repeat or self._may_hold(index, batch, columns, lacks_others))):
            return None
        plan = widened(self.plan, {role: batch.types})
        known = replace(known_rows(plan, table_of(role), columns, None), lacks_others=lacks_others)
        rows, places = Rows(batch.count, batch.columns), np.arange(batch.count)
        table, [part] = describe(columns, rows, self._times(rows, role), [range(batch.count)], places, "")
        chunk = in_memory(role, batch.called, table, part)
        if by_id_alone and columns.id:
            marked = known.with_known_ids(index.chunks, [chunk], among_new)
        elif role == "train":
            marked = known.training_rows(index.chunks, [chunk], any_will_do=False)
        else:
            marked = known.among(index.chunks, [chunk], among_new=among_new)
        return marked[chunk].flags(0, batch.count) if marked else None

    def _may_hold(self, index: ResidentIndex, batch: Batch, columns: IndexColumns, lacks_others: bool) -> bool:
        """Most rows are plainly new, which one look at a sorted array shows."""
        if not (index.loaded or index.levels):
            return False
        if columns.id:
            return index.has_any("key", keys := key_of(batch.columns[columns.id]), keys)
        mask, compared = NEEDED_HALF if lacks_others else WHOLE, len(columns.needed) + len(columns.others) * (not lacks_others)
        if not index.may_tell(batch.count, mask, compared):
            return False
        hashes = raw(index_rows(columns, batch.columns, batch.count, None)["hash"])
        return index.has_any("hash", hashes & mask, hashes | ~mask)

    def _times(self, rows: Rows, role: Role) -> np.ndarray | None:
        if role not in OWN_ROLES or not (timing := self.plan.reader.labelling.timing):
            return None
        selection = replace(self.plan.reader.selection, where=None)
        is_derived = timing.column in selection.derived and selection.with_sources([timing.column]) <= {*rows.columns, *selection.derived}
        return microseconds_of(selection.apply(rows, [timing.column]) if is_derived else rows, timing)

    def observing(self, batch: Batch, role: Role) -> "ResidentState":
        """With these rows fed, but for those that it holds already. `role` is "train" if their labels are to count."""
        plan, state = self._for(batch, role)
        if state.key_types:
            raise InputValueError(f"{batch.called} has wider types than the state. Add it by `keyfold append`.")
        resident, is_new = self._not_held(batch, role)
        if not is_new.any():
            return self
        batch = batch if is_new.all() else batch.where(is_new)
        # Without pooling or a time only training rows are seen, so there rows without a label count as such.
        fed_as, columns = role if role != "test" or role in plan.feeding_roles else "train", batch.columns
        columns = columns | {plan.job.data.target: pa.nulls(batch.count)} if role == "test" else columns
        table, segment = table_of(role), MemorySegment()
        data = InlineDataset(plan.reader, {fed_as: columns}, in_folds=role == "train")
        statistics = Pass(plan, state, {table: segment}).run(data).statistics
        operators = [operator for operator in plan.operators if operator.source.table == table]
        segments = {**self.segments, table: compacted([*self.segments.get(table, ()), segment], operators)}
        resident = replace(resident, plan=plan, segments=segments, indexes=self._indexes_with(batch, role))
        if not statistics:
            return resident
        found = {**plan.findings, **statistics, **plan.merged_shares(resident.state, {})}
        return resident if found == plan.findings else replace(resident, plan=plan.knowing(found))

    def _not_held(self, batch: Batch, role: Role) -> tuple["ResidentState", Flags]:
        is_new, has_index = np.ones(batch.count, bool), table_of(role) in self.settings.index_columns
        if role in OWN_ROLES:
            tests = self.known(batch, "test", among_new=role == "test")
            if role == "train" and tests is not None and (tests & present(batch.columns[self.plan.job.data.target])).any():
                raise InputValueError(
                    f"the state counts some of {batch.called} already, without their labels, and cannot take them out. "
                    "Add the labels by `keyfold append`, and load again."
                )
            found = [tests, self.known(batch, "train", among_new=role == "train", by_id_alone=role == "train")]
        else:
            found = [self.known(batch, role, among_new=True, by_id_alone=True)] if has_index else []
        for is_known in (each for each in found if each is not None):
            is_new &= ~is_known
        if has_index and self._columns(batch, role).id:
            return self, is_new
        # Without an id, the very same event is one that is equal in every column.
        events, hashes = self.events.get(role) or ResidentIndex(), hash_columns(batch.columns, batch.count)
        is_new &= np.isin(np.arange(batch.count), np.unique(hashes, return_index=True)[1]) if batch.count > 1 else True
        is_new &= ~events.holds(hashes)
        return replace(self, events={**self.events, role: events.with_rows(role, {"hash": to_arrow(hashes[is_new])})}), is_new

    def _indexes_with(self, batch: Batch, role: Role) -> Mapping[Role, ResidentIndex]:
        if table_of(role) not in self.settings.index_columns:
            return self.indexes
        columns = self.settings.index_columns[table_of(role)].model_copy(update={"kept": [], "labels": [], "version": None})
        values = {columns.id: pa.nulls(batch.count)} | batch.columns if columns.id else batch.columns
        table = index_rows(columns, values, batch.count, self._times(Rows(batch.count, batch.columns), role))
        return {**self.indexes, role: (self.indexes.get(role) or ResidentIndex()).with_rows(role, table)}
