"""A scikit-learn estimator that a job gives by its import path, or that a user registered."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.io.forks import ForkSafeLock
from keyfold.registry import MODELS, Code, model_kind
from keyfold.training.explanation import Explanation
from keyfold.training.folds import Fold
from keyfold.training.learners.base import Fitted, Validated
from keyfold.training.learners.with_sklearn import Scikit, ScikitModel, loaded

_CONTAINERS = ("collections.OrderedDict", "collections.defaultdict")
_loading = ForkSafeLock()


@dataclass(frozen=True)
class EstimatorModel(ScikitModel):
    kind: str = field(kw_only=True)

    def __post_init__(self) -> None:
        self._code  # noqa: B018 - A model that may not be loaded is refused before any row is read.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_code": self._code}

    @cached_property
    def _code(self) -> Code:
        """scikit-learn's own estimators need no more trust than keyfold's kinds do, so any run may hold them."""
        if self.kind.startswith("sklearn.") and self.kind not in MODELS:
            return Code("model", self.kind, (None, ()))
        return model_kind(self.kind).code

    @cached_property
    def _pipeline(self) -> Any:
        estimator, trusted = self._code.content
        owner = estimator if isinstance(estimator, type) else type(estimator)
        package = owner.__module__.partition(".")[0]
        modules = [] if package in ("sklearn", "builtins") else [package]
        paths = [f"{part.__module__}.{part.__name__}" for part in trusted]
        with _loading, _importable(trusted):
            return loaded(self.pipeline, modules, [*paths, *_CONTAINERS])

    def predict(self, matrix: Array, threads: int) -> Array:
        with self._code.blamed():
            return super().predict(matrix, threads)

    def explain(self, matrix: Array, threads: int) -> Explanation:
        raise InputError(f"explain: keyfold cannot explain {self._code.called}. Choose one of its own as `model.kind`.")


@contextmanager
def _importable(parts: Sequence[Any]) -> Iterator[None]:
    """skops finds a class by its name, and one that came by value, as to an executor, is in no module."""
    with ExitStack() as undo:
        for part in parts:
            if part.__module__ not in sys.modules:
                sys.modules[part.__module__] = ModuleType(part.__module__)
                undo.callback(sys.modules.pop, part.__module__)
            if part.__name__ in (names := vars(sys.modules[part.__module__])):
                undo.callback(names.__setitem__, part.__name__, names[part.__name__])
            names[part.__name__] = part
        yield


class AnyEstimator(Scikit):
    @staticmethod
    def parameter_names(kind: str) -> dict[str, str]:
        return {name: name for name in _unfitted(model_kind(kind).code).get_params()}

    def fit(self, fold: Fold) -> Fitted:
        with model_kind(self.kind).code.blamed():
            return super().fit(fold)

    def validate(self, folds: Sequence[Fold]) -> Validated:
        with model_kind(self.kind).code.blamed():
            return super().validate(folds)

    def _model(self, *fields: Any) -> Fitted:
        model = EstimatorModel(*fields, kind=self.kind)
        model._pipeline  # noqa: B018 - One that could not be loaded again is never published.
        return model

    def _estimator(self, fold: Fold) -> tuple[Any, str | None]:
        from sklearn.base import is_classifier

        estimator = _unfitted(model_kind(self.kind).code)
        if is_classifier(estimator) != bool(fold.task.class_count):
            what, needed = ("classes", "classifier") if fold.task.class_count else ("amounts", "regressor")
            raise InputError(f"model.kind: {self.kind} does not predict {what}. Name a {needed}.")
        given = estimator.get_params()
        seeds = {name: self.seed for name in given if name.endswith("random_state") and given[name] is None}
        estimator.set_params(**seeds | dict(self.params))
        return estimator, None if hasattr(estimator, "predict_proba") else "sigmoid"


def _unfitted(code: Code) -> Any:
    from sklearn.base import clone

    with code.blamed("is no scikit-learn estimator that can be made without arguments"):
        estimator, _ = code.content
        return clone(estimator() if isinstance(estimator, type) else estimator)
