"""Dates and times that are written as text, in CSV files and in the names of folders."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.zones import UTC, is_utc
from keyfold.errors import InputError, InputValueError
from keyfold.io.arrays import is_true, present, raw, text, texts, to_arrow
from keyfold.io.sql import connection

# For each order of day, month and year: the format of a date with a long year, and with a short one.
ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%Y %m %d", "%y %m %d")}
_IN_ANY_ORDER = (("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y"), ("%d %b %y",))
# A short year needs slashes or a month's name: `1.2.24` is as likely a version, and `10-11-12` a code.
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?-[a-z]{3,4}-\d\d"
    r"|\d\d?\.?[-/ ]?[a-z]{3,9}\.?,?[-/ ]?\d{4}|[a-z]{3,9}\.? +\d\d?,? \d{4}"
)
_PARTS = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})"
    r"(?:(?:[-t:_]|,? +)(?P<hour>[01]?\d|2[0-3])[-:.](?P<minute>[0-5]\d)"
    r"(?:[-:.](?P<second>[0-5]\d)(?:[.,:](?P<fraction>\d{1,9})0*)?)?[ \x{202f}]?(?P<half>[ap]m\b)? ?"
    r"(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?(?: [a-z]{3,5})?)?"
    r"\[?(?P<region>[a-z]+/[-+\w/]+)?\]?)?$"
)
_ZONE = (
    r"(?i)(?:\d:\d\d(?:[.,:]\d+)?|\dT\d{6}) ?(?:[ap]m )?(?:utc|gmt)?\[?(?P<zone>[-+]\d[\d:]*|[a-z]+/[-+\w/]+|z|utc|gmt)"
)
# Forms that are brought to ISO 8601 first: 20240131T120000, and an hour alone.
_REWRITES = {r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)": r"\1-\2-\3T\4:\5:\6", r"(-\d\d[T ]\d\d)$": r"\1:00"}
_DAY = r"""regexp_replace(replace(replace(lower(date), 'september', 'sep'), 'sept', 'sep'), '[-/., ]+', ' ', 'g')"""
_WALL_CLOCK = r"""
    if(regexp_matches(date, '\d{{4}}'), try_strptime({day}, {long}), try_strptime({day}, {short}))
    + to_hours(CASE WHEN half = '' THEN hour WHEN hour <= 12 THEN hour % 12 + if(half ILIKE 'pm', 12, 0) END)
    + to_minutes(minute - if(sign = '-', -1, 1) * (60 * hours + minutes)) + to_seconds(second)
"""
_LAST_MICROSECOND = 2**63 // 1000 - 1  # That a timestamp in nanoseconds can hold.


def parse_times(values: pa.Array, order: str | None = None) -> pa.Array:
    """Dates or timestamps, null where a value is neither. Without an `order`, `01/02/2024` is no date.

    If any value has a zone, the result is in UTC, and values without a zone are taken to be in UTC.
    """
    if (quick := parse_plain_times(values, order)) is not None:
        return quick
    for pattern, rewritten in _REWRITES.items():
        values = pc.replace_substring_regex(values, pattern, rewritten)
    matched = pc.extract_regex(values, _PARTS)
    if matched.null_count == len(matched):
        return pa.nulls(len(values), pa.date32())
    parts = dict(zip(matched.type.names, matched.flatten(), strict=True))
    has = {name: raw(pc.binary_length(part)) * present(part) > 0 for name, part in parts.items()}
    nanos = raw(pc.ascii_rpad(parts["fraction"], 9, "0").cast(pa.int64())) * has["fraction"]
    seconds = _whole_seconds(parts, has["region"] & ~has["sign"] & ~has["utc"], order)
    micros, known = raw(seconds) + nanos // 1000, present(seconds)
    zone = "UTC" if (has["utc"] | has["sign"] | has["region"]).any() else None
    if (nanos % 1000).any():
        known &= np.abs(micros) <= _LAST_MICROSECOND
        return to_arrow(micros * 1000 + nanos % 1000, known, pa.timestamp("ns", zone))
    stamps = to_arrow(micros, known, pa.timestamp("us", zone))
    return stamps if has["hour"].any() else stamps.cast(pa.date32())


def zones_in(times: pa.Array) -> list[str | None]:
    """The offsets and regions of times in text, which their type does not keep. None is for those without one."""
    zones = pc.unique(pc.struct_field(pc.extract_regex(times, _ZONE), "zone")).to_pylist()
    return [*dict.fromkeys(map(_zone_named, zones))]


def _zone_named(written: str | None) -> str | None:
    if offset := re.fullmatch(r"([-+])(\d\d?):?(\d\d)?", written or ""):
        hours, minutes = int(offset[2]), int(offset[3] or 0)
        return f"{offset[1]}{hours:02}:{minutes:02}" if hours or minutes else UTC
    return written if written is None or "/" in written else UTC


def check_zones(name: str, zones: Mapping[str | None, str], given: str | None) -> None:
    """In one column, times with no zone are taken for UTC. This refuses that where there is reason to doubt it.

    `zones` has each zone that the column comes with, or None, and where. `given` is the job's for those with none.
    """
    named = [zone for zone in zones if zone]
    is_in_doubt = not all(map(is_utc, [given] if given else named))
    if None in zones and named and is_in_doubt:
        zone = next((zone for zone in named if not is_utc(zone)), named[0])
        raise InputError(
            f'the times of the column "{name}" are in {zone} in {zones[zone]}, but have no zone in {zones[None]}. '
            "Write them with their zone in both, or in neither."
        )


def mixed_zones(where: str) -> InputError:
    return InputValueError(f"{where}: some times have a zone and others have none. Write all with a zone, or none.")


def parse_plain_times(values: pa.Array, order: str | None) -> pa.Array | None:
    """The quick way, by Arrow's cast, for ISO 8601 and for `31.01.2024 12:00`. None if any value is otherwise."""
    if order in ("dmy", "mdy") and not pc.match_substring_regex(values, r"^\d\d[-/.]\d\d[-/.]\d{4}").false_count:
        one, two, year = (pc.utf8_slice_codeunits(values, *span) for span in ((0, 2), (3, 5), (6, 10)))
        month, day = (two, one) if order == "dmy" else (one, two)
        day_and_clock = pc.binary_join_element_wise(day, pc.binary_replace_slice(values, 0, 10, ""), text(""))
        values = pc.binary_join_element_wise(year, month, day_and_clock, text("-"))
    first = next(iter(values.drop_null()[:1].to_pylist()), "")
    if re.match(r"\d{4}-\d\d-\d\d", first):
        zone = "UTC" if re.search("[-+Z]", first[10:]) else None
        with suppress(pa.ArrowInvalid):
            type_ = pa.date32() if len(first) == 10 else pa.timestamp("us", zone)
            values[:20].cast(type_)  # A cast that fails does so slowly, value by value.
            return values.cast(type_)
    return None


def _whole_seconds(parts: dict[str, pa.Array], in_region: np.ndarray, order: str | None) -> pa.Array:
    """Each value without its fraction of a second, as microseconds since 1970."""
    columns = {name: parts[name] for name in ("date", "half", "sign")}
    for name in "hour", "minute", "second", "hours", "minutes":
        columns[name] = pc.ascii_lpad(parts[name], 1, "0").cast(pa.int64())
    long, short = ([*formats, *ORDERS.get(order or "", ())[n : n + 1]] for n, formats in enumerate(_IN_ANY_ORDER))
    instant = _WALL_CLOCK.format(day=_DAY, long=long, short=short)
    if in_region.any():
        is_real = is_true(pc.is_in(pc.ascii_lower(parts["region"]), _regions()))
        columns |= {"region": parts["region"], "in_region": to_arrow(in_region), "is_real": to_arrow(is_real)}
        instant = f"CASE WHEN NOT in_region THEN {instant} WHEN is_real THEN timezone(region, {instant})::timestamp END"
    return (
        connection().from_arrow(pa.table(columns)).project(f"epoch_us({instant})").to_arrow_table()[0].combine_chunks()
    )


@functools.cache
def _regions() -> pa.Array:
    return texts([name for (name,) in connection().execute("SELECT lower(name) FROM pg_timezone_names()").fetchall()])
