"""Some of the job's own rows, with the features of a full build.

Values are copied from the published tables where those are still right. For the rest the rows ask the state.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from keyfold.commands.held.built_rows import BuiltRows
from keyfold.commands.held.still_right import StillRight, still_right
from keyfold.commands.published import refuse_other_reading
from keyfold.commands.states import state_roles, state_sources
from keyfold.driver.changes import survey
from keyfold.driver.diff import diff
from keyfold.driver.held import Copied, ask, from_inputs, own_chunks, settle
from keyfold.driver.reading import ChunkReader
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context
from keyfold.engine.identity.portions import ChosenRows, portions_of, runs_of
from keyfold.engine.sinks import Sink
from keyfold.errors import InputError
from keyfold.io.parquet import Written
from keyfold.store.catalog import Chunk, of_role
from keyfold.store.listing import compare
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store


class _Way(Enum):
    COPY = auto()
    COPY_AND_ASK = auto()
    ASK = auto()


@dataclass
class HeldRows:
    """The job's own rows in a state that is up to date."""

    update: Update
    manifest: Manifest  # As the model sees it.
    chunks: Sequence[Chunk]  # All of them.

    @classmethod
    def now(cls, saved: SavedState, manifest: Manifest, context: Context) -> "HeldRows":
        """What has changed in the inputs is taken into a passing state, in the scratch folder."""
        refuse_other_reading(manifest.features, saved.plan)
        held = [chunk for chunk in saved.catalog.chunks if chunk.role in state_roles(saved)]
        listing, folder = compare(held, state_sources(saved, manifest, context)), context.scratch / "state"
        if listing:
            with context.progress.stage("Taking in the files that have changed"):
                reader, changes = survey(saved, listing, context)
                update = Update(saved, reader, folder)
                update.run(diff(saved.catalog, reader.plan, changes, reader.plan.state_tables))
        else:
            update = Update(saved, ChunkReader.beside(saved, [], context), folder)
        order = {(chunk.role, chunk.path): place for place, chunk in enumerate(listing.chunks)}
        chunks = sorted(own_chunks(update), key=lambda chunk: (chunk.role != "train", order[chunk.role, chunk.path]))
        if not any(portions_of([chunk]) for chunk in of_role("train", chunks)):
            raise InputError("no training row is left in the inputs. Restore them, or run `keyfold refresh`.")
        if listing or manifest.state.run != manifest.features.run:
            settle(update, chunks)
        return cls(update, manifest, chunks)

    @property
    def context(self) -> Context:
        return self.update.reader.context

    @cached_property
    def built(self) -> BuiltRows:
        store = Store.of(self.update.plan.job_file)
        return BuiltRows.of(store, self.manifest.features, self.update.saved.catalog.segments)

    @cached_property
    def _right(self) -> StillRight:
        return still_right(self.built, self.update)

    def as_built(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """The same rows, with the build's index where the published tables have all of a file's."""
        if self._right == StillRight():
            return [*chunks]
        pairs = ((chunk, self.built.twin_of(chunk)) for chunk in chunks)
        return [
            replace(twin, skipped=chunk.skipped, source=chunk.source)
            if twin and not twin.skipped - chunk.skipped
            else chunk
            for chunk, twin in pairs
        ]

    def _is_built(self, portion: Chunk) -> bool:
        twin = self.built.twin_of(portion)
        return bool(twin and self._right != StillRight() and twin.index_at == portion.index_at)

    def _way(self, portion: Chunk) -> _Way:
        if not (self._is_built(portion) and self._right.covers(portion)):
            return _Way.ASK
        return _Way.COPY if self._right.is_whole else _Way.COPY_AND_ASK

    def tasks(
        self, portions: Sequence[Chunk], share_files: bool = True, with_features: bool = True
    ) -> list[ChosenRows]:
        """They are numbered in order. The portions are of chunks that `as_built` gave."""
        most_rows = self.update.reader.split_rows if share_files else 0

        def way(portion: Chunk) -> _Way:
            return _Way.COPY if self._is_built(portion) and not with_features else self._way(portion)

        runs = dict(enumerate(runs_of(portions, most_rows, way)))
        copied = [self.built.task(number, run) for number, (way_, run) in runs.items() if way_ is _Way.COPY]
        asking = {number: run for number, (way_, run) in runs.items() if way_ is not _Way.COPY}
        read = from_inputs(self.update, asking, ("chosen", with_features))
        return sorted([*copied, *read], key=lambda task: task.split.number)

    def write(self, tasks: Sequence[ChosenRows], sink: Sink) -> list[Written]:
        """A receipt for each task."""
        by_way = {way: [task for task in tasks if self._way(task.portions[0]) is way] for way in _Way}
        written = copy(by_way[_Way.COPY], sink, self.context)
        if partly := by_way[_Way.COPY_AND_ASK]:
            copied = Copied(self._right.features, self.built.tables, {task.split.number: task for task in partly})
            written |= ask(self.update, partly, sink, copied)
        if by_way[_Way.ASK]:
            written |= ask(self.update, by_way[_Way.ASK], sink)
        return [written[task.split.number] for task in tasks]


def copy(tasks: Sequence[ChosenRows], sink: Sink, context: Context) -> dict[int, Written]:
    """From a build's tables, by each task's number."""
    if not tasks:
        return {}
    written = context.runner.map(_Copying(tasks, sink), len(tasks), "Copying the published rows", context.progress)
    return {task.split.number: receipt for task, receipt in zip(tasks, written, strict=True)}


@dataclass(frozen=True)
class _Copying:
    tasks: Sequence[ChosenRows]
    sink: Sink

    def __call__(self, number: int) -> Written:
        task = self.tasks[number]
        return self.sink.write(task.split, task.count(), task.read(self.sink.needs(task.split)))
