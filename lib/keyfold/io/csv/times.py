"""Text to dates and times. Every function answers null for a value that it would have to change."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.io.arrays import is_true, present, raw, text_bytes, texts, to_arrow
from keyfold.io.csv.numbers import lengths, only

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
} | {"sept": 9}
_DAY, _MONTH, _NAME = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<month>[a-z]{3,9})\.?"
_YEAR, _SHORT_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d\d)"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})0*)?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d)?)?)?"
)
_IN_ANY_ORDER = [
    f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}\.?[- ]{_NAME},?[- ]{_YEAR}",
    f"{_DAY}-{_NAME}-{_SHORT_YEAR}",
    f"{_NAME} {_DAY},? {_YEAR}",
]
# A short year needs slashes: `1.2.24` is as likely a version, and `10-11-12` a code.
ORDERS = {
    "dmy": [f"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", f"{_DAY}/{_MONTH}/{_SHORT_YEAR}"],
    "mdy": [f"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}", f"{_MONTH}/{_DAY}/{_SHORT_YEAR}"],
    "ymd": [f"{_SHORT_YEAR}/{_MONTH}/{_DAY}"],
}
LIKE_DATE = re.compile(r"\w+\W{1,2}\w+\W{1,2}\d")
ZONED = r"(?i):.*(z|utc|gmt|[-+]\d\d:?(\d\d)?)$"
# Where each byte of an ISO date stands in one like 31.01.2024 or 01/31/2024.
_ISO_PLACES = {"dmy": (6, 7, 8, 9, 2, 3, 4, 5, 0, 1), "mdy": (6, 7, 8, 9, 2, 0, 1, 5, 3, 4)}


def year_first(values: pa.Array, order: str) -> pa.Array:
    """The values with their dates in ISO's order if all have ten signs and end in the year, and else as they are."""
    data, offsets = text_bytes(values)
    starts = offsets[:-1][present(values)]
    if order not in _ISO_PLACES or (lengths(values)[present(values)] < 10).any():
        return values
    if not all(np.isin(data.take(starts + place), list(b"-/.")).all() for place in (2, 5)):
        return values
    moved = data.copy()
    for place, source in enumerate(_ISO_PLACES[order]):
        moved[starts + place] = ord("-") if source in (2, 5) else data.take(starts + source)
    text = pa.Array.from_buffers(pa.string(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(moved)])
    return only(text, present(values))


def from_plain(values: pa.Array, type: pa.DataType) -> pa.Array | None:
    """The quick way to a date or timestamp type: Arrow's cast, if every value is in ISO 8601."""
    length = lengths(values)
    if not ((length > len("2024-01-31")) & (length < len("2024-01-31 12:00")) & present(values)).any():  # A bare hour.
        with suppress(pa.ArrowInvalid):
            return values.cast(type)
    return None


def from_iso(values: pa.Array) -> pa.Array | None:
    """As `to_instants`, but only the quick way."""
    instants = from_plain(values, pa.timestamp("us", "UTC" if re.search(ZONED, values[0].as_py()) else None))
    return None if instants is None else instants.cast(pa.timestamp("us"))


def to_instants(values: pa.Array, order: str) -> pa.Array:
    """Microsecond timestamps. An offset is taken off, which leaves UTC."""
    if (iso := from_iso(values)) is not None:
        return iso
    instants, lower = pa.nulls(len(values), pa.timestamp("us")), pc.ascii_lower(values)
    for date in ORDERS[order] + _IN_ANY_ORDER:
        parts = pc.extract_regex(lower, f"^{date}{_CLOCK}$")
        if parts.null_count < len(parts):
            instants = pc.coalesce(instants, _assemble(parts))
        if not instants.null_count:
            break
    return instants


def _assemble(parts: pa.StructArray) -> pa.Array:
    text = dict(zip(parts.type.names, parts.flatten(), strict=True))

    def number(name: str) -> np.ndarray:
        return raw(pc.ascii_lpad(text[name], 1, "0").cast(pa.int64())) * present(parts)

    def equals(name: str, value: str) -> np.ndarray:
        return is_true(pc.equal(text[name], texts([value])[0]))

    text["fraction"] = pc.ascii_rpad(text["fraction"], 6, "0")
    year, day, hour = number("year"), number("day"), number("hour")
    short = lengths(text["year"]) == 2
    year = year + short * np.where(year < 69, 2000, 1900)  # The POSIX rule.
    named = pc.index_in(text["month"], texts(list(_MONTHS)))
    month = np.array(list(_MONTHS.values()))[raw(named) * present(named)] * present(named)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    of_24 = equals("half", "")
    valid = (month > 0) & (days.astype("datetime64[M]") == months) & (hour <= np.where(of_24, 23, 12))
    hour = np.where(of_24, hour, hour % 12 + 12 * equals("half", "pm"))
    offset = np.where(equals("sign", "-"), -1, 1) * (number("hours") * 60 + number("minutes"))
    micros = ((hour * 60 + number("minute") - offset) * 60 + number("second")) * 10**6 + number("fraction")
    return to_arrow((days + micros.astype("timedelta64[us]")).view(np.int64), valid, pa.timestamp("us"))


def to_time(plain: pa.Array, type: pa.DataType) -> pa.Array:
    """From `to_instants` to a date or timestamp type."""
    cast = plain.cast(type, safe=False)
    return only(cast, is_true(pc.equal(cast.cast(plain.type, safe=False), plain)))
