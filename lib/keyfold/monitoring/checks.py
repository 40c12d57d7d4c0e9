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
from keyfold.monitoring.findings import (
    COLLAPSE,
    FEW_VALUES,
    FEWEST_EXPECTED,
    FEWEST_ROWS,
    MANY_ROWS,
    NEARLY_ALL,
    ROWS,
    TIMES,
    Finding,
    are_mostly_new,
    column_findings,
    has_surged,
    is_crowded,
    is_recoded,
    surge_in,
    time_findings,
    without_missing,
)
from keyfold.monitoring.profile import (
    Profile,
    busiest_day,
    distinct,
)
from keyfold.monitoring.sampling import Sample
from keyfold.monitoring.watched import Watched

FULL_DAY = 0.8  # Of a usual day's rows.


@dataclass(frozen=True)
class Problem:
    text: str
    is_certain: bool = False  # That the rows are broken, and not merely unusual.


@dataclass(frozen=True)
class Checker:
    """Compares samples with a profile."""

    profile: Profile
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
        # A key that is new only because a part of it is broken says nothing more.
        return [
            problem
            for name, problem in found.items()
            if not any(
                m != name and m in found and found[m].is_certain >= problem.is_certain for m in self._parts(name)
            )
        ]

    def _parts(self, name: str) -> Collection[str]:
        return self.watched.key_sources.get(name, ())

    def _judge(self, sample: Sample, whole: Sample | None) -> Iterator[tuple[str, Problem]]:
        """`whole` is the batch, if the sample is of one of its files."""
        findings: dict[str, Finding] = {}
        for name, finding in self._findings(sample, is_file=whole is not None):
            is_better = name not in findings or finding.is_total > findings[name].is_total
            if is_better and not (whole and _is_sorted_out(finding, sample, whole)):
                findings[name] = finding
        for table, names in self._unmatched(sample, findings).items():
            findings = {name: finding for name, finding in findings.items() if name not in names}
            text = f"the side table {table} matches few of the rows or none, so they lack {listing(names)}"
            yield table, Problem(text)
        has_company = bool(findings and whole and _has_company(sample, whole))
        is_on_top = has_company and whole is not None and self._is_full_without(sample, whole)
        for name, finding in findings.items():
            is_other_traffic = is_on_top or self._may_be_other_traffic(name, findings, sample, has_company)
            yield name, Problem(finding.text, finding.is_total and not is_other_traffic)

    def _is_full_without(self, file: Sample, whole: Sample) -> bool:
        """Whether the other files make a usual day by themselves, so that this one's rows come on top of it."""
        others = whole.take(whole.files != file.files[0])
        return bool(self.profile.times and busiest_day(others) >= FULL_DAY * self.profile.times.usual_day)

    def _may_be_other_traffic(
        self, name: str, findings: Mapping[str, Finding], sample: Sample, has_company: bool
    ) -> bool:
        """Whether anything else is amiss, as it would be in an attack or a launch."""
        if name == TIMES:
            return False
        of_keys = {other for other, finding in findings.items() if finding.is_of_keys}
        of_figures = findings.keys() - of_keys - {TIMES, ROWS}
        signs = self._crowded(sample) - {other for other in of_figures if findings[other].is_total}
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
        for name in sample.keys.keys() & self.profile.keys.keys():
            rows = np.count_nonzero(~np.isnan(sample.keys[name]))
            if (expected := rows * self.profile.keys[name].recurrence.seen) >= FEWEST_EXPECTED:
                found[name] = bool(rows - self._are_new(name, sample).sum() >= expected / 2)
        return found

    def _are_new(self, key: str, rows: Sample) -> Flags:
        # The state alone cannot tell: for a short window it looks only at the latest rows.
        hashes, flags = rows.keys[key], rows.columns.get(self.unseen.get(key, ""))
        is_unseen = True if flags is None else flags == 1
        return ~np.isnan(hashes) & ~self.profile.keys[key].recurrence.is_common(hashes) & is_unseen

    def _is_busy(self, sample: Sample) -> bool:
        return bool(self.profile.times and busiest_day(sample) > 1.5 * self.profile.times.busiest_day)

    def _are_related(self, one: str, other: str) -> bool:
        return one == other or one in self._parts(other) or other in self._parts(one)

    def _findings(self, sample: Sample, is_file: bool) -> Iterator[tuple[str, Finding]]:
        """The more telling come first. A file may hold one shop or one currency, so it is checked only for faults."""
        profile, surges = self.profile, []
        columns = {name: profile.columns[name] for name in sample.columns if name in profile.columns}
        for name, column in columns.items():
            yield from ((name, finding) for finding in column_findings(name, sample, column))
        for name in (name for name in sample.keys if name in profile.keys):
            yield from ((name, finding) for finding in self._key_findings(name, sample, is_file))
            surges.append((name, f'the key "{name}"', sample.keys[name], profile.keys[name].concentration, True))
        if profile.times and self.watched.timing:
            yield from time_findings(self.watched.timing.column, sample, profile.times, is_file)
        for name, column in columns.items():
            if column.concentration:
                is_of_keys = column.kind == "text" or bool(column.code_range)
                surges.append((name, f'"{name}"', sample.columns[name], column.concentration, is_of_keys))
        for name, called, values, usual, is_of_keys in surges:
            is_label = name in columns and columns[name].is_label
            if (is_label or not is_file) and (surge := surge_in(values, usual)) and (surge[1] == 1 or not is_file):
                value, share = surge
                said = "has one value" if is_of_keys else f"is {value:g}"
                against = f"against {usual.peak_of(value):.0%} on a high day in training"
                yield name, Finding(f"{called} {said} in {share:.0%} of the rows, {against}", is_of_keys=is_of_keys)

    def _key_findings(self, name: str, sample: Sample, is_file: bool) -> Iterator[Finding]:
        usual, is_filled = self.profile.keys[name], ~np.isnan(sample.keys[name])
        hashes, is_new = sample.keys[name][is_filled], self._are_new(name, sample)[is_filled]
        is_surge = (
            not is_file
            and len(hashes) >= MANY_ROWS
            and has_surged(is_new.mean(), 1 - usual.recurrence.least_seen)
            and distinct(hashes[is_new]) >= FEWEST_EXPECTED
        )
        if is_surge or are_mostly_new(hashes, is_new, usual.recurrence):
            is_total = is_recoded(hashes, is_new, usual.recurrence, usual.concentration)
            # Where each key comes once a day anyway, only their number tells new customers from renamed ones.
            seldom_repeats = usual.concentration.daily_variety > len(hashes) ** 2 / FEW_VALUES
            is_total &= not (seldom_repeats and self._is_busy(sample))
            yield Finding(
                f'the key "{name}" is new in {is_new.mean():.0%} of the rows',
                is_total=is_total and not any(self._are_next_numbers(part, sample) for part in self._parts(name)),
                is_of_keys=True,
                are_alike=partial(self._are_new, name),
                usual_share=1 - usual.recurrence.seen,
            )

    def _are_next_numbers(self, name: str, sample: Sample) -> bool:
        """Whether the ids lie close together above the known ones, as a counter gives them out and a hash does not."""
        if name not in sample.columns or not (name in self.profile.columns and self.profile.columns[name].code_range):
            return False
        (low, high), ids = self.profile.columns[name].code_range or (0, 0), without_missing(sample.columns[name])
        return bool(ids.min() > high and np.ptp(ids) <= COLLAPSE * (high - low))

    def _crowded(self, sample: Sample) -> set[str]:
        """The keys and columns of which the rows have far fewer values than usual, as when they are all of one shop."""
        of_columns = [(name, sample.columns.get(name), c.concentration) for name, c in self.profile.columns.items()]
        of_keys = [(name, sample.keys.get(name), key.concentration) for name, key in self.profile.keys.items()]
        return {
            name
            for name, values, usual in (*of_columns, *of_keys)
            if usual and values is not None and is_crowded(without_missing(values), usual)
        }

    def _unmatched(self, sample: Sample, findings: Collection[str]) -> dict[str, list[str]]:
        """Each side table that has nothing for these rows, and its columns. It may be late, or the customers new."""
        given = {table: [n for n in names if n in sample.columns] for table, names in self.watched.joined.items()}
        return {
            table: names
            for table, names in given.items()
            if any(name in findings for name in names)
            and all(np.isnan(sample.columns[name]).mean() > NEARLY_ALL for name in names)
        }


def _is_sorted_out(finding: Finding, file: Sample, whole: Sample) -> bool:
    """Whether the batch has its usual share of such rows, and merely keeps them in one file, as it may its yen."""
    if not finding.are_alike or not (whole := whole.without_extra_rows()).rows:
        return False
    alike = finding.are_alike(whole)
    in_file = np.mean(alike & (whole.files == file.files[0]))
    return bool(0 < in_file <= 2 * finding.usual_share and alike.mean() <= finding.usual_share + in_file / 2)


def _has_company(file: Sample, whole: Sample) -> bool:
    """Whether other files have rows of the same times."""
    if not len(seconds := np.sort(without_missing(file.seconds))):
        return False
    others, first, last = (
        whole.seconds[whole.files != file.files[0]],
        *seconds[[len(seconds) // 10, -len(seconds) // 10]],
    )
    return bool(((first <= others) & (others <= last)).any())
