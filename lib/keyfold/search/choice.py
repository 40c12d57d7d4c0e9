"""Chooses the model, and scores the result on the held-out rows."""

from dataclasses import replace
from typing import Any

from keyfold.engine.kernel import Floats
from keyfold.progress import Progress
from keyfold.search.proposal import Verdict
from keyfold.search.study import Study
from keyfold.search.trials import Recipe, Trials

MODELS: list[dict[str, Any]] = [
    {},
    {"extra_trees": True, "min_data_in_leaf": 10, "feature_fraction": 0.3},
    {"num_leaves": 4},
]


def first_predictions(trials: Trials, recipe: Recipe) -> Floats:
    """Out of fold, from a few coarse trees."""
    quick = replace(recipe, params={"learning_rate": 0.25, "num_leaves": 15})
    return trials.run(quick, trials.holdout.crossed, 30).predictions


def choose_model(study: Study, trials: Trials, raw: Recipe, featured: Recipe, progress: Progress) -> Recipe:
    holdout = trials.holdout
    cuts = holdout.inner[: study.budget.affords(1e6, len(holdout.chosen_by) * 60, most=4)]
    recipes = [raw, *(replace(featured, params=params) for params in MODELS)]
    with progress.stage("Choosing the model", len(recipes)) as advance:
        tried = []
        for recipe in recipes:
            tried.append(trials.run(recipe, cuts))
            advance()
    best = max(range(len(tried)), key=lambda place: trials.sign * tried[place].score)
    with progress.stage("Scoring on the held-out rows"):
        scores = {place: trials.run(recipes[place], [holdout.outer], tried[place].rounds).score for place in {0, best}}
    best = best if trials.sign * scores[best] >= trials.sign * scores[0] else 0
    held = holdout.outer
    study.proposal.verdict = Verdict(
        trials.metric, len(held.validated), holdout.how, trials.constant_score(held), scores[0], scores[best]
    )
    if recipes[best].params:
        study.suggest("model", "params", dict(recipes[best].params), "the best of the models that were tried")
    return recipes[best]
