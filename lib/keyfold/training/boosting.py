"""LightGBM: validation in step over all splits, and the final fit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from keyfold.config.faults import Faults
from keyfold.config.model import Model
from keyfold.engine.arrays import Array
from keyfold.engine.kernel import Floats
from keyfold.engine.runners.threads import usable_cores
from keyfold.errors import InputError, suggest
from keyfold.progress import Advance
from keyfold.training.matrix import ModelInput
from keyfold.training.metrics import Metric
from keyfold.training.splits import ValidationSplit

PATIENCE = 50  # Rounds without a better mean score, after which validation stops.
DEFAULTS = {
    "learning_rate": 0.05,
    "num_leaves": 63,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.5,
    "lambda_l2": 10.0,
    # Together these two make a fit repeatable.
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_SET_ELSEWHERE = {
    "num_iterations": "Set `model.max_rounds`",
    "early_stopping_round": "Set `model.max_rounds`",
    "metric": "Set `model.metric`",
    "categorical_feature": "Set `model.categories`",
    "seed": "Set `model.seed`",
}


def _main_names() -> dict[str, str]:
    """Each of LightGBM's parameter names and aliases, with the name that it stands for."""
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, others in aliases.items() for alias in (name, *others)}


def check_parameters(given: Mapping[str, Any], faults: Faults) -> None:
    """LightGBM itself would pass over an unknown parameter in silence."""
    names = _main_names()
    for name in given:
        if name not in names:
            faults.add(f"model.params.{name}", f"LightGBM has no such parameter. {suggest(name, names)}")
        elif names[name] in _SET_ELSEWHERE:
            faults.add(f"model.params.{name}", f"keyfold sets this itself. {_SET_ELSEWHERE[names[name]]}.")


@dataclass(frozen=True)
class Validated:
    rounds: int
    predictions: list[Floats]  # For each split's validated rows, at that many rounds.


@dataclass(frozen=True)
class Booster:
    settings: Model
    inputs: Sequence[ModelInput]
    objective: str

    @property
    def _parameters(self) -> dict[str, Any]:
        names = _main_names()
        own = {"objective": self.objective, "seed": self.settings.seed, "num_threads": usable_cores(), "metric": "None"}
        return DEFAULTS | own | {names[name]: value for name, value in self.settings.params.items()}

    def _dataset(self, matrix: Array, labels: Floats) -> lightgbm.Dataset:
        """Bins the matrix, and keeps no hold on it. Columns go by number, since LightGBM mangles many names."""
        categories = [place for place, model_input in enumerate(self.inputs) if model_input.categories is not None]
        # Binning reads no label, and rows without one are in no subset.
        dataset = lightgbm.Dataset(
            matrix, np.nan_to_num(labels), categorical_feature=categories, params=self._parameters
        )
        return dataset.construct()

    def validate(
        self,
        matrix_for: Callable[[ValidationSplit], Array],
        labels: Floats,
        splits: Sequence[ValidationSplit],
        metric: Metric,
        advance: Advance,
    ) -> Validated:
        """Boosts every split a round at a time, and takes the number of rounds at which their mean score is best."""
        latest: list[Floats] = []

        def evaluate(predictions: Floats, rows: lightgbm.Dataset) -> tuple[str, float, bool]:
            latest.append(predictions)
            return "score", metric.score(truths[len(latest) - 1], predictions, None), metric.higher_is_better

        truths = [labels[split.validated] for split in splits]
        best, best_score = Validated(0, []), -np.inf
        with _as_input_error():
            boosters = []
            for split in splits:
                rows = self._dataset(matrix_for(split), labels)
                booster = lightgbm.Booster(self._parameters, _subset(rows, split.fitted))
                boosters.append(booster.add_valid(_subset(rows, split.validated), "validated"))
            for rounds in range(1, self.settings.max_rounds + 1):
                latest.clear()
                for booster in boosters:
                    booster.update()
                scores = [booster.eval_valid(evaluate)[0][2] for booster in boosters]
                score = np.nanmean(scores) * (1 if metric.higher_is_better else -1)
                if score > best_score:
                    best, best_score = Validated(rounds, [predictions.copy() for predictions in latest]), score
                advance()
                if rounds - best.rounds >= PATIENCE:
                    break
        return best

    def fit(self, matrix: Array, labels: Floats, rounds: int, advance: Advance) -> lightgbm.Booster:
        with _as_input_error():
            rows = _subset(self._dataset(matrix, labels), np.flatnonzero(~np.isnan(labels)))
            booster = lightgbm.Booster(self._parameters, rows)
            for _ in range(rounds):
                booster.update()
                advance()
        return booster


def _subset(dataset: lightgbm.Dataset, rows: Array) -> lightgbm.Dataset:
    return dataset.subset(rows).construct()  # type: ignore[arg-type]


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except lightgbm.basic.LightGBMError as error:
        raise InputError(f"LightGBM refused the job: {str(error).strip()} Check `model.params`.") from None
