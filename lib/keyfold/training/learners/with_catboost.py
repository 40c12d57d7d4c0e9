"""CatBoost, from the extra of that name."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from keyfold.config.model import Range
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.runners.in_process import usable_cores
from keyfold.training.explanation import Explanation, Link
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import Targets
from keyfold.training.learners.base import Fitted, log_range, shares
from keyfold.training.learners.boosting import Booster, Shared, monotone
from keyfold.training.learners.extras import extra
from keyfold.training.learners.native import on_raw_scale
from keyfold.training.matrix import category_places
from keyfold.training.task import Task

_LOSSES = {
    "binary": "Logloss",
    "multiclass": "MultiClass",
    "squared": "RMSE",
    "squared_log": "RMSE",
    "absolute": "MAE",
    "quantile": "Quantile:alpha={0.quantile}",
    "poisson": "Poisson",
    "tweedie": "Tweedie:variance_power={0.tweedie_power}",
    "gamma": "Tweedie:variance_power=1.999",  # CatBoost has no gamma loss, and takes only powers below 2.
}
_NEVER = -50.0  # The raw score of a class that no fitted row has.
_ALIASES = {"eta": "learning_rate", "max_depth": "depth", "reg_lambda": "l2_leaf_reg"}
_UNLISTED = ("bayesian_matrix_reg", "force_unit_auto_pair_weights")  # No constructor names them.


def _pool(matrix: Array, categories: Sequence[int], **more: Any) -> Any:
    """CatBoost takes whole numbers as categories from a data frame only. It depends on pandas itself."""
    frame = extra("pandas").DataFrame(matrix, copy=False)
    for place in categories:
        frame[place] = np.nan_to_num(matrix[:, place], nan=-1).astype(np.int32)
    return extra("catboost").Pool(frame, cat_features=list(categories), **more)


def _output(task: Task) -> str:
    return "Probability" if task.class_count else "Exponent" if task.power else "RawFormulaVal"


def _classes_seen(fold: Fold) -> list[bool] | None:
    """For each of several classes, whether a fitted row has it. CatBoost can only be told of those that one has."""
    if fold.task.kind != "multiclass":
        return None
    return (np.bincount(fold.labels[fold.fitted].astype(int), minlength=fold.task.class_count) > 0).tolist()


def _for_all_classes(values: Array, seen: list[bool]) -> Array:
    spread = np.zeros((len(values), len(seen), *values.shape[2:]))
    spread[:, seen] = values
    return spread


def _shaped(predictions: Array, seen: list[bool] | None) -> Array:
    if seen:
        return _for_all_classes(predictions, seen)
    return predictions[:, 1] if predictions.shape[1:] == (2,) else predictions


@dataclass(frozen=True)
class CatBoostTrees(Fitted):
    trees: bytes
    categories: list[int]
    output: str
    gains: list[float]
    classes_seen: list[bool] | None = None
    SUFFIX = "catboost.cbm"

    @cached_property
    def _model(self) -> Any:
        return extra("catboost").CatBoost().load_model(blob=self.trees)

    def predict(self, matrix: Array, threads: int) -> Array:
        predictions = self._model.predict(_pool(matrix, self.categories), self.output, thread_count=threads)
        return _shaped(predictions, self.classes_seen)

    def importances(self, width: int) -> Floats:
        return shares(self.gains)

    def explain(self, matrix: Array, threads: int) -> Explanation:
        rows = _pool(matrix, self.categories)
        values = self._model.get_feature_importance(rows, type="ShapValues", thread_count=threads)
        if self.classes_seen:
            values = _for_all_classes(values, self.classes_seen)
            values[:, np.logical_not(self.classes_seen), -1] = _NEVER
        links: dict[str, Link] = {"Probability": "softmax" if values.ndim == 3 else "logit", "Exponent": "log"}
        return Explanation.of_shap(values, links.get(self.output, "identity"))

    def native(self, names: Sequence[str], scale: float = 1, shift: float | Array = 0) -> Any:
        scale, shifts = on_raw_scale(scale, shift, self.output == "Exponent")
        model = extra("catboost").CatBoost().load_model(blob=self.trees)
        old_scale, bias = model.get_scale_and_bias()
        shifts = shifts[self.classes_seen] if self.classes_seen and len(shifts) > 1 else shifts
        model.set_scale_and_bias(old_scale * scale, (np.multiply(bias, scale) + shifts).tolist())
        model.set_feature_names(list(names))
        return model


class CatBoost(Booster):
    LIBRARY = "CatBoost"
    SPACE = {"depth": Range(low=3, high=8), "l2_leaf_reg": log_range(1.0, 100.0)}
    USES_OPENMP = False  # And only on the main thread can its fit be interrupted.

    @staticmethod
    def parameter_names(kind: str) -> dict[str, str]:
        listed = inspect.signature(extra("catboost").CatBoostClassifier).parameters
        return {name: name for name in (*listed, *_UNLISTED)} | _ALIASES

    def parameters(self, fold: Fold) -> dict[str, Any]:
        task, given = fold.task, {_ALIASES.get(name, name): value for name, value in self.params.items()}
        loss = task.objective if task.kind == "amount" else task.kind
        defaults = {
            "loss_function": _LOSSES[loss].format(task),
            "learning_rate": 0.1,
            "random_seed": self.seed,
            "thread_count": usable_cores(),
            "allow_writing_files": False,
        }
        if given.keys().isdisjoint(["verbose", "silent"]):  # CatBoost takes only one of the three.
            defaults["logging_level"] = "Silent"
        if task.kind == "binary":
            defaults["boost_from_average"] = True  # It would otherwise start from even odds.
        return defaults | given | monotone(fold, given)

    def refusals(self) -> tuple[type[Exception], ...]:
        return (extra("catboost").CatBoostError,)

    def steps(self, fold: Fold, targets: Targets, rounds: int, shared: Shared) -> Iterator[Array]:
        """CatBoost cannot pause. So it runs well past this fold's own best round, and is then replayed."""
        seen, output, judged = _classes_seen(fold), _output(fold.task), fold.validated
        if seen:
            judged = judged[np.array(seen)[fold.labels[judged].astype(int)]]
        stopping = {}
        if self.rounds is None and len(judged):
            labels, weights = fold.truth(judged)
            stopping = {
                "eval_set": _rows(fold, judged, label=targets.prepared(labels), weight=weights),
                "early_stopping_rounds": 3 * self.patience(fold),
                "use_best_model": False,
            }
        model, validated = self._fit(fold, targets, rounds, **stopping), _rows(fold, fold.validated)
        of_fitted = model.staged_predict(_rows(fold, fold.fitted), output) if targets.needs_balance else iter(())
        for predictions in model.staged_predict(validated, output):
            yield (last := targets.balanced(_shaped(predictions, seen), lambda: next(of_fitted)))
        yield from repeat(last)

    def grow(self, fold: Fold, targets: Targets, rounds: int) -> Fitted:
        model = self._fit(fold, targets, rounds)
        gains = np.nan_to_num(model.get_feature_importance()).tolist()
        trees = bytes(model._serialize_model())  # The one way to the bytes of its file that needs no disk.
        return CatBoostTrees(trees, category_places(fold.inputs), _output(fold.task), gains, _classes_seen(fold))

    def _fit(self, fold: Fold, targets: Targets, rounds: int, **more: Any) -> Any:
        rows = _rows(fold, fold.fitted, label=targets.labels, weight=targets.weights)
        return extra("catboost").CatBoost(self.parameters(fold) | {"iterations": rounds}).fit(rows, **more)


def _rows(fold: Fold, rows: Array, **more: Any) -> Any:
    return _pool(fold.matrix()[rows], category_places(fold.inputs), **more)
