"""A fitted model with all that it needs to predict, and its files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pydantic import BaseModel

from keyfold.engine.arrays import to_arrow
from keyfold.io.location import Location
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
    def load(cls, folder: Location) -> "Predictor":
        facts = ModelFacts.model_validate_json((folder / "model.json").read())
        return cls(facts, (folder / "lightgbm.txt").read().decode())

    def save(self, folder: Location) -> None:
        (folder / "model.json").write(self.facts.model_dump_json().encode())
        (folder / "lightgbm.txt").write(self.trees.encode())

    @property
    def needs(self) -> list[str]:
        return [model_input.name for model_input in self.facts.inputs]

    @cached_property
    def _booster(self) -> "lightgbm.Booster":
        import lightgbm

        return lightgbm.Booster(model_str=self.trees)

    def predict(self, columns: Mapping[str, pa.Array], threads: int) -> pa.Array:
        matrix = empty_matrix(len(columns[self.needs[0]]), self.facts.inputs)
        fill(matrix, self.facts.inputs, columns)
        return to_arrow(self._booster.predict(matrix, num_threads=threads))  # type: ignore[arg-type]
