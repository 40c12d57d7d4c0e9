"""Keeps values apart that float32 would merge, such as 20240103 and 20240104, long ids and timestamps.

Such a column is mapped to a scale from 0 to about 1. The map is a straight line, but for a small extra step at each of
its knots, which are the column's distinct values or its quantiles. So a linear model sees what it would have seen, and
a tree can split between any two knots.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import types as kinds

from keyfold.engine.kernels.arrays import as_float32, floats
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array, present, raw

MOST_KNOTS = 1024  # Four times the bins that the boosters have.
_STEP = 2.0**-21  # Four units in float32's last place, at the top of the scale.
# The boosters take smaller values for 0, and larger ones for infinite.
_SMALLEST, _LARGEST = 1e-30, 1e37


def may_need_knots(type_: pa.DataType) -> bool:
    if kinds.is_integer(type_) or kinds.is_temporal(type_):
        return type_.byte_width >= 4 and not kinds.is_date32(type_)
    return kinds.is_float64(type_) or kinds.is_decimal(type_)


def exact_values(column: pa.Array) -> Array:
    """The values, in a type that holds them. What stands in a missing value's place is arbitrary."""
    if kinds.is_integer(column.type) or kinds.is_temporal(column.type):
        return raw(column)
    if kinds.is_decimal(column.type) and column.type.scale == 0:
        return np.array([int(value or 0) for value in column.to_pylist()], object)
    return floats(column)


def rough_values(column: pa.Array) -> Floats:
    """The values as floats, with NaN for missing. Times and durations are in ticks, as saved models expect."""
    return np.where(present(column), raw(column), np.nan) if kinds.is_temporal(column.type) else floats(column)


def _finite_values(column: pa.Array) -> Array:
    values = exact_values(column)
    return values[np.isfinite(values)] if values.dtype.kind == "f" else values[present(column)]


def knots_for(chunks: Sequence[pa.Array]) -> list[int | float] | None:
    """The knots for a column, or None if float32 serves as it is."""
    ordered = np.sort(np.concatenate([_finite_values(chunk) for chunk in chunks]))
    knots = ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered
    if len(knots) > MOST_KNOTS:
        knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, MOST_KNOTS).astype(int)])
    rough = knots.astype(np.float64)
    seen = as_float32(np.where(np.abs(rough) < _SMALLEST, 0, np.clip(rough, -_LARGEST, _LARGEST)))
    are_merged = seen[1:] == seen[:-1]
    if knots.dtype.kind == "f":  # 0.1 + 0.2 and 0.3 are meant to be one value.
        gaps = np.diff(rough / 2) * 2
        are_merged &= (gaps >= 1) | (gaps > 1e-14 * np.abs(rough[1:]))
    return knots.tolist() if are_merged.any() else None


class KnotScale:
    def __init__(self, knots: Sequence[int | float]) -> None:
        is_exact = max(-knots[0], knots[-1]) < 2**63 or isinstance(knots[0], float)
        self._knots = np.array(knots, None if is_exact else object)
        self._halves = self._knots.astype(np.float64) / 2  # The distance between two halves cannot overflow.
        span = self._halves[-1] - self._halves[0]
        self._places = (self._halves - self._halves[0]) / (span or 1) + np.arange(len(knots)) * _STEP
        gaps = np.diff(self._halves, append=self._halves[-1])
        self._gaps, self._rises = np.where(gaps > 0, gaps, np.inf), np.diff(self._places, append=self._places[-1])

    def places(self, values: Array, rough: Floats) -> Floats:
        """`rough` is `values` as floats, with NaN for missing. Finite values stop at the ends of the scale."""
        knots = self._knots
        if values.dtype == np.uint64 and knots.dtype == np.int64:  # NumPy would compare these as floats.
            values = np.minimum(values, np.uint64(2**63 - 1)).astype(np.int64)
        below = np.maximum(knots.searchsorted(values, "right") - 1, 0)
        beyond = np.minimum(np.maximum(rough / 2, self._halves[0]), self._halves[-1]) - self._halves[below]
        places = self._places[below] + self._rises[below] * (beyond / self._gaps[below])
        return places + np.where(np.isinf(rough), np.sign(rough) * _STEP, 0)

    def values(self, places: Array) -> Array:
        """The reverse of `places`, to the nearest knot."""
        return self._knots[np.searchsorted((self._places[1:] + self._places[:-1]) / 2, places)]
