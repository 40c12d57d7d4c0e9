"""Numbers and users' values as the page spells them."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

LONGEST_VALUE = 80


def number(value: float, digits: int = 4) -> str:
    """To about so many significant digits, but with a whole number's all."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "−∞"
    if value and not 1e-5 <= abs(value) < 1e15:
        return f"{value:.{digits}g}".replace("e-0", "e-").replace("-", "−")
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}".replace("-", "−")
    return np.format_float_positional(float(value) + 0.0, digits, fractional=False, trim="-").replace("-", "−")


def told_apart(values: Sequence[float]) -> list[str]:
    """With the fewest digits at which most of them differ. Whole numbers may be years or codes, and keep all."""
    if all(float(each).is_integer() for each in values):
        return [value(each) for each in values]
    for digits in range(3, 17):
        if len(set(words := [number(each, digits) for each in values])) > len(set(values)) // 2:
            break
    return words


def score(value: float) -> str:
    """With the same decimals as its neighbours, so that scores line up."""
    if not math.isfinite(value) or 0 < abs(value) < 1e-4:
        return number(value, 3)
    return (f"{value:,.1f}" if abs(value) >= 100 else f"{value:.{2 if abs(value) >= 10 else 4}f}").replace("-", "−")


def percent(share: float) -> str:
    """Never rounds to none or to all."""
    if math.isnan(share):
        return "–"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.0%}" if share in (0, 1) or 0.1 <= share <= 0.99 else f"{share:.1%}"


def value(item: object) -> str:
    """A cell of a table. Whole numbers may be codes, so they keep all digits and get no separators."""
    if isinstance(item, float):
        return str(int(item)) if item.is_integer() and abs(item) < 1e15 else number(item, 5)
    text = "missing" if item is None else str(item) or "(empty)"
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"


def times(column: pa.Array) -> list[str | None]:
    """Arrow spells them, since Python's own times hold neither nanoseconds nor every year."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("s", column.type.tz), safe=False)
    return column.cast(pa.string()).to_pylist()
