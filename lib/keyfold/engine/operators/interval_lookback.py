"""Looks back over events that arrive in any order and may be replaced, as labels that are reported late are.

What a question sees is then no range of the events. But each event is seen by an interval of its key's questions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import TIME, Rows
from keyfold.engine.kernels import intervals, sliding
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import Coded, invert
from keyfold.engine.kernels.intervals import Intervals
from keyfold.engine.kernels.kernel import Counts, Flags, Ids
from keyfold.engine.operators.lookback import Frame, Lookback, ValueRanges
from keyfold.engine.operators.ties import ranks_of
from keyfold.engine.operators.timeline import Timeline
from keyfold.engine.shuffle.payload import Partitioned, Stack
from keyfold.io.arrays import raw


@dataclass(frozen=True)
class Arrivals:
    """Events in order of key and of their own times."""

    key_ids: Ids
    key_count: int
    rows: Rows  # With TIME.
    since: Counts
    until: Counts

    @property
    def times(self) -> Counts:
        return raw(self.rows.columns[TIME])

    @cached_property
    def instants(self) -> tuple[Ids, Ids]:
        """Each event's instant. Also each instant's first event, and the number of events."""
        instants, firsts = sliding.number_instants(self.key_ids, self.times)
        return instants, np.append(firsts, np.int32(len(instants)))


class IntervalLookback(Lookback):
    def __init__(self, events: Arrivals, questions: Timeline, picked_columns: Sequence[str]) -> None:
        super().__init__(questions, picked_columns)
        self._events, self._known = events, dict[tuple[int, int], Intervals]()

    def _seen(self, frame: Frame) -> Intervals:
        """Whatever their category."""
        if (which := (frame.window, frame.last)) not in self._known:
            self._known[which] = self._of_last(frame) if frame.last else self._in_window(frame.window)
        return self._known[which]

    def _in_window(self, window: int) -> Intervals:
        events = self._events
        starts, stops = self.questions.seeing(events.key_ids, events.key_count, events.since, events.until, window)
        return _where(Intervals(np.arange(len(starts), dtype=np.int32), starts, stops), starts < stops)

    def _of_last(self, frame: Frame) -> Intervals:
        seen, (instants, firsts) = self._seen(Frame(frame.window)), self._events.instants
        cuts = np.append(firsts[instants], np.int32(0))[self._at_lag(seen, frame.last, ())]
        return Intervals(*intervals.from_cuts(*seen.changes(len(cuts)), cuts, len(instants)))

    def _at_lag(self, seen: Intervals, lag: int | None, deciding: Sequence[str]) -> Ids:
        """Of the events at that instant, it is the greatest by the `deciding` columns."""
        (instants, firsts), rows = self._events.instants, self._events.rows
        order = np.arange(rows.count, dtype=np.int32)
        if deciding and len(firsts) <= rows.count:
            ranks = (ranks_of(rows.coded(name)) for name in reversed(deciding))
            order = np.lexsort([*ranks, instants]).astype(np.int32)
            seen = seen._replace(events=gather(invert(order), seen.events))
        found = intervals.at_lag(*seen.changes(len(self.questions)), instants, firsts, lag or 0)
        return np.append(order, np.int32(-1))[found]

    def _with_values(self, column: str, frame: Frame) -> tuple[Coded, Intervals]:
        rows, seen = self._events.rows, self._seen(frame)
        values = frame.category.only(rows.coded(column), rows) if frame.category else rows.coded(column)
        return values, _where(seen, gather(values.codes, seen.events) != values.vocabulary.missing)

    def state(self, aggregator: Aggregator, frame: Frame) -> Numbers:
        aggregator, rows, seen = aggregator.within(frame.category), self._events.rows, self._seen(frame)
        return _over_intervals(aggregator, rows, seen, len(self.questions))

    def values(self, column: str, frame: Frame) -> ValueRanges:
        """A value that leaves counts -1. Counts are whole numbers, so that leaves no trace."""
        (values, seen), count = self._with_values(column, frame), len(self.questions)
        events, signs, bounds = seen.changes(count)
        return ValueRanges(values[events], signs.astype(np.int64), np.zeros(count, np.int32), bounds[1:-1])

    def instant(self, lag: int | None, frame: Frame) -> tuple[Counts, Flags]:
        found = self._at_lag(self._seen(frame), lag, ())
        return np.append(self._events.times, 0)[found], found >= 0

    def lagged(self, column: str, lag: int | None, frame: Frame) -> Coded:
        values, with_values = self._with_values(column, frame)
        return values.pick(self._at_lag(self._seen(frame) if lag else with_values, lag or 1, self.picked_columns))

    def first(self, column: str, frame: Frame) -> Coded:
        values, seen = self._with_values(column, frame)
        return values.pick(self._at_lag(seen, None, [column]))


def _where(seen: Intervals, is_kept: Flags) -> Intervals:
    return seen if is_kept.all() else Intervals(*(column[is_kept] for column in seen))


def _over_intervals(aggregator: Aggregator, rows: Rows, seen: Intervals, count: int) -> Numbers:
    """By a segment tree over `count` questions, a level at a time. Nothing is subtracted."""
    events, starts, stops = seen
    at_start, at_stop = (starts & 1).astype(bool), (stops & 1).astype(bool)
    own = rows.take(np.append(events[at_start], events[at_stop]), [*aggregator.needs, TIME])
    state = aggregator.of_rows(own, np.append(starts[at_start], stops[at_stop] - 1), count)
    starts, stops = (starts + 1) >> 1, stops >> 1
    if not len((above := _where(Intervals(events, starts, stops), starts < stops)).events):
        return state
    each, parents = np.arange(count, dtype=np.int32), _over_intervals(aggregator, rows, above, (count + 1) // 2)
    inherited = {name: gather(values, each >> 1) for name, values in parents.items()}
    return aggregator.merge(Stack([*map(Partitioned.whole, (state, inherited))]), np.tile(each, 2), count)
