"""The passes over some files with one header: one to learn what their columns can be, one to write them as that.

The first also writes a draft, in the types that its first batch suggests. These nearly always hold, and then there is
no second pass.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from keyfold.config.csv import CsvSettings
from keyfold.io.arrays import texts
from keyfold.io.csv.columns import ColumnSurvey, Reading
from keyfold.io.csv.layout import CsvFile
from keyfold.io.csv.rows import UntidyError, read_rows
from keyfold.io.csv.writer import CopyWriter

_THREADED_ROWS = 20_000  # Below this a column is mostly Python's work, which threads only slow.

Missing = Callable[[str], Sequence[str]]  # A column's spellings in `data.missing`.


class Survey(BaseModel):
    """What one reading of the whole files found."""

    rows: list[int]  # Of each file.
    columns: dict[str, ColumnSurvey]
    by_line: bool
    drafted: dict[str, Reading] | None  # How each column was read, if the draft is whole.

    def draft_serves(self, types: Mapping[str, pa.DataType]) -> bool:
        """Whether the draft has the values that `convert` would write."""
        return self.drafted is not None and all(
            column.is_served_by(name, self.drafted[name], types[name]) for name, column in self.columns.items()
        )


def survey(files: Sequence[CsvFile], settings: CsvSettings, missing: Missing, draft: str | None = None) -> Survey:
    try:
        found = _survey(files, settings, missing, draft, by_line=False)
    except UntidyError:
        found = _survey(files, settings, missing, draft, by_line=True)
    for name, given in zip(files[0].names, files[0].header, strict=True):
        if not given and any(found.rows) and found.columns[name].example is None:  # A spreadsheet's margin.
            del found.columns[name]
    if settings.decimal is None:
        with_comma = [column for column in found.columns.values() if column.comma and list(column.spellings) == [","]]
        for column in with_comma:  # Between commas, "1,5" is as likely a list.
            column.unconfirmed = column.separator == ","
        for column in found.columns.values():  # 1.234 is a fraction, unless the file has decimal commas elsewhere.
            column.presumed = None if column.comma or with_comma else "."
    return found


def _survey(
    files: Sequence[CsvFile], settings: CsvSettings, missing: Missing, draft: str | None, by_line: bool
) -> Survey:
    names, rows = files[0].names, np.zeros(len(files), int)
    shown = files[0].shown + (f" or one of the {len(files) - 1:,} after it" if len(files) > 1 else "")
    columns = [ColumnSurvey.start(shown, files[0].separator, settings) for _ in names]
    absent, writer = _spellings(names, missing), None
    readings: list[Reading] = []
    if draft:
        open(draft, "wb").close()  # It stays empty if there are no rows.
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(pa.cpu_count()))
        for batch in stack.enter_context(closing(read_rows(files, settings, by_line))):
            rows += np.bincount(batch.files, minlength=len(files))
            typed = _each(pool, ColumnSurvey.see, batch.columns, columns, absent)
            if draft and not readings:
                readings = [column.reading for column in columns]
                schema = pa.schema(zip(names, (reading.arrow_type for reading in readings), strict=True))
                writer = stack.enter_context(CopyWriter(draft, schema, one_group=len(files) > 1))
            if writer and readings != [column.reading for column in columns]:
                writer.abandon()
                writer = None
            if writer:
                writer.write(_each(pool, ColumnSurvey.draft, batch.columns, columns, absent, typed))
    return Survey(
        rows=rows.tolist(),
        columns=dict(zip(names, columns, strict=True)),
        by_line=by_line,
        drafted=dict(zip(names, readings, strict=True)) if writer else None,
    )


def convert(
    files: Sequence[CsvFile],
    settings: CsvSettings,
    missing: Missing,
    found: Survey,
    types: Mapping[str, pa.DataType],
    destination: str,
) -> None:
    """Writes the files as one parquet file in these types, or raises for a value that its type would change."""
    # A column that got no type is empty or of no use, and text holds either.
    schema = pa.schema((name, pa.string() if pa.types.is_null(types[name]) else types[name]) for name in found.columns)
    places = [place for place, name in enumerate(files[0].names) if name in found.columns]
    absent = _spellings(schema.names, missing)
    with (
        ThreadPoolExecutor(pa.cpu_count()) as pool,
        CopyWriter(destination, schema, one_group=len(files) > 1) as writer,
        closing(read_rows(files, settings, found.by_line)) as batches,
    ):
        for batch in batches:
            values = [batch.columns[place] for place in places]
            writer.write(
                _each(pool, ColumnSurvey.read, values, found.columns.values(), absent, schema.names, schema.types)
            )


def _spellings(names: Iterable[str], missing: Missing) -> list[pa.Array]:
    return [texts([spelling.strip() for spelling in missing(name)]) for name in names]


def _each(
    pool: ThreadPoolExecutor, step: Callable, values: list[pa.Array], columns: Iterable[ColumnSurvey], *more: Iterable
) -> list[Any]:
    each: Callable[..., Iterator] = pool.map if len(values[0]) >= _THREADED_ROWS else map
    return list(each(step, columns, values, *more))
