"""Columns as the arrays that kernels take, with as few copies as can be."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types as kinds

from keyfold.engine.kernels.kernel import Counts, Flags, Floats, Ids, kernel
from keyfold.io.arrays import Array, present, raw, to_arrow

FLOAT32 = pa.float32()
_UNSIGNED = {width: np.dtype(f"u{width}") for width in (1, 2, 4, 8)}


def floats(column: pa.Array) -> Floats:
    """A column of numbers as float64, with NaN where it is missing. Durations and times of day are in seconds."""
    if kinds.is_duration(column.type) or kinds.is_time(column.type):
        values = raw(column) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return or_else(values, present(column), np.nan)
    if kinds.is_decimal(column.type) or kinds.is_boolean(column.type) or kinds.is_null(column.type):
        column = column.cast(pa.float64())
    return _with_nans(raw(column), present(column)) if column.null_count else raw(column).astype(np.float64, copy=False)


@kernel
def _with_nans(values: Array, known: Flags) -> Floats:
    result = np.empty(len(values))
    for i in range(len(values)):
        value = np.float64(values[i])
        result[i] = value if known[i] else np.nan
    return result


def integers(column: pa.Array, missing: int) -> Ids:
    values = raw(column).astype(np.int32, copy=False)
    return or_else(values, present(column), missing) if column.null_count else values


def float32_column(values: Array) -> pa.Array:
    return float_column(values, FLOAT32)


def float_column(values: Array, type_: pa.DataType) -> pa.Array:
    """A feature column, null where it is NaN."""
    values = as_floats(values, type_)
    validity, missing = _not_nan(values)
    buffers = [pa.py_buffer(validity) if missing else None, pa.py_buffer(values)]
    return pa.Array.from_buffers(type_, len(values), buffers, missing)


def as_floats(values: Array, type_: pa.DataType) -> Array:
    return as_float32(values) if type_ == FLOAT32 else np.ascontiguousarray(values, np.float64)


def as_float32(values: Array) -> Array:
    """A value too large for it becomes infinite, without NumPy's warning."""
    if values.ndim == 1 and values.dtype == np.float64:
        return _as_float32(values)
    if values.dtype == np.float32 and values.flags.c_contiguous:
        return values
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32) if values.ndim == 1 else values.astype(np.float32, copy=False)


@kernel
def _as_float32(values: Floats) -> Array:
    result = np.empty(len(values), np.float32)
    for i in range(len(values)):
        result[i] = values[i]
    return result


@kernel
def _not_nan(values: Array) -> tuple[Array, int]:
    """Arrow's bitmap of the values that are not NaN, and how many are."""
    bits, missing = np.empty((len(values) + 7) // 8, np.uint8), 0
    for byte in range(len(values) // 8):
        word = 0
        for bit in range(8):
            value = values[np.uint64(8 * byte + bit)]
            word |= (value == value) << bit
            missing += value != value
        bits[byte] = word
    if len(values) % 8:
        word = 0
        for bit in range(len(values) % 8):
            value = values[len(values) // 8 * 8 + bit]
            word |= (value == value) << bit
            missing += value != value
        bits[-1] = word
    return bits, missing


def take(column: pa.Array, rows: Ids) -> pa.Array:
    """As Arrow's own, which is several times slower where values are missing."""
    if kinds.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(take(column.indices, rows), column.dictionary, safe=False)
    if not kinds.is_primitive(column.type) or kinds.is_boolean(column.type) or kinds.is_null(column.type):
        return column.take(to_arrow(rows))
    known = gather(present(column), rows) if column.null_count else None
    return to_arrow(gather(raw(column), rows), known, column.type)


def narrowed(values: Array) -> Array:
    """The same numbers, exactly, in as few bytes as hold them."""
    if values.itemsize == 1 or len(values) < 64:
        return values
    if values.dtype == np.float64:
        are_whole, fit_float32 = _float_forms(values)
        if not are_whole:
            return as_float32(values) if fit_float32 else values
    elif values.dtype.kind != "i":
        return values
    low, high = int(values.min()), int(values.max())
    dtype = np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
    return values.astype(dtype) if dtype.itemsize < values.itemsize else values


@kernel
def _float_forms(values: Floats) -> tuple[bool, bool]:
    """Whether all are small whole numbers, and whether float32 holds them all. Bits are compared, for -0.0's sake."""
    bits = values.view(np.int64)
    are_whole = fit_float32 = True
    for start in range(0, len(values), 1024):  # In blocks, so that the inner loop has no exit and is vectorised.
        for i in range(np.uint64(start), np.uint64(min(start + 1024, len(values)))):
            value = values[i]
            are_whole &= (value == np.floor(value)) & (abs(value) < 2.0**31) & (bits[i] != -(2**63))
            fit_float32 &= (np.float32(value) == value) | (value != value)
        if not (are_whole or fit_float32):
            break
    return are_whole, fit_float32


def gather_ranges(content: Array, starts: Counts, sizes: Counts) -> Array:
    """Ranges of an array, end to end."""
    ends = sizes.cumsum()
    copy_ranges(content, starts, sizes, ends - sizes, out=(result := np.empty(ends[-1:].sum(), content.dtype)))
    return result


@kernel
def copy_ranges(content: Array, starts: Counts, sizes: Counts, places: Counts, out: Array) -> None:
    for i in range(len(starts)):
        start, place = np.uint64(starts[i]), np.uint64(places[i])
        for offset in range(np.uint64(sizes[i])):
            out[place + offset] = content[start + offset]


@kernel
def or_else(values: Array, known: Flags, otherwise: Any) -> Array:
    result = np.empty(len(values), values.dtype)
    for i in range(len(values)):
        value = values[i]
        result[i] = value if known[i] else otherwise
    return result


def gather(values: Array, places: Ids) -> Array:
    """`values[places]`, without NumPy's copy of the places to 64 bits. Types of one width share a compiled kernel."""
    if len(places) < 64 and len(values):  # Calling a kernel takes longer than so few.
        return values.take(places, mode="clip")
    return _gather(values.view(_UNSIGNED[values.itemsize]), places).view(values.dtype)


@kernel
def _gather(values: Array, places: Ids) -> Array:
    result = np.empty(len(places), values.dtype)
    for i in range(len(places)):
        result[i] = values[np.uint32(places[i])]
    return result
