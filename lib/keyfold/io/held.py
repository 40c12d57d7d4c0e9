"""Tells the files that a run already holds from new and changed ones, without opening any."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from keyfold.config.job import Role
from keyfold.io.location import Location
from keyfold.io.manifest import InputRecord
from keyfold.io.sources import SourceFile

Sources = Sequence[tuple[Role, SourceFile]]


@dataclass(frozen=True)
class Changes:
    new: Sources
    changed: list[str]
    removed: list[str]

    def __bool__(self) -> bool:
        return bool(self.new or self.changed or self.removed)


class Held:
    def __init__(self, records: Sequence[InputRecord]) -> None:
        self._records = records
        self._by_path = {record.path: record for record in records}
        self._by_looks = {(posixpath.basename(r.name), r.size, r.modified_ns): r for r in records}

    def record_of(self, file: SourceFile) -> InputRecord | None:
        """By its path, or by its looks if the recorded path is gone, as when a whole project has moved."""
        if record := self._by_path.get(str(file.location.real())):
            return record
        record = self._by_looks.get((file.location.name, file.size, file.modified_ns))
        return record if record and file.location.is_local and not Location.parse(record.path).exists() else None

    def compare(self, sources: Sources) -> Changes:
        found = [(role, file, self.record_of(file)) for role, file in sources]
        seen = {record.path for _, _, record in found if record}
        return Changes(
            new=[(role, file) for role, file, record in found if not record],
            changed=[
                str(file) for role, file, record in found if record and not (record.fits(file) and record.role == role)
            ],
            removed=[record.path for record in self._records if record.path not in seen],
        )
