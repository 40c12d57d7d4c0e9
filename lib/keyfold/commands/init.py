"""`keyfold init`: writes a job file from the data."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from keyfold.commands.prepare import Prepared, prepare
from keyfold.commands.snapshots import all_inputs
from keyfold.commands.sources import find_sources
from keyfold.config import document
from keyfold.config.job import Job
from keyfold.config.load import JobFile, load_job
from keyfold.config.overrides import overridden
from keyfold.config.snapshots import Snapshots
from keyfold.config.tables import OWN_ROLES
from keyfold.driver.changes import count_each_once
from keyfold.driver.indexing import index_columns
from keyfold.driver.stages import Pass
from keyfold.engine.datasets import Context
from keyfold.engine.state.state import State
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.inputs import Inputs, folded
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder, temporary_folder
from keyfold.io.sources import SourceFile
from keyfold.io.types import is_time
from keyfold.plan.plan import Plan, compile_plan
from keyfold.progress import SILENT, Progress
from keyfold.runners.in_process import InProcessRunner
from keyfold.search import advice
from keyfold.search.budget import USUAL_SECONDS, Budget
from keyfold.search.proposal import Proposal
from keyfold.search.sample import SearchSample, most_rows, take_sample
from keyfold.search.steps import search
from keyfold.search.tables.reading import with_tables
from keyfold.search.wording import job_text
from keyfold.store.listing import Listing, compare
from keyfold.store.runs import Store
from keyfold.training.selection import check_model_section

_SPARE_FOLD_NAME = "keyfold_fold"


@dataclass(frozen=True)
class Initialised:
    text: str  # The job file.
    path: str
    proposal: Proposal
    features: int
    rows: int  # Of the training table.
    sampled_rows: int
    sampled_by: str | None


def init(
    train: str | None,
    target: str | None,
    out: str,
    progress: Progress,
    *,
    test: str | None = None,
    id: str | None = None,
    time: str | None = None,
    tables: Mapping[str, str] | None = None,
    overrides: Sequence[str] = (),
    seconds: float | None = None,
    force: bool = False,
) -> Initialised:
    """The tables' paths are relative to the working folder. Each of `overrides` is written into the job as it is."""
    path = Location.parse(out)
    check_destination(path, force)
    data = {"train": train and relative(train, path), "test": test and relative(test, path), "id": id, "target": target}
    given: dict[str, Any] = {
        "data": {name: value for name, value in (data | {"time": time}).items() if value is not None}
    }
    if tables:
        given["tables"] = {name: {"path": relative(table, path)} for name, table in tables.items()}
    given["output"] = f"out/{Path(path.name).stem}"
    for override in overrides:
        given = overridden(given, override)
    try:
        result = propose_job(given, path, seconds, progress)
    except InputError as error:
        setting = re.search(
            r"(?<!, )\b(data\.(?!target|id\b)[a-z_.]*[a-z]|tables\.[\w-]+\.time_(unit|zone))", str(error)
        )
        if setting and "--set" not in str(error):
            raise InputError(f"{error}\nTo give init a setting, add --set {setting[0]}=VALUE.") from None
        raise
    check_destination(path, force)
    path.write(result.text.encode())
    return replace(result, path=out)


def propose_job(
    given: Mapping[str, Any],
    path: Location,
    seconds: float | None,
    progress: Progress,
    frames: Mapping[str, Sequence[SourceFile]] | None = None,
) -> Initialised:
    """Completes the `given` sections of a job whose file is to be at `path`. It writes nothing there."""
    given, budget = (
        {name: value for name, value in given.items() if value is not None},
        Budget(seconds or USUAL_SECONDS),
    )
    data = given.get("data")
    if isinstance(data, dict) and not (data.get("snapshots") or (data.get("train") and data.get("target"))):
        raise InputError("init needs labelled rows. Give TRAIN and --target, or make them with --set data.snapshots.")
    given = _with_time_of_events(given, path, frames or {})
    # Whether a column is named "fold" is not known yet.
    job_file = _loaded(_timeless_as_static(given), path, [f"folds.name={_SPARE_FOLD_NAME}"])
    prepared, sample = _read(replace(job_file, frames=frames or {}), progress)
    proposal = search(job_file, sample, given, budget, progress)
    taken = [*prepared.plan.known_names, *proposal.roles]
    if "fold" in map(folded, taken) and not job_file.job.folds.column:
        proposal.settings["folds", "name"] = _SPARE_FOLD_NAME, 'a column is named "fold"'
    draft = _loaded(document.parse(job_text(given, proposal, taken), path.name), path)
    plan = _checked(draft, job_file.job, prepared.inputs)
    proposal.assumption = advice.assumption(proposal, plan)
    text, features = job_text(given, proposal, taken), len(plan.features)
    return Initialised(text, str(path), proposal, features, sample.all_train_rows, sample.train_rows, sample.entity)


def check_destination(path: Location, force: bool) -> None:
    if not path.is_local or Path(path.path).suffix.lower() not in (".yaml", ".yml") or os.path.isdir(path.path):
        raise InputError(f"--out {path}: a job file is a local file that ends in .yaml. Name one, such as job.yaml.")
    if path.exists() and not force:
        raise InputError(f"{path} exists already. Choose another name, or add --force to replace it.")


def relative(table: str, job: Location) -> str:
    """A table's path from the job file's folder, unless the two have nothing in common."""
    if catalog.is_table(table):
        raise InputError(f"{table}: init reads files. Export some of the table, and name it in the job afterwards.")
    place = Location.parse(table)
    if not place.is_local:
        return table
    if os.path.commonpath([place.path, job.path]) == "/":
        return place.path
    path = os.path.relpath(place.path, job.parent.path)
    return f"./{path}" if path.startswith("~") or catalog.is_table(path) else path


def _with_time_of_events(
    given: dict[str, Any], path: Location, frames: Mapping[str, Sequence[SourceFile]]
) -> dict[str, Any]:
    """The search finds a table's time beside the job's rows, which snapshots cannot make without it."""
    try:
        events = given["tables"][name := Snapshots.model_validate(given["data"]["snapshots"]).table]
        if events.get("time"):
            return given
        data = {"train": events["path"], "csv": given["data"].get("csv", {})}
    except (ValidationError, KeyError, TypeError, AttributeError):
        return given  # Any fault is named when the job is loaded.
    job_file = replace(_loaded({"data": data, "output": given.get("output")}, path), frames=frames)
    sources = find_sources(job_file, {f"tables.{name}": events["path"]}, InProcessRunner().spark, MemoryFolder.new())
    types = prepare(job_file, compare([], [("train", file) for _, file in sources]), SILENT).inputs.types["train"]
    if len(times := [column for column, type_ in types.items() if is_time(type_)]) != 1:
        raise InputError(f'init cannot tell the time of the table "{name}". Add --set tables.{name}.time=COL.')
    return given | {"tables": given["tables"] | {name: events | {"time": times[0]}}}


def _timeless_as_static(given: dict[str, Any]) -> dict[str, Any]:
    """A table whose time is still to be found would be refused for having none, and for its delay."""
    if not isinstance(tables := given.get("tables"), dict):
        return given
    timeless = {name: table for name, table in tables.items() if isinstance(table, dict) and not table.get("time")}
    for_now = {name: table | {"delay": None, "static": True} for name, table in timeless.items() if table.get("path")}
    return given | {"tables": tables | for_now}


def _loaded(settings: dict[str, Any], path: Location, overrides: Sequence[str] = ()) -> JobFile:
    job_file = load_job(settings, overrides)
    return replace(job_file, folder=path.parent.path, faults=replace(job_file.faults, file=path.name))


def _read(job_file: JobFile, progress: Progress) -> tuple[Prepared, SearchSample]:
    """Reads the inputs as a run would, but leaves nothing in the job's output."""
    runner = InProcessRunner()
    sources = find_sources(job_file, job_file.job.paths(), runner.spark, Store.of(job_file).staged)
    is_in_memory = all(file.table is not None for _, file in sources)
    with temporary_folder(is_in_memory) as folder:
        if job_file.job.data.snapshots:
            sources = all_inputs(job_file, None, runner, progress, folder, folder / "staged")
        prepared = prepare(replace(job_file, output=folder), compare([], sources, progress), progress)
        reader, chunks = prepared.reader(Context(runner, progress, folder)), prepared.chunks
        names = {
            role: [field.name for field, origin in columns if origin in ("input", "kept", "derived")]
            for role, columns in reader.plan.columns.items()
        }
        reader = replace(reader, split_rows=most_rows(len(names["train"])))
        with_ids = {table: columns for table, columns in index_columns(reader.plan).items() if columns.id}
        count_each_once(reader, Listing(chunks, chunks, [], {}), with_ids)
        plan, data, _ = Pass(reader.plan, State(), {}, is_build=True).labelled(reader.dataset(chunks, "sample"))
        sample = take_sample(data.reader, data.own, names, progress)
        called = Path(plan.job.data.train or "snapshots").name.partition(".")[0]
        sample = replace(sample, name=called, learned=prepared.plan.learned)
        return prepared, with_tables(sample, plan, data, progress) if plan.job.tables else sample


def _checked(job_file: JobFile, given: Job, inputs: Inputs) -> Plan:
    """Checks the job as a run will. It reads the files that were `given`, some of them in other roles."""
    types = {path: inputs.types[role] for role, path in given.paths().items()}
    own = {role: inputs.types[role] for role in OWN_ROLES if role in inputs.types}
    by_role = own | {role: types[path] for role, path in job_file.job.paths().items()}
    plan = compile_plan(job_file, by_role, inputs.why_text)
    check_model_section(job_file.job, plan, job_file.faults)
    job_file.faults.raise_any()
    return plan
