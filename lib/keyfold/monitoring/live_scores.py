"""The score that past predictions really got, now that their labels are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.job import Job
from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError
from keyfold.io.arrays import Array, texts, to_arrow
from keyfold.monitoring.prediction_log import PredictionLog, hashes_of, latest, numbers, of_current_models, of_model
from keyfold.store.manifest import TrainedModel
from keyfold.training.predictor import PREDICTION, PROBABILITY
from keyfold.training.task import METRIC_SETTINGS, Task, rates_and_weights, task_for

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


@dataclass(frozen=True)
class BesideCurrent:
    """On the rows that the current model has scored too, by the same metric."""

    rows: int
    score: float | None
    current: float | None


@dataclass(frozen=True)
class ModelScore:
    rows: int
    score: float | None
    backfilled_rows: int
    beside_current: BesideCurrent | None


class Outcomes:
    """A log, read once for all the scores that are asked of it."""

    def __init__(self, log: PredictionLog) -> None:
        self._job, self._labelled = log.job, latest(log.read("labels"))
        self._predicted = log.read("predictions") if len(self._labelled) else self._labelled

    def by_period(self, metric: str) -> LiveScores | None:
        """Of whichever model was current. None until such a prediction has a label."""
        if not (met := _Met.of(self._job, metric, self._labelled, of_current_models(self._predicted))):
            return None
        times = numbers(met.labelled, "time")
        unit, starts = _periods(np.where(np.isnan(times), numbers(met.predicted, "scored"), times)[met.known])
        order = np.argsort(starts, kind="stable")
        names, firsts = np.unique(starts[order], return_index=True)
        periods = map(met.scored, map(str, names), np.split(met.known[order], firsts[1:]))
        return LiveScores(metric, unit, [*periods], met.scored("all", met.known))

    def of_model(self, model: TrainedModel, current: TrainedModel | None) -> ModelScore | None:
        """By its own metric."""
        job = _with_settings(self._job, {name: model.settings.get(name) for name in METRIC_SETTINGS})

        def meeting(predicted: pa.Table) -> _Met | None:
            return _Met.of(job, model.metric, self._labelled, predicted)

        if not (met := meeting(own := of_model(self._predicted, model.run))):
            return None
        beside = None
        if current and current.run != model.run:
            ours, theirs = map(meeting, _in_both(own, of_model(self._predicted, current.run)))
            beside = BesideCurrent(len(ours.known), ours.score, theirs.score) if ours and theirs else None
        backfilled = np.count_nonzero(numbers(met.predicted, "is_backfilled")[met.known] == 1)
        return ModelScore(len(met.known), met.score, int(backfilled), beside)


@dataclass(frozen=True)
class _Met:
    """Predictions beside their labels."""

    task: Task
    labelled: pa.Table
    predicted: pa.Table
    labels: Floats
    predictions: Array
    weights: Floats | None
    known: Array  # The rows that have both.

    @classmethod
    def of(cls, job: Job, metric: str, labelled: pa.Table, predicted: pa.Table) -> "_Met | None":
        labelled, predicted = _in_both(labelled, predicted)
        if not len(labelled):
            return None
        totals, predictions, classes = _labels_and_predictions(labelled, predicted)
        labels, weights = rates_and_weights(
            totals,
            numbers(labelled, "weight") if job.data.weight else None,
            numbers(labelled, "exposure") if job.data.exposure else None,
        )
        known = np.flatnonzero(np.isfinite(labels) & np.isfinite(predictions if not classes else predictions[:, 0]))
        if not len(known):
            return None
        try:
            task = task_for(_with_settings(job, {"metric": metric}), totals[known], classes)
        except InputError:  # The labels so far do not suit the metric.
            return None
        return cls(task, labelled, predicted, labels, predictions, weights, known)

    @property
    def score(self) -> float | None:
        return self.scored("all", self.known).score

    def scored(self, period: str, rows: Array) -> PeriodScore:
        task, weights = self.task, None if self.weights is None else self.weights[rows]
        labels, predictions = self.labels[rows], self.predictions[rows]
        validated, thresholds = (numbers(self.predicted, n)[rows] for n in (f"validated {task.metric}", "threshold"))
        score = task.score(task.metric, labels, predictions, weights, thresholds)
        means = [np.nan if task.classes else np.average(values, weights=weights) for values in (labels, predictions)]
        figures = (score, validated.mean(), *means)
        return PeriodScore(period, len(rows), *(float(figure) if np.isfinite(figure) else None for figure in figures))


def _with_settings(job: Job, of_model: dict[str, Any]) -> Job:
    return job.model_copy(update={"model": job.model.model_copy(update=of_model)})


def _in_both(first: pa.Table, second: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Of tables that have each row once."""
    _, left, right = np.intersect1d(hashes_of(first), hashes_of(second), assume_unique=True, return_indices=True)
    return first.take(to_arrow(left)), second.take(to_arrow(right))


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
