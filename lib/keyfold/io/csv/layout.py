"""Where a file's header is, and what separates its fields.

DuckDB's sniffer is not asked, because it answers with whatever makes the rows agree: it reads a file
with one ragged row as a single column, and skips the header of `a;b` over `1,5;2,5` to split at commas.
"""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import NamedTuple, TextIO

import pyarrow as pa
from pydantic import BaseModel

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError, listing

MAX_ROW_BYTES = 16 << 20
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_SEPARATORS = "\t;,|"  # In a tie the earlier wins: names and numbers often hold commas.
_NUMERIC = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")
_BACKSLASH_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')


class Layout(BaseModel):
    separator: str
    header_line: int
    names: list[str]
    nameless: list[str]  # The names that were made up.
    batch_rows: int
    untidy: bool  # DuckDB is given a tidied copy.


class Record(NamedTuple):
    line: int
    cells: list[str]
    width: int  # Without the empty cells at its end.


@contextmanager
def open_text(path: str, shown: str, encoding: str) -> Iterator[TextIO]:
    suffix = Path(path).suffix.lower()
    with ExitStack() as stack:
        try:
            if suffix == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [n for n in archive.namelist() if not n.endswith("/") and not Path(n).name.startswith(".")]
                if len(names) != 1:
                    raise InputError(f"{shown}: a zip must hold one file, but holds {listing(names) or 'none'}.")
                raw = archive.open(names[0])
            else:
                raw = pa.input_stream(path, compression=COMPRESSIONS.get(suffix))
            yield stack.enter_context(io.TextIOWrapper(raw, encoding=encoding, newline=""))
        except UnicodeError:
            raise InputError(
                f"{shown} is not {encoding} text. Set data.csv.encoding, for example to cp1252 or utf-16."
            ) from None
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(f"{shown} cannot be read: {error}") from None


def records(
    lines: Iterable[str], separator: str, quotes: str, first_line: int = 1, **options: bool
) -> Iterator[Record]:
    """The rows that are not empty. Raises csv.Error with the number of the line where a broken row starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    if quotes == "backslash":  # The csv module's own escapechar would also eat backslashes outside quotes.
        lines = (_BACKSLASH_QUOTED.sub(_double_quotes, line) for line in lines)
    quoting = csv.QUOTE_NONE if quotes == "none" else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, **options)  # type: ignore[arg-type]
    line = first_line
    try:
        for cells in reader:
            width = len(cells)
            while width and not cells[width - 1].strip():
                width -= 1
            if width or cells == [""]:  # A lone "" is how a one-column file writes a missing value.
                yield Record(line, cells, width)
            line = first_line + reader.line_num
    except csv.Error:
        raise csv.Error(line) from None


def _double_quotes(field: re.Match[str]) -> str:
    return re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", field[0])


def find_layout(path: str, shown: str, settings: CsvSettings) -> Layout:
    start = settings.header_line or 1
    with open_text(path, shown, settings.encoding) as text:
        lines = [line.removeprefix("\ufeff") for line in islice(text, start - 1, start + 199)]
        if lines and "\0" in lines[0]:  # UTF-16 without its mark is valid UTF-8.
            raise UnicodeError
    try:
        heads = {
            separator: [r for r in records(lines, separator, settings.quotes, start, skipinitialspace=True) if r.width]
            for separator in settings.separator or _SEPARATORS
        }
    except csv.Error as error:
        raise InputError(f"{shown}, line {error}: a row may be at most {MAX_ROW_BYTES >> 20} MB long.") from None
    separator = max(heads, key=lambda candidate: _agreement(heads[candidate]))
    if not _agreement(heads[separator]):  # One column.
        separator = settings.separator or ","
    if not (head := heads[separator]):
        raise InputError(f"{shown} is empty{f' from line {start} on' if start > 1 else ''}: it has no header.")

    header = head[0] if settings.header_line else _find_header(head, shown)
    given = [cell.strip() for cell in header.cells[: header.width]]
    names = [name or f"column{place}" for place, name in enumerate(given)]
    counts = Counter(name.casefold() for name in names)
    if repeated := [name for name in names if counts[name.casefold()] > 1]:
        raise InputError(
            f"{shown}: the header on line {header.line} repeats a name: {listing(repeated)}. "
            "Names must differ in more than letter case."
        )
    return Layout(
        separator=separator,
        header_line=header.line,
        names=names,
        nameless=[name for name, cell in zip(names, given, strict=True) if not cell],
        batch_rows=min(120_000, 1 + (32 << 20) * len(lines) // sum(map(len, lines))),
        untidy=header.line > 1 or not separator.isascii(),
    )


def _agreement(head: list[Record]) -> int:
    """How many rows a separator cuts into the same number of fields, two or more."""
    counts = Counter(len(record.cells) for record in head)
    agreeing = max((rows for fields, rows in counts.items() if fields > 1), default=0)
    return agreeing if agreeing >= counts[1] or (head and len(head[0].cells) > 1) else 0


def _find_header(head: list[Record], shown: str) -> Record:
    """The first row, unless the rows above the first full one are plainly a title."""
    usual = max(multimode(record.width for record in head[len(head) // 2 :]))
    place = next(place for place, record in enumerate(head) if record.width >= usual)
    above, header, below = head[:place], head[place], head[place + 1 :]
    set_apart = bool(above) and header.line > above[-1].line + 1
    if not above or not (set_apart or all(record.width == 1 for record in above)):
        return head[0]
    # `name` over `Smith, Jo` and `Lee, Al` may as well be one column whose commas lack quotes.
    like_title = set_apart or " " in above[0].cells[0].strip() or len(above[0].cells) > 1
    over_numbers = any(_NUMERIC.fullmatch(cell) for record in below for cell in record.cells)
    if (like_title or over_numbers) and not any(map(_NUMERIC.fullmatch, header.cells)):
        return header
    raise InputError(
        f"{shown}: line {above[0].line} has fewer fields than line {header.line}. If it is a title, set "
        f"data.csv.header_line to {header.line}. If it is the header, check data.csv.separator."
    )
