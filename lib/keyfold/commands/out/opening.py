"""`--out`, which is a folder or a table. Every command that writes rows writes them through this."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from keyfold.commands.out.base import Out
from keyfold.commands.out.folder import BACKFILLED, out_folder
from keyfold.commands.out.table import OutTable
from keyfold.config.load import JobFile
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.digest import digest
from keyfold.io.lakes import roots
from keyfold.io.lakes.snapshot import needing
from keyfold.io.lakes.writing import OWN_FOLDER, Table, unwritable
from keyfold.io.listing import is_data
from keyfold.io.location import Location
from keyfold.io.sources import is_frame, would_find
from keyfold.progress import Progress
from keyfold.store import lock
from keyfold.store.runs import Store

__all__ = ["BACKFILLED", "Destination", "Out", "WithCopy", "holds_just_its_batch", "open_out"]

_CATALOG_TABLES = "_tables"  # In the job's output. Spark may have rights to a table's folder that keyfold lacks.
_USAGE = {"delta": "delta://PATH", "iceberg": "iceberg://CATALOG/namespace.table", "table": "table:NAME"}
_MISSPELLED = re.compile(r"(?!delta://|iceberg://|table:)((?i:delta|iceberg|table)):")  # `Path` drops a slash, for one.


@dataclass(frozen=True)
class WithCopy:
    """For a caller who wants the rows back, from a place where they do not stay as they were written."""

    out: str
    copy: Location


Destination = Location | str | WithCopy  # A text is as the user typed it.


def holds_just_its_batch(out: str) -> bool:
    """Whether `out` is a folder in which all of a batch's rows stay."""
    return not (catalog.is_table(out) or _lake_at(out) or "=" in Location.parse(out).name)


@contextmanager
def open_out(
    job_file: JobFile, out: Destination, runner: Runner, progress: Progress, inputs: Sequence[str] = ()
) -> Iterator[Out]:
    """Holds `out`. `inputs` are those that the batch has besides the job's."""
    copy, out = (out.copy, out.out) if isinstance(out, WithCopy) else (None, out)
    sources = [(path, job_file.folder) for path in job_file.job.paths().values()] + [(path, ".") for path in inputs]
    paths = [Location.parse(*source) for source in sources if not (catalog.is_table(source[0]) or is_frame(source[0]))]
    with ExitStack() as held:
        if table := _table_at(out, runner):
            held.enter_context(closing(table))
            names = [path for path, _ in sources if catalog.is_table(path)]
            _check_table(job_file, table, str(out), paths, names, runner)
            opened: Out = held.enter_context(_out_table(job_file, table, str(out), runner, progress))
        else:
            folder = Location.parse(out) if isinstance(out, str) else out
            _check_folder(job_file, folder, paths)
            opened = held.enter_context(out_folder(folder, runner, progress))
        opened.copy = copy
        yield opened


def _lake_at(out: Location | str) -> roots.TableRoot | None:
    if isinstance(out, str) and (meant := _MISSPELLED.match(out)):
        usage = _USAGE[meant[1].lower()]
        raise InputError(
            f"--out {out} names no table. Write {usage}, as text and in lower case, or ./{out} for a folder."
        )
    if isinstance(out, str) and out.startswith(roots.DELTA_SCHEME):
        if not (path := out.removeprefix(roots.DELTA_SCHEME)):
            raise InputError(f"{out} names no folder. Write delta://PATH.")
        named = roots.TableRoot(Location.parse(path).real(), "Delta")
        if (around := roots.table_around(named.location)) not in (None, named):
            raise InputError(f"--out {out} lies in {around}. Choose another folder.")
        return named
    place = Location.parse(out) if isinstance(out, str) else out
    if place.root.startswith(roots.CATALOG_SCHEME):
        return roots.TableRoot(place, "Iceberg")
    if (around := None if place.is_memory else roots.table_around(place)) and around.location != place.real():
        raise InputError(f"--out {out} lies in {around}, which would not list the rows. Name that table's folder.")
    return around


def _table_at(out: Location | str, runner: Runner) -> Table | None:
    if isinstance(out, str) and catalog.is_table(out):
        from keyfold.io.catalog_writer import CatalogOut

        try:
            spark = runner.spark()
        except InputError:
            remedy = "Use ./spark-submit.sh, --master or spark=, or name the table's folder."
            raise InputError(f"--out {out} is a catalog table, which only Spark can write. {remedy}") from None
        return CatalogOut(spark, out.removeprefix(catalog.PREFIX).strip())
    if not (root := _lake_at(out)):
        return None
    if root.format == "Delta":
        with needing("delta", root):
            from keyfold.io.lakes.delta_writer import DeltaOut
        return DeltaOut(root.location)
    if root.format != "Iceberg":
        raise unwritable(root, "is of a format that keyfold does not write", "Name a folder, or a table of another.")
    with needing("iceberg", root):
        from keyfold.io.lakes.iceberg_writer import IcebergOut
    return IcebergOut(root.location)


@contextmanager
def _out_table(job_file: JobFile, table: Table, out: str, runner: Runner, progress: Progress) -> Iterator[OutTable]:
    if catalog.is_table(out) or not table.location:
        folder = Store.of(job_file).root / _CATALOG_TABLES / digest(out.casefold().replace("`", ""))
    else:
        folder = table.location / OWN_FOLDER
    is_new = not folder.parent.exists()
    called = out if catalog.is_table(out) or out.startswith(roots.CATALOG_SCHEME) else str(table.location)
    try:
        with lock.hold(folder) as confirm_held:
            opened = OutTable(table, called, folder, confirm_held, runner, progress)
            opened.recover()
            if out.startswith(roots.DELTA_SCHEME):
                _check_has_no_other_files(table)
            try:
                yield opened
            finally:
                opened.clean_up()
    finally:
        folder.delete_if_empty()
        if is_new:
            folder.parent.delete_if_empty()


def _check_has_no_other_files(table: Table) -> None:
    if table.location and not table.schema and any(is_data(name, ()) for name in table.location.files()):
        raise InputError(
            f"{table.location} has files and is no Delta table, so a vacuum would delete them. Choose an empty folder."
        )


def _check_folder(job_file: JobFile, folder: Location, inputs: Sequence[Location]) -> None:
    if any(reserved.real().holds(folder.real()) for reserved in Store.of(job_file).own_folders):
        raise InputError(f"--out {folder} lies among the job's published runs. Choose another folder.")
    if clash := next((source for source in inputs if would_find(source, folder / "scored-0.parquet")), None):
        raise InputError(
            f"--out {folder} lies within the input {clash}, and would be read as input. Choose another folder."
        )
    if folder.info().is_file:
        raise InputError(f"--out {folder} is a file. Name a folder.")


def _check_table(
    job_file: JobFile, table: Table, out: str, paths: Sequence[Location], names: Sequence[str], runner: Runner
) -> None:
    def folder_of(source: Location | str) -> Location | None:
        if isinstance(source, str):
            from keyfold.io.catalog_writer import location_of

            return location_of(runner.spark(), source.removeprefix(catalog.PREFIX).strip())
        return (
            roots.TableRoot(source, "Iceberg").read().root if source.root.startswith(roots.CATALOG_SCHEME) else source
        )

    if not table.location:
        return
    sources: list[Location | str] = [*paths, *names]
    for source in sources if table.schema else ():
        if (folder := folder_of(source)) and table.location.real().holds(folder.real()):
            raise InputError(f"--out {out} is the input {source}. Choose another table.")
    _check_folder(job_file, table.location, paths)
