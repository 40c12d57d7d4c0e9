"""A split's rows as the steps see them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.config.job import MAX_FOLDS
from keyfold.engine.arrays import floats
from keyfold.engine.grouping import Coded, Groups, Vocabulary, code
from keyfold.engine.kernel import Floats
from keyfold.errors import InputError

Key = tuple[str, ...]


@dataclass
class Rows:
    """Columns of one length. It remembers what it has worked out, since many features ask for the same."""

    count: int
    columns: dict[str, pa.Array]
    target: str | None = None  # Set for training rows only.
    fold: str | None = None  # Set only where their labels are summed.
    counted: bool = True
    _coded: dict[str, Coded] = field(default_factory=dict)
    _floats: dict[str, Floats] = field(default_factory=dict)
    _groups: dict[Key, Groups] = field(default_factory=dict)

    def as_batch(self) -> "Rows":
        """The same rows in no fold, so that they see every saved label and add none."""
        return replace(self, fold=None)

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
