"""From a job and its files to a checked job, before a run is written and before Spark starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

from keyfold.commands.published import list_inputs
from keyfold.commands.snapshots import inputs_of_build
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role, place_of
from keyfold.driver.reading import ChunkReader, converter, look_at_chunks, main_files, needed_by
from keyfold.engine import sizing
from keyfold.engine.datasets import Context
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.inputs import Inputs
from keyfold.io.splits import as_parquet
from keyfold.io.staging import Staging
from keyfold.plan.plan import Plan, compile_plan
from keyfold.plan.target import check_label_settings
from keyfold.plan.times import written_zone
from keyfold.progress import Progress
from keyfold.store.catalog import Chunk
from keyfold.store.listing import Listing, compare
from keyfold.store.runs import Draft, Store
from keyfold.training.selection import check_model_section

_MOST_NOTES = 10


@dataclass(frozen=True)
class Prepared:
    listing: Listing  # Beside the state that the build is to replace.
    chunks: list[Chunk]  # The listing's, as if none had been read before.
    staging: Staging
    inputs: Inputs
    plan: Plan

    @property
    def roles(self) -> list[Role]:
        """Those of snapshots too."""
        own = [role for role in OWN_ROLES if role in self.inputs.types]
        return [*dict.fromkeys([*own, *self.plan.job.paths()])]

    def reader(self, context: Context) -> ChunkReader:
        files = [as_parquet(file, self.inputs, self.staging) for file in self.inputs.files]
        rows, schema = sum(file.rows for file in main_files(files, self.plan.reader)), self.plan.expected_schema()
        split_rows = self.plan.job.engine.split_rows or sizing.split_rows(rows, schema, context.runner.slots)
        return ChunkReader(self.plan, self.inputs, self.staging, context, split_rows)


@contextmanager
def preparing(job_file: JobFile, runner: Runner, progress: Progress) -> Iterator[tuple[Prepared, Draft]]:
    """Holds the output for a full build."""
    store = Store.of(job_file)
    if job_file.job.data.snapshots:
        job_file.faults.raise_any()  # The other faults would show only once the rows are made.
    if job_file.faults.lines:  # Even the output may be wrong, so it is not touched. This finds the other faults.
        prepare(job_file, compare([], list_inputs(job_file, None, runner.spark, store.staged)), progress)
    with store.writing() as draft:
        sources = inputs_of_build(job_file, draft, runner, progress)
        listing = compare(store.catalog(draft.before.state).chunks if draft.before else [], sources, progress)
        yield prepare(job_file, listing, progress, runner), draft


def prepare(job_file: JobFile, listing: Listing, progress: Progress, runner: Runner | None = None) -> Prepared:
    """Without a runner it writes nothing."""
    job, faults, is_needed, staged = job_file.job, job_file.faults, needed_by(job_file.job), Store.of(job_file).staged
    staging = Staging(staged, job.data, bool(runner), converter(Context(runner, progress, staged)) if runner else None)
    chunks = [replace(Chunk.of(chunk.role, chunk.source), digest=chunk.digest) for chunk in listing.chunks]
    try:
        with progress.stage("Checking the inputs"):
            inputs = look_at_chunks(job, chunks, staging)
    except InputError as error:
        raise faults.error(also=str(error)) from None
    for number, entry in zip(job_file.entry_numbers, job.features, strict=True):
        if getattr(entry, "smoothing", None) == "auto":
            faults.add(f"features[{number}].smoothing", '"auto" is gone, as it never beat the default. Remove it.')
    for role, path in job.paths().items():
        if not any(chunk.rows for chunk in chunks if chunk.role == role):
            first = next(chunk for chunk in chunks if chunk.role == role)
            faults.add(
                place_of(role), f"{first if first.is_frame else f'the table {path}'} is empty. Give one that has rows."
            )
    is_copied = any(chunk.source.overlay is None for chunk in chunks if chunk.role == "train")
    deals_folds = job.data.has_target and not job.folds.column
    if catalog.is_table(job.data.train or "") and is_copied and deals_folds and not job.data.id:
        faults.add("data.id", "a catalog table's rows have no order, so its folds need an id. Name one.")
    plan = compile_plan(job_file, inputs.types, inputs.why_text, written_zone(job, inputs))
    check_label_settings(job.data, faults)
    check_model_section(job, plan, faults)
    faults.raise_any()
    if runner:
        staging.convert_all(inputs.bundles)
    for name, file, value in islice((stray for stray in inputs.strays() if is_needed(stray[0])), _MOST_NOTES):
        progress.note(
            f'"{name}" is text, because of "{value[:80]}" in {file}. If it should hold numbers or dates, '
            "mend such values or list them in `data.missing`."
        )
    return Prepared(listing, chunks, staging, inputs, plan)
