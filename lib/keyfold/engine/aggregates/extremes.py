"""The least and the greatest value of a column."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numba.extending import register_jitable

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.kernel import Ids, kernel
from keyfold.engine.kernels.sliding import Fields, State
from keyfold.engine.shuffle.payload import Stack
from keyfold.io.arrays import Array, present, raw


@dataclass(frozen=True)
class Extremes(Aggregator):
    """`n` values, with their `min` and `max`. Those of times are integers, so that they stay exact."""

    column: str
    as_integers: bool

    fields = ("n", "min", "max")

    @property
    def identity(self) -> tuple[str, ...]:
        return ("integer extremes" if self.as_integers else "extremes", self.column)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        column: pa.Array = rows.columns[self.column]
        values = raw(column).astype(np.int64) if self.as_integers else rows.floats(self.column)
        n = (present(column) & (values == values)).astype(values.dtype)
        return self._merged((n, values, values), ids, count)

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        dtype = np.int64 if self.as_integers else np.float64
        return self._merged(tuple(parts.numbers(name, dtype) for name in self.fields), ids, count)

    def _merged(self, fields: Fields, ids: Ids, count: int) -> Numbers:
        return self._counted(_merge((fields[0].dtype.type(0),) * len(fields), fields, ids, count))

    def for_sliding(self, numbers: Numbers) -> Array:
        return sliding.as_states(*(numbers[name] for name in self.fields), dtype=numbers["min"].dtype)

    def each_row(self, rows: Rows) -> Array:
        if self.as_integers:
            return super().each_row(rows)
        return sliding.single_states(rows.floats(self.column), (True, True))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        return _slide(sliding.empty_like(states), states, starts, stops)


@register_jitable(forceinline=True)
def _join(a: State, b: State) -> State:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    return a[0] + b[0], min(a[1], b[1]), max(a[2], b[2])


@kernel
def _merge(empty: State, fields: Fields, ids: Ids, size: int) -> Array:
    return sliding.merge(_join, empty, fields, ids, size)


@kernel
def _slide(empty: State, states: Array, starts: Ids, stops: Ids) -> Array:
    return sliding.slide(_join, empty, states, starts, stops)
