"""`keyfold features`: builds and publishes the feature tables and the saved state."""

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.engine import sizing
from keyfold.engine.runners import Runner
from keyfold.engine.state import Layer, StateFacts
from keyfold.engine.trip import FeatureTrip
from keyfold.io import pruning
from keyfold.io.manifest import FeatureTables, InputRecord, Manifest
from keyfold.io.splits import as_parquet, cut
from keyfold.io.store import Draft, Store
from keyfold.jobs.prepare import Prepared, find_sources, prepare
from keyfold.progress import Progress, Stopwatch


def features(job_file: JobFile, runner: Runner, progress: Progress) -> Manifest:
    progress = Stopwatch(progress)
    prepared = prepare(job_file, find_sources(job_file), progress)
    with Store.of(job_file).writing() as draft:
        tables = build_features(job_file.job, prepared, draft, runner, progress)
        before = draft.store.current()
        model = before.model if before and before.features.mean_the_same_as(tables) else None
        if before and before.model and not model:
            progress.note("The published model was fitted on other features, and is set aside. Run `keyfold train`.")
        return draft.publish("features", job_file.job, tables, model, progress.seconds)


def build_features(job: Job, prepared: Prepared, draft: Draft, runner: Runner, progress: Progress) -> FeatureTables:
    inputs, blueprint = prepared.inputs, prepared.blueprint
    with progress.stage("Staging"):
        files = [as_parquet(file, inputs, prepared.staging) for file in inputs.files]
        pruning.remove_staged(prepared.staging.folder, but={file.parquet.name for file in files})

    with progress.stage("Planning"):
        rows, schemas = sum(file.rows for file in inputs.files), blueprint.schemas()
        split_rows = job.engine.split_rows or sizing.split_rows(rows, len(schemas["train"]), runner.slots)
        splits = cut(files, split_rows)
        buckets = job.engine.buckets or sizing.bucket_count(rows, split_rows, len(splits), runner.slots)
        exchanges = sizing.with_hot_keys(blueprint.exchanges(), blueprint.reader, splits, buckets)

    layer = Layer(draft.folder / "state")
    folders = {role: draft.folder / role for role in schemas}
    outcome = FeatureTrip(blueprint.reader, splits, buckets, exchanges, schemas, folders, layer).run(runner, progress)
    draft.check([*outcome.tables, *outcome.state])
    hot = {exchange.name: list(exchange.hot) for exchange in exchanges if exchange.hot}
    layer.save_facts(StateFacts(buckets=buckets, hot=hot, totals=outcome.totals), inputs.types)
    return FeatureTables(
        run=draft.run,
        definition=job.definition(),
        inputs=[InputRecord.of(file.source, file.role, file.rows) for file in inputs.files],
        rows={role: sum(split.rows for split in splits if split.role == role) for role in schemas},
        columns=blueprint.records(),
    )
