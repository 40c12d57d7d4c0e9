"""When a key first had each value of a column."""

from dataclasses import dataclass

import numpy as np

from keyfold.engine.aggregates.base import Numbers, ValuesAggregator
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import FOREVER, Timing
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.kernel import Counts, Ids, kernel
from keyfold.engine.shuffle.payload import Stack


@dataclass(frozen=True)
class FirstTimes(ValuesAggregator):
    """`n` rows for each value, and the `time` of the earliest in ticks."""

    timing: Timing

    fields = ("n", "time")

    @property
    def identity(self) -> tuple[str, ...]:
        return (f"first times {self.timing.ticks_per_second}", self.column, self.timing.column)

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return self._named(sums.count(ids, count), least(self.timing.times(rows), ids, count))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        n, times = (parts.numbers(name, np.int64) for name in self.fields)
        return self._named(sums.add_up(n, ids, count), least(times, ids, count))


@kernel
def least(values: Counts, ids: Ids, size: int) -> Counts:
    """FOREVER for a group with no value. A row whose id is -1 is skipped."""
    result = np.full(size + 1, FOREVER, np.int64)
    for i, id_ in enumerate(ids):
        result[np.uint32(id_ + 1)] = min(result[np.uint32(id_ + 1)], values[i])
    return result[1:]
