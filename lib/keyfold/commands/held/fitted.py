"""Which of the job's rows a model was fitted on, and their out-of-fold predictions.

A row of a file that has not changed since the model's build is found by its place. Only the others are traced.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyfold.commands.held.built_rows import BuiltRows, places_in_build
from keyfold.commands.held.tracing import Key, Round, Tracing, same_rows
from keyfold.engine.datasets import Context
from keyfold.engine.identity.pairing import read_partners
from keyfold.engine.identity.portions import ChosenRows, read_places
from keyfold.engine.input.labelling import Target
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Flags, Ids
from keyfold.io.arrays import Array
from keyfold.io.location import Location
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk, SegmentEntry, of_role
from keyfold.store.manifest import TrainedModel
from keyfold.store.runs import Store
from keyfold.training.predictor import Predictor
from keyfold.training.where import left_out


@dataclass(frozen=True)
class _Validation:
    """What a model's run says of the rows of its training table: 1 if it was fitted on, and then the predictions."""

    run: Location
    table: Location
    target: Target
    outputs: Sequence[str]

    def at(self, file: str, places: Ids) -> Array:
        labels = Rows(len(places), read_places(self.table, [(file, places)], [self.target.column]))
        is_fitted = self.target.has_label(labels)
        if (is_left_out := left_out(self.run, file)) is not None:
            is_fitted = is_fitted & ~is_left_out[places]
        predictions = read_places(self.run / "out-of-fold", [(file, places)], self.outputs)
        return np.column_stack([is_fitted, *(floats(predictions[name]) for name in self.outputs)])

    def of(self, task: ChosenRows) -> Array:
        return np.concatenate([self.at(*each) for each in task.places()])

    def withheld(self, task: ChosenRows) -> Array:
        """For rows that may be these, and may be others."""
        values = self.of(task)
        values[:, 1:] = np.nan
        return values


@dataclass(frozen=True)
class FittedRows:
    """Among the rows of some tasks. Each task asks for its own."""

    tasks: Sequence[ChosenRows]
    validation: _Validation
    twins: Sequence[Sequence[Chunk | None]]  # By task and portion, the same file in the model's build.
    partners: Sequence[Mapping[int, Location]] = ()  # Of each round of the tracing.
    is_unknown: bool = False  # Then any training row may be one.

    @classmethod
    def among(
        cls,
        tasks: Sequence[ChosenRows],
        held: Sequence[Chunk],
        model: TrainedModel,
        plan: Plan,
        context: Context,
        known: Iterable[SegmentEntry] = (),
    ) -> "FittedRows":
        """`held` are all the job's own chunks, of which the tasks have some rows. `known` is as for `Catalog.read`."""
        store, data = Store.of(plan.job_file), plan.job.data
        run, built = store.folder(model.run), rows_of_model(store, model, known)
        built = replace(built, chunks=of_role("train", built.chunks))
        outputs = Predictor.load(run / "model").numeric_outputs
        validation = _Validation(run, built.tables["train"], plan.reader.labelling.target, outputs)
        twins = [[*map(built.twin_of, task.portions)] for task in tasks]
        if not (data.id or store.has(model.features_run)):
            return cls(tasks, validation, twins, is_unknown=True)
        if not (moved := built.chosen(built.not_in(held))):
            return cls(tasks, validation, twins)
        tracing = Tracing(data, moved, tasks, built.lacking(held), context.within(("fitted", model.run)))
        all_moved = tracing.old_rows_left
        partners = [tracing.pair(round_, validation.of) for round_ in same_rows(data)]
        if data.snapshots:  # A row's values are its key and its cut-off, so no other row can stand for it.
            return cls(tasks, validation, twins, partners)
        # Without an id a corrected row counts as a new one, but the model has seen its label all the same.
        if not data.id and data.time:
            partners.append(tracing.pair(Round(Key.PLACE | Key.TIME, new_roles=["train"]), validation.of))
            partners.append(tracing.pair(Round(Key.TIME, new_roles=["train"]), validation.withheld))
        if not data.id and 2 * tracing.old_rows_left < all_moved:  # Otherwise other rows have taken their places.
            values = validation.withheld if data.time else validation.of
            partners.append(tracing.pair(Round(Key.PLACE, new_roles=["train"]), values))
        return cls(tasks, validation, twins, partners)

    @property
    def predictor(self) -> Predictor:
        return Predictor.load(self.validation.run / "model")

    def of(self, number: int, count: int) -> tuple[Flags, Array]:
        """Which of a task's `count` rows the model was fitted on, and their predictions, or NaN for none."""
        task, values = self.tasks[number], np.full((count, 1 + len(self.validation.outputs)), np.nan)
        values[:, 0] = self.is_unknown and task.split.role == "train"
        for places, file, in_file in places_in_build(task, self.twins[number]):
            values[places] = self.validation.at(file, in_file)
        for files in (files for files in self.partners if number in files):
            places, of_partners = read_partners(files[number])
            values[places] = of_partners
        return values[:, 0] == 1, values[:, 1] if values.shape[1] == 2 else np.ascontiguousarray(values[:, 1:])


def rows_of_model(store: Store, model: TrainedModel, known: Iterable[SegmentEntry] = ()) -> BuiltRows:
    """An output of an earlier format may have lost the model's tables. Its predictions still have the ids."""
    if store.has(model.features_run):
        return BuiltRows.of(store, store.manifest(model.features_run).features, known)
    return BuiltRows.of_files({"train": store.folder(model.run) / "out-of-fold"})
