"""Chooses among a key's events at one instant, whatever the order in which they came."""

from collections.abc import Sequence

import numpy as np

from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.arrays import take
from keyfold.engine.kernels.grouping import Coded, code
from keyfold.engine.kernels.kernel import Counts, Flags, Ids, kernel
from keyfold.engine.operators.history import EVENTS, History, Values
from keyfold.engine.operators.timeline import Timeline


def of_picked_rows(events: Values, history: History, columns: Sequence[str], skips_gaps: bool) -> Values:
    """Without the rows that lose a tie by these columns. With `skips_gaps`, only rows that have a value take part."""
    beaten_by = history.merger.once("ties", lambda: _greater_rows(history, columns))
    if not beaten_by.any():
        return events
    # Values that a summary stands for come after the events, and tie with none that is asked for.
    beaten_by = np.take(np.append(beaten_by, 0), events.timeline.order, mode="clip")
    if skips_gaps and len(beaten_by):
        instants, firsts = sliding.number_instants(events.timeline.key_ids, events.timeline.times)
        beaten_by -= np.minimum.reduceat(beaten_by, firsts)[instants]
    return events.take(np.flatnonzero(beaten_by == 0).astype(np.int32))


def ranks_of(column: Coded) -> Ids:
    """A missing value is the least."""
    return np.where(column.codes == column.vocabulary.missing, np.int32(-1), column.ranks())


def _ties(timeline: Timeline) -> tuple[Ids, Flags]:
    """The events that share their instant, and for each whether it does so with the one before it."""
    keys, times, is_tied = timeline.key_ids, timeline.times, np.zeros(len(timeline) + 1, bool)
    is_tied[1:-1] = (times[1:] == times[:-1]) & (keys[1:] == keys[:-1])
    tied = np.flatnonzero(is_tied[1:] | is_tied[:-1]).astype(np.int32)
    return tied, is_tied[tied]


def _greater_rows(history: History, columns: Sequence[str]) -> Counts:
    """For each event as it was given, how many at its instant go before it."""
    timeline = history.timeline_of(EVENTS)
    (tied, continues), greater = _ties(timeline), np.zeros(len(timeline), np.int64)
    if len(tied):
        rows, instants = history.events(columns), np.cumsum(~continues) - 1
        descending = [-ranks_of(code(take(rows.columns[name], tied))) for name in reversed(columns)]
        order = np.lexsort([*descending, instants])
        greater[timeline.order[tied[order]]] = np.arange(len(tied)) - np.flatnonzero(~continues)[instants]
    return greater


def greatest_at_instant(events: Values) -> Ids:
    """For each event, the greatest of those at its instant. Only ties are ranked."""
    (tied, continues), best = _ties(events.timeline), np.arange(len(events.n), dtype=np.int32)
    if len(tied):
        values = events.values[tied]
        values = code(values.decode()) if len(tied) < len(values.vocabulary) else values
        best[tied] = tied[_greatest_in_run(continues, values.ranks())]
    return best


@kernel
def _greatest_in_run(continues: Flags, ranks: Ids) -> Ids:
    best = np.arange(len(ranks), dtype=np.int32)
    for i in range(1, len(ranks)):
        if continues[i] and ranks[best[i - 1]] > ranks[i]:
            best[i] = best[i - 1]
    for i in range(len(ranks) - 1, 0, -1):
        if continues[i]:
            best[i - 1] = best[i]
    return best
