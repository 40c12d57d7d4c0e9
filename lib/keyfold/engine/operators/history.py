"""All that a bucket knows of its keys' events, for features to look back over.

Events come one by one, with their columns, or already aggregated: as labels, as a hot key's halo, or as the summary
that stands in for a segment's old events.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.aggregates.category import Category
from keyfold.engine.aggregates.labels import KnownLabels
from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.input.rows import TIME, Rows
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.arrays import gather, take
from keyfold.engine.kernels.grouping import Coded
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.operators.replaced_labels import REPLACED, ReplacedLabels
from keyfold.engine.operators.timeline import Timeline
from keyfold.engine.shuffle.payload import Partitioned, Stack
from keyfold.io.arrays import Array, to_arrow

EVENTS = "events"  # A table of `time` and the source's columns.
ROWS, LABELS = "rows", "labels"  # Tables of `time` and aggregate states.
HALOS = " halo", " summed halo"  # Apart, since the states of single events take far fewer bytes.
QUESTIONS = "questions"


def field_name(aggregator: Aggregator, field: str) -> str:
    """A timeline's aggregators share one table. A stored column's own name may hold no dot."""
    return aggregator.name.replace(".", r"\u002e") + " " + field


def column_name(column: str) -> str:
    return json.dumps(column).replace(".", r"\u002e")


def values_table(column: str, category: Category | None = None) -> str:
    """A table of `time`, `value` and `n`."""
    return " ".join(["values", json.dumps(column), *([category.name] if category else [])])


@dataclass(frozen=True)
class Values:
    """A column's values that are not missing, in order of key and time, and the rows that each stands for."""

    timeline: Timeline
    values: Coded
    n: Counts

    def take(self, places: Ids) -> "Values":
        return Values(self.timeline.take(places), self.values[places], gather(self.n, places))


@dataclass(frozen=True)
class History:
    merger: Merger
    has_halos: bool = True  # False for what is saved, since a halo repeats other buckets' events.

    def timeline_of(self, *tables: str) -> Timeline:
        """Of these tables' rows, end to end."""
        tables = tuple(table for table in tables if self.merger.stack(table).parts)

        def sort() -> Timeline:
            key_ids = [self.merger.key_ids(table) for table in tables] or [np.empty(0, np.int32)]
            key_ids = key_ids if len(key_ids) == 1 else [np.concatenate(key_ids)]
            return Timeline.of(key_ids[0], self.merger.groups.count, self._stack(tables).numbers("time", np.int64))

        return self.merger.once(("timeline", tables), sort)

    def timeline(self, name: str) -> Timeline:
        """Of the events of `timeline_of(EVENTS)`, if they belong to it, and after them the aggregated ones."""

        def join() -> Timeline:
            aggregated = self.timeline_of(*self._aggregated(name))
            if not self._singly(name):
                return aggregated
            return self.timeline_of(EVENTS).joined(aggregated) if len(aggregated) else self.timeline_of(EVENTS)

        return self.merger.once((name, self.has_halos), join)

    def _singly(self, timeline: str) -> int:
        return len(self.timeline_of(EVENTS)) if timeline == ROWS else 0

    def events(self, columns: Sequence[str]) -> Rows:
        """The events that came one by one, in the order of their timeline."""
        timeline, stack = self.timeline_of(EVENTS), self.merger.stack(EVENTS)
        rows = self.merger.once("events", lambda: Rows(len(timeline), {TIME: to_arrow(timeline.times)}))
        for name in (name for name in columns if name not in rows.columns):
            rows.columns[name] = take(stack.values(column_name(name)), timeline.order)
        return rows

    def states(self, aggregator: Aggregator, ids: Ids, count: int) -> Numbers:
        """`count` states, to which the events of the aggregator's timeline add by `ids`."""
        name = timeline_name(aggregator)
        parts, timeline = self._stack(self._aggregated(name), field_name(aggregator, "")), self.timeline(name)
        singly = self._singly(name)
        ids = ids if singly == len(timeline) else gather(ids, timeline.places)
        if not singly:
            return aggregator.merge(parts, ids, count)
        states = aggregator.of_rows(self.events(aggregator.needs), ids[:singly], count)
        if singly == len(timeline):
            return states
        first = Partitioned.whole({field_name(aggregator, field): values for field, values in states.items()})
        ids = np.append(np.arange(count, dtype=np.int32), ids[singly:])
        return aggregator.merge(Stack([first, *parts.parts], parts.prefix), ids, count)

    def for_sliding(self, aggregator: Aggregator) -> Array:
        name = timeline_name(aggregator)
        timeline, singly = self.timeline(name), self._singly(name)
        if singly and singly == len(timeline):
            return aggregator.each_row(self.events(aggregator.needs))
        parts = self._stack(self._aggregated(name), field_name(aggregator, ""))
        if not singly or len(aggregator.fields) == 1:
            return aggregator.for_sliding(self.states(aggregator, _each(len(timeline)), len(timeline)))
        aggregated = aggregator.for_sliding(aggregator.merge(parts, _each(count := len(timeline) - singly), count))
        return sliding.take_states(aggregator.each_row(self.events(aggregator.needs)), aggregated, timeline.order)

    def replaced_labels(self, aggregator: Aggregator) -> ReplacedLabels | None:
        tables = [table for table in self._aggregated(REPLACED) if self.merger.stack(table).parts]
        if not tables or timeline_name(aggregator) != LABELS:
            return None
        stack, key_ids = self._stack(tables), np.concatenate([*map(self.merger.key_ids, tables)])
        since, until = (stack.numbers(name, np.int64) for name in ("since", "time"))
        sums = {field: stack.numbers(field_name(aggregator, field)) for field in aggregator.fields}
        return ReplacedLabels(key_ids, self.merger.groups.count, since, until, sums)

    def values(self, column: str, category: Category | None = None) -> Values:
        return self.merger.once(("values", column, category), lambda: self._values(column, category))

    def _values(self, column: str, category: Category | None) -> Values:
        table, events = values_table(column, category), self.merger.stack(EVENTS)
        counted, timeline = self.merger.stack(table), self.timeline_of(EVENTS, table)
        singly = [Partitioned.whole({"value": part[column_name(column)]}) for part in events.parts]
        if category and singly:
            rows = self.merger.once(("categories", category.column), lambda: self._as_given(category.column))
            singly = [Partitioned.whole({"value": category.only(events.coded(column_name(column)), rows)})]
        values, n = Stack([*singly, *counted.parts]).coded("value"), np.ones(len(timeline), np.int64)
        n[sum(map(len, singly)) :] = counted.numbers("n", np.int64)
        if values.vocabulary.missing >= 0:
            is_known = gather(values.codes, timeline.order) != values.vocabulary.missing
            timeline = timeline.take(np.flatnonzero(is_known).astype(np.int32))
        return Values(
            timeline, values[timeline.order], gather(n, timeline.order) if counted.parts else n[: len(timeline)]
        )

    def _as_given(self, column: str) -> Rows:
        values = self.merger.stack(EVENTS).values(column_name(column))
        return Rows(len(values), {column: values})

    def _aggregated(self, timeline: str) -> list[str]:
        return [timeline, *(timeline + name for name in HALOS)] if self.has_halos else [timeline]

    def _stack(self, tables: Sequence[str], prefix: str = "") -> Stack:
        return Stack([part for table in tables for part in self.merger.stack(table).parts], prefix)


def _each(count: int) -> Ids:
    return np.arange(count, dtype=np.int32)


def timeline_name(aggregator: Aggregator) -> str:
    return LABELS if isinstance(aggregator, KnownLabels) else ROWS
