"""Rows from Python, of every kind: data frames and dicts go in as tables, and come back as they were given."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa

from keyfold.api.frames.columns import is_column
from keyfold.api.frames.local import Arrow, ColumnDict, LazyPolars, Pandas, Polars, RowDict, RowDicts
from keyfold.api.frames.parts import Frame
from keyfold.config.patterns import folded
from keyfold.errors import InputValueError
from keyfold.io.inputs import Types


def as_frame(rows: Any, called: str) -> Frame:
    """`called` is how messages speak of the rows."""
    if any(kind.__module__.startswith("pyspark.sql") and kind.__name__ == "DataFrame" for kind in type(rows).mro()):
        from keyfold.api.frames.on_spark import SparkFrame

        return SparkFrame(rows, called, rows.sparkSession)
    return as_local(rows, called, {})


def as_local(rows: Any, called: str, saved_types: Types) -> Arrow:
    """It holds the rows as they are now, whatever is done to them later."""
    if isinstance(rows, Mapping):
        are_columns = bool(rows) and all(map(is_column, rows.values()))
        lists = (
            {folded(name) for name, type_ in saved_types.items() if pa.types.is_nested(type_)} if are_columns else ()
        )
        is_one_row = not are_columns or all(folded(str(name)) in lists for name in rows)
        return RowDict([rows], called) if is_one_row else ColumnDict(rows, called)
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        return RowDicts(rows, called)
    if frame := data_frame(rows, called):
        return frame
    raise InputValueError(f"{called} is a {type(rows).__name__}. Give dicts, or a pandas, Polars or Arrow frame.")


def data_frame(rows: Any, called: str) -> Arrow | None:
    if nw.dependencies.is_pandas_dataframe(rows):
        return Pandas(rows, called)
    if nw.dependencies.is_polars_lazyframe(rows):
        return LazyPolars(rows.collect(), called)
    if nw.dependencies.is_polars_dataframe(rows):
        return Polars(rows.clone(), called)
    try:
        return Arrow(pa.table(rows), called) if hasattr(rows, "__arrow_c_stream__") else None
    except (pa.ArrowInvalid, TypeError):  # A stream of one column's values.
        return None
