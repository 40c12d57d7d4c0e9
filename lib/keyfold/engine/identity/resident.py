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
    in_memory,
    key_of,
    read_slices,
)
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.identity.matching import RUN, ValueCounts
from keyfold.engine.input.rows import Columns
from keyfold.engine.kernels.grouping import in_one_type
from keyfold.engine.kernels.kernel import Flags, Hashes
from keyfold.store.catalog import Chunk, IndexPart
from keyfold.store.row_set import RowSet

_SEARCHED = ("hash", "id", "key", "time")


@dataclass(frozen=True)
class ResidentIndex:
    """It never changes. Rows are added as levels, which are merged so that each is larger than the next."""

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

    def holds(self, hashes: Hashes) -> Flags:
        found = np.zeros(len(hashes), bool)
        for words, _ in (index.sorted_by("hash") for index in self._indexes):
            found |= words.searchsorted(hashes) < words.searchsorted(hashes, "right")
        return found

    def may_hold(self, known: KnownRows, values: Mapping[str, pa.Array], count: int) -> bool:
        """Most rows are plainly new, which one look at a sorted array shows."""
        if not (count and self._indexes):
            return False
        if known.columns.id:
            return self._has_any("key", keys := key_of(values[known.columns.id]), keys)
        mask = NEEDED_HALF if known.lacks_others else WHOLE
        if count < RUN and not self._may_tell(count, mask, known.compared):
            return False
        hashes = hash_rows(known.columns, values, count)
        return self._has_any("hash", hashes & mask, hashes | ~mask)

    def _has_any(self, name: str, lows: Hashes, highs: Hashes) -> bool:
        return any(len(index.places_between(name, lows, highs)) for index in self._indexes)

    def _may_tell(self, count: int, mask: np.uint64, columns: int) -> bool:
        """Without ids: whether so few rows could be told from chance, were each equal to one of these."""
        rows = sum(len(index.columns["hash"]) for index in self._indexes)
        counts = ValueCounts(count, count, rows, sum(index.repeating(mask) for index in self._indexes))
        may_be_a_copy = any(count == chunk.rows for chunk in self.loaded)
        return may_be_a_copy or counts.are_same_rows(columns)


def _joined(tables: Sequence[Columns]) -> Columns:
    """Of the columns that all have."""
    wanted = (name for name in tables[0] if name in _SEARCHED or name.startswith(KEPT))
    names = [name for name in wanted if all(name in table for table in tables)]
    return {name: pa.concat_arrays(in_one_type([table[name] for table in tables])) for name in names}
