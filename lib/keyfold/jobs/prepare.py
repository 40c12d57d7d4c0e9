"""From a job file to a checked job with its inputs, before anything is written and before Spark starts."""

import os
from dataclasses import dataclass

from keyfold.config.job import Role
from keyfold.config.load import JobFile
from keyfold.errors import InputError
from keyfold.features.blueprint import Blueprint, draw_up
from keyfold.io.inputs import Inputs, look_at, reconcile
from keyfold.io.location import Location
from keyfold.io.sources import SourceFile, find_files
from keyfold.io.staging import Staging
from keyfold.io.store import Store
from keyfold.progress import Progress
from keyfold.training.selection import check_model_section

Sources = list[tuple[Role, SourceFile]]


@dataclass(frozen=True)
class Prepared:
    staging: Staging
    inputs: Inputs
    blueprint: Blueprint


def find_sources(job_file: JobFile) -> Sources:
    sources: Sources = []
    for role, path in job_file.job.data.paths().items():
        try:
            files = find_files(Location.parse(path, job_file.folder), own=Store.of(job_file).own_folders)
            sources += [(role, file) for file in files]
        except InputError as error:
            job_file.faults.add(f"data.{role}", str(error))
    seen: dict[object, tuple[Role, SourceFile]] = {}
    for role, file in sources:
        first_role, first = seen.setdefault(_identity(file), (role, file))
        if first_role != role:
            job_file.faults.add("data.test", f"{file} is given as both train and test. Its rows would count twice.")
        elif first is not file:
            job_file.faults.add(f"data.{role}", f"{file} and {first} are the same file. Remove one.")
    if {role for role, _ in sources} != job_file.job.data.paths().keys():
        raise job_file.faults.error()
    return sources


def _identity(file: SourceFile) -> object:
    """The same through any link."""
    if not file.location.is_local:
        return file.location
    status = os.stat(file.location.path)
    return status.st_dev, status.st_ino


def prepare(job_file: JobFile, sources: Sources, progress: Progress) -> Prepared:
    job, faults = job_file.job, job_file.faults
    staging = Staging(Store.of(job_file).staged, job.data)
    try:
        with progress.stage("Checking the inputs"):
            inputs = reconcile(look_at(sources, staging), job.names(), job.data.target)
    except InputError as error:
        raise faults.error(also=str(error)) from None
    for role, path in job.data.paths().items():
        if not any(file.rows for file in inputs.files if file.role == role):
            faults.add(f"data.{role}", f"the table {path} is empty. Give one that has rows.")
    blueprint = draw_up(job_file, inputs.types, inputs.why_text)
    check_model_section(job, blueprint, faults)
    faults.raise_any()
    return Prepared(staging, inputs, blueprint)
