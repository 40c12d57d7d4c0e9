"""`target`: a key's smoothed mean label, `(S + m*p) / (n + m)`.

The key's label sum `S`, its count `n` and the prior `p` all come from the cells that a row may see: the other folds
for a training row, and every fold for any other. A key without labels there gets `p`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from keyfold.config.features import TargetSpec
from keyfold.engine.arrays import Array, as_float32, gather
from keyfold.engine.grouping import Coded
from keyfold.engine.kernel import Counts, Flags, Floats, Ids, kernel
from keyfold.engine.keyed import KeyedFeature
from keyfold.engine.measures import LabelSums, Measure, Numbers
from keyfold.engine.pool import Summary
from keyfold.engine.totals import Totals
from keyfold.features.scope import Scope


@dataclass(frozen=True)
class TargetEncoding(KeyedFeature):
    smoothing: float
    answers_pairs: ClassVar[bool] = True

    @property
    def measure(self) -> Measure:
        return LabelSums()

    def answer(self, summary: Summary, totals: Totals) -> Numbers:
        own_cells = cell_numbers(summary.pairs.values, totals)
        return {"value": self.encode(summary, totals, summary.pairs.owners, own_cells, other_cells(totals))}

    def encode(self, summary: Summary, totals: Totals, keys: Ids, views: Ids, visible: Flags) -> Array:
        """The encoding of each of `keys`, from the cells that its row of `visible`, chosen by `views`, marks."""
        cell_n, cell_sum = np.array([[cell.n, cell.sum] for cell in totals.cells.values()]).T
        starts = np.searchsorted(summary.pairs.owners, np.arange(summary.key_count + 1, dtype=np.int32))
        cells = cell_numbers(summary.pairs.values, totals)
        n, sums = _sum_visible(starts, cells, summary["n"], summary["sum"], keys, views, visible)
        with np.errstate(invalid="ignore"):
            prior = gather((visible * cell_sum).sum(axis=1) / (visible * cell_n).sum(axis=1), views)
            return as_float32(np.where(n > 0, (sums + self.smoothing * prior) / (n + self.smoothing), prior))


def cell_numbers(cells: Coded, totals: Totals) -> Ids:
    """Each cell's place in `totals.cells`. A row in no cell gets the place after the last."""
    places = {name: place for place, name in enumerate(totals.cells)}
    numbers = [places.get(name, len(places)) for name in cells.vocabulary.values.to_pylist()]
    return gather(np.array(numbers, np.int32), cells.codes)


def other_cells(totals: Totals) -> Flags:
    """For a row of each cell, and last for a row of none, the cells whose labels it may see."""
    return ~np.eye(len(totals.cells) + 1, len(totals.cells), dtype=bool)


@kernel
def _sum_visible(
    starts: Counts, cells: Ids, ns: Counts, label_sums: Floats, keys: Ids, views: Ids, visible: Flags
) -> tuple[Counts, Floats]:
    """Adds up what may be seen. Taking a row's own fold off a total would leave its label in the rounding."""
    n, sums = np.zeros(len(keys), np.int64), np.zeros(len(keys))
    for i, key in enumerate(keys):
        for pair in range(starts[key], starts[key + 1]):
            if ns[pair] and visible[views[i], cells[pair]]:
                n[i] += ns[pair]
                sums[i] += label_sums[pair]
    return n, sums


def expand(spec: TargetSpec, scope: Scope) -> Iterator[TargetEncoding]:
    for name, key in scope.keys_named("target", spec.target):
        yield TargetEncoding(f"{name}_target", key, spec.smoothing)
