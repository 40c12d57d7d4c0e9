"""`keyfold append`: scores the files that have newly appeared, then adds them to the saved state, once."""

import re
from dataclasses import replace
from functools import partial

import pyarrow as pa

from keyfold.config.load import JobFile
from keyfold.engine.runners import Runner
from keyfold.engine.state import Layer, layers_to_keep
from keyfold.engine.trip import Memory
from keyfold.errors import InputError, listing
from keyfold.io import catalog
from keyfold.io.digest import digest
from keyfold.io.held import Held, Sources
from keyfold.io.location import Location
from keyfold.io.manifest import InputRecord, Manifest
from keyfold.io.splits import Split
from keyfold.io.store import Store
from keyfold.jobs.batch import Batch, Scored, workspace
from keyfold.jobs.published import published_for
from keyfold.jobs.sources import find_sources
from keyfold.progress import Progress, Stopwatch


def append(job_file: JobFile, out: str, runner: Runner, progress: Progress) -> Scored | None:
    """None if nothing is new. The state is committed last, so a run that dies is simply done again."""
    job, folder, progress = job_file.job, Location.parse(out), Stopwatch(progress)
    published_for(job_file)
    if any(map(catalog.is_table, filter(None, [job.data.train, job.data.test]))):
        raise InputError("append needs files, and a catalog table has none to tell apart. Use `keyfold refresh`.")
    with Store.of(job_file).writing() as draft, workspace(job_file, folder, []) as work:
        before = published_for(job_file)  # Read again, now that no other run can replace it.
        sources = find_sources(job_file, job.data.paths(), runner.spark, work / "staged")
        sides = [(role, file) for role, file in sources if role in job.data.joins()]
        if not (
            new := _new_files(job_file, before, [source for source in sources if source[0] not in job.data.joins()])
        ):
            return None
        with progress.stage("Checking the new files"):
            batch = Batch.prepare(job_file, before, [*new, *sides], work)
        arrived = [file for file in batch.inputs.files if file.role not in job.data.joins()]
        records = [*before.appended, *(InputRecord.of(file.source, file.role, file.rows) for file in arrived)]
        if not any(file.rows for file in arrived):
            draft.publish("append", job, progress.seconds, appended=records)
            return None

        kept, layer = layers_to_keep(batch.layers), Layer(draft.folder / "state")
        memory = Memory(recalled=batch.layers, saved_to=layer, folded_in=batch.layers[kept:])
        batch = _without_dummy_labels(job_file, batch)
        scored = batch.run(memory, _schema(batch), partial(_file_name, before), folder, runner, progress)
        draft.publish("append", job, progress.seconds, state=[*before.state[:kept], draft.run], appended=records)
        return scored


def _new_files(job_file: JobFile, before: Manifest, sources: Sources) -> Sources:
    job_file.faults.raise_any()
    held = [record for record in [*before.features.inputs, *before.appended] if record.role in ("train", "test")]
    changes = Held(held).compare(sources)
    remedy = "Run `keyfold refresh` to build it again."
    for what, paths in ("changed", changes.changed), ("went missing", changes.removed):
        if paths:
            raise InputError(
                f"{listing(paths, 3)} {what} after joining the state, which can only be added to. {remedy}"
            )
    if not before.features.was_read_as(job_file.job):
        raise InputError(f"`data.where` or `data.csv` changed since the state was built. {remedy}")
    return changes.new


def _without_dummy_labels(job_file: JobFile, batch: Batch) -> Batch:
    """Train and test rows share one folder, and so one schema. What test files hold for a label is left out."""
    labels = job_file.job.data.labels
    types = {
        role: {name: type_ for name, type_ in own.items() if role != "test" or name not in labels}
        for role, own in batch.inputs.types.items()
    }
    return replace(batch, inputs=replace(batch.inputs, types=types))


def _schema(batch: Batch) -> pa.Schema:
    """The same from day to day, whatever the day's files add or lack."""
    inputs = [field for field, origin in batch.blueprint.columns["train"] if origin in ("input", "kept")]
    return pa.schema([*inputs, *batch.made_fields()])


def _file_name(before: Manifest, split: Split) -> str:
    """Follows from the input file alone, so that a repeated run replaces its own files and adds none."""
    piece = split.pieces[0]
    readable = re.sub(r"[^A-Za-z0-9]+", "-", piece.source.name.rsplit(".", 1)[0]).strip("-")[-80:] or "rows"
    return f"{readable}-{digest(before.features.run, split.role, piece.source.name)[:12]}-{piece.first_row:012}.parquet"
