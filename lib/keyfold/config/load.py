"""From a job file to a typed job, with every fault put in the user's terms."""

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from keyfold.config import document
from keyfold.config.faults import Faults
from keyfold.config.features import family_of
from keyfold.config.job import Job
from keyfold.config.overrides import overridden
from keyfold.config.patterns import folded, tidied
from keyfold.config.plugins import import_code
from keyfold.config.section import Section
from keyfold.config.snapshots import check_snapshots
from keyfold.config.tables import Table
from keyfold.errors import InputError, suggest
from keyfold.registry import FAMILIES, imported

if TYPE_CHECKING:
    from keyfold.io.location import Location
    from keyfold.io.sources import SourceFile

Steps = Sequence[int | str]
_TABLES = object()


@dataclass(frozen=True)
class JobFile:
    """A job, and where it came from.

    A job with faults of form still loads when it can, without the faulty parts, so that faults in its column names
    are found in the same run. Whoever acts on `job` calls `faults.raise_any()` first.
    """

    job: Job
    folder: str
    faults: Faults
    entry_numbers: Sequence[int]  # Each kept feature entry's place in the file.
    # The parts of each table that is a data frame, by its path, such as `frame:train`.
    frames: "Mapping[str, Sequence[SourceFile]]" = field(default_factory=dict)
    output: "Location | None" = None  # In place of the job's, as for one that is kept in memory.

    def require_target(self) -> None:
        """For a command that fits a model."""
        if not self.job.data.has_target:
            remedy = "Name the column to predict, or run `keyfold features`, which makes the features alone."
            self.faults.add("data.target", f"a model needs a target. {remedy}")


@dataclass(frozen=True)
class JobText:
    """A job's settings as they were written, before they are checked."""

    settings: dict[str, Any]
    folder: str  # What its paths are relative to.
    name: str

    @classmethod
    def of(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> "JobText":
        """From a YAML file or a mapping. A mapping's paths are relative to the working folder."""
        if isinstance(source, Mapping):
            return cls(dict(source), os.getcwd(), "job")
        path = Path(source)
        try:
            with path.open("rb") as file:
                content = file.read(document.MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: cannot read the job file ({error.strerror}). Check the path.") from None
        if not isinstance(settings := document.parse(content, path.name), dict):
            raise InputError(f'{path.name}: a job is a mapping with the sections "data", "features" and "output".')
        return cls(settings, os.path.abspath(path.parent), path.name)

    def load(self, overrides: Sequence[str] = (), trusted: Mapping[str, Any] | None = None) -> JobFile:
        """Where some settings come from a stored run, `trusted` are the others. Only their code is imported."""
        settings, faults = functools.reduce(overridden, overrides, copy.deepcopy(self.settings)), Faults(self.name)
        import_code(settings if trusted is None else trusted, self.folder, faults)
        job_file = _validate(settings, self.folder, faults)
        check_snapshots(job_file)
        job_file.job.code  # noqa: B018 - Settled now, since the next job may register the same names.
        return job_file


def load_job(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> JobFile:
    """Each of `overrides` is like `data.train=2024-05/`."""
    return JobText.of(source).load(overrides)


def _validate(settings: dict[str, Any], folder: str, faults: Faults) -> JobFile:
    # A section that is there but empty is one that is left out.
    settings = {name: value for name, value in settings.items() if value is not None}
    try:
        job = _with_one_spelling(Job.model_validate(settings))
        return JobFile(job, folder, faults, range(len(job.features)))
    except ValidationError as failure:
        errors = failure.errors()
    for error in errors:
        faults.add(_place(error["loc"]), _explain(error, settings))
    entry_numbers = _remove_faulty(settings, [error["loc"] for error in errors])
    try:
        return JobFile(_with_one_spelling(Job.model_validate(settings)), folder, faults, entry_numbers)
    except ValidationError:
        raise faults.error() from None


def _with_one_spelling(job: Job) -> Job:
    """`Card` and `card` are one name, spelled as where the job defines it, or else first mentions it."""
    first = {folded(name): tidied(name) for name in reversed(list(job.names()))}
    formulas = [name for entry in job.features for name in getattr(entry, "formula", ())]
    first |= {folded(name): name for name in [*job.keys, *job.derive, *formulas]}
    return job.respelled(lambda name: first[folded(name)] or name)


def _remove_faulty(settings: dict[str, Any], places: list[Steps]) -> list[int]:
    """Removes the faulty parts that nothing else refers to. Returns the numbers of the feature entries left."""
    for section, *steps in places:
        if section not in ("data", "tables", "derive", "keys", "features"):
            settings.pop(str(section), None)
        elif section == "data" and steps:
            settings["data"].pop(steps[0], None)
    settings.setdefault("output", "out")
    faulty = {place[1] for place in places if place[0] == "features" and len(place) > 1}
    entries = settings.get("features")
    kept = [number for number in range(len(entries)) if number not in faulty] if isinstance(entries, list) else []
    settings["features"] = [settings["features"][number] for number in kept]
    return kept


def _place(steps: Steps) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def _section_at(steps: Steps, settings: dict[str, Any]) -> type[Section]:
    section: Any = Job
    if steps[:1] == ("features",):
        section, steps = imported(FAMILIES[str(family_of(settings["features"][steps[1]]))].spec), steps[2:]
    for step in steps:
        if isinstance(step, str) and section is not _TABLES:
            section = _TABLES if step == "tables" else _section_in(section.settings()[step].annotation)
        elif section is _TABLES:  # This step is a table's name.
            section = Table
    return section


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _explain(error: ErrorDetails, settings: dict[str, Any]) -> str:
    given = error["input"]
    match error["type"]:
        case "missing":
            return "this setting is required. Add it."
        case "extra_forbidden" if error["loc"][0] == "features" and error["loc"][-1] in FAMILIES:
            return 'an entry holds one family. Start a new entry with "- ".'
        case "extra_forbidden":
            *steps, name = error["loc"]
            return f"no such setting. {suggest(str(name), _section_at(tuple(steps), settings).settings())}"
        case "literal_error" if isinstance(given, str):
            choices = error["ctx"]["expected"].split("'")[1::2]
            return f'"{given}" is not allowed here. {suggest(given, choices)}'
        case "string_type" if isinstance(given, list) and error["loc"][0] == "features":
            names = ", ".join(map(str, given[:5]))
            return f'a name is needed here, not a list. Name a composite key first, as in "keys: {{both: [{names}]}}".'
        case "model_type" | "dict_type":
            return 'this should be a mapping of "name: value" lines.'
        case "too_short" | "string_too_short":
            return "this may not be empty."
        case "value_error":
            return (said := str(error["ctx"]["error"])) + ("" if said[-1] in ".?" else ".")
        case _ if given is None:
            return "this has no value. Give one, or put quotes around a word that YAML takes for nothing."
    shown = f', not "{given}"' if isinstance(given, str | int | float) else ""
    return f"{error['msg'].replace('Input should', 'this should').split(', unable to')[0]}{shown}."
