"""What a job's rows depend on that may stop coming: other tables, side tables and labels. Each is counted by day."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from keyfold.config.tables import Role
from keyfold.engine.input.label_table import LISTED_AT
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Selection, Source
from keyfold.engine.input.timing import DAY, Timing
from keyfold.engine.kernels.kernel import Flags
from keyfold.errors import InputError
from keyfold.io.arrays import present, raw
from keyfold.io.splits import Split
from keyfold.monitoring.anomalies import day_name
from keyfold.monitoring.sampling import FileNumbers, Sample, Sampler, seconds_of, ticks_of
from keyfold.monitoring.silence import Calendar, Days, active, count_days
from keyfold.monitoring.watched import sources_of
from keyfold.plan.plan import Plan

# Of the job's own rows: all, the training rows, those with a label, with one other than 0, and with a listed one.
ROWS, TRAIN, LABELLED, POSITIVE, LISTED = "rows", "train", "labelled", "positive", "listed"
LATE_LABELS = 14  # Days for which rows may wait for their labels, beyond what the job says.
MOST_JOINED = 3  # Columns that are read to tell whether a side table has a row.

DaysByFeed = dict[str, Days]


@dataclass(frozen=True)
class Feed:
    name: str
    role: Role  # Of its files. Only one silence is named for each.
    lack: str  # What to say of a silence.
    beside: str  # The rows on whose days it is expected.
    delay: int = 0  # In days.
    patience: int = 0

    def calendar(self, days: Mapping[str, Days]) -> Calendar:
        return Calendar(active(days.get(self.name, {})), active(days.get(self.beside, {})))


def feeds_of(plan: Plan, rows: str) -> list[Feed]:
    """`rows` are those on whose days the other tables are expected."""
    if not (timing := plan.reader.labelling.timing):
        return []
    feeds, labels, target = [], plan.reader.label_source, plan.job.data.target
    for source in (source for role in plan.job.other_tables() for source in counted_sources(plan, role)):
        is_labels = bool(labels and source == labels.source)
        lack = f'the {"labels " * is_labels}table "{source.name}" has had no rows'
        delay = _days(source.timing.delay if source.timing else 0, timing)
        feeds.append(Feed(f"tables.{source.name}", source.table, lack, TRAIN if is_labels else rows, delay))
    for role in plan.joined:
        feeds.append(Feed(role, role, f"the side table {plan.side_name(role)} has matched no row", rows))
    if labels:
        lack = f'no id in the labels table "{labels.source.name}" has matched a training row'
        feeds.append(Feed(LISTED, labels.source.table, lack, TRAIN))
    elif plan.job.data.has_target:
        delay = _days(timing.ticks(timing.label_delay), timing)
        feeds.append(Feed(LABELLED, "train", f'the label "{target}" has been missing', TRAIN, delay, LATE_LABELS))
        feeds.append(Feed(POSITIVE, "train", f'the label "{target}" has been 0 in every row', LABELLED, delay))
    return feeds


def _days(ticks: int, timing: Timing) -> int:
    return -(-ticks // (DAY * timing.ticks_per_second))


def relabels_on_append(plan: Plan) -> bool:
    """Unless a feature reads labels, only a full build matches new ones to earlier rows."""
    return any(feature.reads_labels for feature in plan.features)


def silences(
    feeds: Sequence[Feed], days: Mapping[str, Days], lags: Mapping[str, int], first: float, last: float
) -> Iterator[str]:
    """A sentence for each feed that was silent on one of the job's days from `first` to `last`, or the one before."""
    named = set()
    for feed in feeds:
        calendar = feed.calendar(days)
        until = calendar.job[calendar.job <= last]
        reviewed = until[until >= first] if (until >= first).any() else until[-1:]
        silence = calendar.silence(reviewed, max(feed.delay, lags.get(feed.name, 0)), feed.patience)
        if silence and feed.role not in named:
            named.add(feed.role)
            first_day, last_day, usual = day_name(silence.last + 1), day_name(silence.until), silence.longest_gap - 1
            before = f"against at most {usual:,} before" if usual else "and never for a day before"
            yield f"{feed.lack} for {silence.until - silence.last:,} days, from {first_day} to {last_day}, {before}"


def counted_sources(plan: Plan, role: Role) -> list[Source]:
    """The timed ones. Tables are read here without their joins, so a filter that needs one is passed over."""

    def is_readable(source: Source) -> bool:
        return source.with_sources(()) - source.selection.derived.keys() <= plan.reader.types[role].keys()

    timed = (source for source in sources_of(plan, role) if source.timing)
    return [*filter(is_readable, (source if is_readable(source) else _unfiltered(source) for source in timed))]


def _unfiltered(source: Source) -> Source:
    return replace(source, selection=Selection(source.selection.derived))


@dataclass(frozen=True)
class TableReading:
    """A task for each split of another table: its rows by day, and a sample."""

    reader: RowReader
    splits: Sequence[Split]
    sources: Sequence[Source]
    sampler: Sampler
    known_days: Sequence[int]  # Of a file that has grown, only the rows of other days are sampled.

    def __call__(self, number: int) -> tuple[DaysByFeed, Sample | None]:
        split, days = self.splits[number], {}
        is_sampled = split.number in self.sampler.splits
        wanted = set(self.sampler.needs if is_sampled else ()).union(*(s.with_sources(()) for s in self.sources))
        rows = Rows(split.rows, self.reader.with_sidecar(FileNumbers()).read_stored(split, wanted))
        for source in self.sources:
            days[f"tables.{source.name}"] = _by_day(source.view(rows, ()), source.timing)
        if not is_sampled:
            return days, None
        with suppress(InputError):  # A derived time may fail in a row that the filter leaves out.
            rows.columns |= _unfiltered(self.sources[0]).view(rows, ()).columns if self.sources else {}
        if self.known_days:
            is_later = ~np.isin(np.floor(seconds_of(rows, self.sampler.timing) / DAY), self.known_days)
            rows = rows.filter(is_later) if is_later.any() else rows
        return days, self.sampler.draw(split, rows.count, rows.columns)


@dataclass(frozen=True)
class RowReading:
    """A task for each split of the job's own rows: by day, how many have each thing; and a sample of the labels."""

    reader: RowReader  # With the joined columns.
    splits: Sequence[Split]
    joined: Mapping[Role, Sequence[str]]
    sampler: Sampler

    def __call__(self, number: int) -> tuple[DaysByFeed, Sample | None]:
        split, timing = self.splits[number], self.reader.labelling.timing
        is_sampled, joined = split.number in self.sampler.splits, {r: n[:MOST_JOINED] for r, n in self.joined.items()}
        wanted = [*(self.sampler.needs if is_sampled else ()), *(name for names in joined.values() for name in names)]
        wanted += [timing.column] if timing else []
        rows = self.reader.with_sidecar(FileNumbers()).read(split, wanted, in_folds=False)
        days = {ROWS: _by_day(rows, timing)}
        for role, names in joined.items():
            days[role] = _by_day(rows, timing, np.any([present(rows.columns[name]) for name in names], axis=0))
        if split.role == "train" and timing:
            days |= {TRAIN: days[ROWS]} | self._label_days(rows, timing, days[ROWS])
        return days, self.sampler.draw(split, rows.count, rows.columns) if is_sampled else None

    def _label_days(self, rows: Rows, timing: Timing, of_all: Days) -> DaysByFeed:
        target = self.reader.labelling.target
        if self.reader.label_source:
            return {LISTED: count_days(raw(rows.columns[LISTED_AT].flatten()) // timing.ticks("1d"))}
        if not rows.labelling:
            return {}
        has_label = target.has_label(rows)
        if timing.label_known:
            return {LABELLED: _by_day(rows, replace(timing, column=timing.label_known), has_label)}
        days = {LABELLED: of_all if has_label.all() else _by_day(rows, timing, has_label)}
        if not target.classes:
            days[POSITIVE] = _by_day(rows, timing, has_label & (target.labels(rows) != 0))
        return days


def _by_day(rows: Rows, timing: Timing | None, chosen: Flags | None = None) -> Days:
    ticks, is_counted = ticks_of(rows, timing)
    is_counted = is_counted if chosen is None else is_counted & chosen
    counted = ticks if is_counted.all() else np.compress(is_counted, ticks)
    return count_days(counted // timing.ticks("1d")) if timing else {}
