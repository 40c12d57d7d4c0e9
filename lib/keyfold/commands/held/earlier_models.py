"""What a later build has to know of the models that were fitted before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.commands.held.built_rows import BuiltRows, places_in_build
from keyfold.commands.held.fitted import FittedRows, rows_of_model
from keyfold.commands.held.rows import HeldRows, copy
from keyfold.commands.held.tracing import Tracing, same_rows
from keyfold.commands.published import open_state
from keyfold.commands.serving import Served
from keyfold.commands.states import state_sources
from keyfold.config.load import JobFile
from keyfold.driver.held import from_inputs, own_chunks
from keyfold.driver.reading import ChunkReader
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import counted_rows
from keyfold.engine.identity.portions import only, portions_of, runs_of
from keyfold.engine.input.rows import Columns
from keyfold.engine.kernels.kernel import Flags, Ids
from keyfold.engine.sinks import TableSink
from keyfold.io.arrays import Array, to_arrow
from keyfold.io.parquet import part_name, read_table
from keyfold.store.catalog import of_role
from keyfold.store.listing import compare, is_intact
from keyfold.store.manifest import FeatureTables, TrainedModel
from keyfold.store.runs import Store
from keyfold.training.matrix import columns_of
from keyfold.training.tables import PublishedTable


@dataclass(frozen=True)
class SeenByModel:
    """Some rows of a training table, as another model has them."""

    places: Ids  # In that table, ascending.
    columns: Columns  # With the values of a full build of the model's own features.
    is_fitted: Flags  # Whether the model was fitted on the row, so that it may not predict it.
    out_of_fold: Array  # As `Predictor.columns` takes them. NaN unless the row was fitted on and a fold validated it.


def seen_by_model(
    served: Served, tables: FeatureTables, places: Ids, names: Sequence[str], context: Context
) -> SeenByModel | None:
    """These columns of the rows at some ascending `places` in the training table of `tables`. None if it has none.

    If the tables have the model's features, no input is read. Otherwise the rows of changed files are left out.
    """
    store, manifest = Store.of(served.job_file), served.manifest
    assert manifest.model
    saved, built = open_state(served.job_file, manifest), BuiltRows.of(store, tables)
    table = PublishedTable(built.tables["train"], tables.rows["train"])
    starts = dict(zip((f.name for f in table.files), np.cumsum([0, *table.row_counts.values()]), strict=False))
    wanted, context = built.rows_at("train", starts, places), context.within(("seen by", manifest.model.run))
    if manifest.features.are_like(tables):
        held, tasks, own, plan = None, built.chosen(wanted), built.chunks, saved.plan
    else:
        held, rows = HeldRows.now(saved, manifest, context), {c.name: c for c in wanted}
        intact = (c for c in of_role("train", held.chunks) if c.name in rows and is_intact(rows[c.name], c.source))
        wanted_now = [only(chunk, counted_rows(rows[chunk.name])) for chunk in held.as_built(intact)]
        tasks, own, plan = held.tasks(portions_of(wanted_now)), list(held.chunks), held.update.plan
    if not tasks:
        return None
    files = [context.scratch / "columns" / part_name(number) for number in range(len(tasks))]
    sink = TableSink({"train": pa.schema(map(plan.schemas()["train"].field, dict.fromkeys(names)))}, files)
    written = held.write(tasks, sink) if held else [*copy(tasks, sink, context).values()]
    fitted, by_name = FittedRows.among(tasks, own, manifest.model, plan, context), {c.name: c for c in wanted}
    found = np.concatenate(
        [
            starts[file] + in_file
            for task in tasks
            for _, file, in_file in places_in_build(task, [by_name[portion.name] for portion in task.portions])
        ]
    )
    is_fitted, out_of_fold = map(
        np.concatenate, zip(*(fitted.of(n, w.rows) for n, w in enumerate(written)), strict=True)
    )
    order = np.argsort(found)
    columns = columns_of(pa.concat_tables(map(read_table, files)).take(to_arrow(order)))
    return SeenByModel(found[order].astype(np.int32), columns, is_fitted[order], out_of_fold[order])


def fitted_on_rows_that_are_gone(
    job_file: JobFile, models: Iterable[TrainedModel], saved: SavedState, context: Context
) -> list[TrainedModel]:
    """Those whose tables have a train or test row that the state no longer holds, in whatever file."""
    store, models = Store.of(job_file), [*models]
    update = Update(saved, ChunkReader.beside(saved, [], context), None)
    builds = {model.features_run: model for model in models}
    has_lost = {run: _has_lost_rows(rows_of_model(store, model), update, run) for run, model in builds.items()}
    return [model for model in models if has_lost[model.features_run]]


def _has_lost_rows(built: BuiltRows, update: Update, name: str) -> bool:
    held, context, data = own_chunks(update), update.reader.context, update.plan.job.data
    if not (moved := built.chosen(built.not_in(held))):
        return False
    if any(chunk.source is None for chunk in held):
        store = Store.of(update.plan.job_file)
        compare(held, state_sources(update.saved, store.published(), context))  # It gives the chunks their files.
    others = [chunk for chunk in built.lacking(held) if chunk.source]
    runs = (run for _, run in runs_of(portions_of(others), update.reader.split_rows, lambda _: None))
    tasks = from_inputs(update, dict(enumerate(runs)), ("gone", name))
    tracing = Tracing(data, moved, tasks, others, context.within(("gone", name)))
    for round_ in same_rows(data):
        tracing.pair(round_)
    return tracing.old_rows_left > 0
