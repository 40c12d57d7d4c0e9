"""`keyfold features`: builds and publishes the feature tables and the saved state."""

from dataclasses import dataclass, replace
from typing import Any

from keyfold.commands.batch import feed_monitor, say_repeats, warn_of
from keyfold.commands.earlier_build import EarlierBuild
from keyfold.commands.held.unwritten import find_unwritten
from keyfold.commands.prepare import Prepared, preparing
from keyfold.commands.states import Upkeep
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES
from keyfold.driver.changes import count_each_once
from keyfold.driver.diff import Changes, diff
from keyfold.driver.indexing import index_columns, indexer, known_rows
from keyfold.driver.reading import ChunkReader
from keyfold.driver.recognition import count_once
from keyfold.driver.reuse import Reuse
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import Update, segment_folder
from keyfold.engine import sizing
from keyfold.engine.datasets import Context, SplitDataset
from keyfold.engine.identity.indexing import IndexingSink
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.sinks import REPLACED_LABELS, ReplacedLabelsSink, Sink, TableSink
from keyfold.errors import InputError
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import check_written, part_name
from keyfold.monitoring.prediction_log import PredictionLog
from keyfold.monitoring.reference import ReferenceWriter
from keyfold.plan.plan import Plan
from keyfold.progress import Progress, Stopwatch
from keyfold.store import pruning
from keyfold.store.catalog import Catalog, Chunk, SegmentEntry, Settings, of_role
from keyfold.store.listing import LATER_BUDGET, Listing, add_digests
from keyfold.store.manifest import (
    AppendHistory,
    FeatureTables,
    InputSummary,
    Manifest,
    ModelState,
    StateRecord,
    TrainedModel,
)
from keyfold.store.runs import Draft
from keyfold.training.selection import check_output_names
from keyfold.version import __version__


@dataclass(frozen=True)
class Built:
    saved: SavedState
    features: FeatureTables
    state: StateRecord
    history: AppendHistory

    @property
    def latest(self) -> ModelState:
        return ModelState(job=self.saved.plan.job.model_dump(mode="json"), features=self.features, state=self.state)

    def other_states(self, draft: Draft, runner: Runner, progress: Progress, fits: str | None) -> dict[str, ModelState]:
        """Of the models that stay, brought up to date with this build's inputs. `fits` names one that does not."""
        upkeep = Upkeep(self.saved.plan.job_file, draft, Context(runner, progress, draft.folder / "scratch"))
        return upkeep.of_models(upkeep.models(but_for=[fits]), self.latest)

    def publish(
        self, draft: Draft, command: str, progress: Stopwatch, states: dict[str, ModelState], model: TrainedModel | None
    ) -> Manifest:
        # The log is rebuilt while the last run's files are still there. It forgets the rows that have left the inputs.
        plan, tables = self.saved.plan, self.features
        PredictionLog.of(draft.store, plan.job, tables).rebuild(plan.reader.labelling, tables, draft.before)
        made: dict[str, Any] = {"features": tables, "state": self.state, "states": states, "history": self.history}
        return draft.publish(command, plan.job, progress.seconds, models=draft.models_with(model), **made)


def features(job_file: JobFile, runner: Runner, progress: Progress) -> Manifest:
    progress = Stopwatch(progress)
    with preparing(job_file, runner, progress) as (prepared, draft):
        built = build_features(prepared, draft, runner, progress)
        states = built.other_states(draft, runner, progress, fits=None)
        current = draft.before.model if draft.before else None
        if current and (state := states.get(current.features_run)) and not state.problem:
            progress.note("The current model goes on scoring with the features that it was fitted on.")
        return built.publish(draft, "features", progress, states, None)


def build_features(
    prepared: Prepared,
    draft: Draft,
    runner: Runner,
    progress: Progress,
    is_scheduled: bool = False,
    is_for_challenger: bool = False,
) -> Built:
    """The change set from an empty catalog: every table feeds a new state, and all the job's own rows ask it."""
    job, chunks, before = prepared.plan.job, prepared.chunks, draft.before
    with progress.stage("Planning"):
        # Whoever builds the very same job again wants it worked out again.
        is_another_job = is_for_challenger or (before and before.features.differences_from(job))
        earlier = EarlierBuild.beside(prepared, before) if is_another_job else None
        reader = prepared.reader(Context(runner, progress, draft.folder / "scratch"))
        reader = replace(reader, split_rows=earlier.split_rows) if earlier else reader
        pruning.remove_staged(prepared.staging.folder, but=[file.parquet.location for file in reader.files(chunks)])
        add_digests(chunks, LATER_BUDGET if is_scheduled else 1)
    build = _Build(reader, Listing(chunks, chunks, [], {}), draft.folder, earlier)
    build.run(expects_repeats=any(chunk.skipped for chunk in (*prepared.listing.held, *prepared.listing.removed)))
    say_repeats(chunks, progress)
    catalog, plan, [data] = build.update.catalog(), build.update.plan, build.update.fed
    if reused := len(build.update.reuse.features):
        progress.note(f"Took {reused:,} of the {len(plan.features):,} features from the last build.")
    feeds, files = feed_monitor(replace(reader, plan=plan)), reader.files(chunks)
    record = feeds.record_build(files, data.reader, data.own, draft.folder)
    record.faults = feeds.faults_since(before, files, prepared.listing, build.reference.save(), record)
    record.write(draft.folder)
    warn_of([] if is_scheduled else record.faults, progress)  # A scheduled build leaves them to its gates.
    _name_unmatched_keys(plan, build.outcome.matched, progress)
    _name_default_delays(plan, progress)
    # `refresh` compares even the tables that no feature uses.
    unused = [role for role in job.paths() if table_of(role) not in plan.state_tables]
    entries = [SegmentEntry(role, draft.folder / "state", of_role(role, chunks), {}) for role in unused]
    state = draft.commit(catalog := replace(catalog, segments=[*catalog.segments, *entries]))
    tables = FeatureTables(
        run=draft.run,
        definition=job.definition(),
        defaults=plan.defaults,
        reading=job.reading(),
        inputs={role: _summary(of_role(role, chunks)) for role in prepared.roles},
        rows=build.counts,
        columns=plan.records(),
        binds_model=any(statistic.binds_model for statistic in plan.statistics),
        needs=state.needs,
        split_rows=reader.split_rows,
        is_for_challenger=is_for_challenger,
        release=__version__,
    )
    was = before.history if before else AppendHistory(origin=draft.run)
    # A job that has never appended may be one that is still being tried out, on one table after another.
    is_in_service = before and (is_scheduled or is_for_challenger or was.appends or was.unwritten)
    unwritten = find_unwritten(before, prepared, reader) if before and is_in_service else {}
    history = AppendHistory(origin=was.origin, appends=was.appends, unwritten=unwritten)
    return Built(SavedState(catalog, plan), tables, state, history)


@dataclass
class _Build:
    """Writes the tables, the segments and the row index."""

    reader: ChunkReader
    listing: Listing
    folder: Location
    earlier: EarlierBuild | None

    def __post_init__(self) -> None:
        self._columns = index_columns(self.reader.plan)
        self._own = [chunk for chunk in self.listing.chunks if chunk.role in OWN_ROLES]

    def run(self, expects_repeats: bool) -> None:
        """Second deliveries are rare, and show in the index that a run writes. Only then is there a second run."""
        plan = self.reader.plan
        is_own_first = expects_repeats or bool(plan.job.data.version)
        first = {table: columns for table, columns in self._columns.items() if is_own_first or table != OWN_TABLE}
        count_each_once(self.reader, self.listing, first)
        self._run_once()
        if not is_own_first:
            count_once(
                known_rows(plan, OWN_TABLE, self._columns[OWN_TABLE], self.reader.context), OWN_TABLE, self.listing
            )
            if any(chunk.skipped for chunk in self._own):
                pruning.remove(self.folder / "state", ".*")
                self._run_once()

    def _run_once(self) -> None:
        plan, state = self.reader.plan, self.folder / "state"
        split_rows = plan.job.engine.split_rows or sizing.most_rows(plan.schemas()["train"])
        empty = Catalog(Settings(split_rows=split_rows, index_columns=self._columns))
        change = replace(diff(empty, plan, Changes(self.listing), plan.state_tables), ask=self._own)
        reuse = self.earlier.for_rows(self.listing.chunks) if self.earlier else Reuse()
        self.update = Update(SavedState(empty, plan), self.reader, state, reuse)
        self._indexer = indexer(plan, OWN_TABLE, self._columns[OWN_TABLE], segment_folder(state, OWN_TABLE))
        done = self.update.run(change, self._sink)
        assert done
        self.outcome, splits = done.outcome, done.data.own
        written = [self.outcome.tables[split.number] for split in splits]
        check_written(self.folder, written)
        self._indexer.assign(self._own, zip(splits, map(IndexingSink.parts, written), strict=True))
        self.counts = dict.fromkeys(plan.columns, 0)
        for split, file in zip(splits, written, strict=True):
            self.counts[split.role] += file.rows
        skipping = {chunk.role for chunk in self._own if chunk.skipped}
        if empty_roles := [role for role, rows in self.counts.items() if not rows and role not in skipping]:
            raise InputError(f"data.where: no {empty_roles[0]} row meets this condition. Loosen it.")

    def _sink(self, plan: Plan, data: SplitDataset) -> Sink:
        check_output_names(plan.job, plan, plan.job_file.faults)
        plan.job_file.faults.raise_any()
        self.reference = ReferenceWriter(plan, data.own, self.folder)
        tables = TableSink(plan.schemas(), [self.folder / split.role / part_name(split.number) for split in data.own])
        return IndexingSink(
            self.reference.sink(ReplacedLabelsSink(tables, self.folder / REPLACED_LABELS)), self._indexer
        )


def _summary(chunks: list[Chunk]) -> InputSummary:
    files = [(chunk.path, chunk.size, chunk.modified_ns) for chunk in chunks]
    return InputSummary(rows=sum(chunk.rows for chunk in chunks), digest=digest(files))


def _name_default_delays(plan: Plan, progress: Progress) -> None:
    for name, table in plan.job.tables.items():
        if not table.delay and (delay := (plan.defaults or {}).get(f"tables.{name}", {}).get("delay")):
            progress.note(
                f'The table "{name}" has coarser times than the job\'s rows, so each of its rows is seen {delay} late. '
                "Its `delay` changes that."
            )


def _name_unmatched_keys(plan: Plan, matched: set[str], progress: Progress) -> None:
    unmatched = (op for op in plan.operators if op.source.table != OWN_TABLE and op.name not in matched)
    for table, key in dict.fromkeys((operator.source.name, operator.key) for operator in unmatched):
        if all(not name.startswith(" ") for name in key):
            progress.note(
                f'The key ({", ".join(key)}) matches no row of the table "{table}", so its features are empty. '
                "Check that both spell its values alike, and the table's `where`."
            )
