"""The files that a job's snapshots were written to, and what each was made from.

They are a cache: the same events give the same files again. So a chunk knows one by its cut-off and its content,
wherever it lies.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from keyfold.config.tables import Role
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.sources import SourceFile
from keyfold.store import pruning

FOLDER = "snapshots"
_INDEX, _PART = "index.json", r"[0-9a-f]{20}-\d{6}\.parquet"


class Stretch(NamedTuple):
    """Some events of a file, with no long pause among them."""

    first: int  # Their times, in microseconds.
    last: int
    events: int


class Part(NamedTuple):
    """One file of a cut-off's rows."""

    number: int
    rows: int
    labelled: int
    size: int
    content: str  # A digest.


class Snapshot(BaseModel):
    name: str  # Its cut-off.
    role: Role
    stem: str  # A digest of all that it was made from.
    parts: list[Part]


class SnapshotIndex(BaseModel):
    inputs: str = ""  # A digest of the settings and of the listing.
    reading: str = ""  # A digest of how events are read from their files.
    types: dict[Role, str] = {}  # Of the tables, as Arrow's schemas.
    conventions: dict = {}
    files: list[str] = []  # Those that have these types, each as a digest.
    stretches: dict[str, list[Stretch]] = {}  # By a digest of a file and of the rows that count in it.
    snapshots: list[Snapshot] = []

    @classmethod
    def read(cls, folder: Location) -> "SnapshotIndex":
        """Without the snapshots that have lost a file."""
        try:
            index = cls.model_validate_json((folder / _INDEX).read())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return cls()
        sizes = {name: info.size for name, info in folder.files().items()}
        whole = [s for s in index.snapshots if all(sizes.get(part_file(s.stem, p.number)) == p.size for p in s.parts)]
        return index if whole == index.snapshots else index.model_copy(update={"inputs": "", "snapshots": whole})

    def write(self, folder: Location) -> None:
        """It removes the files of other snapshots, which may hold keys that have left the inputs."""
        folder.make_folder()
        folder.sync_all()
        (folder / _INDEX).write(self.model_dump_json().encode())
        used = {part_file(snapshot.stem, part.number) for snapshot in self.snapshots for part in snapshot.parts}
        pruning.remove(folder, "", {name for name in folder.files() if re.fullmatch(_PART, name)} - used)
        pruning.remove_attempts(folder)


def remove_snapshots(folder: Location) -> None:
    pruning.remove(folder, _PART, [_INDEX])


def part_file(stem: str, number: int) -> str:
    return f"{stem}-{number:06}.parquet"


@dataclass(slots=True, unsafe_hash=True)
class SnapshotFile(SourceFile):
    def __str__(self) -> str:
        return self.called

    def ensure_unchanged(self) -> None:
        """Its place is named for what it was made from."""


def files_of(snapshot: Snapshot, folder: Location) -> Iterator[tuple[Role, SourceFile]]:
    for part in snapshot.parts:
        place, name = folder / part_file(snapshot.stem, part.number), f"{snapshot.name}-{part.number}.parquet"
        file = SnapshotFile(place, name, part.size, 0, part.content, real_path=f"{FOLDER}:{name}", table_id=FOLDER)
        file.called = f"the snapshot of {snapshot.name}"
        file.table = place.get() if isinstance(place, MemoryFolder) else None
        yield snapshot.role, file
