"""What follows from times: the parts of a date, the lengths of windows, and the columns that only restate the time."""

import numpy as np
import pyarrow as pa

from keyfold.config import durations
from keyfold.engine.input.timing import DAY
from keyfold.io.types import is_time
from keyfold.plan.time_columns import timestamp_seconds
from keyfold.search import roles
from keyfold.search.roles import ColumnRole, quoted
from keyfold.search.study import Study

# Round lengths, each two to six times the one before.
LENGTHS = ("1s", "5s", "20s", "1m", "5m", "15m", "1h", "6h", "1d", "3d", "7d", "30d", "90d", "180d", "365d", "1095d")
WINDOWS = ("1m", "1h", "6h", "1d", "7d", "30d", "365d")
MOST_WINDOWS = 4
# The parts of a date that come round again: the SQL for a timestamp, the SQL for seconds, and the period.
_PARTS = {
    "hour": ("hour({})", "floor({} / 3600) % 24", DAY),
    "weekday": ("isodow({})", "floor({} / 86400) % 7", 7 * DAY),
    "month": ("month({})", None, 365 * DAY),
}
# For each `time_unit`, the SQL that turns a number into seconds since 1970.
_IN_SECONDS = {
    "s": "{0}",
    "ms": "({0} / 1e3)",
    "us": "({0} / 1e6)",
    "ns": "({0} / 1e9)",
    "m": "({0} * 60.0)",
    "h": "({0} * 3600.0)",
    "d": "({0} * 86400.0)",
    "w": "({0} * 604800.0)",
    "spreadsheet": "(({0} - 25569) * 86400.0)",
    "yyyymmdd": "epoch(try_strptime({0}::bigint::varchar, '%Y%m%d'))",
}


def seconds_sql(name: str, type_: pa.DataType, unit: str | None) -> str:
    return f"epoch({quoted(name)})" if is_time(type_) else _IN_SECONDS[unit or "s"].format(quoted(name))


def time_sql(study: Study) -> str:
    """The job's time in seconds."""
    data = study.job.data
    assert data.time
    return seconds_sql(data.time, study.column(data.time).type, data.time_unit)


def add_parts(study: Study) -> None:
    """Derives each part of each date that the rows cover at least twice."""
    for name in study.named(ColumnRole.TIME, ColumnRole.DATE):
        column, is_the_time = study.column(name), name == study.job.data.time
        seconds = study.seconds if is_the_time else timestamp_seconds(column)
        for part, (of_timestamp, of_seconds, period) in _PARTS.items():
            sql = of_timestamp if is_time(column.type) else of_seconds
            is_fine_enough = part != "hour" or np.nan_to_num(seconds % DAY).any()
            if sql and is_fine_enough and np.nanmax(seconds) - np.nanmin(seconds) > 2 * period:
                sql = sql.format(quoted(name) if is_time(column.type) else time_sql(study))
                study.derive(part if is_the_time else f"{name}_{part}", sql, "", ColumnRole.NUMBER)


def day_sql(study: Study) -> str:
    """The job's time in whole days."""
    return f"floor({time_sql(study)} / {DAY})"


def add_periods(study: Study, count: int) -> str:
    """Folds that are stretches of time, taken in turn, so that their number stays the same as the table grows."""
    low, high = np.quantile(study.seconds[: study.sample.train_rows], [0.05, 0.95])
    length = (high - low or np.ptp(study.seconds)) / 0.9 / count
    in_days = f"{DAY} / {round(length / DAY)}" if length > 2 * DAY else f"{float(f'{length:.2g}'):.10g}"
    sql = f"floor({time_sql(study)} / {in_days}) % {count}"
    return study.derive("period", sql, "stretches of time, which serve as folds", ColumnRole.OTHER)


def windows(study: Study) -> list[str]:
    """A few lengths that are well within the span of the job's times, and no finer than they are."""
    if not study.job.data.time or len(seconds := np.unique(study.seconds)) < 2:
        return []
    step, span = np.median(np.diff(seconds)), seconds[-1] - seconds[0]
    fitting = [window for window in WINDOWS if step <= durations.seconds(window) <= span / 6]
    return fitting if len(fitting) <= MOST_WINDOWS else [fitting[1], *fitting[1 - MOST_WINDOWS :]]


def lengths_between(shortest: float, longest: float, most: int) -> list[str]:
    """Round lengths from about `shortest` to about `longest` seconds, spread evenly on a logarithmic scale.

    >>> lengths_between(3000, 40 * DAY, most=4)
    ['1h', '6h', '3d', '30d']
    """
    rungs = np.log([float(durations.seconds(length)) for length in LENGTHS])
    wanted = np.log(np.geomspace(max(min(shortest, longest), 1), max(longest, 1), most))
    return list(dict.fromkeys(LENGTHS[np.argmin(abs(rungs - length))] for length in wanted))


def set_aside_restatements(study: Study) -> None:
    """Later rows lie beyond all that a model has seen of such a column."""
    assert study.job.data.time
    ranks = roles.mean_ranks(study.bench.rows.coded(study.job.data.time))
    for name in study.named(ColumnRole.NUMBER, ColumnRole.CATEGORY, ColumnRole.DATE):
        if roles.restates(study.bench.rows.coded(name), ranks):
            study.proposal.roles[name] = ColumnRole.RESTATES_TIME
