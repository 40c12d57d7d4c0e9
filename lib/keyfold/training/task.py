"""What is predicted, and how predictions are scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from keyfold.config.job import Data, Job
from keyfold.config.model import Objective
from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.training import metrics
from keyfold.training.explanation import Link

LARGEST_AMOUNT = 1e100  # Squares of larger ones, added up, overflow.

_RECALLS = ("recall_at_precision", "recall_at_rate")
DECIDING = ("f1", *_RECALLS)
# The settings of `model` that decide how a metric is computed.
METRIC_SETTINGS = ("metric", "objective", "tweedie_power", "quantile", "precision", "alert_rate")
_METRICS = {
    "binary": ("auc", "gini", "average_precision", "logloss", "f1", "accuracy", "rmse", "mae", *_RECALLS),
    "multiclass": ("logloss", "accuracy", "auc", "average_precision", "f1"),
    "amount": ("rmse", "mae", "gini", "deviance", "rmsle", "pinball"),
}
_ON_REQUEST = {"deviance", "rmsle", "pinball", *_RECALLS}  # Reported only where the job asks for them.
# The metric that each objective minimises. For Poisson, Tweedie and gamma it is the deviance.
_LOSSES = {"squared": "rmse", "absolute": "mae", "squared_log": "rmsle", "quantile": "pinball"}
# These metrics move in steps, so a smoother one chooses the rounds and the parameters.
_GUIDES = {"f1": "logloss", "accuracy": "logloss"} | dict.fromkeys(_RECALLS, "average_precision")


@dataclass(frozen=True)
class Task:
    """A prediction is the probability of 1, a row of probabilities with one for each class, or an amount."""

    kind: Literal["binary", "multiclass", "amount"]
    metric: str
    classes: Sequence[str] = ()  # Of a multiclass target. A label is a place in them.
    objective: Objective = "squared"  # Of an amount.
    tweedie_power: float = 1.5
    quantile: float = 0.5
    precision: float = 0.9
    alert_rate: float = 0.01

    @property
    def class_count(self) -> int:
        return {"binary": 2, "multiclass": len(self.classes), "amount": 0}[self.kind]

    @property
    def power(self) -> float:
        """The objective's power in the Tweedie family, or 0 if it has no log link."""
        return {"poisson": 1, "tweedie": self.tweedie_power, "gamma": 2}.get(self.objective, 0)

    @property
    def link(self) -> Link:
        """The scale on which a model's effects add up."""
        if self.kind != "amount":
            return "logit" if self.kind == "binary" else "softmax"
        return "log" if self.power else "log1p" if self.objective == "squared_log" else "identity"

    @property
    def loss(self) -> str:
        """The metric that the model is fitted to minimise."""
        return _LOSSES.get(self.objective, "deviance") if self.kind == "amount" else "logloss"

    @property
    def metrics(self) -> list[str]:
        """Those that are reported."""
        return [name for name in _METRICS[self.kind] if name not in _ON_REQUEST or name in (self.metric, self.loss)]

    @property
    def guide(self) -> str:
        """The metric by which rounds and parameters are chosen."""
        return _GUIDES.get(self.metric, self.metric)

    @property
    def decides(self) -> bool:
        """Whether the metric judges decisions, so that predictions come with a label."""
        return self.metric in DECIDING

    def score(
        self,
        metric: str,
        labels: Floats,
        predictions: Array,
        weights: Floats | None = None,
        threshold: float | Floats = 0.5,
    ) -> float:
        """NaN where it is undefined, as AUC is for one class. Only F1 uses the threshold, or one for each row."""
        if weights is not None and not weights.all():
            labels, predictions, weights = labels[counted := weights > 0], predictions[counted], weights[counted]
            if not len(labels):
                return np.nan
        if metric == "accuracy":
            decided = predictions.argmax(axis=1) if self.kind == "multiclass" else predictions >= 0.5
            return float(np.average(decided == labels, weights=weights))
        if self.kind == "multiclass":
            return self._over_classes(metric, labels.astype(int), predictions, weights)
        settings = {
            "deviance": [self.power or 1],
            "pinball": [self.quantile],
            "recall_at_precision": [self.precision],
            "recall_at_rate": [self.alert_rate],
        }
        scores = predictions >= threshold if metric == "f1" else predictions
        return getattr(metrics, metric)(labels, scores, weights, *settings.get(metric, ()))

    def _over_classes(self, metric: str, labels: Array, predictions: Array, weights: Floats | None) -> float:
        if metric == "logloss":
            return metrics.logloss(np.ones(len(labels)), predictions[np.arange(len(labels)), labels], weights)
        if metric == "f1":
            predictions = predictions.argmax(axis=1)[:, None] == np.arange(self.class_count)
        score = getattr(metrics, metric)
        return mean_of([score(labels == place, column, weights) for place, column in enumerate(predictions.T)])

    def threshold(self, labels: Floats, predictions: Array, weights: Floats | None) -> float:
        """The probability from which to say 1: for the precision or the alert rate, or else for the best F1."""
        if self.metric == "recall_at_precision":
            return metrics.threshold_at_precision(labels, predictions, weights, self.precision)
        if self.metric == "recall_at_rate":
            return metrics.threshold_at_rate(labels, predictions, weights, self.alert_rate)
        return metrics.best_threshold(labels, predictions, weights)

    def constant(self, labels: Floats, weights: Floats | None) -> Array:
        """The best prediction that ignores every column."""
        if self.kind == "multiclass":
            return (totals := np.bincount(labels.astype(int), weights, self.class_count)) / totals.sum()
        if self.loss in ("mae", "pinball"):
            share = self.quantile if self.loss == "pinball" else 0.5
            return np.asarray(np.quantile(labels, share, weights=weights, method="inverted_cdf"))
        if self.loss == "rmsle":
            return np.asarray(np.expm1(np.average(np.log1p(labels), weights=weights)))
        return np.asarray(np.average(labels, weights=weights))

    def check_amounts(self, labels: Floats) -> None:
        """Refuses amounts for which the objective or the metric is undefined."""
        lowest = labels.min()
        if lowest < 0 and (self.link != "identity" or self.metric in ("deviance", "rmsle")):
            setting, name = ("metric", self.metric) if self.link == "identity" else ("objective", self.objective)
            raise InputError(f"model.{setting}: {name} does not allow negative amounts. Use squared error.")
        if lowest == 0 and self.objective == "gamma":
            raise InputError(
                "model.objective: gamma needs amounts above 0, and some are 0. "
                "Use tweedie, or leave those rows out with `data.where`."
            )


def mean_of(scores: Sequence[float]) -> float:
    """The mean of the scores that are defined."""
    defined = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined)) if defined else np.nan


def merit(metric: str, score: float) -> float:
    """The score, with its sign turned so that higher is better."""
    return score if metric in metrics.HIGHER_IS_BETTER else -score


def rates_and_weights(labels: Floats, weights: Floats | None, exposures: Floats | None) -> tuple[Floats, Floats | None]:
    """What is fitted and scored: labels per unit of exposure, weighted by it. A row of weight 0 loses its label."""
    if exposures is not None:
        labels = labels / np.where(exposures > 0, exposures, np.nan)
        weights = exposures if weights is None else weights * exposures
    return labels if weights is None else np.where(weights > 0, labels, np.nan), weights


def checked_rates_and_weights(
    labels: Floats, data: Data, read: Callable[[str], Floats]
) -> tuple[Floats, Floats | None]:
    """Of training rows, whose columns `read` gives. Every labelled row must have its weight and its exposure."""

    def sizes(setting: str, column: str | None) -> Floats | None:
        values = read(column) if column else None
        if values is not None and not ((values >= 0) & (values < np.inf) | np.isnan(labels)).all():
            raise InputError(
                f'{setting}: "{column}" is missing, negative or infinite in some labelled rows. Mend them.'
            )
        return values

    rates, weights = rates_and_weights(labels, sizes("data.weight", data.weight), sizes("data.exposure", data.exposure))
    if np.isnan(rates).all():
        raise InputError("every labelled row has a weight or an exposure of 0. Check `data`.")
    return rates, weights


def task_for(job: Job, labels: Floats, classes: Sequence[str] | None) -> Task:
    """`labels` are the known ones, and `classes` those of a multiclass target."""
    data, model = job.data, job.model
    for_amounts = {"data.exposure": data.exposure, "model.objective": model.objective, "model.quantile": model.quantile}
    as_amount = next((name for name, value in for_amounts.items() if value), None)
    if as_amount and (classes or data.positive is not None):
        raise InputError(f'{as_amount}: this is for amounts, and "{data.target}" is a set of classes. Leave it out.')
    if classes:
        task = Task("multiclass", model.metric or "logloss", classes)
    elif not as_amount and ((labels == 0) | (labels == 1)).all():
        usual = "recall_at_precision" if model.precision else "recall_at_rate" if model.alert_rate else "auc"
        task = Task("binary", model.metric or usual)
    else:
        objective = model.objective or _objective(job, labels)
        task = Task("amount", model.metric or _LOSSES.get(objective, "deviance"), (), objective, model.tweedie_power)
        if np.abs(labels).max() > LARGEST_AMOUNT:
            raise InputError(f'the target "{data.target}" has amounts beyond {LARGEST_AMOUNT:g}. Mend or rescale them.')
    if task.metric not in _METRICS[task.kind]:
        needs = "a target of 0 and 1" if task.metric in _METRICS["binary"] else "amounts"
        remedy = ", or set `data.positive` or `data.classes`" if task.kind == "amount" and not as_amount else ""
        raise InputError(
            f'model.metric: {task.metric} needs {needs}, and "{data.target}" is taken as '
            f"{'an amount' if task.kind == 'amount' else 'classes'}. Choose from {', '.join(task.metrics)}{remedy}."
        )
    if task.kind == "amount":
        task.check_amounts(labels)
    return replace(task, **model.model_dump(include={"quantile", "precision", "alert_rate"}, exclude_none=True))


def _objective(job: Job, labels: Floats) -> Objective:
    metric = job.model.metric
    if job.model.quantile or metric == "pinball":
        return "quantile"
    if metric in ("mae", "rmsle"):
        return "absolute" if metric == "mae" else "squared_log"
    if (job.data.exposure or metric == "deviance") and labels.min() >= 0:
        return "poisson" if (labels == np.round(labels)).all() else "tweedie"
    return "squared"
