"""A Delta table's log as it is written, for the little that deltalake does not pass on."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from keyfold.io.lakes.snapshot import Lineage, located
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
        found = _lines(file)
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


# An edit copies the other rows of each file that it touches.
_BY_OPERATION = dict.fromkeys(["DELETE", "UPDATE", "MERGE"], Lineage.REWRITTEN) | {"RESTORE": Lineage.RESTORED}


class Lineages:
    """How each file came into the table. Commits are read newest first, and only as far as needed.

    A checkpoint marks every file as no change of data, so a file whose commit has expired counts as a new one.
    """

    def __init__(self, root: Location, version: int) -> None:
        self._root, self._version = root, version
        self._next = version
        self._found: dict[Location, Lineage] = {}

    def __reduce__(self) -> tuple[type["Lineages"], tuple[Location, int]]:
        return Lineages, (self._root, self._version)  # What was read would travel with every task.

    def get(self, file: Location) -> Lineage | None:
        while file not in self._found and self._next >= 0:
            try:
                self._read(f"{self._next:020}.json")
                self._next -= 1
            except FileNotFoundError:
                self._next = -1
        return self._found.get(file)

    def _read(self, commit: str) -> None:
        found = _lines(self._root / FOLDER / commit)
        removed = {action["remove"]["path"] for action in found if action.get("remove")}
        operation = next((action["commitInfo"].get("operation", "") for action in found if "commitInfo" in action), "")
        for added in filter(None, (action.get("add") for action in found)):
            changes_data = added.get("dataChange", True)
            # A file is added again when it gets a deletion vector, or fresh statistics.
            was_there = added["path"] in removed or not (changes_data or removed)
            if not was_there:
                lineage = _BY_OPERATION.get(operation, Lineage.WRITTEN if changes_data else Lineage.REWRITTEN)
                self._found.setdefault(located(unquote(added["path"]), self._root), lineage)


def _lines(file: Location) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read().splitlines() if line.strip()]
