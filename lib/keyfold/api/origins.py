"""Where a scorer's run comes from, so that it can be asked for a later one."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from keyfold.api.arguments import as_sections, is_path
from keyfold.api.call import Call
from keyfold.api.commands import JobLike, _call, _model_of
from keyfold.api.result import Result
from keyfold.commands import export, loading
from keyfold.commands.loading import Loaded
from keyfold.config.load import JobText
from keyfold.config.tables import OWN_ROLES
from keyfold.engine.datasets import Context
from keyfold.errors import InputError, listing
from keyfold.io import catalog
from keyfold.io.location import Location

_OF_CODE = ("plugins", "model")


@dataclass(frozen=True)
class Exported:
    folder: Location
    code: Mapping[str, Any]
    model: str | None

    def load(self, earlier: Loaded | None = None) -> Loaded:
        return export.load(self.folder, self.code, self.model, earlier)

    def for_a_copy(self) -> "Exported":
        return self


@dataclass(frozen=True)
class Published:
    job: str | Call  # A job file is read anew each time.
    settings: Mapping[str, Any]
    model: str | None
    spark: Any
    is_local: bool  # Whether it needs frames or an output that only this process has.

    def load(self, earlier: Loaded | None = None) -> Loaded:
        call = Call.of(self.job, self.settings, self.spark)
        paths = call.published().job.paths()
        needs_spark = any(catalog.is_table(path) for role, path in paths.items() if role not in OWN_ROLES)
        call.spark = (call.spark or _active_session()) if needs_spark else None
        with call.for_scoring() as job_file, call.scratch(for_files=not call.store.root.is_memory) as scratch:
            return loading.load(job_file, Context(call.runner(), call.progress, scratch), self.model, earlier)

    def for_a_copy(self) -> "Published | None":
        return None if self.is_local else replace(self, spark=None)


Origin = Exported | Published


def origin_of(job: JobLike, settings: Mapping[str, Any], spark: Any) -> Origin:
    """It holds no path that is relative to the working folder."""
    model = settings["model"] if isinstance(settings.get("model"), str) else None
    given = {name: value for name, value in settings.items() if not (name == "model" and model)}
    place = Location.parse(os.fspath(job)) if is_path(job) else None  # type: ignore[arg-type]
    if place and (not place.is_local or os.path.isdir(place.path)):
        if others := [name for name in given if name not in _OF_CODE]:
            raise InputError(f"an export has its own tables and settings, and takes no {listing(others)}.")
        return Exported(place, as_sections(given), model)
    call = _call(job, settings, spark)
    base = str(place) if place else Call(JobText.of(job if isinstance(job, Mapping) else {}))
    if isinstance(job, Result):
        model = _model_of(job, call, call.published())
        # The rest of the job is taken from the run, since a later one may have other features.
        kept = {name: value for name, value in call.text.settings.items() if name in ("output", *_OF_CODE)}
        base = Call(replace(call.text, settings=kept), temporary=call.temporary)
    return Published(base, as_sections(given), model, call.spark, is_local=bool(call.frames or call.temporary))


def _active_session() -> Any:
    sql = sys.modules.get("pyspark.sql")
    return sql and sql.SparkSession.getActiveSession()
