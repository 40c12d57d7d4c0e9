"""A fitted model with all that it needs to predict, and its files."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from keyfold.config.job import Job
from keyfold.engine.feature_job import Sink
from keyfold.engine.kernels.arrays import floats
from keyfold.io.arrays import Array, to_arrow
from keyfold.io.inputs import folded
from keyfold.io.location import Location
from keyfold.io.parquet import Written
from keyfold.io.splits import Split
from keyfold.io.types import decoded, without_nan
from keyfold.training import libraries
from keyfold.training.explanation import Explanation, Link
from keyfold.training.learners import saving
from keyfold.training.learners.base import Fitted
from keyfold.training.matrix import ModelInput, empty_matrix, matrix_of
from keyfold.training.tables import PublishedTable
from keyfold.training.task import Task

PREDICTION, LABEL, PROBABILITY = "prediction", "label", "probability_"
CONTRIBUTION, BASE = "contribution_", "base"
_VALUES_AT_ONCE = 1 << 22  # Of an explanation, which has one for each row, class and input.

Label = bool | int | float | str


class ModelFacts(BaseModel):
    definition: dict[str, Any]  # Of the features that it was fitted on. It is given no others.
    inputs: list[ModelInput]
    labels: list[Label]  # Each class as the target spells it. Empty for an amount.
    says_label: bool
    threshold: float | None  # The probability from which a binary model that says labels says the second.
    exposure: str | None  # The column that the model's rate is multiplied by.
    link: Link | None = None  # For an amount. Without it, contributions are on the fitted model's own scale.
    libraries: dict[str, str] = {}  # The version of each that fitted a part of it. Set when it is saved.


def label_names(job: Job, task: Task, table: PublishedTable) -> list[Label]:
    """A binary target with more than one way to say no gets 0 and 1."""
    if task.kind == "amount":
        return []
    type_, positive = table.schema.field(job.data.target).type, job.data.positive
    names = list(task.classes) or ["0", "1"]
    if positive is not None:
        chunks = [pc.unique(without_nan(decoded(chunk))) for chunk in table.chunks(job.data.label)]
        seen = set(pa.concat_arrays(chunks).drop_null().cast(pa.string()).to_pylist())
        others = seen - {pa.scalar(positive).cast(type_).cast(pa.string()).as_py()}
        if len(others) != 1:
            return [0, 1]
        names = [*others, positive]
    is_plain = pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_)
    return pa.array(names).cast(type_).to_pylist() if is_plain else list(names)


@dataclass(frozen=True)
class Predictor:
    """It may be called from several threads at once."""

    facts: ModelFacts
    model: Fitted

    @classmethod
    @lru_cache(maxsize=2)  # A published folder never changes, and each of a worker's tasks needs the same one.
    def load(cls, folder: Location) -> "Predictor":
        saved = json.loads((folder / "model.json").read())
        facts = ModelFacts.model_validate(saved | {"libraries": libraries.fitted_with(saved, folder)})
        return cls(facts, saving.load(saved["model"], folder))

    def __post_init__(self) -> None:
        libraries.check(self.facts.libraries)

    def __reduce__(self) -> tuple[type["Predictor"], tuple[ModelFacts, Fitted]]:
        """So that a copy is checked against the libraries of the process that it comes to."""
        return type(self), (self.facts, self.model)

    def save(self, folder: Location) -> None:
        model = saving.save(self.model, folder)
        saved = self.facts.model_dump(mode="json") | {"model": model, "libraries": libraries.installed_for(model)}
        (folder / "model.json").write(json.dumps(saved).encode())

    @cached_property
    def needs(self) -> list[str]:
        sources = [model_input.source for model_input in self.facts.inputs]
        return list(dict.fromkeys([*sources, *filter(None, [self.facts.exposure])]))

    @property
    def fields(self) -> list[pa.Field]:
        return self.schema()

    @property
    def numeric_outputs(self) -> list[str]:
        """The columns that hold the prediction as numbers: itself, or each class's probability."""
        return self._probability_names if len(self.facts.labels) > 2 else [PREDICTION]

    def schema(self, explain: bool = False) -> list[pa.Field]:
        """The columns that `predict` returns. It refuses `explain` for a model that cannot be explained."""
        fields = [pa.field(name, column.type) for name, column in self.columns(self._no_predictions).items()]
        return fields + [pa.field(name, pa.float64()) for name in (self._contribution_names if explain else ())]

    def renamed(self, names: Sequence[str], explain: bool = False) -> dict[str, str]:
        """A new name for each of a table's columns that has the name of one that `predict` returns."""
        made, taken = {folded(field.name) for field in self.schema(explain)}, set(map(folded, names))
        return {name: _unused(name, taken) for name in names if folded(name) in made}

    @property
    def _no_predictions(self) -> Array:
        return np.empty((0, classes) if (classes := len(self.facts.labels)) > 2 else 0)

    def predict(self, columns: Mapping[str, pa.Array], threads: int, explain: bool = False) -> dict[str, pa.Array]:
        """With `explain`, it adds `contribution_INPUT` for each input, and `contribution_base`."""
        matrix = matrix_of(self.facts.inputs, columns)
        rates = self.model.predict(matrix, threads) if len(matrix) else self._no_predictions
        exposures = floats(columns[self.facts.exposure]) if self.facts.exposure else None
        made = self.columns(rates if exposures is None else rates * exposures)
        return made | self._contributions(matrix, rates, exposures, threads) if explain else made

    @cached_property
    def _labels(self) -> pa.Array:
        return pa.array(self.facts.labels)

    @cached_property
    def _probability_names(self) -> list[str]:
        return [PROBABILITY + name for name in self._labels.cast(pa.string()).to_pylist()]

    def columns(self, predictions: Array) -> dict[str, pa.Array]:
        """Predictions as they are published. A row of NaN is missing in every column."""
        is_missing = np.isnan(predictions if predictions.ndim == 1 else predictions[:, 0])
        known = ~is_missing if is_missing.any() else None
        if predictions.ndim == 1:
            columns = {PREDICTION: to_arrow(predictions, known)}
            decided = predictions >= (self.facts.threshold or 0)
        else:
            decided = predictions.argmax(axis=1)
            columns = {PREDICTION: self._labels.take(to_arrow(decided, known))}
            for name, probabilities in zip(self._probability_names, predictions.T, strict=True):
                columns[name] = to_arrow(probabilities, known)
        if self.facts.says_label:
            columns[LABEL] = self._labels.take(to_arrow(decided.astype(np.int32), known))
        return columns

    @cached_property
    def _link(self) -> Link:
        """Of the contributions. Finding it tries the model on one row, so one that cannot be explained says so."""
        row = empty_matrix(1, self.facts.inputs)
        row.fill(0)
        of_model, classes = self.model.explain(row, 1).link, len(self.facts.labels)
        return "log" if classes > 2 else "logit" if classes else self.facts.link or of_model

    @cached_property
    def _contribution_names(self) -> list[str]:
        names = [model_input.name for model_input in self.facts.inputs]
        if self._link == "log" and self.facts.exposure:
            names.append(self.facts.exposure)
        taken = {BASE, *map(folded, names)}
        names = [_unused(name, taken) if folded(name) == BASE else name for name in names]
        return [CONTRIBUTION + name for name in (*names, BASE)]

    def _contributions(self, matrix: Array, rates: Array, exposures: Array | None, threads: int) -> dict[str, pa.Array]:
        values = np.empty((len(matrix), len(self._contribution_names)), order="F")
        step = max(_VALUES_AT_ONCE // (values.shape[1] * max(len(self.facts.labels), 1)), 1)
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            explained = self._explain(matrix[rows], rates[rows], threads)
            if exposures is not None:
                explained = _with_exposure(explained, exposures[rows])
            values[rows, :-1], values[rows, -1] = explained.contributions, explained.base
        known = None if exposures is None else ~np.isnan(exposures)
        return {name: to_arrow(column, known) for name, column in zip(self._contribution_names, values.T, strict=True)}

    def _explain(self, matrix: Array, predictions: Array, threads: int) -> Explanation:
        """Of several classes, it explains the log probability of the predicted one."""
        explained = self.model.explain(matrix, threads).on(self._link)
        if predictions.ndim == 1:
            return explained
        chosen = np.arange(len(matrix)), predictions.argmax(axis=1)
        return Explanation(explained.contributions[chosen], explained.base[chosen], explained.link)


def _with_exposure(explained: Explanation, exposures: Array) -> Explanation:
    """Under a log link the exposure adds a term, as an offset does in a GLM. Otherwise it scales every term."""
    if explained.link != "log":
        return explained.on("identity").scaled(exposures).on(explained.link)
    with np.errstate(divide="ignore", invalid="ignore"):
        return replace(explained, contributions=np.column_stack([explained.contributions, np.log(exposures)]))


def _unused(name: str, taken: Collection[str]) -> str:
    while folded(name) in taken:
        name = f"input_{name}"
    return name


@dataclass(frozen=True)
class PredictingSink(Sink):
    """Adds predictions in the task that attached the features, so that a batch need not fit one machine."""

    sink: Sink
    model: Location
    renamed: Mapping[str, str]  # See `Predictor.renamed`.
    explain: bool = False

    def needs(self, split: Split) -> Sequence[str]:
        return [*self.sink.needs(split), *self.renamed, *Predictor.load(self.model).needs]

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        kept = {self.renamed.get(name, name): column for name, column in columns.items()}
        return self.sink.write(split, count, kept | Predictor.load(self.model).predict(columns, 1, self.explain))
