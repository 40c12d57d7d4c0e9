"""The sum of a column."""

from dataclasses import dataclass

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import sliding, sums
from keyfold.engine.kernels.kernel import Ids
from keyfold.io.arrays import Array


@dataclass(frozen=True)
class Sum(Aggregator):
    """`n` values that are not missing, and their `sum`."""

    column: str

    fields = ("n", "sum")

    @property
    def identity(self) -> tuple[str, ...]:
        return ("sum", self.column)

    def each_row(self, rows: Rows) -> Array:
        return sliding.single_states(rows.floats(self.column), (True,))

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return self._named(*sums.count_and_sum(rows.floats(self.column), ids, count))
