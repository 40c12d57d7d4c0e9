"""Finds a stretch of training rows whose labels have dried up, as when a feed of chargebacks stops."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels.grouping import code
from keyfold.engine.kernels.kernel import Counts, Flags
from keyfold.io.arrays import is_true, present
from keyfold.io.types import decoded, without_nan
from keyfold.training.matrix import columns_of
from keyfold.training.profile import Profile
from keyfold.training.tables import PublishedTable

COLLAPSE = 10  # Labels are dry where the other values are this many times rarer than usual.
FEWEST_EXPECTED = 20  # Of those other values. To find none by chance is then a matter of one in 500 million.
# A calm day or a weekend is no drought, unless it is a real part of the table.
FEWEST_DAYS, LEAST_SHARE = 3, 0.05
BLOCKS = 100  # Without a time, blocks of consecutive rows stand in for days.
MOST_VALUES = 10


@dataclass(frozen=True)
class Labels:
    """The labels that a table has, and the day of each."""

    values: pa.Array
    days: Counts
    is_timed: bool

    @classmethod
    def of(cls, table: PublishedTable, target: str, timing: Timing | None) -> "Labels":
        values, days = [], []
        for part in table.parts([target, timing.column] if timing else [target]):
            rows = Rows(len(part), columns_of(part))
            values.append((labels := without_nan(decoded(rows.columns[target]))).drop_null())
            if timing:
                days.append(timing.times(rows)[present(labels)] // timing.ticks("1d"))
        labels = pa.concat_arrays(values)
        places = np.concatenate(days) if timing else np.arange(len(labels)) * BLOCKS // max(len(labels), 1)
        return cls(labels, places, timing is not None)

    def commonest(self) -> pa.Array:
        """The values that labels might be stuck at. Such a value fills a stretch, so a spaced sample has it."""
        starts = range(0, max(len(self.values), 1), max(100, len(self.values) // 1000))
        return Profile.of(code(*(self.values[start : start + 100] for start in starts))).commonest(MOST_VALUES).values

    def by_day(self, stuck: pa.Scalar) -> "_Days":
        """A published table with labels of another type counts as having none at `stuck`."""
        try:
            is_stuck = is_true(pc.equal(self.values, stuck))
        except pa.ArrowException:
            is_stuck = np.zeros(len(self.values), bool)
        first = self.days.min(initial=np.iinfo(np.int64).max)
        rows, others = np.bincount(self.days - first), np.bincount(self.days - first, ~is_stuck)
        return _Days(np.flatnonzero(rows) + first, rows[rows > 0], others[rows > 0])


@dataclass(frozen=True)
class _Days:
    days: Counts
    rows: Counts
    others: Counts  # The labels that differ from the value in question.

    @property
    def rate(self) -> float:
        """The usual share of those. Where they come in bursts, a typical day has fewer than the mean."""
        daily = (self.others / self.rows)[self.others > 0]
        return float(min(self.others.sum() / self.rows.sum(), np.median(daily))) if len(daily) else 0

    def dry_stretches(self, rate: float, excused: Flags) -> Iterator[slice]:
        """Runs of days that fall short of a tenth of the usual rate, by the maximum subarray method."""
        shortfall = np.where(excused, 0, rate * self.rows / COLLAPSE - self.others)
        start, total, best, end = 0, 0.0, 0.0, 0
        for day, value in enumerate([*shortfall.tolist(), -np.inf]):
            total += value
            if total > best:
                best, end = total, day + 1
            if total <= 0:
                if best >= FEWEST_EXPECTED / COLLAPSE:
                    yield slice(start, end)
                start, total, best = day + 1, 0.0, 0.0


def dry_labels(now: Labels, before: Labels | None) -> str | None:
    """A sentence about the largest dry stretch. One that the published model was fitted on too is known already.

    With nothing published, only the newest labels are judged, and that takes a time: rows may be sorted by label.
    """
    for stuck in now.commonest() if len(now.values) and (before or now.is_timed) else ():
        days = now.by_day(stuck)
        rate, excused = days.rate, np.zeros(len(days.days), bool)
        if before and len(before.values):
            earlier = before.by_day(stuck)
            rate = max(rate, earlier.rate)
            for stretch in earlier.dry_stretches(rate, np.zeros(len(earlier.days), bool)):
                if _is_long(earlier.rows[stretch], earlier, now.is_timed):
                    excused |= np.isin(days.days, earlier.days[stretch])
        stretches = [
            stretch
            for stretch in days.dry_stretches(rate, excused)
            if _is_long(days.rows[stretch][~excused[stretch]], days, now.is_timed)
            and (before or stretch.stop >= len(days.days) - 1)
        ]
        if stretches:
            return _describe(days, max(stretches, key=lambda stretch: days.rows[stretch].sum()), stuck, rate, now)
    return None


def _is_long(rows: Counts, days: _Days, is_timed: bool) -> bool:
    return len(rows) >= FEWEST_DAYS or (is_timed and rows.sum() >= LEAST_SHARE * days.rows.sum())


def _describe(days: _Days, stretch: slice, stuck: pa.Scalar, rate: float, labels: Labels) -> str:
    rows, others = int(days.rows[stretch].sum()), int(days.others[stretch].sum())
    first, last = days.days[stretch][[0, -1]].astype("datetime64[D]")
    where = f"the {rows:,} rows from {first} to {last}" if labels.is_timed else f"{rows:,} consecutive rows"
    return (
        f"the labels have dried up: of {where}, {others:,} have a label other than {stuck}, "
        f"where about {rate * rows:,.0f} would be usual"
    )
