"""Puts a call's keyword arguments in their places in the job, and takes the frames out of it."""

import os
from collections.abc import Mapping
from typing import Any

from keyfold.api.frames import Frame, as_frame
from keyfold.config.job import Data, Job, Role
from keyfold.errors import InputError, suggest
from keyfold.io import catalog
from keyfold.io.location import Location


def is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def frame_name(role: Role) -> str:
    return f"the {role} frame"


def merged(sections: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Paths in `settings` are relative to the working folder, wherever the job file is."""
    result, data = dict(sections), sections.get("data") or {}
    if not isinstance(data, dict) or not isinstance(settings.get("data", {}), Mapping):
        raise InputError('job, data: this should be a mapping of "name: value" lines.')
    data = dict(data)
    for name, value in {**settings.get("data", {}), **settings}.items():
        if name in ("train", "test", "output"):
            value = _absolute(value)
        if name == "join" and isinstance(value, dict | list):
            joins = [value] if isinstance(value, dict) else value
            value = [
                join | {"table": _absolute(join.get("table"))} if isinstance(join, dict) else join for join in joins
            ]
        if name in Data.model_fields:
            if name not in ("train", "test") and hasattr(value, "shape"):
                raise InputError(f"{name}= takes a name, not values. Put the values in a column of the frame.")
            data[name] = value
        elif name in Job.model_fields:
            result[name] = value
        else:
            raise InputError(f'no setting named "{name}". {suggest(name, [*Job.model_fields, *Data.model_fields])}')
    if isinstance(result.get("output"), os.PathLike):
        result["output"] = os.fspath(result["output"])
    return result | {"data": data}


def _absolute(table: Any) -> Any:
    return str(Location.parse(os.fspath(table))) if is_path(table) and not catalog.is_table(str(table)) else table


def take_frames(sections: dict[str, Any]) -> dict[Role, Frame]:
    """Leaves only paths in the job."""
    data, frames = sections["data"], {}
    holders: dict[Role, tuple[dict[str, Any], str]] = {"train": (data, "train"), "test": (data, "test")}
    joins = [data["join"]] if isinstance(data.get("join"), dict) else data.get("join")
    if isinstance(joins, list) and all(isinstance(join, dict) for join in joins):
        data["join"] = [dict(join) for join in joins]
        holders |= {f"join[{number}]": (join, "table") for number, join in enumerate(data["join"])}
    for role, (holder, setting) in holders.items():
        if is_path(table := holder.get(setting)):
            holder[setting] = os.fspath(holder[setting])
        elif table is not None:
            frames[role] = as_frame(holder.pop(setting), frame_name(role))
    return frames
