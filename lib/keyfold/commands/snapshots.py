"""Lists a job's inputs with its snapshots among them, which every command then takes for train and test files."""

from collections.abc import Collection

from keyfold.commands.published import list_inputs
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import Role, joins_of
from keyfold.engine.shuffle.job import Runner
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.progress import Progress
from keyfold.store.listing import Sources
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Draft, Store
from keyfold.store.snapshots import FOLDER, SnapshotIndex, files_of, remove_snapshots
from keyfold.version import __version__


def all_inputs(
    job_file: JobFile,
    manifest: Manifest | None,
    runner: Runner,
    progress: Progress,
    scratch: Location,
    staged: Location,
    roles: Collection[Role] | None = None,
    holds_output: bool = False,
) -> Sources:
    """As `list_inputs`. Snapshots that have to be made stay in the output if the command holds it."""
    job, kept = job_file.job, Store.of(job_file).staged / FOLDER
    if not job.data.snapshots:
        if holds_output:
            remove_snapshots(kept)
        return list_inputs(job_file, manifest, runner.spark, staged, roles)
    job_file.faults.raise_any()
    of_events = _roles_of_events(job)
    sources = list_inputs(job_file, manifest, runner.spark, staged, roles and {*roles, *of_events})
    job_file.faults.raise_any()
    events = [(role, file) for role, file in sources if role in of_events]
    files = [(role, file.path, file.name, file.size, file.modified_ns, file.version) for role, file in events]
    inputs = digest(__version__, job.definition(), job.reading(), job.data.snapshots.end, files)
    index = saved = SnapshotIndex.read(kept) if manifest or holds_output else SnapshotIndex()
    folder = kept if holds_output else scratch / FOLDER
    if saved.inputs != inputs:
        # The engine takes most of a second to import, which a refresh with nothing to do is spared.
        from keyfold.driver.snapshots import SnapshotMaker
        from keyfold.engine.datasets import Context

        catalog = Store.of(job_file).catalog(manifest.state) if manifest else None
        maker = SnapshotMaker(
            job_file, events, saved, catalog, Context(runner, progress, scratch).within(FOLDER), staged
        )
        index = maker.make(folder).model_copy(update={"inputs": inputs})
        if holds_output:
            index.write(kept)
    old = {snapshot.stem for snapshot in saved.snapshots}
    own = [file for each in index.snapshots for file in files_of(each, kept if each.stem in old else folder)]
    return [*own, *((role, file) for role, file in sources if roles is None or role in roles)]


def inputs_of_build(job_file: JobFile, draft: Draft, runner: Runner, progress: Progress) -> Sources:
    scratch, staged = draft.folder / "scratch", draft.store.staged
    return all_inputs(job_file, draft.before, runner, progress, scratch, staged, holds_output=True)


def _roles_of_events(job: Job) -> list[Role]:
    assert job.data.snapshots
    role = job.table_role(name := job.data.snapshots.table)
    return [str(role), *joins_of(f"{role}.", job.tables[name].join)]
