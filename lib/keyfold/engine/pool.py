"""What was sent and what was saved about one key, joined up by the key's exact value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keyfold.engine import sums
from keyfold.engine.arrays import gather
from keyfold.engine.grouping import Groups, Pairs, pair_up
from keyfold.engine.kernel import Counts, Ids
from keyfold.engine.measures import Measure, Numbers, PairMeasure
from keyfold.engine.parcels import KEYS, Parcel, Part, Stack, as_numbers, key_columns
from keyfold.engine.rows import Rows
from keyfold.io.arrays import Array

PLAIN_ROWS = "plain rows"  # Stands in for the tables of plain measures where each row is an entry.


@dataclass(frozen=True)
class Summary:
    """One measure of some keys."""

    numbers: Numbers
    key_count: int
    pairs_if_any: Pairs | None = None

    @classmethod
    def of(cls, measure: Measure, rows: Rows, keys: Ids, key_count: int) -> "Summary":
        if not isinstance(measure, PairMeasure):
            return cls(measure.added_by(rows, keys, key_count), key_count)
        pairs = measure.pairs(rows, keys, key_count)
        return cls(measure.added_by(rows, pairs.ids, len(pairs.owners)), key_count, pairs)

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

    def as_part(self) -> Part:
        pairs = self.pairs_if_any
        return Part.whole(({"owner": pairs.owners, "value": pairs.values} if pairs else {}) | self.numbers)


class Pool:
    """It merges on demand, so that one measure at a time takes memory."""

    def __init__(self, parcels: Sequence[Parcel]) -> None:
        self._parcels = parcels
        keys = self.stack(KEYS)
        self.groups = Groups.of(*(keys.coded(name) for name in parcels[0][KEYS].columns if name != "hash"))
        self._ids = np.split(self.groups.ids, np.cumsum([len(part) for part in keys.parts[:-1]], dtype=int))

    def stack(self, table: str) -> Stack:
        return Stack([parcel[table] for parcel in self._parcels if table in parcel])

    def owners(self, table: str) -> Ids:
        """The key of each row of a table."""
        owners = [
            _owners(parcel[table], parcel[KEYS], ids)
            for parcel, ids in zip(self._parcels, self._ids, strict=True)
            if table in parcel
        ]
        return owners[0] if len(owners) == 1 else np.concatenate(owners or [np.empty(0, np.int32)])

    @cached_property
    def _plain_rows(self) -> tuple[Rows, Ids] | None:
        part = self._parcels[0].get(PLAIN_ROWS)
        return None if part is None else (Rows(len(part), dict(part.columns)), self.owners(PLAIN_ROWS))

    def summary(self, measure: Measure) -> Summary:
        parts, owners, count = self.stack(measure.name), self.owners(measure.name), self.groups.count
        if measure.is_plain and self._plain_rows:
            own = Summary.of(measure, *self._plain_rows, count)
            if not parts.parts:
                return own
            parts = Stack([*parts.parts, own.as_part()])
            owners = np.append(owners, own.pairs.owners if own.pairs_if_any else np.arange(count, dtype=np.int32))
        if not isinstance(measure, PairMeasure):
            return Summary(measure.merge(parts, owners, count), count)
        pairs = pair_up(owners, count, parts.coded("value"))
        return Summary(measure.merge(parts, pairs.ids, len(pairs.owners)), count, pairs)

    def keys_to_save(self) -> Part:
        """With their hashes, which a later batch scans to find its own keys."""
        return Part.whole(key_columns(self.groups.keys) | {"hash": self.groups.hashes()})


def _owners(part: Part, keys: Part, ids: Ids) -> Ids:
    """A table has an `owner` column, or else in each run either a row for every key or none."""
    if "owner" in part.columns:
        owners = as_numbers(part["owner"]).astype(np.int32, copy=False)
        return gather(ids, owners + np.repeat(keys.bounds[:-1].astype(np.int32), part.lengths))
    return ids if len(part) == len(keys) else ids[np.repeat(part.lengths > 0, keys.lengths)]
