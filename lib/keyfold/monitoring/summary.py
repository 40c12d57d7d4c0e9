"""The summary that a scored batch leaves beside its files. `docs/monitoring.md` describes it."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from keyfold.engine.kernels.kernel import Floats
from keyfold.monitoring.reference_statistics import ColumnReference

QUANTILES = (0, 1, 5, 25, 50, 75, 95, 99, 100)


class InputSummary(BaseModel):
    missing: float
    missing_in_training: float
    drift: float  # The population stability index.

    @classmethod
    def of(cls, values: Floats, training: ColumnReference) -> "InputSummary":
        return cls(
            missing=share(np.isnan(values)),
            missing_in_training=round(training.missing, 4),
            drift=round(training.drift(values), 4),
        )


class Distribution(BaseModel):
    mean: float
    quantiles: dict[str, float]

    @classmethod
    def of(cls, values: Floats) -> "Distribution":
        """Of values that are finite, of which there is at least one."""
        ordered = np.sort(values)
        quantiles = {f"{percent}%": ordered[(len(ordered) - 1) * percent // 100] for percent in QUANTILES}
        return cls(mean=ordered.mean(), quantiles=quantiles)


class RowChanges(BaseModel):
    """What an append did to the job's own rows."""

    new: int
    corrected: int
    withdrawn: int
    labelled: int


class BatchSummary(BaseModel):
    run: str
    model: str | None  # The run that fitted it.
    created: str
    rows: int
    sampled_rows: int  # The shares and distributions are of these.
    problems: list[str]
    broken: list[str] = []  # Those of the problems that are beyond doubt.
    unseen_keys: dict[str, float]
    inputs: dict[str, InputSummary]
    predictions: dict[str, Distribution]
    files: dict[str, int] = {}  # The rows in each. It is filled in when they are in place.
    changes: RowChanges | None = None


def share(flags: Any) -> float:
    return round(float(np.mean(flags)), 4)
