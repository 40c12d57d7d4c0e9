"""The profile of a column, from which the search, the trainer, the report and the monitors all describe it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.grouping import Coded
from keyfold.engine.kernels.kernel import Counts, Floats
from keyfold.io.arrays import Array, present, to_arrow
from keyfold.io.types import is_number


@dataclass(frozen=True)
class Profile:
    """A column's distinct values that are not missing, and how many rows have each."""

    values: pa.Array
    rows: Counts
    codes: Array  # The values' places in the column's vocabulary.
    missing: int  # Rows.

    @classmethod
    def of(cls, column: Coded | Floats) -> "Profile":
        """Among floats, NaN is missing, and the values come in order."""
        if isinstance(column, Coded):
            values, rows = column.vocabulary.values, sums.count(column.codes, len(column.vocabulary))
        else:
            numbers, rows = np.unique(column[~np.isnan(column)], return_counts=True)
            values = to_arrow(numbers)
        codes = np.flatnonzero(present(values) & (rows > 0))
        return cls(values.take(to_arrow(codes)), rows[codes], codes, len(column) - int(rows[codes].sum()))

    @property
    def distinct(self) -> int:
        return len(self.values)

    @property
    def filled(self) -> int:
        """The rows that have a value."""
        return int(self.rows.sum())

    @cached_property
    def numbers(self) -> Floats:
        return floats(self.values)

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.values.type)

    @property
    def are_whole(self) -> bool:
        if not is_number(self.values.type):
            return False
        return bool((np.isfinite(self.numbers) & (self.numbers == np.floor(self.numbers))).all())

    @property
    def are_codes(self) -> bool:
        """Whether the values could name things: text or whole numbers."""
        return self.is_text or self.are_whole

    def commonest(self, most: int) -> "Profile":
        """Of those values alone, the commonest first."""
        places = largest(self.rows, most)
        return Profile(self.values.take(to_arrow(places)), self.rows[places], self.codes[places], self.missing)


def largest(sizes: Array, most: int) -> Array:
    """The places of the largest sizes, in descending order. Of equal ones, the earlier comes first."""
    return np.argsort(-sizes, kind="stable")[:most]
