"""The operator for features that look back: events go out, and an answer comes back for each row that asks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.base import Aggregator
from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input import labelling
from keyfold.engine.input.rows import TIME, Key, Rows
from keyfold.engine.input.timing import FOREVER, Timing
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.operators import old_events
from keyfold.engine.operators.answers import onto_rows, reply
from keyfold.engine.operators.base import Operator, Question, Span, Use
from keyfold.engine.operators.history import (
    EVENTS,
    HALOS,
    LABELS,
    QUESTIONS,
    ROWS,
    History,
    column_name,
    field_name,
    timeline_name,
    values_table,
)
from keyfold.engine.operators.lookback import Lookback, SlidingLookback
from keyfold.engine.operators.old_events import OLD, SUMMARY, Old, state_columns
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.operators.replaced_labels import REPLACED, ReplacedLabels
from keyfold.engine.operators.timeline import Periods, States, Timeline
from keyfold.engine.shuffle.payload import Payload, Stack, Table, as_numbers, take_rows
from keyfold.engine.shuffle.routing import Route
from keyfold.io.arrays import to_arrow
from keyfold.io.types import decoded


@dataclass(frozen=True)
class ByTime(Operator):
    features: Sequence[PastFeature]

    @property
    def key(self) -> Key:
        return self.features[0].key

    @property
    def looks_back(self) -> bool:
        return True

    @property
    def can_spread(self) -> bool:
        return self.features[0].can_spread

    @property
    def label_tables(self) -> Sequence[str]:
        tables = (EVENTS, ROWS) if self.source.reads_labels else (LABELS, REPLACED)
        return [table + part for table in tables for part in ("", *HALOS)]

    @property
    def layout(self) -> list[object]:
        """Which events are set apart as old depends on how far the features look."""
        needs = {(f.window == FOREVER, f.lags, f.skips_gaps, f.values_of or "") for f in self.features}
        of_values = [f for f in self.features if f.values_of and (f.category or f.takes_first)]
        more = sorted({(values_table(str(f.values_of), f.category), f.takes_first) for f in of_values})
        return [*super().layout, sorted(needs), *([more] if more else [])]

    @property
    def _grain(self) -> int:
        return self.features[0].grain

    @property
    def _source_timing(self) -> Timing:
        return self.source.timing or self.features[0].timing

    @cached_property
    def aggregators(self) -> Sequence[Aggregator]:
        return list(dict.fromkeys(filter(None, (feature.merged for feature in self.features))))

    @cached_property
    def _aggregators(self) -> dict[str, list[Aggregator]]:
        """Those of events at a row's time, and those of events at the time when its label arrives."""
        return {name: [a for a in self.aggregators if timeline_name(a) == name] for name in (ROWS, LABELS)}

    @cached_property
    def _has_events(self) -> bool:
        return any(feature.aggregator not in self._aggregators[LABELS] for feature in self.features)

    @cached_property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(name for feature in self.features for name in feature.event_columns))

    @cached_property
    def _picked_columns(self) -> list[str]:
        """By name, so that the order of a job's entries changes no value."""
        return sorted({name for feature in self.features if feature.picks_a_row for name in feature.event_columns})

    @cached_property
    def _reach(self) -> int:
        """The longest window that has a start."""
        return max((feature.window for feature in self.features if feature.window != FOREVER), default=0)

    @cached_property
    def _periods(self) -> Periods:
        return Periods(self.skew.cuts, sorted({feature.window for feature in self.features}))

    @cached_property
    def _by_aggregator(self) -> list[tuple[str, PastFeature]]:
        """The features, with the names of their answers."""
        numbered = [(str(number), feature) for number, feature in enumerate(self.features)]
        return sorted(numbered, key=lambda pair: pair[1].merged.name if pair[1].merged else "")

    def _question_table(self, use: Use) -> str:
        return EVENTS if use.feeds and self._has_events else QUESTIONS

    def _events(self, route: Route, times: Counts) -> tuple[Ids | None, Ids, Counts]:
        """Each event's entry and time. With a coarse grain many rows share one, and the first array says which."""
        if self._grain == 1:
            return None, self._periods.entries(route, times), times
        timeline = Timeline.of(route.ids, route.count, times // self._grain * self._grain)
        return timeline.instant_ids, timeline.instants.key_ids, timeline.instants.times

    def send(self, rows: Rows, use: Use, route: Route) -> Payload:
        payload: Payload = {}
        if use is not Use.FEED and self._question_table(use) == QUESTIONS:
            _, entries, times = self._events(route, self.features[0].timing.times(rows))
            payload[QUESTIONS] = route.by_bucket(entries, {"time": times})
        if use.feeds and self._has_events:
            _, entries, times = self._events(route, self._source_timing.times(rows))
            columns = {column_name(name): rows.columns[name] for name in self._columns}
            payload[EVENTS] = route.by_bucket(entries, {"time": times, **columns})
            if self._has_halo(route):
                timed = {name: rows.columns[name] for name in self._columns} | {TIME: to_arrow(times)}
                hot = Rows(rows.count, timed).filter(is_hot := gather(route.hot_key, entries) >= 0)
                states = self._states(ROWS, hot, None, hot.count)
                payload |= self._halos(ROWS, route, entries[is_hot], times[is_hot], states)
        if use.feeds and self._aggregators[LABELS] and rows.labelling:
            arrivals = self._source_timing.label_arrivals(rows)
            ids, entries, times = self._events(route, np.where(arrivals == FOREVER, 0, arrivals))
            states = self._states(LABELS, rows, ids, len(times))
            filled = np.flatnonzero(np.any([state["n"] for state in states.values()], axis=0)).astype(np.int32)
            table: Table = {"time": times, **state_columns(states)}
            table = {name: take_rows(column, filled) for name, column in table.items()}
            payload[LABELS] = route.by_bucket(gather(entries, filled), table)
            if self._has_halo(route):
                payload |= self._halos(LABELS, route, entries, times, states)
            if labelling.REPLACED in rows.columns:
                payload |= self._replaced_labels(rows, route)
        return payload

    def _replaced_labels(self, rows: Rows, route: Route) -> Payload:
        versions, successors = rows.labelling.replaced_labels(rows)
        arrivals = map(self._source_timing.label_arrivals, (versions, successors))
        since, until = (times // self._grain * self._grain for times in arrivals)
        entries = self._periods.entries(replace(route, ids=gather(route.ids, versions.places)), since)
        states = state_columns(self._states(LABELS, versions, None, versions.count))
        replaced = ReplacedLabels(entries, route.count, since, until, states).take(since < until)
        replaced = replaced.flattened() if self._grain > 1 else replaced
        payload = {REPLACED: route.by_bucket(replaced.key_ids, replaced.columns())}
        if self._has_halo(route):
            copies, entries = self._periods.crossing(route, replaced.key_ids, replaced.since, replaced.until)
            payload[REPLACED + HALOS[0]] = route.by_bucket(entries, replaced.take(copies).columns())
        return payload

    def _states(self, timeline: str, rows: Rows, ids: Ids | None, count: int) -> States:
        ids = np.arange(count, dtype=np.int32) if ids is None else ids
        return {aggregator: aggregator.of_rows(rows, ids, count) for aggregator in self._aggregators[timeline]}

    def _has_halo(self, route: Route) -> bool:
        return bool(len(route.hot_entries) and self.skew.cuts)

    def _halos(self, timeline: str, route: Route, entries: Ids, times: Counts, states: States) -> Payload:
        halos = zip(HALOS, self._periods.halo(route, entries, times, states), strict=True)
        return {
            timeline + name: route.by_entry(entries, {"time": times, **state_columns(states)})
            for name, (entries, times, states) in halos
        }

    def lookup(self, question: Question) -> Payload:
        merger, table, history = question.merger, self._question_table(question.use), History(question.merger)
        asked = question.payload[table]
        if merger.stack(table).is_single:
            questions = history.timeline_of(table)
        else:
            times = as_numbers(asked["time"]).astype(np.int64, copy=False)
            questions = Timeline.of(merger.key_ids_in(question.place, table), merger.groups.count, times)
        lookback = self._lookback(merger, questions)
        return {name: reply(asked, questions.places, feature.answer(lookback)) for name, feature in self._by_aggregator}

    def _lookback(self, merger: Merger, questions: Timeline) -> Lookback:
        return SlidingLookback(History(merger), questions, self._picked_columns)

    def attach(self, rows: Rows, use: Use, in_folds: bool, answers: Payload, route: Route) -> dict[str, pa.Array]:
        ids, entries, _ = self._events(route, self.features[0].timing.times(rows))
        places = route.arrange(entries)[1]
        places = places if ids is None else gather(places, ids)
        return {
            feature.name: feature.finish(onto_rows(answers[str(number)], places, len(entries)), rows)
            for number, feature in enumerate(self.features)
        }

    def cutoff(self, totals: Totals) -> int | None:
        if totals.times is None:
            return None
        first, last = totals.times
        # The margin lets a batch start a little before the segment's end, as when some of its rows came late.
        cutoff = last - self._reach - min(self._source_timing.ticks("1d"), (last - first) // 50)
        return cutoff if cutoff > first else None

    def span(self, asking: Sequence[Payload]) -> Span:
        parts = [payload[QUESTIONS] if QUESTIONS in payload else payload[EVENTS] for payload in asking]
        times = Stack(parts).numbers("time", np.int64)
        return int(times.min(initial=FOREVER)), int(times.max(initial=-FOREVER))

    def seen_from(self, table: str, rows: Table, span: Span) -> Table:
        """Questions that reach old events mostly need few of them. A replaced label's time is when it ended."""
        if not table.startswith(OLD) or table == OLD + REPLACED:
            return rows
        is_seen = (times := as_numbers(rows["time"])) <= np.int64(span[1])
        if (LABELS if table == OLD + LABELS else ROWS) not in self._summarised:
            is_seen &= times >= np.int64(span[0] - self._reach)
        seen = np.flatnonzero(is_seen).astype(np.int32)
        return rows if is_seen.all() else {name: take_rows(column, seen) for name, column in rows.items()}

    def reaches_old(self, cutoff: int | None, earliest: int) -> bool:
        """Whether a window of a question at that time starts among a segment's old events."""
        return cutoff is not None and earliest - self._reach < cutoff

    def reads(self, table: str, cutoff: int | None, earliest: int | None) -> str | None:
        is_summarised = cutoff is not None and earliest is not None and not self.reaches_old(cutoff, earliest)
        if table.startswith(OLD if is_summarised else SUMMARY):
            return None
        return table.removeprefix(OLD).removeprefix(SUMMARY)

    def update(self, merger: Merger, totals: Totals) -> Payload:
        history, cutoff, state = History(merger, has_halos=False), self.cutoff(totals), Payload()
        old = None if cutoff is None else self._old(history, cutoff)
        if merger.stack(EVENTS).parts:
            rows = history.events(self._columns)
            columns: Table = {column_name(name): decoded(rows.columns[name]) for name in self._columns}
            state |= old_events.set_apart(EVENTS, history.timeline_of(EVENTS), columns, old)
        for name in ROWS, LABELS:
            if parts := merger.stack(name).parts:
                timeline = history.timeline_of(name)
                ids, count = timeline.instant_ids, len(timeline.instants)
                states = {a: a.merge(Stack(parts, field_name(a, "")), ids, count) for a in self._aggregators[name]}
                state |= old_events.set_apart(name, timeline.instants, {**state_columns(states)}, old)
        if (stack := merger.stack(REPLACED)).parts:
            timeline = history.timeline_of(REPLACED)
            names = [field_name(a, field) for a in self._aggregators[LABELS] for field in a.fields]
            columns = {name: stack.numbers(name)[timeline.order] for name in names}
            columns["since"] = stack.numbers("since", np.int64)[timeline.order]
            state |= old_events.set_apart(REPLACED, timeline, columns, old)
        for name in map(values_table, self._columns):
            if (stack := merger.stack(name)).parts:
                timeline = history.timeline_of(name)
                columns = {"value": stack.coded("value")[timeline.order], "n": stack.numbers("n")[timeline.order]}
                state |= old_events.set_apart(name, timeline, columns, old)
        return state if old is None else state | self._summary(history, old)

    @cached_property
    def _unbounded(self) -> list[PastFeature]:
        return [feature for feature in self.features if feature.window == FOREVER]

    @cached_property
    def _summarised(self) -> list[str]:
        """The timelines that some feature looks back over without end."""
        return list(dict.fromkeys(timeline_name(f.aggregator) if f.aggregator else ROWS for f in self._unbounded))

    def _old(self, history: History, cutoff: int) -> Old:
        old = Old.of(cutoff, history.merger.groups.count, [*map(history.timeline, self._summarised)])
        for column in dict.fromkeys(name for f in self.features if f.skips_gaps for name in f.event_columns):
            old = old.sparing_latest(history.values(column).timeline)
        for of in dict.fromkeys((f.values_of, f.category) for f in self._unbounded if f.values_of and f.takes_first):
            old = old.sparing_earliest(history.values(*of).timeline)
        lags = max(feature.lags for feature in self.features)
        return old.without_last(lags, history.timeline(ROWS).instants) if lags else old

    def _summary(self, history: History, old: Old) -> Payload:
        summary = {
            SUMMARY + name: old_events.summarise_states(history, name, self._aggregators[name], old)
            for name in self._summarised
        }
        counted = (f for f in self._unbounded if not (f.lags or f.takes_first))
        for of in dict.fromkeys((f.values_of, f.category) for f in counted if f.values_of):
            summary[SUMMARY + values_table(*of)] = old_events.summarise_values(history.values(*of), old)
        return summary
