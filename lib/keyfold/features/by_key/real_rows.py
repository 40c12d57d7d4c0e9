"""Finds the synthetic rows of a padded test set, whose values were each drawn from other rows.

A real row has at least one value that occurs once in the test set. A copied value occurs at least twice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.engine.datasets import SplitDataset
from keyfold.engine.execution import Execution, Stage
from keyfold.engine.input.reader import Sidecar
from keyfold.engine.input.rows import REAL
from keyfold.engine.input.source import Source
from keyfold.engine.operators.base import operators_for
from keyfold.engine.sinks import Sink
from keyfold.errors import InputError, listing
from keyfold.features.by_key.count import Count
from keyfold.io.arrays import present, raw, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import Written, part_name, read_table, write_table
from keyfold.io.splits import Split
from keyfold.io.types import decoded, without_nan


@dataclass(frozen=True)
class _Judge(Sink):
    unique: Sequence[Count]
    folder: Location

    def needs(self, split: Split) -> Sequence[str]:
        return []

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        real = np.zeros(count, bool)
        for feature in self.unique:
            real |= (raw(columns[feature.name]) > 0) & present(without_nan(decoded(columns[feature.key[0]])))
        return write_table(pa.table({REAL: to_arrow(real)}), self.folder / part_name(split.number))


def find_real_rows(columns: Sequence[str], data: SplitDataset) -> SplitDataset:
    """The same rows, of which the test rows also say whether they are real."""
    if not (test := [split for split in data.splits if split.role == "test"]):
        return data
    unique, folder = (
        [Count(f" unique {column}", (column,), "unique") for column in columns],
        data.context.scratch / "real",
    )
    execution = Execution(Stage(operators_for(unique)), Source(), label_sums=(), is_pooled=True, spreads=False)
    context = replace(data.context, progress=data.context.progress.within("Finding the real rows"))
    _, outcome = replace(data, splits=test, context=context).run(execution, {}, _Judge(unique, folder))
    rows = sum(table.rows for table in outcome.tables.values())
    marks = (read_table(folder / part_name(split.number))[REAL] for split in test)
    real = sum(chunk.true_count for column in marks for chunk in column.chunks)
    if rows and not real:
        raise InputError(f"data.padded: no value of {listing(columns, 3)} occurs once. Name columns with finer values.")
    data.context.progress.note(f"{real:,} of the {rows:,} test rows are real, and only those are counted.")
    return replace(data, reader=data.reader.with_computed(Sidecar(folder, [REAL], {split.number for split in test})))
