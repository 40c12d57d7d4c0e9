"""A state in memory, which rows in memory ask and feed. It is what a scorer and a transformer hold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.faults import Faults
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.indexing import index_columns
from keyfold.driver.resident_rows import Identified, ResidentRows, cannot_label
from keyfold.driver.stages import Pass
from keyfold.driver.typed_rows import TypedRows
from keyfold.driver.widening import for_asking, widened
from keyfold.engine.datasets import InlineDataset
from keyfold.engine.identity.index import NO_TIME, kept_names, microseconds_of
from keyfold.engine.identity.resident import ResidentIndex
from keyfold.engine.input.rows import HELD, Columns, Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.input.watermark import Watermark
from keyfold.engine.kernels.grouping import in_one_type
from keyfold.engine.kernels.kernel import Flags
from keyfold.engine.operators.base import Operator
from keyfold.engine.sizing import MOST_ROWS
from keyfold.engine.state.in_memory import MemorySegment
from keyfold.engine.state.merging import compacted, merge_in_memory
from keyfold.engine.state.segment import Segment
from keyfold.engine.state.state import State
from keyfold.errors import InputValueError
from keyfold.io.arrays import to_arrow
from keyfold.plan.plan import Plan, compile_plan
from keyfold.store.catalog import Chunk, IndexColumns, Settings, of_role


def resident_columns(plan: Plan, settings: Settings) -> dict[Role, IndexColumns]:
    """Held rows feed again only where a feature is a key. Elsewhere their columns would only take up memory."""
    return {
        table: each if plan.feeds_on_features else each.model_copy(update={"kept": []})
        for table, each in settings.index_columns.items()
    }


def resident_tables(
    plan: Plan, state: State, settings: Settings
) -> Iterator[tuple[Role, Sequence[Segment], list[Operator]]]:
    """Each table whose state a scorer needs, with its segments and its operators."""
    own = resident_columns(plan, settings).get(OWN_TABLE)
    for table in plan.state_tables if own and own.kept else (*plan.lookup_tables, OWN_TABLE):
        operators = [operator for operator in plan.stateful if operator.source.table == table]
        if parts := state.own if table == OWN_TABLE else state.segments_of(operators[0]):
            yield table, parts, operators


def indexed_roles(plan: Plan, settings: Settings) -> list[Role]:
    """Those whose rows a scorer recognises."""
    return [*plan.feeding_roles, *(role for role in settings.index_columns if role in plan.tables[:-1])]


@dataclass(frozen=True)
class ResidentState:
    """It never changes, so any number of threads may read it."""

    plan: Plan
    segments: Mapping[Role, Sequence[MemorySegment]]  # By table.
    settings: Settings
    held: ResidentRows

    @classmethod
    def of(cls, plan: Plan, state: State, chunks: Sequence[Chunk], settings: Settings) -> "ResidentState":
        columns, segments = resident_columns(plan, settings), {}
        for table, parts, operators in resident_tables(plan, state, settings):
            segments[table] = [merge_in_memory(parts, state, operators)]
        kept = kept_names(columns[OWN_TABLE]) if columns else []
        indexes = {role: ResidentIndex.of(of_role(role, chunks), kept) for role in indexed_roles(plan, settings)}
        timed = {operator.source.table for operator in plan.operators if operator.source.timing}
        return cls(plan, segments, settings, ResidentRows(columns, indexes, timed=timed))

    @classmethod
    def of_one_build(cls, plan: Plan, segments: Mapping[Role, MemorySegment], rows: Columns) -> "ResidentState":
        """`rows` are the training rows, of which only the columns that may have to feed again are held."""
        held = ResidentRows(index_columns(plan))
        if rows and plan.feeds_on_features:
            held = held.with_rows(Identified(Rows(len(next(iter(rows.values()))), rows), None), "train")
        return cls(plan, {table: [each] for table, each in segments.items()}, Settings(split_rows=MOST_ROWS), held)

    @classmethod
    def built(cls, plan: Plan, tables: Mapping[Role, Columns]) -> tuple["ResidentState", Rows]:
        """As `keyfold features`. Returns the training rows too, with their features."""
        segments = {table: MemorySegment() for table in plan.tables}
        done = Pass(plan, State(), segments, asks=True, is_build=True).run(InlineDataset(plan.reader, tables))
        return cls.of_one_build(done.plan, segments, tables["train"]), done.data.rows()["train"]

    def stored(self) -> dict[str, Any]:
        """A state that was just built, in plain values. The plan is left out, since later releases make others."""
        plan, segments = self.plan, {table: segment.stored() for table, [segment] in self.segments.items()}
        job = {"job": plan.job.model_dump(mode="json"), "code": plan.job.code, "types": plan.reader.types}
        return job | {"statistics": plan.learned, "segments": segments, "rows": self.held.kept().get("train", {})}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "ResidentState":
        job = Job.with_code(stored["job"], stored["code"])
        job_file = JobFile(job, ".", Faults("job"), range(len(job.features)))
        plan = compile_plan(job_file, stored["types"], learned=stored["statistics"])
        job_file.faults.raise_any()
        segments = {table: MemorySegment.restored(each) for table, each in stored["segments"].items()}
        return cls.of_one_build(plan, segments, stored["rows"])

    @cached_property
    def state(self) -> State:
        return State.of(self.plan.stateful, self.segments)

    def typed(self, table: pa.Table, role: Role, called: str) -> TypedRows:
        return TypedRows.beside(self.plan, self.settings.conventions, role, table, called)

    def identified(self, rows: TypedRows, role: Role) -> Identified:
        reader, data, given = self.plan.reader, self.plan.job.data, Rows(rows.count, rows.columns)
        if role not in OWN_ROLES:
            return Identified(given, None)
        if lacking := [name for name in (data.id, data.time) if name and name not in reader.types["train"]]:
            unjoined = InlineDataset(reader, {"test": rows.columns})
            joined = Pass(self.plan, self.state, {}).joined(unjoined).tables["test"]
            selection = replace(reader.selection, where=None)
            derivable = [name for name in lacking if selection.with_sources([name]) <= {*joined, *selection.derived}]
            given = selection.apply(Rows(rows.count, joined), derivable)
        return Identified(given, microseconds_of(given, reader.labelling.timing))

    def ask(self, rows: TypedRows, given: Identified) -> Rows:
        """As `keyfold score`: the rows that `data.where` takes, with their features."""
        plan, state = self._for(rows, "test")
        counted = self.held.counted_already(given) if "test" in plan.feeding_roles else None
        # A single row is seen by no other that asks. Pooled features of held rows stay as they are, as in `append`.
        may_outdate = rows.count > 1 and self._can_feed_again and not plan.feeds_on_later_rows
        if may_outdate and given.times is not None and self._is_outdated_from(int(given.times.min())):
            held = self.held.with_rows(given if counted is None else given.where(~counted), "test")
            state, counted = replace(self, plan=plan, held=held)._fed_again().state, np.ones(rows.count, bool)
        columns = {name: column for name, column in rows.columns.items() if name not in plan.job.data.labels}
        columns |= {} if counted is None else {HELD: to_arrow(counted)}
        return Pass(plan, state, {}, asks=True).run(InlineDataset(plan.reader, {"test": columns})).data.rows()["test"]

    def is_taken(self, rows: TypedRows, role: Role) -> Flags:
        """Whether `data.where` takes each row."""
        reader = self._for(rows, role)[0].reader
        if role not in OWN_ROLES or not reader.selection.where:
            return np.ones(rows.count, bool)
        joined = Pass(self.plan, self.state, {}).joined(InlineDataset(reader, {"test": rows.columns})).tables["test"]
        is_taken, places = np.zeros(rows.count, bool), reader.selection.apply(Rows(rows.count, joined), ()).places
        is_taken[places] = True
        return is_taken

    def prepare(self) -> None:
        """Builds the indexes that the first row would otherwise wait for."""
        self.held.prepare()
        for segment in (segment for each in self.segments.values() for segment in each):
            for bucket in segment.by_operator.values():
                bucket.places_of(np.empty(0, np.uint64))

    def fed(self, rows: TypedRows, given: Identified, role: Role) -> "ResidentState":
        """With these rows, which are new. `role` is "train" if their labels are to count."""
        plan, target = self._to_feed(rows, role), self.plan.reader.labelling.target.column
        columns = rows.columns | {target: pa.nulls(rows.count)} if target and role == "test" else rows.columns
        data = InlineDataset(plan.reader, {self._fed_as(role): columns}, in_folds=role == "train")
        return self._after(plan, plan, data, table_of(role), self.held.observing(given, role))

    def labelled(self, rows: TypedRows, given: Identified) -> "ResidentState":
        """With the labels of rows that it holds without. The rows themselves do not count again."""
        plan = self._to_feed(rows, "train")
        if self._can_feed_again:
            return replace(self, plan=plan, held=self.held.giving_way_to(given).observing(given, "train"))._fed_again()
        if plan.feeds_on_features:
            raise cannot_label()
        data, held = InlineDataset(plan.reader, {"train": rows.columns}), self.held.observing(given, "train")
        return self._after(plan, plan.correcting(retracts=False), data, OWN_TABLE, held)

    def _to_feed(self, rows: TypedRows, role: Role) -> Plan:
        plan, state = self._for(rows, role)
        if state.key_types:
            raise InputValueError(f"{rows.called} has wider types than the state. Add it by `keyfold append`.")
        return plan

    def _after(
        self, plan: Plan, feeding: Plan, data: InlineDataset, table: Role, held: ResidentRows
    ) -> "ResidentState":
        """Once the rows have fed a new segment, by the plan `feeding`."""
        statistics = Pass(feeding, self.state, {table: (segment := MemorySegment())}).run(data).statistics
        operators = [operator for operator in plan.operators if operator.source.table == table]
        segments = {**self.segments, table: compacted([*self.segments.get(table, ()), segment], operators)}
        after = replace(self, plan=plan, segments=segments, held=held)
        learned = {**plan.learned, **statistics, **plan.merged_shares(after.state, {})} if statistics else plan.learned
        after = after if learned == plan.learned else replace(after, plan=plan.knowing(learned))
        return after._fed_again() if self._can_feed_again and self._is_outdated_by(segment) else after

    def _fed_as(self, role: Role) -> Role:
        """Without pooling or a time only training rows are seen, so there rows without a label count as such."""
        return "train" if role == "test" and role not in self.plan.feeding_roles else role

    def _for(self, rows: TypedRows, role: Role) -> tuple[Plan, State]:
        is_as_saved = rows.types is self.plan.reader.types["train" if role in OWN_ROLES else role]
        if is_as_saved or (plan := widened(self.plan, {role: rows.types})) is self.plan:
            return self.plan, self.state
        return plan, for_asking(self.state, plan, self.plan, self.settings.conventions)

    @cached_property
    def _can_feed_again(self) -> bool:
        return self.plan.feeds_on_features and "train" in self.held.indexes and bool(self.held.columns[OWN_TABLE].kept)

    def _is_outdated_by(self, segment: MemorySegment) -> bool:
        timing, fed = self.plan.reader.labelling.timing, [each for each in segment.facts.totals.values() if each.rows]
        firsts = [timing.microseconds(each.times[0]) if each.times and timing else NO_TIME for each in fed]
        return bool(firsts) and self._is_outdated_from(min(firsts))

    def _is_outdated_from(self, earliest: int) -> bool:
        """Whether rows that are seen from then on may change a feature that a held row has as a key."""
        span, timing = self.state.totals().times, self.plan.reader.labelling.timing
        return self.plan.feeds_on_later_rows or not (span and timing) or timing.is_after(span[1], earliest)

    def _fed_again(self) -> "ResidentState":
        """With all the job's own rows fed anew."""
        plan, tables, segment = self.plan, self.held.kept(), MemorySegment()
        if self._fed_as("test") == "train" and "test" in tables:
            both = tables.pop("train"), tables.pop("test")
            tables["train"] = {name: pa.concat_arrays(in_one_type([each[name] for each in both])) for name in both[0]}
        watermark = Watermark.model_validate(self.settings.watermark) if self.settings.watermark else None
        others = State.of(plan.stateful, {**self.segments, OWN_TABLE: []})
        Pass(plan, others, {OWN_TABLE: segment}, watermark=watermark).run(InlineDataset(plan.reader, tables))
        return replace(self, segments={**self.segments, OWN_TABLE: [segment]})
