"""Finds features that see the future in a table whose time was not named.

Such rows are often in time order all the same. A count by patient then says whether the patient came back, which no
new row can know. If rows have no order, a key's earlier rows tell as much of a row's label as its later rows do. So a
feature is computed from each side alone, and it leaks if the later rows tell clearly more.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine.input.rows import Key
from keyfold.engine.input.timing import as_seconds
from keyfold.engine.kernels.grouping import Groups, invert, sort_by
from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.io.arrays import Array
from keyfold.io.time_units import EPOCH_UNITS
from keyfold.io.types import is_number
from keyfold.plan.names import is_named_as_time
from keyfold.plan.time_columns import YEAR, evident_unit
from keyfold.search.holdout import Holdout
from keyfold.search.proposal import Entry
from keyfold.search.residuals import Residuals, ScoreTest, binned
from keyfold.search.roles import FEWEST_CODES, ColumnRole, correlation
from keyfold.search.study import Study

MOST_ORDERS, MOST_ENTITIES = 4, 8
# The later rows must explain this many times as much as the earlier ones, and lead by this many standard errors.
TIMES_AS_MUCH, LEAD = 1.5, 2.0
MANY_ROWS = 16
_SAME_ORDER = 0.995  # The rank correlation from which two orders are one.


@dataclass(frozen=True)
class Order:
    column: str | None  # None for the order of the file.
    rows: Ids  # The training rows, earliest first.
    residuals: Residuals  # Without the label's drift along the order, which is no entity's doing.


@dataclass(frozen=True)
class Leak:
    key: Key
    order: str | None


class _Runs:
    """The training rows, sorted by key and then in one direction of an order."""

    def __init__(self, groups: Groups, order: Ids) -> None:
        places, _, bounds = sort_by(groups.ids[order], groups.count)
        self.rows = order[places]
        self._starts = bounds[groups.ids[self.rows]]

    def count(self) -> Floats:
        """For each row, how many of its key's rows come before it."""
        return (np.arange(len(self.rows)) - self._starts).astype(np.float64)

    def total(self, values: Array) -> Floats:
        before = np.cumsum(values, dtype=np.float64) - values
        return before - before[self._starts]

    def mean(self, values: Floats) -> Floats:
        is_known = np.isfinite(values)
        return self.total(np.where(is_known, values, 0)) / self.total(is_known)

    def previous(self, values: Floats) -> Floats:
        return np.where(self.count() > 0, np.roll(values, 1), np.nan)


View = Callable[[_Runs], Floats]  # A value for each of the sorted rows, made from the rows before it.


def _few(runs: _Runs) -> Floats:
    """The count of rows, roughly. Only a key's last few rows stand out: a large count just tells the place."""
    return np.ceil(np.log2(np.minimum(runs.count(), MANY_ROWS) + 1))


def _are_dates_of_our_era(name: str, numbers: Floats) -> bool:
    if not np.isfinite(numbers).all() or not (unit := evident_unit(name, numbers)):
        return False
    years = 1970 + as_seconds(numbers, unit) / YEAR
    earliest = 1990 if unit in EPOCH_UNITS else 1900  # Many a count or an id would pass for seconds of the seventies.
    return bool(((earliest <= years) & (years <= 2100)).all())


class LeakCheck:
    """Judges features by the residuals of the raw columns. It remembers the leaks that it has found."""

    def __init__(self, study: Study, holdout: Holdout, residuals: Residuals, leaks: Sequence[Leak] = ()) -> None:
        self._study, self._holdout, self._chosen_by = study, holdout, holdout.chosen_by
        self._residuals = copy.deepcopy(residuals)
        self._verdicts: dict[tuple[Key, str, str | None], bool] = {}
        self._sides: tuple[Key, list[tuple[Order, _Runs, _Runs]]] | None = None
        self.leaks = list(leaks)

    def leaking_entity(self) -> str | None:
        """The finest column of codes for which the mere existence of later rows tells of the label."""
        study = self._study
        codes = [
            name
            for name in study.finest_first(ColumnRole.CATEGORY, ColumnRole.NUMBER, ColumnRole.TEXT)
            if (profile := study.profile(name)).are_codes and profile.distinct >= FEWEST_CODES and study.repeats(name)
        ]
        return next((name for name in codes[:MOST_ENTITIES] if self._leaks((name,), "count", None)), None)

    def allows(self, entry: Entry) -> bool:
        data, holdout = self._study.job.data, self._holdout
        if data.time:
            # Forward validation shows a row no later label, and whoever pools a timed job wants the later rows seen.
            if not entry.is_out_of_fold or holdout.is_forward:
                return True
        elif holdout.group and {*holdout.group} <= {*entry.key} and not data.is_pooled:
            return False  # A held-out row would see its entity's other rows, as a new entity's row will not.
        if entry.family != "target" and self._may_leak_backwards(entry.key):
            return False
        # Every statistic by a key shows something of how many rows the key has.
        return not (self._leaks(entry.key, "count", None) or self._leaks(entry.key, entry.family, entry.column))

    def _may_leak_backwards(self, key: Key) -> bool:
        """With no column to say so, a file may as well be sorted newest first."""
        if (key, "backwards", None) not in self._verdicts:
            (order, forward, backward), *others = self._sides_of(key)
            is_unsure = order.column is None and not others
            self._verdicts[key, "backwards", None] = is_unsure and self._later_rows_lead(order, _few, backward, forward)
        return self._verdicts[key, "backwards", None]

    def _leaks(self, key: Key, family: str, column: str | None) -> bool:
        if (key, family, column) not in self._verdicts:
            views = list(self._views(key, family, column))
            orders = (
                order
                for order, forward, backward in self._sides_of(key)
                if any(self._later_rows_lead(order, view, forward, backward) for view in views)
            )
            if order := next(orders, None):
                self.leaks.append(Leak(key, order.column))
            self._verdicts[key, family, column] = order is not None
        return self._verdicts[key, family, column]

    def _later_rows_lead(self, order: Order, view: View, forward: _Runs, backward: _Runs) -> bool:
        def weigh(runs: _Runs) -> ScoreTest:
            values = np.empty(len(runs.rows))
            with np.errstate(all="ignore"):
                values[runs.rows] = view(runs)
            return order.residuals.weigh(binned(values[self._chosen_by]))

        if not (later := weigh(backward)).is_sure:
            return False
        earlier = weigh(forward)
        return later.gain > TIMES_AS_MUCH * earlier.gain and later.certainty > earlier.certainty + LEAD

    def _views(self, key: Key, family: str, column: str | None) -> Iterator[View]:
        """What a family's feature can learn from one side of a row."""
        study = self._study
        if family == "count":
            yield _few
        elif family == "target":
            labels = np.full(study.sample.train_rows, np.nan)
            labels[self._chosen_by] = study.labels[self._chosen_by]
            yield lambda runs: runs.mean(labels[runs.rows])
        elif family == "aggregate" and column:
            values = study.bench.rows.floats(column)
            yield lambda runs: runs.previous(values[runs.rows])
            yield lambda runs: runs.mean(values[runs.rows])
            yield lambda runs: values[runs.rows] - runs.mean(values[runs.rows])
        elif family == "nunique" and column:
            pairs = self._groups((*key, column))

            def distinct(runs: _Runs) -> Floats:
                repeats = _Runs(pairs, runs.rows)
                is_first = np.empty(len(runs.rows), bool)
                is_first[repeats.rows] = repeats.count() == 0
                return runs.total(is_first[runs.rows])

            yield distinct

    def _groups(self, key: Key) -> Groups:
        return Groups.of(*(self._study.bench.rows.coded(name)[: self._study.sample.train_rows] for name in key))

    def _sides_of(self, key: Key) -> list[tuple[Order, _Runs, _Runs]]:
        if not self._sides or self._sides[0] != key:
            groups = self._groups(key)
            orders = [*self._orders, *self._counter_within(groups)]
            self._sides = key, [(order, _Runs(groups, order.rows), _Runs(groups, order.rows[::-1])) for order in orders]
        return self._sides[1]

    @cached_property
    def _orders(self) -> list[Order]:
        """The time, if it is named. Otherwise each date, id and number that may be a time, and last the file."""
        study, count = self._study, self._study.sample.train_rows
        if study.times is not None:
            return [self._order(study.job.data.time, np.argsort(study.times[:count], kind="stable"))]
        numbers = filter(self._may_be_time, study.named(ColumnRole.NUMBER, ColumnRole.CATEGORY))
        names = [*study.named(ColumnRole.DATE), *numbers, *filter(self._is_ordered_id, study.named(ColumnRole.ID))]
        places: dict[str | None, Array] = {name: study.bench.rows.coded(name)[:count].ranks() for name in names}
        found: dict[str | None, Array] = {}
        for name, ranks in (places | {None: np.arange(count)}).items():
            rows = np.argsort(ranks, kind="stable")
            # A file that runs against a date is sorted newest first, so a reversed order counts as the same.
            if all(abs(correlation(invert(rows), invert(other))) < _SAME_ORDER for other in found.values()):
                found[name] = rows
        kept = [name for place, name in enumerate(found) if place < MOST_ORDERS - 1 or name is None]
        return [self._order(name, found[name]) for name in kept]

    def _may_be_time(self, name: str) -> bool:
        profile = self._study.profile(name)
        if not is_number(profile.values.type) or profile.distinct < FEWEST_CODES:
            return False
        numbers = profile.numbers
        if is_named_as_time(name) or _are_dates_of_our_era(name, numbers):
            return True
        # Seconds since some start seldom repeat, and have no tails as amounts do.
        is_fine = profile.are_whole and profile.distinct > profile.filled / 2
        return bool(is_fine and np.ptp(numbers) < 4 * np.ptp(np.quantile(numbers, [0.25, 0.75])))

    def _is_ordered_id(self, name: str) -> bool:
        """Ids in text are mostly random, and then say nothing of the order."""
        steps = np.diff(self._study.bench.rows.coded(name)[: self._study.sample.train_rows].ranks())
        return is_number(self._study.column(name).type) or bool(abs(np.sign(steps).mean()) > 0.5)

    def _counter_within(self, groups: Groups) -> list[Order]:
        """A column that numbers each key's rows, such as a count of earlier visits, orders even a shuffled file."""
        study = self._study
        if study.times is not None or groups.count < FEWEST_CODES:
            return []
        # A few hundred keys are enough to tell.
        rows = np.flatnonzero(groups.ids % (len(groups.ids) // 2000 + 1) == 0)
        for name in study.named(ColumnRole.NUMBER):
            if pa.types.is_boolean(study.column(name).type) or not study.profile(name).are_whole:
                continue
            numbers = study.bench.rows.floats(name)[: len(groups.ids)]
            ordered = rows[np.lexsort((numbers[rows], groups.ids[rows]))]
            steps = np.diff(numbers[ordered])[np.diff(groups.ids[ordered]) == 0]
            if len(steps) >= FEWEST_CODES and (steps == 1).mean() > 0.6 and (steps == 0).mean() < 0.05:
                return [self._order(name, np.argsort(numbers, kind="stable"))]
        return []

    def _order(self, column: str | None, rows: Array) -> Order:
        residuals, stretches = copy.deepcopy(self._residuals), binned(invert(rows)[self._chosen_by].astype(float))
        residuals.take_in(stretches, residuals.weigh(stretches), step=1)
        return Order(column, rows.astype(np.int32), residuals)
