"""Brings what is published into memory, as `score` would see it: the state, the row index and the model."""

from keyfold.commands.published import list_inputs, open_state, published_for
from keyfold.config.load import JobFile
from keyfold.driver.changes import survey
from keyfold.driver.diff import diff
from keyfold.driver.resident import ResidentState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context
from keyfold.store.listing import compare
from keyfold.store.runs import Store
from keyfold.training.predictor import Predictor


def load(job_file: JobFile, context: Context) -> tuple[str, ResidentState, Predictor | None]:
    """The run's name, its state with the other tables as they are now, and its model."""
    manifest = published_for(job_file)
    saved = open_state(job_file, manifest)
    tables = saved.plan.lookup_tables
    sources = list_inputs(job_file, manifest, context.runner.spark, context.scratch / "staged", tables)
    job_file.faults.raise_any()
    reader, changes = survey(saved, compare([c for c in saved.catalog.chunks if c.role in tables], sources), context)
    update = Update(saved, reader, context.scratch / "state")
    update.run(diff(saved.catalog, reader.plan, changes, tables))
    chunks = [chunk for segment in update.segments for chunk in segment.chunks]
    state = ResidentState.of(update.plan, update.state, chunks, saved.catalog.settings)
    model = manifest.model
    return manifest.run, state, Predictor.load(Store.of(job_file).folder(model.run) / "model") if model else None
