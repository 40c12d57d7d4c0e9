"""A table in memory, with the settings that make a job read it the same way."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.patterns import folded
from keyfold.config.section import items_of
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.kernels.grouping import Groups, code
from keyfold.io.arrays import Array, present, to_arrow
from keyfold.io.expressions import compile_expression, names_in
from keyfold.io.types import common_type
from keyfold.search.roles import quoted
from keyfold.training.profile import Profile


@dataclass(frozen=True)
class ParentJoin:
    """Columns that a table takes from a parent, which has one row for each value of the key."""

    parent: str  # Its name.
    path: str
    key: Mapping[str, str]  # Both map a name in the child to the name in the parent.
    columns: Mapping[str, str]
    parent_names: Collection[str]

    def settings(self, used: Collection[str] | None = None) -> dict[str, Any]:
        columns = {name: source for name, source in self.columns.items() if used is None or name in used}
        renamed = {name: source for name, source in self.key.items() if name != source} | columns
        key = list(self.key)
        settings: dict[str, Any] = {"table": self.path, "key": key if len(key) > 1 else key[0]}
        is_whole = renamed == {name: name for name in self.parent_names if name not in key}
        return settings if is_whole else settings | {"columns": renamed}


@dataclass(eq=False)
class SampledTable:
    name: str
    given: dict[str, Any]  # What the user said of it, such as its path.
    rows: Rows
    time: str | None = None
    time_unit: str | None = None
    joins: list[ParentJoin] = field(default_factory=list)
    derived: dict[str, str] = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, given: Mapping[str, Any], columns: Mapping[str, pa.Array]) -> "SampledTable":
        return cls(name, dict(given), Rows(len(next(iter(columns.values()))), dict(columns)))

    @property
    def columns(self) -> dict[str, pa.Array]:
        return self.rows.columns

    @property
    def stored(self) -> list[str]:
        """The columns that it had before the search added any."""
        added = {*self.derived, *(name for join in self.joins for name in join.columns)}
        return [name for name in self.columns if name not in added]

    def profile(self, name: str) -> Profile:
        return self.rows.once(("profile", name), lambda: Profile.of(self.rows.coded(name)))

    def holds_codes(self, name: str) -> bool:
        column = self.columns[name]
        is_flat = not (pa.types.is_nested(column.type) or pa.types.is_boolean(column.type))
        return is_flat and self.profile(name).distinct > 1 and self.profile(name).are_codes

    def is_unique(self, key: Key) -> bool:
        return self.rows.groups(key).count == self.rows.count

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.columns)

    def free_name(self, *wishes: str, taken: Iterable[str] = ()) -> str:
        """The first of the wishes that is no column's name, or else the last with underscores added."""
        names = {*map(folded, [*self.columns, *taken])}
        longer = (wishes[-1] + "_" * count for count in range(1, len(names) + 2))
        return next(name for name in (*wishes, *longer) if folded(name) not in names)

    def evaluate(self, sql: str) -> pa.Array:
        types = {name: column.type for name, column in self.columns.items()}
        return compile_expression(f"tables.{self.name}", sql, types).evaluate(self.columns, self.rows.count)

    def derive(self, name: str, sql: str, column: pa.Array | None = None) -> str:
        """`column` is the result, if the caller has it already."""
        self.columns[name], self.derived[name] = self.evaluate(sql) if column is None else column, sql
        return name

    def copy_column(self, source: str, name: str) -> None:
        if name != source:
            self.derive(name, quoted(source), self.columns[source])

    def where(self, name: str, sql: str, keep: pa.Array) -> "SampledTable":
        """A table of the rows to `keep`, which are those for which `sql` holds."""
        columns = {column: pc.filter(values, keep) for column, values in self.columns.items()}
        rows, conditions = Rows(keep.true_count, columns), [*self.conditions, sql]
        return replace(self, name=name, rows=rows, joins=[*self.joins], derived={**self.derived}, conditions=conditions)

    def parent_rows(self, parent: "SampledTable", key: Mapping[str, str]) -> pa.Array:
        """For each row, its row in the parent, or null."""
        both = []
        for name, source in key.items():
            pair = self.columns[name], parent.columns[source]
            type_ = common_type(pair[0].type, pair[1].type)
            both.append(code(*(column.cast(type_, safe=False) for column in pair)))
        groups = Groups.of(*both)
        places: Array = np.full(groups.count, -1)
        places[groups.ids[self.rows.count :]] = np.arange(parent.rows.count)
        places = places[groups.ids[: self.rows.count]]
        is_keyed = np.logical_and.reduce([present(self.columns[name]) for name in key])
        return to_arrow(places, is_keyed & (places >= 0))

    def join(
        self, parent: "SampledTable", key: Mapping[str, str], sources: Iterable[str], prefix: str
    ) -> dict[str, str]:
        """Adds some of the parent's columns, with a prefix where a name is taken. Returns their sources by name."""
        places, columns = self.parent_rows(parent, key), {}
        for source in sources:
            name = self.free_name(source, f"{prefix}_{source}")
            self.columns[name], columns[name] = parent.columns[source].take(places), source
        if columns:
            self.joins.append(ParentJoin(parent.name, parent.given["path"], key, columns, parent.stored))
        return columns

    def settings(self, used: Iterable[str]) -> dict[str, Any]:
        """Its entry under `tables`, with no more than the `used` columns need."""
        needed = {
            *map(folded, used),
            folded(self.time or ""),
            *(name for sql in self.conditions for name in names_in(sql)),
        }
        derived, joins = dict[str, str](), list[dict[str, Any]]()
        for name, sql in reversed(self.derived.items()):
            if folded(name) in needed:
                derived, needed = {name: sql} | derived, needed | names_in(sql)
        for join in reversed(self.joins):
            if columns := [name for name in join.columns if folded(name) in needed]:
                joins, needed = [join.settings(columns), *joins], needed | {*map(folded, join.key)}
        conditions = [*filter(None, [self.given.get("where")]), *self.conditions]
        found = {
            "time": self.time,
            "time_unit": self.time_unit,
            "join": [*items_of(self.given.get("join")), *joins],
            "derive": (self.given.get("derive") or {}) | derived,
            "where": " and ".join(f"({sql})" if len(conditions) > 1 else sql for sql in conditions),
        }
        return self.given | {setting: value for setting, value in found.items() if value}
