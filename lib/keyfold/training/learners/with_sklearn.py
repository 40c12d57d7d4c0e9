"""scikit-learn's models, behind the filling, scaling and one-hot coding that they need."""

import importlib
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError, listing
from keyfold.io.arrays import Array
from keyfold.runners.in_process import usable_cores
from keyfold.training.explanation import Explanation, Link
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import Targets
from keyfold.training.learners.base import Constant, Fitted, Learner, Validated, has_nothing_to_learn, shares
from keyfold.training.matrix import category_places

MOST_LEVELS = 50  # One-hot columns for a category. Rarer values share one.
_ROWS_AT_ONCE = 1 << 16
_SHUFFLED_ROWS = 500
_CALIBRATION_FOLDS = 3

_FOREST = {"n_estimators": 200, "min_samples_leaf": 10, "max_features": "sqrt"}
_NETWORK = {"hidden_layer_sizes": [64], "alpha": 0.01, "early_stopping": True}
# Each kind's estimator and its defaults, for classes and for amounts.
CLASSIFIERS: dict[str, tuple[str, dict[str, Any]]] = {
    "random_forest": ("ensemble.RandomForestClassifier", _FOREST),
    "ridge": ("linear_model.RidgeClassifier", {"alpha": 10.0}),
    "logistic": ("linear_model.LogisticRegression", {"C": 0.1, "max_iter": 300}),
    "naive_bayes": ("naive_bayes.GaussianNB", {"var_smoothing": 1e-3}),
    "qda": ("discriminant_analysis.QuadraticDiscriminantAnalysis", {"reg_param": 0.1}),
    "svm": ("svm.LinearSVC", {"C": 0.01}),
    # Its own early stopping goes by accuracy, which with a rare class never moves.
    "neural_network": ("neural_network.MLPClassifier", _NETWORK | {"alpha": 0.1, "early_stopping": False}),
}
REGRESSORS: dict[str, tuple[str, dict[str, Any]]] = {
    "random_forest": ("ensemble.RandomForestRegressor", _FOREST | {"max_features": 0.33}),
    "linear": ("linear_model.TweedieRegressor", {"alpha": 1e-4, "max_iter": 300}),
    "ridge": ("linear_model.Ridge", {"alpha": 10.0}),
    "svm": ("svm.LinearSVR", {"C": 0.01, "loss": "squared_epsilon_insensitive"}),
    "neural_network": ("neural_network.MLPRegressor", _NETWORK),
}
# Two give no probabilities. The Gaussian two give wild ones on columns that are not normal, such as one-hot ones,
# with tails so long that a sigmoid may come out reversed.
_CALIBRATED = {"ridge": "sigmoid", "svm": "sigmoid", "naive_bayes": "isotonic", "qda": "isotonic"}
# Beyond what skops trusts itself. A file that names any other type is refused.
TRUSTED = [
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn._loss.link.IdentityLink",
    "sklearn._loss.link.Interval",
    "sklearn._loss.link.LogLink",
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn._loss.loss.HalfTweedieLossIdentity",
    "sklearn._loss._loss.CyHalfTweedieLoss",
    "sklearn._loss._loss.CyHalfTweedieLossIdentity",
]


def _estimator(path: str) -> Any:
    module, name = path.split(".")
    return getattr(importlib.import_module(f"sklearn.{module}"), name)()


def parameter_names(kind: str) -> dict[str, str]:
    paths = [kinds[kind][0] for kinds in (CLASSIFIERS, REGRESSORS) if kind in kinds]
    return {name: name for path in paths for name in _estimator(path).get_params()}


def _cleaned(matrix: Array, categories: list[int]) -> Array:
    """Infinite values count as missing, and an unknown category as one of its own."""
    matrix = np.where(np.isfinite(matrix), matrix, np.float64("nan"))
    matrix[:, categories] = np.nan_to_num(matrix[:, categories], nan=-1)
    return matrix


def _predict(pipeline: Any, matrix: Array, categories: list[int], class_count: int) -> Array:
    pieces = (
        _cleaned(matrix[start : start + _ROWS_AT_ONCE], categories) for start in range(0, len(matrix), _ROWS_AT_ONCE)
    )
    if not class_count:
        return np.concatenate([pipeline.predict(piece) for piece in pieces], dtype=np.float64)
    probabilities = np.zeros((len(matrix), class_count))
    probabilities[:, pipeline.classes_.astype(int)] = np.concatenate(list(map(pipeline.predict_proba, pieces)))
    return probabilities[:, 1] if class_count == 2 else probabilities


@dataclass(frozen=True)
class ScikitModel(Fitted):
    pipeline: bytes
    categories: list[int]
    class_count: int
    effects: list[float]
    means: list[float] | None = None  # Of the prepared columns. Contributions are measured from them.
    SUFFIX = "skops"

    @cached_property
    def _pipeline(self) -> Any:
        import skops.io

        try:
            return skops.io.loads(self.pipeline, trusted=TRUSTED)
        except skops.io.exceptions.UntrustedTypesFoundException:
            others = sorted(set(skops.io.get_untrusted_types(data=self.pipeline)) - set(TRUSTED))
            raise InputError(f"the saved model holds {listing(others)}, which keyfold does not load.") from None
        except (TypeError, ImportError, AttributeError) as error:  # As for a file that a later skops wrote.
            raise InputError(
                f"skops cannot load the saved model ({error}). Fit it again with `keyfold train`."
            ) from None

    def predict(self, matrix: Array, threads: int) -> Array:
        return _predict(self._pipeline, matrix, self.categories, self.class_count)

    def importances(self, width: int) -> Floats:
        return shares(self.effects)

    def explain(self, matrix: Array, threads: int) -> Explanation:
        """For a linear model, a SHAP value is the coefficient times the distance from the mean."""
        preparation, estimator = self._pipeline[0], self._pipeline[1]
        slopes, intercepts, link = _linear_form(estimator, self.class_count)
        means = np.array(self.means or np.zeros(slopes.shape[1]))
        centred = preparation.transform(_cleaned(matrix, self.categories)) - means
        # scikit-learn names each prepared column after the one that it came from, as in "onehotencoder__x3_7.0".
        sources = [int(re.findall(r"_x(\d+)", name)[0]) for name in preparation.get_feature_names_out()]
        by_input = np.equal.outer(sources, np.arange(matrix.shape[1]))
        contributions = np.stack([(centred * row) @ by_input for row in slopes], axis=1)
        base = np.tile(intercepts + slopes @ means, (len(matrix), 1))
        if link == "softmax":
            return Explanation(contributions, base, link)
        return Explanation(contributions[:, 0], base[:, 0], link)


def _linear_form(estimator: Any, class_count: int) -> tuple[Array, Array, Link]:
    """The slopes and the intercept of each raw score, and their link."""
    slope, intercept = 1.0, 0.0
    if class_count == 2 and getattr(estimator, "method", None) == "sigmoid":
        (calibrated,) = estimator.calibrated_classifiers_
        estimator, (sigmoid,) = calibrated.estimator, calibrated.calibrators
        slope, intercept = -sigmoid.a_, -sigmoid.b_
    if not hasattr(estimator, "coef_"):
        raise InputError(
            "explain: this model's predictions are no sum of its inputs' effects. Those of the boosters, logistic and "
            "linear are, as are those of ridge and svm for amounts or two classes. Choose one as `model.kind`."
        )
    slopes, intercepts = slope * np.atleast_2d(estimator.coef_), slope * np.atleast_1d(estimator.intercept_) + intercept
    if class_count <= 2:
        has_log_link = getattr(estimator, "link", None) == "log" or getattr(estimator, "power", 0) > 0
        return slopes, intercepts, "logit" if class_count else "log" if has_log_link else "identity"
    # A class that no fitted row had is never predicted. Of two classes, only the second has a score.
    all_slopes, all_intercepts = np.zeros((class_count, slopes.shape[1])), np.full(class_count, -50.0)
    classes = estimator.classes_.astype(int)
    all_intercepts[classes] = 0
    all_slopes[classes[-len(slopes) :]], all_intercepts[classes[-len(slopes) :]] = slopes, intercepts
    return all_slopes, all_intercepts, "softmax"


@dataclass(frozen=True)
class Scikit(Learner):
    kind: str
    params: Mapping[str, Any]
    seed: int

    def fit(self, fold: Fold) -> Fitted:
        import skops.io

        if has_nothing_to_learn(fold):
            return Constant.of(fold)
        targets, categories, classes = Targets.of(fold), category_places(fold.inputs), fold.task.class_count
        pipeline, random = self._fit(fold, targets), np.random.default_rng(self.seed)
        # A column's importance is how far predictions move when it is shuffled, which suits every kind.
        rows = fold.matrix()[random.choice(fold.fitted, _SHUFFLED_ROWS)]
        before, effects = _predict(pipeline, rows, categories, classes), []
        for place in range(rows.shape[1]):
            shuffled = rows.copy()
            shuffled[:, place] = np.roll(rows[:, place], 1)
            effects.append(float(np.mean((_predict(pipeline, shuffled, categories, classes) - before) ** 2)))
        means = pipeline[0].transform(_cleaned(rows, categories)).mean(axis=0).tolist()
        model = ScikitModel(skops.io.dumps(pipeline), categories, classes, effects, means)
        return targets.restoring(model, fold, usable_cores())

    def validate(self, folds: Sequence[Fold]) -> Validated:
        return Validated([self._held_out(fold) for fold in folds], self)

    def _held_out(self, fold: Fold) -> Array:
        if has_nothing_to_learn(fold):
            return Constant.of(fold).repeated(len(fold.validated))
        pipeline = self._fit(fold, targets := Targets.of(fold))

        def predict(rows: Array) -> Array:
            return _predict(pipeline, fold.matrix()[rows], category_places(fold.inputs), fold.task.class_count)

        return targets.restored(targets.balanced(predict(fold.validated), lambda: predict(fold.fitted)))

    def _fit(self, fold: Fold, targets: Targets) -> Any:
        from sklearn.pipeline import make_pipeline

        categories, labels, weights = category_places(fold.inputs), targets.labels, targets.weights
        preparation, estimator = _preparation(len(fold.columns), categories), self._estimator(fold)
        try:
            # They warn of slow convergence and collinear columns. Validation shows whether that matters.
            with warnings.catch_warnings(action="ignore"):
                rows = preparation.fit_transform(_cleaned(fold.matrix()[fold.fitted], categories))
                if fold.task.class_count and self.kind in _CALIBRATED:
                    rows, labels, weights = _with_rare_classes_repeated(rows, labels, weights)
                estimator.fit(rows, labels, sample_weight=weights)
        except (ValueError, np.linalg.LinAlgError) as error:
            said = str(error).strip().splitlines()[0][:300].rstrip(" .")
            raise InputError(f"scikit-learn refused the job: {said}. Check `model.kind` and `model.params`.") from None
        fold.advance()
        if self.kind == "random_forest":
            estimator.n_jobs = None  # Threads would add up the trees in any order.
        return make_pipeline(preparation, estimator)

    def _estimator(self, fold: Fold) -> Any:
        from sklearn.calibration import CalibratedClassifierCV

        task = fold.task
        kinds, what = (CLASSIFIERS, "classes") if task.class_count else (REGRESSORS, "amounts")
        if self.kind not in kinds:
            raise InputError(f"model.kind: {self.kind} does not predict {what}. Those that do: {listing(kinds)}.")
        path, defaults = kinds[self.kind]
        estimator, settings = _estimator(path), {"random_state": self.seed, "power": task.power}
        if task.loss == "pinball":
            raise InputError(f"model.kind: {self.kind} cannot predict a quantile. Use lightgbm, xgboost or catboost.")
        if self.kind == "random_forest":
            settings["n_jobs"] = usable_cores()
        if self.kind == "neural_network" and task.class_count:
            settings["max_iter"] = int(np.clip(500_000 // len(fold.fitted), 5, 200))  # As many steps at any size.
        settings = {name: value for name, value in settings.items() if name in estimator.get_params()}
        try:
            estimator.set_params(**settings | defaults | dict(self.params))
        except ValueError:
            unknown = listing(set(self.params) - set(estimator.get_params()))
            raise InputError(f"model.params: {self.kind} has no {unknown} when it predicts {what}.") from None
        if task.class_count and self.kind in _CALIBRATED:
            return CalibratedClassifierCV(
                estimator, method=_CALIBRATED[self.kind], cv=_CALIBRATION_FOLDS, ensemble=False
            )
        return estimator


def _with_rare_classes_repeated(rows: Array, labels: Floats, weights: Floats | None) -> tuple[Array, Floats, Any]:
    """Calibration needs every class in each of its folds. A row's copies share its weight."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if counts.min() >= _CALIBRATION_FOLDS:
        return rows, labels, weights
    copies = np.where(counts < _CALIBRATION_FOLDS, _CALIBRATION_FOLDS, 1)[classes]
    weights = (1 if weights is None else weights) / copies
    return np.repeat(rows, copies, axis=0), np.repeat(labels, copies), np.repeat(weights, copies)


def _preparation(width: int, categories: list[int]) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

    filling = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    # Values are held to the range that was fitted on: one wild value would carry a linear model anywhere.
    numbers = make_pipeline(filling, MinMaxScaler(clip=True), StandardScaler())
    levels = OneHotEncoder(max_categories=MOST_LEVELS, handle_unknown="infrequent_if_exist", sparse_output=False)
    return make_column_transformer((numbers, sorted(set(range(width)) - set(categories))), (levels, categories))
