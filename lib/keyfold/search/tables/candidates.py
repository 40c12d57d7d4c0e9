"""The features that a route routes, in two rounds: a first look at every column, and then more of those that tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.durations import PAST
from keyfold.io.types import is_number
from keyfold.plan.names import is_named_as_id, words
from keyfold.search import calendar, roles
from keyfold.search.proposal import Entry
from keyfold.search.roles import quoted
from keyfold.search.study import Study
from keyfold.search.tables.schema import Route
from keyfold.search.tables.table import SampledTable

MOST_WINDOWS = 4
MOST_VALUES = 4  # Of one column, that get a filter.
FEW_VALUES = 12  # Whole numbers with no more may be codes.
COMMON, RARE = 0.05, 0.002  # The least share of the rows for a filter: among many values, and among few.


@dataclass(frozen=True)
class Condition:
    """Holds for some of a table's rows."""

    label: str  # For names.
    sql: str
    holds: pa.Array
    is_of_missing: bool = False


class ColumnUses:
    """A table's columns by their use. Each common value of a category gets a derived column of 0 and 1."""

    def __init__(self, table: SampledTable, not_values: set[str], barred: Sequence[str]) -> None:
        self.numbers: list[str] = []
        self.categories: list[str] = []
        self.conditions: dict[str, Condition] = {}  # By the column that is 1 where they hold.
        step = table.rows.count // 20_000 + 1
        time = roles.mean_ranks(table.rows.coded(table.time)[::step]) if table.time else None
        for name, column in [*table.columns.items()]:
            is_value = is_number(column.type) or column.type == "string"
            if not is_value or name == table.time or name in barred or name in table.derived:
                continue
            profile, is_key = table.profile(name), name in not_values or is_named_as_id(name)
            if profile.distinct == table.rows.count and profile.are_codes and (is_key or profile.is_text):
                continue
            if profile.is_text or is_key:
                self.categories.append(name)
            elif time is not None and roles.restates(table.rows.coded(name)[::step], time):
                continue
            elif profile.distinct > 1:
                self.numbers.append(name)
            for condition in self._conditions(table, name, is_code=name in self.categories):
                is_own_flag = name in self.numbers and profile.distinct == 2 and not condition.is_of_missing
                flag = name if is_own_flag else table.free_name(condition.label)
                if not is_own_flag:
                    table.derive(flag, f"({condition.sql})::int", condition.holds.cast(pa.int32()))
                self.conditions[flag] = condition

    @staticmethod
    def _conditions(table: SampledTable, name: str, is_code: bool) -> Iterator[Condition]:
        column, profile = table.columns[name], table.profile(name)
        if COMMON <= column.null_count / len(column) <= 1 - RARE:
            yield Condition(f"{name}_missing", f"{quoted(name)} is null", column.is_null(), is_of_missing=True)
        is_few = profile.distinct <= FEW_VALUES
        has_levels = (is_few and profile.are_codes) or (is_code and name in table.stored)
        if not has_levels:
            return
        common = profile.commonest(2 * MOST_VALUES if is_few and is_code else MOST_VALUES)
        is_flag = profile.distinct == 2 and not is_code  # Its rarer value says all that there is to say.
        for value, rows in islice(zip(common.values, common.rows, strict=True), is_flag, None):
            if (RARE if is_few else COMMON) <= rows / len(column) < 1 - RARE:
                text = value.cast(pa.string()).as_py()
                literal = "'" + text.replace("'", "''") + "'" if profile.is_text else text
                label = "_".join([name, *words(text.replace("-", "minus "))])[:40]
                yield Condition(label, f"{quoted(name)} = {literal}", pc.equal(column, value))


@dataclass(eq=False)
class FeatureGenerator:
    study: Study
    route: Route
    columns: ColumnUses

    @cached_property
    def base(self) -> Entry:
        """The count of the route's rows, of which every other entry is a variant."""
        route, needs = self.route, []
        if route.through:
            latest = Entry("previous", route.through.key, route.key[0], table=route.through.table.name)
            needs.append(self.study.formula(route.key[0], "{}", latest))
        return Entry("count", route.key, table=route.table.name, needs=tuple(needs))

    def _entry(self, family: str, column: str | None = None, statistic: str | None = None, **span: str | None) -> Entry:
        return replace(self.base, family=family, column=column, statistic=statistic, **span)  # type: ignore[arg-type]

    @cached_property
    def windows(self) -> list[str]:
        """From the ages of the freshest rows that the training rows see, to the age of a long history."""
        if not self.route.table.time:
            return []
        entries = [self._entry("since", statistic=end) for end in ("previous", "first")]
        latest, first = (ages[ages > 0] for (ages,) in self.study.compute(entries).values())
        if not len(latest) or not len(first):
            return []
        return calendar.lengths_between(np.quantile(latest, 0.1), np.quantile(first, 0.75), MOST_WINDOWS)

    def first_look(self) -> Iterator[Entry]:
        """The likeliest first."""
        columns, windows = self.columns, self.windows
        flags = [name for name in columns.conditions if name not in columns.numbers]
        categories = [name for name in columns.categories if name not in self.route.key]
        if not self.route.table.time:
            yield self.base
            yield from (self._entry("aggregate", name, "mean") for name in (*columns.numbers, *flags))
            yield from (self._entry("nunique", name) for name in categories)
        elif windows:
            yield self._entry("since", statistic="previous")
            yield from (self._entry("previous", name) for name in columns.numbers)
            yield self._entry("since", statistic="first")
            if self.route.table.is_unique(self.route.key):  # There is no more to say of one row.
                yield from (self._entry("previous", name) for name in flags)
                return
            middle = windows[len(windows) // 2]
            yield from self._counts()
            yield from (self._entry("aggregate", name, "mean", half_life=middle) for name in (*columns.numbers, *flags))
            yield from (self._entry("nunique", name, window=middle) for name in categories)
            yield from (
                self._entry("aggregate", name, "sum", half_life=windows[0]) for name in (*columns.numbers, *flags)
            )

    def _counts(self) -> Iterator[Entry]:
        yield from (self._entry("count", window=window) for window in (*self.windows, PAST))
        yield from (self._entry("count", half_life=half_life) for half_life in self.windows)

    def closer_look(self, column: str | None) -> Iterator[Entry]:
        """More of one column, or with None of the rows as such."""
        table, windows = self.route.table, self.windows
        spans: list[str | None] = [*windows, PAST] if table.time else [None]
        if table.time and table.is_unique(self.route.key):
            return
        if column is None:
            yield from self._ratios([self._entry("count", window=window) for window in spans])
        elif column in self.columns.categories:
            yield from (self._entry("nunique", column, window=window) for window in spans)
        else:
            means = [self._entry("aggregate", column, "mean", window=window) for window in spans]
            yield from means
            yield from (self._entry("aggregate", column, "mean", half_life=half_life) for half_life in windows)
            if column in self.columns.conditions:
                yield from self._filtered(self.columns.conditions[column])
                return
            for statistic in ("sum", "min", "max", "std"):
                yield from (self._entry("aggregate", column, statistic, window=window) for window in spans)
            yield from (self._entry("aggregate", column, "sum", half_life=half_life) for half_life in windows)
            yield from self._ratios(means)

    def _ratios(self, by_window: Sequence[Entry]) -> Iterator[Entry]:
        """Each window's value over the next longer one's, which shows a change of pace or of level."""
        for short, long in pairwise(by_window):
            yield self.study.formula(f"{self.study.name_of(short)}_over_{long.window}", "{} / {}", short, long)

    def _filtered(self, condition: Condition) -> Iterator[Entry]:
        """The count, the recency and the amounts of the rows for which a condition holds."""
        source = self.route.table
        name = f"{source.name}_{condition.label}"
        if name not in self.study.tables:
            self.study.add_table(source.where(name, condition.sql, condition.holds.fill_null(False)))
        entries = [*self._counts(), self._entry("since", statistic="previous")] if source.time else [self.base]
        for number in [name for name in self.columns.numbers if name not in self.columns.conditions][:3]:
            spans: Sequence[str | None] = self.windows[1::2] if source.time else [None]
            entries += [self._entry("aggregate", number, "sum", window=window) for window in spans]
        yield from (replace(entry, table=name) for entry in entries)
