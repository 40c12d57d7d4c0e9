"""Reads held rows from the row index, for them to feed again. No input file is opened."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.reading import scratch_source
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import Slice, by_file, kept_columns, kept_names, read_slices
from keyfold.engine.identity.search import Marked
from keyfold.engine.kernels.kernel import Ids
from keyfold.io.arrays import raw
from keyfold.io.location import Location
from keyfold.io.parquet import part_name, write_own
from keyfold.io.splits import ParquetSource
from keyfold.store.catalog import Chunk, IndexColumns, of_role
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
    return _extracted(tasks, final, columns, "train", context.within("relabelled"))


def held_rows(chunks: Sequence[Chunk], columns: IndexColumns, context: Context) -> list[ParquetSource]:
    """All that count."""
    files = []
    for role in OWN_ROLES:
        tasks = [[(each, RowSet()) for each in slices] for _, slices in by_file(of_role(role, chunks))]
        files += _extracted(tasks, None, columns, role, context.within(("held", role)))
    return files


_Tasks = Sequence[Sequence[tuple[Slice, RowSet]]]


def _extracted(
    tasks: _Tasks, times: tuple[int, int] | None, columns: IndexColumns, role: Role, context: Context
) -> list[ParquetSource]:
    task = _Extraction(tasks, times, columns, context.scratch)
    rows = sum(each.part.rows for wanted in tasks for each, _ in wanted)
    places = context.map(task, len(tasks), rows, "Reading the row index")
    return [scratch_source(place, role) for place in places if place]


@dataclass(frozen=True)
class _Extraction:
    """A task for each file of the index. It writes the rows as an input file would have them."""

    tasks: _Tasks
    times: tuple[int, int] | None  # Rows in this range are taken besides the marked ones. Without it, all are.
    columns: IndexColumns
    folder: Location

    def __call__(self, number: int) -> Location | None:
        slices, marks = zip(*self.tasks[number], strict=True)
        places = self._chosen(slices, marks, *self.times) if self.times else None
        if places is not None and not len(places):
            return None
        stored = read_slices(slices, ["id", *kept_names(self.columns)], places)
        ids = {self.columns.id: stored["id"]} if self.columns.id and "id" in stored else {}
        write_own(pa.table(ids | kept_columns(self.columns, stored)), file := self.folder / part_name(number))
        return file

    @staticmethod
    def _chosen(slices: Sequence[Slice], marks: Sequence[RowSet], first: int, last: int) -> Ids:
        found = read_slices(slices, ["time"])
        is_chosen = (first <= (times := raw(found["time"]))) & (times <= last)
        bounds = np.searchsorted(found["slice"], np.arange(len(slices) + 1))
        for rows, start, stop in zip(marks, bounds, bounds[1:], strict=False):
            is_chosen[start:stop] |= rows.holds(found["row"][start:stop])
        return found["place"][is_chosen]
