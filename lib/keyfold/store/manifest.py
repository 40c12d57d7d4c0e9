"""What a run says of itself. `docs/stored-format.md` describes the files."""

import json
import re
from typing import Any, Literal

from pydantic import BaseModel

from keyfold.config.job import Job, Role
from keyfold.store.row_set import RowSet

FORMAT = 3
RUN_NAME = r"\d{8}T\d{6}Z-[0-9a-f]{6}"
CURRENT = "current"  # The name of the model that scores by default.
_NO_EFFECT = {"delay": "0s", "time_zone": "UTC"}

# A "kept" column is published because keyfold needs it, though `data.columns` leaves it out.
Origin = Literal["input", "kept", "derived", "feature", "fold"]


class InputSummary(BaseModel):
    """Of one role's chunks."""

    rows: int
    digest: str


class ColumnRecord(BaseModel):
    name: str
    type: str
    origin: Origin


class FeatureTables(BaseModel):
    run: str  # The run whose folder holds the tables, and the state that they were made from.
    format: int = FORMAT  # Of that state.
    definition: dict[str, Any]
    defaults: dict[str, dict[str, str]] = {}  # By section, the settings whose default followed from the data.
    reading: dict[str, Any]  # The settings that chose and parsed the rows.
    inputs: dict[Role, InputSummary]
    rows: dict[Role, int]
    columns: dict[Role, list[ColumnRecord]]
    may_have_leaked: bool = False  # Then `refresh` builds them again, though nothing has changed.
    suits_later_builds: bool = True  # Whether the same definition still gives these values.
    binds_model: bool = True  # Whether the values rest on what this build learned, as codes do on its vocabulary.
    needs: list[str] = []  # The runs that hold the segments of that state.
    split_rows: int | None = None  # By which the rows were cut into files.
    is_for_challenger: bool = False  # Whether `run --as` built them.
    release: str = ""  # Of the keyfold that built them.

    def differences_from(self, job: Job) -> list[str]:
        """The sections in which a job defines other features than these."""
        was, now = self._in_effect(self.definition), self._in_effect(job.definition())
        return [f'"{section}"' for section in now if _differs({"": was.get(section)}, {"": now[section]})]

    def are_like(self, later: "FeatureTables") -> bool:
        """Whether a model that was fitted on these suits the later ones. It takes every float in 32 bits."""

        def shape(tables: FeatureTables) -> list[object]:
            widened = {"float": "double"}
            columns = {
                role: [(c.name, widened.get(c.type, c.type), c.origin) for c in records if c.origin != "kept"]
                for role, records in tables.columns.items()
            }
            return [tables._in_effect(tables.definition), columns]

        mean_the_same = self.suits_later_builds and not later.binds_model
        return self.run == later.run or (mean_the_same and not _differs(shape(self), shape(later)))

    def _in_effect(self, definition: dict[str, Any]) -> dict[str, Any]:
        """With these defaults filled in, and without the values that are as good as none."""

        def filled(section: str, settings: dict[str, Any]) -> dict[str, Any]:
            chosen = {name: settings.get(name) or self.defaults.get(section, {}).get(name) for name in _NO_EFFECT}
            rest = {name: value for name, value in settings.items() if name not in chosen}
            return rest | {name: value for name, value in chosen.items() if value != _NO_EFFECT[name]}

        tables = {
            name: filled(f"tables.{name}", table) | {"where": _but_for_missing(table.get("where"), table.get("time"))}
            for name, table in definition.get("tables", {}).items()
        }
        return definition | {"data": filled("data", definition["data"]), "tables": tables}

    def was_read_as(self, job: Job, has_every_time: bool = False) -> bool:
        """Where every row that is held has a time, a condition that asks for one takes the same rows."""
        time = job.data.time if has_every_time else None
        was, now = (each | {"where": _but_for_missing(each["where"], time)} for each in (self.reading, job.reading()))
        return not _differs(was, now)


def _but_for_missing(condition: str | None, time: str | None) -> str | None:
    """The condition, less a last clause that `time` is not missing."""
    clause = rf'(?is)(?:(?P<rest>.*)\s+and\s+)?"?{re.escape(time or "")}"?\s+is\s+not\s+null\s*'
    found = re.fullmatch(clause, condition) if condition and time else None
    if not found:
        return condition
    rest = found["rest"]
    is_bracketed = rest and rest[0] + rest[-1] == "()" and not {"(", ")"} & {*rest[1:-1]}
    return rest[1:-1] if is_bracketed else rest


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


class Comparison(BaseModel):
    """A model beside the one that was current when it was fitted, by the main metric."""

    against: str  # That model's run.
    rows: int = 0  # The labelled rows that both predict without having been fitted on them.
    later_rows: int = 0  # Those of them that came after one model's fit. The rest are out of fold for both.
    sampled_rows: int | None = None  # If only a sample of them was scored.
    score: float | None = None
    score_against: float | None = None
    gain: float | None = None  # How much better it is. Negative if it is worse, whichever way the metric runs.
    interval: tuple[float, float] | None = None  # Of the gain, at 95%. None if too few rows decide it.
    reason: str = ""  # Why there is no gain, or why later rows were left out.


class TrainedModel(BaseModel):
    run: str  # The run whose folder holds the model and its predictions.
    name: str | None = None  # As it was given. The pointer says whether it still has it.
    features_run: str
    comparison: Comparison | None = None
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


class StateRecord(BaseModel):
    run: str  # The run whose folder has the catalog.
    folder: str = "state"  # Within the run's.
    format: int = FORMAT
    needs: list[str]  # The runs that hold its segments.
    rows: dict[Role, int]
    appended: dict[str, int]  # The "files" and "rows" that have joined it, or changed in it, since the build.


class ModelState(BaseModel):
    """The features of a model that the latest build does not suit, and their state."""

    job: dict[str, Any]
    features: FeatureTables
    state: StateRecord
    problem: str = ""  # Why the state could not be brought up to date.

    @property
    def needs(self) -> set[str]:
        return {self.features.run, *self.features.needs, self.state.run, *self.state.needs}


class AppendHistory(BaseModel):
    """What `append` has to know of earlier runs, to write every row once."""

    origin: str = ""  # The job's first run.
    appends: int = 0
    unwritten: dict[int, RowSet] = {}  # Rows that a build took in first, by their chunk's place in its segment.


class Manifest(BaseModel):
    format: int = FORMAT
    run: str
    command: str
    created: str
    job: dict[str, Any]
    features: FeatureTables
    state: StateRecord
    models: dict[str, TrainedModel] = {}  # The current one, and any that this run fitted under a name.
    states: dict[str, ModelState] = {}  # By the `features_run` of the models that they serve.
    history: AppendHistory = AppendHistory()
    seconds: dict[str, float]

    @property
    def model(self) -> TrainedModel | None:
        return self.models.get(CURRENT)

    @property
    def fitted(self) -> TrainedModel | None:
        """By this very run."""
        return next((model for model in self.models.values() if model.run == self.run), None)

    @property
    def latest(self) -> ModelState:
        return ModelState(job=self.job, features=self.features, state=self.state)

    def state_of(self, model: TrainedModel | None) -> ModelState:
        """For a model whose state is kept up."""
        return (model and self.states.get(model.features_run)) or self.latest

    def seen_by(self, model: TrainedModel | None, state: ModelState | None = None) -> "Manifest":
        """As if the model were the current one, and its features the only ones."""
        state, models = state or self.state_of(model), {CURRENT: model} if model else {}
        own = {"job": state.job, "features": state.features, "state": state.state}
        return self.model_copy(update=own | {"models": models, "states": {}})

    @property
    def needs(self) -> set[str]:
        """The runs whose folders this one uses, whichever models have names."""
        models = [*self.models.values()]
        return {self.run, *(m.run for m in models)}.union(self.latest.needs, *(self.state_of(m).needs for m in models))
