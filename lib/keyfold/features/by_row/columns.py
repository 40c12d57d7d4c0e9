"""What the row families share: many columns as a matrix, a name for them, and the way out as a column."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.arrays import FLOAT32, as_floats, floats
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array, to_arrow

BLOCK_CELLS = 2_000_000  # Small enough to be allocated without page faults.


def numbers(rows: Rows, name: str) -> Floats:
    """As `rows.floats`, but not kept: copies of hundreds of columns would double a task's memory."""
    return floats(rows.columns[name])


def blocks(rows: Rows, columns: Sequence[str]) -> Iterator[tuple[slice, Floats]]:
    """Runs of rows, each as a new matrix with a line for each column."""
    step = max(BLOCK_CELLS // len(columns), 1)
    for start in range(0, rows.count, step):
        block = np.empty((len(columns), min(step, rows.count - start)))
        for line, name in enumerate(columns):
            block[line] = floats(rows.columns[name].slice(start, step))
        yield slice(start, start + step), block


def finite_column(values: Array, type_: pa.DataType = FLOAT32) -> pa.Array:
    """Missing where it is NaN or beyond the type."""
    values = as_floats(values, type_)
    return to_arrow(values, np.isfinite(values))


def group_name(written: Sequence[str]) -> str:
    """From the list as the job file has it, so that a column which later joins a pattern renames nothing.

    >>> group_name(["ps_*_cat"]), group_name(["a", "b"]), group_name(["a", "b", "c", "d"]), group_name(["*"])
    ('ps_cat', 'a_b', 'a_to_d', 'all')
    """
    parts = [re.sub(r"_?[*?]+_?", "_", name).strip("_ ") or "all" for name in written]
    return "_".join(parts if len(parts) <= 3 else [parts[0], "to", parts[-1]])
