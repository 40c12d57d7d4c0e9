"""Payloads about one key, from tasks and from the state, joined up by the key's exact value."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from keyfold.engine.aggregates.base import AggregateState, Aggregator, PairAggregator
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import Groups, pair_up
from keyfold.engine.kernels.kernel import Flags, Ids
from keyfold.engine.shuffle.payload import HASH, KEY_ID, KEYS, Partitioned, Payload, Stack, as_numbers, key_columns

PLAIN_ROWS = "plain rows"  # Stands in for the states of plain aggregators where each row is an entry.

Result = TypeVar("Result")


class Merger:
    """It merges on demand, and remembers what it has merged. Payloads are known by their places."""

    def __init__(self, payloads: Sequence[Payload]) -> None:
        self.payloads = payloads
        self._known: dict[Hashable, Any] = {}
        keys = self.stack(KEYS)
        self.groups = Groups.of(*(keys.coded(name) for name in payloads[0][KEYS].columns if name != HASH))
        self.ids = [self.groups.ids[a:b] for a, b in pairwise(accumulate(map(len, keys.parts), initial=0))]

    def once(self, what: Hashable, work_out: Callable[[], Result]) -> Result:
        if what not in self._known:
            self._known[what] = work_out()
        return self._known[what]

    def stack(self, table: str) -> Stack:
        return self.once((Stack, table), lambda: Stack([each[table] for each in self.payloads if table in each]))

    def key_ids(self, table: str) -> Ids:
        """The key of each row of a table, over all payloads."""
        ids = [self.key_ids_in(place, table) for place, payload in enumerate(self.payloads) if table in payload]
        return ids[0] if len(ids) == 1 else np.concatenate(ids or [np.empty(0, np.int32)])

    def key_ids_in(self, place: int, table: str) -> Ids:
        """A table names its rows' keys, or else has in each run either a row for every key or none."""
        part, keys, ids = self.payloads[place][table], self.payloads[place][KEYS], self.ids[place]
        if KEY_ID not in part.columns:
            return ids if len(part) == len(keys) else ids[np.repeat(part.lengths > 0, keys.lengths)]
        within_run = as_numbers(part[KEY_ID]).astype(np.int32, copy=False)
        if part.runs == 1:
            return gather(ids, within_run)
        return gather(ids, within_run + np.repeat(keys.bounds[:-1].astype(np.int32), part.lengths))

    def rows_of(self, place: int, table: str) -> slice:
        """Where one payload's rows stand among those of `stack(table)`."""
        start = sum(len(payload[table]) for payload in self.payloads[:place] if table in payload)
        return slice(start, start + len(self.payloads[place][table]))

    def has_keys(self, places: Sequence[int]) -> Flags:
        """For each key, whether one of these payloads has it."""
        found = np.zeros(self.groups.count, bool)
        for place in places:
            found[self.ids[place]] = True
        return found

    def state(self, aggregator: Aggregator) -> AggregateState:
        return self.once(aggregator, lambda: self._merge(aggregator))

    def _merge(self, aggregator: Aggregator) -> AggregateState:
        parts, key_ids, count = self.stack(aggregator.name), self.key_ids(aggregator.name), self.groups.count
        for place, payload in enumerate(self.payloads):
            if aggregator.is_plain and PLAIN_ROWS in payload:
                state = AggregateState.of(aggregator, *self._plain_rows(place), count)
                if not parts.parts and self.stack(PLAIN_ROWS).is_single:
                    return state
                parts = Stack([*parts.parts, state.as_table()])
                key_ids = np.append(
                    key_ids, state.pairs.key_ids if state.pairs_if_any else np.arange(count, dtype="i4")
                )
        if not isinstance(aggregator, PairAggregator):
            return AggregateState(aggregator.merge(parts, key_ids, count), count)
        pairs = pair_up(key_ids, count, parts.coded("value"))
        return AggregateState(aggregator.merge(parts, pairs.ids, len(pairs.key_ids)), count, pairs)

    def _plain_rows(self, place: int) -> tuple[Rows, Ids]:
        part = self.payloads[place][PLAIN_ROWS]
        return self.once(place, lambda: (Rows(len(part), dict(part.columns)), self.key_ids_in(place, PLAIN_ROWS)))

    def keys(self) -> Partitioned:
        """With their hashes, by which a later batch finds its own."""
        return Partitioned.whole(key_columns(self.groups.keys) | {HASH: self.groups.hashes()})
