"""Which bucket hears about which key."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from keyfold.engine import hashing
from keyfold.engine.arrays import Array, gather, raw, to_arrow
from keyfold.engine.grouping import Coded, Groups, sort_by
from keyfold.engine.kernel import Hashes, Ids
from keyfold.engine.messages import KEYS, Parcel, Part, cut
from keyfold.io.sources import changed_in_mid_run

MOST_HOT_KEYS = 16
CHECK = "check"


@dataclass(frozen=True)
class Route:
    """A split's distinct keys as entries, in order of bucket.

    Each key has one entry in its home bucket. A hot key has one more in every bucket, over which its values are dealt.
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

    def spread(self, values: Coded) -> Ids:
        """Each row's entry, where a hot key's rows go to the bucket that their value chooses."""
        if not len(self.hot_homes):
            return self.ids
        hot_key = np.full(self.count, -1, np.int32)
        hot_key[self.hot_homes] = np.arange(len(self.hot_homes))
        rows = np.flatnonzero((hot_key := gather(hot_key, self.ids)) >= 0)
        bucket = hashing.deal(hashing.seeded(0, values.vocabulary.words), len(self.bounds) - 1)
        ids = self.ids.copy()
        ids[rows] = self.hot_entries[hot_key[rows], bucket[values.codes[rows]]]
        return ids

    def collect(self, answers: Array) -> Array:
        """Answers by entry, with each hot key's shares added up at its home."""
        answers[self.hot_homes] = answers[self.hot_entries].sum(axis=1)
        return answers


def invert(order: Ids) -> Ids:
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def hot_keys(samples: Sequence[Groups], buckets: int) -> list[int]:
    """The hashes of keys that, by these samples, would fill half a bucket or more on their own."""
    hashes, rows = np.unique(
        np.concatenate([gather(groups.hashes(), groups.ids) for groups in samples]), return_counts=True
    )
    top = np.argsort(-rows, kind="stable")[:MOST_HOT_KEYS]
    return sorted(hashes[top[rows[top] * buckets * 2 >= rows.sum()]].tolist())
