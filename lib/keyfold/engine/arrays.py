"""Columns as the arrays that kernels take, with as few copies as can be."""

import numpy as np
import pyarrow as pa
from pyarrow import types as kinds

from keyfold.engine.kernel import Flags, Floats, Ids, kernel
from keyfold.io.arrays import Array, present, raw, to_arrow


def floats(column: pa.Array) -> Floats:
    """A column of numbers as float64, with NaN where it is missing."""
    if kinds.is_decimal(column.type) or kinds.is_boolean(column.type) or kinds.is_null(column.type):
        column = column.cast(pa.float64())
    values = raw(column).astype(np.float64, copy=False)
    return _or_else(values, present(column), np.nan) if column.null_count else values


def integers(column: pa.Array, missing: int) -> Ids:
    values = raw(column).astype(np.int32, copy=False)
    return _or_else(values, present(column), missing) if column.null_count else values


def text_bytes(column: pa.Array) -> tuple[Array, Ids]:
    """A view of a text column's bytes, and where each value starts and the last one ends."""
    column = column.cast(pa.binary())
    _, offsets, content = column.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(column) + 1, column.offset * 4) if len(column) else np.zeros(1, "i4")
    return np.frombuffer(content or b"", np.uint8), bounds


def float32_column(values: Array) -> pa.Array:
    """A feature column, null where it is NaN."""
    values = as_float32(values)
    return to_arrow(values, values == values)


def as_float32(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


@kernel
def _or_else(values: Array, known: Flags, otherwise: float) -> Array:
    result = np.empty(len(values), values.dtype)
    for i in range(len(values)):
        value = values[i]
        result[i] = value if known[i] else otherwise
    return result


@kernel
def gather(values: Array, places: Ids) -> Array:
    """`values[places]`, without NumPy's copy of the places to 64 bits."""
    result = np.empty(len(places), values.dtype)
    for i in range(len(places)):
        result[i] = values[np.uint32(places[i])]
    return result
