"""From a job and its files to a checked job, before a run is written and before Spark starts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from keyfold.commands.sources import find_sources
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.patterns import folded, is_pattern, matches
from keyfold.config.tables import Role, place_of
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.expressions import names_in
from keyfold.io.inputs import InputFile, Inputs, Types, look_at
from keyfold.io.parquet import Footer
from keyfold.io.reconcile import reconcile
from keyfold.io.staging import Staging
from keyfold.plan.plan import Plan, compile_plan
from keyfold.plan.times import written_zone
from keyfold.progress import Progress
from keyfold.store.held import Held, Sources
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Draft, Store
from keyfold.training.selection import check_model_section

_MOST_NOTES = 10


@dataclass(frozen=True)
class Prepared:
    staging: Staging
    inputs: Inputs
    plan: Plan


@contextmanager
def preparing(job_file: JobFile, runner: Runner, progress: Progress) -> Iterator[tuple[Prepared, Draft]]:
    """Holds the output for a full build."""
    store = Store.of(job_file)

    def look(before: Manifest | None, may_write: bool) -> Prepared:
        sources = find_sources(job_file, job_file.job.paths(), runner.spark, store.staged)
        sources = Held(before.state.files if before else []).without_copies(sources, progress)
        return prepare(job_file, sources, progress, may_write, runner if may_write else None)

    if job_file.faults.lines:  # Even the output may be wrong, so it is not touched. This finds the other faults.
        look(None, may_write=False)
    with store.writing() as draft:
        yield look(draft.before, may_write=True), draft


def prepare(
    job_file: JobFile, sources: Sources, progress: Progress, may_write: bool = False, runner: Runner | None = None
) -> Prepared:
    job, faults, is_needed = job_file.job, job_file.faults, needed_by(job_file.job)
    staging = Staging(Store.of(job_file).staged, job.data, may_write, converter(runner, progress))
    try:
        with progress.stage("Checking the inputs"):
            inputs = reconcile_tables(job, look_at(sources, staging))
    except InputError as error:
        raise faults.error(also=str(error)) from None
    for number, entry in zip(job_file.entry_numbers, job.features, strict=True):
        if getattr(entry, "smoothing", None) == "auto":
            faults.add(f"features[{number}].smoothing", '"auto" is gone, as it never beat the default. Remove it.')
    for role, path in job.paths().items():
        if not any(file.rows for file in inputs.files if file.role == role):
            faults.add(place_of(role), f"the table {path} is empty. Give one that has rows.")
    is_copied = any(file.overlay is None for role, file in sources if role == "train")
    if catalog.is_table(job.data.train) and is_copied and not job.data.id and not job.folds.column:
        faults.add("data.id", "a catalog table's rows have no order, so its folds need an id. Name one.")
    plan = compile_plan(job_file, inputs.types, inputs.why_text, written_zone(job, inputs))
    check_model_section(job, plan, faults)
    faults.raise_any()
    if may_write:
        staging.convert_all(inputs.bundles)
    for name, file, value in islice((stray for stray in inputs.strays() if is_needed(stray[0])), _MOST_NOTES):
        progress.note(
            f'"{name}" is text, because of "{value[:80]}" in {file}. If it should hold numbers or dates, '
            "mend such values or list them in `data.missing`."
        )
    return Prepared(staging, inputs, plan)


def converter(runner: Runner | None, progress: Progress) -> Callable[[Callable[[int], Any], int], list[Any]] | None:
    """What runs the conversion of large CSV files as tasks."""
    return None if runner is None else lambda task, count: runner.map(task, count, "Converting CSV", progress)


def reconcile_tables(
    job: Job,
    files: Sequence[InputFile],
    saved: Mapping[Role, Types] | None = None,
    conventions: Mapping[str, Any] | None = None,
) -> Inputs:
    """Tables that share their columns agree on the types. Any other table's `id` or `time` is its own affair."""
    types: dict[Role, Types] = {}
    settled = dict(conventions or {})

    def settle(group: Role, known: Mapping[Role, Types]) -> None:
        earlier = [columns for role, columns in known.items() if type_group(job, role) == group]
        inputs = reconcile(
            [file for file in files if type_group(job, file.role) == group],
            job.names(),
            job.data.labels,
            needed_by(job, group),
            {name: type_ for columns in reversed(earlier) for name, type_ in columns.items()},
            settled.get(group),
            job.zones(group),
        )
        types.update(inputs.types)
        settled[group] = inputs.conventions

    for group in (groups := dict.fromkeys(type_group(job, file.role) for file in files)):
        settle(group, saved or {})
    # A CSV file cannot say that its digits are text, but the table that it shares a key with can.
    shared = job.shared_keys() if saved is None else set()
    text = {name for columns in types.values() for name in shared & columns.keys() if columns[name] == pa.string()}
    for group in groups if text else ():
        members = [file for file in files if type_group(job, file.role) == group]
        found = {file.role: types[file.role] for file in members}
        as_text = {role: found[role] | dict.fromkeys(text & found[role].keys(), pa.string()) for role in found}
        if as_text != found and not any(isinstance(file.content, Footer) for file in members):
            settle(group, as_text)
    return Inputs(files, types, settled)


def type_group(job: Job, role: Role) -> Role:
    """A side table goes with the table that it is joined to, unless its columns are renamed."""
    if (join := job.joins().get(role)) is None:
        return table_of(role)
    return role if join.columns else role.rpartition(".join[")[0] or OWN_TABLE


def needed_by(job: Job, group: Role = OWN_TABLE) -> Callable[[str], bool]:
    """Whether the job publishes or mentions an input column."""
    named, tables = set(map(folded, job.names())), job.tables.values()
    expressions = job.expressions()
    if group != OWN_TABLE:
        named -= set() if any("*" in entry.names() for entry in job.features) else {"*"}  # That of `data.columns`.
        expressions = [sql for table in tables for sql in (*table.derive.values(), table.where) if sql]
    for sql in expressions if "*" not in named else ():
        with suppress(InputError):  # Reported later, with its place.
            named |= names_in(sql)
    patterns = list(filter(is_pattern, named))
    return lambda name: "*" in named or folded(name) in named or any(matches(pattern, name) for pattern in patterns)
