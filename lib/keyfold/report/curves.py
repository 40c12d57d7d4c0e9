"""The charts and the confusion matrix of the out-of-fold predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.report import wording
from keyfold.report.charts import Axis, Chart, Series
from keyfold.training.bins import pooled
from keyfold.training.metrics import Ranking
from keyfold.training.profile import largest
from keyfold.training.screening.statistics import crosstab, resampled
from keyfold.wording import counted

MOST_CURVES = 6  # One for each colour.
MOST_CONFUSED = 12
GROUPS = 10


def classes_shown(classes: Array, count: int) -> Array:
    """The commonest of `count` classes, in their own order."""
    return np.sort(largest(np.bincount(classes, minlength=count)[:count], MOST_CURVES))


def calibration(ranking: Ranking) -> tuple[Floats, Floats]:
    """The mean prediction and the mean label in groups of rows, which are smaller where predictions are large."""
    reached, totals = ranking.alert_rate, np.cumsum(np.diff(ranking.flagged, prepend=0) * ranking.scores)
    if ranking.scores[-1] >= 0 and totals[-1] > 0:
        reached = (reached + 2 * totals / totals[-1]) / 3
    ends = np.unique(np.searchsorted(reached, np.arange(1, GROUPS + 1) / GROUPS - 1e-9))
    rows, labels, predicted = (np.diff(sums[ends], prepend=0) for sums in (ranking.flagged, ranking.found, totals))
    return predicted / rows, labels / rows


def _from_zero(values: Floats) -> Floats:
    return np.append(0, values)


def _shares(label: str) -> Axis:
    return Axis.around(label, [0, 1], is_share=True)


_CHANCE = Series("chance", [0, 1], [0, 1], "guide")


def class_charts(rankings: dict[str, Ranking], threshold: float | None) -> list[Chart]:
    """For one class against the other, or for each of several against the rest."""
    rankings = {name: ranking for name, ranking in rankings.items() if 0 < ranking.found[-1] < ranking.flagged[-1]}
    if not rankings:
        return []

    def lines(x: Callable[[Ranking], Floats], y: Callable[[Ranking], Floats], from_zero: bool = True) -> list[Series]:
        begun = _from_zero if from_zero else np.asarray
        series = [
            Series(name, begun(x(ranking)), begun(y(ranking)), colour=colour)
            for colour, (name, ranking) in enumerate(rankings.items())
        ]
        if threshold is not None and (reached := int(np.count_nonzero(first.scores >= threshold))):
            series.append(Series("threshold", [x(first)[reached - 1]], [y(first)[reached - 1]], "point", colour=1))
        return series

    first, is_binary = next(iter(rankings.values())), threshold is not None
    base_rate = [Series("chance", [0, 1], [first.precision[-1]] * 2, "guide")] if is_binary else []
    found = "Positives found (recall)" if is_binary else "Share of the class found (recall)"
    return [
        Chart(
            "ROC",
            "The nearer the top left corner, the better.",
            _shares("Negatives flagged by mistake" if is_binary else "Other rows flagged by mistake"),
            _shares(found),
            [*lines(lambda ranking: ranking.false_alarms, lambda ranking: ranking.recall), _CHANCE],
        ),
        Chart(
            "Precision and recall",
            "What it costs in false alarms to find more.",
            _shares(found),
            _shares("Flagged rows that are right"),
            [*lines(lambda ranking: ranking.recall, lambda ranking: ranking.precision, from_zero=False), *base_rate],
        ),
        _calibration_chart(rankings, "Predicted probability", "Observed rate", is_share=True),
        Chart(
            "Gain",
            f"The top 10% of rows hold {wording.percent(first.recall_at(0.1))} of the positives."
            if is_binary
            else "How soon each class turns up among the rows that score highest for it.",
            _shares("Rows, highest prediction first"),
            _shares(found),
            [*lines(lambda ranking: ranking.alert_rate, lambda ranking: ranking.recall), _CHANCE],
        ),
    ]


def _calibration_chart(rankings: dict[str, Ranking], x: str, y: str, is_share: bool = False) -> Chart:
    points = {name: calibration(ranking) for name, ranking in rankings.items()}
    ticks = Axis.around("", *points.values()).ticks
    lines = [Series(name, *xy, "dotted line", colour) for colour, (name, xy) in enumerate(points.items())]
    return Chart(
        "Calibration",
        "Dots are groups of rows. On the dashed line, predictions can be taken at face value.",
        Axis(x, ticks, is_share),
        Axis(y, ticks, is_share),
        [*lines, Series("perfect", ticks[[0, -1]], ticks[[0, -1]], "guide")],
    )


def amount_charts(labels: Floats, predictions: Floats, weights: Floats) -> list[Chart]:
    ranking = Ranking.of(labels, predictions, weights)
    charts = [
        _calibration_chart({"model": ranking}, "Mean predicted amount", "Mean actual amount"),
        _residuals(labels - predictions, weights),
        _spread(labels - predictions, predictions, weights),
    ]
    if labels.min() >= 0 and ranking.found[-1] > 0:
        gain = Chart(
            "Gain",
            f"The top 10% of rows hold {wording.percent(ranking.recall_at(0.1))} of the total.",
            _shares("Rows, highest prediction first"),
            _shares("Share of the total amount"),
            [Series("model", _from_zero(ranking.alert_rate), _from_zero(ranking.recall)), _CHANCE],
        )
        charts.append(gain)
    return charts


def _residuals(residuals: Floats, weights: Floats) -> Chart:
    x = Axis.around(
        "Actual less predicted", np.quantile(residuals, [0.01, 0.99], weights=weights, method="inverted_cdf")
    )
    low, high = x.ticks[[0, -1]]
    heights, edges = np.histogram(residuals, 40, (low, high), weights=weights / weights.sum())
    beyond = np.average((residuals < low) | (residuals > high), weights=weights)
    return Chart(
        "Residuals",
        "Right of 0 the model predicted too little."
        + (f" {wording.percent(beyond)} of rows lie beyond the chart." if beyond else ""),
        x,
        Axis.around("Share of rows", heights, [0], is_share=True),
        [Series("rows", np.repeat(edges, 2), [0, *np.repeat(heights, 2), 0], "area")],
    )


def _spread(residuals: Floats, predictions: Floats, weights: Floats) -> Chart:
    order = np.argsort(predictions)
    order = order[resampled(weights[order], len(order))] if np.ptp(weights) else order
    groups = np.array_split(order, min(GROUPS, len(predictions)))
    centres = [predictions[group].mean() for group in groups]
    quantiles = np.array([np.quantile(residuals[group], [0.5, 0.9, 0.1]) for group in groups]).T
    names = ["median", "90th percentile", "10th percentile"]
    return Chart(
        "Residuals by prediction",
        "In each tenth of the rows, four in five residuals lie between the outer lines.",
        Axis.around("Mean predicted amount", centres),
        Axis.around("Actual less predicted", quantiles, [0]),
        [Series(names[colour], centres, line, "dotted line", colour) for colour, line in enumerate(quantiles)],
    )


def learning_curve(metric: str, scores: Sequence[float], rounds: int) -> Chart:
    each = np.arange(1, len(scores) + 1)
    return Chart(
        "Learning curve",
        f"The folds' mean, best at {counted(rounds, 'round')}.",
        Axis.around("Boosting rounds", each, [0], whole=True),
        Axis.around(f"Validation {metric}", scores),
        [Series("score", each, scores), Series("chosen", [rounds], [scores[rounds - 1]], "point", colour=1)],
    )


@dataclass(frozen=True)
class Confusion:
    classes: Sequence[str]
    counts: Array  # Rows or their weights, by actual class and by predicted one.

    @classmethod
    def of(cls, actual: Array, predicted: Array, weights: Floats, names: Sequence[str]) -> "Confusion":
        """Of many classes, the rarer ones are shown as one."""
        if len(names) > MOST_CONFUSED:
            shown = largest(np.bincount(actual, minlength=len(names)), MOST_CONFUSED - 1)
            actual, predicted = pooled(actual, shown), pooled(predicted, shown)
            names = [*(names[place] for place in shown), f"{len(names) - len(shown)} others"]
        return cls(names, crosstab(actual, predicted, len(names), len(names), weights))

    @property
    def shares(self) -> Floats:
        """Of each actual class's rows."""
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)

    @property
    def precision(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.counts.diagonal() / self.counts.sum(axis=0)
