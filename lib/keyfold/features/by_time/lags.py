"""`previous`, `last_known` and `since`: a key's latest earlier rows, and its first.

Rows at the same instant never see each other, and count as one step back. Of several rows at one instant, a
key's lags all take the same: the greatest, by the columns that they read in order of name.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.by_key import LastKnownSpec, PreviousSpec, SinceSpec
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.arrays import take
from keyfold.engine.kernels.grouping import code
from keyfold.engine.kernels.kernel import Counts, Flags, Ids, kernel
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.by_time import PastFeature
from keyfold.engine.operators.history import EVENTS, ROWS, History, Lookback, Values
from keyfold.engine.operators.timeline import Timeline
from keyfold.engine.shuffle.payload import Table
from keyfold.features.resolver import LAGS_BY_COLUMN, Resolver
from keyfold.io.arrays import to_arrow
from keyfold.io.types import decoded, without_nan


@dataclass(frozen=True)
class EarlierValue(PastFeature):
    column: str
    result_type: pa.DataType
    lag: int | None  # None for the last value that is not missing.
    is_of_one_row: bool = False  # Or else each column has its own greatest value among rows that tie.

    @property
    def type(self) -> pa.DataType:
        return self.result_type

    @property
    def values_of(self) -> str:
        return self.column

    @property
    def lags(self) -> int:
        return self.lag or 1

    @property
    def skips_gaps(self) -> bool:
        return self.lag is None

    @property
    def picks_a_row(self) -> bool:
        return self.is_of_one_row

    @property
    def _fills(self) -> bool:
        """Whether the row's own value comes first."""
        return self.lag is None and not self.source.name

    @property
    def needs(self) -> Sequence[str]:
        return (*super().needs, *([self.column] if self._fills else []))

    def answer(self, lookback: Lookback) -> Table:
        events, asked = lookback.history.values(self.column), lookback.questions
        if len(lookback.picked_columns) > 1:
            events = self._of_picked_rows(events, lookback)
        keys, times = events.timeline.key_ids, events.timeline.times
        if self.lag is None:
            starts, stops = sliding.earlier_events(asked.key_ids, asked.times, keys, times)
        else:  # Just that instant, whose rows may have had no value.
            instant, exists = _instant_back(lookback, self.lag)
            after = np.where(exists, instant + 1, -FOREVER + 1)
            starts, stops = sliding.earlier_events(asked.key_ids, after, keys, times)
            starts = sliding.window_starts(after, starts, stops, times, 1)
        greatest = np.append(_greatest_at_instant(events), np.int32(-1))
        return {"value": events.values.pick(greatest[np.where(stops > starts, stops - 1, -1)]).for_answer(self.type)}

    def _of_picked_rows(self, events: Values, lookback: Lookback) -> Values:
        """Without the rows that lose a tie. For the last known value, only rows that have one take part."""
        history = lookback.history
        beaten_by = history.merger.once("ties", lambda: _greater_rows(history, lookback.picked_columns))
        if not beaten_by.any():
            return events
        # Values that a summary stands for come after the events, and tie with none that is asked for.
        beaten_by = np.take(np.append(beaten_by, 0), events.timeline.order, mode="clip")
        if self.skips_gaps and len(beaten_by):
            instants, firsts = sliding.number_instants(events.timeline.key_ids, events.timeline.times)
            beaten_by -= np.minimum.reduceat(beaten_by, firsts)[instants]
        return events.take(np.flatnonzero(beaten_by == 0).astype(np.int32))

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        value = answer["value"]
        if self._fills and not pa.types.is_null(self.type):
            return pc.coalesce(without_nan(decoded(rows.columns[self.column])).cast(self.type), value)
        return value


@dataclass(frozen=True)
class Since(PastFeature):
    """Seconds since an earlier row of the key, or missing. A key's first row is 0 seconds from itself."""

    lag: int | None  # None for the first.

    type = pa.float64()

    @property
    def lags(self) -> int:
        return self.lag or 1

    def answer(self, lookback: Lookback) -> Table:
        instant, exists = _instant_back(lookback, self.lag)
        seconds = (lookback.questions.times - instant + self.delay) / self.timing.ticks_per_second
        return {"value": np.where(exists, seconds, 0 if self.lag is None and not self.source.name else np.nan)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return to_arrow(answer["value"], ~np.isnan(answer["value"]))


def _instant_back(lookback: Lookback, lag: int | None) -> tuple[Counts, Flags]:
    """For each question, the time of its key's instant so many steps back, or of its first, and whether it has one."""
    instants = lookback.history.timeline(ROWS).instants
    starts, stops = lookback.ranges(instants, FOREVER)
    places = starts if lag is None else stops - lag
    exists = (places >= starts) & (places < stops)
    return np.append(instants.times, 0)[np.where(exists, places, -1)], exists


def _ties(timeline: Timeline) -> tuple[Ids, Flags]:
    """The events that share their instant, and for each whether it does so with the one before it."""
    keys, times, is_tied = timeline.key_ids, timeline.times, np.zeros(len(timeline) + 1, bool)
    is_tied[1:-1] = (times[1:] == times[:-1]) & (keys[1:] == keys[:-1])
    tied = np.flatnonzero(is_tied[1:] | is_tied[:-1]).astype(np.int32)
    return tied, is_tied[tied]


def _greater_rows(history: History, columns: Sequence[str]) -> Counts:
    """For each event as it was given, how many at its instant go before it. A missing value is the least."""
    timeline = history.timeline_of(EVENTS)
    (tied, continues), greater = _ties(timeline), np.zeros(len(timeline), np.int64)
    if len(tied):
        rows, instants = history.events(columns), np.cumsum(~continues) - 1
        coded = [code(take(rows.columns[name], tied)) for name in reversed(columns)]
        descending = [np.where(column.codes == column.vocabulary.missing, 1, -column.ranks()) for column in coded]
        order = np.lexsort([*descending, instants])
        greater[timeline.order[tied[order]]] = np.arange(len(tied)) - np.flatnonzero(~continues)[instants]
    return greater


def _greatest_at_instant(events: Values) -> Ids:
    """For each event, the greatest among it and those before it at the same instant. Only ties are ranked."""
    (tied, continues), best = _ties(events.timeline), np.arange(len(events.n), dtype=np.int32)
    if len(tied):
        values = events.values[tied]
        values = code(values.decode()) if len(tied) < len(values.vocabulary) else values
        best[tied] = tied[_greatest_so_far(continues, values.ranks())]
    return best


@kernel
def _greatest_so_far(continues: Flags, ranks: Ids) -> Ids:
    best = np.arange(len(ranks), dtype=np.int32)
    for i in range(1, len(ranks)):
        if continues[i] and ranks[best[i - 1]] > ranks[i]:
            best[i] = best[i - 1]
    return best


def _steps_back(lags: Sequence[int]) -> dict[str, int | None]:
    return {"previous" if lag == 1 else f"previous_{lag}": lag for lag in lags or [1]}


def _earlier_values(
    setting: str, spec: PreviousSpec | LastKnownSpec, lags: dict[str, int | None], resolver: Resolver
) -> Iterator[EarlierValue]:
    for table in resolver.tables_named(spec.tables):
        keys, timing = table.keys_named("by", spec.by), table.timing_for(setting)
        for column, (key_name, key), word in product(table.columns(setting, getattr(spec, setting)), keys, lags):
            if timing:
                name, type_ = f"{table.prefix}{column}_{word}_by_{key_name}", table.exact_type(column)
                how = column, type_, lags[word], LAGS_BY_COLUMN not in resolver.learned
                yield EarlierValue(name, key, timing, FOREVER, *how, source=table.source)


def expand_previous(spec: PreviousSpec, resolver: Resolver) -> Iterator[EarlierValue]:
    return _earlier_values("previous", spec, _steps_back(spec.lag), resolver)


def expand_last_known(spec: LastKnownSpec, resolver: Resolver) -> Iterator[EarlierValue]:
    return _earlier_values("last_known", spec, {"last_known": None}, resolver)


def expand_since(spec: SinceSpec, resolver: Resolver) -> Iterator[Since]:
    lags = {
        word: lag for of in spec.of for word, lag in (_steps_back(spec.lag) if of != "first" else {of: None}).items()
    }
    for table in resolver.tables_named(spec.tables):
        keys = table.keys_named("since", spec.since)
        if timing := table.timing_for("since"):
            for (name, key), word in product(keys, lags):
                yield Since(f"{table.prefix}{name}_since_{word}", key, timing, FOREVER, lags[word], source=table.source)
