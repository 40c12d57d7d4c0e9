"""Where a file's header is, and what separates its fields.

DuckDB's sniffer is not asked, because it answers with whatever makes the rows agree, and says nothing. It takes
`a;b` over `1,5;2,5` for a title over a header, drops the rows above two that are too long, and reads a file with one
ragged row as a single column. tests/io/test_csv.py shows each of these.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import multimode

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError
from keyfold.io.csv.columns import MARKERS
from keyfold.io.csv.text import MAX_FIELD_BYTES, Record, open_text, records
from keyfold.io.names import check_names

_HEAD_LINES = 200
_SEPARATORS = "\t;,|"  # In a tie the earlier wins: names and numbers often hold commas.
_NUMERIC = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")


@dataclass(frozen=True)
class CsvFile:
    """A local file, and what its first lines show."""

    path: str
    shown: str  # What messages call it.
    separator: str
    header_line: int
    header: list[str]  # A name may be empty.
    line_bytes: int  # On average.
    spaced: bool  # A space follows every separator, and is no part of a value.
    has_units: bool  # In a row below the header, which is to be skipped.

    @property
    def names(self) -> list[str]:
        return [name or f"column{place}" for place, name in enumerate(self.header)]

    def is_like(self, other: "CsvFile") -> bool:
        return (self.separator, self.header) == (other.separator, other.header)


def find_layout(path: str, shown: str, settings: CsvSettings) -> CsvFile:
    start = settings.header_line or 1
    lines = _first_lines(path, shown, settings.encoding, start)
    sample = "".join(lines)
    candidates = settings.separator or [sign for sign in _SEPARATORS if sign in sample or sign == ","]
    try:
        heads = {
            separator: [r for r in records(lines, separator, settings.quotes, start, skipinitialspace=True) if r.width]
            for separator in candidates
        }
    except csv.Error as error:
        raise _too_long(shown, error.args[0]) from None
    agreements = {separator: _agreement(head) for separator, head in heads.items()}
    separator = max(heads, key=agreements.__getitem__) if any(agreements.values()) else settings.separator or ","
    if not (head := heads[separator]):
        raise InputError(f"{shown} is empty{f' from line {start} on' if start > 1 else ''}: it has no header.")

    header, *rows = head if settings.header_line else head[_find_header(head, shown) :]
    file = CsvFile(
        path,
        shown,
        separator,
        header.line,
        [cell.strip() for cell in header.cells[: header.width]],
        line_bytes=len(sample) // len(lines),
        spaced=f"{separator} " in sample and _is_spaced(lines[header.line - start :], separator, settings.quotes),
        has_units=settings.units_and_totals != "keep" and _has_units(rows, shown, settings),
    )
    check_names(shown, file.names)
    return file


def _first_lines(path: str, shown: str, encoding: str, start: int) -> list[str]:
    lines: list[str] = []
    with open_text(path, shown, encoding) as text:
        for line in islice(iter(partial(text.readline, 2 * MAX_FIELD_BYTES), ""), start - 1, start - 1 + _HEAD_LINES):
            if not lines and "\0" in line:  # UTF-16 without its mark is valid UTF-8.
                raise UnicodeError
            if len(line) == 2 * MAX_FIELD_BYTES:
                raise _too_long(shown, start + len(lines))
            lines.append(line.removeprefix("\ufeff"))
    return lines


def _too_long(shown: str, line: int) -> InputError:
    return InputError(
        f"{shown}, line {line}: a field may be {MAX_FIELD_BYTES >> 20} MB long at most, and a line twice that. "
        "Check that this is a CSV file, and that its quotes close."
    )


def _agreement(head: list[Record]) -> int:
    """How many rows a separator cuts into the same number of fields, two or more."""
    counts = Counter(len(record.cells) for record in head)
    agreeing = max((rows for fields, rows in counts.items() if fields > 1), default=0)
    return agreeing if agreeing >= counts[1] or (head and len(head[0].cells) > 1) else 0


def _find_header(head: list[Record], shown: str) -> int:
    """The first row, unless the rows above the first full one are plainly a title."""
    usual = max(multimode(record.width for record in head[len(head) // 2 :]))
    place = next(place for place, record in enumerate(head) if record.width >= usual)
    above, header, below = head[:place], head[place], head[place + 1 :]
    set_apart = bool(above) and header.line > above[-1].line + 1
    if not above or not (set_apart or all(record.width == 1 for record in above)):
        return 0
    # `name` over `Smith, Jo` and `Lee, Al` may as well be one column whose commas lack quotes.
    like_title = set_apart or " " in above[0].cells[0].strip() or len(above[0].cells) > 1
    over_numbers = any(_NUMERIC.fullmatch(cell) for record in below for cell in record.cells)
    if (like_title or over_numbers) and not any(map(_NUMERIC.fullmatch, header.cells)):
        return place
    raise InputError(
        f"{shown}: line {above[0].line} has fewer fields than line {header.line}. If it is a title, set "
        f"data.csv.header_line to {header.line}. If it is the header, check data.csv.separator."
    )


def _is_spaced(lines: list[str], separator: str, quotes: str) -> bool:
    """One padded column is the data's own, unless the header is padded too."""
    header, *rows = ([cell.startswith(" ") for cell in r.cells[1 : r.width]] for r in records(lines, separator, quotes))
    padded = [flag for row in rows for flag in row]
    if header and all(header):
        return 2 * sum(padded) >= len(padded)  # Some writers put no space before a quote.
    return len(header) > 1 and all(padded)


def _has_units(rows: list[Record], shown: str, settings: CsvSettings) -> bool:
    """Whether the first row has no number, and a word where all other rows have numbers."""
    if len(rows) < 4 or any(map(_NUMERIC.fullmatch, rows[0].cells)):
        return False
    for first, *others in zip(*(row.cells for row in rows), strict=False):
        values = [cell for cell in others if cell.strip().lower() not in MARKERS]
        if first.strip().lower() not in MARKERS and len(values) >= 3 and all(map(_NUMERIC.fullmatch, values)):
            if settings.units_and_totals == "skip":
                return True
            raise InputError(
                f'{shown}, line {rows[0].line}: "{first[:80]}" stands above numbers, in a row that has none. If this '
                f"is the header, set data.csv.header_line to {rows[0].line}. If it holds units, set "
                "data.csv.units_and_totals to skip; if it is data, to keep."
            )
    return False
