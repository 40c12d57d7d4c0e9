"""Between Arrow columns and NumPy arrays, with as few copies as can be."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types as kinds

from keyfold.engine.kernel import Flags, Floats, Ids, kernel

Array = NDArray[Any]


def raw(column: pa.Array) -> Array:
    """A view of a fixed-width column's values. What stands in a missing value's place is arbitrary."""
    kind = "f" if kinds.is_floating(column.type) else "u" if kinds.is_unsigned_integer(column.type) else "i"
    dtype = np.dtype(f"{kind}{column.type.byte_width}")
    if not len(column):
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def present(column: pa.Array) -> Flags:
    """Which values are not null."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    bits = np.frombuffer(column.buffers()[0], np.uint8)
    return np.unpackbits(bits, count=column.offset + len(column), bitorder="little")[column.offset :].view(bool)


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


def to_arrow(values: Array, known: Flags | None = None, type_: pa.DataType | None = None) -> pa.Array:
    """A column over the same memory, null where not `known`."""
    if values.dtype == bool:
        return to_arrow(values.view(np.uint8), known).cast(pa.bool_())
    validity = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(type_ or pa.from_numpy_dtype(values.dtype), len(values), buffers)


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
