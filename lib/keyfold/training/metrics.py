"""Scores. AUC and Gini are exact under ties: tied rows share their places, whatever their order."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from keyfold.engine.kernels.kernel import Floats, kernel

_UNWEIGHTED = np.empty(0)
_ROUNDING = 1e-12


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that a row labelled 1 scores above one labelled 0, with ties as half. NaN for a single class.

    >>> auc([0, 0, 1, 1], [0.1, 0.4, 0.4, 0.8])
    0.875
    """
    y, s, w = _checked(labels, scores, weights)
    if not _is_binary(y):
        raise ValueError("AUC needs labels of 0 and 1. For amounts, use gini.")
    return 0.5 + _binary_gini(y == 1, s, w) / 2


def gini(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The normalised Gini of labels or amounts: 1 for their own order, 0 for chance. For 0 and 1 it is 2 AUC - 1.

    >>> gini([0, 0, 10, 90], [1, 2, 3, 4])
    1.0
    """
    y, s, w = _checked(labels, scores, weights)
    if _is_binary(y):
        return _binary_gini(y == 1, s, w)
    w = np.ones(len(y)) if w is None else w
    if not w.any() or np.ptp(y[w > 0]) == 0:
        return np.nan
    mass = w * (y - np.average(y, weights=w))  # Centred, so that a large mean does not drown the differences.

    def concentration(ranking: Floats) -> float:
        order = np.argsort(ranking)
        ranked = ranking[order]
        return _lead(ranked, mass[order], ranked, w[order])

    return concentration(s) / concentration(y)


def logloss(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    y, s, w = _checked(labels, scores, weights)
    return float(-np.average(np.log(np.maximum(np.where(y == 1, s, 1 - s), np.finfo(float).eps)), weights=w))


def rmse(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    y, s, w = _checked(labels, scores, weights)
    return float(np.sqrt(np.average((y - s) ** 2, weights=w)))


def rmsle(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The RMSE of log(1 + amount). A negative prediction counts as 0."""
    return rmse(np.log1p(labels), np.log1p(np.maximum(scores, 0)), weights)


def pinball(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None, quantile: float = 0.5) -> float:
    """The quantile loss: a prediction that is too low costs `quantile` per unit, and one too high `1 - quantile`."""
    y, s, w = _checked(labels, scores, weights)
    return float(np.average((y - s) * (quantile - (y < s)), weights=w))


def mae(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    y, s, w = _checked(labels, scores, weights)
    return float(np.average(np.abs(y - s), weights=w))


def deviance(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None, power: float = 1) -> float:
    """The mean Tweedie deviance, for a power from 1, which is Poisson's, to 2, which is gamma's."""
    y, s, w = _checked(labels, scores, weights)
    s = np.maximum(s, np.finfo(float).eps * (y.mean() or 1))
    if power == 1:
        half = y * np.log(np.where(y > 0, y, s) / s) - y + s
    elif power == 2:
        half = np.log(s / y) + y / s - 1
    else:
        one, two = 1 - power, 2 - power
        half = y**two / (one * two) - y * s**one / one + s**two / two
    return float(2 * np.average(half, weights=w))


def f1(labels: ArrayLike, decisions: ArrayLike, weights: ArrayLike | None = None) -> float:
    """For labels and decisions of 0 and 1. NaN if neither holds a 1."""
    y, d, w = _checked(labels, decisions, weights)
    either = np.average(y + d, weights=w)
    return float(2 * np.average(y * d, weights=w) / either) if either else np.nan


def average_precision(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The area under the precision-recall curve, as scikit-learn sums it. NaN if no row is labelled 1.

    >>> average_precision([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]) == (1 + 2 / 3) / 2
    True
    """
    ranking = Ranking.of(labels, scores, weights)
    return float(np.diff(ranking.recall, prepend=0) @ ranking.precision)


def recall_at_precision(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None, precision: float) -> float:
    """The highest recall of any threshold that has this precision or more."""
    ranking = Ranking.of(labels, scores, weights)
    return float(np.max(ranking.recall * (ranking.precision >= precision - _ROUNDING)))


def recall_at_rate(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None, rate: float) -> float:
    """The recall when this share of the rows is flagged, highest score first. Tied rows are flagged in proportion."""
    return Ranking.of(labels, scores, weights).recall_at(rate)


def best_threshold(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The score from which to say 1 for the highest F1. It lies midway between two scores that occur."""
    ranking = Ranking.of(labels, scores, weights)
    return ranking.threshold(int(np.argmax(ranking.found / (ranking.flagged + ranking.found[-1]))))


def threshold_at_precision(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None, precision: float) -> float:
    """The threshold of `recall_at_precision`. If none has that precision, it is 1, and flags next to nothing."""
    ranking = Ranking.of(labels, scores, weights)
    found = ranking.found * (ranking.precision >= precision - _ROUNDING)
    return ranking.threshold(int(np.argmax(found)) if found.any() else -1)


def threshold_at_rate(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None, rate: float) -> float:
    """The lowest threshold that flags no more than this share of the rows."""
    ranking = Ranking.of(labels, scores, weights)
    return ranking.threshold(int(np.count_nonzero(ranking.alert_rate <= rate + _ROUNDING)) - 1)


@dataclass(frozen=True)
class Ranking:
    """What is flagged at each distinct score, from the highest down, so that ties count together."""

    scores: Floats
    flagged: Floats  # The weight of the rows with that score or more.
    found: Floats  # The weighted sum of their labels.

    @classmethod
    def of(cls, labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None) -> "Ranking":
        y, s, w = _checked(labels, scores, weights)
        order = np.argsort(s)[::-1]
        s, w = s[order], np.ones(len(s)) if w is None else w[order]
        ends = np.flatnonzero(np.append(s[1:] < s[:-1], True))
        return cls(s[ends], np.maximum(np.cumsum(w)[ends], np.finfo(float).tiny), np.cumsum(y[order] * w)[ends])

    @property
    def alert_rate(self) -> Floats:
        return self.flagged / self.flagged[-1]

    @property
    def precision(self) -> Floats:
        return self.found / self.flagged

    @property
    def recall(self) -> Floats:
        return self.found / (self.found[-1] or np.nan)

    @property
    def false_alarms(self) -> Floats:
        return (self.flagged - self.found) / (self.flagged[-1] - self.found[-1])

    def recall_at(self, rate: float) -> float:
        """Tied rows are flagged in proportion."""
        return float(np.interp(rate, np.append(0, self.alert_rate), np.append(0, self.recall)))

    def threshold(self, last: int) -> float:
        """One that flags the scores up to the place `last`, or none for -1."""
        if last + 1 == len(self.scores):
            return 0.0
        return float(self.scores[last : last + 2].mean()) if last >= 0 else 1.0


# The other metrics are errors.
HIGHER_IS_BETTER = frozenset(
    {"auc", "gini", "average_precision", "recall_at_precision", "recall_at_rate", "f1", "accuracy"}
)


def _checked(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats, Floats | None]:
    y, s = np.asarray(labels, np.float64), np.asarray(scores, np.float64)
    w = None if weights is None else np.asarray(weights, np.float64)
    if y.ndim != 1 or s.shape != y.shape or (w is not None and w.shape != y.shape):
        raise ValueError("labels, scores and weights must be flat, and of one length.")
    if np.isnan(s).any() or not np.isfinite(y).all():
        raise ValueError("labels and scores may not be missing. Leave those rows out.")
    if w is not None and not ((w >= 0) & (w < np.inf)).all():
        raise ValueError("weights must be finite and not negative.")
    return y, s, w


def _is_binary(y: Floats) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def _binary_gini(is_positive: np.ndarray, scores: Floats, weights: Floats | None) -> float:
    """Sorts each class by itself, which without weights needs no index and is several times as fast."""
    sides, pairs = [], 1.0
    for rows in (is_positive, ~is_positive):
        of_class = scores.compress(rows)
        if weights is None:
            of_class.sort()
            sides += [of_class, _UNWEIGHTED]
            pairs *= len(of_class)
        else:
            order = np.argsort(of_class)
            sides += [of_class[order], weights.compress(rows)[order]]
            pairs *= float(sides[-1].sum())
    return _lead(*sides) / pairs if pairs else np.nan


@kernel
def _lead(scores: Floats, weights: Floats, rivals: Floats, rival_weights: Floats) -> float:
    """Over all (score, rival) pairs, the weight of those that the score wins less that of those it loses.

    Both are sorted. Empty weights stand for ones.
    """
    total = 0.0
    for j in range(len(rivals)):
        total += rival_weights[j] if len(rival_weights) else 1.0
    lead, below, up_to, lower, upper = 0.0, 0.0, 0.0, 0, 0
    for i, score in enumerate(scores):
        while lower < len(rivals) and rivals[lower] < score:
            below += rival_weights[lower] if len(rival_weights) else 1.0
            lower += 1
        if upper < lower:
            upper, up_to = lower, below
        while upper < len(rivals) and rivals[upper] == score:
            up_to += rival_weights[upper] if len(rival_weights) else 1.0
            upper += 1
        lead += (weights[i] if len(weights) else 1.0) * (below - (total - up_to))
    return lead
