"""What is published, for a command that builds on it."""

from collections import ChainMap
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from keyfold.commands.sources import Session, find_sources
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import Role
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.io.sources import is_frame
from keyfold.store.listing import Sources
from keyfold.store.manifest import FORMAT, FeatureTables, Manifest
from keyfold.store.runs import Store

if TYPE_CHECKING:
    from keyfold.driver.saved_state import SavedState
    from keyfold.plan.plan import Plan


def open_state(job_file: JobFile, manifest: Manifest, as_built: bool = False) -> "SavedState":
    """A run's state, or else the state that its tables were built from, before any append."""
    from keyfold.driver.saved_state import SavedState  # It brings in the engine.

    if (of := manifest.features if as_built else manifest.state).format < FORMAT:
        from keyfold.conversion.runs import converted

        return converted(job_file, Store.of(job_file), manifest, of.run, with_index=not as_built)
    return SavedState.of(job_file, Store.of(job_file).catalog(of))


def list_inputs(
    job_file: JobFile,
    manifest: Manifest | None,
    session: Session,
    staged: Location,
    roles: Collection[Role] | None = None,
) -> Sources:
    """The files of some roles, by default all. A frame that the call does not give is as the run holds it."""
    paths = {role: path for role, path in job_file.job.paths().items() if roles is None or role in roles}
    if manifest and any(is_frame(path) and path not in job_file.frames for path in paths.values()):
        were = Job.model_validate(manifest.job | {"model": {}}).paths()
        held: Any = {were[role]: parts for role, parts in Store.of(job_file).frames(manifest).items()}
        given = {path: job_file.frames[path] for path in paths.values() if path in job_file.frames}
        job_file = replace(job_file, frames=ChainMap(given, held))
    return find_sources(job_file, paths, session, staged)


def published_for(job_file: JobFile) -> Manifest:
    """The current run, if it has tables with the features that the job defines."""
    job_file.faults.raise_any()
    store = Store.of(job_file)
    manifest = with_tables_of(job_file.job, store, store.published())
    refuse_changed_job(job_file, manifest.features)
    return manifest


def with_tables_of(job: Job, store: Store, manifest: Manifest) -> Manifest:
    """A challenger's build does not take the place of the job's own, unless it is the same job on later rows."""
    own = store.past_challengers(manifest)
    is_as_recent = all(own.features.inputs.get(role, rows) == rows for role, rows in manifest.features.inputs.items())
    is_either = not manifest.features.differences_from(job)
    return own if not own.features.differences_from(job) and (is_as_recent or not is_either) else manifest


def refuse_changed_job(job_file: JobFile, tables: FeatureTables) -> None:
    if changed := tables.differences_from(job_file.job):
        raise InputError(
            f"{job_file.faults.file}: {' and '.join(changed)} changed since the features were published. "
            f"Run `keyfold refresh` to build them again{_or_as_built(tables, job_file.job)}."
        )


def refuse_other_reading(tables: FeatureTables, plan: "Plan") -> None:
    """For rows that are to join a state: old and new ones must be chosen alike."""
    if not tables.was_read_as(plan.job, has_every_time=plan.own_rows.timing is not None):
        raise InputError("`data.where` or `data.csv` changed since the state was built. Run `keyfold refresh`.")


def _or_as_built(tables: FeatureTables, job: Job) -> str:
    """The other remedy, where the job differs only in what a row may see."""
    built = {name: tables.definition["data"].get(name) for name in ("pooled", "label_every")}
    built = {name: value for name, value in built.items() if value is not None}
    if tables.differences_from(job.model_copy(update={"data": job.data.model_copy(update=built)})):
        return ""
    settings = (f"`data.{name}: {'0' if value == '0s' else str(value).lower()}`" for name, value in built.items())
    return f", or keep the published ones with {' and '.join(settings)}"
