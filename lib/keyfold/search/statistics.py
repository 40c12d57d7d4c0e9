"""The statistics that may be asked of the job's own rows, and which of them are worth computing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, zip_longest

from keyfold.config import durations
from keyfold.engine.input.rows import Key
from keyfold.io.types import is_number
from keyfold.search import calendar
from keyfold.search.proposal import Entry
from keyfold.search.roles import ColumnRole
from keyfold.search.shortlist import Shortlist
from keyfold.search.study import Study

WORK = 15e6  # Rows computed, over all candidates.
WINDOW_COST = 3  # Of a statistic that looks back, against a plain one.


@dataclass(frozen=True)
class SearchSpace:
    """What may be asked of a key."""

    numbers: Sequence[str]
    categories: Sequence[str]
    has_time: bool
    windows: Sequence[str]  # Shorter than `past`. Empty without a time.
    whole: str | None  # The window that stands for all the rows that a row may see.
    label_windows: Sequence[str]  # With `past`, if new labels reach the job as it goes. Else it encodes out of fold.
    may_see_labels: bool

    @classmethod
    def of(cls, study: Study, is_forward: bool) -> "SearchSpace":
        data, windows = study.job.data, calendar.windows(study)
        # Labels do not arrive during a test table, unless the user says that they do.
        labels_arrive = bool(data.time) and (not study.sample.test_rows or data.label_every is not None)
        every = durations.seconds(data.label_every or "1d")
        label_windows = [*(window for window in windows if durations.seconds(window) >= every), durations.PAST]
        return cls(
            numbers=[name for name in study.named(ColumnRole.NUMBER) if is_number(study.column(name).type)],
            categories=study.finest_first(ColumnRole.CATEGORY, ColumnRole.TEXT),
            has_time=bool(data.time),
            windows=windows,
            whole=durations.PAST if data.time and not data.is_pooled else None,
            label_windows=label_windows if labels_arrive and is_forward else [],
            may_see_labels=is_forward or not labels_arrive,  # A label window needs forward validation.
        )

    def basics(self, key: Key) -> list[Entry]:
        """What a key that tells of the label gets in any case."""
        target = Entry("target", key, window=durations.PAST if self.label_windows else None)
        return [*([target] if self.may_see_labels else []), Entry("count", key, window=self.whole)]

    def candidates(self, key: Key) -> Iterator[Entry]:
        """The likeliest first."""
        yield Entry("count", key, window=self.whole)
        for window in self.windows:
            if window in self.label_windows:
                yield Entry("target", key, window=window)
            yield Entry("count", key, window=window)
        if self.has_time:
            yield Entry("since", key, statistic="previous")
        for number, category in zip_longest(self.numbers, self.categories):
            if number and number not in key:
                for statistic in ("mean", "std", "difference"):
                    yield Entry("aggregate", key, number, statistic, self.whole)
            if category and category not in key:
                yield Entry("nunique", key, category, window=self.whole)


def try_statistics(
    study: Study, keys: Sequence[Key], space: SearchSpace, had: Sequence[Entry], shortlist: Shortlist
) -> None:
    """Earlier keys get more of the work."""
    cost = study.bench.rows.count * (1 + study.bench.outputs) / 2 * (WINDOW_COST if space.whole else 1)
    places = {
        entry: (1 + place) * (2 + rank)
        for rank, key in enumerate(keys)
        for place, entry in enumerate(islice(space.candidates(key), 300))
        if entry not in had and study.constrained.isdisjoint([*entry.key, entry.column])
    }
    affordable = set(sorted(places, key=places.__getitem__)[: study.budget.affords(WORK, cost, most=400)])
    by_key = groupby(filter(affordable.__contains__, places), lambda entry: entry.key)
    for _, entries in study.budget.while_it_lasts(by_key):
        shortlist.consider(study.compute(list(entries)))
