"""The rows that the checks may look at. They look at samples, so that their cost does not grow with the table."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.training.bins import bins_of, pooled
from keyfold.training.matrix import ModelInput
from keyfold.training.profile import largest
from keyfold.training.screening.statistics import as_counts, by_weight, resampled, some_of

MOST_CLASSES = 10  # Rarer classes count as one.
AMOUNT_CLASSES = 4


@dataclass(frozen=True)
class Candidates:
    """What is known of the model's inputs besides their values in the training rows."""

    inputs: Sequence[ModelInput]
    labels: Floats
    are_amounts: bool
    times: Array | None = None
    test: Array | None = None  # Some test rows, with the matrix's columns.
    out_of_fold: Collection[str] = ()  # Inputs that are made one way for training rows and another for test rows.
    is_timed: bool = False
    looking_back: Collection[str] = ()  # Features of earlier rows. They change with time by design.
    weights: Floats | None = None
    are_rates: bool = False  # The labels are per unit of an exposure, which is part of the weights.

    def using(self, places: Array) -> "Candidates":
        test = None if self.test is None else self.test[:, places]
        return replace(self, inputs=[self.inputs[place] for place in places], test=test)


@dataclass(frozen=True)
class Evidence:
    candidates: Candidates
    matrix: Array
    rows: Array  # No other row's values or label may be read.
    most_rows: int
    seed: int

    @property
    def inputs(self) -> Sequence[ModelInput]:
        return self.candidates.inputs

    def values(self, rows: Array) -> Array:
        return self.matrix.T.take(rows, axis=1).T  # Column by column, as the matrix lies in memory.

    @cached_property
    def unweighted(self) -> Array:
        """The values of rows drawn without regard to their labels or weights."""
        return self.values(some_of(self.rows, self.most_rows, self.seed))

    @cached_property
    def sample(self) -> Array:
        """The values of rows drawn without regard to their labels. A row occurs in proportion to its weight."""
        if (weights := self.candidates.weights) is None:
            return self.unweighted
        rows = some_of(self.rows, 50 * self.most_rows, self.seed)
        return self.values(rows[resampled(weights[rows], min(len(rows), self.most_rows))])

    @cached_property
    def labelled(self) -> "LabelledSample":
        """As many rows of each class as there are, up to an equal share, so that a rare class is not lost."""
        rows, classes, weights = self._classed(some_of(self.rows, 50 * self.most_rows, self.seed))
        members = sorted((np.flatnonzero(classes == label) for label in range(classes.max() + 1)), key=len)
        room, counts = self.most_rows, np.zeros(len(rows))
        for left, of_class in zip(range(len(members), 0, -1), members, strict=True):
            chosen, stand_for = by_weight(weights[of_class], room // left, self.seed)
            counts[of_class[chosen]], room = as_counts(stand_for), room - len(chosen)
        places = np.flatnonzero(counts)
        return LabelledSample(rows[places], self.values(rows[places]), classes[places], len(members), counts[places])

    def _classed(self, rows: Array) -> tuple[Array, Array, Floats]:
        """Rows, with a class and a weight for each."""
        candidates, labels = self.candidates, self.candidates.labels[rows]
        weights = np.ones(len(rows)) if candidates.weights is None else candidates.weights[rows]
        if candidates.are_rates and labels.min() == 0 and 0 < np.mean(has_amount := labels > 0) < 0.5:
            # Whether a row has a claim at all follows its exposure. So the amounts are compared with the exposure:
            # every row is in class 0 with its exposure, and a row with an amount is also in class 1 with that.
            classes = np.repeat([0, 1], [len(rows), int(has_amount.sum())])
            return np.append(rows, rows[has_amount]), classes, np.append(weights, (labels * weights)[has_amount])
        return rows, _classes(labels, candidates.are_amounts), weights

    def binned(self, values: Array, count: int) -> Iterator[tuple[str, Array]]:
        """Each column's name and bins. Categories have no order to pool by, so they get more."""
        for model_input, column in zip(self.inputs, values.T, strict=True):
            is_category = model_input.categories is not None
            most = max(count, len(column) // 100) if is_category else count
            yield model_input.name, bins_of(column, most, is_category)


@dataclass(frozen=True)
class LabelledSample:
    rows: Array
    values: Array
    classes: Array  # Numbered from 0, with none empty.
    class_count: int
    counts: Floats  # How many rows each counts as. Without weights, 1.


def _classes(labels: Floats, are_amounts: bool) -> Array:
    """Amounts are classed by size, so that one huge claim decides nothing."""
    if are_amounts:
        return np.unique(bins_of(labels, AMOUNT_CLASSES), return_inverse=True)[1]
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return pooled(classes, largest(counts, MOST_CLASSES - 1))
