"""Makes the snapshots that are missing or out of date. A cut-off depends only on the files that meet its windows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from keyfold.config import durations
from keyfold.config.load import JobFile
from keyfold.config.snapshots import PLACE
from keyfold.driver.indexing import index, known_rows
from keyfold.driver.reading import ChunkReader, converter, look_at_chunks
from keyfold.driver.recognition import count_once
from keyfold.driver.stages import Pass
from keyfold.engine import sizing
from keyfold.engine.datasets import Context, SplitDataset
from keyfold.engine.identity.known_rows import skip
from keyfold.engine.snapshots.events import FindStretches
from keyfold.engine.snapshots.job import Cutoff, SnapshotJob
from keyfold.engine.state.state import State
from keyfold.io.digest import digest
from keyfold.io.inputs import Inputs
from keyfold.io.location import Location
from keyfold.io.splits import cut
from keyfold.io.staging import Staging
from keyfold.plan.snapshots import SnapshotPlan, job_of_events
from keyfold.plan.tables import joined_to
from keyfold.store.catalog import Catalog, Chunk, IndexColumns, of_role, types_as_text, types_from_text
from keyfold.store.listing import Listing, Sources, compare
from keyfold.store.row_set import RowSet
from keyfold.store.runs import Store
from keyfold.store.snapshots import Part, Snapshot, SnapshotIndex, Stretch
from keyfold.version import __version__
from keyfold.wording import counted

_ROWS_PER_TASK = 8_000_000  # Of snapshots, if every event had a key of its own.
_FEWEST_EVENTS_PER_TASK = 20_000
_STRAY_PAUSE = int(durations.seconds("180d")) * 10**6  # Well under the year by which a date is mistyped.
_STRAY_SHARE = 0.001


@dataclass
class SnapshotMaker:
    job_file: JobFile
    sources: Sources  # Of the table of events, and of its side tables.
    saved: SnapshotIndex
    catalog: Catalog | None  # Of the published state, which knows the ids of the events that it holds.
    context: Context
    staged: Location  # For the copies of CSV files.

    def __post_init__(self) -> None:
        self._events = job_of_events(self.job_file)
        assert self._events.job.data.snapshots
        self._settings = self._events.job.data.snapshots
        self._role = str(self._events.job.table_role(self._settings.table))
        roles = {role for role, _ in self.sources}
        held = [chunk for chunk in self.catalog.chunks if chunk.role in roles] if self.catalog else []
        self._listing = compare(held, self.sources)
        self._sides = [chunk for chunk in self._listing.chunks if chunk.role != self._role]
        data, of_builds = self._events.job.data, Store.of(self.job_file).staged
        self._staging = Staging(self.staged, data, map_tasks=converter(self.context), earlier=of_builds)

    def make(self, folder: Location) -> SnapshotIndex:
        """Those that the saved index lacks are written to `folder`."""
        self._settle_types()
        chunks = {digest(_identity(chunk), chunk.skipped): chunk for chunk in self._counted_once()}
        stretches = self._stretches(chunks)
        timeline = _Timeline(stretches)
        cutoffs = self._plan.cutoffs(newest := self._newest(timeline))
        labelling = self._reading, self._settings.model_dump(include={"key", "label"})
        stems = [digest(labelling, c.active_from, c.time, c.horizon_end, timeline.digest(c)) for c in cutoffs]
        parts = {snapshot.stem: snapshot.parts for snapshot in self.saved.snapshots}
        if missing := {stem: cutoff for stem, cutoff in zip(stems, cutoffs, strict=True) if stem not in parts}:
            wanted = [chunks[name] for name in timeline.files_for(missing.values())]
            parts |= zip(missing, self._write(missing, wanted, folder), strict=True)
        snapshots = [
            Snapshot(name=cutoff.name, role="train" if cutoff.is_labelled else "test", stem=stem, parts=parts[stem])
            for cutoff, stem in zip(cutoffs, stems, strict=True)
        ]
        self._check_labels(snapshots, timeline, newest)
        self._warn_of_silence([c for c, s in zip(cutoffs, snapshots, strict=True) if s.parts], timeline)
        return SnapshotIndex(
            reading=self._reading,
            types=types_as_text(self._types),
            conventions=self._conventions,
            files=[self._typed_as(chunk) for chunk in self._listing.chunks],
            stretches=stretches,
            snapshots=snapshots,
        )

    def _typed_as(self, chunk: Chunk) -> str:
        return digest(_identity(chunk), self._settings_digest, self._settings.key, self._settings.label)

    @cached_property
    def _settings_digest(self) -> str:
        job = self._events.job
        data = job.data.model_dump(mode="json", include={"csv", "missing", "time_unit", "time_zone"})
        definition = job.definition()
        return digest(__version__, data, definition["tables"], definition.get("plugins"), self._settings.table)

    def _settle_types(self) -> None:
        """Where files have only been added, just those are looked at."""
        names, known = {self._typed_as(chunk): chunk for chunk in self._listing.chunks}, set(self.saved.files)
        has_only_grown = bool(known) and known <= names.keys()
        self._types = types_from_text(self.saved.types) if has_only_grown else {}
        self._conventions = self.saved.conventions if has_only_grown else {}
        inputs = self._look_at([chunk for name, chunk in names.items() if not (has_only_grown and name in known)])
        self._types |= {role: self._types.get(role, {}) | types for role, types in inputs.types.items()}
        self._conventions = inputs.conventions
        self._plan = SnapshotPlan.of(self._events, self._types)

    def _look_at(self, chunks: Sequence[Chunk]) -> Inputs:
        return look_at_chunks(self._events.job, chunks, self._staging, self._types or None, self._conventions)

    @cached_property
    def _joins(self) -> bool:
        return not self._plan.needs.isdisjoint(joined_to(self._role, self._plan.plan.sides))

    @cached_property
    def _reading(self) -> str:
        """A digest of all that decides, besides its file, what an event is."""
        types = {name: self._plan.types[name] for name in self._plan.needs}
        return digest(self._settings_digest, types, [*map(_identity, self._sides)] if self._joins else [])

    def _reader(self, chunks: Sequence[Chunk]) -> ChunkReader:
        inputs = replace(self._look_at(chunks), types=self._types)
        self._staging.convert_all(inputs.bundles)
        split_rows = self.job_file.job.engine.split_rows or sizing.MOST_ROWS
        return ChunkReader(self._plan.plan, inputs, self._staging, self.context, split_rows)

    def _counted_once(self) -> list[Chunk]:
        """The table's chunks, in which the rows are skipped that another delivery stands for."""
        table, listing = self._events.job.tables[self._settings.table], self._listing
        columns = self.catalog.settings.index_columns.get(self._role) if self.catalog else None
        has_index = columns and (columns.id, columns.version) == (table.id, table.version)
        if not (table.id and has_index) or of_role(self._role, listing.removed):
            chunks = [replace(chunk, index=(), skipped=RowSet()) for chunk in listing.chunks]
            needed = sorted(self._plan.needs.intersection(self._types[self._role]) - {table.id, table.version})
            columns = IndexColumns(id=table.id, version=table.version, needed=needed)
            listing = Listing(chunks, chunks, [], {})
        if table.id and (added := of_role(self._role, listing.added)):
            assert columns
            index(self._reader(added), added, {self._role: columns}, (), "index")
            skip(count_once(known_rows(self._plan.plan, self._role, columns, self.context), self._role, listing))
        return of_role(self._role, listing.chunks)

    def _dataset(self, chunks: Sequence[Chunk], name: str, most_rows: int = sizing.MOST_ROWS) -> SplitDataset:
        """The events' splits, with what is joined to them."""
        sides = self._sides if self._joins else []
        reader = self._reader([*chunks, *sides])
        rows = sum(chunk.rows for chunk in chunks)
        shared_out = max(math.ceil(rows / self.context.runner.slots), _FEWEST_EVENTS_PER_TASK)
        usual = max(min(most_rows, shared_out), math.ceil(rows / sizing.MOST_TASKS))
        size = self.job_file.job.engine.split_rows or usual
        splits = cut(reader.files([*chunks, *sides]), size)
        data = replace(reader.dataset(chunks, name), splits=splits, split_rows=size)
        data = replace(data, buckets=self.job_file.job.engine.buckets)
        data = Pass(self._plan.plan, State(), {}).joined(data) if sides else data
        return replace(data, splits=[split for split in splits if split.role == self._role])

    def _stretches(self, chunks: Mapping[str, Chunk]) -> dict[str, list[Stretch]]:
        saved = self.saved.stretches if self.saved.reading == self._reading else {}
        found = {chunk.source: list[Stretch]() for name, chunk in chunks.items() if name not in saved}
        if found:
            data = self._dataset([chunk for chunk in chunks.values() if chunk.source in found], "stretches")
            task, rows = FindStretches(data.reader, self._plan.source, data.splits), sum(s.rows for s in data.splits)
            results = self.context.map(task, len(data.splits), rows, "Finding the events' times")
            for split, of_pieces in zip(data.splits, results, strict=True):
                for piece, own in zip(split.pieces, of_pieces, strict=True):
                    found[piece.source] += own
        return {name: saved[name] if name in saved else found[chunk.source] for name, chunk in chunks.items()}

    def _newest(self, timeline: "_Timeline") -> int:
        """One mistyped year would otherwise label the latest rows as if nothing had happened since."""
        if not len(timeline.firsts):
            remedy = f"Check `tables.{self._settings.table}`: its path and its `where`."
            raise self._plan.error(f"{PLACE}.from", f'the table "{self._settings.table}" has no events. {remedy}')
        order = np.argsort(timeline.firsts)
        ends, events = np.maximum.accumulate(timeline.lasts[order]), timeline.events[order]
        later = events.sum() - np.cumsum(events)[:-1]
        is_stray = (timeline.firsts[order][1:] - ends[:-1] > _STRAY_PAUSE) & (later <= _STRAY_SHARE * events.sum())
        if not is_stray.any():
            return int(ends[-1])
        newest = int(ends[last := int(np.argmax(is_stray))])
        self.context.progress.note(
            f'Warning: the table "{self._settings.table}" has {counted(int(later[last]), "event")} long after all '
            f"others. Its newest time is taken to be {self._plan.shown(newest)}."
        )
        return newest

    def _write(self, cutoffs: Mapping[str, Cutoff], wanted: Sequence[Chunk], folder: Location) -> list[list[Part]]:
        """`cutoffs` are by their stems, and `wanted` are the events that they need."""
        if not wanted:
            return [[] for _ in cutoffs]
        for_overlap = max(_ROWS_PER_TASK // min(self._plan.overlap, len(cutoffs)), _FEWEST_EVENTS_PER_TASK)
        data = self._dataset(wanted, "rows", min(for_overlap, sizing.MOST_ROWS))
        splits, runner, own = data.splits, self.context.runner, self.job_file.job.data
        rows = sum(split.rows for split in splits)
        job = SnapshotJob(
            data.reader,
            splits,
            data.buckets or sizing.bucket_count(rows, data.split_rows, len(splits), runner.slots),
            source=self._plan.source,
            key=tuple(self._settings.key),
            label=self._plan.label,
            names=(str(own.time), own.label),
            cutoffs=[*cutoffs.values()],
            stems=[*cutoffs],
            folder=folder,
        )
        return job.run(runner, self.context.progress.within("Snapshots"))

    def _check_labels(self, snapshots: Sequence[Snapshot], timeline: "_Timeline", newest: int) -> None:
        settings, training = self._settings, [snapshot for snapshot in snapshots if snapshot.role == "train"]
        parts = [part for snapshot in training for part in snapshot.parts]
        rows, labelled = sum(part.rows for part in parts), sum(part.labelled for part in parts)
        span = f"the events run from {self._plan.shown(int(timeline.firsts.min()))} to {self._plan.shown(newest)}"
        how_to_fill = "Of no events, sum, avg, min and max are missing, and coalesce(..., 0) makes that 0."
        if not training:
            cause = f"{span}, and the first horizon ends {settings.horizon} after {settings.start}"
            unit = f" A number counts seconds, unless `tables.{settings.table}.time_unit` says otherwise."
            raise self._no_label(
                cause, f"Give an earlier `start` or a shorter `horizon`.{unit * self._plan.lacks_unit}"
            )
        if not rows:
            cause = f"{span}, and none lies within {settings.active} before a cut-off whose horizon has ended"
            raise self._no_label(cause, "Move `start` or `end`, or lengthen `active`.")
        if not labelled:
            raise self._no_label(f"`label` is missing in all {rows:,} rows", how_to_fill)
        if labelled < rows and self.saved.snapshots != snapshots:
            self.context.progress.note(
                f"The label is missing in {rows - labelled:,} of {rows:,} rows, which are not fitted on. {how_to_fill}"
            )

    def _no_label(self, cause: str, remedy: str) -> Exception:
        return self._plan.error(PLACE, f"no row has a label: {cause}. {remedy}")

    def _warn_of_silence(self, cutoffs: Sequence[Cutoff], timeline: "_Timeline") -> None:
        if silent := [c for c in cutoffs if c.is_labelled and not timeline.meets(c.time, c.horizon_end).any()]:
            self.context.progress.note(
                f"Warning: no key has an event in the horizon of {counted(len(silent), 'cut-off')}, from "
                f'{silent[0].name} on. Check that the table "{self._settings.table}" has all its files.'
            )


def _identity(chunk: Chunk) -> tuple[object, ...]:
    """Its name may hold partition values."""
    return chunk.role, chunk.path, chunk.source.name, chunk.size, chunk.modified_ns, chunk.version


class _Timeline:
    """The stretches of all files, as columns."""

    def __init__(self, by_file: Mapping[str, Sequence[Stretch]]) -> None:
        self._names = [name for name, own in by_file.items() for _ in own]
        stretches = np.array([stretch for own in by_file.values() for stretch in own], np.int64)
        self.firsts, self.lasts, self.events = stretches.reshape(-1, 3).T
        self._files = np.array([int(name[:16], 16) for name in self._names], np.uint64)

    def meets(self, start: int, end: int) -> np.ndarray:
        return (self.firsts < end) & (start <= self.lasts)

    def digest(self, cutoff: Cutoff) -> int:
        """Of the files that its rows are made from."""
        return int(np.unique(self._files[self.meets(cutoff.active_from, cutoff.horizon_end)]).sum())

    def files_for(self, cutoffs: Iterable[Cutoff]) -> list[str]:
        is_met = np.zeros(len(self.firsts), bool)
        for cutoff in cutoffs:
            is_met |= self.meets(cutoff.active_from, cutoff.horizon_end)
        return [*dict.fromkeys(compress(self._names, is_met))]
