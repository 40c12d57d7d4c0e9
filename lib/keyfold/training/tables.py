"""Reads a published feature table a file at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Floats
from keyfold.engine.sinks import REPLACED_LABELS
from keyfold.errors import KeyfoldError
from keyfold.io.location import Location
from keyfold.io.parquet import count_rows, read_schema, read_table


@dataclass(frozen=True)
class PublishedTable:
    folder: Location
    rows: int

    @cached_property
    def row_counts(self) -> dict[Location, int]:
        files = [self.folder / name for name in self.folder.files() if name.startswith("part-")]
        counts = {file: count_rows(file) for file in files}
        if sum(counts.values()) != self.rows:
            raise KeyfoldError(f"{self.folder} no longer holds the rows that were published. Build the features again.")
        return counts

    @cached_property
    def files(self) -> list[Location]:
        return list(self.row_counts)

    @cached_property
    def schema(self) -> pa.Schema:
        return read_schema(self.files[0])

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        columns = list(dict.fromkeys(columns))
        text = [name for name in columns if pa.types.is_string(self.schema.field(name).type)]
        for location in self.files:
            yield read_table(location, columns, coded=text)

    def replaced_labels(self) -> Iterator[pa.Array | None]:
        """For each file, the labels that its rows had before their last, if any had."""
        folder = self.folder.parent / REPLACED_LABELS
        names = folder.files()
        for file in self.files:
            yield read_table(folder / file.name)[0].combine_chunks() if file.name in names else None

    def numbers(self, name: str) -> Floats:
        return np.concatenate([floats(chunk) for chunk in self.chunks(name)])

    def chunks(self, column: str) -> list[pa.Array]:
        return [chunk for part in self.parts([column]) for chunk in part[column].chunks]
