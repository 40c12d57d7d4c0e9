"""The two passes over a file: one to learn what its columns can be, one to write them as that."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from keyfold.config.csv import CsvSettings
from keyfold.io.csv.columns import ColumnSurvey
from keyfold.io.csv.layout import Layout, find_layout
from keyfold.io.csv.rows import RefusedError, read_rows

_THREADED_ROWS = 5_000  # Below this a column is mostly Python's work, which threads only slow.
_GROUP_ROWS = 120_000
_GROUP_BYTES = 256 << 20  # Very wide tables get shorter row groups.


class Survey(BaseModel):
    """What one reading of a whole file found."""

    rows: int
    columns: dict[str, ColumnSurvey]
    layout: Layout
    settings: CsvSettings
    missing: dict[str, list[str]]  # By column.


def survey(path: str, shown: str, settings: CsvSettings, missing: Callable[[str], Sequence[str]]) -> Survey:
    """Read the local file at `path`, which messages call `shown`. `missing` gives a column's `data.missing`."""
    layout = find_layout(path, shown, settings)
    spelled = {name: [spelling.strip() for spelling in missing(name)] for name in layout.names}
    try:
        return _survey(path, shown, layout, settings, spelled)
    except RefusedError:
        if layout.untidy:
            raise
    return _survey(path, shown, layout.model_copy(update={"untidy": True}), settings, spelled)


def _survey(path: str, shown: str, layout: Layout, settings: CsvSettings, missing: dict[str, list[str]]) -> Survey:
    columns = {name: ColumnSurvey.start(shown, layout.separator, settings) for name in layout.names}
    rows, absent = 0, [pa.array(missing[name], pa.string()) for name in columns]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for batch in read_rows(path, shown, layout, settings):
            rows += len(batch)
            each = pool.map if len(batch) >= _THREADED_ROWS else map
            list(each(ColumnSurvey.see, columns.values(), batch.columns, absent))
    for name in layout.nameless:
        if rows and columns[name].example is None:  # A spreadsheet's margin.
            del columns[name]

    if settings.decimal is None:
        with_comma = [column for column in columns.values() if column.comma and list(column.spellings) == [","]]
        for column in with_comma:  # Between commas, "1,5" is as likely a list.
            column.unconfirmed = layout.separator == ","
        for column in columns.values():  # 1.234 is a fraction, unless the file has decimal commas elsewhere.
            column.presumed = None if column.comma or with_comma else "."
    return Survey(rows=rows, columns=columns, layout=layout, settings=settings, missing=missing)


def convert(path: str, shown: str, survey: Survey, types: Mapping[str, pa.DataType], destination: str) -> None:
    """Write the file as parquet with the given types, or raise for a value that its type would change."""
    schema = pa.schema([(name, _plain(types[name])) for name in survey.columns])
    columns = [column.model_copy(update={"file": shown}) for column in survey.columns.values()]
    absent = [pa.array(survey.missing[name], pa.string()) for name in survey.columns]
    group: list[pa.RecordBatch] = []
    rows = size = 0
    try:
        with pq.ParquetWriter(destination, schema) as writer, ThreadPoolExecutor(pa.cpu_count()) as pool:
            for batch in read_rows(path, shown, survey.layout, survey.settings):
                texts = batch.rename_columns(survey.layout.names).select(schema.names).columns
                each = pool.map if len(batch) >= _THREADED_ROWS else map
                arrays = each(ColumnSurvey.read, columns, schema.names, texts, schema.types, absent)
                group.append(pa.record_batch(list(arrays), schema))
                rows, size = rows + len(batch), size + group[-1].nbytes
                if rows + survey.layout.batch_rows / 2 > _GROUP_ROWS or size > _GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, rows, size = [], 0, 0
            if rows:
                writer.write_table(pa.Table.from_batches(group))
    except BaseException:
        Path(destination).unlink(missing_ok=True)  # Closing the writer made a valid file of the rows so far.
        raise


def _plain(type: pa.DataType) -> pa.DataType:
    return type.value_type if pa.types.is_dictionary(type) else type
