"""The score that past predictions really got, now that their labels are known."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError
from keyfold.io.arrays import Array, texts, to_arrow
from keyfold.monitoring.prediction_log import PredictionLog, hashes_of, latest, numbers
from keyfold.training.predictor import PREDICTION, PROBABILITY
from keyfold.training.task import rates_and_weights, task_for

MOST_PERIODS = 16


@dataclass(frozen=True)
class PeriodScore:
    period: str
    rows: int
    score: float | None  # None where the metric is undefined, as AUC is for one class.
    validated: float | None  # Of the models that made these predictions. None if they were judged by another metric.
    mean_label: float | None  # None for several classes.
    mean_prediction: float | None


@dataclass(frozen=True)
class LiveScores:
    metric: str
    unit: str  # "day", "week" or "month".
    periods: list[PeriodScore]
    overall: PeriodScore


def live_scores(log: PredictionLog, metric: str) -> LiveScores | None:
    """None until a logged prediction has a label."""
    if not len(labelled := latest(log.read("labels"))):
        return None
    predicted = latest(log.read("predictions"), by="scored")
    _, left, right = np.intersect1d(hashes_of(labelled), hashes_of(predicted), assume_unique=True, return_indices=True)
    labelled, predicted = labelled.take(to_arrow(left)), predicted.take(to_arrow(right))
    data, (totals, predictions, classes) = log.job.data, _labels_and_predictions(labelled, predicted)
    labels, weights = rates_and_weights(
        totals,
        numbers(labelled, "weight") if data.weight else None,
        numbers(labelled, "exposure") if data.exposure else None,
    )
    known = np.flatnonzero(np.isfinite(labels) & np.isfinite(predictions if not classes else predictions[:, 0]))
    if not len(known):
        return None
    try:
        task = task_for(log.job, totals[known], classes)
    except InputError:  # The labels so far do not suit the metric.
        return None
    validated, thresholds = numbers(predicted, f"validated {metric}"), numbers(predicted, "threshold")

    def scored(period: str, rows: Array) -> PeriodScore:
        weight = None if weights is None else weights[rows]
        score = task.score(metric, labels[rows], predictions[rows], weight, thresholds[rows])  # type: ignore[arg-type]
        means = [np.nan if classes else np.average(values[rows], weights=weight) for values in (labels, predictions)]
        figures = (score, validated[rows].mean(), *means)
        return PeriodScore(period, len(rows), *(float(figure) if np.isfinite(figure) else None for figure in figures))

    times = numbers(labelled, "time")
    unit, starts = _periods(np.where(np.isnan(times), numbers(predicted, "scored"), times)[known])
    order = np.argsort(starts, kind="stable")
    names, firsts = np.unique(starts[order], return_index=True)
    periods = [scored(str(name), rows) for name, rows in zip(names, np.split(known[order], firsts[1:]), strict=True)]
    return LiveScores(metric, unit, periods, scored("all", known))


def _labels_and_predictions(labelled: pa.Table, predicted: pa.Table) -> tuple[Floats, Array, list[str] | None]:
    if "class" not in labelled.column_names:
        return numbers(labelled, "label"), numbers(predicted, PREDICTION), None
    known = (name.removeprefix(PROBABILITY) for name in predicted.column_names if name.startswith(PROBABILITY))
    names = labelled["class"].combine_chunks()
    classes = sorted({*known, *pc.unique(names).drop_null().to_pylist()})
    # A model gave no chance to a class that it did not know.
    probabilities = [np.nan_to_num(numbers(predicted, PROBABILITY + name)) for name in classes]
    by_row = np.column_stack(probabilities) if classes else np.empty(len(names))
    return floats(pc.index_in(names, texts(classes))), by_row, classes


def _periods(seconds: Floats) -> tuple[str, Array]:
    """The shortest unit that gives a short table, and the start of each row's period."""
    days = np.floor(seconds / DAY).astype(np.int64)
    mondays = days - (days + 3) % 7  # Day 0 was a Thursday.
    for unit, starts in ("day", days), ("week", mondays):
        if len(np.unique(starts)) <= MOST_PERIODS:
            return unit, starts.astype("datetime64[D]")
    return "month", days.astype("datetime64[D]").astype("datetime64[M]")
