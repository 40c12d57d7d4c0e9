"""Where rows go once they have their features."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from keyfold.config.tables import Role
from keyfold.engine.input.labelling import REPLACED
from keyfold.io.location import Location
from keyfold.io.parquet import Written, part_name, write_own, write_table
from keyfold.io.splits import Split

REPLACED_LABELS = "state/replaced-labels"  # In a full build's folder. Its files are named as the training table's are.


class Sink(ABC):
    @abstractmethod
    def needs(self, split: Split) -> Sequence[str]:
        """The input and derived columns that it uses, and the features of earlier stages."""

    @abstractmethod
    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written: ...


@dataclass(frozen=True)
class TableSink(Sink):
    """Writes each split's rows, with their features, to a parquet file."""

    schemas: Mapping[Role, pa.Schema]
    files: Sequence[Location]  # One for each split, by its number.

    def needs(self, split: Split) -> Sequence[str]:
        return self.schemas[split.role].names

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        """A column of the schema that these rows lack is missing in all of them."""
        fields = self.schemas[split.role]
        arrays = [columns[field.name] if field.name in columns else pa.nulls(count, field.type) for field in fields]
        schema = pa.schema(field.with_type(array.type) for field, array in zip(fields, arrays, strict=True))
        return write_table(pa.Table.from_arrays(arrays, schema=schema), self.files[split.number])


@dataclass(frozen=True)
class ReplacedLabelsSink(Sink):
    """Keeps, for validation, the labels that a split's rows had before their last. The rows go on to another sink."""

    sink: Sink
    folder: Location

    def needs(self, split: Split) -> Sequence[str]:
        return self.sink.needs(split)

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        if REPLACED in columns:
            write_own(pa.table({"replaced": columns[REPLACED]}), self.folder / part_name(split.number))
        return self.sink.write(split, count, columns)


@dataclass(frozen=True)
class SidecarSink(Sink):
    """Keeps some columns for a later stage."""

    folder: Location
    names: Sequence[str]

    def needs(self, split: Split) -> Sequence[str]:
        return []

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        return write_own(pa.table({name: columns[name] for name in self.names}), self.folder / part_name(split.number))
