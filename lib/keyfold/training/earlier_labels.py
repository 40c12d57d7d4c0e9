"""The labels that later reports replaced, as forward validation meets them.

A split uses each label as it stood when its block began. To leave out the rows whose report was still to come would
tell it which rows and keys have one coming, and the score would be better than any real model's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.labels import Labels
from keyfold.engine.input.labelling import Labelling
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.kernels.kernel import Flags, Floats, Ids
from keyfold.features.by_key.target import SingleLabels
from keyfold.io.types import decoded

_ARRAYS = "rows", "places", "folds", "first", "last", "labels"


@dataclass(frozen=True)
class EarlierLabels:
    rows: Ids  # Places in the published table.
    places: Ids  # Among the rows that the trainer has read, or -1.
    folds: Ids  # Places in `Totals.folds`.
    first: Ids  # The first split that began while each held...
    last: Ids  # ...and the last.
    labels: Floats
    columns: Columns  # Those that weigh and choose labels.

    @classmethod
    def of(cls, rows: Rows, labelling: Labelling, first_row: int, folds: Ids) -> "EarlierLabels":
        """For one file of the table. `folds` are those of its rows."""
        replaced, successors = labelling.replaced_labels(rows)
        assert replaced.places is not None
        return cls(
            rows=replaced.places + first_row,
            places=replaced.places + first_row,
            folds=folds[replaced.places],
            first=labelling.stages(replaced),
            last=labelling.stages(successors) - 1,
            labels=labelling.target.as_reported(replaced),
            columns={name: decoded(replaced.columns[name]) for name in labelling.beside_labels},
        )

    @classmethod
    def joined(cls, parts: Sequence["EarlierLabels"]) -> "EarlierLabels":
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        columns = {name: pa.concat_arrays([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(**arrays, columns=columns)

    def take(self, is_chosen: Flags) -> "EarlierLabels":
        arrays = {name: getattr(self, name)[is_chosen] for name in _ARRAYS}
        return replace(self, **arrays, columns=Rows(len(self.rows), self.columns).filter(is_chosen).columns)

    def among(self, kept: Ids) -> "EarlierLabels":
        """Where the trainer reads only some of the table's rows, which are in order."""
        return replace(self, places=np.where(np.isin(self.rows, kept), np.searchsorted(kept, self.rows), -1))

    def held_at(self, split: int, folds: Sequence[int]) -> "EarlierLabels":
        return self.take((self.first <= split) & (split <= self.last) & np.isin(self.folds, folds))

    def for_encoding(self, labels: Labels, keys: Ids) -> SingleLabels:
        """`keys` are those of all the table's rows."""
        rows = Rows(len(self.rows), self.columns)
        sums, weights = labels.of(rows, self.labels)
        known = ~np.isnan(sums)
        weights = np.ones(rows.count) if weights is None else weights
        return SingleLabels(keys[self.rows[known]], self.folds[known], weights[known], sums[known])
