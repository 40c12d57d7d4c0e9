"""For amounts that are mostly zero: the chance that there is one, times how much it is if so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyfold.config.model import Model, Recipe
from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.training.explanation import Explanation
from keyfold.training.folds import Fold
from keyfold.training.learners.base import Build, Fitted, Kind, Learner, Validated, shares
from keyfold.training.task import Task


@dataclass(frozen=True)
class Product(Fitted):
    whether: Fitted
    how_much: Fitted

    def predict(self, matrix: Array, threads: int) -> Array:
        return self.whether.predict(matrix, threads) * self.how_much.predict(matrix, threads)

    def importances(self, width: int) -> Floats:
        return shares(self.whether.importances(width) + self.how_much.importances(width))

    def explain(self, matrix: Array, threads: int) -> Explanation:
        whether, how_much = self.whether.explain(matrix, threads), self.how_much.explain(matrix, threads)
        if how_much.link == "log":
            return whether.on("log") + how_much
        # A change in either factor counts at the mean of the other one's base and value, which is exact.
        whether, how_much = whether.on("identity"), how_much.on("identity")
        both = whether.scaled((how_much.base + how_much.total) / 2) + how_much.scaled(
            (whether.base + whether.total) / 2
        )
        return replace(both, base=whether.base * how_much.base)


@dataclass(frozen=True)
class TwoStage(Kind):
    whether: Learner
    how_much: Learner

    @classmethod
    def of(cls, recipe: Recipe, model: Model, build: Build) -> Learner:
        stages = recipe.members or [Recipe(params=recipe.params)]
        return cls(build(recipe.passed_to(stages[0])), build(stages[-1]))

    def fit(self, fold: Fold) -> Fitted:
        (first,), (second,) = _stages([fold])
        return Product(self.whether.fit(first), self.how_much.fit(second))

    def validate(self, folds: Sequence[Fold]) -> Validated:
        first, second = _stages(folds)
        whether, how_much = self.whether.validate(first), self.how_much.validate(second)
        products = list(map(np.multiply, whether.predictions, how_much.predictions))
        return Validated(products, TwoStage(whether.learner, how_much.learner))


def _stages(folds: Sequence[Fold]) -> tuple[list[Fold], list[Fold]]:
    task = folds[0].task
    if task.kind != "amount":
        raise InputError("model.kind: two_stage is for amounts, and the target is a set of classes. Choose another.")
    if task.loss == "pinball":
        raise InputError("model.kind: two_stage cannot predict a quantile. Use lightgbm, xgboost or catboost.")
    first, second = [], []
    for fold in (replace(fold, to_beat=-np.inf) for fold in folds):  # Each stage has a score of its own.
        some = fold.labels != 0
        if not some[fold.fitted].any():
            raise InputError("model.kind: a fold has no amount but 0 to fit the second stage on. Use stratified folds.")
        flags = some.astype(np.float64)
        first.append(replace(fold, task=Task("binary", "logloss"), labels=flags))
        # The second stage predicts every validated row, and is judged on those with an amount.
        judged, sizes = flags if fold.weights is None else flags * fold.weights, replace(task, metric=task.loss)
        second.append(replace(fold.fitting_on(fold.fitted[some[fold.fitted]]), task=sizes, weights=judged))
    return first, second
