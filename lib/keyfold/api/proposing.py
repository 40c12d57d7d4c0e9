"""`init` for frames, and for a caller who wants no file."""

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
from keyfold.io.sources import FRAME


def propose(call: Call, out: str | os.PathLike[str] | None, seconds: float | None, force: bool) -> dict[str, Any]:
    path, has_output = Location.parse(os.fspath(out or "job.yaml")), bool(call.text.settings.get("output"))
    if out:
        check_destination(path, force)
        if call.frames.keys() - {*OWN_ROLES}:
            raise InputError("a job file cannot name a frame. Save the other tables as files, or leave out `out`.")
    with call.on_trial() as job_file:
        job_file.faults.raise_any()
        paths = paths_in(job_file.job.model_dump())
        written = {role: table if role in call.frames else relative(table, path) for role, table in paths.items()}
        given = json.loads(json.dumps(with_paths(call.text.settings, written), default=list))
        given["data"] = {name: value for name, value in given["data"].items() if value is not None}
        given["output"] = given["output"] if has_output else f"out/{Path(path.name).stem}"
        text = propose_job(given, path, seconds, call.progress, job_file.frames).text
    own_frames = tuple(f"  {role}: " for role in OWN_ROLES if role in call.frames)  # They are passed to each call.
    text = "".join(line for line in text.splitlines(True) if not (line.startswith(own_frames) and FRAME in line))
    if out:
        check_destination(path, force)
        path.write(text.encode())

    job = yaml.safe_load(text)  # The job's text quotes whatever YAML would take for a number and is none.
    tables = {written[role]: call.frames[role].native if role in call.frames else paths[role] for role in paths}
    job = with_paths(job, {role: tables[table] for role, table in paths_in(job).items()})
    output = str(Location.parse(job.pop("output"), path.parent.path))
    return job | {"output": output} if out or has_output else job
