"""How a column moves with time."""

from dataclasses import dataclass

import numpy as np
from numba.extending import register_jitable

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import TIME, Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.kernel import Ids, kernel
from keyfold.engine.kernels.sliding import Fields, State
from keyfold.engine.shuffle.payload import Stack
from keyfold.io.arrays import Array, raw


@dataclass(frozen=True)
class Trend(Aggregator):
    """As `Moments` of the times in seconds, with the values' own anchor and offset, and the two's `cross` moment."""

    column: str
    timing: Timing
    is_of_events: bool = False  # They bring their time in ticks, so its column need not be sent.

    fields = ("n", "time", "time offset", "m2", "anchor", "offset", "cross")

    @property
    def identity(self) -> tuple[str, ...]:
        return ("trend", self.column, *([] if self.is_of_events else [self.timing.column]))

    def _of_each(self, rows: Rows) -> Fields:
        ticks = raw(rows.columns[TIME]) if self.is_of_events else self.timing.times(rows)
        values, zeros = rows.floats(self.column), np.zeros(rows.count)
        n, seconds = (values == values).astype(np.float64), ticks / self.timing.ticks_per_second
        return n, seconds, zeros, zeros, values, zeros, zeros

    def each_row(self, rows: Rows) -> Array:
        return sliding.as_states(*self._of_each(rows))

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return self._counted(_merge(self._of_each(rows), ids, count))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return self._counted(_merge(tuple(map(parts.numbers, self.fields)), ids, count))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        return _slide(states, starts, stops)


@register_jitable(forceinline=True)
def _join(a: State, b: State) -> State:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    n, later, greater, both = a[0] + b[0], b[1] - a[1], b[4] - a[4], a[0] * b[0]
    # The gaps between the two means, times both counts. So one division serves.
    time_gap, gap = later * both + (b[2] * a[0] - a[2] * b[0]), greater * both + (b[5] * a[0] - a[5] * b[0])
    share = time_gap / (both * n)
    m2, cross = a[3] + b[3] + share * time_gap, a[6] + b[6] + share * gap
    return n, a[1], a[2] + b[2] + b[0] * later, m2, a[4], a[5] + b[5] + b[0] * greater, cross


@kernel
def _merge(fields: Fields, ids: Ids, size: int) -> Array:
    return sliding.merge(_join, (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), fields, ids, size)


@kernel
def _slide(states: Array, starts: Ids, stops: Ids) -> Array:
    return sliding.slide(_join, (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), states, starts, stops)
