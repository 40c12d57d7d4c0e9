"""Reads a published table, or as much of it as screening and the report can afford."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.io.arrays import Array, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import count_rows, read_batches
from keyfold.training.tables import PublishedTable

MOST_CELLS_READ = 20_000_000
MOST_ROWS_READ = 3_000_000
MOST_COLUMN_CHUNKS = 8_000  # Files times columns, since opening a chunk costs as much as many rows.
MOST_FILES = 64
BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class TableSample:
    columns: dict[str, pa.Array]
    rows: int
    of: int  # The table's rows.
    files: int | None = None  # If not every row had a chance: how many files gave their first rows.

    @property
    def is_whole(self) -> bool:
        return self.rows == self.of


def sample_of(table: PublishedTable, names: Sequence[str], most_rows: int) -> TableSample:
    """A repeatable random sample. From a table too large to pass through, it is of the first rows of several files."""
    names = list(dict.fromkeys(names))
    filled = [file for file, rows in table.row_counts.items() if rows]
    count = min(len(filled), MOST_FILES, max(2, MOST_COLUMN_CHUNKS // len(names)))
    files = [filled[place] for place in np.linspace(0, len(filled) - 1, count).round().astype(int)]
    within_reach = max(sum(table.row_counts[file] for file in files), 1)
    share_read = min(1, min(MOST_CELLS_READ / len(names), MOST_ROWS_READ) / within_reach)
    share_kept = min(1, most_rows / (within_reach * share_read))
    random = np.random.default_rng(0)
    batches = [
        batch if share_kept == 1 else batch.filter(to_arrow(random.random(len(batch)) < share_kept))
        for file in files
        for batch in _first_rows(file, names, share_read)
    ]
    rows = pa.Table.from_batches(batches) if batches else table.schema.empty_table()
    is_even = share_read == 1 and count == len(filled)
    return TableSample(
        {name: rows[name].combine_chunks() for name in names}, len(rows), table.rows, None if is_even else count
    )


def parts_at(table: PublishedTable, names: Sequence[str], rows: Array | None) -> Iterator[pa.Table]:
    """A file at a time, the rows at these places, which are in order. With None, all rows."""
    start = 0
    for part in table.parts(names):
        end = start + len(part)
        places = None if rows is None else rows[np.searchsorted(rows, start) : np.searchsorted(rows, end)] - start
        yield part if places is None or len(places) == len(part) else part.take(to_arrow(places))
        start = end


def _first_rows(location: Location, names: list[str], share: float) -> Iterator[pa.RecordBatch]:
    left = math.ceil(count_rows(location) * share)
    for batch in read_batches(location, names, min(left, BATCH_CELLS // len(names))):
        yield batch[:left]
        if (left := left - len(batch)) <= 0:
            return
