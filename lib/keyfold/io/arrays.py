"""Between Arrow columns and NumPy or Python values, by way of their buffers.

Where pandas is installed, `pa.array`, `pa.scalar`, `to_numpy` and a Python value given to a compute function all import
it, which takes longer than a small job does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types as kinds

Array = NDArray[Any]
_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, "bhiqBHIQefd")}  # Integers and floats.


def raw(column: pa.Array) -> Array:
    """A view of a fixed-width column's values. What stands in a missing value's place is arbitrary."""
    dtype = _DTYPES.get((type_ := column.type).id) or np.dtype(f"i{type_.byte_width}")
    if not len(column):
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def present(column: pa.Array) -> NDArray[np.bool_]:
    """Which values are not null."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    return _bits(column, 0)


def is_true(column: pa.Array) -> NDArray[np.bool_]:
    return _bits(column, 1) & present(column) if len(column) else np.empty(0, bool)


def _bits(column: pa.Array, buffer: int) -> NDArray[np.bool_]:
    bits = np.frombuffer(column.buffers()[buffer], np.uint8)
    return np.unpackbits(bits, count=column.offset + len(column), bitorder="little")[column.offset :].view(bool)


def to_arrow(values: Array, known: NDArray[np.bool_] | None = None, type_: pa.DataType | None = None) -> pa.Array:
    """A column over the same memory, null where not `known`."""
    if values.dtype == bool:
        return to_arrow(values.view(np.uint8), known).cast(pa.bool_())
    buffers = [_validity(known), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(type_ or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def texts(values: Sequence[str | None]) -> pa.Array:
    encoded = [value.encode() if value else b"" for value in values]
    offsets = np.fromiter([0, *map(len, encoded)], np.int32).cumsum(dtype=np.int32)
    known = np.array([value is not None for value in values]) if None in values else None
    return text_column(b"".join(encoded), offsets, known, pa.string())


def text(value: str) -> pa.Scalar:
    return texts([value])[0]


def text_column(content: Array | bytes, bounds: Array, known: NDArray[np.bool_] | None, type_: pa.DataType) -> pa.Array:
    """The reverse of `text_bytes`."""
    return pa.Array.from_buffers(
        type_, len(bounds) - 1, [_validity(known), pa.py_buffer(bounds), pa.py_buffer(content)]
    )


def _validity(known: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))


def text_bytes(column: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes of a text column, and where each value starts in them, with one more for the end."""
    _, offsets, data = (column if kinds.is_string(column.type) else column.cast(pa.binary())).buffers()
    starts = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset) if len(column) else np.zeros(1, "i4")
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def only(column: pa.Array, keep: NDArray[np.bool_]) -> pa.Array:
    """The column with null in place of the values that are not to be kept."""
    return column if keep.all() else pc.if_else(to_arrow(keep), column, pa.nulls(1, column.type)[0])
