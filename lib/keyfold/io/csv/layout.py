"""Where a file's header is, and what separates its fields.

DuckDB's sniffer is not used, because it answers with whatever makes the rows agree. It takes `a;b` over `1,5;2,5` for
a title over a header, and drops the rows above ragged ones without a word. tests/io/test_csv.py shows both.
"""

import importlib.util
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from statistics import multimode
from typing import Any, NamedTuple

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError
from keyfold.io.csv.text import MAX_FIELD_BYTES, open_text
from keyfold.io.location import Location
from keyfold.io.names import check_names
from keyfold.io.types import MISSING_SPELLINGS

HEAD_LINES = 200
_SEPARATORS = "\t;,|"  # In a tie the earlier wins, because names and numbers often hold commas.
is_numeric = re.compile(r"\s*[-+]?\.?\d[\d.,:/ -]*").fullmatch


def _own_csv_parser() -> Any:
    """The limit on a field's size belongs to the parser's module, so keyfold has an instance of its own."""
    spec: Any = importlib.util.find_spec("_csv")
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_FIELD_BYTES)
    return parser


_csv = _own_csv_parser()


class Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]
    width: int  # Without the empty cells at its end.


@dataclass(frozen=True)
class CsvFile:
    """A file, and what its first lines show."""

    location: Location
    separator: str
    header: list[str]  # A name may be empty.
    first_line: int  # Of the rows.
    is_spaced: bool  # A space follows every separator, and is no part of a value.

    @property
    def names(self) -> list[str]:
        return [name or f"column{place}" for place, name in enumerate(self.header)]

    def miscount(self, row: Row) -> str:
        fields = f"{len(row.cells)} field{'s' * (len(row.cells) > 1)}"
        return f"{self.location}, line {row.line}: {fields}, but the header has {len(self.header)}"


def find_layout(location: Location, settings: CsvSettings) -> CsvFile:
    start = settings.header_line or 1
    lines: list[str] = []
    with open_text(location, settings.encoding) as text:
        for line in islice(iter(partial(text.readline, 2 * MAX_FIELD_BYTES), ""), start - 1, start - 1 + HEAD_LINES):
            if not lines and "\0" in line:  # UTF-16 without its byte-order mark is valid UTF-8.
                raise UnicodeError
            if len(line) == 2 * MAX_FIELD_BYTES:
                raise _too_long(location, start + len(lines))
            lines.append(line)
    split, sample = partial(split_rows, location, lines, start, settings.quotes), "".join(lines)
    candidates = settings.separator or [sign for sign in _SEPARATORS if sign in sample or sign == ","]
    heads = {separator: list(split(separator, True)) for separator in candidates}
    agreements = {separator: _agreement(head) for separator, head in heads.items()}
    separator = max(heads, key=agreements.__getitem__) if any(agreements.values()) else settings.separator or ","
    if not (head := heads[separator]):
        raise InputError(f"{location} is empty{f' from line {start} on' if start > 1 else ''}: it has no header.")
    header, *rows = head if settings.header_line else head[_find_header(head, location) :]
    has_units = settings.units_and_totals != "keep" and _has_units(rows, location, settings)
    is_spaced = f"{separator} " in sample and _is_spaced([r for r in split(separator, False) if r.line >= header.line])
    names = [cell.strip() for cell in header.cells[: header.width]]
    file = CsvFile(location, separator, names, (rows[0] if has_units else header).next_line, is_spaced)
    check_names(str(location), file.names)
    return file


def split_rows(
    where: Location, lines: Iterable[str], start: int, quotes: str, separator: str, trim: bool
) -> Iterator[Row]:
    """The rows that are not empty."""
    escape, quote, line = "\\" if quotes == "backslash" else None, None if quotes == "none" else '"', start
    reader = _csv.reader(lines, delimiter=separator, quotechar=quote, escapechar=escape, skipinitialspace=trim)
    try:
        for cells in reader:
            width = len(cells)
            while width and not cells[width - 1].strip():
                width -= 1
            if width or (cells == [""] and not trim):  # In a file of one column, `""` is a missing value.
                yield Row(line, start + reader.line_num, cells, width)
            line = start + reader.line_num
    except _csv.Error:
        raise _too_long(where, line) from None


def _too_long(location: Location, line: int) -> InputError:
    return InputError(
        f"{location}, line {line}: a field may be {MAX_FIELD_BYTES >> 20} MB long at most, and a line twice that. "
        "Check that this is a CSV file, and that its quotes close."
    )


def _agreement(head: list[Row]) -> int:
    """How many rows a separator cuts into the same number of fields, two or more."""
    counts = Counter(len(row.cells) for row in head)
    agreeing = max((rows for fields, rows in counts.items() if fields > 1), default=0)
    return agreeing if agreeing >= counts[1] or (head and len(head[0].cells) > 1) else 0


def _find_header(head: list[Row], location: Location) -> int:
    """The first row, unless the rows above the first full one are plainly a title."""
    usual = max(multimode(row.width for row in head[len(head) // 2 :]))
    place = next(place for place, row in enumerate(head) if row.width >= usual)
    above, header, below = head[:place], head[place], head[place + 1 :]
    set_apart = bool(above) and header.line > above[-1].next_line
    if not above or not (set_apart or all(row.width == 1 for row in above)):
        return 0
    # `name` over `Smith, Jo` and `Lee, Al` may as well be one column whose commas lack quotes.
    like_title = set_apart or " " in above[0].cells[0].strip() or len(above[0].cells) > 1
    over_numbers = any(is_numeric(cell) for row in below for cell in row.cells)
    if (like_title or over_numbers) and not any(map(is_numeric, header.cells)):
        return place
    raise InputError(
        f"{location}: line {above[0].line} has fewer fields than line {header.line}. If it is a title, set "
        f"data.csv.header_line to {header.line}. If it is the header, check data.csv.separator."
    )


def _is_spaced(table: list[Row]) -> bool:
    """Spaces in a single column belong to the data, unless the header has them too."""
    header, *rows = ([cell.startswith(" ") for cell in row.cells[1 : row.width]] for row in table)
    padded = [flag for row in rows for flag in row]
    if header and all(header):
        return 2 * sum(padded) >= len(padded)  # Some writers put no space before a quote.
    return len(header) > 1 and all(padded)


def numeric_columns(rows: Iterable[Row], least: int) -> set[int]:
    """The places of the columns that have only numbers, and at least `least` of them."""
    columns = zip_longest(*(row.cells for row in rows), fillvalue="")
    values = ([cell for cell in column if not _is_missing(cell)] for column in columns)
    return {place for place, some in enumerate(values) if len(some) >= least and all(map(is_numeric, some))}


def words_among_numbers(row: Row, numeric: set[int]) -> list[str]:
    cells = (cell for place, cell in enumerate(row.cells) if place in numeric)
    return [cell for cell in cells if not is_numeric(cell) and not _is_missing(cell)]


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_SPELLINGS


def _has_units(rows: list[Row], location: Location, settings: CsvSettings) -> bool:
    """Whether the first row has no number, and a word where all other rows have numbers."""
    if len(rows) < 4 or any(map(is_numeric, rows[0].cells)):
        return False
    words = words_among_numbers(rows[0], numeric_columns(rows[1:], least=3))
    if words and settings.units_and_totals != "skip":
        raise InputError(
            f'{location}, line {rows[0].line}: "{words[0][:80]}" stands above numbers, in a row that has none. If '
            f"this is the header, set data.csv.header_line to {rows[0].line}. If it holds units, set "
            "data.csv.units_and_totals to skip; if it is data, to keep."
        )
    return bool(words)
