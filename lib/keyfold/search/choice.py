"""Chooses the model and whether to keep the features, and then scores the result on the held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from keyfold.config.model import Model
from keyfold.io.arrays import Array
from keyfold.progress import Progress
from keyfold.search.proposal import HeldOutScores
from keyfold.search.study import Study
from keyfold.search.trials import FeatureSet, Trials
from keyfold.training.folds import Fold
from keyfold.training.learners import learner_for
from keyfold.training.learners.base import Constant, Validated, held_out
from keyfold.training.learners.boosting import column_share, stride
from keyfold.training.learners.combining import averaged
from keyfold.training.task import merit

WORK = 6e5  # The cells of the matrices on which each model is tried.
LINEAR_WORK = 3e6  # The cells of the largest table for which a linear model is quick enough to fit in every fold.
MOST_ROUNDS = 500
SPARE_ROUNDS = 2  # A job may take this many times the rounds that did best here.
SLICES = 8  # Of the validated rows. How two models' scores differ over them says how far to trust a lead.
LEAST_LEAD = 0.001  # Of the score. Features that add less are not worth a longer job.
USUAL, DEEP, SHALLOW = "the usual trees", "deep trees", "shallow trees"
DAMPED, RANDOM = "deep, damped trees", "trees with random splits"
_TREES: dict[str, dict[str, Any]] = {
    DEEP: {"num_leaves": 63, "min_data_in_leaf": 10, "lambda_l2": 1, "learning_rate": 0.1},
    SHALLOW: {"num_leaves": 4, "learning_rate": 0.1},
    DAMPED: {"num_leaves": 63, "lambda_l2": 20, "max_bin": 63, "feature_fraction": 0.3, "learning_rate": 0.05},
    RANDOM: {"extra_trees": True, "num_leaves": 31, "max_bin": 63, "feature_fraction": 0.3, "learning_rate": 0.06},
}
# With few rows for each column, most of a tree's time goes on the columns' bins.
_FOR_WIDE_TABLES, ROWS_A_COLUMN = {"max_bin": 31, "learning_rate": 0.1}, 500
# With the usual penalty, and with one for faint signals.
_LOGISTIC: list[dict[str, Any]] = [{"kind": "logistic"}, {"kind": "logistic", "params": {"C": 0.002}}]
_RIDGE: list[dict[str, Any]] = [{"kind": "ridge"}, {"kind": "ridge", "params": {"alpha": 2000}}]


@dataclass(frozen=True)
class Tried:
    name: str
    settings: dict[str, Any]
    validated: Validated
    merit: float


def choose(trials: Trials, raw: FeatureSet, featured: FeatureSet, is_free: bool, progress: Progress) -> FeatureSet:
    """Returns what the model is to be given. `is_free` says that the user left the model open."""
    study, holdout, metric = trials.study, trials.holdout, trials.study.task.guide
    cells = len(holdout.chosen_by) * (len(featured.columns) + len(featured.entries)) * study.bench.outputs
    splits = holdout.inner[: study.budget.affords(WORK, cells, most=len(holdout.inner))]
    (outer,) = trials.folds(raw, [holdout.outer])

    def score(predictions: Array) -> float:
        labels, weights = outer.truth(outer.validated)
        return study.task.score(metric, labels, predictions, weights)

    def best_on(inputs: FeatureSet) -> tuple[Tried, float]:
        with progress.stage("Choosing the model") as advance:
            folds = [replace(fold, advance=advance) for fold in trials.folds(inputs, splits)]
            best = _best_model(trials, inputs, folds) if is_free else _try(study, "", {}, folds)
        with progress.stage("Scoring on the held-out rows"):
            (fold,) = trials.folds(inputs, [holdout.outer])
            return best, score(held_out(best.validated.learner.fit(fold), fold))

    best, of_best = best_on(featured)
    of_raw = of_best
    if featured.entries or featured.columns != raw.columns:
        # The held-out rows choose the baseline's rounds. That saves a fit, and can only flatter the baseline.
        with progress.stage("Scoring the raw columns"):
            of_raw = score(_try(study, "", {}, [outer]).validated.predictions[0])
    # The features were chosen by the inner splits' rows, which flatter them. So they must help the held-out rows too.
    if featured.entries and not merit(metric, of_best - of_raw) > LEAST_LEAD * abs(of_raw):
        featured, (best, of_best) = raw, best_on(raw)
        of_raw = of_best
    if np.isnan(of_best):
        study.proposal.notes.append("One class has so few rows that none is held out, so there is no score.")
    else:
        constant = score(Constant.of(outer).repeated(len(outer.validated)))
        study.proposal.verdict = HeldOutScores(metric, len(outer.validated), holdout.how, constant, of_raw, of_best)
    for place, (setting, value) in enumerate(best.settings.items()):
        study.suggest("model", setting, value, "" if place else f"{best.name}: no other model did clearly better")
    rounds, is_whole = best.validated.rounds, study.sample.train_rows == study.sample.all_train_rows
    if is_free and featured.entries and is_whole and rounds and rounds < MOST_ROUNDS / SPARE_ROUNDS:
        study.suggest(
            "model", "max_rounds", 100 * math.ceil(SPARE_ROUNDS * rounds / 100) + 100, f"about {rounds} did best"
        )
    return featured


def _best_model(trials: Trials, inputs: FeatureSet, folds: Sequence[Fold]) -> Tried:
    study, width = trials.study, len(folds[0].columns)
    cells = study.sample.all_train_rows * width * study.bench.outputs
    is_wide = cells > WORK and study.sample.all_train_rows < ROWS_A_COLUMN * width

    def trees(name: str, to_beat: float = -np.inf) -> Tried:
        params = (_FOR_WIDE_TABLES if is_wide else {}) | _TREES.get(name, {})
        if "learning_rate" in params:
            params["learning_rate"] *= stride(study.task)
        if "feature_fraction" in params:
            params["feature_fraction"] = round(column_share(width, params["feature_fraction"]), 2)
        return _try(study, name, {"params": params} if params else {}, [replace(f, to_beat=to_beat) for f in folds])

    if inputs.is_encoded:
        # Out-of-fold encodings are noisy, so the first choice is trees that do not chase noise. Random splits hold up
        # best where the rows drift.
        first, *rivals = (RANDOM, USUAL, SHALLOW) if trials.holdout.is_forward else (DAMPED, RANDOM, SHALLOW)
        best = trees(first)
        for name in study.budget.while_it_lasts(rivals):
            rival = trees(name, best.merit)
            best = rival if is_clearly_better(rival.validated, best.validated, folds) else best
    else:
        best = usual = trees(USUAL)
        if study.budget.is_spent():
            return best
        shallow = trees(SHALLOW, usual.merit)
        # If depth clearly pays, more may. Otherwise the labels are noisy, and smoother trees may suit them.
        third = DEEP if is_clearly_better(usual.validated, shallow.validated, folds, errors=2) else RANDOM
        best = max(usual, shallow, trees(third, max(usual.merit, shallow.merit)), key=attrgetter("merit"))
    if cells > LINEAR_WORK or study.task.loss in ("pinball", "rmsle") or study.budget.is_spent():
        return best

    kinds = _LOGISTIC if study.task.class_count else _RIDGE
    linear = max((_try(study, "a linear model", settings, folds) for settings in kinds), key=attrgetter("merit"))
    both = _mean(best, linear, folds)
    # A mean is seldom much worse than its better member, so any lead will do.
    best = both if both.merit > best.merit else best
    return linear if is_clearly_better(linear.validated, best.validated, folds) else best


def _mean(first: Tried, second: Tried, folds: Sequence[Fold]) -> Tried:
    """From their predictions, with no further fit."""
    members = first.validated, second.validated
    validated = replace(averaged(members), rounds=max(member.rounds or 0 for member in members))
    settings = {"kind": "average", "members": [tried.settings or {"kind": "lightgbm"} for tried in (first, second)]}
    return Tried(f"the mean of {first.name} and {second.name}", settings, validated, validated.merit(folds))


def _try(study: Study, name: str, settings: dict[str, Any], folds: Sequence[Fold]) -> Tried:
    given = study.job.model.model_dump(exclude_unset=True, exclude={"tune"})  # Tuning is for the run.
    rounds = {"max_rounds": min(MOST_ROUNDS, study.job.model.max_rounds)}
    validated = learner_for(Model.model_validate(given | rounds | settings)).validate(folds)
    return Tried(name, settings, validated, validated.merit(folds))


def is_clearly_better(rival: Validated, holder: Validated, folds: Sequence[Fold], errors: float = 1) -> bool:
    """Whether the rival leads by over so many standard errors."""
    task, (labels, weights) = folds[0].task, folds[0].truth(np.concatenate([fold.validated for fold in folds]))
    order = np.argsort(labels, kind="stable")  # So that each slice has its share of a rare class.

    def lead_in(rows: Array) -> float:
        predictions = (np.concatenate(each.predictions)[rows] for each in (rival, holder))
        its_weights = None if weights is None else weights[rows]
        of_rival, of_holder = (task.score(task.guide, labels[rows], each, its_weights) for each in predictions)
        return of_rival - of_holder

    error = np.nan_to_num([lead_in(order[first::SLICES]) for first in range(SLICES)]).std(ddof=1) / np.sqrt(SLICES)
    return rival.merit(folds) - holder.merit(folds) > errors * error
