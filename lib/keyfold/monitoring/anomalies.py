"""The ways in which one column, key or time can differ from its reference. `checks.py` weighs them together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.kernel import Flags, Floats
from keyfold.monitoring.reference_statistics import (
    MANY_VALUES,
    ColumnReference,
    Concentration,
    Magnitudes,
    Recurrence,
    Times,
    busiest_day,
    magnitudes,
    median,
    spread,
    variety,
)
from keyfold.monitoring.sampling import Sample
from keyfold.plan.time_columns import YEAR
from keyfold.training.profile import Profile

FEWEST_ROWS = 30  # Fewer prove nothing.
MANY_ROWS = 100  # Before a change in only some of the rows means anything.
COLLAPSE = 10  # A share has collapsed when it is this many times lower than expected.
FEWEST_EXPECTED = 20  # Rows with a value, or with a known key, before their absence means anything.
SCALE = 20  # A median this many times off points to another unit.
BURST = 2  # Times the busiest day.
LEEWAY = 3  # A figure within this factor of the usual one is as ever.
NEARLY_ALL = 0.9
SURGE = 0.25  # A share that has grown by this much is unusual, whatever it was.
STRAYS = 0.002  # The share of rows that may be exceptions to "every row".
# The rows of one customer or one day are much alike, so distinct values are the evidence, and not rows.
FEWEST_MAGNITUDES, FEWEST_NEW_VALUES, FEWEST_WITNESSES, FEW_VALUES = 20, 5, 3, 10
TIMES, ROWS = " times", " rows"  # What a problem is about, if that is no column or key.


@dataclass(frozen=True)
class Anomaly:
    text: str
    is_total: bool = False  # Whether every row has changed, in a way that a fault explains.
    is_of_keys: bool = False  # Whether it is about who the rows are of, as against their figures.
    # For the rows of any sample, which are like these; and the share of such rows in training.
    are_alike: Callable[[Sample], Flags] | None = None
    usual_share: float = 0


def column_anomalies(name: str, sample: Sample, reference: ColumnReference) -> Iterator[Anomaly]:
    known = without_missing(sample.columns[name])
    missing = 1 - len(known) / max(sample.rows, 1)
    has_gaps = sample.rows >= MANY_ROWS and missing > 1 - reference.least_filled + SURGE
    if not reference.is_label and (has_gaps or _has_collapsed(len(known), sample.rows, reference.least_filled)):
        yield Anomaly(
            f'"{name}" is missing in {missing:.0%} of the rows, against {reference.missing:.0%} in training',
            is_total=missing >= 1 - STRAYS,
            are_alike=lambda rows: np.isnan(rows.columns[name]),
            usual_share=reference.missing,
        )
    if reference.magnitudes:
        yield from _filler_anomalies(name, known, reference.magnitudes, reference.concentration)
        yield from _size_anomalies(
            name, known, reference.magnitudes, has_several_files=bool((sample.files != sample.files[:1]).any())
        )
        yield from _sign_anomalies(name, known, reference.magnitudes)
    if (texts := reference.recurrence) and are_mostly_new(known, is_new := ~texts.is_common(known), texts):
        usual = reference.concentration
        yield Anomaly(
            f'"{name}" has almost none of the values that were common in training',
            # Where there are many rare values, as of titles, one that is not common need not be new.
            is_total=bool(usual and texts.least_seen > NEARLY_ALL and is_recoded(known, is_new, texts, usual)),
            is_of_keys=True,
            are_alike=lambda rows: ~texts.is_common(rows.columns[name]),
            usual_share=1 - texts.seen,
        )


def _filler_anomalies(name: str, known: Floats, training: Magnitudes, usual: Concentration | None) -> Iterator[Anomaly]:
    # A feed may fill a column with 0 or -1 when it has no value. A weekday, a flag or rainfall may be 0 all day anyway.
    if training.distinct < MANY_VALUES or len(known) < 3 * FEWEST_ROWS or (filler := median(np.sort(known))) > 0:
        return
    overall, share = training.negatives if filler else training.zeros, np.mean(known == filler)
    if share > 0.99 and overall < 0.2 and not (usual and usual.peak_of(filler) > NEARLY_ALL):
        yield Anomaly(
            f'"{name}" is {filler:g} in {share:.0%} of the rows, against at most {overall:.0%} in training',
            is_total=bool(share >= 1 - STRAYS),
            are_alike=lambda rows: rows.columns[name] == filler,
            usual_share=overall,
        )


def _size_anomalies(name: str, known: Floats, training: Magnitudes, has_several_files: bool) -> Iterator[Anomaly]:
    if len(sizes := magnitudes(known)) < FEWEST_ROWS:
        return

    def lie_beyond(values: Floats, edge: float) -> Flags:
        return (np.abs(values) <= edge) & (values != 0) if edge < training.median else np.abs(values) >= edge

    def anomaly(text: str, edge: float, is_total: bool = False) -> Anomaly:
        usual = training.share_beyond(edge)
        return Anomaly(text, is_total, are_alike=lambda rows: lie_beyond(rows.columns[name], edge), usual_share=usual)

    low, high = training.usual if Profile.of(sizes).distinct >= FEWEST_MAGNITUDES else training.extremes
    (least, most), middle = training.part_medians, median(sizes)
    if not min(low, least / SCALE) <= middle <= max(high, most * SCALE):
        text = f'"{name}" has a typical size of {middle:.4g}, against {training.median:.4g} in training'
        yield anomaly(text, middle, _is_rescaled(sizes, training))
    if has_several_files:  # One file may be all yen, but together they should have the usual share of it.
        least = most = training.median
    for side, edge in ("under", least / COLLAPSE), ("over", most * COLLAPSE):
        share, usual = lie_beyond(sizes, edge).mean(), training.most_beyond(edge)
        if len(sizes) >= MANY_ROWS and has_surged(share, usual):
            yield anomaly(
                f'"{name}" is {side} {edge:.4g} in {share:.0%} of the rows, against at most {usual:.0%} in training',
                edge,
            )


def _sign_anomalies(name: str, known: Floats, training: Magnitudes) -> Iterator[Anomaly]:
    """Never certain: there are days of refunds, and cold days."""
    if len(signed := known[known != 0]) < FEWEST_ROWS:
        return
    share, (fewest, most) = np.mean(signed < 0), training.daily_negatives
    if not fewest - 0.5 <= share <= most + 0.5:
        sign, usual = (-1, training.negatives) if share > most else (1, 1 - training.negatives)
        yield Anomaly(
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


def time_anomalies(name: str, sample: Sample, training: Times, is_file: bool) -> Iterator[tuple[str, Anomaly]]:
    if len(seconds := np.sort(without_missing(sample.seconds))) < FEWEST_WITNESSES:
        return
    if (zeros := np.mean(seconds == 0)) >= 1 / COLLAPSE and training.first > 0:
        yield TIMES, Anomaly(f'the time "{name}" is 0 in {zeros:.0%} of the rows', is_total=bool(zeros == 1))
    # A long history may go on for long. And a job may count in a finer unit than seconds without saying so.
    margin = max(YEAR, min(LEEWAY * (training.last - training.first), 5 * YEAR), abs(training.last) / SCALE)
    middle = median(seconds)
    if not training.first - margin <= middle <= training.last + margin:
        # A model may be used years later. But only another unit puts every time many times as far from 1970.
        is_rescaled = training.first > YEAR and not (seconds[0] / SCALE < training.last < seconds[-1] * SCALE)
        now, then = day_name(middle // DAY), day_name(training.last // DAY)
        text = f'the time "{name}" lies around {now}, and training ends on {then}'
        yield TIMES, Anomaly(text, is_total=is_rescaled)
    if not is_file and seconds[0] == seconds[-1] and surge_in(seconds, training.concentration):
        yield TIMES, Anomaly(f'the time "{name}" is the same in every row')
    if not is_file and (rows := busiest_day(sample)) >= max(BURST * training.busiest_day, MANY_ROWS):
        yield ROWS, Anomaly(f"one day has {rows:,.0f} rows, against at most {training.busiest_day:,.0f} in training")


def day_name(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


class Surge(NamedTuple):
    value: float
    share: float
    peak: float  # Its share on a high day in training.

    def as_anomaly(self, subject: str, is_of_keys: bool) -> Anomaly:
        what = "has one value" if is_of_keys else f"is {self.value:g}"
        text = f"{subject} {what} in {self.share:.0%} of the rows, against {self.peak:.0%} on a high day in training"
        return Anomaly(text, is_of_keys=is_of_keys)


def surge_in(values: Floats, usual: Concentration) -> Surge | None:
    """A value that has far more of the rows than on any day of training."""
    profile = Profile.of(values)
    if (filled := profile.filled) < MANY_ROWS:
        return None
    common = profile.commonest(2)
    for value, rows in zip(common.numbers.tolist(), common.rows.tolist(), strict=True):
        peak = usual.peak_of(value)
        if has_surged(rows / filled, peak) or _has_collapsed(filled - rows, filled, 1 - peak):
            return Surge(value, rows / filled, peak)
    return None


def has_surged(share: float, usual: float) -> bool:
    return share > min(usual + SURGE, LEEWAY * usual + 0.1)


def _has_collapsed(found: int, rows: int, expected_share: float) -> bool:
    expected = rows * expected_share
    return rows >= FEWEST_ROWS and expected >= FEWEST_EXPECTED and found < expected / COLLAPSE


def are_mostly_new(values: Floats, is_new: Flags, training: Recurrence) -> bool:
    has_collapsed = _has_collapsed(int(np.count_nonzero(~is_new)), len(values), training.least_seen)
    return has_collapsed and (
        len(values) >= 5 * MANY_ROWS or Profile.of(values).distinct >= min(FEWEST_NEW_VALUES, len(training.common))
    )


def is_recoded(values: Floats, is_new: Flags, training: Recurrence, usual: Concentration) -> bool:
    """Whether many keys are all new, and yet repeat as ever. A card tester uses one card, or each card once."""
    is_closed_set = len(training.common) < MANY_VALUES and training.least_seen > NEARLY_ALL
    has_witnesses = is_closed_set or Profile.of(values).distinct * training.least_seen >= FEWEST_EXPECTED
    found, pairs = variety(values), len(values) * (len(values) - 1) / 2
    least, most = sorted([usual.variety, usual.daily_variety])
    repeats_too_often = found < least / LEEWAY or is_crowded(values, usual)
    repeats_too_seldom = found > most * LEEWAY and pairs / most >= FEWEST_NEW_VALUES
    repeats_as_ever = not (repeats_too_often or repeats_too_seldom)
    return bool(is_new.mean() >= 1 - STRAYS) and has_witnesses and repeats_as_ever


def is_crowded(values: Floats, usual: Concentration) -> bool:
    fewest = max(min(FEW_VALUES, usual.daily_variety / 2), FEWEST_WITNESSES if usual.variety >= MANY_VALUES else 0)
    return variety(values) < fewest


def without_missing(values: Floats) -> Floats:
    return values[~np.isnan(values)]
