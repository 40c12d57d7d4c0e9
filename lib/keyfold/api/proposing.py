"""`init` for frames, and for a caller who wants no file."""

import datetime
import json
import os
from pathlib import Path
from typing import Any

import yaml

from keyfold.api.arguments import paths_in, with_paths
from keyfold.api.call import Call
from keyfold.commands.init import check_destination, propose_job, relative
from keyfold.config.tables import OWN_ROLES
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.io.sources import FRAME, is_frame


def propose(call: Call, out: str | os.PathLike[str] | None, seconds: float | None, force: bool) -> dict[str, Any]:
    path, has_output = Location.parse(os.fspath(out or "job.yaml")), bool(call.text.settings.get("output"))
    if out:
        check_destination(path, force)
        if any(is_frame(table) for role, table in call.paths.items() if role not in OWN_ROLES):
            raise InputError("a job file cannot name a frame. Save the other tables as files, or leave out `out`.")
    written = {role: table if is_frame(table) else relative(table, path) for role, table in call.paths.items()}
    with call.on_trial() as job_file:
        if not job_file.job.data.snapshots:  # Their table's time may be still to find.
            job_file.faults.raise_any()
        given = json.loads(json.dumps(with_paths(call.text.settings, written), default=_as_json))
        given["data"] = {name: value for name, value in given["data"].items() if value is not None}
        given["output"] = given["output"] if has_output else f"out/{Path(path.name).stem}"
        text = propose_job(given, path, seconds, call.progress, job_file.frames).text
    own_frames = tuple(f"  {role}: " for role in OWN_ROLES)  # They are passed to each call.
    text = "".join(line for line in text.splitlines(True) if not (line.startswith(own_frames) and FRAME in line))
    if out:
        check_destination(path, force)
        path.write(text.encode())

    job = yaml.safe_load(text)  # The job's text quotes whatever YAML would take for a number and is none.
    tables = {written[role]: table for role, table in call.paths.items()}
    tables |= {table: frame.native for table, frame in call.frames.items()}
    job = with_paths(job, {role: tables[table] for role, table in paths_in(job).items()})
    output = str(Location.parse(job.pop("output"), path.parent.path))
    return job | {"output": output} if out or has_output else job


def _as_json(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime.date) else list(value)
