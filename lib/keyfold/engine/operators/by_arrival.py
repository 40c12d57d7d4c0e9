"""The operator for label events that arrive out of order. It keeps each one, since any may be taken back."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.label_events import SIGN, SINCE, UNTIL
from keyfold.engine.input.rows import TIME, Rows
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import gather, take
from keyfold.engine.kernels.grouping import Groups, code
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.operators import old_events
from keyfold.engine.operators.base import Use
from keyfold.engine.operators.by_time import ByTime
from keyfold.engine.operators.history import EVENTS, column_name
from keyfold.engine.operators.interval_lookback import Arrivals, IntervalLookback
from keyfold.engine.operators.lookback import Lookback
from keyfold.engine.operators.old_events import Old
from keyfold.engine.operators.timeline import Timeline
from keyfold.engine.shuffle.payload import Payload, Table
from keyfold.engine.shuffle.routing import Route
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.types import decoded

# An event's `time` is that of its arrival, and `n` is how many equal ones it stands for or takes back.
_TIMES = "time", "until", "own time"


@dataclass(frozen=True)
class ByArrival(ByTime):
    def send(self, rows: Rows, use: Use, route: Route) -> Payload:
        if not use.feeds:
            return super().send(rows, use, route)
        own_times = self._source_timing.times(rows)
        times = np.maximum(raw(rows.columns[SINCE]), own_times), raw(rows.columns[UNTIL]), own_times
        table: Table = {**dict(zip(_TIMES, times, strict=True)), "n": raw(rows.columns[SIGN])}
        return {EVENTS: route.by_bucket(route.ids, table | {column_name(n): rows.columns[n] for n in self._columns})}

    def _net(self, merger: Merger) -> tuple[Ids, dict[str, pa.Array], Counts]:
        """The events' keys, columns and counts, without those that cancel each other out."""
        stack, key_ids = merger.stack(EVENTS), merger.key_ids(EVENTS)
        columns = {name: to_arrow(stack.numbers(name, np.int64)) for name in _TIMES}
        for name in map(column_name, self._columns):
            columns[name] = stack.values(name) if stack.parts else pa.nulls(0)
        if (n := stack.numbers("n", np.int64)).min(initial=1) > 0:
            return key_ids, columns, n
        equal = Groups.of(*map(code, [to_arrow(key_ids), *columns.values()]))
        net, rows = sums.add_up(n, equal.ids, equal.count), np.empty(equal.count, np.int32)
        rows[equal.ids] = np.arange(len(n))
        rows = rows[net != 0]
        return key_ids[rows], {name: take(column, rows) for name, column in columns.items()}, net[net != 0]

    def _lookback(self, merger: Merger, questions: Timeline) -> Lookback:
        key_ids, columns, n = self._net(merger)
        counting = np.repeat(np.arange(len(n), dtype=np.int32), np.maximum(n, 0))
        since, until, own_times = (raw(columns[name]) for name in _TIMES)
        timeline = Timeline.of(gather(key_ids, counting), merger.groups.count, gather(own_times, counting))
        order = gather(counting, timeline.order)
        rows = Rows(len(order), {name: take(columns[column_name(name)], order) for name in self._columns})
        rows.columns[TIME] = to_arrow(timeline.times)
        events = Arrivals(timeline.key_ids, merger.groups.count, rows, gather(since, order), gather(until, order))
        return IntervalLookback(events, questions, self._picked_columns)

    def cutoff(self, totals: Totals) -> int | None:
        return None if self._unbounded else super().cutoff(totals)

    def update(self, merger: Merger, totals: Totals) -> Payload:
        key_ids, columns, n = self._net(merger)
        timeline, cutoff = Timeline.of(key_ids, merger.groups.count, raw(columns.pop("time"))), self.cutoff(totals)
        table: Table = {name: decoded(take(column, timeline.order)) for name, column in columns.items()}
        old = None if cutoff is None else Old.of(cutoff, merger.groups.count, [])
        return old_events.set_apart(EVENTS, timeline, table | {"n": gather(n, timeline.order)}, old)
