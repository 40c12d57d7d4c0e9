"""The rows of some files with one header, as batches of text in which an empty field is null.

DuckDB reads them, in its strict mode and with nothing left to guess. What it refuses, such as mixed line ends or a
line of spaces, is read line by line, which either succeeds or names the line at fault. DuckDB's lenient modes would
take those files too, but they also cut long rows short and run past an open quote.
"""

import csv
import os
import re
import shutil
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError
from keyfold.io.arrays import Array, is_true, present, raw, text_bytes, texts, to_arrow
from keyfold.io.csv.layout import CsvFile
from keyfold.io.csv.numbers import only
from keyfold.io.csv.text import MAX_FIELD_BYTES, Record, is_packed, open_text, records

BATCH_ROWS = 120_000
_BATCH_BYTES = 32 << 20
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_QUOTE_AND_ESCAPE = {"doubled": ('"', '"'), "backslash": ('"', "\\"), "none": ("", "")}
_READ = """
    SELECT *, file_index FROM read_csv(
        $paths, columns = $columns, sep = $separator, quote = $quote, escape = $escape, allow_quoted_nulls = $several,
        max_line_size = $longest, buffer_size = $buffer,
        auto_detect = false, header = true, hive_partitioning = false, strict_mode = true
    )
"""
_TOTAL = r"(?i)[\W_]*(grand total|totals?|totale|totaal|sum|summe|gesamt|итого|всего|合计|合計)"
_TAIL_BYTES = 1 << 16


class Batch(NamedTuple):
    columns: list[pa.Array]
    files: Array  # The number of each row's file.


class UntidyError(Exception):
    """The files must be read line by line."""


def read_rows(files: Sequence[CsvFile], settings: CsvSettings, by_line: bool) -> Generator[Batch]:
    size = min(BATCH_ROWS, 1 + _BATCH_BYTES // files[0].line_bytes)
    # A field takes several times the memory in Python that it does in Arrow.
    for batch in _by_line(files, settings, 1 + size // 8) if by_line else _by_duckdb(files, settings, size):
        if len(batch.columns) > 1:
            yield _without(batch, _is_empty(batch) | _repeats_header(batch, files[0].header))
        else:  # Here a blank line is no row, and "" is a missing value.
            batch = _without(batch, _is_empty(batch))
            yield Batch([_empty_as_null(batch.columns[0])], batch.files)


def _by_duckdb(files: Sequence[CsvFile], settings: CsvSettings, size: int) -> Iterator[Batch]:
    if any(file.spaced or file.has_units for file in files):
        raise UntidyError
    import duckdb

    with TemporaryDirectory(prefix="keyfold-csv-") as folder:
        paths = [_as_plain_text(file, settings, f"{folder}/{number}.csv") for number, file in enumerate(files)]
        if settings.units_and_totals != "keep" and any(_may_end_in_totals(path, files[0].separator) for path in paths):
            raise UntidyError
        count, (quote, escape) = len(files[0].header), _QUOTE_AND_ESCAPE[settings.quotes]
        rows = read = 0
        longest = min(MAX_FIELD_BYTES, 1024 + max(map(os.path.getsize, paths)))
        options = {"paths": paths, "columns": {f"c{place}": "VARCHAR" for place in range(count)}, "several": count > 1}
        options |= {"separator": files[0].separator, "quote": quote, "escape": escape}
        with duckdb.connect(config={**_OFFLINE, "temp_directory": folder}) as connection:
            try:
                connection.execute("SET enable_progress_bar = false")
                result = connection.sql(_READ, params=options | {"longest": longest, "buffer": 2 * longest})
                for batch in _gathered(result.to_arrow_reader(size), size // 2):
                    columns = batch.columns[:-1]
                    rows, read = rows + len(batch), read + sum(len(text_bytes(column)[0]) for column in columns)
                    yield Batch(columns, raw(batch.columns[-1]).astype(np.intp))
            except (duckdb.InvalidInputException, OSError, pa.ArrowInvalid):
                raise UntidyError from None
        if _lost_bytes(paths, read, {'"': 0, "\r": 0, files[0].separator: rows * (count - 1), "\n": rows}):
            raise UntidyError


def _lost_bytes(paths: Sequence[str], in_fields: int, signs: Mapping[str, int]) -> bool:
    """DuckDB may drop a row that is longer than its buffer without a word, so the files' size must add up.

    `signs` has the least number of each sign between fields. One is counted in the files only while the sum is short.
    """
    lost = sum(map(os.path.getsize, paths)) - in_fields - sum(signs.values())
    for sign, least in signs.items():
        if lost > MAX_FIELD_BYTES // 2:
            lost -= sum(_count(path, sign.encode()) for path in paths) * len(sign.encode()) - least
    return lost > MAX_FIELD_BYTES // 2


def _count(path: str, sign: bytes) -> int:
    with open(path, "rb") as file:
        return sum(chunk.count(sign) for chunk in iter(partial(file.read, 1 << 20), b""))


def _gathered(batches: Iterable[pa.RecordBatch], least: int) -> Iterator[pa.RecordBatch]:
    """DuckDB ends a batch with each file, and a small batch costs nearly as much to survey as a large one."""
    some, rows = [], 0
    for batch in batches:
        some.append(batch)
        if (rows := rows + len(batch)) >= max(least, 1):
            yield pa.concat_batches(some) if len(some) > 1 else batch
            some, rows = [], 0
    if rows:
        yield pa.concat_batches(some)


def _as_plain_text(file: CsvFile, settings: CsvSettings, copy: str) -> str:
    """A path to the table in UTF-8, from its header on."""
    if file.header_line > 1 or settings.encoding != "utf-8" or is_packed(file.path):
        with (
            open_text(file.path, file.shown, settings.encoding) as text,
            open(copy, "w", -1, "utf-8", newline="") as to,
        ):
            deque(islice(text, file.header_line - 1), maxlen=0)
            shutil.copyfileobj(text, to, 1 << 20)
    elif re.search(r"[*?\[]", file.path):  # DuckDB would take the name for a pattern.
        os.symlink(os.path.abspath(file.path), copy)
    else:
        return os.path.abspath(file.path)
    return copy


def _may_end_in_totals(path: str, separator: str) -> bool:
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        *others, last = file.read().decode(errors="replace").rstrip(f'{separator}" \r\n').splitlines() or [""]
    label = re.compile(rf'{_TOTAL}[:" ]*({re.escape(separator)}|$)')
    return bool(label.match(last)) and not any(map(label.match, others))


def _by_line(files: Sequence[CsvFile], settings: CsvSettings, size: int) -> Iterator[Batch]:
    rows = ((number, cells) for number, file in enumerate(files) for cells in _cells(file, settings))
    while some := list(islice(rows, size)):
        numbers, cells = zip(*some, strict=True)
        columns = [texts(values) for values in zip(*cells, strict=True)]
        yield Batch(list(map(_empty_as_null, columns)) if len(columns) > 1 else columns, np.array(numbers))


def _cells(file: CsvFile, settings: CsvSettings) -> Iterator[list[str]]:
    count, separator, quotes = len(file.header), file.separator, settings.quotes
    with open_text(file.path, file.shown, settings.encoding) as text:
        lines = islice(text, file.header_line - 1, None)
        top = chain([next(lines).removeprefix("\ufeff")], lines)
        header = next(records(top, separator, quotes, skipinitialspace=True))
        first = file.header_line + 1 + sum(cell.count("\n") for cell in header.cells)
        rows = records(lines, separator, quotes, first, strict=True, skipinitialspace=file.spaced)
        try:
            for line, cells, width in _without_totals(islice(rows, file.has_units, None), file, settings):
                if width > count or 0 < width <= len(cells) < count:
                    raise InputError(
                        f"{file.shown}, line {line}: {len(cells)} field{'s' * (len(cells) > 1)}, but the header on "
                        f"line {file.header_line} has {count}. Mend the row, or set data.csv.separator, "
                        "data.csv.header_line or data.csv.quotes."
                    )
                if len(cells) >= count:
                    yield cells[:count]
        except csv.Error as error:
            raise InputError(
                f"{file.shown}, line {error}: a quote does not close at the end of its field, or the field is over "
                f'{MAX_FIELD_BYTES >> 20} MB. Set data.csv.quotes to backslash if quotes are written \\", '
                "or to none if they are plain text."
            ) from None


def _without_totals(rows: Iterator[Record], file: CsvFile, settings: CsvSettings) -> Iterator[Record]:
    """A last row that starts with `Total`, where no other does."""
    is_total, held, seen = re.compile(f"{_TOTAL}[: ]*").fullmatch, None, settings.units_and_totals == "keep"
    for row in rows:
        if held:
            yield held
            held = None
        if not seen and len(file.header) > 1 and is_total(next(filter(None, row.cells), "")):
            held, seen = row, True
        else:
            yield row
    if held and settings.units_and_totals != "skip":
        raise InputError(
            f"{file.shown}, line {held.line}: the last row looks like a row of totals. Set data.csv.units_and_totals "
            "to skip, or to keep if it is data."
        )


def _empty_as_null(column: pa.Array) -> pa.Array:
    return only(column, np.diff(text_bytes(column)[1]) > 0) if len(column) else column


def _is_empty(batch: Batch) -> Array:
    empty = np.ones(len(batch.files), bool)
    for column in batch.columns:
        empty &= is_true(pc.utf8_is_space(column)) | ~present(column)
        if not empty.any():
            break
    return empty


def _repeats_header(batch: Batch, header: list[str]) -> Array:
    """As it does where files were joined end to end."""
    repeats = is_true(pc.match_substring(batch.columns[-1], header[-1]))
    for column, name in zip(batch.columns, header, strict=True):
        if name and repeats.any():
            repeats &= is_true(pc.equal(pc.utf8_trim(column, ' "\ufeff'), texts([name])[0]))
    return repeats


def _without(batch: Batch, unwanted: Array) -> Batch:
    if not unwanted.any():
        return batch
    keep = to_arrow(~unwanted)
    return Batch([column.filter(keep) for column in batch.columns], batch.files[~unwanted])
