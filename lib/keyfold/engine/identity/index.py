"""The row index: each row's id and the hashes of its values, in a file for each split.

The high half of a row's hash comes from the columns that the features need, so a batch that lacks other columns can
still be compared. Labels have a short hash of their own.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import take
from keyfold.engine.kernels.kernel import Counts, Hashes, Ids
from keyfold.engine.sizing import MOST_ROWS
from keyfold.io.arrays import Array, present, raw, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import read_table, write_own
from keyfold.io.types import decoded, without_nan
from keyfold.store.catalog import Chunk, IndexColumns, IndexPart
from keyfold.store.row_set import RowSet

NEEDED_HALF, WHOLE = np.uint64(0xFFFFFFFF00000000), np.uint64(2**64 - 1)
NO_TIME = -(2**63)
KEPT = "kept "  # And the column's number.


def index_rows(columns: IndexColumns, values: Mapping[str, pa.Array], count: int, times: Counts | None) -> Columns:
    table = {"hash": to_arrow(hash_rows(columns, values, count))}
    table |= {f"{KEPT}{n}": decoded(values.get(name, pa.nulls(count))) for n, name in enumerate(columns.kept)}
    if columns.with_id and not columns.id:
        table["key"] = to_arrow(_hashed(columns.with_id, values, count))
    if not (columns.id and columns.id in values):
        return table
    table["id"] = ids = ids_of(columns, values, count)
    if kinds.is_string(ids.type) or kinds.is_binary(ids.type):  # A search then need not read the text.
        table["key"] = to_arrow(key_of(ids))
    if times is not None:
        table["time"] = to_arrow(times)
    if any(name in values for name in columns.labels):
        table["labels"] = to_arrow(hash_labels(columns, values, count))
    if columns.version and columns.version in values:
        table["version"] = without_nan(decoded(values[columns.version]))
    return table


def ids_of(columns: IndexColumns, values: Mapping[str, pa.Array], count: int) -> pa.Array:
    assert columns.id
    ids = without_nan(decoded(values[columns.id]))
    if not columns.has_hashed_id:
        return ids
    hashes = _hashed([columns.id, *columns.with_id], values, count)
    for name in columns.key:  # Unlike a row's hash, this tells an empty text from a missing one.
        hashes = hashing.combine(hashes, hashing.hash_values(values.get(name, pa.nulls(count))))
    return to_arrow(hashes, present(ids))


def kept_names(columns: IndexColumns) -> list[str]:
    return [f"{KEPT}{number}" for number in range(len(columns.kept))]


def kept_columns(columns: IndexColumns, table: Mapping[str, pa.Array]) -> Columns:
    """Of some of the index's rows, under their own names."""
    return {name: table[stored] for name, stored in zip(columns.kept, kept_names(columns), strict=True)}


def key_of(ids: pa.Array) -> Hashes:
    return hashing.seeded(0, hashing.hash_values(ids))


def hash_rows(columns: IndexColumns, values: Mapping[str, pa.Array], count: int) -> Hashes:
    hashes = _hashed(columns.needed, values, count)
    if columns.others:
        low_half = hashes.view(np.uint32)[::2]
        low_half += _hashed(columns.others, values, count).view(np.uint32)[::2]
    return hashes


def hash_labels(columns: IndexColumns, values: Mapping[str, pa.Array], count: int) -> Array:
    return _hashed(columns.labels, values, count).astype(np.int16)


def _hashed(names: Sequence[str], values: Mapping[str, pa.Array], count: int) -> Hashes:
    return hash_columns({name: values[name] for name in names if name in values}, count)


def microseconds_of(rows: Rows, timing: Timing | None) -> Counts | None:
    if not timing or timing.column not in rows.columns:
        return None
    ticks, known = timing.readable_ticks(rows)
    return np.where(known, timing.microseconds(ticks), NO_TIME)


def describe(
    columns: IndexColumns, rows: Rows, times: Counts | None, pieces: Sequence[range], places: Counts, file: str
) -> tuple[Columns, list[IndexPart]]:
    """The index of rows that come from `pieces` of chunks. `places` are theirs among all the pieces' rows."""
    table, offsets = index_rows(columns, rows.columns, rows.count, times), np.cumsum([0, *map(len, pieces)])
    bounds, parts = np.searchsorted(places, offsets).tolist(), []
    if rows.count < offsets[-1]:  # Otherwise a row's place in its piece is its place in the part.
        table["row"] = to_arrow(places - np.repeat(offsets[:-1], np.diff(bounds)))
    labels = None if "id" in table else _hashed(columns.labels, rows.columns, rows.count)
    for piece, offset, start, stop in zip(pieces, offsets, bounds, bounds[1:], strict=False):
        parts.append(part := IndexPart(file, start, stop - start, piece.start, len(piece)))
        if part.rows and times is not None and (first := int(times[start:stop].min())) != NO_TIME:
            part.span = first, int(times[start:stop].max())
        if part.rows and labels is None:
            part.ids, part.ids_ascend = _id_range(table["id"][start:stop])
        elif labels is not None:
            weights = hashing.seeded(0, (places[start:stop] + piece.start - offset).view(np.uint64))
            part.values_sum = int(raw(table["hash"])[start:stop] @ weights)
            part.labels_sum = int(labels[start:stop] @ weights)
    return table, parts


def _id_range(ids: pa.Array) -> tuple[Any, bool]:
    if kinds.is_floating(ids.type) and not ids.null_count and (raw(ids) == np.trunc(raw(ids))).all():
        ids = ids.cast(pa.int64()) if np.abs(raw(ids)).max() < 2**53 else ids
    if ids.null_count or not (kinds.is_integer(ids.type) or kinds.is_string(ids.type)):
        return None, False
    ascend = pc.less(ids[:-1], ids[1:]).false_count == 0
    ends = (ids[0], ids[-1]) if ascend else pc.min_max(ids).values()
    return tuple(end.as_py() for end in ends), ascend


@dataclass(frozen=True, eq=False)
class MemoryIndex:
    """A file of the index in memory. It is sorted when it is first searched, so a search costs what it asks for."""

    columns: Columns
    _sorted: dict[str, tuple[Hashes, Ids]] = field(default_factory=dict)
    _repeating: dict[tuple[str, np.uint64], int] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {"columns": self.columns, "_sorted": {}, "_repeating": {}}

    def sorted_by(self, name: str) -> tuple[Hashes, Ids]:
        """By "key" or by "hash": the words in order, and their places."""
        if name not in self._sorted:
            words = raw(self.columns[name]) if name in self.columns else key_of(self.columns["id"])
            order = np.argsort(words, kind="stable").astype(np.int32)
            self._sorted[name] = words[order], order
        return self._sorted[name]

    def repeating(self, mask: np.uint64, name: str = "hash") -> int:
        """How many rows equal another."""
        if (name, mask) not in self._repeating:
            is_as_next = np.diff(self.sorted_by(name)[0] & mask) == 0
            self._repeating[name, mask] = int((np.append(is_as_next, False) | np.append(False, is_as_next)).sum())
        return self._repeating[name, mask]

    def places_between(self, name: str, lows: Hashes, highs: Hashes) -> Ids:
        words, order = self.sorted_by(name)
        starts = words.searchsorted(lows)
        if not (sizes := words.searchsorted(highs, "right") - starts).any():
            return order[:0]
        return np.unique(order[np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())])


IndexFile = Location | MemoryIndex


def in_memory(role: str, called: str, table: Columns, part: IndexPart | None = None) -> Chunk:
    """A chunk of which there is only the index."""
    count = len(table["hash"])
    parts = [part or IndexPart("", 0, count, 0, count)]
    return Chunk(role, called, called, rows=count, index=parts, index_at=MemoryIndex(table))


def indexed(role: str, called: str, columns: IndexColumns, rows: Rows, times: Counts | None) -> Chunk:
    """Rows in memory as such a chunk."""
    table, [part] = describe(columns, rows, times, [range(rows.count)], np.arange(rows.count), "")
    return in_memory(role, called, table, part)


@dataclass(slots=True)  # Not frozen, which would triple the cost of making thousands.
class Slice:
    """One part of a chunk's index, as a task needs it."""

    index_at: IndexFile  # As the chunk's.
    part: IndexPart
    skipped: RowSet

    @classmethod
    def of(cls, chunk: Chunk, part: IndexPart) -> "Slice":
        return cls(chunk.index_at, part, chunk.skipped)

    @property
    def file(self) -> IndexFile:
        return self.index_at if isinstance(self.index_at, MemoryIndex) else self.index_at / self.part.file


def read_columns(file: IndexFile, names: Iterable[str] | None = None) -> Columns:
    """Those of the columns that the file has."""
    if isinstance(file, MemoryIndex):
        return file.columns if names is None else {name: file.columns[name] for name in names if name in file.columns}
    table = read_table(file, None if names is None else [*names])
    return {name: table[name].combine_chunks() for name in table.column_names}


def read_slices(slices: Sequence[Slice], names: Iterable[str] | None, places: Ids | None = None) -> dict[str, Any]:
    """The rows that count among slices of one file, or among its `places`, with their "slice", "row" and "place"."""
    stored = read_columns(slices[0].file, None if names is None else ["row", *names])
    chosen, numbers, rows = [], [], []
    for number, each in enumerate(slices):
        start, stop = each.part.start, each.part.start + each.part.rows
        if places is None:
            own = np.arange(start, stop, dtype=np.int32)
        else:
            own = places[slice(*places.searchsorted([start, stop]))]
        in_chunk = (raw(stored["row"])[own] if "row" in stored else own - start) + np.int64(each.part.first_row)
        counts = ~each.skipped.holds(in_chunk) if each.skipped else slice(None)
        chosen.append(own[counts])
        rows.append(in_chunk[counts])
        numbers.append(np.full(len(rows[-1]), number, np.int32))
    taken = np.concatenate(chosen)
    is_whole = len(slices) == 1 and all(len(column) == len(taken) for column in stored.values())
    columns = {name: column if is_whole else take(column, taken) for name, column in stored.items() if name != "row"}
    return columns | {"slice": np.concatenate(numbers), "row": np.concatenate(rows), "place": taken}


def by_file(chunks: Iterable[Chunk]) -> Iterator[tuple[list[Chunk], list[Slice]]]:
    """The parts that have rows, with their chunks. Those that follow each other in one file come together."""
    parts = ((chunk, part) for chunk in chunks for part in chunk.index if part.rows)
    for _, run in groupby(parts, lambda pair: (pair[0].index_at, pair[1].file)):
        pairs = [*run]
        yield [chunk for chunk, _ in pairs], [Slice.of(*pair) for pair in pairs]


def counted_rows(chunk: Chunk) -> RowSet:
    """Those of its indexed rows that are not skipped."""
    found = RowSet()
    for part in chunk.index:
        if part.rows == part.input_rows:
            found |= RowSet.of(~chunk.skipped.flags(part.first_row, part.rows), part.first_row)
        elif part.rows:
            found |= RowSet.at(read_slices([Slice.of(chunk, part)], ())["row"])
    return found


def copy_index(chunks: Sequence[Chunk], folder: Location, name: str, with_kept: bool = True) -> list[Chunk]:
    """The same chunks, with the rows that count indexed in as few files as will do. `name` has a place for a number."""
    parts: dict[Chunk, list[IndexPart]] = {chunk: [] for chunk in chunks}
    waiting, written = list[pa.Table](), 0

    def write() -> int:
        write_own(pa.concat_tables(waiting), folder / name.format(written))
        waiting.clear()
        return written + 1

    for owners, slices in by_file(chunks):
        read = read_slices(slices, None)
        counts, rows = np.bincount(read.pop("slice"), minlength=len(slices)), read.pop("row")
        read = {n: column for n, column in read.items() if n != "place" and (with_kept or not n.startswith(KEPT))}
        table = pa.table(read | {"row": to_arrow(rows - np.repeat([s.part.first_row for s in slices], counts))})
        if waiting and (waiting[0].schema != table.schema or sum(map(len, waiting)) + len(table) > MOST_ROWS):
            written = write()
        start = sum(map(len, waiting))
        for chunk, each, count in zip(owners, slices, counts.tolist(), strict=True):
            parts[chunk].append(replace(each.part, file=name.format(written), start=start, rows=count))
            start += count
        waiting.append(table)
    if waiting:
        write()
    return [replace(chunk, index=parts[chunk], index_at=folder) for chunk in chunks]
