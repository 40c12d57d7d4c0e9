"""What `score` and `append` share: new files, read as a full build would read them, against the saved state."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from keyfold.commands.out_folder import OutFolder
from keyfold.commands.pending import Pending, pending_for
from keyfold.commands.prepare import converter, reconcile_tables, type_group
from keyfold.commands.reading import Readable, Workplace, main_files, readable
from keyfold.commands.row_index import IdRange, index_files, map_splits, may_hold, read_id_range
from keyfold.commands.saved_state import SavedState
from keyfold.commands.stages import run_stages
from keyfold.commands.watching import feed_monitor
from keyfold.config.load import JobFile
from keyfold.config.patterns import folded
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine import sizing
from keyfold.engine.aggregates.extremes import Extremes
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.execution import Stage
from keyfold.engine.identity.index import IndexedFile
from keyfold.engine.identity.indexing import Indexer
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.input.timing import DAY
from keyfold.engine.input.watermark import Watermark
from keyfold.engine.kernels.hashing import hashes_alike
from keyfold.engine.operators.global_statistics import Findings, Later, compute_statistics
from keyfold.engine.sinks import TableSink
from keyfold.engine.state.in_parquet import ParquetSegment
from keyfold.engine.state.state import State
from keyfold.errors import InputError, listing
from keyfold.io.inputs import Inputs, Types, look_at
from keyfold.io.location import Location
from keyfold.io.parquet import Written, check_written
from keyfold.io.splits import ParquetSource, as_parquet, cut
from keyfold.io.staging import Staging
from keyfold.monitoring.feed_monitor import FeedMonitor
from keyfold.monitoring.monitor import Monitor
from keyfold.monitoring.sampling import FileNumbers
from keyfold.plan.plan import Plan, compile_plan
from keyfold.plan.tables import joined_to
from keyfold.progress import Progress
from keyfold.store.held import Source, Sources
from keyfold.store.manifest import InputRecord, Manifest
from keyfold.store.runs import Store
from keyfold.training.predictor import PredictingSink, Predictor


@dataclass(frozen=True)
class Scored:
    """What a batch came to."""

    out: str
    files: int
    rows: int
    left_out: int  # By `data.where`.
    has_predictions: bool


@dataclass(frozen=True)
class Batch:
    saved: SavedState
    pending: Mapping[Role, Pending]  # For each table that is to be brought up to date.
    plan: Plan  # In the saved types, as the new files have widened them.
    staging: Staging
    inputs: Inputs  # Of the files that ask or feed, and of the side tables and labels that those need.
    model: Location | None
    explain: bool

    @classmethod
    def prepare(
        cls,
        job_file: JobFile,
        manifest: Manifest,
        asking: Sources,
        sources: Sources,
        place: Workplace,
        explain: bool,
        outdated: Sequence[InputRecord] = (),
    ) -> "Batch":
        """`sources` are the job's files as they are now. Without its own among them, their state stays as it is."""
        job, saved, outdated = job_file.job, SavedState(job_file, manifest.state), [*outdated]
        model = Store.of(job_file).folder(manifest.model.run) / "model" if manifest.model else None
        if explain and not model:
            raise InputError("--explain needs a model, and none is published. Run `keyfold train` first.")
        staging = Staging(place.scratch / "staged", job.data, map_tasks=converter(place.runner, place.progress))
        tables = [table for table in saved.plan.tables if any(table_of(role) == table for role, _ in sources)]
        while True:
            pending = {table: pending_for(table, saved.plan, manifest.state, sources, outdated) for table in tables}
            read = [*asking, *(file for todo in pending.values() for file in (*todo.again, *todo.new))]
            roles = {role for role, _ in read} | {"train" for todo in pending.values() if todo.by_id}
            read += _needed_beside(saved.plan, roles, sources)
            files = look_at(sorted(read, key=lambda source: source[0] != "train"), staging)
            inputs = reconcile_tables(job, files, saved.types, saved.facts.conventions)
            batch = cls(saved, pending, _widened(saved.plan, inputs), staging, inputs, model, explain)
            batch._check_columns()
            staging.convert_all(inputs.bundles)
            if not (found := batch._outdated(place)):
                return batch
            outdated += found

    def misfits(self, table: Role, keys_too: bool) -> list[str]:
        """The columns whose wider types the table's segments have no place for."""
        now, built = self.plan, self.saved.plan
        if now is built:
            return []
        # `NA` was read as a missing value while a column had no others. Among text it is text.
        now_text = [
            name
            for role, types in now.reader.types.items()
            if table_of(role) == table
            for name, type_ in types.items()
            if (built.reader.types[role][name], type_) == (pa.null(), pa.string())
            and folded(name) in self.inputs.conventions.get(type_group(now.job, role), {}).get("only_na", ())
            and (keys_too or name in now.needs())
        ]
        return list(dict.fromkeys([*misfit_columns(now, built, table, keys_too), *now_text]))

    def _outdated(self, place: Workplace) -> list[InputRecord]:
        """The files that must be fed again because of what the new ones turned out to hold."""
        misfits, found = {table for table in self.plan.tables if self.misfits(table, keys_too=True)}, []
        for table, todo in self.pending.items():
            segments = [s for s in self.saved.record.segments if s.table == table and s not in todo.stale]
            files = [record for segment in segments for record in segment.files]
            ranges = self._id_ranges(todo.by_id, place) if files else []
            found += [record for record in files if table in misfits or may_hold(record, ranges)]
        return found

    def _id_ranges(self, sources: Sources, place: Workplace) -> list[IdRange]:
        """Of some files of labels, or of side tables that are joined on the id."""
        splits, id_ = cut(self._as_parquet(set(sources)), self.saved.facts.split_rows), str(self.plan.job.data.id)
        sides = self.plan.sides
        names = {role: sides[role].names.get(id_, id_) if role in sides else id_ for role, _ in sources}
        return map_splits(partial(read_id_range, self._reader, splits, names), splits, "Reading the ids", place)

    @property
    def watermark(self) -> Watermark | None:
        """With a table of labels, that of the files that have been read before, if it still holds."""
        return None if any(todo.forgets_now for todo in self.pending.values()) else self.saved.facts.watermark

    @property
    def _reader(self) -> RowReader:
        return replace(self.plan.reader, types=self.inputs.types)

    @property
    def _renamed(self) -> dict[str, str]:
        names = [field.name for field, _ in self.plan.columns["train"]]
        return Predictor.load(self.model).renamed(names, self.explain) if self.model else {}

    def schema(self, inputs: Sequence[pa.Field]) -> pa.Schema:
        """Of what is written: the inputs, the derived columns, the features and what the model adds."""
        made = [field for field, origin in self.plan.columns["train"] if origin in ("derived", "feature")]
        renamed, added = self._renamed, Predictor.load(self.model).schema(self.explain) if self.model else []
        return pa.schema([field.with_name(renamed.get(field.name, field.name)) for field in (*inputs, *made)] + added)

    def _check_columns(self) -> None:
        plan, data = self.plan, self.plan.job.data
        wanted = {*plan.needs(), *(Predictor.load(self.model).needs if self.model else ()), data.id or ""}
        made = {folded(name) for name in (*self.schema([]).names, *self._renamed.values())}
        made -= {folded(field.name) for field, origin in plan.columns["train"] if origin in ("input", "kept")}
        for role, types in self.inputs.types.items():
            saved = plan.reader.types["train" if role in OWN_ROLES else role]
            if role in OWN_ROLES:
                needed = plan.reader.needs(role, wanted)
            elif labels := plan.reader.label_source if role not in plan.tables and role not in plan.sides else None:
                needed = labels.source.with_sources([data.target, data.id or ""])
            else:
                needed = set(plan.sides[role].names.values()) if role in plan.sides else plan.state_needs(role)
            example = next(file.source for file in self.inputs.files if file.role == role)
            if absent := [name for name in saved if name not in types and name in needed]:
                raise InputError(f"{example} lacks {listing(absent)}, which the job needs. Add what is missing.")
            is_written = type_group(plan.job, role) == OWN_TABLE
            if clashes := [name for name in types if folded(name) in made and is_written]:
                is_raw = any(name in saved for name in clashes)
                remedy = "Rename that in all tables, and run `keyfold refresh`" if is_raw else "Give it the raw rows"
                raise InputError(f"{example} has {listing(clashes)}, which the job makes itself. {remedy}.")

    def rows_by_file(self) -> dict[Source, int]:
        return {(file.role, file.source): file.rows for file in self.inputs.files}

    @property
    def files(self) -> list[ParquetSource]:
        return self._as_parquet(self.rows_by_file())

    def feed_monitor(self, place: Workplace) -> FeedMonitor:
        return feed_monitor(self.plan, self._reader, place)

    def _as_parquet(self, wanted: Collection[Source]) -> list[ParquetSource]:
        return [as_parquet(f, self.inputs, self.staging) for f in self.inputs.files if (f.role, f.source) in wanted]

    def read(self, sources: Sources, place: Workplace, share_files: bool = True) -> Readable:
        """The rows of some of the batch's files."""
        roles = {role for role, _ in sources}
        files = self._as_parquet({*sources, *_needed_beside(self.plan, roles, [*self.rows_by_file()])})
        return readable(self.plan, self._reader, files, self.saved.facts.split_rows, place, share_files, self.watermark)

    def index(self, sources: Sources, indexer: Indexer, place: Workplace, share_files: bool) -> list[IndexedFile]:
        """Of some train and test files. Side tables are joined only if `data.where` needs them."""
        if not sources:
            return []
        if self._reader.with_sources(()).isdisjoint(joined_to(OWN_TABLE, self.plan.sides)):
            files = main_files(self._as_parquet(set(sources)), self._reader)
            rows = Readable(cut(files, self.saved.facts.split_rows, share_files), self._reader)
        else:
            rows = self.read(sources, place.within(indexer.stem), share_files)
        return index_files(sources, rows, indexer, place)

    def statistics(self, rows: Readable, later: Collection[Later], saved: Findings, place: Workplace) -> Findings:
        """For a statistic that is pooled, the rows' own share. One that is extended includes the `saved` finding."""
        wanted = [statistic for statistic in self.plan.statistics if statistic.later in later]
        saved = {statistic.name: saved[statistic.name] for statistic in wanted if statistic.later is Later.EXTEND}
        feeding = [split for split in rows.own if self.plan.execution(Stage()).feeds(split.role)]
        return compute_statistics(wanted, rows.reader, feeding, saved, place.runner, place.progress)

    def shares_to_ask_with(self, rows: Readable, place: Workplace) -> Findings:
        """For rows that only ask: their shares of the pooled statistics, if they see each other."""
        return self.statistics(rows, [Later.POOL] if self.plan.job.data.is_pooled else [], {}, place)

    def pooled(self, findings: Findings) -> Findings:
        """Those of some findings that are shares."""
        return {s.name: findings[s.name] for s in self.plan.statistics if s.later is Later.POOL and s.name in findings}

    def update(
        self, rows: Readable, segments: Mapping[Role, ParquetSegment], shares: Findings, state: State, place: Workplace
    ) -> None:
        """The rows feed new segments, and ask nothing."""
        size = max([self.saved.facts.split_rows, *(split.rows for split in rows.splits)])
        buckets = self.plan.job.engine.buckets or place.buckets_for(rows.splits, size)
        run_stages(self.plan, rows, buckets, place, None, segments, shares, state=state)

    def lookup(
        self,
        rows: Readable,
        state: State,
        sink: TableSink,
        manifest: Manifest,
        place: Workplace,
        segments: Mapping[Role, ParquetSegment],
        shares: Findings,
    ) -> tuple[list[Written], Monitor]:
        """Scores the job's own rows. Rows of other tables feed the lookup, and all rows feed any `segments`."""
        plan = self.plan
        if plan.job.data.is_pooled and shares:
            plan = plan.knowing({**plan.findings, **merged_shares(plan, state, shares)})
        monitor = Monitor(plan, manifest, rows.own, place.scratch, self._renamed)
        rows, last = replace(rows, reader=rows.reader.with_sidecar(FileNumbers())), monitor.sink(sink)
        last = PredictingSink(last, self.model, self._renamed, self.explain) if self.model else last
        count, split_rows = sum(split.rows for split in rows.splits), self.saved.facts.split_rows
        buckets = plan.job.engine.buckets or sizing.batch_bucket_count(
            count, split_rows, len(rows.splits), state.buckets, place.runner.slots
        )
        outcome = run_stages(plan, rows, buckets, place, last, segments, shares, state=state, is_batch=True)
        written = [outcome.tables[split.number] for split in rows.own]
        check_written(sink.files[0].parent, written)
        _say_if_labels_are_stale(plan, state.totals.get("", Totals()), outcome.newest, place.progress)
        return written, monitor


def table_sink(schema: pa.Schema, rows: Readable, files: Sequence[Location], out: OutFolder) -> TableSink:
    given = out.partition_columns(schema, rows.reader, rows.own)
    return TableSink(dict.fromkeys(OWN_ROLES, pa.schema(field for field in schema if field.name not in given)), files)


def merged_shares(plan: Plan, state: State, more: Findings) -> Findings:
    """The pooled statistics of a state's rows, and of some `more`."""
    shares = {s: [*state.shares_of(s.name), *([more[s.name]] if s.name in more else [])] for s in plan.statistics}
    return {
        s.name: s.merge(pa.concat_tables(parts), None) for s, parts in shares.items() if parts and s.later is Later.POOL
    }


def _needed_beside(plan: Plan, roles: set[Role], sources: Sources) -> Sources:
    """The side tables of these roles, and the labels of training rows."""
    tables = set(map(table_of, roles))
    labels = {plan.reader.label_source.source.table} if plan.reader.label_source and "train" in roles else set()
    wanted = labels | {role for role, side in plan.sides.items() if side.table in tables | labels}
    return [(role, file) for role, file in sources if role in wanted]


def _widened(built: Plan, inputs: Inputs) -> Plan:
    job, found = built.job, dict[tuple[Role, str], pa.DataType]()
    for role, columns in inputs.types.items():
        is_dummy = job.data.labels if role == "test" else ()
        found |= {(type_group(job, role), name): type_ for name, type_ in columns.items() if name not in is_dummy}
    types: dict[Role, Types] = {
        role: {name: found.get((type_group(job, role), name), type_) for name, type_ in columns.items()}
        for role, columns in built.reader.types.items()
    }
    if types == built.reader.types:
        return built
    plan = compile_plan(built.job_file, types, findings=built.findings)
    built.job_file.faults.raise_any()
    return plan


def misfit_columns(now: Plan, built: Plan, table: Role, keys_too: bool) -> list[str]:
    """A wider type may need other aggregators or finer ticks, and may give a key another hash."""
    found = []
    for new, old in zip(now.operators, built.operators, strict=False):
        if new.source.table == table:
            types, were = now.column_types[new.source.name], built.column_types[new.source.name]
            saved = {aggregator.name for aggregator in old.aggregators}
            exact = [a.column for a in new.aggregators if isinstance(a, Extremes) and a.as_integers]
            found += [name for a in new.aggregators if a.name not in saved for name in a.needs]
            compared = [name for name in (*exact, *(new.key if keys_too else ())) if name in types]
            found += [name for name in compared if not hashes_alike(types[name], were[name])]
            if new.looks_back and new.features[0].timing.ticks_per_second != old.features[0].timing.ticks_per_second:
                found.append(new.features[0].timing.column)
    return list(dict.fromkeys(found))


def _say_if_labels_are_stale(plan: Plan, saved: Totals, newest: int | None, progress: Progress) -> None:
    timing = plan.reader.labelling.timing
    if not (timing and plan.job.has_label_windows) or newest is None or saved.labels_until is None:
        return
    promised = timing.ticks(timing.label_every)
    # Rows do not come at every moment, so the newest label is always somewhat older than it might be.
    if (age := newest - saved.labels_until) > promised + max(promised // 2, timing.ticks("1h")):
        days = age / DAY / timing.ticks_per_second
        progress.note(
            f"The state's newest label is {days:.1f} days older than the batch's last row, and the job was validated "
            f"with labels every {timing.label_every}. Expect a lower score: append the labelled rows, or raise "
            "`data.label_every` and refresh."
        )
