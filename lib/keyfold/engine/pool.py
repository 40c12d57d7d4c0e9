"""Several senders' parcels about one key, joined up by the key's exact value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine import sums
from keyfold.engine.arrays import Array, gather, raw, to_arrow
from keyfold.engine.grouping import Groups, Pairs, pair_up
from keyfold.engine.kernel import Counts, Ids
from keyfold.engine.measures import Measure, Numbers, PairMeasure
from keyfold.engine.messages import KEYS, Parcel, Part, Stack


@dataclass(frozen=True)
class Summary:
    """One measure of all the keys in a bucket."""

    numbers: Numbers
    key_count: int
    pairs_if_any: Pairs | None = None

    @property
    def pairs(self) -> Pairs:
        """For a pair measure, the key and value of each row of `numbers`."""
        assert self.pairs_if_any is not None
        return self.pairs_if_any

    @cached_property
    def starts(self) -> Counts:
        """Where each key's pairs start, and the last one's end."""
        return np.append(0, np.cumsum(sums.count(self.pairs.owners, self.key_count)))

    def __getitem__(self, name: str) -> Array:
        return self.numbers[name]


class Pool:
    """It merges on demand, so that one measure at a time takes memory."""

    def __init__(self, parcels: Sequence[Parcel]) -> None:
        self._parcels = parcels
        keys = self.stack(KEYS)
        self.groups = Groups.of(*(keys.coded(name) for name in parcels[0][KEYS] if name != "hash"))

    def stack(self, table: str) -> Stack:
        return Stack([parcel.get(table, {}) for parcel in self._parcels])

    def bounds(self, table: str) -> list[int]:
        """Where each parcel's rows start among all rows of a table."""
        return np.cumsum([0, *self.stack(table).lengths]).tolist()

    def owners(self, table: str) -> Ids:
        """The key of each row in a table that has an `owner` column."""
        return np.concatenate(
            [
                gather(self.groups.ids[start:], raw(part["owner"]).astype(np.int32, copy=False))
                for start, part in zip(self.bounds(KEYS), self.stack(table).parts, strict=False)
                if part
            ]
            or [np.empty(0, np.int32)]
        )

    def summary(self, measure: Measure) -> Summary:
        parts = self.stack(measure.name)
        if not isinstance(measure, PairMeasure):
            return Summary(measure.merge(parts, self.groups.ids, self.groups.count), self.groups.count)
        pairs = pair_up(self.owners(measure.name), self.groups.count, parts.coded("value"))
        return Summary(measure.merge(parts, pairs.ids, len(pairs.owners)), self.groups.count, pairs)

    def keys_to_save(self) -> Part:
        """With their hashes, which a later batch scans to find its own keys."""
        return key_part([key.decode() for key in self.groups.keys]) | {"hash": to_arrow(self.groups.hashes())}


def key_part(columns: Sequence[pa.Array]) -> Part:
    return {str(number): column for number, column in enumerate(columns)}
