"""What a few rough trees can tell, before any feature is sought."""

from dataclasses import replace

from keyfold.config.model import Model
from keyfold.io.arrays import Array
from keyfold.search.choice import Tried, clearly_better
from keyfold.search.trials import Lineup, Trials
from keyfold.training.learners import learner_for
from keyfold.training.learners.with_lightgbm import LightGBM
from keyfold.training.suspects import suspects

_ROUGH = {"learning_rate": 0.25, "num_leaves": 15, "max_bin": 63}


def first_predictions(trials: Trials, inputs: Lineup) -> Array:
    """Out of fold, from a few rough trees."""
    task = trials.task
    by_loss = replace(task, metric="logloss" if task.class_count else "rmse", objective="squared")
    folds = [replace(fold, task=by_loss) for fold in trials.folds(inputs, trials.holdout.crossed)]
    return learner_for(Model(params=_ROUGH, max_rounds=30)).validate(folds).out_of_fold(folds)


def giveaways(trials: Trials, inputs: Lineup) -> list[str]:
    """A sentence on each column that the label all but follows from."""
    (fold,) = trials.folds(inputs, trials.holdout.inner[:1])
    model = LightGBM(_ROUGH, max_rounds=8, seed=0, rounds=8, size=len(fold.fitted)).fit(fold)
    return list(suspects(fold, model.importances(len(fold.columns))))


def helps(trials: Trials, inputs: Lineup, column: str) -> bool:
    """Whether rough trees do clearly better with one more column."""
    settings, tried = {"params": _ROUGH | {"feature_fraction": 1}, "max_rounds": 30}, []
    for own in inputs, replace(inputs, columns=[*inputs.columns, column]):
        folds = trials.folds(own, trials.holdout.inner[:1])
        validated = learner_for(Model.model_validate(settings)).validate(folds)
        tried.append(Tried("", settings, validated, validated.merit(folds)))
    return clearly_better(tried[0], tried[1], folds, errors=3) is tried[1]
