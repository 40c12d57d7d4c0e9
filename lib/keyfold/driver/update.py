"""Runs a change set: segments are dropped, fed and merged, and rows get their features on the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from keyfold.config.tables import Role
from keyfold.driver.corrections import held_rows, rows_to_relabel
from keyfold.driver.diff import ChangeSet, NewSegment
from keyfold.driver.reading import ChunkReader
from keyfold.driver.reuse import Reuse, are_the_same_rows
from keyfold.driver.saved_state import SavedState, state_of
from keyfold.driver.stages import Evaluated, Pass, watermark_after
from keyfold.driver.widening import for_asking, outgrown
from keyfold.engine.datasets import SplitDataset
from keyfold.engine.identity.index import copy_index, counted_rows
from keyfold.engine.identity.indexing import Marks
from keyfold.engine.input.rows import HELD, SKIPPED
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.input.watermark import Watermark
from keyfold.engine.operators.global_statistics import StatisticValues
from keyfold.engine.sinks import Sink
from keyfold.engine.state.in_parquet import segment_at
from keyfold.engine.state.merging import merge, to_merge
from keyfold.engine.state.segment import SegmentFacts
from keyfold.engine.state.state import State
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.splits import ParquetSource
from keyfold.plan.definitions import Definitions
from keyfold.plan.fingerprints import fingerprints
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Catalog, Chunk, SegmentEntry, of_role

SinkFor = Callable[[Plan, SplitDataset], Sink]


def segment_folder(state: Location, table: Role, number: int = 0) -> Location:
    return state / f"{OWN_TABLE if table == OWN_TABLE else digest(table)[:12]}-{number}"


@dataclass
class Update:
    """A state as one command changes it."""

    saved: SavedState
    reader: ChunkReader
    folder: Location | None  # For the new segments. Without one the state stays as it is.
    reuse: Reuse = field(default_factory=Reuse)  # For a build.
    beside: Sequence["Update"] = ()  # Those of other states, which have taken in the same inputs.
    fed: list[SplitDataset] = field(default_factory=list)  # The job's own rows that have fed it.

    def __post_init__(self) -> None:
        self.segments, self.plan = [*self.saved.catalog.segments], self.reader.plan
        stored = self.saved.catalog.settings.watermark
        self.watermark = self._watermark_before = None if stored is None else Watermark.model_validate(stored)
        self._made: list[SegmentEntry] = []
        self._feeds: list[tuple[NewSegment, SegmentEntry]] = []

    @property
    def state(self) -> State:
        return self._state_of(self.segments)

    def _state_of(self, segments: Sequence[SegmentEntry]) -> State:
        return state_of(segments, self.plan, self.saved.plan)

    def run(self, change: ChangeSet, sink_for: SinkFor | None = None) -> Evaluated[SplitDataset] | None:
        """Rows that ask see the other tables as they are now, and the job's own rows and labels as they were."""
        held = [segment for segment in self.segments if segment.table == OWN_TABLE]
        self.reader = self.reader.including(self.saved, (chunk for feed in change.feed for chunk in feed.chunks))
        self.segments = [segment for segment in self.segments if segment not in change.drop]
        if not self.saved.catalog.segments:
            return self._pass(change.feed, State(), change, sink_for, is_build=True)
        if change.outdated:
            return self._run_outdated(change, sink_for)
        if self.folder is None:
            state = for_asking(self.state, self.plan, self.saved.plan, self.reader.inputs.conventions)
            return self._pass(change.feed, state, change, sink_for)
        feeds = [feed for feed in change.feed if feed.table == OWN_TABLE]
        for feed in (feed for feed in change.feed if feed.table != OWN_TABLE):
            self._pass([feed], self.state)
        self._move_watermark(change)
        # As a rule the rows that ask are just the new ones that count. One pass then does both.
        feeds_otherwise = change.counted or change.asks_anew or self.plan.feeds_on_labels_seen
        is_fused = bool(feeds) and not feeds_otherwise and _are_the_same(feeds[-1], change.ask)
        others = [segment for segment in self.segments if segment.table != OWN_TABLE]
        if change.relabel is not None:
            self._relabel(change)
        asked = None
        if change.ask:
            asking, held = self._fed_anew(change, feeds) if change.asks_anew else (change, held)
            asked = self._pass([feeds.pop()] if is_fused else [], self._state_of([*others, *held]), asking, sink_for)
        for feed in feeds:
            self._pass([feed], self.state)
        return asked

    def _run_outdated(self, change: ChangeSet, sink_for: SinkFor | None) -> Evaluated[SplitDataset] | None:
        """Held rows feed a passing state again, from the row index and together with the rows that ask."""
        folder, self.folder = self.folder, self.folder or self.reader.context.scratch / "outdated"
        for feed in change.feed:
            self._pass([feed], self.state)
        own = [segment for segment in self.segments if segment.table == OWN_TABLE]
        outdated = own if outgrown(self.plan, self.saved.plan, self.reader.inputs.conventions) else change.outdated
        self.segments = [segment for segment in self.segments if segment not in outdated]
        chunks, columns = [c for segment in outdated for c in segment.chunks], self.saved.catalog.settings.index_columns
        files = [*held_rows(chunks, columns[OWN_TABLE], self.reader.context), *self.reader.files(change.ask)]
        data = self.reader.dataset_of(files, "outdated").with_sidecar(Marks.of(SKIPPED, change.counted))
        state, entry = self.state, self._add_segment(NewSegment(OWN_TABLE, chunks))
        segments = {OWN_TABLE: segment_at(entry.folder)}
        Pass(self.plan, state, segments, watermark=self.watermark, has_all_test_rows=True).run(data)
        entry.operators, self.folder = self._operators(entry), folder
        counted = {chunk: counted_rows(chunk) for chunk in change.ask}
        return self._pass([], self.state, replace(change, counted=counted), sink_for) if change.ask else None

    def _pass(
        self,
        feeds: Sequence[NewSegment],
        state: State,
        change: ChangeSet | None = None,
        sink_for: SinkFor | None = None,
        is_build: bool = False,
    ) -> Evaluated[SplitDataset]:
        ask = change.ask if change else ()
        only_feeding = [feed for feed in feeds if not (ask and feed.table == OWN_TABLE)]
        chunks = [*ask, *(chunk for feed in only_feeding for chunk in feed.chunks)]
        # What is written of one file must not depend on which others came with it, or a rerun could repeat its rows.
        share_files = is_build or not (ask and self.folder)
        data = self.reader.dataset(chunks, ("pass", len(self._made), bool(ask)), share_files)
        data = data.with_sidecar(Marks.of(HELD, change.counted)) if change and change.counted else data
        entries = [self._add_segment(feed) for feed in feeds] if self.folder else []
        segments = {entry.table: segment_at(entry.folder) for entry in entries}
        for table in segments.keys() - {table_of(role) for role in data.roles}:  # Its chunks have no rows.
            segments.pop(table).finish(SegmentFacts(buckets=1, totals={}, operators={}), {}, [])
        is_again = any(feed.is_again for feed in feeds)
        reuse = self.reuse if is_build or ask else self._fed_beside(feeds)
        one_pass = Pass(self.plan, state, segments, bool(ask), is_build, self.watermark, is_again, reuse)
        done = one_pass.run(reuse.with_features(data), sink_for)
        if is_build:
            labels = done.data.reader.label_source
            self.plan, self.watermark = done.plan, labels.watermark if labels else None
        elif OWN_TABLE in segments and done.statistics:
            self.plan = self.plan.knowing({**self.plan.learned, **done.statistics, **self._shares()})
        self.fed += [done.data] if OWN_TABLE in segments else []
        for feed, entry in zip(feeds, entries, strict=False):
            entry.operators = self._operators(entry, reuse)
            self._feeds.append((feed, entry))
        return done

    def _fed_beside(self, feeds: Sequence[NewSegment]) -> Reuse:
        """The operators that another state has fed with the same rows. Those that give keys have to run anyway."""
        found: dict[str | None, Location] = {}
        for other in self.beside:
            named, states = fingerprints(other.plan), other._states if other.watermark == self.watermark else {}
            for entry in (entry for feed, entry in other._feeds if any(_are_alike(feed, each) for each in feeds)):
                found |= {
                    states.get(name): entry.operators[held] for name, held in named.items() if held in entry.operators
                }
        return Reuse({name: found[state] for name, state in self._states.items() if state in found} if found else {})

    @property
    def _states(self) -> dict[str, str]:
        return {} if self.plan.feeds_on_features else Definitions(self.plan).of_states()

    def _shares(self) -> StatisticValues:
        return self.plan.merged_shares(self._state_of([s for s in self.segments if s.table == OWN_TABLE]), {})

    def _add_segment(self, feed: NewSegment) -> SegmentEntry:
        """What is fed again is older than all that is new."""
        assert self.folder
        number = sum(entry.table == feed.table for entry in self._made)
        entry = SegmentEntry(feed.table, segment_folder(self.folder, feed.table, number), feed.chunks, {})
        new = [place for place, other in enumerate(self.segments) if other in self._made and other.table == feed.table]
        self.segments.insert(new[-1] if feed.is_again and new else len(self.segments), entry)
        self._made.append(entry)
        return entry

    def _operators(self, entry: SegmentEntry, reuse: Reuse | None = None) -> dict[str, Location]:
        named, reused = fingerprints(self.plan), reuse.operators if reuse else {}
        names = [operator.name for operator in self.plan.stateful if operator.source.table == entry.table]
        return {named[name]: reused.get(name, entry.folder) for name in names}

    def _fed_anew(self, change: ChangeSet, feeds: Sequence[NewSegment]) -> tuple[ChangeSet, list[SegmentEntry]]:
        """The job's own segments as the rows that ask must see them, which is without their own labels.

        Where features feed the state, those rows are there as test rows, since they may change what held rows feed.
        """
        asked = {chunk.source.location: counted_rows(chunk) for chunk in change.ask}
        chunks = [chunk.without(asked.get(chunk.source.location)) for feed in feeds for chunk in feed.chunks]
        if self.plan.feeds_on_features and not self.plan.feeds_on_later_rows:
            tests = of_role("test", (chunk for feed in feeds for chunk in feed.chunks))
            unlabelled = [replace(chunk, role="test") for chunk in of_role("train", change.ask)]
            chunks = [*of_role("train", chunks), *tests, *unlabelled]
            change = replace(change, counted={chunk: asked[chunk.source.location] for chunk in change.ask})
        aside = Update(self.saved, self.reader, self.reader.context.scratch / "anew")
        aside.segments = [s for s in self.segments if not (s in self._made and s.table == OWN_TABLE)]
        aside.watermark = self.watermark
        aside._pass([NewSegment(OWN_TABLE, chunks, is_again=True)], aside.state)
        return change, [segment for segment in aside.segments if segment.table == OWN_TABLE]

    def _move_watermark(self, change: ChangeSet) -> None:
        if not (labels := self.plan.reader.label_source) or not self.watermark:
            return
        roles, held = ("train", labels.source.table), {(chunk.role, chunk.path) for chunk in self.saved.catalog.chunks}
        chunks = [chunk for feed in change.feed for chunk in feed.chunks if chunk.role in roles]
        if change.recounts:
            chunks += [chunk for s in self.segments if s not in self._made for chunk in s.chunks if chunk.role in roles]
            self.reader = self.reader.including(self.saved, chunks)
        elif self.plan.feeds_on_label_table:
            chunks = [chunk for chunk in chunks if (chunk.role, chunk.path) not in held]
        data = Pass(self.plan, self.state, {}).joined(self.reader.dataset(chunks, "watermark"))
        self.watermark = watermark_after(Watermark() if change.recounts else self.watermark, data)

    def _relabel(self, change: ChangeSet) -> None:
        """Takes the labels that some held rows had out of the sums, and puts in those that they have now."""
        labelling, labels, before = self.plan.reader.labelling, self.plan.reader.label_source, self._watermark_before
        assert labelling.timing and labels and before and self.watermark and change.relabel is not None
        first, last = (labelling.timing.microseconds(w.now - labelling.final_after) for w in (before, self.watermark))
        newly_final = (first, last) if self.watermark != before else (first, first - 1)
        held = of_role("train", (chunk for segment in self.segments for chunk in segment.chunks))
        columns = self.saved.catalog.settings.index_columns[OWN_TABLE]
        if not (files := rows_to_relabel(held, change.relabel, newly_final, columns, self.reader.context)):
            return
        earlier_reports = [segment for segment in self.saved.catalog.segments if segment.table == labels.source.table]
        others = [segment for segment in self.segments if segment.table != labels.source.table]
        self._correct(files, [*others, *earlier_reports], before, retracts=True)
        self.fed.append(self._correct(files, [*self.segments], self.watermark, retracts=False))

    def _correct(
        self, files: Sequence[ParquetSource], seen: Sequence[SegmentEntry], watermark: Watermark, retracts: bool
    ) -> SplitDataset:
        plan, entry = self.plan.correcting(retracts), self._add_segment(NewSegment(OWN_TABLE, ()))
        data = self.reader.dataset_of(files, ("relabel", retracts)).reading_as(plan.reader)
        done = Pass(plan, self._state_of(seen), {OWN_TABLE: segment_at(entry.folder)}, watermark=watermark).run(data)
        entry.operators, entry.has_corrections = self._operators(entry), True
        return done.data

    def _merge(self, table: Role) -> None:
        entries = [segment for segment in self.segments if segment.table == table]
        if not (run := to_merge([sum(chunk.rows for chunk in entry.chunks) for entry in entries])):
            return
        merged, context = entries[run], self.reader.context
        entry = self._add_segment(NewSegment(table, [chunk for segment in merged for chunk in segment.chunks]))
        self.segments[self.segments.index(merged[0])] = self.segments.pop()
        self.segments = [segment for segment in self.segments if segment not in merged]
        entry.operators, entry.has_corrections = self._operators(entry), any(each.has_corrections for each in merged)
        operators = [operator for operator in self.plan.stateful if operator.source.table == table]
        parts, state = [segment_at(each.folder) for each in merged], self._state_of(merged)
        merge(parts, state, operators, segment_at(entry.folder), context.runner, context.progress)

    def catalog(self) -> Catalog:
        """Once the change set has run. Older segments are merged first, if there are many."""
        for table in self.plan.state_tables:
            self._merge(table)
        for entry in (entry for entry in self._made if entry in self.segments):
            if any(chunk.index and chunk.index_at != entry.folder for chunk in entry.chunks):
                entry.chunks = copy_index(entry.chunks, entry.folder, "rows-{:06}.parquet")
            if entry.table == OWN_TABLE and (totals := segment_at(entry.folder).facts.totals.get("")) and totals.times:
                entry.newest = totals.times[1]
        watermark = self.watermark.model_dump(mode="json") if self.watermark else None
        settings = self.saved.catalog.settings
        conventions = {**settings.conventions, **self.reader.inputs.conventions}
        settings = settings.model_copy(update={"conventions": conventions, "watermark": watermark})
        statistics = {**self.plan.learned, **self._shares()}
        return Catalog(settings, self.plan.reader.types, statistics, self.segments)


def _are_alike(feed: NewSegment, other: NewSegment) -> bool:
    return feed.is_again == other.is_again and bool(feed.chunks) and are_the_same_rows(feed.chunks, other.chunks)


def _are_the_same(feed: NewSegment, ask: Sequence[Chunk]) -> bool:
    rows = [[(chunk.source, chunk.skipped) for chunk in chunks] for chunks in (feed.chunks, ask)]
    return not feed.is_again and rows[0] == rows[1]
