"""How much better one model predicts some rows than another, with an interval.

Each fold's predictions come from a model of its own, on a scale of its own. So a metric is taken within each fold, as
in validation, and never over the predictions of two folds together.

The interval comes from a jackknife over parts of the rows. `scripts/measure_comparisons.py` measures its coverage.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.io.arrays import Array
from keyfold.training.judging import CONFIDENCE
from keyfold.training.task import Task, merit

FINAL = -1  # In place of a fold, for a row that the final model predicted.
PARTS = 30
# A row also shapes the predictions for the other folds, which the jackknife cannot see without fitting again. That
# doubles the variance where the two models differ only in the noise that they have learned.
WIDENING = 2


@dataclass(frozen=True)
class Predicted:
    """One model's predictions for rows that it was not fitted on."""

    values: Array
    folds: Ids
    are_folds_alike: bool  # Whether they were dealt by a hash. Others, such as blocks of time, may differ in kind.
    threshold: float | None = None  # Of the final model, if it says labels.


@dataclass(frozen=True)
class Gain:
    old: float  # The two scores.
    new: float
    gain: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class PairedRows:
    task: Task
    labels: Floats
    weights: Floats | None
    old: Predicted
    new: Predicted
    parts: Ids  # From 0 to `PARTS`. Rows that may depend on each other, as one client's do, share a part.
    are_whole_folds: bool = False  # Then each fold counts once, and the scores are the validated ones.

    def gain(self) -> Gain | None:
        """None if the metric is undefined on these rows."""
        old, new = (scores.without(None) for scores in self._scores)
        if not np.isfinite(gain := merit(self.task.metric, new - old)):
            return None
        reach = self._reach()
        return Gain(old, new, gain, (gain - reach, gain + reach) if np.isfinite(reach) else None)

    @cached_property
    def _scores(self) -> tuple["_Scores", "_Scores"]:
        """Both models' scores must be of like rows, so the folds of one that differ in kind also divide the other's."""
        kinds = [each.folds == FINAL if each.are_folds_alike else each.folds for each in (self.old, self.new)]
        old, new = (_Scores.of(self, each, _numbered(*kinds, each.folds)) for each in (self.old, self.new))
        return old, new

    def _reach(self) -> float:
        from scipy.special import stdtrit

        variance, freedom = self._jackknife(self.parts)
        for predicted in self.old, self.new:
            if not predicted.are_folds_alike:  # The gain may differ between them by more than their rows explain.
                variance = max(variance, self._jackknife(predicted.folds)[0])
        return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(WIDENING * variance))

    def _jackknife(self, parts: Ids) -> tuple[float, float]:
        """The gain's variance, from leaving out each part in turn, and its degrees of freedom."""
        old, new = self._scores
        left_out = (parts == part for part in np.unique(parts))
        gains = np.array([new.without(rows) - old.without(rows) for rows in left_out])
        if (count := len(gains)) < 2 or np.isnan(gains).any():
            return np.nan, np.nan
        if not (squares := (gains - gains.mean()) ** 2).any():
            return 0, count - 1
        # Where a few parts decide, as with few positives or one huge amount, the variance itself is uncertain.
        shares = squares / squares.sum()
        return squares.sum() * (count - 1) / count, min(count - 1, 3 / (shares @ shares))


@dataclass(frozen=True)
class _Scores:
    """One model's score: the mean over cells of rows, each of which one fitted model has predicted."""

    rows: PairedRows
    predictions: Array
    cells: list[Ids]
    thresholds: list[float]

    @classmethod
    def of(cls, rows: PairedRows, predicted: Predicted, numbers: Ids) -> "_Scores":
        order = np.argsort(numbers, kind="stable").astype(np.int32)
        cells = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        folds = [int(predicted.folds[cell[0]]) for cell in cells]
        thresholds = {fold: _threshold(rows, predicted, fold) for fold in set(folds)}
        return cls(rows, predicted.values, cells, [thresholds[fold] for fold in folds])

    def without(self, is_left_out: Array | None) -> float:
        """NaN if no cell has a score."""
        scores, sizes = self._of_whole_cells.copy().T
        for place, cell in enumerate(self.cells):
            if is_left_out is not None and len(rest := cell[~is_left_out[cell]]) < len(cell):
                scores[place], sizes[place] = self._score(rest, self.thresholds[place])
        if self.rows.are_whole_folds:
            sizes /= self._of_whole_cells[:, 1]
        is_defined = ~np.isnan(scores)
        return float(np.average(scores[is_defined], weights=sizes[is_defined])) if is_defined.any() else np.nan

    @cached_property
    def _of_whole_cells(self) -> Floats:
        return np.array([*map(self._score, self.cells, self.thresholds)])

    def _score(self, cell: Ids, threshold: float) -> tuple[float, float]:
        """And the rows' weight."""
        task, weights = self.rows.task, None if self.rows.weights is None else self.rows.weights[cell]
        if not len(cell):
            return np.nan, 0
        score = task.score(task.metric, self.rows.labels[cell], self.predictions[cell], weights, threshold)
        return score, len(cell) if weights is None else weights.sum()


def _threshold(rows: PairedRows, predicted: Predicted, fold: int) -> float:
    """A fold's F1 is at the threshold that the other folds choose, as in validation."""
    others = (predicted.folds != fold) & (predicted.folds != FINAL)
    if (rows.task.metric, rows.task.kind) != ("f1", "binary") or fold == FINAL or not others.any():
        return 0.5 if predicted.threshold is None else predicted.threshold
    weights = None if rows.weights is None else rows.weights[others]
    return rows.task.threshold(rows.labels[others], predicted.values[others], weights)


def _numbered(*columns: Array) -> Ids:
    """One number for each combination of values, which lie between -1 and 254."""
    return np.sum([(column.astype(np.int32) + 1) << 8 * place for place, column in enumerate(columns)], axis=0)


def stretches(times: Array) -> Ids:
    """Parts for rows with times. Those of one hour or day may well depend on each other."""
    parts = np.empty(len(times), np.int32)
    parts[np.argsort(times, kind="stable")] = np.arange(len(times)) * PARTS // len(times)
    return parts
