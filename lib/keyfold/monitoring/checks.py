"""Finds what is broken or unusual in new rows. Mere drift is neither: a Sunday differs from a Monday.

A broken batch is the usual traffic, written down wrongly: one thing has changed in every row, and the rest is as ever.
An unusual batch is other traffic, such as an attack or a launch. Only the first is ever certain.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.kernel import Flags, Floats
from keyfold.errors import listing
from keyfold.monitoring.profile import (
    MANY_VALUES,
    ColumnProfile,
    Concentration,
    Magnitudes,
    Profile,
    Recurrence,
    Times,
    busiest_day,
    commonest,
    distinct,
    magnitudes,
    median,
    spread,
    variety,
)
from keyfold.monitoring.sampling import Sample
from keyfold.monitoring.watched import Watched

FEWEST_ROWS = 30  # Fewer prove nothing.
MANY_ROWS = 100  # Before a change in only some of the rows means anything.
COLLAPSE = 10  # A share has collapsed when it is this many times lower than expected.
FEWEST_EXPECTED = 20  # Rows with a value, or with a known key, before their absence means anything.
SCALE = 20  # A median this many times off points to another unit.
BURST = 2  # Times the busiest day.
LEEWAY = 3  # A figure within this factor of the usual one is as ever.
NEARLY_ALL = 0.9
STRAYS = 0.002  # The share of rows that may be exceptions to "every row".
# The rows of one customer or one day are much alike, so distinct values are the evidence, and not rows.
FEWEST_MAGNITUDES, FEWEST_NEW_VALUES, FEWEST_WITNESSES, FEW_VALUES = 20, 5, 3, 10
YEAR = 365 * DAY
TIMES, ROWS = " times", " rows"  # What a problem is about, if that is no column or key.


@dataclass(frozen=True)
class Problem:
    text: str
    is_certain: bool = False  # That the rows are broken, and not merely unusual.


@dataclass(frozen=True)
class _Finding:
    text: str
    is_total: bool = False  # Whether every row has changed, in a way that a fault explains.
    is_of_keys: bool = False  # Whether it is about who the rows are of, as against their figures.
    # For the rows of any sample, which are like these; and the share of such rows in training.
    are_alike: Callable[[Sample], Flags] | None = None
    usual_share: float = 0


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
        findings: dict[str, _Finding] = {}
        for name, finding in self._findings(sample, is_file=whole is not None):
            is_better = name not in findings or finding.is_total > findings[name].is_total
            if is_better and not (whole and _is_sorted_out(finding, sample, whole)):
                findings[name] = finding
        for table, names in self._unmatched(sample, findings).items():
            findings = {name: finding for name, finding in findings.items() if name not in names}
            text = f"the side table {table} matches few of the rows or none, so they lack {listing(names)}"
            yield table, Problem(text)
        has_company = bool(findings and whole and _has_company(sample, whole))
        for name, finding in findings.items():
            is_in_doubt = not finding.is_total or self._may_be_other_traffic(name, findings, sample, has_company)
            yield name, Problem(finding.text, not is_in_doubt)

    def _may_be_other_traffic(
        self, name: str, findings: Mapping[str, _Finding], sample: Sample, has_company: bool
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

    def _findings(self, sample: Sample, is_file: bool) -> Iterator[tuple[str, _Finding]]:
        """The more telling come first. A file may hold one shop or one currency, so it is checked only for faults."""
        profile, surges = self.profile, []
        columns = {name: profile.columns[name] for name in sample.columns if name in profile.columns}
        for name, column in columns.items():
            yield from ((name, finding) for finding in _column_findings(name, sample, column))
        for name in (name for name in sample.keys if name in profile.keys):
            yield from ((name, finding) for finding in self._key_findings(name, sample, is_file))
            surges.append((name, f'the key "{name}"', sample.keys[name], profile.keys[name].concentration, True))
        if profile.times and self.watched.timing:
            yield from _time_findings(self.watched.timing.column, sample, profile.times, is_file)
        for name, column in columns.items():
            if column.concentration:
                is_of_keys = column.kind == "text" or bool(column.code_range)
                surges.append((name, f'"{name}"', sample.columns[name], column.concentration, is_of_keys))
        for name, called, values, usual, is_of_keys in surges:
            is_label = name in columns and columns[name].is_label
            if (is_label or not is_file) and (surge := _surge(values, usual)) and (surge[1] == 1 or not is_file):
                value, share = surge
                said = "has one value" if is_of_keys else f"is {value:g}"
                against = f"against {usual.peak_of(value):.0%} on a high day in training"
                yield name, _Finding(f"{called} {said} in {share:.0%} of the rows, {against}", is_of_keys=is_of_keys)

    def _key_findings(self, name: str, sample: Sample, is_file: bool) -> Iterator[_Finding]:
        usual, is_filled = self.profile.keys[name], ~np.isnan(sample.keys[name])
        hashes, is_new = sample.keys[name][is_filled], self._are_new(name, sample)[is_filled]
        has_surged = (
            not is_file
            and len(hashes) >= MANY_ROWS
            and _has_surged(is_new.mean(), 1 - usual.recurrence.least_seen)
            and distinct(hashes[is_new]) >= FEWEST_EXPECTED
        )
        if has_surged or _are_mostly_new(hashes, is_new, usual.recurrence):
            is_total = _is_recoded(hashes, is_new, usual.recurrence, usual.concentration)
            # Where each key comes once a day anyway, only their number tells new customers from renamed ones.
            seldom_repeats = usual.concentration.daily_variety > len(hashes) ** 2 / FEW_VALUES
            is_total &= not (seldom_repeats and self._is_busy(sample))
            yield _Finding(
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
        (low, high), ids = self.profile.columns[name].code_range or (0, 0), _known(sample.columns[name])
        return bool(ids.min() > high and np.ptp(ids) <= COLLAPSE * (high - low))

    def _crowded(self, sample: Sample) -> set[str]:
        """The keys and columns of which the rows have far fewer values than usual, as when they are all of one shop."""
        of_columns = [(name, sample.columns.get(name), c.concentration) for name, c in self.profile.columns.items()]
        of_keys = [(name, sample.keys.get(name), key.concentration) for name, key in self.profile.keys.items()]
        return {
            name
            for name, values, usual in (*of_columns, *of_keys)
            if usual and values is not None and _is_crowded(_known(values), usual)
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


def _is_sorted_out(finding: _Finding, file: Sample, whole: Sample) -> bool:
    """Whether the batch has its usual share of such rows, and merely keeps them in one file, as it may its yen."""
    if not finding.are_alike or not (whole := whole.without_extra_rows()).rows:
        return False
    alike = finding.are_alike(whole)
    in_file = np.mean(alike & (whole.files == file.files[0]))
    return bool(0 < in_file <= 2 * finding.usual_share and alike.mean() <= finding.usual_share + in_file / 2)


def _has_company(file: Sample, whole: Sample) -> bool:
    """Whether other files have rows of the same times."""
    if not len(seconds := np.sort(_known(file.seconds))):
        return False
    others, first, last = (
        whole.seconds[whole.files != file.files[0]],
        *seconds[[len(seconds) // 10, -len(seconds) // 10]],
    )
    return bool(((first <= others) & (others <= last)).any())


def _column_findings(name: str, sample: Sample, profile: ColumnProfile) -> Iterator[_Finding]:
    known = _known(sample.columns[name])
    if not profile.is_label and _has_collapsed(len(known), sample.rows, profile.least_filled):
        missing = 1 - len(known) / sample.rows
        yield _Finding(
            f'"{name}" is missing in {missing:.0%} of the rows, against {profile.missing:.0%} in training',
            is_total=missing >= 1 - STRAYS,
            are_alike=lambda rows: np.isnan(rows.columns[name]),
            usual_share=profile.missing,
        )
    if profile.magnitudes:
        yield from _filler_findings(name, known, profile.magnitudes, profile.concentration)
        yield from _size_findings(name, known, profile.magnitudes)
        yield from _sign_findings(name, known, profile.magnitudes)
    if (texts := profile.recurrence) and _are_mostly_new(known, is_new := ~texts.is_common(known), texts):
        usual = profile.concentration
        yield _Finding(
            f'"{name}" has almost none of the values that were common in training',
            # Where there are many rare values, as of titles, one that is not common need not be new.
            is_total=bool(usual and texts.least_seen > NEARLY_ALL and _is_recoded(known, is_new, texts, usual)),
            is_of_keys=True,
            are_alike=lambda rows: ~texts.is_common(rows.columns[name]),
            usual_share=1 - texts.seen,
        )


def _filler_findings(name: str, known: Floats, training: Magnitudes, usual: Concentration | None) -> Iterator[_Finding]:
    # A feed may fill a column with 0 or -1 when it has no value. A weekday, a flag or rainfall may be 0 all day anyway.
    if training.distinct < MANY_VALUES or len(known) < 3 * FEWEST_ROWS or (filler := median(np.sort(known))) > 0:
        return
    overall, share = training.negatives if filler else training.zeros, np.mean(known == filler)
    if share > 0.99 and overall < 0.2 and not (usual and usual.peak_of(filler) > NEARLY_ALL):
        yield _Finding(
            f'"{name}" is {filler:g} in {share:.0%} of the rows, against at most {overall:.0%} in training',
            is_total=bool(share >= 1 - STRAYS),
            are_alike=lambda rows: rows.columns[name] == filler,
            usual_share=overall,
        )


def _size_findings(name: str, known: Floats, training: Magnitudes) -> Iterator[_Finding]:
    if len(sizes := magnitudes(known)) < FEWEST_ROWS:
        return

    def lie_beyond(values: Floats, edge: float) -> Flags:
        return (np.abs(values) <= edge) & (values != 0) if edge < training.median else np.abs(values) >= edge

    def finding(text: str, edge: float, is_total: bool = False) -> _Finding:
        usual = training.share_beyond(edge)
        return _Finding(text, is_total, are_alike=lambda rows: lie_beyond(rows.columns[name], edge), usual_share=usual)

    low, high = training.usual if distinct(sizes) >= FEWEST_MAGNITUDES else training.extremes
    (least, most), middle = training.part_medians, median(sizes)
    if not min(low, least / SCALE) <= middle <= max(high, most * SCALE):
        text = f'"{name}" has a typical size of {middle:.4g}, against {training.median:.4g} in training'
        yield finding(text, middle, _is_rescaled(sizes, training))
    for side, edge in ("under", least / COLLAPSE), ("over", most * COLLAPSE):
        share, usual = lie_beyond(sizes, edge).mean(), training.share_beyond(edge)
        if len(sizes) >= MANY_ROWS and _has_surged(share, usual):
            yield finding(
                f'"{name}" is {side} {edge:.4g} in {share:.0%} of the rows, against {usual:.0%} in training', edge
            )


def _sign_findings(name: str, known: Floats, training: Magnitudes) -> Iterator[_Finding]:
    """Never certain: there are days of refunds, and cold days."""
    if len(signed := known[known != 0]) < FEWEST_ROWS:
        return
    share, (fewest, most) = np.mean(signed < 0), training.daily_negatives
    if not fewest - 0.5 <= share <= most + 0.5:
        sign, usual = (-1, training.negatives) if share > most else (1, 1 - training.negatives)
        yield _Finding(
            f'"{name}" is negative in {share:.0%} of the rows, against {training.negatives:.0%} in training',
            are_alike=lambda rows: np.sign(rows.columns[name]) == sign,
            usual_share=usual,
        )


def _is_rescaled(sizes: Floats, training: Magnitudes) -> bool:
    """Whether the sizes are those of training in another unit. A card tester's have a shape of their own."""
    middle, spreads = median(sizes), (spread(sizes), training.spread)
    has_same_shape = max(spreads) <= 2 * min(spreads) + 0.25
    as_ever = np.count_nonzero(sizes >= training.median if middle < training.median else sizes <= training.median)
    by_chance = len(sizes) * training.share_beyond(training.median * (training.median / middle))
    has_usual_rows = as_ever > LEEWAY * by_chance + STRAYS * len(sizes) + 2
    return has_same_shape and not (has_usual_rows or training.has_mode_at(middle))


def _time_findings(name: str, sample: Sample, training: Times, is_file: bool) -> Iterator[tuple[str, _Finding]]:
    if len(seconds := np.sort(_known(sample.seconds))) < FEWEST_WITNESSES:
        return
    if (zeros := np.mean(seconds == 0)) >= 1 / COLLAPSE and training.first > 0:
        yield TIMES, _Finding(f'the time "{name}" is 0 in {zeros:.0%} of the rows', is_total=bool(zeros == 1))
    # A long history may go on for long. And a job may count in a finer unit than seconds without saying so.
    margin = max(YEAR, min(LEEWAY * (training.last - training.first), 5 * YEAR), abs(training.last) / SCALE)
    middle = median(seconds)
    if not training.first - margin <= middle <= training.last + margin:
        # A model may be used years later. But only another unit puts every time many times as far from 1970.
        is_rescaled = training.first > YEAR and not (seconds[0] / SCALE < training.last < seconds[-1] * SCALE)
        now, then = day_name(middle // DAY), day_name(training.last // DAY)
        text = f'the time "{name}" lies around {now}, and training ends on {then}'
        yield TIMES, _Finding(text, is_total=is_rescaled)
    if not is_file and seconds[0] == seconds[-1] and _surge(seconds, training.concentration):
        yield TIMES, _Finding(f'the time "{name}" is the same in every row')
    if not is_file and (rows := busiest_day(sample)) >= max(BURST * training.busiest_day, MANY_ROWS):
        yield ROWS, _Finding(f"one day has {rows:,.0f} rows, against at most {training.busiest_day:,.0f} in training")


def day_name(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


def _surge(values: Floats, usual: Concentration) -> tuple[float, float] | None:
    """A value that has far more of the rows than on any day of training, and its share."""
    known = _known(values)
    for value in commonest(known, 2).tolist() if len(known) >= MANY_ROWS else ():
        count, peak = int(np.count_nonzero(known == value)), usual.peak_of(value)
        if _has_surged(count / len(known), peak) or _has_collapsed(len(known) - count, len(known), 1 - peak):
            return value, count / len(known)
    return None


def _has_surged(share: float, usual: float) -> bool:
    return share > min(usual + 0.25, LEEWAY * usual + 0.1)


def _has_collapsed(found: int, rows: int, expected_share: float) -> bool:
    expected = rows * expected_share
    return rows >= FEWEST_ROWS and expected >= FEWEST_EXPECTED and found < expected / COLLAPSE


def _are_mostly_new(values: Floats, is_new: Flags, training: Recurrence) -> bool:
    has_collapsed = _has_collapsed(int(np.count_nonzero(~is_new)), len(values), training.least_seen)
    return has_collapsed and (
        len(values) >= 5 * MANY_ROWS or distinct(values) >= min(FEWEST_NEW_VALUES, len(training.common))
    )


def _is_recoded(values: Floats, is_new: Flags, training: Recurrence, usual: Concentration) -> bool:
    """Whether many keys are all new, and yet repeat as ever. A card tester uses one card, or each card once."""
    is_closed_set = len(training.common) < MANY_VALUES and training.least_seen > NEARLY_ALL
    has_witnesses = is_closed_set or distinct(values) * training.least_seen >= FEWEST_EXPECTED
    found, pairs = variety(values), len(values) * (len(values) - 1) / 2
    least, most = sorted([usual.variety, usual.daily_variety])
    repeats_too_often = found < least / LEEWAY or _is_crowded(values, usual)
    repeats_too_seldom = found > most * LEEWAY and pairs / most >= FEWEST_NEW_VALUES
    repeats_as_ever = not (repeats_too_often or repeats_too_seldom)
    return bool(is_new.mean() >= 1 - STRAYS) and has_witnesses and repeats_as_ever


def _is_crowded(values: Floats, usual: Concentration) -> bool:
    fewest = max(min(FEW_VALUES, usual.daily_variety / 2), FEWEST_WITNESSES if usual.variety >= MANY_VALUES else 0)
    return variety(values) < fewest


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]
