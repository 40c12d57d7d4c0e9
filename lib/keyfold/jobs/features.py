"""`keyfold features`: builds and publishes the feature tables and the saved state."""

from dataclasses import replace
from typing import Any

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.engine import sizing
from keyfold.engine.runners import Runner
from keyfold.engine.sinks import TableSink
from keyfold.engine.state import Layer, StateFacts
from keyfold.engine.survey import take_surveys
from keyfold.engine.trip import FeatureTrip, Memory
from keyfold.errors import InputError
from keyfold.features.real_rows import find_real_rows
from keyfold.io import pruning
from keyfold.io.digest import digest
from keyfold.io.manifest import FeatureTables, InputRecord, Manifest
from keyfold.io.parquet import check_written, part_name
from keyfold.io.splits import as_parquet, cut
from keyfold.io.store import Draft
from keyfold.jobs.plan import join_side_tables, main_files
from keyfold.jobs.prepare import Prepared, preparing
from keyfold.progress import Progress, Stopwatch
from keyfold.training.selection import check_output_names


def features(job_file: JobFile, runner: Runner, progress: Progress) -> Manifest:
    job, progress = job_file.job, Stopwatch(progress)
    with preparing(job_file, runner, progress) as (prepared, draft):
        tables = build_features(job, prepared, draft, runner, progress)
        model = None
        if (before := draft.before) and before.model:
            renumbered = any(survey.binds_model for survey in prepared.blueprint.surveys)
            if not (renumbered or before.features.differences_from(job)) and before.features.columns == tables.columns:
                model = before.model
            else:
                progress.note(
                    "The published model was fitted on other features, and is set aside. Run `keyfold train`."
                )
        return draft.publish("features", job, progress.seconds, model=model, **fresh(tables))


def fresh(tables: FeatureTables) -> dict[str, Any]:
    """What a full build replaces in the manifest."""
    return {"features": tables, "state": [tables.run], "appended": []}


def build_features(job: Job, prepared: Prepared, draft: Draft, runner: Runner, progress: Progress) -> FeatureTables:
    inputs, blueprint, schemas = prepared.inputs, prepared.blueprint, prepared.blueprint.schemas()
    with progress.stage("Planning"):
        files = [as_parquet(file, inputs, prepared.staging) for file in inputs.files]
        pruning.remove_staged(prepared.staging.folder, but=[file.parquet.location for file in files])
        main = main_files(files, blueprint.reader)
        rows = sum(file.rows for file in main)
        split_rows = job.engine.split_rows or sizing.split_rows(rows, schemas["train"], runner.slots)
        splits = cut(main, split_rows)
        buckets = job.engine.buckets or sizing.bucket_count(rows, split_rows, len(splits), runner.slots)
    scratch, layer = draft.folder / "scratch", Layer(draft.folder / "state")
    reader = join_side_tables(blueprint, blueprint.reader, splits, files, split_rows, scratch, runner, progress)
    findings = take_surveys(blueprint.surveys, reader, splits, {}, runner, progress)
    blueprint = blueprint.knowing(findings)
    check_output_names(job, blueprint, blueprint.job_file.faults)
    blueprint.job_file.faults.raise_any()
    reader, schemas = replace(reader, labelling=blueprint.reader.labelling), blueprint.schemas()
    hot = sizing.find_hot_keys(blueprint.exchanges(), reader, splits, buckets)
    reader = find_real_rows(blueprint.padded, reader, splits, buckets, scratch / digest("real rows"), runner, progress)

    sink = TableSink(schemas, [draft.folder / split.role / part_name(split.number) for split in splits])
    trip = FeatureTrip(
        reader, splits, buckets, blueprint.exchanges(hot), blueprint.row_features(), Memory(saved_to=layer), sink
    )
    outcome = trip.run(runner, progress)
    check_written(draft.folder, [*outcome.tables, *outcome.state])
    counts = {
        role: sum(outcome.tables[split.number].rows for split in splits if split.role == role) for role in schemas
    }
    if not all(counts.values()):
        raise InputError(f"data.where: no {min(counts, key=counts.__getitem__)} row meets this condition. Loosen it.")
    batch_rows = job.engine.split_rows or sizing.most_rows(schemas["train"])
    facts = StateFacts(
        buckets=buckets,
        split_rows=batch_rows,
        hot=hot,
        totals=outcome.totals,
        roles=list(inputs.types),
        surveys=list(findings),
    )
    layer.save_facts(facts, inputs.types, findings)
    return FeatureTables(
        run=draft.run,
        definition=job.definition(),
        reading=job.reading(),
        inputs=[InputRecord.of(file.source, file.role, file.rows) for file in inputs.files],
        rows=counts,
        columns=blueprint.records(),
    )
