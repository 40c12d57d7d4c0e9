"""A run's model for use with other tools, such as the `shap` package."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.errors import InputError, listing
from keyfold.io.arrays import Array
from keyfold.io.location import Location
from keyfold.io.types import decoded, plain
from keyfold.runners.in_process import usable_cores
from keyfold.training.matrix import columns_of, matrix_of
from keyfold.training.openmp import isolated
from keyfold.training.predictor import Predictor


@dataclass(frozen=True)
class FittedModel:
    """Rows are a frame of the published features, whose columns are taken by name, or an array from `matrix`."""

    predictor: Predictor

    @classmethod
    def load(cls, folder: Location) -> "FittedModel":
        return cls(Predictor.load(folder))

    @property
    def feature_names(self) -> list[str]:
        return [model_input.name for model_input in self.predictor.facts.inputs]

    def matrix(self, rows: Any) -> Array:
        """The rows as the model sees them: a float32 column for each of `feature_names`, with codes for categories."""
        inputs = self.predictor.facts.inputs
        if isinstance(rows, np.ndarray):
            if rows.shape[1:] != (len(inputs),):
                raise InputError(f"the model has {len(inputs)} inputs, and the array's shape is {rows.shape}.")
            return rows
        table, needed = pa.table(rows), list(dict.fromkeys(model_input.source for model_input in inputs))
        if absent := [name for name in needed if name not in table.column_names]:
            raise InputError(f"the rows lack {listing(absent)}, which the model needs. Give it the rows' features.")
        columns = columns_of(table.select(needed))
        return matrix_of(inputs, {name: decoded(column).cast(plain(column.type)) for name, column in columns.items()})

    def predict(self, rows: Any) -> Array:
        """Probabilities or amounts. With an exposure, the amounts are per unit of it."""
        return self.predictor.model.predict(self.matrix(rows), usable_cores())

    @cached_property
    @isolated
    def native(self) -> Any:
        """The library's own model, in the target's units. It takes `matrix(rows)`, and LightGBM's takes frames too."""
        model = self.predictor.model.native(self.feature_names)
        if not type(model).__module__.startswith("lightgbm"):
            return model
        from keyfold.training.named_booster import NamedBooster

        return NamedBooster(model.model_to_string(), self.feature_names, self.matrix)
