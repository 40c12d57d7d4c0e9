"""Which of its fitted rows a transformer is given. `KnownRows` says whether a row is one, as it does for `score`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine.identity.index import in_memory, indexed
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.identity.matching import RUN, hash_runs
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.kernels.kernel import Counts, Flags, Hashes
from keyfold.io.arrays import raw, to_arrow
from keyfold.store.catalog import Chunk, IndexColumns

_FEWEST_DISTINCT = 10


class SortedHashes:
    def __init__(self, hashes: Hashes) -> None:
        self._order = np.argsort(hashes, kind="stable")
        self._sorted = hashes[self._order]

    def find(self, hashes: Hashes) -> Counts:
        """Each hash's place or -1. Copies take their places in turn."""
        order = np.argsort(hashes, kind="stable")
        asked, places = hashes[order], np.full(len(hashes), -1)
        start, stop = (np.searchsorted(self._sorted, asked, side) for side in ("left", "right"))
        turn, is_found = np.arange(len(asked)) - np.searchsorted(asked, asked), start < stop
        places[order[is_found]] = self._order[(start + turn % np.maximum(stop - start, 1))[is_found]]
        return places


@dataclass(frozen=True)
class FittedRows:
    columns: IndexColumns
    index: Columns  # In the rows' order. An id is there as its hash, so that it may come in any type.

    @classmethod
    def of(cls, columns: IndexColumns, rows: Rows, times: Counts | None = None) -> "FittedRows":
        return cls(columns, _indexed(columns, rows, times).index_at.columns)

    def places(self, rows: Rows, times: Counts | None = None) -> Counts:
        """For each row, the fitted row that it is, or -1 if it is new."""
        chunk = _indexed(self.columns, rows, times)
        words, places = raw(chunk.index_at.columns[self._telling]), np.full(rows.count, -1)
        if not self.columns.id and np.array_equal(words, raw(self.index["hash"])):
            return np.arange(rows.count)
        if ((found := self._sorted.find(words)) < 0).all() or self._are_all_distinct:
            return found
        if not (marked := self._known.training_rows(self._held, [chunk])):
            return places
        # Of several equal rows, the order of its neighbours tells which is meant.
        if not self.columns.id and rows.count >= RUN and self.is_repeated.any():
            starts = np.flatnonzero((found := self._runs.find(hash_runs(words))) >= 0)
            for offset in range(RUN):
                places[starts + offset] = found[starts] + offset
        places[places < 0] = self._sorted.find(words[places < 0])
        return np.where(marked[chunk].flags(0, rows.count), places, -1)

    @cached_property
    def is_repeated(self) -> Flags:
        """For each fitted row, whether `places` could take another for it."""
        _, copies, counts = np.unique(raw(self.index[self._telling]), return_inverse=True, return_counts=True)
        return counts[copies] > 1

    @cached_property
    def _are_all_distinct(self) -> bool:
        """Then one equal row among many new ones is taken for a fitted one too, which is the safe side."""
        has_values_only = not self.columns.id and len(self.columns.needed) > 1
        return has_values_only and len(self.is_repeated) >= _FEWEST_DISTINCT and self.is_repeated.sum() <= 2

    @property
    def _telling(self) -> str:
        return "id" if self.columns.id else "hash"

    @property
    def _known(self) -> KnownRows:
        return KnownRows(self.columns, pa.uint64())

    @cached_property
    def _held(self) -> list[Chunk]:
        return [in_memory("train", "X", self.index)]

    @cached_property
    def _sorted(self) -> SortedHashes:
        return SortedHashes(raw(self.index[self._telling]))

    @cached_property
    def _runs(self) -> SortedHashes:
        return SortedHashes(hash_runs(raw(self.index["hash"])))


def _indexed(columns: IndexColumns, rows: Rows, times: Counts | None) -> Chunk:
    ids = {columns.id: to_arrow(hash_columns({columns.id: rows.columns[columns.id]}, rows.count))} if columns.id else {}
    return indexed("test", "X", columns, Rows(rows.count, rows.columns | ids), times)
