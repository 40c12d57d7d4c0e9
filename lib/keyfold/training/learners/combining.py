"""Averages, stacks, and one model for each column."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyfold.config.model import Model, Recipe
from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.training.explanation import Explanation, Link, linked, unlinked
from keyfold.training.folds import Fold
from keyfold.training.learners.base import (
    Build,
    Constant,
    Fitted,
    Kind,
    Learner,
    Validated,
    has_nothing_to_learn,
    shares,
)
from keyfold.training.learners.narrowing import Narrowed

_FOR_ONE_COLUMN = {"num_leaves": 4, "learning_rate": 0.25, "feature_fraction": 1.0, "max_bin": 63}
_SMALLEST = 1e-7
_PULL = 5.0  # Towards the usual weights, in units of log likelihood. It decides only where the rows do not.


def _linked(link: Link, predictions: Array, constant: Array) -> Array:
    """How far predictions lie from the constant, on the scale on which effects add up."""
    if link in ("identity", "log1p"):
        return linked(link, predictions) - linked(link, constant)
    if link == "log":
        return np.log(np.maximum(predictions / constant, _SMALLEST))
    chance, usual = (np.clip(values, _SMALLEST, 1 - _SMALLEST) for values in (predictions, constant))
    return np.log(chance / usual) - (np.log((1 - chance) / (1 - usual)) if link == "logit" else 0)


def _unlinked(link: Link, effects: Array, constant: Array) -> Array:
    if link in ("identity", "log1p"):
        return unlinked(link, linked(link, constant) + effects)
    raised = constant * np.exp(np.clip(effects, -50, 50))
    if link == "log":
        return raised
    return raised / (raised + 1 - constant if link == "logit" else raised.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Blend(Fitted):
    members: list[Fitted]
    weights: list[float]
    spreads: list[float]  # How far each member moves a prediction.
    link: Link = "identity"
    constant: float | list[float] = 0.0
    offset: float | list[float] = 0.0

    def predict(self, matrix: Array, threads: int) -> Array:
        constant, effects = np.array(self.constant), np.array(self.offset)
        for member, weight in zip(self.members, self.weights, strict=True):
            effects = effects + weight * _linked(self.link, member.predict(matrix, threads), constant)
        return _unlinked(self.link, effects, constant)

    def importances(self, width: int) -> Floats:
        return shares(np.array(self.spreads) @ np.array([member.importances(width) for member in self.members]))

    def explain(self, matrix: Array, threads: int) -> Explanation:
        constant = np.array(self.constant)
        start = linked(self.link, constant)
        parts = []
        for member, weight in zip(self.members, self.weights, strict=True):
            explained = member.explain(matrix, threads).on(self.link)
            # `predict` holds a member's extreme predictions within bounds, and takes its classes' log probabilities.
            effects = _linked(self.link, member.predict(matrix, threads), constant)
            explained = explained.on("identity").on(self.link) if self.link == "softmax" else explained
            parts.append(explained.adding_up_to(start + effects).scaled(weight, -weight * start))
        return sum(parts[1:], parts[0]).scaled(1, start + np.array(self.offset))


@dataclass(frozen=True)
class Average(Kind):
    members: Sequence[Learner]

    @classmethod
    def of(cls, recipe: Recipe, model: Model, build: Build) -> Learner:
        return cls([build(recipe.passed_to(member)) for member in recipe.members])

    def fit(self, fold: Fold) -> Fitted:
        equal = [1 / len(self.members)] * len(self.members)
        return Blend([member.fit(fold) for member in self.members], equal, equal)

    def validate(self, folds: Sequence[Fold]) -> Validated:
        folds = [replace(fold, to_beat=-np.inf) for fold in folds]  # A member need not win alone.
        return averaged([member.validate(folds) for member in self.members])


def averaged(each: Sequence[Validated]) -> Validated:
    means = [np.mean(of_fold, axis=0) for of_fold in zip(*(member.predictions for member in each), strict=True)]
    late_gain = sum(member.late_gain for member in each) / len(each)
    return Validated(means, Average([member.learner for member in each]), late_gain=late_gain)


@dataclass(frozen=True)
class Stack(Kind):
    """A linear model of the members' out-of-fold predictions, with no negative weight.

    Those predictions come from inner folds, so the weights never see a row that the stack is scored on.
    """

    members: Sequence[Learner]
    usual_weight: float

    @classmethod
    def of(cls, recipe: Recipe, model: Model, build: Build) -> Learner:
        return cls([build(recipe.passed_to(member)) for member in recipe.members], 1 / len(recipe.members))

    def fit(self, fold: Fold) -> Fitted:
        if has_nothing_to_learn(fold):
            return Constant.of(fold)
        if fold.task.loss == "pinball":
            raise InputError("model.kind: stack and per_column cannot predict a quantile. Use a booster or average.")
        inner, link, settled, effects = fold.inner(), fold.task.link, [], []
        # Each fold's own constant is taken off. It runs against its validated labels, and would mislead the weights.
        constants = [each.constant() for each in inner]
        for member in self.members:
            validated = member.validate(inner)
            settled.append(validated.learner)
            with np.errstate(invalid="ignore"):  # A fold with no amount but 0 has no effects.
                by_fold = [_linked(link, *pair) for pair in zip(validated.predictions, constants, strict=True)]
            effects.append(np.nan_to_num(np.concatenate(by_fold)))
        weights, offset = self._weigh(
            fold, link, np.stack(effects, axis=-1), np.concatenate([f.validated for f in inner])
        )
        spreads = weights * [of_member.std() for of_member in effects]
        kept = np.flatnonzero(weights)
        if not len(kept):
            return Constant.of(fold)
        members, constant = [settled[place].fit(fold) for place in kept], fold.constant().tolist()
        return Blend(members, weights[kept].tolist(), spreads[kept].tolist(), link, constant, offset.tolist())

    def _weigh(self, fold: Fold, link: Link, effects: Array, rows: Array) -> tuple[Floats, Array]:
        """By maximum likelihood. `effects` has a member in each place of its last axis."""
        from scipy.optimize import minimize

        (labels, weights), constant, count = fold.truth(rows), fold.constant(), len(self.members)
        mass = shares(np.ones(len(rows)) if weights is None else weights)
        if link == "log1p":
            link, labels, constant = "identity", np.log1p(labels), np.log1p(constant)
        if link == "softmax":
            labels, mass = np.eye(fold.task.class_count)[labels.astype(int)], mass[:, None]
        # Amounts are put in units that make the loss a log likelihood, near enough.
        unit = {"identity": labels.std() or 1.0, "log": float(constant) if link == "log" else 1.0}.get(link, 1.0)
        step = unit if link == "identity" else 1.0
        start, pull = np.append(np.full(count, self.usual_weight), np.zeros(constant.size)), _PULL / len(rows)

        def loss(point: Floats) -> tuple[float, Floats]:
            predicted = _unlinked(link, effects @ point[:count] + point[count:] * step, constant)
            misses = mass * (predicted - labels) / unit
            if link == "identity":
                losses = ((predicted - labels) / unit) ** 2 / 2
            else:
                losses = -labels / unit * np.log(np.maximum(predicted / unit, 1e-300))
                if link != "softmax":
                    rest = np.log(np.maximum(1 - predicted, 1e-300))
                    losses += predicted / unit if link == "log" else (labels - 1) * rest
            slopes = np.append(np.tensordot(misses, effects, misses.ndim) / step, misses.sum(axis=0))
            away = point - start
            return (mass * losses).sum() + pull * away @ away / 2, slopes + pull * away

        bounds = [(0, None)] * count + [(None, None)] * constant.size
        best = minimize(loss, start, jac=True, bounds=bounds, tol=1e-10).x
        return best[:count], (best[count:] * step).reshape(constant.shape)


@dataclass(frozen=True)
class PerColumn(Kind):
    """A stack of one small model for each column, which also sees the features that have that column as their key."""

    member: Learner

    @classmethod
    def of(cls, recipe: Recipe, model: Model, build: Build) -> Learner:
        member = recipe.members[0] if recipe.members else Recipe(params=_FOR_ONE_COLUMN | recipe.params)
        return cls(build(recipe.passed_to(member)))

    def fit(self, fold: Fold) -> Fitted:
        groups = defaultdict(list)
        for place, column in enumerate(fold.inputs):
            groups[column.about or column.name].append(place)
        members = [Narrowed(self.member, lambda _, kept=kept: kept) for kept in groups.values()]  # type: ignore[misc]
        # Where columns are independent their effects add up, so the usual weight is 1.
        return Stack(members, usual_weight=1.0).fit(fold)
