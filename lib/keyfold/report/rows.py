"""Fetches the few rows that the report quotes."""

from collections.abc import Sequence

import pyarrow as pa

from keyfold.io.arrays import Array
from keyfold.io.parquet import read_batches
from keyfold.io.types import without_nan
from keyfold.report import wording
from keyfold.training.tables import PublishedTable


def rows_at(table: PublishedTable, names: Sequence[str], rows: Array) -> list[dict[str, object]]:
    """By their numbers, in the order given. It reads no file further than the last of them."""
    found: dict[int, dict[str, object]] = {}
    start = 0
    for location in table.files:
        stop = start + table.row_counts[location]
        if wanted := {int(row) for row in rows if start <= row < stop}:
            for batch in read_batches(location, names):
                for row in [row for row in wanted if row < start + len(batch)]:
                    found[row] = {name: _plain(batch[name].slice(row - start, 1)) for name in names}
                start += len(batch)
                if not (wanted := wanted - found.keys()):
                    break
        start = stop
    return [found[int(row)] for row in rows]


def _plain(one: pa.Array) -> object:
    return wording.times(one)[0] if pa.types.is_temporal(one.type) else without_nan(one)[0].as_py()
