"""The mergeable summaries that features are made from.

A measure's table has a count `n` in every row, and a row with `n == 0` adds nothing when tables are merged.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.arrays import Array, present, raw
from keyfold.engine.grouping import Coded
from keyfold.engine.kernel import Counts, Floats, Ids, kernel
from keyfold.engine.messages import Stack
from keyfold.engine.rows import Rows

Numbers = dict[str, Array]


@dataclass(frozen=True)
class Measure(ABC):
    """Equal measures of a key are computed once, however many features use them."""

    @property
    @abstractmethod
    def identity(self) -> tuple[str, ...]:
        """What is measured. Saved state is filed under it, so it may not change."""

    @property
    def needs(self) -> tuple[str, ...]:
        return self.identity[1:]

    @abstractmethod
    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        """A table of `count` rows, to which the data rows add by `ids`."""

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        """The same from earlier tables' rows."""
        return {"n": add_up(parts.numbers("n", np.int64), ids, count)}


@dataclass(frozen=True)
class PairMeasure(Measure):
    """A measure with a row for each value that occurs with a key, rather than one for the key."""

    skips_missing: ClassVar[bool] = False

    @abstractmethod
    def values(self, rows: Rows) -> Coded: ...

    @property
    def is_spread(self) -> bool:
        """Whether a hot key's values are dealt over all buckets, so that no bucket sees them all."""
        return False


@dataclass(frozen=True)
class RowCount(Measure):
    @property
    def identity(self) -> tuple[str, ...]:
        return ("rows",)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return {"n": _count(ids, count)}


@dataclass(frozen=True)
class Sum(Measure):
    """`n` values that are not missing, and their `sum`."""

    column: str

    @property
    def identity(self) -> tuple[str, ...]:
        return ("sum", self.column)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return dict(zip(("n", "sum"), _count_and_sum(rows.floats(self.column), ids, count), strict=True))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return super().merge(parts, ids, count) | {"sum": add_up(parts.numbers("sum"), ids, count)}


@dataclass(frozen=True)
class Moments(Measure):
    """`n` values; one of them as an `anchor`; their summed `offset` from it; their squared deviations `m2`.

    Only differences between values are ever added, so values near 1e9 are as accurate as values near 0, and a
    constant group has an `m2` of exactly 0.
    """

    column: str
    FIELDS: ClassVar = ("n", "anchor", "offset", "m2")

    @property
    def identity(self) -> tuple[str, ...]:
        return ("moments", self.column)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return dict(zip(self.FIELDS, _moments(rows.floats(self.column), ids, count), strict=True))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        n, anchor, offset, m2 = parts.numbers("n", np.int64), *map(parts.numbers, self.FIELDS[1:])
        return dict(zip(self.FIELDS, _merge_moments(n, anchor, offset, m2, ids, count), strict=True))


@dataclass(frozen=True)
class Extremes(Measure):
    """`n` values, with their `min` and `max`. Those of times are integers, so that they stay exact."""

    column: str
    as_integers: bool
    FIELDS: ClassVar = ("n", "min", "max")

    @property
    def identity(self) -> tuple[str, ...]:
        return ("integer extremes" if self.as_integers else "extremes", self.column)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        column: pa.Array = rows.columns[self.column]
        values = raw(column).astype(np.int64) if self.as_integers else rows.floats(self.column)
        n = (present(column) & (values == values)).astype(np.int64)
        return dict(zip(self.FIELDS, _extremes(n, values, values, ids, count), strict=True))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        low, high = (parts.numbers(name, np.int64 if self.as_integers else np.float64) for name in ("min", "max"))
        return dict(zip(self.FIELDS, _extremes(parts.numbers("n", np.int64), low, high, ids, count), strict=True))


@dataclass(frozen=True)
class ValueCounts(PairMeasure):
    """`n` rows for each value of a column that is not missing."""

    column: str
    spread: bool
    skips_missing: ClassVar[bool] = True

    @property
    def identity(self) -> tuple[str, ...]:
        return ("spread values" if self.spread else "values", self.column)

    @property
    def is_spread(self) -> bool:
        return self.spread

    def values(self, rows: Rows) -> Coded:
        return rows.coded(self.column)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return {"n": _count(ids, count)}


@dataclass(frozen=True)
class LabelSums(PairMeasure):
    """`n` labels and their `sum` for each cell. Test rows are a pair of their own, with no cell and no labels."""

    @property
    def identity(self) -> tuple[str, ...]:
        return ("labels",)

    def values(self, rows: Rows) -> Coded:
        return rows.cells

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        labels = rows.labels if rows.fold else np.full(rows.count, np.nan)
        return dict(zip(("n", "sum"), _count_and_sum(labels, ids, count), strict=True))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return super().merge(parts, ids, count) | {"sum": add_up(parts.numbers("sum"), ids, count)}


@kernel
def _count(ids: Ids, count: int) -> Counts:
    n = np.zeros(count + 1, np.int64)  # Skipped rows, whose id is -1, fall in the first place.
    for id_ in ids:
        n[np.uint32(id_ + 1)] += 1
    return n[1:]


@kernel
def add_up(values: Array, ids: Ids, count: int) -> Array:
    sums = np.zeros(count, values.dtype)
    for i in range(len(ids)):
        sums[np.uint32(ids[i])] += values[i]
    return sums


@kernel
def _count_and_sum(values: Floats, ids: Ids, count: int) -> tuple[Counts, Floats]:
    n, sums = np.zeros(count, np.int64), np.zeros(count)
    for i, value in enumerate(values):
        group = np.uint32(ids[i])
        n[group] += value == value
        sums[group] += value if value == value else 0.0
    return n, sums


@kernel
def _moments(values: Floats, ids: Ids, count: int) -> tuple[Counts, Floats, Floats, Floats]:
    n, anchor, offset, m2 = np.zeros(count, np.int64), np.zeros(count), np.zeros(count), np.zeros(count)
    for i, value in enumerate(values):
        if abs(value) < np.inf:
            anchor[np.uint32(ids[i])] = value
    for i, value in enumerate(values):
        group = np.uint32(ids[i])
        n[group] += value == value
        difference = value - anchor[group]
        offset[group] += difference if value == value else 0.0
    for i, value in enumerate(values):
        group = np.uint32(ids[i])
        deviation = value - anchor[group] - offset[group] / n[group]
        m2[group] += deviation * deviation if value == value else 0.0
    return n, anchor, offset, m2


@kernel
def _merge_moments(
    ns: Counts, anchors: Floats, offsets: Floats, m2s: Floats, ids: Ids, count: int
) -> tuple[Counts, Floats, Floats, Floats]:
    n, anchor, offset, m2 = np.zeros(count, np.int64), np.zeros(count), np.zeros(count), np.zeros(count)
    for i in range(len(ids)):
        if ns[i]:
            anchor[np.uint32(ids[i])] = anchors[i]
    for i in range(len(ids)):
        group = np.uint32(ids[i])
        n[group] += ns[i]
        offset[group] += offsets[i] + ns[i] * (anchors[i] - anchor[group])
    for i in range(len(ids)):
        group = np.uint32(ids[i])
        between = (anchors[i] - anchor[group]) + offsets[i] / ns[i] - offset[group] / n[group]
        added = m2s[i] + ns[i] * between * between
        m2[group] += added if ns[i] else 0.0
    return n, anchor, offset, m2


@kernel
def _extremes(ns: Counts, lows: Array, highs: Array, ids: Ids, count: int) -> tuple[Counts, Array, Array]:
    n, low, high = np.zeros(count, np.int64), np.zeros(count, lows.dtype), np.zeros(count, highs.dtype)
    for i, group in enumerate(ids):
        if ns[i]:
            low[group] = min(low[group], lows[i]) if n[group] else lows[i]
            high[group] = max(high[group], highs[i]) if n[group] else highs[i]
            n[group] += ns[i]
    return n, low, high
