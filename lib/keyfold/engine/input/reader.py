"""From a split to its rows: typed, joined, filtered, with derived columns, labels and folds."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from keyfold.config.job import Data
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.input.label_table import LISTED, LISTED_AT, LabelSource
from keyfold.engine.input.labelling import Labelling
from keyfold.engine.input.rows import HELD, PLACE, SKIPPED, Rows
from keyfold.engine.input.source import Selection
from keyfold.engine.kernels import hashing
from keyfold.io.arrays import texts, to_arrow
from keyfold.io.inputs import Types
from keyfold.io.location import Location
from keyfold.io.parquet import part_name, read_table
from keyfold.io.split_reader import read_split
from keyfold.io.splits import Split


class ColumnSource(Protocol):
    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]: ...


@dataclass(frozen=True)
class Sidecar:
    """Columns that an earlier job worked out: a file for each split, with a row for each of its rows."""

    folder: Location
    names: Collection[str]
    splits: Collection[int]  # The numbers of those that have a file.

    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        if split.number not in self.splits or not (names := [name for name in self.names if name in wanted]):
            return {}
        table = read_table(self.folder / part_name(split.number), names)
        return {name: table[name].combine_chunks() for name in names}


@dataclass(frozen=True)
class RowReader:
    """Equal splits give equal rows, in any process."""

    types: Mapping[Role, Types]  # Of the columns in each table's own files.
    selection: Selection
    data: Data
    labelling: Labelling
    label_source: LabelSource | None = None
    sidecars: Sequence[ColumnSource] = ()  # For all of a split's rows: joined columns, SKIPPED and HELD.
    computed: Sequence[ColumnSource] = ()  # For the rows that are left: earlier features, and REAL.

    def with_sidecar(self, sidecar: ColumnSource) -> "RowReader":
        return replace(self, sidecars=[*self.sidecars, sidecar])

    def with_computed(self, sidecar: ColumnSource) -> "RowReader":
        return replace(self, computed=[*self.computed, sidecar])

    def with_sources(self, names: Iterable[str]) -> set[str]:
        """These columns, the filter's, and those that they are derived from."""
        return self.selection.with_sources(names)

    def read_stored(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        """Input and joined columns, for all of the split's rows."""
        types = {name: type_ for name, type_ in self.types[split.role].items() if name in wanted}
        columns = read_split(split, types, self.data.markers)
        for sidecar in self.sidecars:
            joined = sidecar.read(split, wanted)
            columns |= {name: column[: split.rows] for name, column in joined.items()}  # The split may be a head.
        return columns

    def read(self, split: Split, wanted: Iterable[str], in_folds: bool = True) -> Rows:
        """The `wanted` columns, and for training rows what their labels need. Folds may rest on a global statistic."""
        needed = self.needs(split.role, wanted)
        columns = self.read_stored(split, needed | {SKIPPED, HELD})
        if PLACE in needed:
            columns[PLACE] = to_arrow(_places(split))
        rows = self.prepare(Rows(split.rows, columns).without(SKIPPED), split.role, needed, in_folds)
        for sidecar in self.computed:
            rows.columns |= {name: column[: rows.count] for name, column in sidecar.read(split, needed).items()}
        return rows

    def read_unfiltered(self, split: Split, wanted: Iterable[str]) -> Rows:
        """All of the split's rows, with no labels and no folds."""
        selection = Selection(self.selection.derived if split.role in OWN_ROLES else {})
        needed = selection.with_sources(wanted)
        return selection.apply(Rows(split.rows, self.read_stored(split, needed)), needed)

    def needs(self, role: Role, wanted: Iterable[str]) -> set[str]:
        if role not in OWN_ROLES:
            return set(wanted)
        labels = [*self.labelling.needs, LISTED, LISTED_AT] if role == "train" else []
        return self.selection.with_sources([*wanted, *labels])

    def prepare(self, rows: Rows, role: Role, wanted: Iterable[str], in_folds: bool = True) -> Rows:
        """From stored columns to the job's own rows. Those of other tables are left to each source."""
        if role not in OWN_ROLES:
            return rows
        rows = self.selection.apply(rows, wanted)
        if role == "train" and self.data.has_target:
            rows.labelling, rows.in_folds = self.labelling, in_folds
            if self.label_source and LISTED in rows.columns:
                rows.columns |= self.label_source.columns(rows, self.labelling)
            if in_folds and self.labelling.folds.column is None:
                rows.columns[self.labelling.folds.name] = to_arrow(self.labelling.deal_folds(rows))
        return rows


def _places(split: Split) -> hashing.Hashes:
    """A word for each row from its file's name and its place there."""
    names: Sequence[int] = hashing.hash_values(texts([piece.source.name for piece in split.pieces])).tolist()
    return np.concatenate(
        [
            hashing.seeded(name, np.arange(piece.first_row, piece.first_row + piece.rows, dtype=np.uint64))
            for name, piece in zip(names, split.pieces, strict=True)
        ]
    )
