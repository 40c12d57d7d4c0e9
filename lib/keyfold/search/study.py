"""What the steps of a search share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.job import Job
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.kernels.arrays import as_float32, floats
from keyfold.engine.kernels.kernel import Counts, Floats
from keyfold.io.arrays import Array
from keyfold.search.budget import Budget
from keyfold.search.proposal import Derived, Entry, Proposal, with_needs
from keyfold.search.roles import ColumnRole, quoted
from keyfold.search.sample import SearchSample
from keyfold.search.tables.table import SampledTable
from keyfold.search.workbench import Workbench
from keyfold.training.learners import monotone_signs
from keyfold.training.profile import Profile
from keyfold.training.selection import named
from keyfold.training.task import Task, checked_rates_and_weights, task_for


@dataclass
class Study:
    job: Job  # What the user said.
    sample: SearchSample
    bench: Workbench
    budget: Budget
    proposal: Proposal
    tables: dict[str, SampledTable] = field(default_factory=dict)  # Those that features may come from.
    pairs: Sequence[Entry] = ()  # The texts to compare, which need no search.

    def named(self, *roles: ColumnRole) -> list[str]:
        return [name for name, role in self.proposal.roles.items() if role in roles]

    @cached_property
    def table(self) -> SampledTable:
        """The job's own rows."""
        return SampledTable(self.sample.name, {}, self.bench.rows)

    def profile(self, name: str) -> Profile:
        return self.table.profile(name)

    def repeats(self, name: str) -> bool:
        """Whether enough rows share a value for the column to be part of a key."""
        return self.profile(name).distinct < 0.99 * self.profile(name).filled

    def free_name(self, name: str) -> str:
        return self.table.free_name(name, taken=[*self.job.keys, *self.bench.keys])

    def finest_first(self, *roles: ColumnRole) -> list[str]:
        return sorted(self.named(*roles), key=lambda name: -self.profile(name).distinct)

    def declared_categories(self) -> list[str]:
        return named(self.job.model.categories, self.bench.rows.columns)

    def column(self, name: str) -> pa.Array:
        return self.bench.rows.columns[name]

    @cached_property
    def times(self) -> Counts | None:
        """In the engine's ticks."""
        timing = self.bench.labelling.timing
        return timing.times(self.bench.rows) if timing else None

    @cached_property
    def seconds(self) -> Floats:
        """The times of a job that has them, whatever their unit."""
        assert self.times is not None and self.bench.labelling.timing
        return self.times / self.bench.labelling.timing.ticks_per_second

    @cached_property
    def task(self) -> Task:
        known = self.bench.labels[~np.isnan(self.bench.labels)]
        return task_for(self.job, known, self.bench.labelling.target.classes)

    @property
    def labels(self) -> Floats:
        """What the model is fitted to: with an exposure, the rate."""
        return self._labels_and_weights[0]

    @property
    def weights(self) -> Floats | None:
        return self._labels_and_weights[1]

    @cached_property
    def _labels_and_weights(self) -> tuple[Floats, Floats | None]:
        return checked_rates_and_weights(self.bench.labels, self.job.data, self.bench.rows.floats)

    @cached_property
    def constrained(self) -> set[str]:
        """The columns with a monotone constraint, which a feature made from them would break."""
        return set(monotone_signs(self.job.model))

    def derive(self, name: str, sql: str, why: str, role: ColumnRole) -> str:
        """Adds a column under a name that is free, which it returns."""
        self.table.derive(name := self.free_name(name), sql)
        self.proposal.derived[name] = Derived(sql, why)
        self.proposal.roles[name] = role if self.profile(name).distinct > 1 else ColumnRole.CONSTANT
        return name

    def suggest(self, section: str, setting: str, value: object, why: str) -> None:
        self.proposal.settings[section, setting] = value, why

    def add_table(self, table: SampledTable) -> None:
        """Lets features come from it. Its columns must all be there by now."""
        self.tables[table.name] = table
        kept = ("delay", "time_zone") if table.time else ("static",)
        given = {name: value for name, value in table.given.items() if name in kept}
        self.bench.add_table(table.name, table.columns, time=table.time, time_unit=table.time_unit, **given)

    def compute(self, entries: Sequence[Entry], rows: Rows | None = None) -> dict[Entry, list[Array]]:
        """Each entry's columns, as a run would compute them and a model would get them."""
        if not entries:
            return {}
        needed = with_needs(entries)
        made = dict(zip(needed, self.bench.columns_of([*map(self._written, needed)], rows), strict=True))
        return {entry: [as_float32(floats(column)) for column in made[entry].values()] for entry in entries}

    def _written(self, entry: Entry) -> dict[str, Any]:
        if entry.family == "pair":
            return entry.settings("") | {"name": f" pair {entry.key}"}
        if entry.table:
            return entry.settings(self._key_name(entry.key))
        self.bench.keys[name := f" key {entry.key}"] = entry.key  # Its name in the job is chosen last.
        return entry.settings(name)

    def _key_name(self, key: Key) -> str:
        names = self.proposal.key_names
        if key not in names:
            names[key] = key[0] if len(key) == 1 else self.free_name("_".join(key))
            self.bench.keys |= {names[key]: key} if len(key) > 1 else {}
        return names[key]

    def name_of(self, entry: Entry) -> str:
        """The name of a formula, or of a feature from another table."""
        if entry.family == "formula":
            return str(entry.column)
        key, span = self._key_name(entry.key), f"decay_{entry.half_life}" if entry.half_life else entry.window
        what = (
            [entry.column, entry.statistic or entry.family, "by", key]
            if entry.column
            else [key, entry.family, entry.statistic]
        )
        return "_".join(filter(None, [entry.table, *what, span]))

    def formula(self, name: str, sql: str, *terms: Entry) -> Entry:
        """`sql` has a `{}` for each of the terms."""
        return Entry("formula", (), name, sql=sql.format(*(quoted(self.name_of(term)) for term in terms)), needs=terms)
