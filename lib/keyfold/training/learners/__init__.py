"""Learners. One fits a library's model on a fold; the others wrap learners, and so combine freely."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keyfold.config.model import MEMBERS, Model, Objective, Recipe
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import KeepingSign
from keyfold.training.learners.base import Fitted, Learner, Validated
from keyfold.training.learners.boosting import Booster
from keyfold.training.learners.combining import Average, PerColumn, Stack
from keyfold.training.learners.imbalance import Rebalanced
from keyfold.training.learners.tuning import SPACES, Tuned
from keyfold.training.learners.two_stage import TwoStage
from keyfold.training.learners.with_catboost import CatBoost
from keyfold.training.learners.with_lightgbm import LightGBM
from keyfold.training.learners.with_sklearn import Scikit
from keyfold.training.learners.with_xgboost import XGBoost

BOOSTERS: dict[str, type[Booster]] = {"lightgbm": LightGBM, "xgboost": XGBoost, "catboost": CatBoost}
_MONOTONE = ("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc")
_FOR_ONE_COLUMN = {"num_leaves": 4, "learning_rate": 0.25, "feature_fraction": 1.0, "max_bin": 63}


def learner_for(model: Model, is_nested: bool = True) -> Learner:
    """Without `is_nested`, a tuned model is scored on the folds that chose its parameters, which flatters it."""
    return KeepingSign(_build(model, model, is_nested))


def monotone_signs(recipe: Recipe) -> dict[str, int]:
    """The monotone constraints of a model and of its members, by column."""
    given = next((recipe.params[name] for name in _MONOTONE if name in recipe.params), None)
    signs = {name: sign for member in recipe.members for name, sign in monotone_signs(member).items()}
    return signs | ({name: int(sign) for name, sign in given.items() if sign} if isinstance(given, dict) else {})


def library_of(recipe: Recipe) -> str:
    """The kind that takes a recipe's `params`."""
    return "lightgbm" if recipe.kind in MEMBERS else recipe.kind


def _build(recipe: Recipe, model: Model, is_nested: bool) -> Learner:
    if recipe.tune:

        def trial(params: Mapping[str, Any]) -> Learner:
            fixed = recipe.model_copy(update={"tune": None, "params": recipe.params | dict(params)})
            return _build(fixed, model, is_nested)

        usual = {name: span for name, span in SPACES[library_of(recipe)].items() if name not in recipe.params}
        return Tuned(trial, recipe.tune, recipe.tune.space or usual, model.seed, is_nested)
    if recipe.kind in MEMBERS:
        learner = _combined(recipe, model, is_nested)
    else:
        booster = BOOSTERS.get(recipe.kind)
        learner = (
            booster(recipe.params, model.max_rounds, model.seed)
            if booster
            else Scikit(recipe.kind, recipe.params, model.seed)
        )
        if recipe.imbalance:
            learner = Rebalanced(learner, recipe.imbalance, model.seed)
    return _WithObjective(learner, recipe.objective) if recipe.objective else learner


def _combined(recipe: Recipe, model: Model, is_nested: bool) -> Learner:
    def member(part: Recipe) -> Learner:
        return _build(part.model_copy(update={"imbalance": part.imbalance or recipe.imbalance}), model, is_nested)

    if recipe.kind == "per_column":
        return PerColumn(
            member(recipe.members[0] if recipe.members else Recipe(params=_FOR_ONE_COLUMN | recipe.params))
        )
    if recipe.kind == "two_stage":
        stages = recipe.members or [Recipe(params=recipe.params)]
        return TwoStage(member(stages[0]), _build(stages[-1], model, is_nested))
    members = list(map(member, recipe.members))
    return Average(members) if recipe.kind == "average" else Stack(members, usual_weight=1 / len(members))


@dataclass(frozen=True)
class _WithObjective(Learner):
    learner: Learner
    objective: Objective

    def fit(self, fold: Fold) -> Fitted:
        return self.learner.fit(self._aimed(fold))

    def validate(self, folds: Sequence[Fold]) -> Validated:
        validated = self.learner.validate([self._aimed(fold) for fold in folds])
        return replace(validated, learner=replace(self, learner=validated.learner))

    def _aimed(self, fold: Fold) -> Fold:
        if fold.task.kind != "amount" or fold.task.objective == self.objective:
            return fold
        return replace(fold, task=replace(fold.task, objective=self.objective), to_beat=-np.inf)
