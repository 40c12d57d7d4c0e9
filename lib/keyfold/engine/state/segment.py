"""A segment: the state that some input files fed. It never changes; it is dropped, or merged with others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from keyfold.engine.aggregates.totals import TotalsBySource
from keyfold.engine.kernels import hashing, sums
from keyfold.engine.kernels.arrays import narrowed, take
from keyfold.engine.kernels.grouping import sort_by
from keyfold.engine.kernels.kernel import Counts, Hashes, Ids, kernel
from keyfold.engine.operators.base import Operator, Span
from keyfold.engine.shuffle.payload import KEY_ID, KEYS, Column, Partitioned, Payload, Table, as_arrow, as_numbers
from keyfold.io.parquet import Written


class OperatorFacts(BaseModel):
    hot: list[int] = []  # The hashes of keys that may have a share in every bucket.
    cutoff: int | None = None  # Events before this time are set apart as old.


class SegmentFacts(BaseModel):
    buckets: int
    totals: TotalsBySource
    operators: dict[str, OperatorFacts]  # Those that its rows fed.
    statistics: list[str] = []  # The global statistics of which it keeps its share.


class Bucket(ABC):
    """One operator's tables for some keys: those of one range of hashes, and a share of each hot key."""

    @abstractmethod
    def hashes(self) -> Hashes: ...

    @abstractmethod
    def tables(self) -> Iterable[str]: ...

    @abstractmethod
    def read(self, table: str, keys: Ids) -> Table:
        """A table's rows of the keys at these places."""

    def places_of(self, hashes: Hashes) -> Ids:
        """In order. A few false hits only add keys that nobody asks about."""
        return _places_of(hashes, self.hashes())


class Segment(ABC):
    @property
    @abstractmethod
    def facts(self) -> SegmentFacts: ...

    @abstractmethod
    def buckets(self, operator: Operator, number: int) -> Iterable[Bucket]:
        """Each is open until the next is asked for."""

    @abstractmethod
    def share_of(self, statistic: str) -> pa.Table: ...

    def load(self, operator: Operator, hashes: Hashes, span: Span) -> list[Payload]:
        """What is needed to answer these keys, at times within the `span`."""
        if (facts := self.facts.operators.get(operator.name)) is None:
            return []
        count = self.facts.buckets
        if count == 1 or np.isin(hashes, np.array(facts.hot, np.uint64)).any():
            return self._read(operator, range(count), lambda _, bucket: bucket.places_of(hashes), span)
        order, _, starts = sort_by(hashing.deal(hashes, count), count)

        def choose(number: int, bucket: Bucket) -> Ids:
            return bucket.places_of(hashes[order[starts[number] : starts[number + 1]]])

        return self._read(operator, np.flatnonzero(np.diff(starts)).tolist(), choose, span)

    def load_share(self, operator: Operator, share: int, shares: int) -> list[Payload]:
        """Everything, over all of `shares` calls. A hot key stays spread."""
        if (facts := self.facts.operators.get(operator.name)) is None:
            return []
        count, hot = self.facts.buckets, np.array(facts.hot, np.uint64)

        def choose(number: int, bucket: Bucket) -> Ids:
            hashes = bucket.hashes()
            homes = np.where(np.isin(hashes, hot), number * shares // count, hashing.deal(hashes, shares))
            return np.flatnonzero(homes == share).astype(np.int32)

        # Buckets are ranges of hashes, so only neighbours overlap.
        numbers = range(share * count // shares, min(count, -(-(share + 1) * count // shares)))
        return self._read(operator, numbers, choose, None)

    def _read(
        self, operator: Operator, numbers: Iterable[int], choose: Callable[[int, Bucket], Ids], span: Span | None
    ) -> list[Payload]:
        """A table's recent and old parts go by one name, so they come in a payload each. The older comes first."""
        cutoff, payloads = self.facts.operators[operator.name].cutoff, list[Payload]()
        for number in numbers:
            for bucket in self.buckets(operator, number):
                if not len(places := choose(number, bucket)):
                    continue
                older, newer = Payload(), {KEYS: Partitioned.whole(bucket.read(KEYS, places))}
                for table in bucket.tables():
                    if name := operator.reads(table, cutoff, span[0] if span else None):
                        rows = bucket.read(table, places)
                        if len(part := Partitioned.whole(operator.seen_from(table, rows, span) if span else rows)):
                            (newer if name == table else older)[name] = part
                payloads += [older | {KEYS: newer[KEYS]}, newer] if older else [newer]
        return payloads


class WritableSegment(Segment):
    @abstractmethod
    def save(self, operator: Operator, bucket: int, state: Payload) -> list[Written]: ...

    @abstractmethod
    def finish(self, facts: SegmentFacts, shares: Mapping[str, pa.Table], written: Sequence[Written]) -> None:
        """Adds what the driver knows, once every bucket is saved. `written` are the tasks' receipts."""


@dataclass(frozen=True)
class StoredTable:
    """A table as a segment holds it. Its rows are in order of key."""

    columns: Mapping[str, pa.Array]
    rows_by_key: Counts | None  # None if it has one row for each key.

    @classmethod
    def of(cls, part: Partitioned, key_count: int) -> "StoredTable":
        columns = {name: _narrowed(column) for name, column in part.columns.items() if name != KEY_ID}
        return cls(columns, sums.count(as_numbers(part[KEY_ID]), key_count) if KEY_ID in part.columns else None)

    @cached_property
    def starts(self) -> Counts | None:
        return None if self.rows_by_key is None else sums.running_total(self.rows_by_key)


def stored_tables(state: Payload) -> dict[str, StoredTable]:
    """A table without rows is left out."""
    keys = len(state[KEYS])
    return {name: StoredTable.of(part, keys) for name, part in state.items() if len(part) or name == KEYS}


def _narrowed(column: Column) -> pa.Array:
    """Keys and values keep their types. An aggregator's numbers are widened again when they are merged."""
    return as_arrow(narrowed(column) if isinstance(column, np.ndarray) else column)


def select(columns: Mapping[str, pa.Array], starts: Counts | None, keys: Ids) -> Table:
    """A stored table's rows of some keys. `starts` says where each key's rows start, unless each has one."""
    if starts is None:
        return {name: take(column, keys) for name, column in columns.items()}
    rows, key_ids = _rows_of_keys(starts, keys)
    return {KEY_ID: key_ids} | {name: take(column, rows) for name, column in columns.items()}


@kernel
def _rows_of_keys(starts: Counts, keys: Ids) -> tuple[Ids, Ids]:
    """The rows that belong to some keys, and each one's place among those keys."""
    count = 0
    for key in keys:
        count += starts[key + 1] - starts[key]
    rows, key_ids, count = np.empty(count, np.int32), np.empty(count, np.int32), 0
    for place, key in enumerate(keys):
        for row in range(starts[key], starts[key + 1]):
            rows[count], key_ids[count] = row, place
            count += 1
    return rows, key_ids


@kernel
def _places_of(wanted: Hashes, saved: Hashes) -> Ids:
    mask = 1 << 16
    while mask < 256 * len(wanted) and mask < 1 << 26:
        mask *= 2
    marked = np.zeros(mask, np.bool_)
    for hash_ in wanted:
        marked[hash_ & np.uint64(mask - 1)] = True
    places, count = np.empty(len(saved) + 1, np.int32), 0
    for place, hash_ in enumerate(saved):
        places[count] = place
        count += marked[hash_ & np.uint64(mask - 1)]
    return places[:count]
