"""Each column's mean and spread over all rows, from moments that merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.moments import Moments, merge_moments
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.kernel import Floats, kernel
from keyfold.engine.operators.global_statistics import GlobalStatistic, OnUpdate
from keyfold.features.by_row.columns import numbers
from keyfold.io.arrays import Array, raw, to_arrow

FIELDS = Moments.fields


@dataclass(frozen=True)
class ColumnMoments(GlobalStatistic):
    """A row for each column."""

    on_update: ClassVar[OnUpdate] = OnUpdate.POOL

    columns: tuple[str, ...]

    @property
    def identity(self) -> tuple[object, ...]:
        return ("column moments", *self.columns)

    @property
    def needs(self) -> tuple[str, ...]:
        return self.columns

    def share(self, rows: Rows) -> pa.Table:
        by_column = [_moments(numbers(rows, name)) for name in self.columns]
        return _table([np.array(field) for field in zip(*by_column, strict=True)])

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        parts, count = _arrays(shares if saved is None else pa.concat_tables([shares, saved])), len(self.columns)
        n, *rest = merge_moments(
            tuple(np.array(parts, np.float64)), np.arange(len(parts[0]), dtype=np.int32) % count, count
        )
        return _table([n.astype(np.int64), *rest])


@dataclass(frozen=True)
class Spread:
    """Of each column. The shift is NaN for one that has no value."""

    n: Array
    anchor: Floats
    shift: Floats  # The mean is `anchor + shift`. Apart, they centre values near 1e9 as well as those near 0.
    m2: Floats

    @classmethod
    def of(cls, moments: pa.Table) -> "Spread":
        n, anchor, offset, m2 = _arrays(moments)
        with np.errstate(all="ignore"):
            return cls(n, anchor, offset / n, m2)


def _table(fields: Sequence[Array]) -> pa.Table:
    return pa.table({name: to_arrow(values) for name, values in zip(FIELDS, fields, strict=True)})


def _arrays(table: pa.Table) -> list[Array]:
    return [raw(table[name].combine_chunks()) for name in FIELDS]


@kernel
def _moments(values: Floats) -> tuple[int, float, float, float]:
    """The moments of one group, several times quicker since its sums stay in registers."""
    n, anchor, offset, m2 = 0, 0.0, 0.0, 0.0
    for value in values:
        if abs(value) < np.inf:
            anchor = value
            break
    for value in values:
        n += abs(value) < np.inf
        offset += value - anchor if abs(value) < np.inf else 0.0
    shift = offset / n
    for value in values:
        deviation = value - anchor - shift
        m2 += deviation * deviation if abs(value) < np.inf else 0.0
    return n, anchor, offset, m2
