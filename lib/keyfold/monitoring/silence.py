"""Finds a feed that has stopped, by comparing its silence with the gaps that it had before."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keyfold.engine.input.watermark import Activity
from keyfold.engine.kernels.kernel import Counts

Days = dict[int, int]  # The rows on each day since 1970 that has any.

MOST_DAYS = 2_000  # That are kept of a feed.
LOOK_BACK, FEWEST_GAPS, MOST_RECENT = 400, 4, 60  # Over a year, so that an off-season is among the gaps.
TRICKLE = 20  # A day with this many times fewer rows than the days before it has only strays.
SLACK = 2  # Days, for a file that comes late.
ARCHIVE_DAYS = 90  # A table that ended so long ago, and in the first half of the job's rows, is not expected to go on.
ENDED = 10**9  # As its lag.
PAUSE = 3  # A gap in the job's own rows counts for this many of its usual gaps at most.


def count_days(days: Counts) -> Days:
    """`days` has each row's."""
    return {day: rows for day, (rows, _) in Activity.of(days, ticks_per_day=1).days.items()}


def joined(earlier: Mapping[int, int], more: Mapping[int, int], are_new: bool = True) -> Days:
    """Rows that are not all new may be among the earlier ones, as those of a file that was written again are."""
    return dict(Counter(earlier) + Counter(more) if are_new else Counter(earlier) | Counter(more))


def latest(days: Days) -> Days:
    return dict(sorted(days.items())[-MOST_DAYS:])


def active(days: Mapping[int, int]) -> Counts:
    """The days on which a feed was alive, in order. A stray row, such as one with a wrong date, does not make it so."""
    dates, rows = np.array(sorted(days.items()), np.int64).reshape(-1, 2).T
    if not len(dates):
        return dates
    # Each day beside those before it. The first days have the median of all before them.
    padded = np.concatenate([np.full(MOST_RECENT, np.median(rows[:MOST_RECENT])), rows[:-1]])
    usual = np.median(np.lib.stride_tricks.sliding_window_view(padded, MOST_RECENT), axis=1)
    return dates[rows * TRICKLE >= usual]


@dataclass(frozen=True)
class Silence:
    last: int  # The feed's last day.
    until: int  # A day on which the job had rows.
    longest_gap: int  # Between two days of the feed, before that.


@dataclass(frozen=True)
class Calendar:
    """When a feed had rows, beside when the job did."""

    feed: Counts
    job: Counts

    def silence(self, days: Counts, lag: int = 0, patience: int = 0) -> Silence | None:
        """The latest of some of the job's days on which the feed had been silent for too long.

        `lag` is how far the feed always runs behind. No silence of up to `patience` days is too long.
        """
        places = np.searchsorted(self.feed, days, side="right") - 1
        is_latest = np.append(places[1:] != places[:-1], True)[: len(days)]  # Of the days that follow one of the feed.
        is_suspect = is_latest & (places >= FEWEST_GAPS)
        for day, place in zip(days[is_suspect][::-1].tolist(), places[is_suspect][::-1].tolist(), strict=True):
            if (last := int(self.feed[place])) < day - SLACK:
                gaps = _gaps(self.feed[: place + 1])
                allowed = gaps.max() + max(float(np.median(gaps)), 3 * gaps.std()) + SLACK
                if self._days_open(last, day) > lag + max(allowed, patience):
                    return Silence(last, day, int(gaps.max()))
        return None

    def lag(self) -> int:
        """How far the feed runs behind the job's last day, if its gaps do not explain that."""
        if not (silence := self.silence(self.job[-1:])):
            return 0
        lag = silence.until - silence.last
        is_archive = lag > max(ARCHIVE_DAYS, (silence.until - self.job[0]) / 2)
        return ENDED if is_archive else lag

    def _days_open(self, last: int, day: int) -> float:
        """The length of a silence, less any long pause of the job's own: a closed shop has no logins either."""
        own = self.job[self.job <= day]
        usual_gap = np.median(_gaps(own)) if len(own) > 1 else np.inf
        return float(np.minimum(np.diff(own[own > last], prepend=last), PAUSE * usual_gap).sum())


def _gaps(days: Counts) -> Counts:
    recent = max(int(np.count_nonzero(days >= days[-1] - LOOK_BACK)), FEWEST_GAPS + 1)
    return np.diff(days[-recent:])
