"""A split's rows as the steps see them: typed, with derived columns and folds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.config.job import MAX_FOLDS, Data, Folds, Role
from keyfold.engine import hashing
from keyfold.engine.arrays import floats, to_arrow
from keyfold.engine.grouping import Coded, Groups, Vocabulary, code
from keyfold.engine.kernel import Floats
from keyfold.errors import InputError
from keyfold.io.expressions import Expression
from keyfold.io.inputs import Types
from keyfold.io.splits import Split, read_split

Key = tuple[str, ...]


@dataclass
class Rows:
    """Columns of one length. It remembers what it has worked out, since many features ask for the same."""

    count: int
    columns: dict[str, pa.Array]
    target: str | None = None  # Set for training rows only, as is `fold`.
    fold: str | None = None
    _coded: dict[str, Coded] = field(default_factory=dict)
    _floats: dict[str, Floats] = field(default_factory=dict)
    _groups: dict[Key, Groups] = field(default_factory=dict)

    def coded(self, name: str) -> Coded:
        if name not in self._coded:
            self._coded[name] = code(self.columns[name])
        return self._coded[name]

    def floats(self, name: str) -> Floats:
        if name not in self._floats:
            self._floats[name] = floats(self.columns[name])
        return self._floats[name]

    def groups(self, key: Key) -> Groups:
        if key not in self._groups:
            last = self.coded(key[-1])
            self._groups[key] = self.groups(key[:-1]).refine(last) if len(key) > 1 else Groups.of(last)
        return self._groups[key]

    @cached_property
    def labels(self) -> Floats:
        """NaN for a row without one, and so for every test row."""
        if self.target is None:
            return np.full(self.count, np.nan)
        if np.isinf(labels := self.floats(self.target)).any():
            raise InputError(f'the target "{self.target}" holds an infinite value. Mend it, or make it missing.')
        return labels

    @cached_property
    def cells(self) -> Coded:
        """The name of the cell in which each row's label is summed. A test row is in none."""
        if self.fold is None:
            return Coded(np.zeros(self.count, np.int32), Vocabulary(pa.nulls(1, pa.string())))
        folds = self.groups((self.fold,))
        if (values := folds.keys[0].decode()).null_count:
            raise InputError(f'the fold column "{self.fold}" is missing in some training rows. Give every row a fold.')
        check_fold_count(self.fold, folds.count)
        return Coded(folds.ids, Vocabulary(values.cast(pa.string())))


def check_fold_count(column: str, count: int) -> None:
    if count > MAX_FOLDS:
        raise InputError(
            f'the fold column "{column}" has over {MAX_FOLDS} values. Derive one with fewer, such as "{column} % 5".'
        )


@dataclass(frozen=True)
class RowReader:
    """How to get `Rows` from a split. Equal splits give equal rows, in any process."""

    types: Mapping[Role, Types]
    derived: Mapping[str, Expression]
    data: Data
    folds: Folds

    def read(self, split: Split, wanted: Collection[str] | None = None) -> Rows:
        """The `wanted` columns and whatever they and the labels need, or else all columns."""
        is_train = split.role == "train"
        types = self.types[split.role]
        needed = set(types) | set(self.derived) if wanted is None else set(wanted)
        if is_train:
            needed |= {self.data.target, self.folds.column or self.data.id or self.data.target}
        for name, expression in reversed(list(self.derived.items())):
            if name in needed:
                needed.update(expression.needs)

        columns = read_split(split, {name: types[name] for name in types if name in needed}, self.data.missing)
        for name, expression in self.derived.items():
            if name in needed:
                columns[name] = expression.evaluate(columns, split.rows)
        if not is_train:
            return Rows(split.rows, columns)
        if self.folds.kind == "random":
            words = hashing.hash_values(columns[self.data.id]) if self.data.id else _places(split)
            columns[self.folds.name] = to_arrow(hashing.deal(hashing.seeded(self.folds.seed, words), self.folds.count))
        return Rows(split.rows, columns, self.data.target, self.folds.published_as)


def _places(split: Split) -> hashing.Hashes:
    """A word for each row from its file's name and its place there."""
    names: Sequence[int] = hashing.hash_values(pa.array([piece.source.name for piece in split.pieces])).tolist()
    return np.concatenate(
        [
            hashing.seeded(name, np.arange(piece.first_row, piece.first_row + piece.rows, dtype=np.uint64))
            for name, piece in zip(names, split.pieces, strict=True)
        ]
    )
