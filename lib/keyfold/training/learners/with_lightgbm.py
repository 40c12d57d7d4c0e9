"""LightGBM, the default."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from keyfold.config.model import Range
from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.io.arrays import Array
from keyfold.runners.in_process import usable_cores
from keyfold.training.explanation import Explanation, Link
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import Targets
from keyfold.training.learners.base import Fitted, log_range, shares
from keyfold.training.learners.boosting import SMALL_TABLE, Booster, Shared, column_share, monotone
from keyfold.training.learners.native import allowed_names, on_raw_scale
from keyfold.training.matrix import category_places, give_back_memory
from keyfold.training.openmp import isolated

if TYPE_CHECKING:
    import lightgbm

_OBJECTIVES = {"squared": "l2", "squared_log": "l2", "absolute": "l1"}
_LINKS: dict[str, Link] = {
    "binary": "logit",
    "multiclass": "softmax",
    "poisson": "log",
    "tweedie": "log",
    "gamma": "log",
}
_LARGE = 10_000_000  # Values. Below that, to fault the pages in again costs more than they are worth.


@dataclass(frozen=True)
class LightGBMTrees(Fitted):
    trees: bytes
    SUFFIX = "lightgbm.txt"

    @cached_property
    def _booster(self) -> "lightgbm.Booster":
        import lightgbm

        return isolated(lightgbm.Booster)(model_str=self.trees.decode())

    def predict(self, matrix: Array, threads: int) -> Array:
        return np.asarray(isolated(self._booster.predict, threads)(matrix, num_threads=threads))

    def importances(self, width: int) -> Floats:
        return shares(self._booster.feature_importance("gain"))

    @cached_property
    def _link(self) -> Link:
        found = re.search(rb"^objective=(\w+)", self.trees, re.MULTILINE)
        return _LINKS.get(found[1].decode() if found else "", "identity")

    def explain(self, matrix: Array, threads: int) -> Explanation:
        values = np.asarray(isolated(self._booster.predict, threads)(matrix, pred_contrib=True, num_threads=threads))
        by_class = (len(matrix), -1, matrix.shape[1] + 1)
        return Explanation.of_shap(values.reshape(by_class) if self._link == "softmax" else values, self._link)

    def native(self, names: Sequence[str], scale: float = 1, shift: float | Array = 0) -> "lightgbm.Booster":
        import lightgbm

        scale, shifts = on_raw_scale(scale, shift, self._link == "log")
        header, *trees = self.trees.decode().split("\nTree=")
        for number, tree in enumerate(trees):  # Each class's first tree takes its shift.
            trees[number] = _with_values(tree, scale, shifts[number] if number < len(shifts) else 0)
        named = "feature_names=" + " ".join(allowed_names(names, r'[\s",:\[\]{}\\]'))
        header = re.sub("(?m)^feature_names=.*", lambda _: named, re.sub("(?m)^tree_sizes=.*\n", "", header))
        return lightgbm.Booster(model_str="\nTree=".join([header, *trees]))


def _with_values(tree: str, scale: float, shift: float) -> str:
    def changed(line: re.Match[str]) -> str:
        return line[1] + " ".join(repr(float(float(value) * scale + shift)) for value in line[2].split())

    return re.sub("(?m)^(leaf_value=|internal_value=|leaf_const=)(.*)", changed, tree)


class LightGBM(Booster):
    LIBRARY = "LightGBM"
    SPACE = {
        "num_leaves": log_range(4, 255),
        "min_data_in_leaf": log_range(5, 300),
        "feature_fraction": Range(low=0.2, high=1.0),
        "lambda_l2": log_range(0.1, 300.0),
    }

    @staticmethod
    @cache
    def parameter_names(kind: str) -> dict[str, str]:
        """Each of LightGBM's parameter names and aliases, with the name that it stands for."""
        import lightgbm

        aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
        return {alias: name for name, others in aliases.items() for alias in (name, *others)}

    def parameters(self, fold: Fold) -> dict[str, Any]:
        task, given = fold.task, {self.parameter_names("lightgbm")[name]: value for name, value in self.params.items()}
        defaults = {
            "objective": _OBJECTIVES.get(task.objective, task.objective) if task.kind == "amount" else task.kind,
            "num_class": len(task.classes) or 1,
            "tweedie_variance_power": task.tweedie_power,
            "alpha": task.quantile,
            "learning_rate": self.usual_rate(fold),
            "num_leaves": 15 if self.size < SMALL_TABLE else 31 if self.size < 3 * SMALL_TABLE else 63,
            "min_data_in_leaf": int(np.clip(self.size // 20, 2, 30)),
            "feature_fraction": column_share(len(fold.columns), 0.5),
            "lambda_l2": 10.0,
            "bin_construct_sample_cnt": 50_000,
            # Together these two make a fit repeatable.
            "deterministic": True,
            "force_col_wise": not given.get("force_row_wise"),
            "seed": self.seed,
            "num_threads": usable_cores(),
            "metric": "None",
            "verbosity": -1,
        }
        return defaults | given | monotone(fold, given)

    def folds_at_once(self, folds: Sequence[Fold]) -> int:
        """Within one tree, threads spend much of their time waiting for each other."""
        return max(1, min(len(folds), self._cores(folds[0])))

    def start_thread(self) -> None:
        """LightGBM keeps its verbosity for each thread, and sets it only when it is given parameters."""
        import lightgbm

        given = {
            name: value for name, value in self.params.items() if self.parameter_names("lightgbm")[name] == "verbosity"
        }
        lightgbm.Dataset(np.zeros((1, 1)), params=(given or {"verbosity": -1}) | {"num_threads": 1}).construct()

    def _cores(self, fold: Fold) -> int:
        return max(int(self.parameters(fold)["num_threads"]), 0) or usable_cores()

    def refusals(self) -> tuple[type[Exception], ...]:
        import lightgbm

        return (lightgbm.basic.LightGBMError,)

    def steps(self, fold: Fold, targets: Targets, rounds: int, shared: Shared) -> Iterator[Array]:
        bins = self._shared_bins(fold, shared)
        fitted, validated = _subset(bins, fold.fitted), _subset(bins, fold.validated)
        del bins
        booster = self._start(fold, fitted, targets).add_valid(validated, "validated")
        while True:
            booster.update()
            yield targets.balanced(_running(booster.eval_valid), lambda: _running(booster.eval_train))

    def grow(self, fold: Fold, targets: Targets, rounds: int) -> Fitted:
        booster = self._start(fold, _subset(self._shared_bins(fold, self.shared), fold.fitted), targets)
        for _ in range(rounds):
            booster.update()
            fold.advance()
        return LightGBMTrees(booster.model_to_string().encode())

    def _shared_bins(self, fold: Fold, shared: Shared) -> "lightgbm.Dataset":
        """Columns that are the same in every fold are binned once, for all folds and the final model."""
        if shared is None or fold.source.varies(fold.columns):
            return self._binned(fold)
        if shared.get("source") is not fold.source or not np.array_equal(shared["columns"], fold.columns):
            shared.clear()  # So that two sets of bins are never held at once.
            shared.update(source=fold.source, columns=fold.columns, bins=self._binned(fold))
        return shared["bins"]

    def _binned(self, fold: Fold) -> "lightgbm.Dataset":
        """All rows, with no labels and no hold on the matrix. Columns go by number: LightGBM mangles many names."""
        import lightgbm

        matrix, parameters = fold.matrix(), self.parameters(fold)
        _make_room(fold)
        return lightgbm.Dataset(matrix, categorical_feature=category_places(fold.inputs), params=parameters).construct()

    def _start(self, fold: Fold, rows: "lightgbm.Dataset", targets: Targets) -> "lightgbm.Booster":
        import lightgbm

        _make_room(fold)
        parameters = self.parameters(fold) | {"num_threads": self._cores(fold) // self.at_once}
        return lightgbm.Booster(parameters, rows.set_label(targets.labels).set_weight(targets.weights))


def _running(evaluate: Callable[[Any], Any]) -> Array:
    """A booster's predictions so far. The one public way to them is to pose as a metric."""
    found = []

    def keep(predictions: Array, _: object) -> tuple[str, float, bool]:
        found.append(predictions)
        return "", 0, True

    evaluate(keep)
    return found[0]


def _make_room(fold: Fold) -> None:
    if len(fold.labels) * len(fold.columns) > _LARGE:
        give_back_memory()


def _subset(bins: "lightgbm.Dataset", rows: Ids) -> "lightgbm.Dataset":
    """A copy that lets go of `bins`. `Dataset.subset` would sort the rows as a Python list, at 40 bytes each."""
    import lightgbm

    subset = lightgbm.Dataset(None, reference=bins, params=bins.params)
    subset.used_indices = rows  # type: ignore[assignment]
    subset.construct()
    subset.reference = subset.used_indices = None
    return subset
