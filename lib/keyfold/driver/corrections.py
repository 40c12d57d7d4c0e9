"""Finds the held rows whose labels change, and reads them from the row index, so that no input file is opened."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import KEPT, Slice, by_file, read_slices
from keyfold.engine.identity.search import Marked
from keyfold.io.arrays import raw
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.parquet import footer_of, part_name, write_own
from keyfold.io.sources import SourceFile
from keyfold.io.splits import ParquetSource
from keyfold.store.catalog import Chunk, IndexColumns
from keyfold.store.row_set import RowSet


def rows_to_relabel(
    chunks: Sequence[Chunk], reported: Marked, final: tuple[int, int], columns: IndexColumns, context: Context
) -> list[ParquetSource]:
    """Those with new reports, and those whose times lie in the range `final`, in microseconds and with both ends."""
    tasks = []
    for owners, slices in by_file(chunks):
        marks = [reported.get(chunk, RowSet()) for chunk in owners]
        may_be_final = [not s.part.span or (s.part.span[0] <= final[1] and final[0] <= s.part.span[1]) for s in slices]
        if wanted := [(s, rows) for s, rows, may in zip(slices, marks, may_be_final, strict=True) if rows or may]:
            tasks.append(wanted)
    task = _Extraction(tasks, final, columns, context.scratch / "relabelled")
    rows = sum(each.part.rows for wanted in tasks for each, _ in wanted)
    files = []
    for place in filter(None, context.map(task, len(tasks), rows, "Finding the rows with new labels")):
        file = SourceFile.of(place, place.name, place.info())
        file.table, file.is_frame = place.get() if isinstance(place, MemoryFolder) else None, True
        files.append(ParquetSource(file, file, "train", footer_of(file).row_groups, {}))
    return files


@dataclass(frozen=True)
class _Extraction:
    """A task for each file of the index. It writes the rows as an input file would have them."""

    tasks: Sequence[Sequence[tuple[Slice, RowSet]]]
    final: tuple[int, int]
    columns: IndexColumns
    folder: Location

    def __call__(self, number: int) -> Location | None:
        slices, marks = zip(*self.tasks[number], strict=True)
        names = {"id": str(self.columns.id)} | {f"{KEPT}{n}": name for n, name in enumerate(self.columns.kept)}
        found = read_slices(slices, ["time"])
        is_chosen = (self.final[0] <= (times := raw(found["time"]))) & (times <= self.final[1])
        bounds = np.searchsorted(found["slice"], np.arange(len(slices) + 1))
        for rows, start, stop in zip(marks, bounds, bounds[1:], strict=False):
            is_chosen[start:stop] |= rows.holds(found["row"][start:stop])
        if not is_chosen.any():
            return None
        stored, chosen = read_slices(slices, names, found["place"][is_chosen]), self.folder / part_name(number)
        write_own(pa.table({name: stored[column] for column, name in names.items() if column in stored}), chosen)
        return chosen
