"""What a feature may ask of the events before each of some rows, and the answers for events that come in order.

Rows at the same instant never see each other, and count as one step back. Of several rows at one instant, a key's lags
all take the same: the greatest, by the columns that they read in order of name.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.aggregates.category import Category
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.grouping import Coded
from keyfold.engine.kernels.kernel import Counts, Flags, Ids, kernel
from keyfold.engine.operators import ties
from keyfold.engine.operators.history import ROWS, History, Values, timeline_name
from keyfold.engine.operators.timeline import Timeline


class Frame(NamedTuple):
    """Which of a key's earlier events count, as in SQL's frames by range and by groups."""

    window: int = FOREVER  # In ticks.
    last: int = 0  # If not 0, only so many of the window's latest instants.
    category: Category | None = None  # Among those, only its events.


class ValueRanges(NamedTuple):
    """For `order_statistics`: each question counts the entries of one range."""

    values: Coded
    n: Counts
    starts: Ids
    stops: Ids


class Lookback(ABC):
    """Each answer has a row for every question, in their order."""

    def __init__(self, questions: Timeline, picked_columns: Sequence[str]) -> None:
        """`picked_columns` decide which of several rows at one instant a lag takes."""
        self.questions, self.picked_columns = questions, picked_columns

    @abstractmethod
    def state(self, aggregator: Aggregator, frame: Frame) -> Numbers: ...

    @abstractmethod
    def values(self, column: str, frame: Frame) -> ValueRanges: ...

    @abstractmethod
    def instant(self, lag: int | None, frame: Frame) -> tuple[Counts, Flags]:
        """The time of the instant so many steps back, or of the first, and whether there is one."""

    @abstractmethod
    def lagged(self, column: str, lag: int | None, frame: Frame) -> Coded:
        """The value at the instant so many steps back, or else at the latest that has one."""

    @abstractmethod
    def first(self, column: str, frame: Frame) -> Coded:
        """The greatest value at the earliest instant that has one."""


class SlidingLookback(Lookback):
    """Each question sees a range of the events, which never moves back. So all the answers take linear time.

    It keeps one aggregator's states at a time, so features go by aggregator.
    """

    def __init__(self, history: History, questions: Timeline, picked_columns: Sequence[str]) -> None:
        super().__init__(questions, picked_columns)
        self._history = history
        self._ranges: dict[tuple[int, int, int], tuple[Ids, Ids]] = {}
        self._timelines: list[Timeline] = []  # Kept, so that no other takes the `id` of one.
        self._aggregator: Aggregator | None = None
        self._frames: dict[Frame, Numbers] = {}

    def _range_of(self, events: Timeline, window: int, last: int = 0) -> tuple[Ids, Ids]:
        """For each question, where its frame starts and stops among some events."""
        asked = self.questions
        if (which := (id(events), window, last)) in self._ranges:
            return self._ranges[which]
        self._timelines.append(events)
        if last:
            starts, stops = self._range_of(events, window)
            instant, exists = self.instant(last, Frame())
            starts = sliding.window_starts(np.where(exists, instant, -FOREVER), starts, stops, events.times, 0)
        elif window == FOREVER and events is asked:
            starts, stops = sliding.events_before_each(asked.key_ids, asked.times)
        elif window == FOREVER:
            starts, stops = sliding.earlier_events(asked.key_ids, asked.times, events.key_ids, events.times)
        else:
            starts, stops = self._range_of(events, FOREVER)
            starts = sliding.window_starts(asked.times, starts, stops, events.times, window)
        return self._ranges.setdefault(which, (starts, stops))

    def state(self, aggregator: Aggregator, frame: Frame) -> Numbers:
        aggregator, history = aggregator.within(frame.category), self._history
        if aggregator is not self._aggregator and aggregator != self._aggregator:
            self._aggregator, self._frames = aggregator, {}
            self._states, self._timeline = history.for_sliding(aggregator), history.timeline(timeline_name(aggregator))
        if frame not in self._frames:
            state = aggregator.over_ranges(self._states, *self._range_of(self._timeline, frame.window, frame.last))
            if replaced := history.replaced_labels(aggregator):
                seen = replaced.seen_by(self.questions, frame.window)
                state = {name: state[name] + more for name, more in seen.items()}
            self._frames[frame] = state
        return self._frames[frame]

    def values(self, column: str, frame: Frame) -> ValueRanges:
        events = self._history.values(column, frame.category)
        return ValueRanges(events.values, events.n, *self._range_of(events.timeline, frame.window, frame.last))

    def instant(self, lag: int | None, frame: Frame) -> tuple[Counts, Flags]:
        instants = self._history.timeline(ROWS).instants
        starts, stops = self._range_of(instants, frame.window)
        return _instant_at(instants.times, starts, stops, lag or 0)

    def lagged(self, column: str, lag: int | None, frame: Frame) -> Coded:
        events, asked = self._history.values(column), self.questions
        if len(self.picked_columns) > 1:
            events = ties.of_picked_rows(events, self._history, self.picked_columns, skips_gaps=lag is None)
        keys, times = events.timeline.key_ids, events.timeline.times
        if lag is None:
            starts, stops = self._range_of(events.timeline, frame.window)
            return _greatest_at(events, np.where(stops > starts, stops - 1, -1))
        # Just that instant, whose rows may have had no value. The window comes last, since a sweep cannot go back.
        instant, exists = self.instant(lag, Frame())
        until = np.where(exists, instant + 1, -FOREVER + 1)
        starts, stops = sliding.earlier_events(asked.key_ids, until, keys, times)
        has_value = stops > sliding.window_starts(until, starts, stops, times, 1)
        if frame.window != FOREVER:
            has_value &= instant >= asked.times - frame.window
        return _greatest_at(events, np.where(has_value, stops - 1, -1))

    def first(self, column: str, frame: Frame) -> Coded:
        events = self._history.values(column, frame.category)
        starts, stops = self._range_of(events.timeline, frame.window, frame.last)
        return _greatest_at(events, np.where(stops > starts, starts, -1))


def _greatest_at(events: Values, places: Ids) -> Coded:
    """The greatest value at the instant of each of these events, and missing for -1."""
    return events.values.pick(np.append(ties.greatest_at_instant(events), np.int32(-1))[places])


@kernel
def _instant_at(times: Counts, starts: Ids, stops: Ids, lag: int) -> tuple[Counts, Flags]:
    """So many from the end of each range, or with 0 at its start."""
    found, exists = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.bool_)
    for i, start in enumerate(starts):
        place = stops[i] - lag if lag else start
        if start <= place < stops[i]:
            found[i], exists[i] = times[np.uint32(place)], True
    return found, exists
