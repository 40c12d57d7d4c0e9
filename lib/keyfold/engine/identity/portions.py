"""Chosen rows of indexed chunks, cut into tasks that read them from the inputs or from a build's published tables.

A chunk stands for its chosen rows: all others are skipped. A *portion* is such a chunk with one part of its index.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from keyfold.engine.identity.index import Slice, by_file, counted_rows, hash_rows, read_slices
from keyfold.engine.identity.indexing import split_number
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import SKIPPED, Columns, Rows
from keyfold.engine.input.timing import FOREVER, Timing
from keyfold.engine.kernels.kernel import Counts, Flags, Hashes, Ids
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import part_name, read_table
from keyfold.io.splits import Split
from keyfold.store.catalog import Chunk, IndexColumns, IndexPart
from keyfold.store.row_set import RowSet

Kind = TypeVar("Kind", bound=Hashable)


def only(chunk: Chunk, rows: RowSet) -> Chunk:
    return chunk.without(counted_rows(chunk) - rows)


def portions_of(chunks: Iterable[Chunk]) -> list[Chunk]:
    """Those that may have a chosen row."""
    portions = (replace(chunk, index=[part]) for chunk in chunks for part in chunk.index if part.rows)
    return [portion for portion in portions if extent(portion)]


def extent(portion: Chunk) -> range:
    """From its first row that is not skipped to its last."""
    [part] = portion.index
    if not portion.skipped:
        return range(part.first_row, part.first_row + part.input_rows)
    rows = part.first_row + np.flatnonzero(~portion.skipped.flags(part.first_row, part.input_rows))
    return range(rows[0], rows[-1] + 1) if len(rows) else range(0)


def ticks_of(part: IndexPart, timing: Timing | None) -> tuple[int, int]:
    """The earliest and the latest time that its rows may have. The index has whole microseconds."""
    if not (part.span and timing):
        return -FOREVER - 1, FOREVER
    each = timing.ticks_per_second // 10**6
    return part.span[0] * each, (part.span[1] + 1) * each - 1


def rows_of(portion: Chunk) -> Counts:
    """The numbers of its chosen rows within its file."""
    [part] = portion.index
    if part.rows < part.input_rows:
        return read_slices([Slice.of(portion, part)], ())["row"]
    return part.first_row + np.flatnonzero(~portion.skipped.flags(part.first_row, part.rows))


def runs_of(
    portions: Iterable[Chunk], most_rows: int, kind_of: Callable[[Chunk], Kind]
) -> Iterator[tuple[Kind, list[Chunk]]]:
    """Consecutive portions of one kind and role, as many as a task should have. No two are of one file."""
    run: list[Chunk] = []
    kind, rows = None, 0
    for portion in portions:
        own_kind, own_rows = kind_of(portion), len(extent(portion))
        is_alike = run and (kind, run[-1].role) == (own_kind, portion.role) and run[-1].path != portion.path
        if not (is_alike and rows + own_rows <= most_rows):
            yield from [(kind_of(run[0]), run)] if run else []
            run, kind, rows = [], own_kind, 0
        run.append(portion)
        rows += own_rows
    yield from [(kind_of(run[0]), run)] if run else []


@dataclass(frozen=True)
class ChosenRows:
    """What one task reads."""

    split: Split  # It has no pieces if the rows are read from a published table.
    portions: Sequence[Chunk]
    index_columns: IndexColumns | None  # Those that its index was made of, if it has one.
    origin: RowReader | Location  # The reader of the inputs, or the table's folder.

    @property
    def most_rows(self) -> int:
        return sum(len(extent(portion)) for portion in self.portions)

    def count(self) -> int:
        return sum(len(rows_of(portion)) if portion.skipped else portion.index[0].rows for portion in self.portions)

    def read(self, names: Collection[str]) -> Columns:
        """Those of the columns that there are. The inputs have no features."""
        if not isinstance(reader := self.origin, RowReader):
            return self.read_beside(reader, names)
        stored = Rows(self.split.rows, reader.read_stored(self.split, {*reader.with_sources(names), SKIPPED}))
        columns = reader.selection.apply(stored.without(SKIPPED), names).columns
        return {name: columns[name] for name in names if name in columns}

    def places(self) -> list[tuple[str, Ids]]:
        """In the files of the build whose index the portions have. It has their rows, file by file and in order."""
        found = ((slices[0].part, read_slices(slices, ())) for _, slices in by_file(self.portions))
        return [(part_name(split_number(part)), read["place"]) for part, read in found]

    def read_beside(self, folder: Location, names: Collection[str]) -> Columns:
        """From a folder whose files have a row for each of that build's."""
        return read_places(folder, self.places(), names)

    def hashes(self, columns: IndexColumns, count: int) -> Hashes:
        """Of the rows' values, as an index of these columns has them."""
        if self.index_columns != columns:
            return hash_rows(columns, self.read([*columns.needed, *columns.others]), count)
        return np.concatenate([raw(read_slices(slices, ["hash"])["hash"]) for _, slices in by_file(self.portions)])

    def by_portion(self, flags: Flags) -> list[RowSet]:
        """The rows that are flagged, by their numbers within each portion's file."""
        rows = [*map(rows_of, self.portions)]
        cut = np.split(flags, np.cumsum([*map(len, rows)])[:-1])
        return [RowSet.at(numbers[is_flagged]) for numbers, is_flagged in zip(rows, cut, strict=True)]


def read_places(folder: Location, places: Iterable[tuple[str, Ids]], names: Collection[str]) -> Columns:
    table = pa.concat_tables([_taken(read_table(folder / name, [*dict.fromkeys(names)]), at) for name, at in places])
    return {name: table[name].combine_chunks() for name in table.column_names}


def _taken(table: pa.Table, places: Ids) -> pa.Table:
    is_a_stretch = len(places) and places[-1] - places[0] == len(places) - 1
    return table.slice(places[0], len(places)) if is_a_stretch else table.take(to_arrow(places))
