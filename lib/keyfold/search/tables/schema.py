"""Works out how the tables hang together: which are joined to the training rows, and how the rest are reached.

- A table that has one row for each value of a key, and nothing that happens later than the training rows, is joined.
- Any other table is reached by a *route*: a key that it shares with the training rows.
- A table that lacks such a key, or a time, may take it from a parent, as an order's lines do from the order.
- A key's latest value in one table, such as a driver's team, leads on to the tables that have that column.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from keyfold.config.job import Job
from keyfold.engine.input.rows import Key
from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.grouping import sort_by
from keyfold.errors import InputError, suggest
from keyfold.io.types import is_number, is_time
from keyfold.plan.names import is_named_as_id
from keyfold.plan.time_columns import Time
from keyfold.search import roles
from keyfold.search.calendar import seconds_sql
from keyfold.search.roles import FEWEST_CODES, ColumnRole, quoted
from keyfold.search.tables.links import Basis, Link, links
from keyfold.search.tables.table import SampledTable
from keyfold.search.tables.times import choose_time, may_be_later, possible_times, time_in

MOST_KEYS = 3  # For one table.
MOST_JOIN_HOPS = 2
MOST_PARENT_COLUMNS = 10
SELDOM = 0.001  # The share of the rows for which a parent may be dated later, as by a clock that is off.


@dataclass(frozen=True, eq=False)
class Route:
    table: SampledTable
    key: Key  # Its columns have the same names in the table and in the training rows.
    through: "Route | None" = None  # If the key is not a column of the training rows: whose latest value it is.


@dataclass
class Schema:
    main: SampledTable  # The training and test rows.
    tables: list[SampledTable]
    routes: list[Route] = field(default_factory=list)
    keys: dict[SampledTable, set[str]] = field(default_factory=dict)  # Each table's columns that name things.
    times: dict[SampledTable, set[str]] = field(
        default_factory=dict
    )  # Those that are not the table's may lie in the future.
    ages: dict[str, str] = field(default_factory=dict)  # The dates that are joined, each with the SQL for its age.
    time_unit: str | None = None  # Of the job's time, where a table's dates show it.

    def is_used(self, table: SampledTable) -> bool:
        parents = {join.parent for child in (self.main, *self.tables) for join in child.joins}
        return table.name in parents or any(route.table is table for route in self.routes)


def discover(job: Job, main: SampledTable, tables: Sequence[SampledTable]) -> Schema:
    """Adds to the tables what they need, and to `main` the joined columns and any copy of a key under another name."""
    return _Discovery(job, main, tables).schema


class _Discovery:
    def __init__(self, job: Job, main: SampledTable, tables: Sequence[SampledTable]) -> None:
        data = job.data
        self.schema, self._main = Schema(main, []), main
        self._job_time = time_in(main, data.time, data.time_unit) if data.time else None
        self._labels = data.labels
        self._barred = {*data.labels, data.time, data.weight, data.exposure, job.folds.column}
        self._times = {table: self._times_of(job, table) for table in tables}
        self._parents = {table: [name for name in table.stored if self._is_primary(table, name)] for table in tables}
        self._joined: list[SampledTable] = []
        for _ in range(MOST_JOIN_HOPS):
            self._joined += [table for table in tables if table not in self._joined and self._join_to_main(table)]
        others = [table for table in tables if table not in self._joined]
        self._own_times = {table: self._time_of(table) for table in others}
        for table in others:
            self._take_from_parents(table, tables)
        self.schema.tables = [*self._joined, *map(self._with_time, others)]
        others = self.schema.tables[len(self._joined) :]
        for table in others:
            self.schema.routes += self._routes_to(table, self._links_to_main(table))
        for route in sorted(self.schema.routes, key=lambda route: -route.table.rows.count):  # The fullest record first.
            self.schema.routes += list(self._routes_from(route, others))
        for table in (table for table in others if not self.schema.is_used(table)):
            self.schema.routes += self._last_resort(table)

    def _times_of(self, job: Job, table: SampledTable) -> list[Time]:
        if not self._job_time or table.given.get("static"):
            return []
        times = possible_times(table, self._main, self._job_time)
        if not (name := (settings := job.tables[table.name]).time):
            return times
        if name not in table.columns:
            raise InputError(f'tables.{table.name}.time: no column named "{name}". {suggest(name, table.columns)}')
        found = [time for time in times if time.column == name and not settings.time_unit]
        return found or [time_in(table, name, settings.time_unit)]

    def _time_of(self, table: SampledTable) -> Time | None:
        return self._job_time and choose_time(table, self._times[table], self._job_time)

    def _keys(self, table: SampledTable) -> set[str]:
        return self.schema.keys.setdefault(table, set())

    def _plain(self, table: SampledTable) -> list[str]:
        """The columns that are neither times nor barred by their part in the job."""
        times = {time.column for time in self._times.get(table, ())} | {table.time}
        return [
            name
            for name in table.columns
            if name not in (self._barred if table is self._main else {*times, *self._labels})
        ]

    def _is_primary(self, table: SampledTable, name: str) -> bool:
        return name in self._plain(table) and table.holds_codes(name) and table.is_unique((name,))

    def _links_to_main(self, table: SampledTable, through_joins: bool = False) -> list[Link]:
        """One for each of the table's columns at most. Weak links count only where there is no other.

        Two tables may both have a `country` that they mean differently, so a joined column must look like a key.
        """
        main = self._main
        columns = [name for name in self._plain(main) if name not in main.derived]
        found = [
            link
            for link in links(main, table, columns, self._plain(table))
            if through_joins or link.column in (*main.stored, *self._keys(main)) or link.other in self._parents[table]
        ]
        best: dict[str, Link] = {}
        for link in [link for link in found if link.basis >= Basis.RARE_VALUES] or found:
            best.setdefault(link.other, link)
        return list(best.values())

    def _join_to_main(self, table: SampledTable) -> bool:
        main, given = self._main, table.given
        if given.keys() - {"path", "static"}:  # A join has no filter or time of its own.
            return False
        found = [link for link in self._links_to_main(table) if link.basis > Basis.VALUES and not link.as_text]
        # The row numbers of a table of events may happen to be called what the training rows' are.
        found = [link for link in found if link.basis > Basis.BARE_ID or not self._times[table]]
        keys = [{link.column: link.other} for link in found if table.is_unique((link.other,))][:1]
        if not keys and len(found) > 1 and table.is_unique(tuple(link.other for link in found)):
            keys = [{link.column: link.other for link in found}]
        if not keys or len(keys[0]) < len({*keys[0].values()}):
            return False
        (key,), times = keys, self._times[table]
        if self._job_time and any(self._share_later(main, self._job_time, table, key, time) for time in times):
            return False
        same = {link.other for link in found if link.basis is Basis.SAME_NAME}  # The training rows have them already.
        sources = [name for name in table.stored if name not in (*key.values(), *same, *self._labels)]
        sources = [name for name in sources if main.is_unique((*key,)) or not self._is_alias(table, name)]
        self._keys(main).update(key)
        self._keys(table).update(key.values())
        for name, source in main.join(table, key, sources, table.name).items():
            if self._job_time and is_time(main.columns[name].type):
                now = seconds_sql(self._job_time.column, main.columns[self._job_time.column].type, self._job_time.unit)
                self.schema.ages[name] = f"({now} - epoch({quoted(name)})) / {DAY}"
            elif is_named_as_id(source):
                self._keys(main).add(name)
        return True

    def _is_alias(self, table: SampledTable, name: str) -> bool:
        """Whether a column is just another name for each row, as a person's surname nearly is."""
        if table.columns[name].type != "string":
            return False
        profile = table.profile(name)
        is_alias = profile.distinct > max(profile.filled / 2, FEWEST_CODES)
        is_alias &= not is_named_as_id(name) or profile.distinct == table.rows.count
        return is_alias and not roles.type_in_disguise(profile)

    @staticmethod
    def _share_later(
        child: SampledTable, its_time: Time, parent: SampledTable, key: Mapping[str, str], time: Time
    ) -> float:
        """The share of a child's rows whose parent is dated later than they are."""
        places = floats(child.parent_rows(parent, key))
        matched = ~np.isnan(places)
        latest = time.seconds[places[matched].astype(int)] + may_be_later(time, its_time)
        return float((latest > its_time.seconds[matched]).sum() / len(places))

    def _take_from_parents(self, table: SampledTable, tables: Sequence[SampledTable]) -> None:
        own_time, inherited, columns = self._own_times[table], [], [*table.stored]
        direct = {link.other for link in self._links_to_main(table) if link.basis >= Basis.RARE_VALUES}
        for parent in tables:
            if parent is table or parent.given.keys() & {"where", "derive", "join"}:
                continue
            plain = [name for name in self._plain(table) if name in columns]
            for link in links(table, parent, plain, self._parents[parent]):
                if not link.is_firm:
                    continue
                self._keys(table).add(link.column)
                self._keys(parent).add(link.other)
                # What the training rows' own key leads to is the same in all of that key's rows.
                if link.column in direct:
                    continue
                key, time = {link.column: link.other}, self._own_times.get(parent)
                if own_time and time and self._share_later(table, own_time, parent, key, time) > SELDOM:
                    continue
                sources = self._worth_taking(table, parent, link)
                sources += [time.column] if time and not own_time and not time.sql else []
                for name, source in table.join(parent, key, sources, link.column).items():
                    if time and source == time.column:
                        inherited.append(time_in(table, name, time.unit))
                    elif source in self._keys(parent) or is_named_as_id(source):
                        self._keys(table).add(name)
        if inherited:  # A row cannot be older than any of its parents.
            self._own_times[table] = max(inherited, key=lambda time: np.nanmean(time.seconds))

    def _worth_taking(self, table: SampledTable, parent: SampledTable, link: Link) -> list[str]:
        """A parent's keys to the training rows, and a few of its numbers and categories."""
        keys = [found.other for found in self._links_to_main(parent) if found.basis >= Basis.RARE_VALUES]
        rest = [
            name
            for name in self._plain(parent)
            if name in parent.stored
            and name not in (*keys, *self._parents[parent])
            and (is_number(type_ := parent.columns[name].type) or type_ == "string")
            and not self._is_alias(parent, name)
        ]
        return [name for name in keys if name != link.other and name in parent.stored] + rest[:MOST_PARENT_COLUMNS]

    def _with_time(self, table: SampledTable) -> SampledTable:
        """The table with its time set, and without the rows that have none."""
        if not (time := self._own_times[table]):
            return table
        table.time = table.derive(table.free_name(f"{time.column}_time"), time.sql) if time.sql else time.column
        assert self._job_time
        is_dated = is_time(table.columns[table.time].type)
        is_job_dated = is_time(self._main.columns[self._job_time.column].type)
        are_seconds = not is_job_dated and {time.unit, self._job_time.unit} <= {None, "s"}
        table.time_unit = None if is_dated or are_seconds else time.unit
        if is_dated and not is_job_dated and not self._job_time.unit and time.is_near(self._job_time):
            self.schema.time_unit = "s"
        if np.isnan(time.seconds).any():
            whole, sql = table, f"{quoted(table.time)} is not null"
            table = whole.where(whole.name, sql, pc.is_valid(whole.columns[table.time]))
            self._times[table], self._parents[table] = self._times[whole], self._parents[whole]
            self.schema.keys[table] = self._keys(whole)
        self.schema.times[table] = {other.column for other in self._times[table]}
        return table

    def _last_resort(self, table: SampledTable) -> list[Route]:
        """By a joined column, such as a customer's region, or by the time alone, as for daily prices."""
        if routes := list(self._routes_to(table, self._links_to_main(table, through_joins=True))):
            return routes
        if not table.time:
            return []
        name = table.derive(table.free_name("every_row", taken=self._main.stored), "1")
        self._keys(self._main).add(self._main.derive(name, "1"))
        return [Route(table, (name,))]

    def _routes_to(self, table: SampledTable, found: Sequence[Link]) -> Iterator[Route]:
        # A column that is known for another table's key, or for this one's own, overlaps a third by chance.
        found = [link for link in found if link.basis > Basis.VALUES or link.other not in self._keys(table)]
        if self.schema.is_used(table):
            found = [link for link in found if link.basis >= Basis.RARE_VALUES]
        names = [self._shared_name(table, link) for link in found[:MOST_KEYS]]
        yield from (Route(table, (name,)) for name in names)
        if len(names) > 1 and found[0].column != found[1].column and found[1].basis >= Basis.RARE_VALUES:
            yield Route(table, (names[0], names[1]))

    def _shared_name(self, table: SampledTable, link: Link) -> str:
        """Keys are matched by name, so a side that calls this one something else gets a copy."""
        main = self._main
        if link.as_text:
            name = table.free_name(f"{link.column}_text", taken=main.stored)
            main.derive(name, f"{quoted(link.column)}::varchar")
            table.derive(name, f"{quoted(link.other)}::varchar")
        elif link.column == link.other or not table.has(link.column):
            name = link.column
        elif not main.has(link.other):
            name = link.other
        else:
            name = table.free_name(f"{table.name}_{link.other}", taken=main.columns)
        if not link.as_text:
            main.copy_column(link.column, name)
            table.copy_column(link.other, name)
        self._keys(main).update([link.column, name])
        self._keys(table).update([link.other, name])
        return name

    def _routes_from(self, route: Route, tables: Sequence[SampledTable]) -> Iterator[Route]:
        """Onward by each of the table's keys that mostly stays the same from one of a key's rows to its next."""
        table, taken = route.table, {onward.key for onward in self.schema.routes}
        if not table.time or len(route.key) > 1:
            return
        for name in (name for name in self._plain(table) if quoted(name) not in table.derived.values()):
            is_key = name in self._keys(table) or is_named_as_id(name) or self._is_category(table, name)
            if is_key and (name,) not in taken and not self._main.has(name) and self._is_lasting(route, name):
                self._keys(table).add(name)
                for other in tables:
                    found = links(table, other, [name], self._plain(other))
                    if found and found[0].is_firm and (found[0].other == name or not other.has(name)):
                        other.copy_column(found[0].other, name)
                        self._keys(other).update([name, found[0].other])
                        yield Route(other, (name,), route)

    @staticmethod
    def _is_category(table: SampledTable, name: str) -> bool:
        return table.columns[name].type == "string" and roles.role_of(table.rows.coded(name)) is ColumnRole.CATEGORY

    @staticmethod
    def _is_lasting(route: Route, name: str) -> bool:
        table = route.table
        assert table.time
        if not table.holds_codes(name):
            return False
        if table.profile(name).distinct < 5 or table.profile(name).rows.max() > table.rows.count / 2:
            return False
        groups, times = table.rows.groups(route.key), table.rows.coded(table.time).ranks()
        by_time = sort_by(times, len(table.rows.coded(table.time).vocabulary))[0]
        rows = by_time[sort_by(groups.ids[by_time], groups.count)[0]]
        is_next = (np.diff(groups.ids[rows]) == 0) & (np.diff(times[rows]) > 0)
        return bool(is_next.any() and (np.diff(table.rows.coded(name).codes[rows])[is_next] == 0).mean() > 0.5)
