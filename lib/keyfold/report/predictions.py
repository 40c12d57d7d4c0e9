"""What the out-of-fold predictions show: charts, the confusion matrix and the worst mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.report.charts import Chart
from keyfold.report.curves import Confusion, amount_charts, class_charts, classes_shown
from keyfold.training.metrics import Ranking
from keyfold.training.screening.statistics import some_of

MOST_ROWS = 500_000
MISTAKES = 10


@dataclass(frozen=True)
class Mistake:
    place: int  # Among the predictions.
    actual: str | float
    predicted: str | float
    probability: float | None = None  # Of the predicted class, where there are several.


@dataclass(frozen=True)
class Examined:
    rows: int
    of: int  # All the rows that were validated.
    charts: Sequence[Chart]
    mistakes: Sequence[Mistake]
    confusion: Confusion | None = None
    balance: float | None = None  # For amounts that are never negative, the predicted total over the actual one.


def examine(
    labels: Floats,
    predictions: Floats,
    weights: Floats | None,
    classes: Sequence[str],
    threshold: float | None,
    exposures: Floats | None = None,
) -> Examined:
    """Predictions are NaN where no fold validated. Those of classes have either a threshold or a column for each."""
    is_validated = ~np.isnan(predictions if predictions.ndim == 1 else predictions[:, 0])
    validated = np.flatnonzero(is_validated if weights is None else is_validated & (weights > 0))
    places = some_of(validated, MOST_ROWS * 2 // max(min(len(classes), 20), 2))
    labels, predictions = labels[places].astype(np.float64), predictions[places].astype(np.float64)
    weights = np.ones(len(places)) if weights is None else weights[places].astype(np.float64)
    if not classes:
        # One small claim in a few days is a huge rate and no great mistake, so mistakes are shown as amounts.
        units = np.ones(len(places)) if exposures is None else exposures[places]
        worst = _worst_each_way((labels - predictions) * weights)
        mistakes = [Mistake(places[row], labels[row] * units[row], predictions[row] * units[row]) for row in worst]
        balance = float(predictions @ weights / (labels @ weights)) if labels.min() >= 0 and labels.any() else None
        charts = amount_charts(labels, predictions, weights)
        return Examined(len(places), len(validated), charts, mistakes, balance=balance)
    actual = labels.astype(np.intp)
    if threshold is not None:
        predicted = (predictions >= threshold).astype(np.intp)
        worst = _worst_each_way(np.where(predicted != actual, labels - predictions, 0))
        mistakes = [Mistake(places[row], classes[actual[row]], predictions[row]) for row in worst]
        charts = class_charts({"model": Ranking.of(labels, predictions, weights)}, threshold)
    else:
        predicted, rows = predictions.argmax(axis=1), np.arange(len(places))
        worst = _largest(predictions[rows, predicted] - predictions[rows, actual], MISTAKES)
        mistakes = [
            Mistake(places[row], classes[actual[row]], classes[predicted[row]], predictions[row].max()) for row in worst
        ]
        commonest = classes_shown(actual, len(classes))
        rankings = {classes[one]: Ranking.of(actual == one, predictions[:, one], weights) for one in commonest}
        charts = class_charts(rankings, None)
    return Examined(len(places), len(validated), charts, mistakes, Confusion.of(actual, predicted, weights, classes))


def _worst_each_way(errors: Floats) -> Array:
    return np.concatenate([_largest(errors, MISTAKES // 2), _largest(-errors, MISTAKES // 2)])


def _largest(values: Floats, count: int) -> Array:
    """The places of the largest values above 0, largest first."""
    places = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    return places[np.lexsort([places, -values[places]])][: np.count_nonzero(values[places] > 0)]
