"""The rows that feed a feature: the job's own, some of them, or those of another table."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role, place_of
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.input.timing import Timing
from keyfold.io.arrays import is_true
from keyfold.io.expressions import Expression
from keyfold.io.types import conform

OWN_TABLE = "rows"  # Train and test together, as one table of the state.


def table_of(role: Role) -> Role:
    return OWN_TABLE if role in OWN_ROLES else role


@dataclass(frozen=True)
class Selection:
    """Derived columns and a filter."""

    derived: Mapping[str, Expression] = field(default_factory=dict)
    where: Expression | None = None

    def with_sources(self, names: Iterable[str]) -> set[str]:
        """These columns, the filter's, and those that they are derived from."""
        needed = {*names, *(self.where.needs if self.where else ())}
        for name, expression in reversed(list(self.derived.items())):
            if name in needed:
                needed.update(expression.needs)
        return needed

    def apply(self, rows: Rows, wanted: Iterable[str]) -> Rows:
        rows = Rows(rows.count, dict(rows.columns), rows.labelling, rows.in_folds)
        if self.where:
            # The rest is derived afterwards, so that a row which is left out cannot make an expression fail.
            self._derive(rows, self.with_sources(()))
            rows = rows.filter(is_true(self.where.evaluate(rows.columns, rows.count)))
        self._derive(rows, self.with_sources(wanted))
        return rows

    def _derive(self, rows: Rows, names: Collection[str]) -> None:
        for name, expression in self.derived.items():
            if name in names and name not in rows.columns:
                rows.columns[name] = expression.evaluate(rows.columns, rows.count)


@dataclass(frozen=True)
class Source:
    name: str = ""  # As in `tables`. Empty for the job's own rows as they stand.
    table: Role = field(default=OWN_TABLE, compare=False)  # The files that it is read from.
    timing: Timing | None = field(default=None, compare=False)
    selection: Selection = field(default=Selection(), compare=False)
    # For keys that it and the job's own rows hash differently, as a decimal and an integer do, their common type.
    key_types: dict[str, pa.DataType] = field(default_factory=dict, compare=False)
    stored_names: Mapping[str, str] | None = field(default=None, compare=False)  # Of a side table's columns.

    def with_sources(self, names: Iterable[str]) -> set[str]:
        if self.stored_names:
            return {self.stored_names[name] for name in names}
        return self.selection.with_sources([*names, *([self.timing.column] if self.timing else [])])

    def view(self, rows: Rows, wanted: Iterable[str]) -> Rows:
        """This source's rows among those of its table."""
        if not self.name:
            return rows
        if self.stored_names:
            return Rows(rows.count, {name: rows.columns[self.stored_names[name]] for name in wanted})
        needed = self.with_sources(wanted)
        given = {name: column for name, column in rows.columns.items() if name in needed}
        return self.selection.apply(replace(rows, columns=given, labelling=None, in_folds=False), needed)

    def with_key_types(self, rows: Rows, key: Key) -> Rows:
        """Rows that feed or ask, with the key as it is hashed."""
        if self.key_types.keys().isdisjoint(key):
            return rows
        columns = {name: rows.columns[name] for name in key}
        for name in self.key_types.keys() & columns.keys():
            columns[name] = conform(columns[name], self.key_types[name], (), f'{place_of(self.table)}, "{name}"')
        return Rows(rows.count, columns)
