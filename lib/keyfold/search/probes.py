"""What a few rough trees can tell, at a small part of the cost of a real model."""

from dataclasses import replace

import numpy as np

from keyfold.config.model import Model
from keyfold.search.choice import is_clearly_better
from keyfold.search.residuals import Residuals
from keyfold.search.trials import FeatureSet, Trials
from keyfold.training.learners import learner_for
from keyfold.training.learners.with_lightgbm import LightGBM
from keyfold.training.suspects import suspects

_ROUGH = {"learning_rate": 0.25, "num_leaves": 15, "max_bin": 63}


def residuals(trials: Trials, inputs: FeatureSet) -> Residuals:
    """What the trees leave unexplained, out of fold."""
    holdout, task = trials.holdout, trials.study.task
    by_loss = replace(task, metric="logloss" if task.class_count else "rmse", objective="squared")
    folds = [replace(fold, task=by_loss) for fold in trials.folds(inputs, holdout.crossed)]
    predictions = learner_for(Model(params=_ROUGH, max_rounds=30)).validate(folds).out_of_fold(folds)
    labels, weights = folds[0].truth(rows := holdout.chosen_by)
    times = trials.study.seconds[rows] if holdout.is_forward else None
    parts = holdout.rows.row_folds[rows].astype(np.int32)
    return Residuals(labels, predictions[rows], parts, bool(task.class_count), weights, times)


def giveaways(trials: Trials, inputs: FeatureSet) -> list[str]:
    """A sentence on each column that the label all but follows from."""
    if not inputs.columns:
        return []
    (fold,) = trials.folds(inputs, trials.holdout.inner[:1])
    model = LightGBM(_ROUGH, max_rounds=8, seed=0, rounds=8, size=len(fold.fitted)).fit(fold)
    return list(suspects(fold, model.importances(len(fold.columns))))


def helps(trials: Trials, inputs: FeatureSet, richer: FeatureSet, errors: float = 1) -> bool:
    """Whether the trees do better with the `richer` inputs, by so many standard errors."""
    if len(richer.columns) + len(richer.entries) == len(inputs.columns) + len(inputs.entries):
        return False
    learner = learner_for(Model(params=_ROUGH | {"feature_fraction": 1}, max_rounds=30))
    plain_folds, rich_folds = (trials.folds(each, trials.holdout.inner[:1]) for each in (inputs, richer))
    return is_clearly_better(learner.validate(rich_folds), learner.validate(plain_folds), rich_folds, errors)
