"""Brings what is published into memory, as `score` would see it: the state, the row index and the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel

from keyfold.commands.published import list_inputs
from keyfold.commands.serving import Served, serving
from keyfold.config.load import JobFile
from keyfold.config.tables import Role
from keyfold.driver.changes import survey
from keyfold.driver.diff import diff
from keyfold.driver.resident import ResidentState
from keyfold.driver.resident_events import with_event_index
from keyfold.driver.resident_rows import ResidentRows
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context
from keyfold.engine.state.state import State
from keyfold.errors import KeyfoldError
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk, Settings
from keyfold.store.listing import Sources, compare
from keyfold.store.runs import Store
from keyfold.training.matrix import empty_matrix
from keyfold.training.predictor import Predictor


class Edition(BaseModel):
    """What was loaded. Loading an equal edition would give the same scores."""

    run: str
    model: str | None  # Its run.
    inputs: str  # A digest of the other tables' files, and of how rows are read.


@dataclass(frozen=True)
class Loaded:
    edition: Edition
    state: ResidentState
    predictor: Predictor | None

    def prepare(self) -> None:
        """Does now what the first row would otherwise wait for. A model is parsed when it first predicts."""
        self.state.prepare()
        if self.predictor:
            (row := empty_matrix(1, self.predictor.facts.inputs)).fill(0)
            self.predictor.model.predict(row, 1)


@dataclass(frozen=True)
class Opened:
    """All that scoring needs, where it lies."""

    edition: Edition
    plan: Plan
    state: State
    chunks: Sequence[Chunk]
    settings: Settings
    model: Location | None

    def in_memory(self) -> Loaded:
        predictor = Predictor.load(self.model) if self.model else None
        return Loaded(self.edition, ResidentState.of(self.plan, self.state, self.chunks, self.settings), predictor)


def load(job_file: JobFile, context: Context, model: str | None = None, earlier: Loaded | None = None) -> Loaded:
    """It returns `earlier` itself if nothing is new."""
    store = Store.of(job_file)
    while True:
        pointer = store.stored_pointer()
        try:
            served = serving(job_file, model)
            if earlier and _is_as_loaded(served, earlier, context):
                return earlier
            return opened(served, context, earlier.state.held if earlier else None).in_memory()
        except (OSError, KeyfoldError):
            if store.stored_pointer() == pointer:  # Otherwise a writer may have removed the run while it was read.
                raise
        context = context.within("again")


def opened(served: Served, context: Context, known: ResidentRows | None = None) -> Opened:
    """A model's state with the other tables as they are now. What they add is in the scratch folder."""
    saved, model = served.open(context), served.manifest.model
    update, sources = with_tables_as_now(served, saved, saved.plan.lookup_tables, context)
    plan, settings = update.plan, saved.catalog.settings
    now = SavedState(replace(saved.catalog, types=plan.reader.types), plan)
    chunks = [chunk for segment in update.segments for chunk in segment.chunks]
    chunks, of_events = with_event_index(now, chunks, context, known or ResidentRows({}))
    return Opened(
        _edition(served, sources),
        plan,
        update.state,
        chunks,
        settings.model_copy(update={"index_columns": settings.index_columns | of_events}),
        Store.of(served.job_file).folder(model.run) / "model" if model else None,
    )


def with_tables_as_now(
    served: Served, saved: SavedState, tables: Sequence[Role], context: Context
) -> tuple[Update, Sources]:
    """The state once it holds these tables' files, for this command alone, and those files."""
    sources = _sources(served, tables, context)
    reader, changes = survey(saved, compare([c for c in saved.catalog.chunks if c.role in tables], sources), context)
    update = Update(saved, reader, context.scratch / "state")
    update.run(diff(saved.catalog, reader.plan, changes, tables))
    return update, sources


def _is_as_loaded(served: Served, earlier: Loaded, context: Context) -> bool:
    if _runs(served) != (earlier.edition.run, earlier.edition.model):
        return False
    return _edition(served, _sources(served, earlier.state.plan.lookup_tables, context)) == earlier.edition


def _sources(served: Served, tables: Sequence[Role], context: Context) -> Sources:
    sources = list_inputs(served.job_file, served.manifest, context.runner.spark, context.scratch / "staged", tables)
    served.job_file.faults.raise_any()
    return sources


def _runs(served: Served) -> tuple[str, str | None]:
    return served.manifest.run, served.manifest.model.run if served.manifest.model else None


def _edition(served: Served, sources: Sources) -> Edition:
    run, model = _runs(served)
    files = [(role, file.path, file.size, file.modified_ns, file.version) for role, file in sources]
    return Edition(run=run, model=model, inputs=digest(files, served.job_file.job.reading()))
