"""Puts a call's keyword arguments in their places in the job, and takes the frames out of it."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from keyfold.api.frames import Frame, as_frame
from keyfold.config.job import Data, Job
from keyfold.config.plugins import from_working_folder
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.config.values import plain
from keyfold.errors import InputError, suggest
from keyfold.io import catalog
from keyfold.io.location import Location

Sections = dict[str, Any]

_TAKE_LISTS = ("columns", "padded", "missing")
_DATA_IS_A_MAPPING = 'job, data: this should be a mapping of "name: value" lines.'


def is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def frame_name(role: Role) -> str:
    return f"the {role.removeprefix('tables.')} frame"


def as_sections(settings: Mapping[str, Any]) -> Sections:
    """Keyword arguments as the sections of a job. Their paths are relative to the working folder."""
    if not isinstance(settings.get("data", {}), Mapping):
        raise InputError(_DATA_IS_A_MAPPING)
    sections: Sections = {"data": {}}
    for name, value in {**settings.get("data", {}), **settings}.items():
        if name in Data.settings():
            holds_values = hasattr(value, "shape") and value.shape != ()
            if holds_values and name not in (*OWN_ROLES, *_TAKE_LISTS):
                raise InputError(f"{name}= takes a name, not values. Put the values in a column of the frame.")
            sections["data"][name] = value
        elif name not in Job.settings():
            raise InputError(f'no setting named "{name}". {suggest(name, [*Job.settings(), *Data.settings()])}')
        elif name != "data":
            sections[name] = value
    sections = _copied(plain(sections))
    for _, holder, key in [*_slots(sections), ("output", sections, "output")]:
        path = holder.get(key)
        if isinstance(path, str) and not catalog.is_table(path):
            holder[key] = str(Location.parse(path))
    if "plugins" in sections:
        sections["plugins"] = from_working_folder(sections["plugins"])
    return sections


def merged(job: Mapping[str, Any], given: Sections) -> Sections:
    """A given section replaces the job's. In `data` and in each of the `tables`, only the given settings do."""
    if not isinstance(job.get("data") or {}, dict):
        raise InputError(_DATA_IS_A_MAPPING)
    job, given = _copied(job), _copied(given)
    result = job | given | {"data": job["data"] | given["data"]}
    if isinstance(tables := job.get("tables"), dict) and isinstance(given.get("tables"), dict):
        result["tables"] = tables | {name: tables.get(name, {}) | table for name, table in given["tables"].items()}
    return result


def roles_left_open(sections: Sections, given: Sections) -> set[Role]:
    """The tables that a job has a place for, and of which the `given` sections say nothing."""
    replaced = {role for role, holder, key in _slots(given) if key in holder}
    return {role for role, _, _ in _slots(sections)} - replaced


def take_frames(sections: Sections) -> dict[Role, Frame]:
    """Removes the frames from what `as_sections` or `merged` returned. One frame in two places stays one."""
    given = {}
    for role, holder, key in _slots(sections):
        if not isinstance(holder.get(key), str | None):
            given[role] = holder.pop(key)
    frames: dict[int, Frame] = {}
    for role, table in given.items():
        frames[id(table)] = frames.get(id(table)) or as_frame(table, frame_name(role))
    return {role: frames[id(table)] for role, table in given.items()}


def paths_in(sections: Mapping[str, Any]) -> dict[Role, str]:
    return {role: holder[key] for role, holder, key in _slots(_copied(sections)) if holder.get(key) is not None}


def with_paths(sections: Mapping[str, Any], paths: Mapping[Role, str]) -> Sections:
    result = _copied(sections)
    for role, holder, key in _slots(result):
        if role in paths:
            holder[key] = paths[role]
    return result


def _copied(sections: Mapping[str, Any]) -> Sections:
    """A copy whose tables can be replaced, with each in its long form. What is malformed is left for the validation."""

    def with_joins(holder: Mapping[str, Any]) -> dict[str, Any]:
        joins = [holder["join"]] if isinstance(holder.get("join"), dict) else holder.get("join")
        if isinstance(joins, list) and all(isinstance(join, dict) for join in joins):
            return {**holder, "join": [dict(join) for join in joins]}
        return dict(holder)

    result = {**sections, "data": with_joins(sections.get("data") or {})}
    if isinstance(tables := sections.get("tables"), Mapping):
        result["tables"] = {
            name: with_joins(table) if isinstance(table, Mapping) else {"path": table} for name, table in tables.items()
        }
    return result


def _slots(sections: Sections) -> Iterator[tuple[Role, dict[str, Any], str]]:
    """Each place where a job that `_copied` returned may name a table: its role, a mapping, and the key there."""

    def joins(prefix: str, holder: dict[str, Any]) -> Iterator[tuple[Role, dict[str, Any], str]]:
        if isinstance(listed := holder.get("join"), list) and all(isinstance(join, dict) for join in listed):
            yield from ((f"{prefix}join[{number}]", join, "table") for number, join in enumerate(listed))

    yield from ((role, sections["data"], role) for role in OWN_ROLES)
    yield from joins("", sections["data"])
    for name, table in tables.items() if isinstance(tables := sections.get("tables"), dict) else ():
        yield f"tables.{name}", table, "path"
        yield from joins(f"tables.{name}.", table)
