"""A file's rows as batches of text, read by DuckDB in its strict mode with nothing left to guess."""

import csv
import shutil
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError
from keyfold.io.csv.layout import COMPRESSIONS, MAX_ROW_BYTES, Layout, open_text, records

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_QUOTE_AND_ESCAPE = {"doubled": ('"', '"'), "backslash": ('"', "\\"), "none": ("", "")}


class RefusedError(InputError):
    """DuckDB refused the file. Tidying it either mends it or names the line at fault."""


def read_rows(path: str, shown: str, layout: Layout, settings: CsvSettings) -> Iterator[pa.RecordBatch]:
    with TemporaryDirectory(prefix="keyfold-csv-") as folder:
        plain = Path(folder, "rows.csv")  # DuckDB would take the file's own name for a pattern.
        separator, quotes = layout.separator, settings.quotes
        if layout.untidy:
            _tidy(path, shown, layout, settings, plain)
            separator, quotes = ",", "doubled"
        elif settings.encoding != "utf-8" or Path(path).suffix.lower() in (".zip", *COMPRESSIONS):
            with open_text(path, shown, settings.encoding) as text, plain.open("w", encoding="utf-8", newline="") as to:
                shutil.copyfileobj(text, to)
        else:
            plain.symlink_to(Path(path).resolve())
        quote, escape = _QUOTE_AND_ESCAPE[quotes]
        with duckdb.connect(config={**_OFFLINE, "temp_directory": folder}) as connection:
            try:
                connection.execute("SET enable_progress_bar = false")
                table = connection.read_csv(
                    str(plain),
                    auto_detect=False,
                    header=True,
                    columns={f"c{place}": "VARCHAR" for place in range(len(layout.names))},
                    sep=separator,
                    quotechar=quote,
                    escapechar=escape,
                    allow_quoted_nulls=len(layout.names) > 1,
                    hive_partitioning=False,
                    strict_mode=True,
                    max_line_size=MAX_ROW_BYTES,
                    buffer_size=2 * MAX_ROW_BYTES,
                )
                yield from map(_without_empty_rows, table.to_arrow_reader(layout.batch_rows))
            except (duckdb.InvalidInputException, OSError, pa.ArrowInvalid) as error:
                raise RefusedError(f"{shown} cannot be read as CSV: {str(error).splitlines()[0]}") from None


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty = []
    for column in batch.columns:
        blank = pc.utf8_is_space(column).fill_null(True)
        if not blank.true_count:
            return batch
        empty.append(blank)
    return batch.filter(pc.invert(reduce(pc.and_, empty)))


def _tidy(path: str, shown: str, layout: Layout, settings: CsvSettings, destination: Path) -> None:
    """Copy the table without its title, empty rows, trailing separators and mixed line ends.

    DuckDB's lenient modes would take these too, but they also cut long rows short and run past an open quote.
    """
    count = len(layout.names)
    with open_text(path, shown, settings.encoding) as text, destination.open("w", encoding="utf-8", newline="") as to:
        writer = csv.writer(to, quoting=csv.QUOTE_ALL)
        writer.writerow(range(count))
        lines = islice(text, layout.header_line - 1, None)
        header = next(records(lines, layout.separator, settings.quotes, skipinitialspace=True))
        first = layout.header_line + 1 + sum(cell.count("\n") for cell in header.cells)
        try:
            for line, cells, width in records(lines, layout.separator, settings.quotes, first, strict=True):
                if width > count or 0 < width <= len(cells) < count:
                    raise InputError(
                        f"{shown}, line {line}: {len(cells)} field{'s' * (len(cells) > 1)}, but the header on line "
                        f"{layout.header_line} has {count}. Mend the row, or set data.csv.separator, "
                        "data.csv.header_line or data.csv.quotes."
                    )
                if len(cells) >= count:
                    writer.writerow(cells[:count])
        except csv.Error as error:
            raise InputError(
                f"{shown}, line {error}: a quote does not close at the end of its field, or the field is over "
                f'{MAX_ROW_BYTES >> 20} MB. Set data.csv.quotes to backslash if quotes are written \\", '
                "or to none if they are plain text."
            ) from None
