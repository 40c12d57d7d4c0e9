"""The row index of one role in memory, for a few rows at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine.identity.index import (
    KEPT,
    NEEDED_HALF,
    WHOLE,
    MemoryIndex,
    by_file,
    hash_rows,
    ids_of,
    in_memory,
    key_of,
    read_slices,
)
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.identity.matching import RUN, ValueCounts
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.rows import Columns
from keyfold.engine.kernels.grouping import in_one_type
from keyfold.engine.kernels.kernel import Counts, Flags, Hashes
from keyfold.io.arrays import Array, raw
from keyfold.store.catalog import Chunk, IndexPart
from keyfold.store.row_set import RowSet

_SEARCHED = ("hash", "id", "key", "time", "labels")


@dataclass(frozen=True)
class Words:
    """Some rows as a column of the index has them, to be compared with it under a mask."""

    name: str
    values: Hashes
    mask: np.uint64 = WHOLE


@dataclass(frozen=True)
class ResidentIndex:
    """It never changes. Rows are added as levels, which are merged so that each is larger than the next.

    A row keeps its *place*, which is the number of rows that were there before it.
    """

    loaded: Sequence[Chunk] = ()  # They share one index.
    levels: Sequence[Chunk] = ()

    @classmethod
    def of(cls, chunks: Sequence[Chunk], kept: Sequence[str] = ()) -> "ResidentIndex":
        names, tables, start = [*_SEARCHED, *kept], [], 0
        parts: dict[Chunk, list[IndexPart]] = {chunk: [] for chunk in chunks}
        for owners, slices in by_file(chunks):
            tables.append(read := read_slices(slices, names))
            counts = np.bincount(read["slice"], minlength=len(slices)).tolist()
            for chunk, each, rows in zip(owners, slices, counts, strict=True):
                parts[chunk].append(replace(each.part, file="", start=start, rows=rows))
                start += rows
        index = MemoryIndex(_joined(tables)) if start else None
        held = (replace(c, index=parts[c], index_at=index, skipped=RowSet(), source=None) for c in chunks if index)
        return cls([*held])

    @property
    def chunks(self) -> list[Chunk]:
        return [*self.loaded, *self.levels]

    @cached_property
    def _indexes(self) -> list[MemoryIndex]:
        return [chunk.index_at for chunk in (*self.loaded[:1], *self.levels)]

    def with_rows(self, role: str, table: Columns) -> "ResidentIndex":
        tables = [*(level.index_at.columns for level in self.levels), table]
        while len(tables) > 1 and len(tables[-2]["hash"]) <= 2 * len(tables[-1]["hash"]):
            tables[-2:] = [_joined(tables[-2:])]
        return replace(self, levels=[*self.levels[: len(tables) - 1], in_memory(role, "the observed rows", tables[-1])])

    def columns(self) -> Columns:
        return _joined([index.columns for index in self._indexes]) if self._indexes else {}

    @cached_property
    def rows(self) -> int:
        return sum(len(index.columns["hash"]) for index in self._indexes)

    def places(self, marked: Marked) -> Counts:
        """Of the rows that are marked in its chunks."""
        found, start = [np.empty(0, np.int64)], 0
        for chunk, part in ((each, part) for each in self.chunks for part in each.index):
            if chunk in marked:
                found.append(start + np.flatnonzero(marked[chunk].flags(part.first_row, part.rows)))
            start += part.rows
        return np.concatenate(found)

    def counts(self, rows: Words) -> Counts:
        """How many of its rows equal each of these."""
        found = np.zeros(len(rows.values), np.int64)
        lows, highs = (
            (rows.values, rows.values) if rows.mask == WHOLE else (rows.values & rows.mask, rows.values | ~rows.mask)
        )
        for words, _ in (index.sorted_by(rows.name) for index in self._indexes):
            found += words.searchsorted(highs, "right") - words.searchsorted(lows)
        return found

    def loaded_counts(self, name: str) -> ValueCounts:
        """How often the loaded rows repeat."""
        if not self.loaded:
            return ValueCounts()
        index = self.loaded[0].index_at
        return ValueCounts(sampled=len(index.columns["hash"]), repeating=index.repeating(WHOLE, name))

    def has_only(self, keys: Hashes, labels: Array) -> Flags:
        """For each id's key, whether it has rows with that id, and all of them with that hash of the labels."""
        alike, others = np.zeros(len(keys), bool), np.zeros(len(keys), bool)
        for index in (index for index in self._indexes if "labels" in index.columns):
            words, order = index.sorted_by("key")
            first = np.minimum(words.searchsorted(keys), len(words) - 1)
            is_there, is_alike = words[first] == keys, raw(index.columns["labels"])[order[first]] == labels
            alike, others = alike | (is_there & is_alike), others | (is_there & ~is_alike)
        return alike & ~others

    def prepare(self, name: str) -> None:
        """Sorts it now, and not on the first search."""
        for index in self._indexes:
            index.sorted_by(name)

    def may_hold(self, known: KnownRows, values: Mapping[str, pa.Array], count: int) -> bool:
        """Most rows are plainly new, which one look at a sorted array shows."""
        if not (count and self._indexes):
            return False
        if known.columns.id:
            return self._has_any("key", keys := key_of(ids_of(known.columns, values, count)), keys)
        mask = NEEDED_HALF if known.lacks_others else WHOLE
        if count < RUN and not self._may_tell(count, mask, known.compared):
            return False
        hashes = hash_rows(known.columns, values, count)
        return self._has_any("hash", hashes & mask, hashes | ~mask)

    def _has_any(self, name: str, lows: Hashes, highs: Hashes) -> bool:
        return any(len(index.places_between(name, lows, highs)) for index in self._indexes)

    def _may_tell(self, count: int, mask: np.uint64, columns: int) -> bool:
        """Without ids: whether so few rows could be told from chance, were each equal to one of these."""
        counts = ValueCounts(count, count, self.rows, sum(index.repeating(mask) for index in self._indexes))
        may_be_a_copy = any(count == chunk.rows for chunk in self.loaded)
        return may_be_a_copy or counts.are_same_rows(columns)


def _joined(tables: Sequence[Columns]) -> Columns:
    """Of the columns that all have."""
    wanted = (name for name in tables[0] if name in (*_SEARCHED, "version") or name.startswith(KEPT))
    names = [name for name in wanted if all(name in table for table in tables)]
    return {name: pa.concat_arrays(in_one_type([table[name] for table in tables])) for name in names}
