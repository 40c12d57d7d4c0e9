"""The rows that `append` has written to `--out`, kept there so that none is written twice.

The state cannot tell alone: it forgets a row that is withdrawn, and a rollback or a killed run leaves the folder ahead
of it. Such a run is *undone*. If its rows arrive again, their old scores are replaced.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from keyfold.commands.out.base import Out
from keyfold.config.tables import Role
from keyfold.driver.recognition import came_before
from keyfold.engine.identity.index import copy_index
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.input.timing import Timing
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.store.catalog import Chunk, IndexPart
from keyfold.store.listing import Listing
from keyfold.store.manifest import Manifest
from keyfold.store.row_set import RowSet

_FOLDER = "_rows"  # Readers of parquet folders skip names that start with an underscore.


@dataclass(slots=True)
class Entry:
    """What one append wrote of one chunk."""

    role: Role
    name: str
    generation: int  # How often rows of a chunk of this name had been written before.
    append: int  # Its number since the job's first build.
    files: list[str]
    id: str | None
    index: Sequence[IndexPart]
    skipped: RowSet
    version: str = ""
    is_of_lake: bool = False
    is_undone: bool = False
    day: str = ""  # The name of its folder, where there is one for each day.


_ENTRIES = TypeAdapter(list[Entry])


@dataclass
class Ledger:
    out: Out
    day: str
    origin: str
    append: int  # The number of this one.
    id: str | None
    entries: list[Entry] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # Files of undone runs that must be written again or emptied.
    undone: list[Chunk] = field(default_factory=list)  # Their rows.
    _elsewhere: dict[str, list[str]] = field(default_factory=dict)  # Such files in the folders of other days.
    _added: dict[Chunk, Entry] = field(default_factory=dict)

    @property
    def _file(self) -> Location:
        return (self.out.folder.parent if self.day else self.out.folder) / _FOLDER / f"{self.origin}.json"

    @classmethod
    def open(
        cls, out: Out, timing: Timing | None, before: Manifest, arriving: Sequence[Chunk], known: KnownRows
    ) -> "Ledger":
        origin = before.history.origin or before.features.run
        ledger = cls(out, out.day(timing), origin, before.history.appends + 1, before.job["data"]["id"])
        entries = _ENTRIES.validate_json(ledger._file.read()) if ledger._file.exists() else []
        undone: dict[str, list[str]] = {}
        for entry in entries:
            if entry.append >= ledger.append:
                entry.append, entry.is_undone = ledger.append, True
            if entry.is_undone:
                undone.setdefault(entry.day, []).extend(entry.files)
        present = {day: out.present(names, day) for day, names in undone.items()}
        for entry in entries:
            left = [name for name in entry.files if name in present[entry.day]] if entry.is_undone else []
            if entry.is_undone and (left != entry.files or ledger._comes_again(entry, arriving, known)):
                going = ledger.replaced if entry.day == ledger.day else ledger._elsewhere.setdefault(entry.day, [])
                going.extend(left)
                ledger.undone += [ledger._chunk(entry)] if entry.id == ledger.id else []
            else:
                ledger.entries.append(entry)
        return ledger

    def _comes_again(self, entry: Entry, arriving: Sequence[Chunk], known: KnownRows) -> bool:
        """A lake table has a corrected row in a file of another name, perhaps with nothing to know it by."""
        if entry.is_of_lake or any((chunk.role, chunk.name) == (entry.role, entry.name) for chunk in arriving):
            return True
        return entry.id == self.id and bool(came_before(known, Listing([], [*arriving], [self._chunk(entry)], {}), []))

    def _chunk(self, entry: Entry) -> Chunk:
        at = self._file.parent
        return Chunk(entry.role, entry.name, entry.name, index=entry.index, skipped=entry.skipped, index_at=at)

    def written(self, but_for: Sequence[Chunk] = ()) -> list[Chunk]:
        """The rows in the folder. Those of chunks that the state still holds need not be looked for here."""
        held = {(chunk.role, chunk.name, chunk.version) for chunk in but_for}
        return [self._chunk(e) for e in self.entries if e.id == self.id and (e.role, e.name, e.version) not in held]

    def add(self, chunk: Chunk, first_rows: Sequence[int]) -> list[str]:
        """Names a file for each piece of a chunk. A repeated run gives the same names."""
        if not self._added:
            self._generations = {(entry.role, entry.name): entry.generation for entry in self.entries}
        generation = self._generations[chunk.role, chunk.name] = self._generations.get((chunk.role, chunk.name), -1) + 1
        readable = re.sub(r"[^A-Za-z0-9]+", "-", chunk.name.rsplit(".", 1)[0]).strip("-")[-80:] or "rows"
        stem = f"{readable}-{digest(self.origin, chunk.role, chunk.name, *filter(None, [generation]))[:12]}"
        files = [f"{stem}-{first_row:012}.parquet" for first_row in first_rows]
        facts = (), chunk.skipped, chunk.version, bool(chunk.snapshot)
        self._added[chunk] = Entry(
            chunk.role, chunk.name, generation, self.append, files, self.id, *facts, day=self.day
        )
        return files

    def save(self, run: str) -> None:
        """Call it before the new files are in place. An entry whose files are missing does not count."""
        if not (self._added or self.replaced or self._elsewhere):
            return
        for day, names in self._elsewhere.items():  # First, since the new ledger no longer names them.
            self.out.withdraw(names, day)
        # Under another extension, so that no reader's wildcard finds it.
        indexed = copy_index([*self._added], self._file.parent, f"rows-{run}-{{:06}}.index", with_kept=False)
        for entry, chunk in zip(self._added.values(), indexed, strict=True):
            entry.index, entry.skipped = chunk.index, RowSet()
        for name in {part.file for chunk in indexed for part in chunk.index}:
            (self._file.parent / name).sync()
        self._file.write(_ENTRIES.dump_json([*self.entries, *self._added.values()], exclude_defaults=True))
