"""`keyfold check`: validates a job against its inputs and lists what it would make. It writes nothing."""

from typing import Any, NoReturn

from keyfold.commands.prepare import prepare
from keyfold.commands.preview import preview
from keyfold.commands.snapshots import all_inputs
from keyfold.config.load import JobFile
from keyfold.errors import InputError, KeyfoldError
from keyfold.io.location import Location
from keyfold.io.memory import temporary_folder
from keyfold.io.sources import is_frame
from keyfold.progress import Progress
from keyfold.runners.in_process import InProcessRunner
from keyfold.store.listing import compare
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store
from keyfold.training.selection import select_inputs


def check(job_file: JobFile, progress: Progress) -> dict[str, Any]:
    is_in_memory = all(map(is_frame, job_file.job.paths().values()))
    with temporary_folder(is_in_memory) as scratch:  # For snapshots that the output lacks.
        return _check(job_file, progress, scratch)


def _check(job_file: JobFile, progress: Progress, scratch: Location) -> dict[str, Any]:
    job = job_file.job
    store = Store.of(job_file)
    has_frames = any(map(is_frame, job.paths().values()))
    published = _published(store, progress) if has_frames or not job_file.faults.lines else None
    sources = all_inputs(job_file, published, _WithoutSpark(), progress, scratch, scratch / "staged")
    prepared = prepare(job_file, compare([], sources), progress)
    model_inputs = set(select_inputs(job, prepared.plan).names if job.data.has_target else ())
    files = {role: [file.rows for file in prepared.inputs.files if file.role == role] for role in prepared.roles}
    described = {name: {"description": text} for name, text in prepared.plan.descriptions.items()}
    return {
        "tables": {role: {"files": len(rows), "rows": sum(rows)} for role, rows in files.items()},
        "columns": [
            column.model_dump() | {"model_input": column.name in model_inputs} | described.get(column.name, {})
            for column in prepared.plan.records()["train"]
        ],
        "published": preview(prepared, sources, published) if published else None,
    }


def _published(store: Store, progress: Progress) -> Manifest | None:
    """Whoever checks a job need not be able to read its output."""
    try:
        return store.current()
    except (KeyfoldError, OSError) as error:
        progress.note(f"The job is not compared with what is published: {error}")
        return None


class _WithoutSpark(InProcessRunner):
    def spark(self) -> NoReturn:
        raise InputError(
            "check starts no Spark, so it cannot read a catalog table. Give a file of its rows with --set, or run "
            "`features` on Spark, which makes the same checks first."
        )
