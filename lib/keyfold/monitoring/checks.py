"""Finds what is broken or unusual in new rows. Mere drift is neither: a Sunday differs from a Monday.

A broken batch is the usual traffic, written down wrongly: one thing has changed in every row, and the rest is as ever.
An unusual batch is other traffic, such as an attack or a launch. Only the first is ever certain.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from keyfold.engine.kernels.kernel import Flags
from keyfold.errors import listing
from keyfold.monitoring.anomalies import (
    COLLAPSE,
    FEW_VALUES,
    FEWEST_EXPECTED,
    FEWEST_ROWS,
    MANY_ROWS,
    NEARLY_ALL,
    ROWS,
    TIMES,
    Anomaly,
    are_mostly_new,
    column_anomalies,
    has_surged,
    is_crowded,
    is_recoded,
    surge_in,
    time_anomalies,
    without_missing,
)
from keyfold.monitoring.reference_statistics import (
    Reference,
    busiest_day,
)
from keyfold.monitoring.sampling import Sample
from keyfold.monitoring.watched import Watched
from keyfold.training.profile import Profile

FULL_DAY = 0.8  # Of a usual day's rows.


@dataclass(frozen=True)
class Problem:
    text: str
    is_certain: bool = False  # That the rows are broken, and not merely unusual.


@dataclass(frozen=True)
class Checker:
    """Compares samples with a reference."""

    reference: Reference
    watched: Watched
    unseen: Mapping[str, str] = field(default_factory=dict)  # The column that flags the rows that a state has not seen.

    def problems(self, batch: Sample, files: Mapping[int, str]) -> list[Problem]:
        """Of the whole batch, and then of each of its `files`, since one broken day may hide among sound ones."""
        found = dict(self._judge(batch.without_extra_rows() if len(files) > 1 else batch, None))
        for number, file in files.items() if len(files) > 1 else ():
            is_its = batch.files == number
            for name, problem in self._judge(batch.take(is_its), batch) if is_its.sum() >= FEWEST_ROWS else ():
                if name not in found or problem.is_certain > found[name].is_certain:
                    found[name] = replace(problem, text=f"in {file}, {problem.text}")

        def is_explained(name: str) -> bool:
            """A key that is new only because a part of it is broken says nothing more."""
            parts = [found[part] for part in self._parts(name) if part != name and part in found]
            return any(part.is_certain >= found[name].is_certain for part in parts)

        return [problem for name, problem in found.items() if not is_explained(name)]

    def _parts(self, name: str) -> Collection[str]:
        return self.watched.key_sources.get(name, ())

    def _judge(self, sample: Sample, whole: Sample | None) -> Iterator[tuple[str, Problem]]:
        """`whole` is the batch, if the sample is of one of its files."""
        anomalies: dict[str, Anomaly] = {}
        for name, anomaly in self._anomalies(sample, is_file=whole is not None):
            is_better = name not in anomalies or anomaly.is_total > anomalies[name].is_total
            if is_better and not (whole and _is_sorted_out(anomaly, sample, whole)):
                anomalies[name] = anomaly
        for table, names in self._unmatched(sample, anomalies).items():
            anomalies = {name: anomaly for name, anomaly in anomalies.items() if name not in names}
            text = f"the side table {table} matches few of the rows or none, so they lack {listing(names)}"
            yield table, Problem(text)
        has_company = bool(anomalies and whole and _has_company(sample, whole))
        is_on_top = has_company and whole is not None and self._is_full_without(sample, whole)
        for name, anomaly in anomalies.items():
            is_other_traffic = is_on_top or self._may_be_other_traffic(name, anomalies, sample, has_company)
            yield name, Problem(anomaly.text, anomaly.is_total and not is_other_traffic)

    def _is_full_without(self, file: Sample, whole: Sample) -> bool:
        """Whether the other files make a usual day by themselves, so that this one's rows come on top of it."""
        others = whole.take(whole.files != file.files[0])
        return bool(self.reference.times and busiest_day(others) >= FULL_DAY * self.reference.times.usual_day)

    def _may_be_other_traffic(
        self, name: str, anomalies: Mapping[str, Anomaly], sample: Sample, has_company: bool
    ) -> bool:
        """Whether anything else is amiss, as it would be in an attack or a launch."""
        if name == TIMES:
            return False
        of_keys = {other for other, anomaly in anomalies.items() if anomaly.is_of_keys}
        of_figures = anomalies.keys() - of_keys - {TIMES, ROWS}
        signs = self._crowded(sample) - {other for other in of_figures if anomalies[other].is_total}
        if name in of_keys:
            signs, are_extra_rows = signs | of_figures, has_company
        else:
            known_keys = self._known_keys(sample)
            signs |= of_keys | {key for key, goes_on in known_keys.items() if not goes_on}
            are_extra_rows = not known_keys and (has_company or self._is_busy(sample))
        return are_extra_rows or any(not self._are_related(name, sign) for sign in signs)

    def _known_keys(self, sample: Sample) -> dict[str, bool]:
        """For each key that recurs enough to tell, whether its known values go on as usual."""
        found = {}
        for name in sample.keys.keys() & self.reference.keys.keys():
            rows = np.count_nonzero(~np.isnan(sample.keys[name]))
            if (expected := rows * self.reference.keys[name].recurrence.seen) >= FEWEST_EXPECTED:
                found[name] = bool(rows - self._are_new(name, sample).sum() >= expected / 2)
        return found

    def _are_new(self, key: str, rows: Sample) -> Flags:
        # The state alone cannot tell: for a short window it looks only at the latest rows.
        hashes, flags = rows.keys[key], rows.columns.get(self.unseen.get(key, ""))
        is_unseen = True if flags is None else flags == 1
        return ~np.isnan(hashes) & ~self.reference.keys[key].recurrence.is_common(hashes) & is_unseen

    def _is_busy(self, sample: Sample) -> bool:
        return bool(self.reference.times and busiest_day(sample) > 1.5 * self.reference.times.busiest_day)

    def _are_related(self, one: str, other: str) -> bool:
        return one == other or one in self._parts(other) or other in self._parts(one)

    def _anomalies(self, sample: Sample, is_file: bool) -> Iterator[tuple[str, Anomaly]]:
        """The more telling come first. A file may hold one shop or one currency, so it is checked only for faults."""
        reference = self.reference
        columns = {name: reference.columns[name] for name in sample.columns if name in reference.columns}
        keys = {name: reference.keys[name] for name in sample.keys if name in reference.keys}
        for name, column in columns.items():
            yield from ((name, anomaly) for anomaly in column_anomalies(name, sample, column))
        for name in keys:
            yield from ((name, anomaly) for anomaly in self._key_anomalies(name, sample, is_file))
        if reference.times and self.watched.timing:
            yield from time_anomalies(self.watched.timing.column, sample, reference.times, is_file)
        for name, key in keys.items():
            if not is_file and (surge := surge_in(sample.keys[name], key.concentration)):
                yield name, surge.as_anomaly(f'the key "{name}"', is_of_keys=True)
        for name, column in columns.items():
            if not column.concentration or (is_file and not column.is_label):
                continue
            # In one file, only labels that are all the same are a fault.
            if (surge := surge_in(sample.columns[name], column.concentration)) and (surge.share == 1 or not is_file):
                yield name, surge.as_anomaly(f'"{name}"', is_of_keys=column.kind == "text" or bool(column.code_range))

    def _key_anomalies(self, name: str, sample: Sample, is_file: bool) -> Iterator[Anomaly]:
        usual, is_filled = self.reference.keys[name], ~np.isnan(sample.keys[name])
        hashes, is_new = sample.keys[name][is_filled], self._are_new(name, sample)[is_filled]
        is_surge = (
            not is_file
            and len(hashes) >= MANY_ROWS
            and has_surged(is_new.mean(), 1 - usual.recurrence.least_seen)
            and Profile.of(hashes[is_new]).distinct >= FEWEST_EXPECTED
        )
        if is_surge or are_mostly_new(hashes, is_new, usual.recurrence):
            is_total = is_recoded(hashes, is_new, usual.recurrence, usual.concentration)
            # Where each key comes once a day anyway, only their number tells new customers from renamed ones.
            seldom_repeats = usual.concentration.daily_variety > len(hashes) ** 2 / FEW_VALUES
            is_total &= not (seldom_repeats and self._is_busy(sample))
            yield Anomaly(
                f'the key "{name}" is new in {is_new.mean():.0%} of the rows',
                is_total=is_total and not any(self._are_next_numbers(part, sample) for part in self._parts(name)),
                is_of_keys=True,
                are_alike=partial(self._are_new, name),
                usual_share=1 - usual.recurrence.seen,
            )

    def _are_next_numbers(self, name: str, sample: Sample) -> bool:
        """Whether the ids lie close together above the known ones, as a counter gives them out and a hash does not."""
        column = self.reference.columns.get(name)
        if not (column and column.code_range and name in sample.columns):
            return False
        (low, high), ids = column.code_range, without_missing(sample.columns[name])
        return bool(ids.min() > high and np.ptp(ids) <= COLLAPSE * (high - low))

    def _crowded(self, sample: Sample) -> set[str]:
        """The keys and columns of which the rows have far fewer values than usual, as when they are all of one shop."""
        of_columns = [(name, sample.columns.get(name), c.concentration) for name, c in self.reference.columns.items()]
        of_keys = [(name, sample.keys.get(name), key.concentration) for name, key in self.reference.keys.items()]
        return {
            name
            for name, values, usual in (*of_columns, *of_keys)
            if usual and values is not None and is_crowded(without_missing(values), usual)
        }

    def _unmatched(self, sample: Sample, anomalies: Collection[str]) -> dict[str, list[str]]:
        """Each side table that has nothing for these rows, and its columns. It may be late, or the customers new."""
        given = {table: [n for n in names if n in sample.columns] for table, names in self.watched.joined.items()}
        return {
            table: names
            for table, names in given.items()
            if any(name in anomalies for name in names)
            and all(np.isnan(sample.columns[name]).mean() > NEARLY_ALL for name in names)
        }


def _is_sorted_out(anomaly: Anomaly, file: Sample, whole: Sample) -> bool:
    """Whether the batch has its usual share of such rows, and merely keeps them in one file, as it may its yen."""
    if not anomaly.are_alike or not (whole := whole.without_extra_rows()).rows:
        return False
    alike = anomaly.are_alike(whole)
    in_file = np.mean(alike & (whole.files == file.files[0]))
    return bool(0 < in_file <= 2 * anomaly.usual_share and alike.mean() <= anomaly.usual_share + in_file / 2)


def _has_company(file: Sample, whole: Sample) -> bool:
    """Whether other files have rows of the same times."""
    if not len(seconds := np.sort(without_missing(file.seconds))):
        return False
    first, last = seconds[[len(seconds) // 10, -len(seconds) // 10]]
    others = whole.seconds[whole.files != file.files[0]]
    return bool(((first <= others) & (others <= last)).any())
