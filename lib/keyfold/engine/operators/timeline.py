"""A key's events in order of time, and how a hot key's are shared out over buckets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import invert
from keyfold.engine.kernels.kernel import Counts, Flags, Ids
from keyfold.engine.shuffle.payload import Partitioned, Stack
from keyfold.engine.shuffle.routing import Route

MOST_PERIODS = 64
States = Mapping[Aggregator, Numbers]


@dataclass(frozen=True)
class Timeline:
    """Some events in order of key and time. Ties come in any order, since no result depends on it."""

    order: Ids  # For each, its place among the events as they were given.
    key_ids: Ids
    times: Counts

    @classmethod
    def of(cls, key_ids: Ids, key_count: int, times: Counts) -> "Timeline":
        if 16 * np.count_nonzero(times[1:] < times[:-1]) <= len(times):  # Rows mostly come in order of time.
            is_sorted, *in_order = sliding.sort_events(key_ids, key_count, times)
            if is_sorted:
                return cls(*in_order)  # type: ignore[arg-type]
        by_time = np.argsort(times).astype(np.int32)
        _, order, key_ids, times = sliding.sort_events(gather(key_ids, by_time), key_count, gather(times, by_time))
        return cls(gather(by_time, order), key_ids, times)

    def __len__(self) -> int:
        return len(self.times)

    def take(self, places: Ids) -> "Timeline":
        return Timeline(gather(self.order, places), gather(self.key_ids, places), gather(self.times, places))

    def joined(self, other: "Timeline") -> "Timeline":
        """With more events. In its `order`, these count as given in their present order, and the others after them."""
        ours = self.key_ids, self.times
        return Timeline(*sliding.interleave(*ours, other.key_ids, other.times, other.order + np.int32(len(self))))

    def seeing(self, key_ids: Ids, key_count: int, since: Counts, until: Counts, window: int) -> tuple[Ids, Ids]:
        """Where these are questions: for some events, the interval of those whose window has each while it holds."""

        def first_after(times: Counts) -> Ids:
            in_order = Timeline.of(key_ids, key_count, np.minimum(times, FOREVER - 1) + 1)
            places = sliding.earlier_events(in_order.key_ids, in_order.times, self.key_ids, self.times)[1]
            return gather(places, in_order.places)

        in_window_until = until if window == FOREVER else np.minimum(since, FOREVER - window) + window
        return first_after(since), first_after(np.minimum(until, in_window_until))

    @cached_property
    def places(self) -> Ids:
        """For each event as it was given, its place here."""
        return invert(self.order)

    @cached_property
    def _numbered(self) -> tuple[Ids, Ids]:
        return sliding.number_instants(self.key_ids, self.times)

    @cached_property
    def instants(self) -> "Timeline":
        """The first of a key's events at each time."""
        return self.take(self._numbered[1])

    @property
    def instant_ids(self) -> Ids:
        """For each event as it was given, its place in `instants`."""
        return gather(self._numbered[0], self.places)


@dataclass(frozen=True)
class Periods:
    """Cuts a hot key's time into periods, each with a bucket of its own.

    A period's windows reach back into earlier ones, so its bucket also gets a halo of earlier events. Only where one
    of its windows can start are they needed one by one; elsewhere their sum will do. So a bucket gets about one
    period's worth of events for each window, however long the windows are.
    """

    cuts: Sequence[int]
    windows: Sequence[int]

    def entries(self, route: Route, times: Counts) -> Ids:
        """Each row's entry, where a hot key's rows go to the bucket of their period."""
        return route.spread(lambda rows: self._bucket(route, np.searchsorted(self.cuts, times[rows], side="right")))

    def _bucket(self, route: Route, periods: Counts | int) -> Counts:
        return np.asarray(periods) * route.buckets // (len(self.cuts) + 1)

    def crossing(self, route: Route, entries: Ids, starts: Counts, ends: Counts) -> tuple[Counts, Ids]:
        """A copy of each span of time for every later period that it reaches into: its place, and its entry there."""
        keys = gather(route.hot_key, entries)
        copies = [np.flatnonzero((keys >= 0) & (starts < cut) & (ends >= cut)) for cut in self.cuts]
        to = [route.hot_entries[keys[spans], self._bucket(route, period)] for period, spans in enumerate(copies, 1)]
        return np.concatenate(copies), np.concatenate(to)

    def halo(self, route: Route, entries: Ids, times: Counts, states: States) -> list[tuple[Ids, Counts, States]]:
        """What later periods need: single events, and sums of events. Each has entries in order, times and states."""
        hot = np.flatnonzero((keys := gather(route.hot_key, entries)) >= 0)
        keys, times = keys[hot], times[hot]

        # Between two neighbouring edges, a period needs all events one by one, or only their sum, or none.
        lengths = [window for window in self.windows if window != FOREVER]
        edges = np.unique([cut - length for cut in self.cuts for length in (0, *lengths)])
        spans = np.searchsorted(edges, times, side="right")
        by_span = Timeline.of(keys, len(route.hot_entries), spans)
        sums = by_span.instants
        sum_spans, sum_times = sums.times, np.append(edges - 1, 0)[sums.times]

        singly = {a: {name: values[hot] for name, values in numbers.items()} for a, numbers in states.items()}
        summed = {a: a.merge(Stack([Partitioned.whole(singly[a])]), by_span.instant_ids, len(sums)) for a in states}
        needs = [self._needs(period, edges, lengths) for period in range(1, len(self.cuts) + 1)]

        def copies(form: int, keys: Ids, spans: Counts, times: Counts, states: States) -> tuple[Ids, Counts, States]:
            is_filled = np.any([numbers["n"] > 0 for numbers in states.values()], axis=0)
            needed = [np.flatnonzero(forms[form][spans] & is_filled) for forms in needs]
            to = [route.hot_entries[keys[rows], self._bucket(route, period)] for period, rows in enumerate(needed, 1)]
            order = np.argsort(entries := np.concatenate(to), kind="stable")
            rows = np.concatenate(needed)[order]
            return entries[order], times[rows], {a: {n: v[rows] for n, v in states[a].items()} for a in states}

        return [copies(0, keys, spans, times, singly), copies(1, sums.key_ids, sum_spans, sum_times, summed)]

    def _needs(self, period: int, edges: Counts, lengths: Sequence[int]) -> tuple[Flags, Flags]:
        """The spans that a period needs singly, and those that it needs summed."""
        span_starts = np.append(-FOREVER, edges)
        start, end = self.cuts[period - 1], self.cuts[period] if period < len(self.cuts) else FOREVER
        singly, reached = np.zeros(len(span_starts), bool), np.full(len(span_starts), FOREVER in self.windows)
        for length in lengths:
            singly |= (span_starts >= start - length) & (span_starts < end - length)
            reached |= span_starts >= start - length
        earlier = span_starts < start
        return singly & earlier, reached & ~singly & earlier
