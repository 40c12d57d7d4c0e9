"""`keyfold features`: builds and publishes the feature tables and the saved state."""

from dataclasses import dataclass, replace

from keyfold.commands.prepare import Prepared, preparing
from keyfold.commands.reading import Readable, Workplace, main_files, readable_for_build
from keyfold.commands.row_index import (
    index_columns,
    index_files,
    indexed,
    known_rows,
    marking,
    refuse_training_rows_in_test,
    say_repeats,
)
from keyfold.commands.saved_state import SavedState, StateFacts, save_facts, segment_at
from keyfold.commands.stages import run_stages
from keyfold.commands.watching import feed_monitor, warn_of
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine import sizing
from keyfold.engine.execution import Stage
from keyfold.engine.feature_job import Outcome
from keyfold.engine.identity.index import IndexedFile
from keyfold.engine.identity.indexing import Indexer, IndexingSink, RowNumbers, parts_by_file
from keyfold.engine.identity.known_rows import KnownRows, without
from keyfold.engine.input.rows import SKIPPED
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.operators.global_statistics import Later, compute_statistics
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.sinks import REPLACED_LABELS, ReplacedLabelsSink, TableSink
from keyfold.errors import InputError
from keyfold.features.by_key.real_rows import find_real_rows
from keyfold.io.digest import digest
from keyfold.io.parquet import check_written, part_name
from keyfold.io.splits import ParquetSource, as_parquet
from keyfold.monitoring.prediction_log import PredictionLog
from keyfold.monitoring.reference import ReferenceWriter
from keyfold.monitoring.sampling import FileNumbers, Sample
from keyfold.plan.plan import Plan
from keyfold.plan.times import check_tables_meet
from keyfold.progress import Progress, Stopwatch
from keyfold.store import pruning
from keyfold.store.held import LATER_BUDGET, Held, Sources
from keyfold.store.manifest import RULES, FeatureTables, InputRecord, Manifest, SegmentRecord, StateRecord, TrainedModel
from keyfold.store.row_index import Deliveries, RowSet
from keyfold.store.runs import Draft
from keyfold.training.selection import check_output_names


@dataclass(frozen=True)
class Built:
    plan: Plan  # With its global statistics.
    features: FeatureTables
    state: StateRecord
    deliveries: Deliveries

    def publish(self, draft: Draft, command: str, progress: Stopwatch, model: TrainedModel | None) -> Manifest:
        # The log is rebuilt while the last run's files are still there. It forgets the rows that have left the inputs.
        job, tables = self.plan.job, self.features
        PredictionLog.of(draft.store, job, tables).rebuild(self.plan.reader.labelling, tables, draft.before)
        made = {"features": tables, "state": self.state, "deliveries": self.deliveries, "model": model}
        return draft.publish(command, job, progress.seconds, **made)


def features(job_file: JobFile, runner: Runner, progress: Progress) -> Manifest:
    progress = Stopwatch(progress)
    with preparing(job_file, runner, progress) as (prepared, draft):
        built, model = build_features(prepared, draft, runner, progress), None
        if (before := draft.before) and before.model:
            renumbered = any(statistic.binds_model for statistic in prepared.plan.statistics)
            is_alike = before.features.are_like(built.features)
            if is_alike and not renumbered and not SavedState.as_built(job_file, before.features).ignores_weights:
                model, was = before.model, before.deliveries
                built.deliveries.were_fitted_on = was.were_fitted_on or (
                    bool(was.unwritten) and model.features_run == before.features.run
                )
            else:
                progress.note(
                    "The published model was fitted on other features, and is set aside. Run `keyfold train`."
                )
        return built.publish(draft, "features", progress, model)


def build_features(
    prepared: Prepared, draft: Draft, runner: Runner, progress: Progress, is_scheduled: bool = False
) -> Built:
    """Every table feeds a new state, and the job's own rows ask it, in one job for each stage."""
    inputs, plan, place = prepared.inputs, prepared.plan, Workplace(runner, progress, draft.folder / "scratch")
    job, before = plan.job, draft.before
    with progress.stage("Planning"):
        files = [as_parquet(file, inputs, prepared.staging) for file in inputs.files]
        pruning.remove_staged(prepared.staging.folder, but=[file.parquet.location for file in files])
        row_count = sum(file.rows for file in main_files(files, plan.reader))
        split_rows = job.engine.split_rows or sizing.split_rows(row_count, plan.schemas()["train"], runner.slots)
        held, listed = Held(before.state.files if before else []), [(f.role, f.source, f.rows) for f in inputs.files]
        records = held.records_for(listed, LATER_BUDGET if is_scheduled else 1)
    plan, rows = readable_for_build(plan, files, split_rows, place)
    state = state_record(plan, draft.run, records)
    by_source = {
        (role, file): record for (role, file, _), record in zip(listed, records, strict=True) if role in OWN_ROLES
    }
    sources, state.index_columns = [*by_source], index_columns(plan)
    indexer = Indexer(state.index_columns, segment_at(draft.store, state.segments[0]).folder, draft.run)
    known, build = known_rows(plan, indexer.columns, place), _Build(plan, state, indexer, split_rows, draft, place)

    built, repeated = build.without_repeats(rows, sources, known, any(record.repeated for record in held.records))
    for record, file, rows_repeated in zip(by_source.values(), built.index, repeated, strict=True):
        record.index, record.repeated = [*file.parts], rows_repeated

    plan, label_source = built.plan, rows.reader.label_source
    faults = _record_feeds(built, files, rows, draft, place)
    warn_of([] if is_scheduled else faults, progress)  # A scheduled build leaves them to its gates.
    _name_unmatched_keys(plan, built.outcome.matched, progress)
    _name_default_delays(plan, progress)
    facts = StateFacts(
        split_rows=job.engine.split_rows or sizing.most_rows(plan.schemas()["train"]),
        conventions=inputs.conventions,
        watermark=label_source.watermark if label_source else None,
        rules=RULES,
    )
    save_facts(draft.folder / "state", facts, inputs.types, plan.findings)
    tables = FeatureTables(
        run=draft.run,
        definition=job.definition(),
        defaults=plan.defaults,
        rules=RULES,
        reading=job.reading(),
        inputs=records,
        rows=built.counts,
        columns=plan.records(),
    )
    deliveries = before.deliveries if before else Deliveries(origin=draft.run)
    unwritten = {}
    # A job that has never appended may be one that is still being tried out, on one table after another.
    if before and (is_scheduled or deliveries.appends or deliveries.unwritten):
        from keyfold.commands.unwritten import find_unwritten  # It brings in all of scoring.

        found = find_unwritten(before, plan, dict(zip(sources, built.index, strict=True)), rows, indexer, place)
        unwritten = {
            number: found[f.role, f.source] for number, f in enumerate(inputs.files) if (f.role, f.source) in found
        }
    return Built(
        plan, tables, state, Deliveries(origin=deliveries.origin, appends=deliveries.appends, unwritten=unwritten)
    )


@dataclass(frozen=True)
class _Outcome:
    plan: Plan  # With its global statistics.
    outcome: Outcome
    counts: dict[Role, int]
    index: list[IndexedFile]
    sample: Sample  # Of the training rows.


@dataclass(frozen=True)
class _Build:
    """Writes the tables, the segments and the row index. A second run replaces them."""

    plan: Plan
    state: StateRecord
    indexer: Indexer
    split_rows: int
    draft: Draft
    place: Workplace

    def without_repeats(
        self, rows: Readable, sources: Sources, known: KnownRows, expects_repeats: bool
    ) -> tuple[_Outcome, list[RowSet]]:
        """Second deliveries are rare, and show in the index that a run writes. Only then is there a second run."""
        built, scratch = None if expects_repeats else self._run(rows, sources), self.place.scratch
        index = built.index if built else index_files(sources, rows, replace(self.indexer, folder=scratch), self.place)
        repeated = known.repeated_rows([], index)
        index = without(index, repeated)
        refuse_training_rows_in_test(known, index, index)
        say_repeats(index, self.place.progress)
        if not built or any(repeated):
            built = self._run(marking(rows, SKIPPED, sources, repeated), sources)
        return built, repeated

    def _run(self, rows: Readable, sources: Sources) -> _Outcome:
        plan, job, place, folder = self.plan, self.plan.job, self.place, self.draft.folder
        pruning.remove(folder / "state", ".*")
        size = max(self.split_rows, *(split.rows for split in rows.splits))
        buckets = job.engine.buckets or place.buckets_for(rows.splits, size)
        runner, progress = place.runner, place.progress
        feeding = [split for split in rows.own if plan.execution(Stage()).feeds(split.role)]
        plan = plan.knowing(compute_statistics(plan.statistics, rows.reader, feeding, plan.findings, runner, progress))
        check_output_names(job, plan, plan.job_file.faults)
        plan.job_file.faults.raise_any()
        reader, schemas = replace(rows.reader, labelling=plan.reader.labelling), plan.schemas()
        reader = find_real_rows(
            plan.padded, reader, rows.own, buckets, place.scratch / digest("real"), runner, progress
        )

        segments = {record.table: segment_at(self.draft.store, record) for record in self.state.segments}
        shares = {s.name: plan.findings[s.name] for s in plan.statistics if s.later is Later.POOL}
        reference = ReferenceWriter(plan, rows.own, folder)
        tables = TableSink(schemas, [folder / split.role / part_name(split.number) for split in rows.own])
        sink = IndexingSink(reference.sink(ReplacedLabelsSink(tables, folder / REPLACED_LABELS)), self.indexer)
        rows = replace(rows, reader=reader.with_sidecar(RowNumbers()).with_sidecar(FileNumbers()))
        outcome = run_stages(plan, rows, buckets, place, sink, segments, shares, is_build=True)
        check_written(folder, [*outcome.tables.values()])
        counts = {role: sum(outcome.tables[s.number].rows for s in rows.own if s.role == role) for role in schemas}
        if not all(counts.values()):
            raise InputError(
                f"data.where: no {min(counts, key=counts.__getitem__)} row meets this condition. Loosen it."
            )
        check_tables_meet(job, outcome.totals, [operator.source for operator in plan.operators])
        sample = reference.save()
        parts = parts_by_file(rows.own, (IndexingSink.parts(outcome.tables[split.number]) for split in rows.own))
        index = [indexed(role, file, self.indexer.folder, parts.get(file, [])) for role, file in sources]
        return _Outcome(plan, outcome, counts, index, sample)


def _record_feeds(
    built: _Outcome, files: list[ParquetSource], rows: Readable, draft: Draft, place: Workplace
) -> list[str]:
    """Returns what has stopped or broken since the last build."""
    feeds = feed_monitor(built.plan, built.plan.reader, place)
    reader = replace(rows.reader, labelling=built.plan.reader.labelling)
    record = feeds.record_build(files, reader, rows.own, draft.folder)
    record.faults = feeds.faults_since(draft.before, files, built.sample, record)
    record.write(draft.folder)
    return record.faults


def state_record(plan: Plan, run: str, files: list[InputRecord]) -> StateRecord:
    """A build makes one segment of each table. That of the job's own rows is number 0."""
    segments = [
        SegmentRecord(table=table, run=run, number=number, files=[f for f in files if table_of(f.role) == table])
        for number, table in enumerate(reversed(plan.tables))
    ]
    return StateRecord(
        run=run, segments=segments, other_files=[f for f in files if table_of(f.role) not in plan.tables]
    )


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
