"""A Delta table's log as it is written, for the little that deltalake does not pass on."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from keyfold.io.lakes.snapshot import located
from keyfold.io.location import Location
from keyfold.io.parquet import opened

FOLDER = "_delta_log"
_FILE = re.compile(r"\d{20}\.(json|checkpoint\..*(json|parquet))")


def file_names(root: Location) -> list[str]:
    """The commits and checkpoints, newest first."""
    return [name for name in reversed((root / FOLDER).entries(recursive=False)) if _FILE.fullmatch(name)]


def version_of(name: str) -> int:
    return int(name[:20])


def actions(root: Location, file: Location | str, kind: str, *fields: str) -> Iterator[dict[str, Any]]:
    """The actions of one kind in a file of the log, with at least `fields`, or by default with all."""
    file = root / FOLDER / file if isinstance(file, str) else file
    if file.name.endswith(".json"):
        found = [json.loads(line) for line in file.read().splitlines() if line.strip()]
    else:
        with opened(file) as checkpoint:
            columns = [f"{kind}.{field}" for field in fields] or [kind]
            found = checkpoint.read([*columns, "sidecar.path"]).to_pylist(maps_as_pydicts="lossy")
    for action in found:
        if action.get(kind):
            yield action[kind]
        elif kind == "add" and action.get("sidecar"):
            sidecar = located(unquote(action["sidecar"]["path"]), root / FOLDER / "_sidecars")
            yield from actions(root, sidecar, kind, *fields)
