"""A fitted model with all that it needs to predict, and its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from keyfold.engine.arrays import to_arrow
from keyfold.engine.trip import Sink
from keyfold.io.location import Location
from keyfold.io.parquet import Written
from keyfold.io.splits import Split
from keyfold.training.matrix import ModelInput, empty_matrix, fill

if TYPE_CHECKING:
    import lightgbm

PREDICTION = "prediction"


class ModelFacts(BaseModel):
    definition: dict[str, Any]  # Of the features that it was fitted on. It is given no others.
    inputs: list[ModelInput]


@dataclass(frozen=True)
class Predictor:
    facts: ModelFacts
    trees: str  # In LightGBM's text format.

    @classmethod
    @lru_cache(maxsize=2)  # A published folder never changes, and each of a worker's tasks needs the same one.
    def load(cls, folder: Location) -> "Predictor":
        facts = ModelFacts.model_validate_json((folder / "model.json").read())
        return cls(facts, (folder / "lightgbm.txt").read().decode())

    def save(self, folder: Location) -> None:
        (folder / "model.json").write(self.facts.model_dump_json().encode())
        (folder / "lightgbm.txt").write(self.trees.encode())

    @property
    def needs(self) -> list[str]:
        return [model_input.name for model_input in self.facts.inputs]

    @property
    def fields(self) -> list[pa.Field]:
        """The columns that `predict` returns."""
        return [pa.field(PREDICTION, pa.float64())]

    @cached_property
    def _booster(self) -> "lightgbm.Booster":
        import lightgbm

        return lightgbm.Booster(model_str=self.trees)

    def predict(self, columns: Mapping[str, pa.Array], threads: int) -> dict[str, pa.Array]:
        matrix = empty_matrix(len(columns[self.needs[0]]), self.facts.inputs)
        fill(matrix, self.facts.inputs, columns)
        predictions = self._booster.predict(matrix, num_threads=threads) if len(matrix) else np.empty(0)
        return {PREDICTION: to_arrow(np.asarray(predictions))}


@dataclass(frozen=True)
class PredictingSink(Sink):
    """Adds predictions in the task that attached the features, so that a batch need not fit one machine."""

    sink: Sink
    model: Location

    def needs(self, split: Split) -> Sequence[str]:
        return [*self.sink.needs(split), *Predictor.load(self.model).needs]

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        return self.sink.write(split, count, {**columns, **Predictor.load(self.model).predict(columns, threads=1)})
