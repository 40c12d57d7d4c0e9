"""A segment in memory, indexed so that a lookup costs what its own keys hold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.engine.kernels.kernel import Hashes, Ids, kernel
from keyfold.engine.operators.base import Operator
from keyfold.engine.shuffle.payload import HASH, KEYS, Payload, Table
from keyfold.engine.state.segment import Bucket, SegmentFacts, StoredTable, WritableSegment, select, stored_tables
from keyfold.io.arrays import raw
from keyfold.io.parquet import Written


@dataclass(frozen=True)
class MemoryBucket(Bucket):
    stored: Mapping[str, StoredTable]

    def hashes(self) -> Hashes:
        return raw(self.stored[KEYS].columns[HASH])

    @cached_property
    def _index(self) -> tuple[Hashes, Ids]:
        order = np.argsort(self.hashes()).astype(np.int32)
        return self.hashes()[order], order

    def places_of(self, hashes: Hashes) -> Ids:
        if len(hashes) > 1000:  # Then a scan is quicker.
            return super().places_of(hashes)
        return np.unique(_search(*self._index, hashes))

    def tables(self) -> Iterable[str]:
        return [table for table in self.stored if table != KEYS]

    def read(self, table: str, keys: Ids) -> Table:
        stored = self.stored[table]
        return select({name: column for name, column in stored.columns.items() if name != HASH}, stored.starts, keys)


@dataclass
class MemorySegment(WritableSegment):
    known: SegmentFacts = field(default_factory=lambda: SegmentFacts(buckets=1, totals={}, operators={}))
    by_operator: dict[tuple[str, int], MemoryBucket] = field(default_factory=dict)  # And by bucket.
    shares: dict[str, pa.Table] = field(default_factory=dict)

    @property
    def facts(self) -> SegmentFacts:
        return self.known

    def buckets(self, operator: Operator, number: int) -> Iterable[Bucket]:
        return [self.by_operator[operator.name, number]]

    def share_of(self, statistic: str) -> pa.Table:
        return self.shares[statistic]

    def save(self, operator: Operator, bucket: int, state: Payload) -> list[Written]:
        self.by_operator[operator.name, bucket] = MemoryBucket(stored_tables(state))
        return []

    def finish(self, facts: SegmentFacts, shares: Mapping[str, pa.Table], written: Sequence[Written]) -> None:
        self.known, self.shares = facts, dict(shares)

    def stored(self) -> dict[str, Any]:
        """With no class of keyfold's in it, so that any later release can unpickle it."""
        tables = {
            key: {name: (table.columns, table.rows_by_key) for name, table in bucket.stored.items()}
            for key, bucket in self.by_operator.items()
        }
        return {"facts": self.known.model_dump(), "tables": tables, "shares": self.shares}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "MemorySegment":
        buckets = {
            key: MemoryBucket({name: StoredTable(*table) for name, table in tables.items()})
            for key, tables in stored["tables"].items()
        }
        return cls(SegmentFacts.model_validate(stored["facts"]), buckets, stored["shares"])


@kernel
def _search(in_order: Hashes, places: Ids, wanted: Hashes) -> Ids:
    found = []
    for hash_ in wanted:
        low, high = 0, len(in_order)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if in_order[middle] < hash_ else (low, middle)
        while low < len(in_order) and in_order[low] == hash_:
            found.append(places[low])
            low += 1
    result = np.empty(len(found), np.int32)
    for i, place in enumerate(found):
        result[i] = place
    return result
