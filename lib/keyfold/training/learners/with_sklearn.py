"""scikit-learn's models, behind the filling, scaling and one-hot coding that they need."""

import pkgutil
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from keyfold.config.model import Model, Range, Recipe
from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError, listing
from keyfold.io.arrays import Array
from keyfold.registry import first_words
from keyfold.runners.in_process import usable_cores
from keyfold.training.explanation import Explanation, Link
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import Targets
from keyfold.training.learners.base import (
    Build,
    Constant,
    Fitted,
    Kind,
    Learner,
    Validated,
    has_nothing_to_learn,
    log_range,
    shares,
)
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
_SPACES = {
    "random_forest": {"min_samples_leaf": log_range(1, 100), "max_features": Range(low=0.1, high=0.8)},
    "linear": {"alpha": log_range(1e-6, 10.0)},
    "ridge": {"alpha": log_range(0.01, 1e5)},
    "logistic": {"C": log_range(1e-4, 100.0)},
    "naive_bayes": {"var_smoothing": log_range(1e-9, 1.0)},
    "qda": {"reg_param": log_range(1e-3, 1.0)},
    "svm": {"C": log_range(1e-4, 10.0)},
    "neural_network": {"alpha": log_range(1e-4, 10.0), "hidden_layer_sizes": log_range(8, 256)},
}
# Beside what skops trusts itself, the classes of these modules, which are the parts of scikit-learn's estimators.
_TRUSTED_PARTS = "_loss calibration ensemble gaussian_process linear_model model_selection neighbors neural_network"
_TRUSTED_MODULES = [f"sklearn.{name}" for name in (*_TRUSTED_PARTS.split(), "tree", "metrics._dist_metrics")]


def _estimator(path: str) -> Any:
    return pkgutil.resolve_name(f"sklearn.{path}")()


def _is_class_in(modules: Sequence[str], path: str) -> bool:
    """A function could be made to run on what the file holds, and so could a class that the module only imports."""
    prefixes = tuple(f"{module}." for module in modules)
    if not path.startswith(prefixes) or re.search(r"\.(tests|__main__)\.", path):
        return False
    return isinstance(found := pkgutil.resolve_name(path), type) and f"{found.__module__}.".startswith(prefixes)


def loaded(pipeline: bytes, modules: Sequence[str] = (), paths: Sequence[str] = ()) -> Any:
    """A file that names a type which is not trusted is refused. `modules` and `paths` are trusted too."""
    import skops.io

    try:
        named, paths = skops.io.get_untrusted_types(data=pipeline), ["numpy.dtype", *paths]
        modules = [*_TRUSTED_MODULES, *modules]
        if others := [path for path in named if path not in paths and not _is_class_in(modules, path)]:
            raise InputError(
                f"the saved model holds {listing(others)}, which keyfold does not load. "
                "If they are parts of your own estimator, give them to register_model as trusted=."
            )
        return skops.io.loads(pipeline, trusted=named)
    except (TypeError, ImportError, AttributeError) as error:  # As for a file that a later skops wrote.
        raise InputError(f"skops cannot load the saved model ({error}). Fit it again with `keyfold train`.") from None


def _cleaned(matrix: Array, categories: list[int]) -> Array:
    """Infinite values count as missing, and an unknown category as one of its own."""
    matrix = np.where(np.isfinite(matrix), matrix, np.float64("nan"))
    matrix[:, categories] = np.nan_to_num(matrix[:, categories], nan=-1)
    return matrix


def _predict(pipeline: Any, matrix: Array, categories: list[int], class_count: int) -> Array:
    pieces = (
        _cleaned(matrix[start : start + _ROWS_AT_ONCE], categories) for start in range(0, len(matrix), _ROWS_AT_ONCE)
    )
    predict, classes = (pipeline.predict_proba, pipeline.classes_) if class_count else (pipeline.predict, ())
    predictions = np.concatenate(list(map(predict, pieces)), dtype=np.float64)
    if predictions.shape != (expected := (len(matrix), len(classes)) if class_count else (len(matrix),)):
        raise ValueError(f"its predictions have the shape {predictions.shape}, not {expected}")
    if not class_count:
        return predictions
    probabilities = np.zeros((len(matrix), class_count))
    probabilities[:, np.asarray(classes, int)] = predictions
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
        return loaded(self.pipeline)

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
class Scikit(Kind):
    kind: str
    params: Mapping[str, Any]
    seed: int

    @classmethod
    def of(cls, recipe: Recipe, model: Model, build: Build) -> Learner:
        return cls(recipe.kind, recipe.params, model.seed)

    @staticmethod
    def parameter_names(kind: str) -> dict[str, str]:
        paths = [kinds[kind][0] for kinds in (CLASSIFIERS, REGRESSORS) if kind in kinds]
        return {name: name for path in paths for name in _estimator(path).get_params()}

    @classmethod
    def space(cls, kind: str) -> Mapping[str, Range]:
        return _SPACES.get(kind, {})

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
        model = self._model(skops.io.dumps(pipeline), categories, classes, effects, means)
        return targets.restoring(model, fold, usable_cores())

    def _model(self, *fields: Any) -> Fitted:
        return ScikitModel(*fields)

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
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.pipeline import make_pipeline

        if fold.task.loss == "pinball":
            raise InputError(f"model.kind: {self.kind} cannot predict a quantile. Use lightgbm, xgboost or catboost.")
        categories, labels, weights = category_places(fold.inputs), targets.labels, targets.weights
        preparation, (estimator, calibration) = _preparation(len(fold.columns), categories), self._estimator(fold)
        try:
            # They warn of slow convergence and collinear columns. Validation shows whether that matters.
            with warnings.catch_warnings(action="ignore"):
                rows = preparation.fit_transform(_cleaned(fold.matrix()[fold.fitted], categories))
                if fold.task.class_count and calibration:
                    estimator = CalibratedClassifierCV(
                        estimator, method=calibration, cv=_CALIBRATION_FOLDS, ensemble=False
                    )
                    rows, labels, weights = _with_rare_classes_repeated(rows, labels, weights)
                estimator.fit(rows, labels, **({} if weights is None else {"sample_weight": weights}))
        except (ValueError, np.linalg.LinAlgError) as error:
            raise InputError(
                f"scikit-learn refused the job: {first_words(error)}. "
                f"Check `model.kind`, {self.kind}, and its `params`."
            ) from None
        fold.advance()
        if self.kind == "random_forest":
            estimator.n_jobs = None  # Threads would add up the trees in any order.
        return make_pipeline(preparation, estimator)

    def _estimator(self, fold: Fold) -> tuple[Any, str | None]:
        """With the way in which its probabilities are calibrated, if they are."""
        task = fold.task
        kinds, what = (CLASSIFIERS, "classes") if task.class_count else (REGRESSORS, "amounts")
        if self.kind not in kinds:
            raise InputError(f"model.kind: {self.kind} does not predict {what}. Those that do: {listing(kinds)}.")
        path, defaults = kinds[self.kind]
        estimator, settings = _estimator(path), {"random_state": self.seed, "power": task.power}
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
        return estimator, _CALIBRATED.get(self.kind)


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
