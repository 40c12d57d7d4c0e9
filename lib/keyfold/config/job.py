"""The sections of a job file. `docs/job-file.md` is their reference."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from keyfold.config.csv import CsvSettings
from keyfold.config.features import FeatureSpec
from keyfold.config.model import Model
from keyfold.config.section import Column, Name, Names, OneOrMany, OptionalColumn, Section

MAX_FOLDS = 100

Role = str  # A table, by its setting in `data`: "train", "test" or "join[0]".


class Join(Section):
    table: Name
    key: Names


class Data(Section):
    train: Name
    test: Name | None = None
    id: OptionalColumn = None
    target: Column
    time: OptionalColumn = None
    missing: Annotated[list[str], OneOrMany] = []
    csv: CsvSettings = CsvSettings()
    join: Annotated[list[Join], OneOrMany] = []
    where: Name | None = None
    columns: Annotated[list[Name], OneOrMany] = ["*"]

    @property
    def labels(self) -> list[str]:
        """The columns that tell of a label, and so may feed no feature."""
        return [self.target]

    def paths(self) -> dict[Role, str]:
        paths = {"train": self.train, "test": self.test} if self.test else {"train": self.train}
        return paths | {role: join.table for role, join in self.joins().items()}

    def joins(self) -> dict[Role, Join]:
        return {f"join[{number}]": join for number, join in enumerate(self.join)}


class Folds(Section):
    kind: Literal["random", "column"] = "random"
    count: int = Field(5, ge=2, le=MAX_FOLDS)
    seed: int = Field(0, ge=0, lt=2**63)
    column: OptionalColumn = None
    name: Name = "fold"

    @model_validator(mode="after")
    def _column_goes_with_its_kind(self) -> Self:
        if self.kind == "column" and self.column is None:
            raise ValueError('kind "column" needs "column", the column that holds each row\'s fold')
        if self.kind == "random" and self.column is not None:
            raise ValueError('"column" has no use with random folds. Add "kind: column"')
        return self

    @property
    def published_as(self) -> str:
        """The column of the training table that holds the fold."""
        return self.column or self.name


class Engine(Section):
    """Sizes that are chosen from the data unless set. They never change a value."""

    split_rows: int | None = Field(None, ge=1)
    buckets: int | None = Field(None, ge=1, le=10_000)


class Gates(Section):
    """How far a refresh may fall behind the published run, as shares."""

    shrink: float = Field(0.3, ge=0, le=1)
    score_drop: float = Field(0.1, ge=0)


class Job(Section):
    data: Data
    derive: dict[Name, Name] = {}
    keys: dict[Name, Names] = {}
    folds: Folds = Folds()
    features: list[FeatureSpec] = []
    model: Model = Model()
    engine: Engine = Engine()
    gates: Gates = Gates()
    output: Name
    keep: int = Field(5, ge=1)

    def definition(self) -> dict[str, Any]:
        """The settings that decide what the features mean, as opposed to where the rows are or what is fitted."""
        data = dict.fromkeys(["train", "test", "csv", "where"], True) | {"join": {"__all__": {"table"}}}
        left_out: Any = dict.fromkeys(["model", "engine", "gates", "output", "keep"], True) | {"data": data}
        return self.model_dump(mode="json", exclude=left_out)

    def reading(self) -> dict[str, Any]:
        """The settings that choose and parse rows, and may differ for a later batch."""
        return self.data.model_dump(mode="json", include={"csv", "where"})
