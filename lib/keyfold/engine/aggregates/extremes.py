"""The least and the greatest value of a column."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numba.extending import register_jitable

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.kernel import Counts, Ids, kernel
from keyfold.engine.kernels.sliding import State
from keyfold.engine.shuffle.payload import Stack
from keyfold.io.arrays import Array, present, raw


@dataclass(frozen=True)
class Extremes(Aggregator):
    """`n` values, with their `min` and `max`. Those of times are integers, so that they stay exact."""

    column: str
    as_integers: bool

    @property
    def identity(self) -> tuple[str, ...]:
        return ("integer extremes" if self.as_integers else "extremes", self.column)

    @property
    def fields(self) -> tuple[str, ...]:
        return ("n", "min", "max")

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        column: pa.Array = rows.columns[self.column]
        values = raw(column).astype(np.int64) if self.as_integers else rows.floats(self.column)
        n = (present(column) & (values == values)).astype(np.int64)
        return self._named(*_extremes(n, values, values, ids, count))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        n, low, high = self._stacked(parts, np.int64 if self.as_integers else np.float64)
        return self._named(*_extremes(n, low, high, ids, count))

    def for_sliding(self, numbers: Numbers) -> Array:
        return sliding.as_states(*(numbers[name] for name in self.fields), dtype=numbers["min"].dtype)

    def each_row(self, rows: Rows) -> Array:
        if self.as_integers:
            return super().each_row(rows)
        return sliding.single_states(rows.floats(self.column), (True, True))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        return _slide(sliding.empty_like(states), states, starts, stops)


@kernel
def _extremes(ns: Counts, lows: Array, highs: Array, ids: Ids, size: int) -> tuple[Counts, Array, Array]:
    n, low, high = np.zeros(size, np.int64), np.zeros(size, lows.dtype), np.zeros(size, highs.dtype)
    for i, group in enumerate(ids):
        if ns[i]:
            low[group] = min(low[group], lows[i]) if n[group] else lows[i]
            high[group] = max(high[group], highs[i]) if n[group] else highs[i]
            n[group] += ns[i]
    return n, low, high


@register_jitable(forceinline=True)
def _join(a: State, b: State) -> State:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    return a[0] + b[0], min(a[1], b[1]), max(a[2], b[2])


@kernel
def _slide(empty: State, states: Array, starts: Ids, stops: Ids) -> Array:
    return sliding.slide(_join, empty, states, starts, stops)
