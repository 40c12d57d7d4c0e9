"""Counts of a key's rows, and of its rows with each value of a column."""

from dataclasses import dataclass

import numpy as np

from keyfold.engine.aggregates.base import Aggregator, Numbers, ValuesAggregator
from keyfold.engine.input.rows import REAL, Rows
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.kernel import Ids
from keyfold.io.arrays import Array


@dataclass(frozen=True)
class RowCount(Aggregator):
    only_real: bool = False

    @property
    def identity(self) -> tuple[str, ...]:
        return ("rows", REAL) if self.only_real else ("rows",)

    @property
    def is_plain(self) -> bool:
        return not self.only_real  # Only some rows have that column.

    def each_row(self, rows: Rows) -> Array:
        return np.arange(rows.count + 1)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        if self.only_real and REAL in rows.columns:
            ids = ids[rows.floats(REAL) > 0]
        return {"n": sums.count(ids, count)}


@dataclass(frozen=True)
class ValueCounts(ValuesAggregator):
    """`n` rows for each value of a column that is not missing."""

    spread: bool

    @property
    def identity(self) -> tuple[str, ...]:
        return ("spread values" if self.spread else "values", self.column)

    @property
    def is_spread(self) -> bool:
        return self.spread

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return {"n": sums.count(ids, count)}
