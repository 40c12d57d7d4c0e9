"""The rows that feed a feature: the job's own, some of them, or those of another table."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role, place_of
from keyfold.engine.input.label_events import LABEL, SIGN, SINCE, UNTIL, label_events
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels.kernel import Flags
from keyfold.io.arrays import is_true
from keyfold.io.expressions import Expression
from keyfold.io.types import conform

OWN_TABLE = "rows"  # Train and test together, as one table of the state.


def table_of(role: Role) -> Role:
    return OWN_TABLE if role in OWN_ROLES else role


def meets(rows: Rows, condition: Expression) -> Flags:
    return is_true(condition.evaluate(rows.columns, rows.count))


@dataclass(frozen=True)
class Selection:
    """Derived columns and a filter."""

    derived: Mapping[str, Expression] = field(default_factory=dict)
    where: Expression | None = None
    # For a stored column, the derived one that takes its place once all have been worked out.
    replaced: Mapping[str, str] = field(default_factory=dict)
    entry_where: Expression | None = None  # One entry's own filter, which comes last.

    def with_sources(self, names: Iterable[str]) -> set[str]:
        """These columns, the filters', and those that they are derived from."""
        needed = {*names, *(self.entry_where.needs if self.entry_where else ())}
        return self._with_derived({*needed, *(self.replaced[name] for name in needed & self.replaced.keys())})

    def _with_derived(self, names: Iterable[str]) -> set[str]:
        needed = {*names, *(self.where.needs if self.where else ())}
        for name, expression in reversed(list(self.derived.items())):
            if name in needed:
                needed.update(expression.needs)
        return needed

    def apply(self, rows: Rows, wanted: Iterable[str]) -> Rows:
        rows = Rows(rows.count, dict(rows.columns), rows.labelling, rows.in_folds)
        if self.where:
            # The rest is derived afterwards, so that a row which is left out cannot make an expression fail.
            self._derive(rows, self._with_derived(()))
            rows = rows.filter(meets(rows, self.where))
        self._derive(rows, self.with_sources(wanted))
        rows.columns |= {name: rows.columns[new] for name, new in self.replaced.items() if new in rows.columns}
        if not self.entry_where:
            return rows
        chosen = rows.filter(meets(rows, self.entry_where))
        return chosen if rows.places is None else replace(chosen, places=rows.places[chosen.places])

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
    part_of: "Source | None" = field(default=None, compare=False)  # If one entry has narrowed it.
    reads_labels: bool = field(default=False, compare=False)  # Then its rows are `label_events`.
    # Whether those arrive in another order than that of their own times, and may be replaced.
    is_out_of_order: bool = field(default=False, compare=False)

    @property
    def whole(self) -> "Source":
        """As the job names it: one of `tables`, or its own rows."""
        return self.part_of or self

    def narrowed(self, condition: Expression, timing: Timing | None) -> "Source":
        selection, name = replace(self.selection, entry_where=condition), f"{self.name} where {condition.sql}"
        return replace(self, name=name, timing=self.timing or timing, selection=selection, part_of=self.whole)

    def as_label_events(self, of_job: Timing) -> "Source":
        """Labels that all wait equally long are the rows of a table with that delay."""
        timing = self.timing or of_job
        labels = replace(self, name=self.name or " labels", timing=timing, reads_labels=True)
        labels = labels if self.name else replace(labels, part_of=self)
        if of_job.label_known or timing.column != of_job.column:
            return replace(labels, is_out_of_order=True)
        wait = of_job.ticks(of_job.label_delay) + of_job.ticks(of_job.label_every)
        return replace(labels, timing=replace(timing, delay=max(timing.delay, wait)))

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
        needed = self.with_sources(wanted := [*wanted, *([self.timing.column] if self.timing else [])])
        if self.reads_labels and not rows.labelling:
            return Rows(0, dict.fromkeys([*needed, LABEL, SINCE, UNTIL, SIGN], pa.nulls(0)))
        if self.reads_labels:
            return self.selection.apply(label_events(rows, needed), wanted)
        given = {name: column for name, column in rows.columns.items() if name in needed}
        return self.selection.apply(replace(rows, columns=given, labelling=None, in_folds=False), wanted)

    def with_key_types(self, rows: Rows, key: Key) -> Rows:
        """Rows that feed or ask, with the key as it is hashed."""
        if self.key_types.keys().isdisjoint(key):
            return rows
        columns = {name: rows.columns[name] for name in key}
        for name in self.key_types.keys() & columns.keys():
            columns[name] = conform(columns[name], self.key_types[name], (), f'{place_of(self.table)}, "{name}"')
        return Rows(rows.count, columns)
