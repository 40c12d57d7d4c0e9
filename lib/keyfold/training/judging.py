"""Scores over folds, comparisons with baselines, and what they come to in words."""

from collections.abc import Sequence

import numpy as np

from keyfold.io.arrays import Array
from keyfold.store.manifest import Baseline, Score
from keyfold.training.folds import Fold
from keyfold.training.task import merit

CONFIDENCE = 0.95
CONSTANT, RAW = "constant", "raw columns"


def threshold_of(folds: Sequence[Fold], predictions: Sequence[Array]) -> float:
    labels, weights = folds[0].truth(np.concatenate([fold.validated for fold in folds]))
    return folds[0].task.threshold(labels, np.concatenate(predictions), weights)


def fold_scores(metric: str, folds: Sequence[Fold], predictions: Sequence[Array]) -> list[float]:
    """NaN where a fold has none. A fold's F1 is at the threshold that the other folds choose."""
    scores = []
    for place, (fold, predicted) in enumerate(zip(folds, predictions, strict=True)):
        (labels, weights), threshold = fold.truth(fold.validated), 0.5
        if metric == "f1" and fold.task.kind == "binary" and len(folds) > 1:
            others = [other for other in range(len(folds)) if other != place]
            threshold = threshold_of([folds[other] for other in others], [predictions[other] for other in others])
        scores.append(fold.task.score(metric, labels, predicted, weights, threshold))
    return scores


def summed_up(scores: Sequence[float]) -> Score | None:
    if not (defined := [score for score in scores if not np.isnan(score)]):
        return None
    spread = float(np.std(defined, ddof=1)) if len(defined) > 1 else 0.0
    return Score(mean=float(np.mean(defined)), spread=spread, splits=defined)


def compare(name: str, folds: Sequence[Fold], scores: Sequence[float], predictions: Sequence[Array]) -> Baseline:
    """The model's `scores` against a baseline's predictions, fold by fold.

    The interval is Student's, widened as Nadeau and Bengio advise, because the folds share their fitted rows.
    """
    from scipy.special import stdtrit

    metric = folds[0].task.metric
    of_baseline = fold_scores(metric, folds, predictions)
    score = summed_up(of_baseline)
    gains = summed_up([merit(metric, gain) for gain in np.subtract(scores, of_baseline).tolist()])
    assert score and gains
    if (count := len(gains.splits)) < 2:
        return Baseline(name=name, score=score, gain=gains.mean, interval=None)
    overlap = sum(len(fold.validated) for fold in folds) / sum(len(fold.fitted) for fold in folds)
    reach = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * gains.spread * np.sqrt(1 / count + overlap)
    return Baseline(name=name, score=score, gain=gains.mean, interval=(gains.mean - reach, gains.mean + reach))


def verdict(baselines: Sequence[Baseline]) -> str:
    return " ".join(_sentence(baseline) for baseline in baselines)


def _sentence(baseline: Baseline) -> str:
    low, high = baseline.interval or (-np.inf, np.inf)
    if low > 0 and baseline.is_cut_short:
        return "The features lead, but the raw columns ran out of rounds. Raise `model.max_rounds` to compare them."
    if low > 0:
        of_model, of_features = "beats", "help"
    elif baseline.gain > 0:
        of_model, of_features = "is not clearly better than", "do not clearly help"
    elif high >= 0:
        of_model, of_features = "is no better than", "do not help"
    else:
        of_model, of_features = "is worse than", "do harm: the raw columns alone score better"
    return f"The model {of_model} a constant." if baseline.name == CONSTANT else f"The features {of_features}."


def is_beaten(baseline: Baseline) -> bool:
    return bool(baseline.interval and baseline.interval[0] > 0) and not baseline.is_cut_short
