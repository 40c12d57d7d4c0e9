"""What every learner and every fitted model does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from keyfold.config.model import Model, Range, Recipe
from keyfold.engine.kernels.kernel import Floats
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.runners.in_process import usable_cores
from keyfold.training.explanation import Explanation
from keyfold.training.folds import Fold
from keyfold.training.task import mean_of


class Fitted(ABC):
    """A fitted model. It is a dataclass of JSON values, bytes and other models, which is all that is ever saved."""

    FORMS: ClassVar[dict[str, type["Fitted"]]] = {}
    SUFFIX: ClassVar[str] = ""  # Of the file that holds its bytes.

    def __init_subclass__(cls) -> None:
        Fitted.FORMS[cls.__name__] = cls

    def __getstate__(self) -> dict[str, Any]:
        """Without the library's objects that it has cached, whose pickles suit one version only."""
        return {part.name: getattr(self, part.name) for part in fields(self)}  # type: ignore[arg-type]

    @abstractmethod
    def predict(self, matrix: Array, threads: int) -> Array: ...

    @abstractmethod
    def importances(self, width: int) -> Floats:
        """Each of its `width` columns' share. All are 0 for a constant."""

    @abstractmethod
    def explain(self, matrix: Array, threads: int) -> Explanation:
        """Each column's contribution to each prediction, on whichever link's scale is the model's own."""

    def native(self, names: Sequence[str], scale: float = 1, shift: float | Array = 0) -> Any:
        """A copy of the library's own model with these input names.

        It predicts `scale * amount + shift`. For classes, `shift` is added to the raw scores.
        """
        raise InputError(
            "only a single LightGBM, XGBoost or CatBoost model can be handed over as its library's own object. "
            "For this one, use `predict` or `explain=True`."
        )


class Adjusted(Fitted):
    """A model whose predictions are a function of another one's."""

    model: Fitted

    @abstractmethod
    def adjust(self, predictions: Array) -> Array: ...

    def predict(self, matrix: Array, threads: int) -> Array:
        return self.adjust(self.model.predict(matrix, threads))

    def importances(self, width: int) -> Floats:
        return self.model.importances(width)


@dataclass(frozen=True)
class Validated:
    predictions: list[Array]  # For each fold's validated rows.
    learner: "Learner"  # With what validation settled, such as the number of rounds.
    rounds: int | None = None
    curve: Sequence[float] = ()  # The mean of the task's guide after each round.
    tuned: Mapping[str, Any] = field(default_factory=dict)  # The parameters that a search chose.
    late_gain: float = 0.0  # If `max_rounds` stopped a booster, the merit that the later half of its rounds added.

    def merit(self, folds: Sequence[Fold]) -> float:
        """The mean over the folds that gave these predictions. Higher is better."""
        return mean_of([fold.judge()(predicted) for fold, predicted in zip(folds, self.predictions, strict=True)])

    def out_of_fold(self, folds: Sequence[Fold]) -> Array:
        """The predictions in the places of their rows, with NaN for a row that no fold validated."""
        predictions = np.full((len(folds[0].labels), *self.predictions[0].shape[1:]), np.nan)
        for fold, predicted in zip(folds, self.predictions, strict=True):
            predictions[fold.validated] = predicted
        return predictions


class Learner(ABC):
    @abstractmethod
    def fit(self, fold: Fold) -> Fitted:
        """On the fitted rows alone. What validation has not settled is settled on `fold.inner()`."""

    def validate(self, folds: Sequence[Fold]) -> Validated:
        return Validated([held_out(self.fit(fold), fold) for fold in folds], self)


Build = Callable[[Recipe], Learner]


class Kind(Learner):
    """A learner that the registry has as a `model.kind`. One class may serve several."""

    SPACE: ClassVar[Mapping[str, Range]] = {}

    @classmethod
    @abstractmethod
    def of(cls, recipe: Recipe, model: Model, build: Build) -> Learner:
        """`build` makes the learner of a member."""

    @staticmethod
    def parameter_names(kind: str) -> Mapping[str, str]:
        """Each name and alias that `params` may have, with the name that it stands for."""
        return {}

    @classmethod
    def space(cls, kind: str) -> Mapping[str, Range]:
        """What `tune` searches by default."""
        return cls.SPACE


def log_range(low: float, high: float) -> Range:
    return Range(low=low, high=high, log=True)


def held_out(model: Fitted, fold: Fold) -> Array:
    return model.predict(fold.matrix()[fold.validated], usable_cores())


def shares(amounts: Sequence[float] | Array) -> Floats:
    return np.asarray(amounts, np.float64) / (np.sum(amounts) or 1)


@dataclass(frozen=True)
class Constant(Fitted):
    value: float | list[float]

    @classmethod
    def of(cls, fold: Fold) -> "Constant":
        return cls(fold.constant().tolist())

    def predict(self, matrix: Array, threads: int) -> Array:
        return self.repeated(len(matrix))

    def repeated(self, rows: int) -> Array:
        return np.full((rows, *np.shape(self.value)), self.value, np.float64)

    def importances(self, width: int) -> Floats:
        return np.zeros(width)

    def explain(self, matrix: Array, threads: int) -> Explanation:
        base = self.repeated(len(matrix))
        return Explanation(np.zeros((*base.shape, matrix.shape[1])), base, "identity")


def has_nothing_to_learn(fold: Fold) -> bool:
    """The libraries refuse such rows, each in its own way. A constant is the right model of them."""
    return not len(fold.columns) or np.ptp(fold.labels[fold.fitted]) == 0
