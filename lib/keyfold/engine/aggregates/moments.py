"""The mean and the variance of a column."""

from dataclasses import dataclass

import numpy as np
from numba.extending import register_jitable

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.kernel import Counts, Floats, Ids, kernel
from keyfold.engine.kernels.sliding import Fields, State
from keyfold.engine.shuffle.payload import Stack
from keyfold.io.arrays import Array


@dataclass(frozen=True)
class Moments(Aggregator):
    """`n` values; one of them as an `anchor`; their summed `offset` from it; their squared deviations `m2`.

    Only differences between values are ever added, so values near 1e9 are as accurate as values near 0, and a
    constant group has an `m2` of exactly 0.
    """

    column: str

    fields = ("n", "anchor", "offset", "m2")

    @property
    def identity(self) -> tuple[str, ...]:
        return ("moments", self.column)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return self._named(*_moments(rows.floats(self.column), ids, count))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return self._counted(merge_moments(tuple(map(parts.numbers, self.fields)), ids, count))

    def each_row(self, rows: Rows) -> Array:
        values = rows.floats(self.column)
        return super().each_row(rows) if np.isinf(values).any() else sliding.single_states(values, (True, False, False))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        return _slide(states, starts, stops)


@kernel
def _moments(values: Floats, ids: Ids, size: int) -> tuple[Counts, Floats, Floats, Floats]:
    n, anchor, offset, m2 = np.zeros(size, np.int64), np.zeros(size), np.zeros(size), np.zeros(size)
    known, groups, count = np.empty(len(values)), np.empty(len(values), np.uint32), 0
    for i, value in enumerate(values):  # Taking the missing values out spares each pass a branch that is a toss-up.
        known[count], groups[count] = value, ids[i]
        count += value == value
    for i in range(count):
        anchor[groups[i]] = known[i] if abs(known[i]) < np.inf else 0.0
    for i in range(count):
        known[i] -= anchor[groups[i]]
        n[groups[i]] += 1
        offset[groups[i]] += known[i]
    mean = np.empty(size)
    for group in range(size):
        mean[group] = offset[group] / n[group]
    for i in range(count):
        m2[groups[i]] += (known[i] - mean[groups[i]]) ** 2
    return n, anchor, offset, m2


@register_jitable(forceinline=True)
def _join(a: State, b: State) -> State:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    n, apart = a[0] + b[0], b[1] - a[1]
    # The gap between the two means, times both counts. So one division serves.
    gap = apart * a[0] * b[0] + (b[2] * a[0] - a[2] * b[0])
    return n, a[1], a[2] + b[2] + b[0] * apart, a[3] + b[3] + gap * (gap / (a[0] * b[0] * n))


@kernel
def merge_moments(fields: Fields, ids: Ids, size: int) -> Array:
    return sliding.merge(_join, (0.0, 0.0, 0.0, 0.0), fields, ids, size)


@kernel
def _slide(states: Array, starts: Ids, stops: Ids) -> Array:
    return sliding.slide(_join, (0.0, 0.0, 0.0, 0.0), states, starts, stops)
