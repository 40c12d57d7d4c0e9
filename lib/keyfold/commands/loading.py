"""Brings what is published into memory, as `score` would see it: the state, the row index and the model."""

from keyfold.commands.published import list_inputs
from keyfold.commands.serving import serving
from keyfold.config.load import JobFile
from keyfold.driver.changes import survey
from keyfold.driver.diff import diff
from keyfold.driver.resident import ResidentState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context
from keyfold.store.listing import compare
from keyfold.store.runs import Store
from keyfold.training.predictor import Predictor


def load(job_file: JobFile, context: Context, model: str | None = None) -> tuple[str, ResidentState, Predictor | None]:
    """The run's name, its state with the other tables as they are now, and its model."""
    served = serving(job_file, model)
    job_file, manifest, saved = served.job_file, served.manifest, served.open(context)
    tables = saved.plan.lookup_tables
    sources = list_inputs(job_file, manifest, context.runner.spark, context.scratch / "staged", tables)
    job_file.faults.raise_any()
    reader, changes = survey(saved, compare([c for c in saved.catalog.chunks if c.role in tables], sources), context)
    update = Update(saved, reader, context.scratch / "state")
    update.run(diff(saved.catalog, reader.plan, changes, tables))
    chunks = [chunk for segment in update.segments for chunk in segment.chunks]
    state = ResidentState.of(update.plan, update.state, chunks, saved.catalog.settings)
    folder = Store.of(job_file).folder(manifest.model.run) / "model" if manifest.model else None
    return manifest.run, state, Predictor.load(folder) if folder else None
