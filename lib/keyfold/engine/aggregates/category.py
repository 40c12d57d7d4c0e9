"""The rows that have one value of a column, which is what `per` splits a feature by."""

import json
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import Coded, places_in, sort_by
from keyfold.engine.kernels.kernel import Ids


@dataclass(frozen=True)
class Category:
    column: str
    value: str  # As a feature's name ends.
    place: int = field(compare=False)
    chosen: pa.Table | None = field(compare=False)  # It and its fellows. None until a build has chosen them.
    stands_for: int = field(default=1, compare=False)  # Until then, how many there may be.

    @property
    def name(self) -> str:
        return f"where {json.dumps(self.column)} is {json.dumps(self.value)}"

    def members(self, rows: Rows) -> Ids:
        """Their places, in order. The rows are sorted out once for all the categories."""
        order, _, bounds = rows.once(("categories", self.column, id(self.chosen)), lambda: self._sorted(rows))
        return order[bounds[self.place + 1] : bounds[self.place + 2]]

    def _sorted(self, rows: Rows) -> tuple[Ids, Ids, Ids]:
        assert self.chosen is not None
        coded = rows.coded(self.column)
        return sort_by(gather(places_in(self.chosen, [coded.vocabulary.values]) + 1, coded.codes), len(self.chosen) + 1)

    def only(self, values: Coded, rows: Rows) -> Coded:
        """A column of these rows, missing in those of other categories."""
        places, members = np.full(rows.count, -1, np.int32), self.members(rows)
        places[members] = members
        return values.pick(places)
