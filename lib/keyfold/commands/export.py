"""`keyfold export`: writes all that scoring needs to a folder of its own, and opens such a folder."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from keyfold.commands.loading import Edition, Loaded, Opened, opened
from keyfold.commands.serving import Served, serving
from keyfold.config.load import JobFile, JobText
from keyfold.driver.resident import indexed_roles, resident_columns, resident_tables
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import segment_folder
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import copy_index
from keyfold.engine.input.source import table_of
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.state.in_parquet import segment_at
from keyfold.engine.state.merging import merge
from keyfold.errors import InputError, KeyfoldError, listing
from keyfold.io import catalog
from keyfold.io.location import Location
from keyfold.io.sources import is_frame, would_find
from keyfold.plan.fingerprints import fingerprints
from keyfold.progress import Progress
from keyfold.registry import first_words
from keyfold.store.catalog import Catalog, SegmentEntry
from keyfold.store.exports import ExportFolder
from keyfold.store.manifest import CURRENT, AppendHistory, Manifest
from keyfold.store.runs import Store
from keyfold.training.predictor import Predictor


def export(job_file: JobFile, folder: Location, runner: Runner, progress: Progress, model: str | None = None) -> None:
    """The other tables are taken as they are now. An earlier export in the folder is replaced."""
    served = serving(job_file, model)
    _check_place(folder, job_file, served)
    with ExportFolder(folder).writing() as new:
        context = Context(runner, progress, new.folder / "scratch")
        with progress.stage("Opening the state"):
            found = opened(served, context)
        _write_state(found, new.folder, context)
        if found.model:
            Predictor.load(found.model)  # What could not be loaded here is not exported.
            for name in (name for name in found.model.files() if name != "importances.parquet"):
                (found.model / name).copy_to(new.folder / "model" / name)
        facts = {"job": served.job_file.job.model_dump(mode="json"), "history": AppendHistory()}
        manifest = served.manifest.model_copy(update=facts)
        (new.folder / "manifest.json").write(manifest.model_dump_json(indent=1).encode())
        new.publish(found.edition.model_dump())


def _check_place(folder: Location, job_file: JobFile, served: Served) -> None:
    if (output := Store.of(job_file).root).real().holds(folder.real()):
        raise InputError(f"{folder} lies within the job's output, {output}. Export to another folder.")
    paths = {*job_file.job.paths().values(), *served.job_file.job.paths().values()}
    for source in (
        Location.parse(path, job_file.folder) for path in paths if not (is_frame(path) or catalog.is_table(path))
    ):
        if source.real().holds(folder.real()) or would_find(source, folder / "export" / "state" / "rows.parquet"):
            raise InputError(f"{folder} lies within the input {source}. Export to another folder.")


def _write_state(found: Opened, root: Location, context: Context) -> None:
    """One segment for each table, with the operators of these features alone."""
    plan, folder, entries = found.plan, root / "state", []
    named, columns = fingerprints(plan), resident_columns(plan, found.settings)
    indexed = indexed_roles(plan, found.settings)
    for table, parts, operators in resident_tables(plan, found.state, found.settings):
        place = segment_folder(folder, table)
        merge(parts, found.state, operators, segment_at(place), context.runner, context.progress)
        chunks = [chunk for chunk in found.chunks if table_of(chunk.role) == table and chunk.role in indexed]
        chunks = copy_index(chunks, place, "rows-{:06}.parquet", with_kept=bool(chunks and columns[table].kept))
        entries.append(SegmentEntry(table, place, chunks, {named[operator.name]: place for operator in operators}))
    settings = found.settings.model_copy(update={"index_columns": columns})
    Catalog(settings, plan.reader.types, plan.learned, entries).write(root, folder)


def load(folder: Location, code: Mapping[str, Any], model: str | None = None, earlier: Loaded | None = None) -> Loaded:
    """`code` has the caller's `plugins` and `model` section. It returns `earlier` itself if nothing is new."""
    exports = ExportFolder(folder)
    while True:
        pointer = exports.parse(stored := exports.stored_pointer())
        try:
            edition = Edition.model_validate(pointer.edition)
            if earlier and earlier.edition == edition:
                return earlier
            return _opened(folder / pointer.current, edition, code, model).in_memory()
        except (OSError, KeyfoldError, ValidationError, pa.ArrowInvalid) as error:
            if exports.stored_pointer() != stored:  # A later export has removed this one while it was read.
                continue
            if lost := exports.missing_files(pointer):
                raise exports.damaged(f"it lacks {listing(lost, 3)}") from None
            if isinstance(error, ValidationError | pa.ArrowInvalid):
                raise exports.damaged(first_words(error)) from None
            raise


def _opened(folder: Location, edition: Edition, code: Mapping[str, Any], model: str | None) -> Opened:
    manifest, called = Manifest.model_validate_json((folder / "manifest.json").read()), f"the export {folder.parent}"
    if model not in (None, *((manifest.model.name or CURRENT, manifest.model.run) if manifest.model else ())):
        raise InputError(f'{called} does not hold the model "{model}". Leave out model=, or export that one.')
    saved = _saved_state(folder, manifest, code, called)
    chunks, settings = saved.catalog.chunks, saved.catalog.settings
    return Opened(edition, saved.plan, saved.state, chunks, settings, folder / "model" if manifest.model else None)


def _saved_state(folder: Location, manifest: Manifest, code: Mapping[str, Any], called: str) -> SavedState:
    """Only the caller's code is imported, and never what the stored job names."""
    text, stored = JobText(manifest.job | {"model": {}}, ".", called), Catalog.read(folder, folder / "state")
    try:
        job_file = text.load(trusted=code)
        job_file.faults.raise_any()
        saved = SavedState.of(job_file, stored)
    except InputError as error:
        if code.get("plugins") or not (plugins := manifest.job.get("plugins")):
            raise
        raise InputError(
            f"{error}\nIts job had the plug-ins {listing(plugins)}. An export holds no code, so pass them as plugins=."
        ) from None
    if '"plugins"' in manifest.features.differences_from(job_file.job):
        raise InputError(
            f"{called} was built with other plug-ins than these. Pass the code that it was built with, or run "
            "`keyfold refresh` and export again."
        )
    return saved
