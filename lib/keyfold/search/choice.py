"""Chooses the model and whether to keep the features, and then scores the result on the held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keyfold.config.model import Model
from keyfold.progress import Progress
from keyfold.search.proposal import Verdict
from keyfold.search.study import SMALL_TABLE, Study
from keyfold.search.trials import Lineup, Trials
from keyfold.training.folds import Fold
from keyfold.training.learners import learner_for
from keyfold.training.learners.base import Constant, Learner, Validated, held_out
from keyfold.training.learners.boosting import stride
from keyfold.training.learners.combining import averaged
from keyfold.training.task import merit

WORK = 2e6  # The cells of the matrices on which each model is tried.
MOST_ROUNDS = 500
SPARE_ROUNDS = 2  # A job may take this many times the rounds that did best here.
SLICES = 8  # Of the validated rows. How two models' scores differ over them says how far to trust a lead.
USUAL, DAMPED, RANDOM, SHALLOW = "the usual trees", "deep, damped trees", "trees with random splits", "shallow trees"
_TREES: dict[str, dict[str, Any]] = {
    DAMPED: {"num_leaves": 63, "lambda_l2": 20, "feature_fraction": 0.3, "learning_rate": 0.04},
    RANDOM: {"extra_trees": True, "num_leaves": 31, "max_bin": 63, "feature_fraction": 0.3, "learning_rate": 0.06},
    SHALLOW: {"num_leaves": 4, "learning_rate": 0.1},
}
# With the usual penalty, and with one for faint signals.
_LOGISTIC: list[dict[str, Any]] = [{"kind": "logistic"}, {"kind": "logistic", "params": {"C": 0.002}}]
_RIDGE: list[dict[str, Any]] = [{"kind": "ridge"}, {"kind": "ridge", "params": {"alpha": 2000}}]


@dataclass(frozen=True)
class Tried:
    name: str
    settings: dict[str, Any]
    validated: Validated
    merit: float


def choose(trials: Trials, raw: Lineup, featured: Lineup, is_free: bool, progress: Progress) -> Lineup:
    """Returns what the model is to be given. `is_free` says that the user left the model open."""
    study, holdout, metric = trials.study, trials.holdout, trials.task.guide
    cells = len(holdout.chosen_by) * (len(featured.columns) + len(featured.entries)) * study.bench.outputs
    splits = holdout.inner[: study.budget.affords(WORK, cells, most=len(holdout.inner))]

    with progress.stage("Validating on the raw columns"):
        plain = _try(study, USUAL if is_free else "", {}, trials.folds(raw, splits))

    def best_on(inputs: Lineup) -> Tried:
        is_raw = not inputs.entries and inputs.columns == raw.columns
        with progress.stage("Choosing the model") as advance:
            folds = [replace(fold, advance=advance) for fold in trials.folds(inputs, splits)]
            if is_free:
                return _best_model(study, inputs, folds, usual=plain if is_raw else None)
            return plain if is_raw else _try(study, "", {}, folds)

    def score(inputs: Lineup, learner: Learner | None) -> float:
        (fold,) = trials.folds(inputs, [holdout.outer])
        predictions = held_out(learner.fit(fold) if learner else Constant.of(fold), fold)
        return fold.task.score(metric, fold.labels[fold.validated], predictions)

    best = best_on(featured)
    with progress.stage("Scoring on the held-out rows"):
        of_raw = score(raw, plain.validated.learner)
        of_best = of_raw if best is plain else score(featured, best.validated.learner)
    # The keys were chosen by the inner splits' rows, which flatter them. So they must help the held-out rows too.
    lead = merit(metric, of_best - of_raw)
    if featured.entries and not (lead > 0 and lead + best.merit - plain.merit > 0):
        featured, best = raw, best_on(raw)
        of_best = of_raw if best is plain else score(raw, best.validated.learner)
    constant = score(Lineup([]), None)
    if np.isnan(of_best):
        study.proposal.notes.append("One class has so few rows that none is held out, so there is no score.")
    else:
        study.proposal.verdict = Verdict(metric, len(holdout.outer.validated), holdout.how, constant, of_raw, of_best)
    for place, (setting, value) in enumerate(best.settings.items()):
        study.suggest("model", setting, value, "" if place else f"{best.name}: no other model did clearly better")
    rounds = best.validated.rounds
    if is_free and featured.entries and study.is_small and rounds and rounds < MOST_ROUNDS:
        study.suggest("model", "max_rounds", 100 * math.ceil(SPARE_ROUNDS * rounds / 100), f"about {rounds} did best")
    return featured


def _best_model(study: Study, inputs: Lineup, folds: Sequence[Fold], usual: Tried | None) -> Tried:
    """`usual` is the usual trees, if they were tried on these folds already."""

    def trees(name: str) -> Tried:
        if name == USUAL:
            return usual or _try(study, name, {}, folds)
        params = _TREES[name] | {"learning_rate": _TREES[name]["learning_rate"] * stride(folds[0].task)}
        return _try(study, name, {"params": params}, folds)

    # Out-of-fold encodings are noisy, so with them the first choice is trees that do not chase noise.
    if not (is_encoded := any(entry.is_out_of_fold for entry in inputs.entries)):
        first, *rivals = USUAL, SHALLOW, RANDOM
    else:
        first, *rivals = (DAMPED, RANDOM, SHALLOW) if study.is_small else (RANDOM, USUAL, SHALLOW)
    best = trees(first)
    for name in study.budget.while_it_lasts(rivals):
        best = clearly_better(best, trees(name), folds, errors=1 if is_encoded else 0)
    if study.sample.all_train_rows >= SMALL_TABLE or study.budget.is_spent():
        return best

    kinds = _LOGISTIC if folds[0].task.class_count else _RIDGE
    linear = max((_try(study, "a linear model", settings, folds) for settings in kinds), key=lambda own: own.merit)
    both = _mean(best, linear, folds)
    # A mean is seldom much worse than its better member, so any lead will do.
    return clearly_better(both if both.merit > best.merit else best, linear, folds)


def _mean(first: Tried, second: Tried, folds: Sequence[Fold]) -> Tried:
    """From their predictions, with no further fit."""
    members = first.validated, second.validated
    validated = replace(averaged(members), rounds=max(own.rounds or 0 for own in members))
    settings = {"kind": "average", "members": [own.settings or {"kind": "lightgbm"} for own in (first, second)]}
    return Tried(f"the mean of {first.name} and {second.name}", settings, validated, validated.merit(folds))


def _try(study: Study, name: str, settings: dict[str, Any], folds: Sequence[Fold]) -> Tried:
    given = study.job.model.model_dump(exclude_unset=True, exclude={"tune"})  # Tuning is for the run.
    rounds = {"max_rounds": min(MOST_ROUNDS, study.job.model.max_rounds)}
    validated = learner_for(Model.model_validate(given | rounds | settings)).validate(folds)
    return Tried(name, settings, validated, validated.merit(folds))


def clearly_better(holder: Tried, rival: Tried, folds: Sequence[Fold], errors: float = 1) -> Tried:
    """The rival if it leads by over so many standard errors, and else the holder."""
    task, labels = folds[0].task, np.concatenate([fold.labels[fold.validated] for fold in folds])
    mine, theirs = (np.concatenate(own.validated.predictions) for own in (holder, rival))
    order = np.argsort(labels, kind="stable")  # So that each slice has its share of a rare class.
    leads = [
        task.score(task.guide, labels[rows], theirs[rows]) - task.score(task.guide, labels[rows], mine[rows])
        for rows in (order[start::SLICES] for start in range(SLICES))
    ]
    error = np.nan_to_num(leads).std(ddof=1) / np.sqrt(SLICES)
    return rival if rival.merit - holder.merit > errors * error else holder
