"""A model beside the table that it was fitted on: each row's label, its fold and its out-of-fold prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.commands.published import open_state
from keyfold.config.job import Job
from keyfold.config.load import JobText
from keyfold.driver.saved_state import SavedState
from keyfold.engine.identity.row_hash import hash_columns, microseconds
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Flags, Floats, Hashes, Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array, present, to_arrow
from keyfold.io.location import Location
from keyfold.io.types import decoded
from keyfold.store.manifest import FeatureTables, TrainedModel
from keyfold.store.runs import Store
from keyfold.training.matrix import columns_of
from keyfold.training.predictor import PREDICTION, PROBABILITY, Predictor
from keyfold.training.samples import parts_at
from keyfold.training.splits import LabelledRows
from keyfold.training.tables import PublishedTable
from keyfold.training.task import METRIC_SETTINGS, Task, rates_and_weights, task_for
from keyfold.training.where import left_out

NO_FOLD = -1


@dataclass(frozen=True)
class KeptModel:
    store: Store
    run: str
    tables: FeatureTables
    saved: SavedState  # The one that its tables were built from.
    threshold: float | None

    @classmethod
    def open(cls, store: Store, model: TrainedModel) -> "KeptModel":
        """By the job that its run has stored, of which no code is imported."""
        if not (store.has(model.run) and store.has(model.features_run)):
            raise InputError(f"the rows that the model {model.run} was fitted on are no longer kept.")
        manifest, of_metric = store.manifest(model.run), {name: model.settings.get(name) for name in METRIC_SETTINGS}
        settings = manifest.job | {"model": {name: value for name, value in of_metric.items() if value is not None}}
        job_file = JobText(settings, "", f"the job of run {model.run}").load(trusted={})
        job_file.faults.raise_any()
        saved = open_state(replace(job_file, output=store.root), manifest, as_built=True)
        return cls(store, model.run, manifest.features, saved, model.threshold)

    @property
    def job(self) -> Job:
        return self.saved.plan.job

    @property
    def folder(self) -> Location:
        return self.store.folder(self.run)

    @cached_property
    def table(self) -> PublishedTable:
        return PublishedTable(self.store.folder(self.tables.run) / "train", self.tables.rows["train"])

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.load(self.folder / "model")

    @cached_property
    def rows(self) -> LabelledRows:
        return LabelledRows.read(self.table, self.saved.plan.reader.labelling, self.saved.state.totals())

    @cached_property
    def truth(self) -> tuple[Floats, Floats | None]:
        """The labels and weights that it was fitted on. Any other row's label is NaN."""
        data = self.job.data
        sizes = (self.table.numbers(name) if name else None for name in (data.weight, data.exposure))
        return rates_and_weights(self._chosen_labels, *sizes)

    @cached_property
    def task(self) -> Task:
        known = self._chosen_labels[~np.isnan(self._chosen_labels)]
        return task_for(self.job, known, self.saved.plan.reader.labelling.target.classes)

    @cached_property
    def _chosen_labels(self) -> Floats:
        flags = [each for file in self.table.files if (each := left_out(self.folder, file.name)) is not None]
        return np.where(np.concatenate(flags), np.nan, self.rows.labels) if flags else self.rows.labels

    @cached_property
    def folds(self) -> Array:
        """The fold that validated each row, or would have if the trainer had not taken a sample."""
        folds = self.rows.row_folds if self.rows.blocks is None else self.rows.blocks
        counts = np.isin(folds, np.unique(folds[self.is_predicted])) & ~np.isnan(self.truth[0])
        return np.where(counts, folds, NO_FOLD)

    @property
    def are_folds_alike(self) -> bool:
        return self.job.folds.kind not in ("forward", "column")

    @cached_property
    def is_predicted(self) -> Flags:
        return np.concatenate([*map(present, self._out_of_fold.chunks(self._outputs[0]))])

    def out_of_fold(self, rows: Ids) -> Array:
        """As they were validated: per unit of exposure."""
        columns, exposure = _columns_at(self._out_of_fold, self._outputs, rows), self.job.data.exposure
        values = np.column_stack([floats(columns[name]) for name in self._outputs])
        if self.task.classes:
            return values
        return values[:, 0] / floats(self.columns([exposure], rows)[exposure]) if exposure else values[:, 0]

    @cached_property
    def _out_of_fold(self) -> PublishedTable:
        return PublishedTable(self.folder / "out-of-fold", self.table.rows)

    @cached_property
    def _outputs(self) -> list[str]:
        """The last columns of that table. The model itself is not loaded, since another library may have fitted it."""
        names, classes = self._out_of_fold.schema.names, len(self.task.classes)
        return [name for name in names if name.startswith(PROBABILITY)][-classes:] if classes else [PREDICTION]

    def columns(self, names: Sequence[str], rows: Ids) -> dict[str, pa.Array]:
        return _columns_at(self.table, names, rows)

    def hashes(self, names: Sequence[str]) -> Hashes:
        """Of each row's values in these columns, however they are stored."""
        if not names:
            return np.zeros(self.table.rows, np.uint64)
        return np.concatenate([hash_columns(columns_of(part), len(part)) for part in self.table.parts(names)])

    def times(self, column: str) -> Array:
        chunks = self.table.chunks(column)
        return np.concatenate([microseconds(c) if pa.types.is_temporal(c.type) else floats(c) for c in chunks])


def _columns_at(table: PublishedTable, names: Sequence[str], rows: Ids) -> dict[str, pa.Array]:
    """`rows` may come in any order."""
    places, order = np.unique(rows, return_inverse=True)
    parts = [pa.table({n: decoded(c) for n, c in columns_of(part).items()}) for part in parts_at(table, names, places)]
    return columns_of(pa.concat_tables(parts).take(to_arrow(order)))
