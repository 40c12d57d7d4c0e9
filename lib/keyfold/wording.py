"""Phrases that the terminal, the report and a written job share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Control characters, such as those that turn the text after them around, are spelled out rather than obeyed."""
    return text if text.isprintable() else "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def standing_of(gain: float, interval: Sequence[float] | None) -> str:
    """How one model stands to another, as in "The model is ... the other"."""
    low, high = interval or (-math.inf, math.inf)
    if low > 0 or high < 0:
        return "better than" if gain > 0 else "worse than"
    return "not clearly better than" if gain > 0 else "not clearly worse than" if gain < 0 else "level with"


def compared_in_words(comparison: Mapping[str, Any]) -> list[str]:
    """The verdict of a manifest's `comparison`, and then which rows it rests on."""
    if comparison["gain"] is None:
        return [f"The model is not compared with the one that was current: {comparison['reason']}"]
    later, sampled = comparison["later_rows"], comparison["sampled_rows"]
    rows = f"They are compared on {counted(comparison['rows'], 'row')} that neither was fitted on"
    rows += f", {later:,} of them later than the earlier fit" if later else ""
    rows += f", by a sample of {sampled:,}." if sampled else "."
    verdict = f"The model is {standing_of(comparison['gain'], comparison['interval'])} the one that was current."
    return [verdict, rows, *filter(None, [comparison["reason"]])]
