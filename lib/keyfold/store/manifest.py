"""What a run says of itself. `docs/stored-format.md` describes the files."""

import json
from typing import Any, Literal

from pydantic import BaseModel, Field

from keyfold.config.job import Job, Role
from keyfold.io.sources import SourceFile, real_location
from keyfold.store.row_index import Deliveries, IndexColumns, IndexPart, RowSet

FORMAT = 2
RULES = 2  # Those by which a new build computes its features.
_NO_EFFECT = {"delay": "0s", "time_zone": "UTC"}

# A "kept" column is published because keyfold needs it, though `data.columns` leaves it out.
Origin = Literal["input", "kept", "derived", "feature", "fold"]


class InputRecord(BaseModel):
    """A file's fingerprint."""

    role: Role
    path: str
    name: str
    size: int
    modified_ns: int
    rows: int
    version: str = ""  # See `SourceFile.version`.
    snapshot: str | None = None  # Of a Delta or Iceberg table.
    digest: str = ""  # Of its bytes, unless those were too many to read.
    index: list[IndexPart] | None = None  # Of a train or test file's rows, in its segment's folder.
    repeated: RowSet = Field(default_factory=RowSet)  # Its rows that had come before, and so do not count.

    @classmethod
    def of(cls, file: SourceFile, role: Role, rows: int) -> "InputRecord":
        return cls(
            role=role,
            path=str(real_location(file)),
            name=file.name,
            size=file.size,
            modified_ns=file.modified_ns,
            rows=rows,
            version=file.version,
            snapshot=file.snapshot,
        )

    def fits(self, file: SourceFile) -> bool:
        """Whether the listing alone shows that the file is unchanged."""
        if self.version:
            return self.version == file.version
        return (self.size, self.modified_ns) == (file.size, file.modified_ns)


class ColumnRecord(BaseModel):
    name: str
    type: str
    origin: Origin


class FeatureTables(BaseModel):
    run: str  # The run whose folder holds the tables, and the state that they were made from.
    definition: dict[str, Any]
    defaults: dict[str, dict[str, str]] = {}  # By section, the settings whose default followed from the data.
    rules: int = 1
    reading: dict[str, Any]  # The settings that chose and parsed the rows.
    inputs: list[InputRecord]
    rows: dict[Role, int]
    columns: dict[Role, list[ColumnRecord]]

    def differences_from(self, job: Job) -> list[str]:
        """The sections in which a job defines other features than these."""
        was, now = self._in_effect(self.definition), self._in_effect(job.definition())
        return [f'"{section}"' for section in now if _differs({"": was.get(section)}, {"": now[section]})]

    def are_like(self, other: "FeatureTables") -> bool:
        """Whether a model that was fitted on these suits the others. It takes every float in 32 bits."""

        def shape(tables: FeatureTables) -> list[object]:
            widened = {"float": "double"}
            columns = {
                role: [(c.name, widened.get(c.type, c.type), c.origin) for c in records]
                for role, records in tables.columns.items()
            }
            return [tables._in_effect(tables.definition), columns]

        return not _differs(shape(self), shape(other))

    def _in_effect(self, definition: dict[str, Any]) -> dict[str, Any]:
        """With these defaults filled in, and without the values that are as good as none."""

        def filled(section: str, settings: dict[str, Any]) -> dict[str, Any]:
            chosen = {name: settings.get(name) or self.defaults.get(section, {}).get(name) for name in _NO_EFFECT}
            rest = {name: value for name, value in settings.items() if name not in chosen}
            return rest | {name: value for name, value in chosen.items() if value != _NO_EFFECT[name]}

        tables = {name: filled(f"tables.{name}", table) for name, table in definition.get("tables", {}).items()}
        return definition | {"data": filled("data", definition["data"]), "tables": tables}

    def was_read_as(self, job: Job) -> bool:
        return not _differs(self.reading, job.reading())


def _differs(stored: Any, now: Any) -> bool:
    """Compares as text, because the order of derived columns counts. Settings newer than the run must be unset."""
    return json.dumps(_without_unset(stored)) != json.dumps(_without_unset(now))


def _without_unset(settings: Any) -> Any:
    if isinstance(settings, list):
        return [_without_unset(item) for item in settings]
    if isinstance(settings, dict):
        return {name: _without_unset(value) for name, value in settings.items() if value not in (None, [], {})}
    return settings


class Score(BaseModel):
    """A metric over the validation splits."""

    mean: float
    spread: float  # The standard deviation.
    splits: list[float]


class Baseline(BaseModel):
    """A simpler model on the same splits, by the main metric."""

    name: str
    score: Score
    gain: float  # How much better the model is. Negative if it is worse, whichever way the metric runs.
    interval: tuple[float, float] | None  # Of the gain, at 95%. None with a single split.
    is_cut_short: bool = False  # By `model.max_rounds`, while it was still closing on the model.


class TrainedModel(BaseModel):
    run: str  # The run whose folder holds the model and its predictions.
    features_run: str
    settings: dict[str, Any]
    metric: str
    scores: dict[str, Score]
    baselines: list[Baseline]
    verdict: str
    assumptions: str = ""  # Which rows a scored row sees, and how fresh its labels are.
    warnings: list[str]
    dropped: list[str]  # By screening.
    flagged: list[str]
    rounds: int | None  # Of a single booster.
    tuned: dict[str, Any]  # The parameters that a search chose.
    threshold: float | None  # With `metric: f1`.
    importances: dict[str, float]  # Each input's share, largest first.

    def was_fitted_as(self, job: Job) -> bool:
        return not _differs(self.settings, job.model.model_dump(mode="json"))


class SegmentRecord(BaseModel):
    table: Role  # "rows" for train and test, or another table's role.
    run: str
    number: int  # Its folder in that run's `state`.
    files: list[InputRecord]
    layers: list[str] = []  # In place of that folder, the runs whose state of format 1 it is.
    is_final: bool = False  # With a table of labels, whether every row was past `final_after` when it fed.


class StateRecord(BaseModel):
    run: str  # The run whose `state` folder has the column types and the global statistics.
    segments: list[SegmentRecord]  # Oldest first.
    other_files: list[InputRecord]  # Those that fed no segment by themselves, such as side tables and labels.
    index_columns: IndexColumns | None = None

    @property
    def files(self) -> list[InputRecord]:
        return [*(file for segment in self.segments for file in segment.files), *self.other_files]


class Manifest(BaseModel):
    format: int = FORMAT
    run: str
    command: str
    created: str
    job: dict[str, Any]
    features: FeatureTables
    state: StateRecord
    deliveries: Deliveries = Deliveries()
    model: TrainedModel | None = None
    seconds: dict[str, float]

    @property
    def appended(self) -> list[InputRecord]:
        """The files that have joined the state, or changed in it, since the tables were built."""

        def identity(file: InputRecord) -> tuple[object, ...]:
            return file.role, file.path, file.digest or file.version or (file.size, file.modified_ns)

        built = set(map(identity, self.features.inputs))
        return [file for file in self.state.files if identity(file) not in built]

    @property
    def needs(self) -> set[str]:
        """The runs whose folders this one uses."""
        segments = (run for segment in self.state.segments for run in (segment.run, *segment.layers))
        return {self.run, self.features.run, self.state.run, *segments, *([self.model.run] if self.model else [])}
