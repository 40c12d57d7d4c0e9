"""Frames and dicts in this process. Results are added to the user's own rows, so their types and index stay."""

import copy
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from keyfold.api.frames.columns import from_values, in_saved_type, storable, taken
from keyfold.api.frames.parts import Frame, Schema, checksum, on_threads, parts_in, shown, write_parts
from keyfold.config.job import Data
from keyfold.config.patterns import folded
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.errors import InputValueError, listing
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import read_schema, read_table
from keyfold.io.sources import SourceFile
from keyfold.io.types import conform, plain
from keyfold.training.predictor import PREDICTION

_MANY_ROWS = 100_000
Made = Mapping[str, pa.Array | pa.ChunkedArray]


class Arrow(Frame):
    """An Arrow table, and the base of the other kinds."""

    _schema = Schema({})  # As it was last written.
    _declares_types = True

    @property
    def names(self) -> list[str]:
        return nw.from_native(self.native).columns

    def table(self, schema: Schema) -> pa.Table:
        table, columns = self._table(schema, saved := schema.by_folded_name), []
        if not table.num_columns and not len(self.native):
            return pa.schema(schema.saved).empty_table()
        if all(schema.saved.get(field.name) == field.type for field in table.schema):
            return table
        for name, column in zip(table.column_names, table.columns, strict=True):
            was = saved.get(folded(name), column.type)
            column = column if column.type == was and name in schema.saved else storable(column)
            # Python has one kind of float, so its 0.1 says nothing of a wider type. A frame's does, as a file's does.
            is_wider_float = self._declares_types and (column.type, was) == (pa.float64(), pa.float32())
            if folded(name) in saved and plain(column.type) != was and was != pa.null() and not is_wider_float:
                may_be_utc = schema.job is not None and not schema.job.zones(schema.role).get(folded(name))
                column = in_saved_type(column, was, f'{self.called}, "{name}"', may_be_utc)
            columns.append(column)
        return pa.Table.from_arrays(columns, table.column_names)

    def _table(self, schema: Schema, saved: Mapping[str, pa.DataType]) -> pa.Table:
        frame = nw.from_native(self.native, eager_only=True)
        if odd := [name for name, type_ in frame.schema.items() if type_ in (nw.Object, nw.Int128, nw.UInt128)]:
            raise InputValueError(f"{self.called}: Arrow has no type for {listing(odd)}. Cast to text, or drop.")
        return frame.to_arrow()

    def _of_values(self, columns: Iterable[Any], names: list[str], saved: Mapping[str, pa.DataType]) -> pa.Table:
        pairs = zip(names, columns, strict=True)
        arrays = [from_values(values, f'{self.called}, "{name}"', saved.get(folded(name))) for name, values in pairs]
        if len(set(map(len, arrays))) > 1:
            raise InputValueError(f"{self.called}: the columns differ in length. Give each a value for every row.")
        return pa.Table.from_arrays(arrays, names)

    def write(self, folder: Location, schema: Schema) -> list[SourceFile]:
        table, self._schema = self.table(schema), schema
        parts = write_parts(table, folder, schema, self.called)
        # The parts share the frame's memory. While this view of it lives, pandas copies before it changes a value.
        weakref.finalize(parts[0].table, id, self.native)
        return parts

    def fingerprint(self, parts: Sequence[SourceFile]) -> str:
        return digest(on_threads(lambda part: part.version or checksum(part.table), parts, worth_it=len(parts) > 1))

    def read(self, folder: Location, data: Data, whole: Location | None = None, places: Any = None) -> Any:
        written, names = shown(read_schema(parts_in(folder)[0]).names), list(map(folded, self.names))
        # The model's columns come last, and an input column that has the same name may not stand in for them.
        inputs = {folded(name) for name in takewhile(lambda name: name != PREDICTION, written)}
        kept = [n for n, name in enumerate(names) if name in inputs and (not whole or name == folded(data.id or ""))]
        given = {*(names[place] for place in kept), *self._levels(self._schema)}
        made = _read(folder, [name for name in written if folded(name) not in given])
        if places is None and len(made) != len(self) and (places := self._places(whole or folder, data)) is None:
            return self.read_alone(folder)
        return self.beside(dict(zip(made.column_names, made.columns, strict=True)), places, kept)

    def _places(self, folder: Location, data: Data) -> np.ndarray | None:
        """Which of the frame's rows a build has published, if their values tell."""
        ours = self.table(self._schema)
        names = {folded(name): name for name in ours.column_names if folded(name) not in map(folded, data.labels)}
        theirs = _read(folder, [name for name in read_schema(parts_in(folder)[0]).names if folded(name) in names])
        given = {
            name: conform(ours[names[folded(name)]].combine_chunks(), type_, data.markers(name), name)
            for name, type_ in zip(theirs.column_names, theirs.schema.types, strict=True)
        }
        hashes = hash_columns(given, len(ours))
        is_published = np.isin(
            hashes, hash_columns({name: theirs[name].combine_chunks() for name in given}, len(theirs))
        )
        candidates = np.sort(np.unique(hashes, return_index=True)[1]) if data.id else np.arange(len(ours))
        return places if len(places := candidates[is_published[candidates]]) == len(theirs) else None

    def read_alone(self, folder: Location) -> Any:
        return self._of(_read(folder, shown(read_schema(parts_in(folder)[0]).names)))

    def __len__(self) -> int:
        return len(self.native)

    def __bool__(self) -> bool:
        return True

    def _levels(self, schema: Schema) -> dict[str, int]:
        """The levels of an index that are read as columns, by their folded names."""
        return {}

    def beside(self, made: Made, rows: Any = None, columns: list[int] | None = None) -> Any:
        """The frame's `rows` and `columns`, both by place and by default all, and then the `made` columns."""
        given = self.native if columns is None else self.native.select(columns)
        kept = [column if rows is None else taken(column, rows) for column in given.columns]
        schema = pa.schema([*given.schema, *pa.table(made).schema], given.schema.metadata)
        return pa.Table.from_arrays([*kept, *made.values()], schema=schema)

    def _of(self, table: pa.Table) -> Any:
        return table


class Pandas(Arrow):
    """narwhals leaves out what only pandas has: the index, names that are not text, and object columns."""

    def __init__(self, frame: Any, called: str) -> None:
        import pandas as pd

        copies_on_write = int(pd.__version__.split(".")[0]) >= 3 or pd.options.mode.copy_on_write is True
        super().__init__(frame.copy(deep=not copies_on_write), called)

    @property
    def names(self) -> list[str]:
        return list(map(_name_of, self.native.columns))

    def _levels(self, schema: Schema) -> dict[str, int]:
        levels = {folded(_name_of(label)): n for n, label in enumerate(self.native.index.names) if label is not None}
        return {name: n for name, n in levels.items() if name in schema.named and name not in map(folded, self.names)}

    def _table(self, schema: Schema, saved: Mapping[str, pa.DataType]) -> pa.Table:
        levels = [self.native.index.get_level_values(level).to_series() for level in self._levels(schema).values()]
        names = [*self.names, *(_name_of(level.name) for level in levels)]
        return self._of_values([*(values for _, values in self.native.items()), *levels], names, saved)

    def beside(self, made: Made, rows: Any = None, columns: list[int] | None = None) -> Any:
        import pandas as pd

        frame = self.native if columns is None or len(columns) == len(self.names) else self.native.iloc[:, columns]
        frame, added = frame if rows is None else frame.iloc[rows], self._of(pa.table(made))
        if frame.columns.nlevels > 1 and made:
            added.columns = pd.MultiIndex.from_tuples([(name, *[""] * (frame.columns.nlevels - 1)) for name in added])
        # By position, since an index may repeat.
        return pd.concat([frame.reset_index(drop=True), added], axis=1).set_axis(frame.index)

    def _of(self, table: pa.Table) -> Any:
        import pandas as pd

        def series(values: pa.ChunkedArray) -> "pd.Series":
            if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
                # NumPy would make floats of them, which round a long id.
                return pd.Series(values, dtype=pd.ArrowDtype(values.type)).convert_dtypes(
                    dtype_backend="numpy_nullable"
                )
            is_view = values.num_chunks == 1 and not values.null_count  # Of Arrow's memory, which pandas cannot change.
            return values.to_pandas().copy(deep=is_view)

        columns = on_threads(series, table.columns, worth_it=len(table) > _MANY_ROWS)
        return pd.DataFrame(dict(zip(table.column_names, columns, strict=True)), copy=False)


class Polars(Arrow):
    def beside(self, made: Made, rows: Any = None, columns: list[int] | None = None) -> Any:
        if columns == []:
            return self._of(pa.table(made))
        kept = self.native if columns is None else self.native[:, columns]
        return (kept if rows is None else kept[rows, :]).hstack(self._of(pa.table(made)))

    def _of(self, table: pa.Table) -> Any:
        import polars as pl

        return pl.from_arrow(table, rechunk=False)  # Or each column would be copied into one piece.


class LazyPolars(Polars):
    def beside(self, made: Made, rows: Any = None, columns: list[int] | None = None) -> Any:
        return super().beside(made, rows, columns).lazy()


class RowDicts(Arrow):
    """A key that some of the dicts lack is missing there."""

    _declares_types = False

    def __init__(self, rows: Iterable[Mapping[Any, Any]], called: str) -> None:
        super().__init__(list(map(dict, rows)), called)
        self._keys = list(dict.fromkeys(key for row in self.native for key in row))

    @property
    def names(self) -> list[str]:
        return list(map(_name_of, self._keys))

    def _table(self, schema: Schema, saved: Mapping[str, pa.DataType]) -> pa.Table:
        return self._of_values(([row.get(key) for row in self.native] for key in self._keys), self.names, saved)

    def beside(self, made: Made, rows: Any = None, columns: list[int] | None = None) -> Any:
        keys = self._keys if columns is None else [self._keys[place] for place in columns]
        given = self.native if rows is None else [self.native[place] for place in rows]
        scored = [{key: row[key] for key in keys if key in row} for row in given]
        for name, column in made.items():
            for row, value in zip(scored, column.to_pylist(), strict=True):
                row[name] = value
        return scored

    def _of(self, table: pa.Table) -> Any:
        return table.to_pylist()


class RowDict(RowDicts):
    def beside(self, made: Made, rows: Any = None, columns: list[int] | None = None) -> Any:
        return next(iter(super().beside(made, rows, columns)), None)


class ColumnDict(Arrow):
    _declares_types = False

    def __init__(self, columns: Mapping[Any, Any], called: str) -> None:
        super().__init__({key: copy.copy(values) for key, values in columns.items()}, called)

    @property
    def names(self) -> list[str]:
        return list(map(_name_of, self.native))

    def __len__(self) -> int:
        return len(next(iter(self.native.values())))

    def _table(self, schema: Schema, saved: Mapping[str, pa.DataType]) -> pa.Table:
        return self._of_values(self.native.values(), self.names, saved)

    def beside(self, made: Made, rows: Any = None, columns: list[int] | None = None) -> Any:
        given = {
            key: [*values] for n, (key, values) in enumerate(self.native.items()) if columns is None or n in columns
        }
        kept = given if rows is None else {key: [values[place] for place in rows] for key, values in given.items()}
        return kept | self._of(pa.table(made))

    def _of(self, table: pa.Table) -> Any:
        return table.to_pydict()


def _name_of(label: Hashable) -> str:
    """A job calls the column 3 "3", and the column ("amount", "usd") "amount_usd"."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _read(folder: Location, columns: Sequence[str]) -> pa.Table:
    return pa.concat_tables(read_table(part, columns) for part in parts_in(folder))
