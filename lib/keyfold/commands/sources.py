"""Finds a job's input files. It opens no data file, so that a refresh with nothing to do is quick."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from keyfold.commands.label_files import refuse_labels_elsewhere
from keyfold.config.job import Role
from keyfold.config.load import JobFile
from keyfold.config.tables import place_of
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.lakes.roots import TableRoot
from keyfold.io.location import Location
from keyfold.io.sources import ReadTable, SourceFile, find_files, is_frame
from keyfold.store.listing import Sources
from keyfold.store.runs import Store

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Session = Callable[[], "SparkSession"]


def find_sources(job_file: JobFile, paths: Mapping[Role, str], session: Session, staged: Location) -> Sources:
    """The files of each table in `paths`. A catalog table that cannot be read in place is copied to `staged`."""
    sources: list[tuple[Role, SourceFile]] = []
    read = functools.cache(TableRoot.read)  # A table that the job names twice is read at one snapshot.
    for role, path in paths.items():
        if catalog.is_table(path) and job_file.faults.lines:
            continue  # Spark is not started for a faulty job.
        try:
            sources += [(role, file) for file in files_at(job_file, path, session, staged, read)]
        except InputError as error:
            job_file.faults.add(place_of(role), str(error))
    seen: dict[object, tuple[Role, SourceFile]] = {}
    for role, file in sources:
        # One path may serve as several tables, but no file may be both train and test.
        first_role, first = seen.setdefault((role in ("train", "test") or role, _identity(file)), (role, file))
        if first_role != role:
            job_file.faults.add(place_of(role), f"{file} is given as both {first_role} and {role}. Give each its own.")
        elif first is not file:
            job_file.faults.add(place_of(role), f"{file} and {first} are the same file. Remove one.")
    refuse_labels_elsewhere(job_file, sources, _identity)
    if {role for role, _ in sources} != paths.keys():
        raise job_file.faults.error()
    return sources


def files_at(
    job_file: JobFile, path: str, session: Session, staged: Location, read: ReadTable = TableRoot.read
) -> list[SourceFile]:
    if is_frame(path):
        if path not in job_file.frames:
            raise InputError(f"no frame was given for {path}. Pass one from Python, or give the path of a file.")
        return list(job_file.frames[path])
    if catalog.is_table(path):
        return catalog.table_files(session(), path, staged, read)
    return find_files(Location.parse(path, job_file.folder), Store.of(job_file).own_folders, read)


def _identity(file: SourceFile) -> object:
    """The same through any link."""
    return (file.status.st_dev, file.status.st_ino) if file.status and not file.is_frame else file.path
