"""What a run says of itself. `docs/stored-format.md` describes the files."""

import json
from typing import Any, Literal

from pydantic import BaseModel

from keyfold.config.job import Job, Role
from keyfold.io.sources import SourceFile

FORMAT = 1

Origin = Literal["input", "derived", "feature", "fold"]


class InputRecord(BaseModel):
    """A file's fingerprint."""

    role: Role
    path: str
    name: str
    size: int
    modified_ns: int
    rows: int

    @classmethod
    def of(cls, file: SourceFile, role: Role, rows: int) -> "InputRecord":
        return cls(role=role, path=str(file), name=file.name, size=file.size, modified_ns=file.modified_ns, rows=rows)


class ColumnRecord(BaseModel):
    name: str
    type: str
    origin: Origin


class FeatureTables(BaseModel):
    run: str  # The run whose folder holds the tables, and the state that they were made from.
    definition: dict[str, Any]
    inputs: list[InputRecord]
    rows: dict[Role, int]
    columns: dict[Role, list[ColumnRecord]]

    def differences_from(self, job: Job) -> list[str]:
        """The sections in which a job defines other features than these."""
        own, other = Job.defined_by(self.definition).definition(), job.definition()
        # Compared as text, because the order of derived columns counts.
        return [f'"{section}"' for section in other if json.dumps(own[section]) != json.dumps(other[section])]

    def mean_the_same_as(self, other: "FeatureTables") -> bool:
        """Whether a model fitted on one may be given the other."""
        return not self.differences_from(Job.defined_by(other.definition)) and self.columns == other.columns


class Score(BaseModel):
    """A metric over the validation splits."""

    mean: float
    spread: float  # The standard deviation.
    splits: list[float]


class TrainedModel(BaseModel):
    run: str  # The run whose folder holds the model and its predictions.
    features_run: str
    settings: dict[str, Any]
    metric: str
    scores: dict[str, Score]
    rounds: int
    importances: dict[str, float]  # Each input's share of the gain, largest first.


class Manifest(BaseModel):
    format: int = FORMAT
    run: str
    command: str
    created: str
    job: dict[str, Any]
    features: FeatureTables
    model: TrainedModel | None = None
    seconds: dict[str, float]

    @property
    def needs(self) -> set[str]:
        """The runs whose folders this one uses."""
        return {self.run, self.features.run, *([self.model.run] if self.model else [])}
