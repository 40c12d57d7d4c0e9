"""The time up to which the training rows and their labels are complete, which decides whose label is final.

It is the newest time among them, never the clock, so that a build can be repeated. But one mistyped year would make
every young row look final, so a time counts only if its table leads up to it without an unusual pause.
"""

from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel

from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels.kernel import Counts

_DAYS_TO_RESUME = 3  # After an unusual pause. One file with a wrong date has fewer.
_TRICKLE = 0.1  # Days with less than this share of the usual rows may hold nothing but slips.
_LONGEST_WAIT = 180  # Days from one label to the next. It is well under the year by which a date is mistyped.


class Activity(BaseModel):
    """For each day on which a table has rows, their number and the newest of their times in ticks."""

    days: dict[int, tuple[int, int]] = {}

    @classmethod
    def of(cls, times: Counts, ticks_per_day: int) -> "Activity":
        times = np.sort(times)
        lasts = np.flatnonzero(np.diff(days := times // ticks_per_day, append=FOREVER // 2))
        counted = zip(np.diff(lasts, prepend=-1).tolist(), times[lasts].tolist(), strict=True)
        return cls(days=dict(zip(days[lasts].tolist(), counted, strict=True)))

    @classmethod
    def merge(cls, parts: Iterable["Activity"]) -> "Activity":
        days: dict[int, tuple[int, int]] = {}
        for part in parts:
            for day, (rows, newest) in part.days.items():
                had_rows, had_newest = days.get(day, (0, newest))
                days[day] = had_rows + rows, max(had_newest, newest)
        return cls(days=days)

    def columns(self) -> tuple[Counts, Counts, Counts]:
        """The days in order, with their rows and their newest times."""
        table = np.array([(day, *counted) for day, counted in sorted(self.days.items())], np.int64).reshape(-1, 3)
        return table[:, 0], table[:, 1], table[:, 2]


class Watermark(BaseModel):
    now: int = -FOREVER  # In ticks.
    rows: Activity = Activity()  # Of the training rows, so that a later file's times can be judged beside theirs.
    labels: Activity = Activity()

    def after(self, rows: Activity, labels: Activity) -> "Watermark":
        """With more of each. It never moves back, since final labels are in the state."""
        rows, labels = Activity.merge([self.rows, rows]), Activity.merge([self.labels, labels])
        return Watermark(now=max(self.now, _newest(rows, labels)), rows=rows, labels=labels)


def _newest(rows: Activity, labels: Activity) -> int:
    """Labels carry it on past the newest row for as long as they keep coming."""
    if not rows.days:
        return -FOREVER
    last_day, now = _end_of(rows)
    days, counts, newest = labels.columns()
    longest_wait, is_later = min(_longest_pause(days), _LONGEST_WAIT), days >= last_day
    waits = np.diff(days[is_later], prepend=last_day)
    reached = int(np.argmax(np.append(waits > longest_wait, True)))
    # Few labels have long pauses anyway, so a last one on its own must follow as closely as the rows do.
    if reached and counts[is_later][reached - 1] == 1 and waits[reached - 1] > _longest_pause(rows.columns()[0]):
        reached -= 1
    return int(newest[is_later][:reached].max(initial=now))


def _end_of(rows: Activity) -> tuple[int, int]:
    """The last day and time of the latest stretch of days that is in earnest."""
    days, counts, newest = rows.columns()
    starts = np.flatnonzero(np.append(True, np.diff(days) > _longest_pause(days)))
    lengths, totals = np.diff(starts, append=len(days)), np.add.reduceat(counts, starts)
    largest, daily = np.argmax(totals), totals / lengths
    is_in_earnest = (lengths >= _DAYS_TO_RESUME) & (daily >= _TRICKLE * daily[largest])
    latest = np.flatnonzero(is_in_earnest).max(initial=largest)
    last = starts[latest] + lengths[latest] - 1
    return int(days[last]), int(newest[last])


def _longest_pause(days: Counts) -> float:
    """Twice what nine pauses in ten stay within, which allows for weekends and for a monthly file."""
    pauses = np.sort(np.diff(days))
    return 2.0 * pauses[(len(pauses) - 1) * 9 // 10] if len(pauses) else np.inf
