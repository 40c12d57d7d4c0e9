"""The third moment of a column."""

from dataclasses import dataclass

import numpy as np
from numba.extending import register_jitable

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.kernel import Ids, kernel
from keyfold.engine.kernels.sliding import Fields, State
from keyfold.engine.shuffle.payload import Stack
from keyfold.io.arrays import Array


@dataclass(frozen=True)
class ThirdMoments(Aggregator):
    """As `Moments`, with the cubed deviations `m3`."""

    column: str

    fields = ("n", "anchor", "offset", "m2", "m3")

    @property
    def identity(self) -> tuple[str, ...]:
        return ("third moments", self.column)

    def each_row(self, rows: Rows) -> Array:
        return sliding.single_states(rows.floats(self.column), (True, False, False, False))

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        values, zeros = rows.floats(self.column), np.zeros(rows.count)
        return self._counted(_merge(((values == values).astype(np.float64), values, zeros, zeros, zeros), ids, count))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return self._counted(_merge(tuple(map(parts.numbers, self.fields)), ids, count))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        return _slide(states, starts, stops)


@register_jitable(forceinline=True)
def _join(a: State, b: State) -> State:
    """By the formulas of Chan and Pébay."""
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    n, apart, both = a[0] + b[0], b[1] - a[1], a[0] * b[0]
    step = (apart * both + (b[2] * a[0] - a[2] * b[0])) / (both * n)  # The gap between the two means, over `n`.
    squares = step * step * both * n
    cubes = squares * step * (a[0] - b[0]) + 3 * step * (a[0] * b[3] - b[0] * a[3])
    return n, a[1], a[2] + b[2] + b[0] * apart, a[3] + b[3] + squares, a[4] + b[4] + cubes


@kernel
def _merge(fields: Fields, ids: Ids, size: int) -> Array:
    return sliding.merge(_join, (0.0, 0.0, 0.0, 0.0, 0.0), fields, ids, size)


@kernel
def _slide(states: Array, starts: Ids, stops: Ids) -> Array:
    return sliding.slide(_join, (0.0, 0.0, 0.0, 0.0, 0.0), states, starts, stops)
