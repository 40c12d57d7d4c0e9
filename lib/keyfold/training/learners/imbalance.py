"""Raises rare classes' share of the fitted rows, and corrects the probabilities back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from keyfold.config.model import Imbalance
from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.training.explanation import Explanation
from keyfold.training.folds import Fold, in_memory
from keyfold.training.learners.base import Adjusted, Fitted, Learner, Validated, shares
from keyfold.training.matrix import category_places
from keyfold.training.openmp import isolated

NEIGHBOURS = 5


def corrected(boosts: Sequence[float] | Floats, predictions: Array) -> Array:
    """Undoes the multiplying of each class's rows by its boost."""
    if predictions.ndim == 1:
        return predictions / (predictions + (1 - predictions) * boosts[1] / boosts[0])
    return (lowered := predictions / boosts) / lowered.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Corrected(Adjusted):
    model: Fitted
    boosts: list[float]

    def adjust(self, predictions: Array) -> Array:
        return corrected(self.boosts, predictions)

    @property
    def _shift(self) -> Array:
        """The correction on the scale of the raw scores."""
        return -np.log(self.boosts if len(self.boosts) > 2 else self.boosts[1] / self.boosts[0])

    def explain(self, matrix: Array, threads: int) -> Explanation:
        explained = self.model.explain(matrix, threads).on("softmax" if len(self.boosts) > 2 else "logit")
        return explained.scaled(1, self._shift)

    def native(self, names: Sequence[str], scale: float = 1, shift: float | Array = 0) -> Any:
        return self.model.native(names, shift=self._shift)


@dataclass(frozen=True)
class Rebalanced(Learner):
    learner: Learner
    settings: Imbalance
    seed: int
    is_settled: bool = False

    def fit(self, fold: Fold) -> Fitted:
        if not self.is_settled:  # The inner folds are cut first: made-up rows may not be validated on.
            return self.validate(fold.inner()).learner.fit(fold)
        rebalanced, boosts = self._rebalanced(fold)
        return Corrected(self.learner.fit(rebalanced), boosts.tolist())

    def validate(self, folds: Sequence[Fold]) -> Validated:
        rebalanced = [self._rebalanced(fold)[0] for fold in folds]
        validated = self.learner.validate(rebalanced)
        predictions = [fold.corrected(each) for fold, each in zip(rebalanced, validated.predictions, strict=True)]
        settled = replace(self, learner=validated.learner, is_settled=True)
        return replace(validated, predictions=predictions, learner=settled)

    def _rebalanced(self, fold: Fold) -> tuple[Fold, Floats]:
        if not fold.task.class_count:
            raise InputError("model.imbalance: this is for classes, and the target is an amount. Try kind two_stage.")
        method, rate, random = self.settings.method, self.settings.rate, np.random.default_rng(self.seed)
        labels = fold.labels[fold.fitted]
        classes = [fold.fitted[labels == label] for label in range(fold.task.class_count)]
        counts, ratio = np.array([len(rows) for rows in classes]), rate / (1 - rate)
        if method == "under":
            wanted = np.minimum(counts, np.round(counts[counts > 0].min() / ratio)).astype(int)
        else:
            wanted = np.maximum(counts, np.round(counts.max() * ratio) * (counts > 0)).astype(int)
        boosts = np.maximum(wanted, 1) / np.maximum(counts, 1)
        if method == "under":
            kept = [random.choice(rows, count, replace=False) for rows, count in zip(classes, wanted, strict=True)]
            fold = fold.fitting_on(np.sort(np.concatenate(kept)))
        elif method == "smote":
            fold = _with_made_up_rows(fold, classes, wanted - counts, random)
        else:
            weights = np.ones(len(fold.labels)) if fold.weights is None else fold.weights.copy()
            for rows, boost, more in zip(classes, boosts, wanted - counts, strict=True):
                if more:  # A row drawn again is the same row with more weight.
                    weights[rows] *= (
                        1 + random.multinomial(more, shares(np.ones(len(rows)))) if method == "over" else boost
                    )
            fold = replace(fold, weights=weights)
        return replace(fold, corrected=partial(corrected, boosts)), boosts


def _with_made_up_rows(fold: Fold, classes: Sequence[Ids], counts: Array, random: np.random.Generator) -> Fold:
    """SMOTE: each new row lies between a row and one of its nearest neighbours in the same class."""
    matrix = fold.matrix()
    parts, parents = [matrix], [np.arange(len(matrix))]
    for rows, count in zip(classes, counts, strict=True):
        if count:
            starts = random.integers(len(rows), size=count)
            parts.append(_between(matrix[rows], starts, category_places(fold.inputs), random))
            parents.append(rows[starts])
    origins = np.concatenate(parents, dtype=np.int32)
    labels, weights = fold.truth(origins)
    made = in_memory(np.concatenate(parts), labels, fold.task, np.full(len(labels), -1), fold.inputs, weights)
    fitted = np.append(fold.fitted, np.arange(len(matrix), len(labels), dtype=np.int32))
    return replace(made, split=replace(fold.split, fitted=fitted), advance=fold.advance)


def _between(rows: Array, starts: Array, categories: list[int], random: np.random.Generator) -> Array:
    """Categories and gaps stay as they are, and whole numbers stay whole, or a tree would know the new rows at once."""
    from sklearn.neighbors import NearestNeighbors

    numbers = np.ma.masked_invalid(rows.astype(np.float64))
    numbers[:, categories] = np.ma.masked
    points = ((numbers - numbers.mean(axis=0)) / numbers.std(axis=0)).filled(0)
    neighbours = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(rows))).fit(points)
    near = isolated(neighbours.kneighbors)(points, return_distance=False)
    ends = near[starts, random.integers(min(1, len(rows) - 1), near.shape[1], size=len(starts))]
    steps = (numbers[ends] - numbers[starts]).filled(0) * random.random((len(starts), 1))
    is_whole = (numbers == numbers.round()).filled(True).all(axis=0)
    return (rows[starts] + np.where(is_whole, steps.round(), steps)).astype(np.float32)
