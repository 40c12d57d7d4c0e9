"""What a table's rows looked like, in a few numbers for each column and key. Later rows are compared with it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.kernel import Flags, Floats
from keyfold.io.arrays import Array
from keyfold.monitoring.sampling import MOST_FILES, Kind, Sample
from keyfold.monitoring.watched import Watched
from keyfold.training.bins import quantile_edges
from keyfold.training.profile import Profile, largest

BINS = 10
MOST_COMMON_TEXTS, MOST_COMMON_KEYS, MOST_COMMON_IN_ALL_KEYS = 200, 5_000, 30_000
# The table is also cut into blocks of consecutive rows, files and days. What those looked like is no alarm in a batch.
MOST_BLOCKS, FEWEST_BLOCK_ROWS, FEWEST_PART_ROWS = 20, 200, 10
STRETCH_ROWS = 30  # With a value. So many are never all missing by chance.
MANY_VALUES = 50
NEVER_REPEATS = 1e9  # As a variety.


class Magnitudes(BaseModel):
    """Of a number's absolute values, without its zeros."""

    median: float
    part_medians: tuple[float, float]  # The lowest and the highest, among blocks and files.
    usual: tuple[float, float]  # The 5% and 95% quantiles.
    extremes: tuple[float, float]
    spread: float
    distinct: int  # In the sample.
    first_octave: int
    octaves: list[int]  # How many lie between each power of two and the next.
    zeros: float  # Their share of the values.
    negatives: float
    daily_negatives: tuple[float, float]  # A low day's share, and a high day's.

    def share_below(self, size: float) -> float:
        below = np.cumsum([0, *self.octaves]) / sum(self.octaves)
        return float(np.interp(np.log2(size) - self.first_octave, np.arange(len(below)), below))

    def share_beyond(self, size: float) -> float:
        """On the side that is away from the median."""
        return self.share_below(size) if size < self.median else 1 - self.share_below(size)

    def most_beyond(self, size: float) -> float:
        """With all of the size's own octave, since whole numbers may lie at one end of it."""
        octave = np.floor(np.log2(size))
        return self.share_below(2 ** (octave + 1)) if size < self.median else 1 - self.share_below(2**octave)

    def has_mode_at(self, size: float) -> bool:
        """Whether a second hump of sizes lies there, as a second currency makes."""
        here, middle = (int(np.floor(np.log2(value))) - self.first_octave for value in (size, self.median))
        if not 0 <= here < len(self.octaves) or self.octaves[here] < FEWEST_PART_ROWS:
            return False
        return min(self.octaves[min(here, middle) : max(here, middle) + 1]) < self.octaves[here] / 2


class Recurrence(BaseModel):
    """How far later rows repeat the values of earlier ones."""

    common: list[int]  # The hashes of the commonest values.
    seen: float  # The share of a batch's rows that can be expected to have one of them.
    least_seen: float  # The same on a day with many new values.

    def is_common(self, hashes: Floats) -> Flags:
        return np.isin(hashes, self.common)


class Concentration(BaseModel):
    """How rows are shared out among values. A variety is the number of equally common values that repeat as often."""

    variety: float
    daily_variety: float
    values: list[float]  # The commonest.
    peaks: list[float]  # Each one's share of the rows on a day when it is high.
    other_peak: float  # The same for any other value.

    def peak_of(self, value: float) -> float:
        return self.peaks[self.values.index(value)] if value in self.values else self.other_peak


class ColumnReference(BaseModel):
    kind: Kind
    missing: float
    edges: list[float] = []  # Between the bins of a number. For a text, the hashes of its commonest values.
    shares: list[float] = []  # Of the rows in each bin. The last is for missing values.
    code_range: tuple[float, float] | None = None  # Of whole numbers that name things, and so have no size.
    is_label: bool = False
    # The rest is only for columns of the input files.
    least_filled: float = 0
    magnitudes: Magnitudes | None = None
    recurrence: Recurrence | None = None
    concentration: Concentration | None = None

    def shares_of(self, values: Floats) -> Floats:
        known = values[~np.isnan(values)]
        if self.kind == "text":
            counts = [np.count_nonzero(known == value) for value in self.edges]
        else:
            counts = np.diff([np.count_nonzero(known <= edge) for edge in self.edges], prepend=0).tolist()
        return np.array([*counts, len(known) - sum(counts), len(values) - len(known)]) / max(len(values), 1)

    def drift(self, values: Floats) -> float:
        """The population stability index. Half a row is added to each bin, so that an empty one stays finite."""
        was, now = np.array(self.shares) + 0.5 / len(values), self.shares_of(values) + 0.5 / len(values)
        was, now = was / was.sum(), now / now.sum()
        return float(np.sum((now - was) * np.log(now / was)))


class KeyReference(BaseModel):
    recurrence: Recurrence
    concentration: Concentration


class Times(BaseModel):
    """In seconds. A stray stamp at either end is left out."""

    first: float
    last: float
    busiest_day: float  # Its rows.
    usual_day: float
    concentration: Concentration


class Reference(BaseModel):
    columns: dict[str, ColumnReference] = {}
    keys: dict[str, KeyReference] = {}
    times: Times | None = None

    @classmethod
    def of(cls, sample: Sample, watched: Watched) -> "Reference":
        if not sample.rows:
            return cls()
        layout, columns = _Layout.of(sample), {}
        for name in (name for name in watched.kinds if name in sample.columns):
            columns[name] = _column(watched.kinds[name], sample.columns[name][layout.is_even], name in watched.codes)
            columns[name].is_label = name == watched.label
            if name in watched.inputs:
                _add_input_facts(columns[name], sample.columns[name], layout, name in sample.keys)
        most = min(MOST_COMMON_KEYS, MOST_COMMON_IN_ALL_KEYS // max(len(sample.keys), 1))
        for name in watched.always_new & columns.keys():
            columns[name].recurrence = columns[name].magnitudes = None
        keys = {}
        for name, hashes in sample.keys.items():
            if not watched.is_always_new(name):
                recurrence, concentration = _recurrence(hashes, layout, most), _concentration(hashes, layout)
                keys[name] = KeyReference(recurrence=recurrence, concentration=concentration)
        return cls(columns=columns, keys=keys, times=_times(sample, layout))

    def only(self, names: Container[str]) -> "Reference":
        """Without the other columns."""
        return self.model_copy(update={"columns": {n: column for n, column in self.columns.items() if n in names}})


@dataclass(frozen=True)
class _Layout:
    """How a sample's rows stand to each other."""

    is_even: Flags  # False for a file's extra rows.
    by_time: Array  # The places of the even rows.
    days: Array  # Numbers each row's day and file, since rows that share both are more alike than others.
    files: Sequence[Array]  # The places of the last files' rows.

    @classmethod
    def of(cls, sample: Sample) -> "_Layout":
        is_even, seconds = sample.weights > 0, np.nan_to_num(sample.seconds)
        by_time = np.argsort(seconds, kind="stable")
        files, days = (np.unique(values, return_inverse=True)[1] for values in (sample.files, seconds // DAY))
        of_files = np.split(np.arange(sample.rows), np.flatnonzero(np.diff(files)) + 1)
        together = np.unique(files * sample.rows + days, return_inverse=True)[1]
        return cls(is_even, by_time[is_even[by_time]], together, of_files[-MOST_FILES:])

    def daily_shares(self, flags: Flags, among: Flags) -> Floats:
        """For each day that has enough rows `among` some, the share of those that have the flag."""
        rows, flagged = (np.bincount(self.days, counted) for counted in (among, among & flags))
        return flagged[rows >= FEWEST_PART_ROWS] / rows[rows >= FEWEST_PART_ROWS]


def _high(shares: Floats, overall: float) -> float:
    """Of many days, the second highest: what happened only once may have been an attack or an outage."""
    return float(max([overall, *np.sort(shares)[: len(shares) - (len(shares) > 10)][-1:]]))


def _low(shares: Floats, overall: float) -> float:
    return -_high(-shares, -overall)


def _column(kind: Kind, values: Floats, may_be_code: bool) -> ColumnReference:
    known, edges = np.sort(values[np.isfinite(values)]), []
    profile = Profile.of(known)
    if kind != "other":
        edges = (profile.commonest(BINS).numbers if kind == "text" else quantile_edges(known, BINS)).tolist()
    reference = ColumnReference(kind=kind, missing=float(np.isnan(values).mean()), edges=edges)
    reference.shares = reference.shares_of(values).tolist()
    if may_be_code and kind == "number" and len(known) and profile.are_whole:
        reference.code_range = known[0], known[-1]
    return reference


def _add_input_facts(reference: ColumnReference, values: Floats, layout: _Layout, is_key: bool) -> None:
    even, is_filled = values[layout.is_even], ~np.isnan(values)
    blocks = np.array_split(even, min(MOST_BLOCKS, max(1, len(even) // FEWEST_BLOCK_ROWS)))
    files = [values[places] for places in layout.files if len(places) >= FEWEST_PART_ROWS]
    by_file = np.array([1 - np.isnan(file).mean() for file in files])
    reference.least_filled = _low(by_file, _least_filled(is_filled[layout.is_even]))
    if reference.kind == "number" and not reference.code_range:
        if len(magnitudes(even)) and not _is_counter(values[layout.by_time]):
            reference.magnitudes = _magnitudes(values, [*blocks, *files], layout)
    elif reference.kind == "text":
        reference.recurrence = texts = _recurrence(values, layout, MOST_COMMON_TEXTS)
        shares = (texts.is_common(known).mean() for block in blocks if len(known := block[~np.isnan(block)]))
        texts.least_seen = min([texts.least_seen, *map(float, shares)])
    # A number with few values, such as a flag or an hour, often has one of them in a whole batch.
    has_many_numbers = reference.kind == "number" and Profile.of(values).distinct >= MANY_VALUES
    is_telling = (reference.kind == "text" or reference.code_range or has_many_numbers) and reference.missing <= 0.5
    if reference.is_label or (is_telling and not is_key):
        reference.concentration = _concentration(values, layout)


def _magnitudes(values: Floats, parts: Sequence[Floats], layout: _Layout) -> Magnitudes:
    even = values[layout.is_even]
    sizes, is_signed = magnitudes(even), np.isfinite(values) & (values != 0)
    medians = [median(sizes), *(median(of_part) for part in parts if len(of_part := magnitudes(part)))]
    octaves = np.floor(np.log2(sizes)).astype(int)
    negatives, daily = np.count_nonzero(even < 0) / len(sizes), layout.daily_shares(values < 0, is_signed)
    return Magnitudes(
        median=median(sizes),
        part_medians=(min(medians), max(medians)),
        usual=(sizes[len(sizes) // 20], sizes[len(sizes) * 19 // 20]),
        extremes=(sizes[0], sizes[-1]),
        spread=spread(sizes),
        distinct=Profile.of(sizes).distinct,
        first_octave=octaves[0],
        octaves=np.bincount(octaves - octaves[0]).tolist(),
        zeros=1 - len(sizes) / np.count_nonzero(np.isfinite(even)),
        negatives=negatives,
        daily_negatives=(_low(daily, negatives), _high(daily, negatives)),
    )


def _is_counter(values: Floats) -> bool:
    """A row number or a day's number only ever grows, so it has no typical size."""
    steps = np.diff(values[np.isfinite(values)])
    return bool(np.count_nonzero(steps > 0) > 10 * np.count_nonzero(steps < 0))


def _least_filled(is_filled: Array) -> float:
    """The share of rows with a value in the emptier short stretches, counted from the column's first value.

    It is 0 for a column whose gaps come in runs, as wind gusts do. One outage does not make it so.
    """
    if not (is_filled := is_filled[is_filled.argmax() :]).any():
        return 0
    size = min(len(is_filled), round(STRETCH_ROWS / is_filled.mean()))
    shares = np.sort(is_filled[len(is_filled) % size :].reshape(-1, size).mean(axis=1))
    return float(shares[len(shares) // 50])


def _recurrence(values: Floats, layout: _Layout, most: int) -> Recurrence:
    """The last fifth is looked up in the first three, so that a key which holds the date counts as always new."""
    places = layout.by_time[~np.isnan(values[layout.by_time])]
    known, is_later = values[places], np.zeros(len(values), bool)
    is_later[places[len(places) * 4 // 5 :]] = True
    is_seen = np.isin(values, Profile.of(known[: len(known) * 3 // 5]).commonest(most).numbers)
    # What seldom changes from one row to the next, as the month's name does, is new whenever it does change.
    varies = np.count_nonzero(known[1:] != known[:-1]) > len(known) / 100
    if not (varies and (seen := float(is_seen[is_later].mean()))):
        return Recurrence(common=[], seen=0, least_seen=0)
    daily = np.sort(layout.daily_shares(is_seen, is_later))
    least_seen = _low(daily[len(daily) // 20 :], seen)  # Of many days, a few are low by chance.
    common = Profile.of(known).commonest(most).numbers
    return Recurrence(common=common.astype(np.int64).tolist(), seen=seen, least_seen=least_seen)


def _concentration(values: Floats, layout: _Layout) -> Concentration:
    is_known = np.isfinite(values)
    found, codes = np.unique(values[is_known], return_inverse=True)
    even = np.bincount(codes, layout.is_even[is_known], len(found))
    rows = np.bincount(layout.days[is_known])
    cells, counts = np.unique(layout.days[is_known] * len(found) + codes, return_counts=True)
    days, codes = np.divmod(cells, max(len(found), 1))
    daily_variety = _variety(rows, counts)
    shares, has_enough = counts / rows[days], rows >= FEWEST_PART_ROWS

    def peak(of_cells: Flags, at_least: float) -> float:
        daily = np.zeros(len(rows))
        np.maximum.at(daily, days[of_cells], shares[of_cells])
        return _high(daily[has_enough], at_least)

    common = largest(even, BINS)
    # Where each day has its own few values, as it has one date or a few busy users, any value may be the next of them.
    other_peak = peak(~np.isin(codes, common), 1 / daily_variety)
    least = other_peak if len(found) > BINS else 0
    return Concentration(
        variety=_variety(even.sum(keepdims=True), even),
        daily_variety=daily_variety,
        values=found[common].tolist(),
        peaks=[peak(codes == code, max(least, even[code] / max(even.sum(), 1))) for code in common],
        other_peak=other_peak,
    )


def _times(sample: Sample, layout: _Layout) -> Times | None:
    if not len(seconds := np.sort(sample.seconds[~np.isnan(sample.seconds)])):
        return None
    strays = len(seconds) // 100
    return Times(
        first=seconds[strays],
        last=seconds[-1 - strays],
        busiest_day=busiest_day(sample),
        usual_day=float(np.median(_rows_by_day(sample))),
        concentration=_concentration(sample.seconds, layout),
    )


def busiest_day(sample: Sample) -> float:
    """Its number of rows."""
    return float(_rows_by_day(sample).max(initial=0))


def _rows_by_day(sample: Sample) -> Floats:
    is_timed = ~np.isnan(sample.seconds)
    days = np.unique(sample.seconds[is_timed] // DAY, return_inverse=True)[1]
    return np.bincount(days, sample.weights[is_timed]).astype(np.float64)


def variety(values: Floats) -> float:
    return _variety(np.array([len(values)]), Profile.of(values).rows)


def _variety(groups: Array, equal: Array) -> float:
    """The inverse of Simpson's index: pairs of rows for each equal pair. A sample's is that of all the rows."""
    pairs, equal_pairs = (float(np.sum(sizes * (sizes - 1.0))) for sizes in (groups, equal))
    return pairs / equal_pairs if equal_pairs else NEVER_REPEATS


def magnitudes(values: Floats) -> Floats:
    """The absolute values that are neither missing nor zero, in order."""
    return np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))


def median(ordered: Floats) -> float:
    return float(ordered[len(ordered) // 2])


def spread(sizes: Floats) -> float:
    """The octaves between the quartiles of ordered sizes. A change of unit leaves it as it is."""
    return float(np.log2(sizes[len(sizes) * 3 // 4]) - np.log2(sizes[len(sizes) // 4]))
