"""The small boosted model that two of the checks ask."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from keyfold.io.arrays import Array
from keyfold.runners.in_process import usable_cores
from keyfold.training.matrix import ModelInput, category_places
from keyfold.training.openmp import isolated

if TYPE_CHECKING:
    import lightgbm

PARAMETERS = {
    "learning_rate": 0.2,
    "num_leaves": 15,
    "max_bin": 31,
    "enable_bundle": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@isolated
def fit_trees(
    values: Array,
    labels: Array,
    inputs: Sequence[ModelInput],
    rounds: int,
    weights: Array | None = None,
    **parameters: Any,
) -> "lightgbm.Booster":
    import lightgbm

    parameters = PARAMETERS | {"num_threads": usable_cores(), "objective": "binary"} | parameters
    rows = lightgbm.Dataset(
        values, labels, weight=weights, categorical_feature=category_places(inputs), params=parameters
    )
    return lightgbm.train(parameters, rows, rounds, keep_training_booster=True)
