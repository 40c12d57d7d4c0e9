"""Counts and sums in which a row's weight halves with each half-life of its age."""

from dataclasses import dataclass

import numpy as np
from numba.extending import register_jitable

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.aggregates.labels import KnownLabels, Labels
from keyfold.engine.input.label_events import LABEL
from keyfold.engine.input.rows import TIME, Rows
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.kernel import Floats, Ids, kernel
from keyfold.engine.kernels.sliding import Fields, State
from keyfold.engine.shuffle.payload import Stack
from keyfold.io.arrays import Array, raw


@dataclass(frozen=True)
class Decay(Aggregator):
    """`n` rows, their `weight` and weighted `sum` as of the latest of them, and that row's `time` in half-lives.

    Since weights are kept as of the latest row, a mean never becomes 0 / 0, however long ago that row was.
    """

    column: str | None  # None to count rows.
    half_life: float  # In ticks. If it is infinite, nothing fades.

    fields = ("n", "weight", "sum", "time")

    @property
    def identity(self) -> tuple[str, ...]:
        return (f"decay {self.half_life}", *filter(None, [self.column]))

    def in_half_lives(self, ticks: Array) -> Floats:
        return ticks / self.half_life

    def faded(self, state: Numbers, times: Array) -> Floats:
        """What is left by these times of the weight that each state's latest row had."""
        return np.exp2(np.where(state["n"] > 0, state["time"] - self.in_half_lives(times), 0))

    def _of_each(self, rows: Rows) -> Fields:
        values = rows.floats(self.column) if self.column else np.ones(rows.count)
        n = np.isfinite(values).astype(np.float64)  # An infinite value would never fade, so it counts as missing.
        return n, n, values, self.in_half_lives(raw(rows.columns[TIME]))

    def each_row(self, rows: Rows) -> Array:
        return sliding.as_states(*self._of_each(rows))

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return self._counted(_merge(self._of_each(rows), ids, count))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return self._counted(_merge(tuple(map(parts.numbers, self.fields)), ids, count))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        return _slide(states, starts, stops)


@dataclass(frozen=True)
class DecayedLabels(Decay):
    """The same of label events, each of which starts with the weight of its row."""

    labels: Labels

    @property
    def identity(self) -> tuple[str, ...]:
        return (f"decay {self.half_life} of {KnownLabels(self.labels).name}",)

    @property
    def needs(self) -> tuple[str, ...]:
        return (LABEL, *filter(None, [self.labels.weight, self.labels.exposure]))

    def _of_each(self, rows: Rows) -> Fields:
        values, weights = self.labels.of(rows, rows.floats(LABEL))
        n = (values == values).astype(np.float64)
        return n, n if weights is None else weights, values, self.in_half_lives(raw(rows.columns[TIME]))


@register_jitable(forceinline=True)
def _join(a: State, b: State) -> State:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    earlier, later = (a, b) if a[3] <= b[3] else (b, a)
    left = np.exp2(earlier[3] - later[3])
    return a[0] + b[0], later[1] + left * earlier[1], later[2] + left * earlier[2], later[3]


@kernel
def _merge(fields: Fields, ids: Ids, size: int) -> Array:
    return sliding.merge(_join, (0.0, 0.0, 0.0, 0.0), fields, ids, size)


@kernel
def _slide(states: Array, starts: Ids, stops: Ids) -> Array:
    return sliding.slide(_join, (0.0, 0.0, 0.0, 0.0), states, starts, stops)
