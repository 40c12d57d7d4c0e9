"""Which bucket hears about which key."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from keyfold.engine import hashing
from keyfold.engine.arrays import Array, gather, raw, to_arrow
from keyfold.engine.grouping import Coded, Groups, invert, sort_by
from keyfold.engine.kernel import Hashes, Ids
from keyfold.engine.messages import KEYS, Parcel, Part, cut
from keyfold.io.sources import changed_in_mid_run

MOST_HOT_KEYS = 16
CHECK = "check"


@dataclass(frozen=True)
class Route:
    """A split's distinct keys as entries, in order of bucket.

    Each key has one entry in its home bucket. A hot key has one more in every bucket, over which it is spread.
    """

    ids: Ids  # For each row, its key's home entry.
    keys: Sequence[Coded]
    hashes: Hashes
    bounds: Ids  # Where each bucket's entries start, and the last one's end.
    hot_homes: Ids
    hot_entries: Array  # By hot key and bucket.

    @classmethod
    def of(cls, groups: Groups, buckets: int, hot: Sequence[int]) -> "Route":
        hashes = groups.hashes()
        hot_groups = np.flatnonzero(np.isin(hashes, np.array(hot, np.uint64))) if hot else np.empty(0, int)
        extra_buckets = np.tile(np.arange(buckets, dtype=np.int32), len(hot_groups))
        order, bounds = sort_by(np.concatenate([hashing.deal(hashes, buckets), extra_buckets]), buckets)
        entries = invert(order)
        order[entries[groups.count :]] = np.repeat(hot_groups, buckets)
        return cls(
            ids=gather(entries, groups.ids),
            keys=[key[order] for key in groups.keys],
            hashes=gather(hashes, order),
            bounds=bounds,
            hot_homes=entries[hot_groups],
            hot_entries=entries[groups.count :].reshape(len(hot_groups), buckets),
        )

    @property
    def count(self) -> int:
        return len(self.hashes)

    @property
    def buckets(self) -> int:
        return len(self.bounds) - 1

    def tables(self) -> dict[str, list[Part]]:
        """What every parcel starts with, by bucket: its keys, and a digest of them for the answer to carry back."""
        keys = cut({str(number): key for number, key in enumerate(self.keys)}, self.bounds.tolist())
        return {KEYS: keys, CHECK: [{"digest": to_arrow(np.array([digest]))} for digest in self._digests()]}

    def check(self, answers: Sequence[Parcel]) -> None:
        """Answers to other keys would put features on the wrong rows."""
        if [raw(answer[CHECK]["digest"])[0] for answer in answers] != self._digests():
            raise changed_in_mid_run("An input file")

    def _digests(self) -> list[int]:
        return [zlib.crc32(self.hashes[start:stop].data) for start, stop in pairwise(self.bounds)]

    def cut_owned(self, owners: Ids, table: Mapping[str, Array | Coded]) -> list[Part]:
        """A table whose rows belong to entries, in order, by bucket. A row's `owner` is a key in the same parcel."""
        bounds = np.searchsorted(owners, self.bounds)
        return cut({"owner": owners - np.repeat(self.bounds[:-1], np.diff(bounds)), **table}, bounds.tolist())

    def spread(self, choose: Callable[[Array], Array]) -> Ids:
        """Each row's entry, where the rows of hot keys go to the buckets that `choose` gives for them."""
        if not len(self.hot_homes):
            return self.ids
        hot_key = np.full(self.count, -1, np.int32)
        hot_key[self.hot_homes] = np.arange(len(self.hot_homes))
        rows = np.flatnonzero((hot_key := gather(hot_key, self.ids)) >= 0)
        ids = self.ids.copy()
        ids[rows] = self.hot_entries[hot_key[rows], choose(rows)]
        return ids

    def by_value(self, values: Coded) -> Ids:
        """Spreads so that no value of a key is in two buckets."""
        return self.spread(
            lambda rows: hashing.deal(hashing.seeded(0, values.vocabulary.words), self.buckets)[values.codes[rows]]
        )

    def collect(self, answers: Array) -> Array:
        """Answers by entry, with each hot key's shares added up at its home."""
        answers[self.hot_homes] = answers[self.hot_entries].sum(axis=1)
        return answers


def hot_keys(samples: Sequence[Groups], buckets: int) -> list[int]:
    """The hashes of keys that, by these samples, would fill half a bucket or more on their own."""
    hashes, rows = np.unique(
        np.concatenate([gather(groups.hashes(), groups.ids) for groups in samples]), return_counts=True
    )
    top = np.argsort(-rows, kind="stable")[:MOST_HOT_KEYS]
    return sorted(hashes[top[rows[top] * buckets * 2 >= rows.sum()]].tolist())
