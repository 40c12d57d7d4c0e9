"""Finds a build's rows again after their files have changed, as in a compaction or a correction.

Rows are paired in rounds, from the surest key to the least sure. Each round takes the rows that are still left.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto

import numpy as np
import pyarrow as pa

from keyfold.commands.held.built_rows import identity
from keyfold.config.job import Data
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import NEEDED_HALF
from keyfold.engine.identity.pairing import Keyed, Pairing
from keyfold.engine.identity.portions import ChosenRows, rows_of
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.identity.search import overlapping
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.kernel import Hashes
from keyfold.io.arrays import Array, texts, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import read_schema
from keyfold.store.catalog import Chunk, IndexColumns
from keyfold.store.row_set import RowSet

_TRAIN, _TEST = ("train",), ("test",)


class Key(Flag):
    ID = auto()
    TIME = auto()
    LABEL = auto()
    VALUES = auto()
    NEEDED = auto()  # The values that the features read.
    PLACE = auto()  # The file's name, and the row's number there.


@dataclass(frozen=True)
class Round:
    key: Key
    old_roles: Collection[Role] = OWN_ROLES
    new_roles: Collection[Role] = OWN_ROLES
    only_unique: bool = False


def same_rows(data: Data) -> list[Round]:
    """As `docs/known-rows.md` has it. Test ids may start again, and equal rows with one label go together first."""
    if data.id:
        roles = OWN_ROLES if data.version else _TRAIN
        return [Round(Key.ID | (Key.TIME if data.time else Key.NEEDED)), Round(Key.ID, roles, roles)]
    return [
        Round(Key.VALUES | Key.LABEL, _TRAIN, _TRAIN),
        Round(Key.VALUES, _TEST, _TEST),
        Round(Key.VALUES, OWN_ROLES, _TRAIN),
        Round(Key.VALUES, _TRAIN, _TEST, only_unique=not data.time),  # Otherwise it may be equal by chance.
    ]


@dataclass
class Tracing:
    data: Data
    old: Sequence[ChosenRows]  # Of a build's tables.
    new: Sequence[ChosenRows]
    sought: Sequence[Chunk]  # The rows of the new tasks that take part.
    context: Context
    old_paired: list[RowSet] = field(init=False)  # By task, and by place in it.
    new_paired: list[RowSet] = field(init=False)

    def __post_init__(self) -> None:
        self.old_paired, self.new_paired = [RowSet()] * len(self.old), [RowSet()] * len(self.new)
        self._skipped = {identity(chunk): chunk.skipped for chunk in self.sought}
        self._old_left = [task.count() for task in self.old]
        self._new_left = [int(_are_sought(task, self._skipped).sum()) if self.old else 0 for task in self.new]

    @property
    def old_rows_left(self) -> int:
        return sum(self._old_left)

    def pair(self, round_: Round, values: Callable[[ChosenRows], Array] | None = None) -> dict[int, Location]:
        """For each new task with rows that found a partner, the file that has the partners' `values`."""
        old = [n for n, task in enumerate(self.old) if self._old_left[n] and task.split.role in round_.old_roles]
        new = [n for n, task in enumerate(self.new) if self._new_left[n] and task.split.role in round_.new_roles]
        old, new = self._that_may_match(round_.key, old, new)
        if not (old and new):
            return {}
        tasks = [(self.old[n], self.old_paired[n]) for n in old] + [(self.new[n], self.new_paired[n]) for n in new]
        keying = _Keying(self.data, round_.key, self._compared(), tasks, len(old), self._skipped, values)
        folder = self.context.within(("paired", round_.key.value, round_.old_roles, round_.new_roles)).scratch
        pairing = Pairing(keying, len(old), len(new), folder, round_.only_unique)
        paired = pairing.run(self.context)
        for number, rows in zip(old, paired, strict=False):
            self.old_paired[number] |= rows
            self._old_left[number] -= len(rows)
        files: dict[int, Location] = {}
        for task, number in enumerate(new, len(old)):
            self.new_paired[number] |= paired[task]
            self._new_left[number] -= len(paired[task])
            files |= {number: pairing.file(task)} if paired[task] else {}
        return files

    def _compared(self) -> IndexColumns:
        """Without an index, the published columns that the inputs have too, but for the labels."""
        if columns := self.old[0].index_columns:
            return columns
        folder, given = self.old[0].origin, self.new[0].index_columns
        assert isinstance(folder, Location) and given
        published = read_schema(folder / self.old[0].portions[0].path).names
        needed, others = ([name for name in names if name in published] for names in (given.needed, given.others))
        return IndexColumns(id=given.id, needed=needed, others=others)

    def _that_may_match(self, key: Key, old: list[int], new: list[int]) -> tuple[list[int], list[int]]:
        """By their ranges of times or ids."""
        has_time = bool(key & Key.TIME) or (bool(key & Key.VALUES) and bool(self.data.time))
        sides = (False, self.old, old), (True, self.new, new)
        parts = [(is_new, n, p.index[0]) for is_new, tasks, chosen in sides for n in chosen for p in tasks[n].portions]
        ranges = [part.span if has_time else part.ids if key & Key.ID else None for _, _, part in parts]
        meets = overlapping(ranges, np.array([is_new for is_new, _, _ in parts], bool), among_new=False)
        kept = {(is_new, n) for (is_new, n, _), is_kept in zip(parts, meets, strict=True) if is_kept}
        return [n for n in old if (False, n) in kept], [n for n in new if (True, n) in kept]


def _are_sought(task: ChosenRows, skipped: Mapping[tuple[object, ...], RowSet]) -> Array:
    def of(portion: Chunk) -> Array:
        rows, passed_over = rows_of(portion), skipped.get(identity(portion))
        return np.zeros(len(rows), bool) if passed_over is None else ~passed_over.holds(rows)

    return np.concatenate([*map(of, task.portions)])


@dataclass(frozen=True)
class _Keying:
    data: Data
    key: Key
    compared: IndexColumns
    tasks: Sequence[tuple[ChosenRows, RowSet]]  # Each with its rows that are paired already.
    old_tasks: int
    skipped: Mapping[tuple[object, ...], RowSet]
    values: Callable[[ChosenRows], Array] | None

    def __call__(self, number: int) -> Keyed:
        (task, paired), is_old = self.tasks[number], number < self.old_tasks
        is_sought = _are_sought(task, self.skipped)
        count = len(is_sought)
        places = np.flatnonzero((is_sought | is_old) & ~paired.flags(0, count)).astype(np.int32)
        values = None if not is_old else self.values(task)[places] if self.values else np.zeros((len(places), 1))
        return Keyed(places, self._keys(task, count)[places], values)

    def _keys(self, task: ChosenRows, count: int) -> Hashes:
        named = {Key.ID: self.data.id, Key.TIME: self.data.time, Key.LABEL: self.data.target}
        names = [name for part, name in named.items() if name and part in self.key]
        columns: dict[str, pa.Array] = task.read(names) if names else {}
        if self.key & (Key.VALUES | Key.NEEDED):
            hashes = task.hashes(self.compared, count)
            columns[" values"] = to_arrow(hashes if Key.VALUES in self.key else hashes & NEEDED_HALF)
        if Key.PLACE in self.key:
            columns[" place"] = to_arrow(np.concatenate([*map(_places, task.portions)]))
        return hash_columns(columns, count)


def _places(portion: Chunk) -> Hashes:
    return hashing.seeded(int(hashing.hash_values(texts([portion.name]))[0]), rows_of(portion).astype(np.uint64))
