"""All that training found out. The manifest, the terminal and the report are drawn from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keyfold.engine.kernels.kernel import Flags, Floats, Ids
from keyfold.io.arrays import Array
from keyfold.store.manifest import Baseline, Score
from keyfold.training.folds import Fold
from keyfold.training.predictor import Predictor
from keyfold.training.screening.outcomes import Screening
from keyfold.training.task import Task


@dataclass(frozen=True)
class Result:
    """Its arrays have a place for each row that was read: the training table's, or some of them (see `rows`).

    With an exposure, labels and predictions are per unit of it, and it is part of the weights.
    """

    whole: Fold  # What the final model was fitted on. `whole.matrix()` and `whole.inputs` are its columns.
    rows: Ids  # Each row's place in the published training table.
    is_chosen: Flags | None  # For each row of that table, whether it meets `model.where`.
    folds: Sequence[Fold]
    out_of_fold: Array  # NaN for a row that no fold validated. For a multiclass target, a column for each class.
    scores: dict[str, Score]  # By metric. `task.metric` is the main one.
    baselines: Sequence[Baseline]
    verdict: str
    assumptions: str  # Which rows a scored row sees, and how fresh its labels are.
    warnings: Sequence[str]
    rounds: int | None  # Of a single booster.
    curve: Sequence[float]  # The mean of `task.guide` after each round, or empty.
    tuned: Mapping[str, Any]  # The parameters that a search chose.
    importances: dict[str, float]  # Each input's share, largest first.
    threshold: float | None  # For a binary target, the probability from which saying 1 gave the best F1.
    screening: Screening  # Of the final model's columns.
    predictor: Predictor

    @property
    def task(self) -> Task:
        return self.whole.task

    @property
    def labels(self) -> Floats:
        """NaN for a row without one."""
        return self.whole.labels

    @property
    def weights(self) -> Floats | None:
        return self.whole.weights

    @property
    def validated(self) -> Ids:
        """The rows that have an out-of-fold prediction."""
        return np.sort(np.concatenate([fold.validated for fold in self.folds]))
