"""The tasks that rearrange the files of an `--out` folder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.commands.out.replacing import dates_of
from keyfold.commands.out.same_rows import SameRows
from keyfold.config.patterns import folded
from keyfold.io.arrays import texts, to_arrow
from keyfold.io.lakes.writing import NO_VALUE, comparable, grouped, whole
from keyfold.io.location import Location
from keyfold.io.parquet import opened, read_table, write_table
from keyfold.io.types import decoded, round_trip
from keyfold.store.row_set import RowSet


@dataclass(frozen=True)
class Thinning:
    files: Sequence[tuple[Location, RowSet, Location]]  # Each with the rows that it loses, and a place for the rest.

    def __call__(self, number: int) -> None:
        file, gone, destination = self.files[number]
        rows = read_table(file)
        write_table(rows.filter(to_arrow(~gone.flags(0, len(rows)))), destination)


@dataclass(frozen=True)
class Sorting:
    """Cuts each file by a column, which the parts then lack. Rows without that column go by the date of their time."""

    files: Sequence[Location]
    column: str
    day: str  # As the folder's name spells it.
    work: Location
    same: SameRows

    def __call__(self, number: int) -> dict[str, tuple[Location, int]] | None:
        """Each day's part and its rows, with one for `day` even if it is empty. None if the column holds no days."""
        rows = read_table(self.files[number])
        name = next((name for name in rows.column_names if folded(name) == folded(self.column)), None)
        if (days := self._spelled(whole(rows[name]) if name else self._dates(rows))) is None:
            return None
        rows, parts = rows.drop_columns(name or []), {}
        by_day = {day.as_py() or NO_VALUE: own for [day], own in grouped(rows, [days])}
        for place, (day, own) in enumerate(({self.day: rows[:0]} | by_day).items()):
            write_table(own, file := self.work / f"day-{number}-{place}.tmp")
            parts[day] = file, len(own)
        return parts

    def _dates(self, rows: pa.Table) -> pa.Array:
        assert self.same.timing
        dates = dates_of(whole(rows[self.same.written_as(self.same.timing.column)]), self.same.timing, self.same.zone)
        return pc.strftime(dates, "%Y-%m") if self.day.count("-") == 1 else dates

    def _spelled(self, values: pa.Array) -> pa.Array | None:
        """None if they are times of day, for which there would be a folder each."""
        if kinds.is_timestamp(values.type) and (values := round_trip(values, pa.date32())) is None:
            return None
        spelled = values.cast(pa.string())
        if kinds.is_date(values.type) and self.day.isdigit():
            return pc.replace_substring(spelled, "-", "")
        return pc.if_else(pc.fill_null(is_value(values, self.day), False), self.day, spelled)


def is_value(column: pa.Array, spelled: str) -> pa.Array:
    """Whether each row has the value that a folder's name spells."""
    column = decoded(column)
    with suppress(pa.ArrowException):
        return pc.equal(column, texts([spelled]).cast(column.type)[0])
    return pa.nulls(len(column), pa.bool_())


def extremes_in(file: Location, names: Sequence[str]) -> tuple[list[str], list[dict[str, tuple[Any, Any]]]]:
    """A file's columns, and for each group of its rows the least and greatest value of some of them."""
    with opened(file) as opened_file:
        schema, metadata = opened_file.schema_arrow, opened_file.metadata
        leaves = {path[0]: leaf for leaf, path in enumerate(opened_file.reader.column_paths) if len(path) == 1}
    groups = []
    for group in (metadata.row_group(n) for n in range(metadata.num_row_groups) if metadata.row_group(n).num_rows):
        groups.append(found := dict[str, tuple[Any, Any]]())
        for name in leaves.keys() & names:
            facts, type_ = group.column(leaves[name]).statistics, schema.field(name).type
            if facts and facts.has_min_max and not facts.null_count and getattr(type_, "unit", "us") == "us":
                found[name] = tuple(comparable(pa.array([facts.min, facts.max], type_)))
    return schema.names, groups
