"""Sets a segment's old events apart, and summarises them, so that a later batch costs the same whatever the history.

No window of a later row starts before the cutoff. So of the events before it, such a row needs only what a summary
holds: each key's merged state and its distinct values. The instants that lags reach back to count as recent. So do all
the events of a key that has only a few, since their summary would be no smaller.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.aggregates.first_times import least
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import pair_up
from keyfold.engine.kernels.kernel import Counts, Flags, Ids, kernel
from keyfold.engine.operators.history import History, Values, field_name
from keyfold.engine.operators.timeline import Timeline
from keyfold.engine.shuffle.payload import KEY_ID, Partitioned, Payload, Table, take_rows
from keyfold.io.arrays import Array

OLD, SUMMARY = "old ", "summary of "
FEW_EVENTS = 6


@dataclass(frozen=True)
class Old:
    """Which events are old."""

    cutoffs: Counts  # By key.
    spared: Sequence[Counts] = ()  # Each has an instant for every key, which is recent though it lies before that.

    @classmethod
    def of(cls, cutoff: int, key_count: int, summarised: Sequence[Timeline]) -> "Old":
        """`summarised` are the timelines that need a summary."""
        counts = [_count_before(timeline.key_ids, key_count, timeline.times, cutoff) for timeline in summarised]
        has_many = np.max(counts, axis=0) > FEW_EVENTS if counts else np.ones(key_count, bool)
        return cls(np.where(has_many, cutoff, -FOREVER))

    def without_last(self, count: int, instants: Timeline) -> "Old":
        """Each key's last `count` old instants are recent too."""
        return replace(self, cutoffs=_last_before(instants.key_ids, instants.times, self.cutoffs, count))

    def sparing_latest(self, events: Timeline) -> "Old":
        """So is the instant of each key's latest old event among these."""
        return replace(self, spared=[*self.spared, _last_before(events.key_ids, events.times, self.cutoffs, 1)])

    def sparing_earliest(self, events: Timeline) -> "Old":
        """And that of each key's first."""
        return replace(self, spared=[*self.spared, least(events.times, events.key_ids, len(self.cutoffs))])

    def flags(self, timeline: Timeline) -> Flags:
        is_old = timeline.times < gather(self.cutoffs, timeline.key_ids)
        for instants in self.spared:
            is_old &= timeline.times != gather(instants, timeline.key_ids)
        return is_old

    def places(self, timeline: Timeline) -> Ids:
        return np.flatnonzero(self.flags(timeline)).astype(np.int32)


def set_apart(name: str, timeline: Timeline, columns: Table, old: Old | None) -> Payload:
    """A table in the timeline's order, as its recent and its old rows."""
    table: Table = {KEY_ID: timeline.key_ids, "time": timeline.times, **columns}
    if old is None or not (is_old := old.flags(timeline)).any():
        return {name: Partitioned.whole(table)}
    parts = {name: np.flatnonzero(~is_old).astype(np.int32), OLD + name: np.flatnonzero(is_old).astype(np.int32)}
    return {part: Partitioned.whole({n: take_rows(c, rows) for n, c in table.items()}) for part, rows in parts.items()}


def state_columns(states: Mapping[Aggregator, Numbers]) -> dict[str, Array]:
    return {field_name(a, name): values for a, numbers in states.items() for name, values in numbers.items()}


def summarise_states(history: History, name: str, aggregators: Sequence[Aggregator], old: Old) -> Partitioned:
    """For each key, one event at its first old time that stands for all its old ones."""
    timeline = history.timeline(name)
    ids, firsts = _number_summary(timeline.key_ids, old.flags(timeline))
    merged = {aggregator: history.states(aggregator, ids, len(firsts) + 1) for aggregator in aggregators}
    kept, columns = timeline.take(firsts), {name: values[1:] for name, values in state_columns(merged).items()}
    return Partitioned.whole({KEY_ID: kept.key_ids, "time": kept.times, **columns})


def summarise_values(events: Values, which: Old) -> Partitioned:
    """Each key's old values, each once at its latest time."""
    old = events.take(which.places(events.timeline))
    pairs = pair_up(old.timeline.key_ids, len(which.cutoffs), old.values)
    times = _latest(pairs.ids, len(pairs.key_ids), old.timeline.times)
    n = sums.add_up(old.n, pairs.ids, len(times))
    return Partitioned.whole({KEY_ID: pairs.key_ids, "time": times, "value": pairs.values, "n": n})


@kernel
def _count_before(key_ids: Ids, key_count: int, times: Counts, cutoff: int) -> Ids:
    counts = np.zeros(key_count, np.int32)
    for i, key_id in enumerate(key_ids):
        counts[np.uint32(key_id)] += times[i] < cutoff
    return counts


@kernel
def _last_before(key_ids: Ids, times: Counts, cutoffs: Counts, count: int) -> Counts:
    """For each key, the time of its event so many back from its cutoff. With fewer, a time before all."""
    found, passed = np.full(len(cutoffs), -FOREVER, np.int64), np.zeros(len(cutoffs), np.int32)
    for i in range(len(times) - 1, -1, -1):
        key_id = np.uint32(key_ids[i])
        if times[i] < cutoffs[key_id]:
            passed[key_id] += 1
            if passed[key_id] == count:
                found[key_id] = times[i]
    return found


@kernel
def _number_summary(key_ids: Ids, is_old: Flags) -> tuple[Ids, Ids]:
    """For each old event its row in the summary, from 1 on, and 0 for any other. Also each row's first event."""
    ids, firsts = np.empty(len(key_ids), np.int32), np.empty(len(key_ids) + 1, np.int32)
    count, last_key = 0, -1
    for i, key_id in enumerate(key_ids):
        firsts[count] = i
        count += is_old[i] & (key_id != last_key)
        ids[i], last_key = (count, key_id) if is_old[i] else (0, last_key)
    return ids, firsts[:count]


@kernel
def _latest(ids: Ids, size: int, times: Counts) -> Counts:
    latest = np.full(size, -(2**63), np.int64)
    for i, group in enumerate(ids):
        latest[group] = max(latest[group], times[i])
    return latest
