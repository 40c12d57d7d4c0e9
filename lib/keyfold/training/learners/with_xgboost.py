"""XGBoost, from the extra of that name."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keyfold.config.model import Range
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.runners.in_process import usable_cores
from keyfold.training.explanation import Explanation, Link
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import Targets
from keyfold.training.learners.base import Fitted, log_range, shares
from keyfold.training.learners.boosting import SMALL_TABLE, Booster, Shared, column_share, monotone
from keyfold.training.learners.extras import extra
from keyfold.training.learners.native import allowed_names, on_raw_scale
from keyfold.training.openmp import isolated

if TYPE_CHECKING:
    import xgboost

_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "squared": "reg:squarederror",
    "squared_log": "reg:squarederror",
    "absolute": "reg:absoluteerror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "tweedie": "reg:tweedie",
    "gamma": "reg:gamma",
}
_LINKS: dict[str, Link] = {
    "binary:logistic": "logit",
    "multi:softprob": "softmax",
    "count:poisson": "log",
    "reg:tweedie": "log",
    "reg:gamma": "log",
}
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "n_jobs": "nthread",
}
# XGBoost lists only the parameters of its scikit-learn interface. These are the others.
_UNLISTED = """
    nthread seed seed_per_iteration fail_on_invalid_gpu_id use_rmm use_cuda_async_pool disable_default_eval_metric
    boost_from_average num_class updater refresh_leaf process_type default_direction opt_dense_col sparse_threshold
    max_cached_hist_node debug_synchronize extmem_single_page
    sample_type normalize_type rate_drop one_drop skip_drop
    feature_selector top_k tolerance max_row_perbatch
    tweedie_variance_power quantile_alpha huber_slope aft_loss_distribution aft_loss_distribution_scale ndcg_exp_gain
    lambdarank_pair_method lambdarank_num_pair_per_sample lambdarank_normalization lambdarank_score_normalization
    lambdarank_unbiased lambdarank_bias_norm
"""


def _finite(matrix: Array) -> Array:
    """XGBoost refuses infinite values."""
    return np.clip(matrix, np.finfo(np.float32).min / 2, np.finfo(np.float32).max / 2)


@isolated
def _loaded(model: bytes, threads: int) -> "xgboost.Booster":
    booster = extra("xgboost").Booster(model_file=bytearray(model))
    booster.set_param("nthread", threads)
    booster.num_features()  # The first use configures it, on all cores whatever `nthread` says.
    return booster


@dataclass(frozen=True)
class XGBoostTrees(Fitted):
    trees: bytes
    SUFFIX = "xgboost.ubj"

    def predict(self, matrix: Array, threads: int) -> Array:
        if self._is_linear:  # It cannot predict in place.
            return self._from_dmatrix(matrix, threads).astype(np.float64)
        return isolated(self._on(threads).inplace_predict, threads)(_finite(matrix)).astype(np.float64)

    @cached_property
    def _on(self) -> "Callable[[int], xgboost.Booster]":
        """The count of threads is a setting of the booster, which callers share. So each count has a copy."""
        return cache(partial(_loaded, self.trees))

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self._on(1).save_config())["learner"]

    @property
    def _link(self) -> Link:
        return _LINKS.get(self._config["objective"]["name"], "identity")

    @property
    def _is_linear(self) -> bool:
        return self._config["gradient_booster"]["name"] == "gblinear"

    def explain(self, matrix: Array, threads: int) -> Explanation:
        return Explanation.of_shap(self._from_dmatrix(matrix, threads, pred_contribs=True), self._link)

    @isolated
    def _from_dmatrix(self, matrix: Array, threads: int, **options: bool) -> Array:
        booster = self._on(threads)
        rows = extra("xgboost").DMatrix(
            _finite(matrix), feature_types=booster.feature_types, enable_categorical=True, nthread=threads
        )
        return booster.predict(rows, **options)

    def native(self, names: Sequence[str], scale: float = 1, shift: float | Array = 0) -> "xgboost.Booster":
        if self._is_linear:
            return super().native(names)
        scale, shifts = on_raw_scale(scale, shift, self._link == "log")
        saved = json.loads(self._on(1).save_raw("json"))
        booster, settings = saved["learner"]["gradient_booster"], saved["learner"]["learner_model_param"]
        if scale != 1:
            settings["base_score"] = repr(float(settings["base_score"].strip("[]")) * scale)
        for number, tree in enumerate(booster.get("gbtree", booster)["model"]["trees"]):
            added = float(shifts[number]) if number < len(shifts) else 0.0  # Each class's first tree takes its shift.
            for node in np.flatnonzero(np.array(tree["left_children"]) < 0):
                tree["base_weights"][node] = tree["split_conditions"][node] = (
                    tree["split_conditions"][node] * scale + added
                )
        saved["learner"]["feature_names"] = allowed_names(names, r"[\[\]<]")
        return _loaded(json.dumps(saved, ensure_ascii=False).encode(), usable_cores())

    @isolated
    def importances(self, width: int) -> Floats:
        gains = self._on(1).get_score(importance_type="weight" if self._is_linear else "total_gain")
        return shares([np.abs(gains.get(f"f{place}", 0)).sum() for place in range(width)])


class XGBoost(Booster):
    LIBRARY = "XGBoost"
    SPACE = {
        "max_depth": Range(low=2, high=10),
        "min_child_weight": log_range(0.1, 100.0),
        "colsample_bytree": Range(low=0.2, high=1.0),
        "reg_lambda": log_range(0.1, 300.0),
    }

    @staticmethod
    def parameter_names(kind: str) -> dict[str, str]:
        return {name: name for name in (*extra("xgboost").XGBModel().get_params(), *_UNLISTED.split())} | _ALIASES

    def parameters(self, fold: Fold) -> dict[str, Any]:
        task, given = fold.task, {_ALIASES.get(name, name): value for name, value in self.params.items()}
        defaults = {
            "objective": _OBJECTIVES[task.objective if task.kind == "amount" else task.kind],
            "num_class": len(task.classes),
            "learning_rate": self.usual_rate(fold),
            "reg_lambda": 10.0,
            "seed": self.seed,
            "nthread": usable_cores(),
        }
        if given.get("booster") != "gblinear":
            defaults["max_depth"] = 4 if self.size < SMALL_TABLE else 6
            defaults["colsample_bytree"] = column_share(len(fold.columns), 0.5)
        if task.objective == "tweedie":
            defaults["tweedie_variance_power"] = task.tweedie_power
        if task.objective == "quantile":
            defaults["quantile_alpha"] = task.quantile
        if isinstance(groups := given.get("interaction_constraints"), list):  # In a list it expects names.
            given["interaction_constraints"] = json.dumps(groups)
        return defaults | given | monotone(fold, given, tuple)

    def refusals(self) -> tuple[type[Exception], ...]:
        return (extra("xgboost").core.XGBoostError,)

    def steps(self, fold: Fold, targets: Targets, rounds: int, shared: Shared) -> Iterator[Array]:
        fitted = self._rows(fold, fold.fitted, label=targets.labels, weight=targets.weights)
        # The quantile objective asks for labels even where it only predicts.
        validated = self._rows(fold, fold.validated, ref=fitted, label=np.zeros(len(fold.validated)))
        booster = extra("xgboost").Booster(self.parameters(fold), [fitted, validated])
        for number in range(rounds):
            booster.update(fitted, number)
            yield targets.balanced(booster.predict(validated), lambda: booster.predict(fitted))

    def grow(self, fold: Fold, targets: Targets, rounds: int) -> Fitted:
        fitted = self._rows(fold, fold.fitted, label=targets.labels, weight=targets.weights)
        booster = extra("xgboost").Booster(self.parameters(fold), [fitted])
        for number in range(rounds):
            booster.update(fitted, number)
            fold.advance()
        return XGBoostTrees(bytes(booster.save_raw()))

    def _rows(self, fold: Fold, rows: Array, ref: Any = None, **more: Any) -> "xgboost.DMatrix":
        xgboost, values = extra("xgboost"), _finite(fold.matrix()[rows])
        types = ["q" if column.categories is None else "c" for column in fold.inputs]
        more |= {"feature_types": types, "enable_categorical": True, "nthread": usable_cores()}
        is_hist = self.params.get("tree_method", "hist") in ("auto", "hist") and "updater" not in self.params
        if is_hist and self.params.get("booster") != "gblinear":  # Nothing else reads this smaller form.
            return xgboost.QuantileDMatrix(values, ref=ref, max_bin=self.params.get("max_bin"), **more)
        return xgboost.DMatrix(values, **more)
