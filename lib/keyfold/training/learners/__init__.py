"""Learners. One fits a library's model on a fold; the others wrap learners, and so combine freely."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from keyfold.config.model import Model, Objective, Recipe
from keyfold.registry import imported, model_kind
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import KeepingSign
from keyfold.training.learners.base import Fitted, Kind, Learner, Validated
from keyfold.training.learners.imbalance import Rebalanced
from keyfold.training.learners.tuning import Tuned

_MONOTONE = ("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc")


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
    return "lightgbm" if recipe.combines else recipe.kind


def learner_class(kind: str) -> type[Kind]:
    return imported(model_kind(kind).learner)


def _build(recipe: Recipe, model: Model, is_nested: bool) -> Learner:
    build = partial(_build, model=model, is_nested=is_nested)
    if recipe.tune:

        def trial(params: Mapping[str, Any]) -> Learner:
            return build(recipe.model_copy(update={"tune": None, "params": recipe.params | dict(params)}))

        space = learner_class(library := library_of(recipe)).space(library)
        usual = {name: span for name, span in space.items() if name not in recipe.params}
        return Tuned(trial, recipe.tune, recipe.tune.space or usual, model.seed, is_nested)
    learner = learner_class(recipe.kind).of(recipe, model, build)
    if recipe.imbalance and not recipe.combines:
        learner = Rebalanced(learner, recipe.imbalance, model.seed)
    return _WithObjective(learner, recipe.objective) if recipe.objective else learner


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
