"""From table columns to the float32 matrix that a model sees."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from keyfold.engine.kernels.arrays import as_float32, gather
from keyfold.engine.kernels.grouping import Coded, code
from keyfold.engine.kernels.kernel import Ids
from keyfold.io.arrays import Array
from keyfold.io.types import is_number, plain
from keyfold.runners import heap
from keyfold.training import precision
from keyfold.training.samples import parts_at
from keyfold.training.tables import PublishedTable
from keyfold.training.text import WordWeights, hashed

MOST_CATEGORIES = 1000  # Rarer ones have too few rows for a tree to use, and count as unknown.
_COLUMNS_AT_ONCE = 32
_FEW_ROWS = 16  # For up to this many, Python's own values cost less than a call into Arrow or NumPy.
_ROWS_FOR_KNOTS = 100_000
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class ModelInput(BaseModel):
    """One column of the matrix: a number, a category's code or a text's score."""

    name: str
    # For a category column, its values as text; a value's code is its place. Missing is a category too.
    categories: list[str | None] | None = None
    about: str | None = None  # For a feature whose key is one column, that column.
    knots: list[int | float] | None = None  # For numbers that float32 would merge. See `precision`.
    ticks_a_day: int | None = None  # For a time or a duration. A later batch may have a finer unit.
    words: WordWeights | None = None  # For free text.
    column: str | None = None  # The column that it is made from, if that has another name.

    @property
    def source(self) -> str:
        return self.column or self.name

    @cached_property
    def scale(self) -> precision.KnotScale | None:
        return precision.KnotScale(self.knots) if self.knots else None

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {value: place for place, value in enumerate(self.categories or ())}

    def encode(self, column: pa.Array) -> Array:
        if self.words:
            return as_float32(self.words.scores(hashed(column)))
        if self.categories is not None:
            coded = code(column)
            return gather(np.array(self._coded(coded.vocabulary.values.cast(pa.string())), np.float32), coded.codes)
        rough = precision.rough_values(column)
        if self.ticks_a_day and (ticks := _ticks_a_day(column.type)) not in (None, self.ticks_a_day):
            rough = rough * (self.ticks_a_day / ticks)
            return as_float32(self.scale.places(rough, rough) if self.scale else rough)
        return as_float32(self.scale.places(precision.exact_values(column), rough) if self.scale else rough)

    def encode_few(self, column: pa.Array) -> Sequence[float | None] | Array:
        """The same as `encode`, and quicker for a few rows of the usual types. None stands for NaN."""
        type_id = column.type.id
        if self.categories is not None:
            return self._coded(column) if type_id == _TEXT else self.encode(column)
        return column.to_pylist() if type_id in _NUMBERS and not (self.knots or self.words) else self.encode(column)

    def _coded(self, values: pa.Array) -> list[float]:
        codes = self._codes
        return [codes.get(value, np.nan) for value in values.to_pylist()]


_TEXT = pa.string().id
_NUMBERS = {type_.id for type_ in (pa.float32(), pa.float64(), pa.int8(), pa.int16(), pa.int32(), pa.int64())}


def _ticks_a_day(type_: pa.DataType) -> int | None:
    return 1 if pa.types.is_date32(type_) else 86_400 * _TICKS_A_SECOND.get(getattr(type_, "unit", ""), 0) or None


def category_places(inputs: Sequence[ModelInput]) -> list[int]:
    return [place for place, model_input in enumerate(inputs) if model_input.categories is not None]


def can_be_input(type_: pa.DataType) -> bool:
    return is_number(type_) or pa.types.is_temporal(type_) or pa.types.is_string(type_)


def fit_inputs(
    table: PublishedTable, names: Sequence[str], categories: Collection[str], rows: Ids | None
) -> list[ModelInput]:
    """Knots come from evenly spaced rows, so that they do not depend on how the table was cut into files."""
    places, inputs = np.arange(table.rows, dtype=np.int32) if rows is None else rows, []
    spaced = places[:: len(places) // _ROWS_FOR_KNOTS + 1].copy()
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        types = {name: table.schema.field(name).type for name in names[first : first + _COLUMNS_AT_ONCE]}
        precise = [name for name, type_ in types.items() if precision.may_need_knots(type_)]
        parts = list(parts_at(table, precise, spaced)) if precise else []
        for name, type_ in types.items():
            if name in categories or pa.types.is_string(type_):
                chunks = [part[name].combine_chunks() for part in parts_at(table, [name], rows)]
            else:
                chunks = [part[name].combine_chunks() for part in parts] if name in precise else [pa.nulls(0, type_)]
            inputs.append(fit_input(name, *chunks, is_category=name in categories))
    return inputs


def fit_input(name: str, *chunks: pa.Array, is_category: bool = False) -> ModelInput:
    """Text columns, and those declared so, become categories. No label has a say in their codes."""
    type_ = plain(chunks[0].type)
    if is_category or pa.types.is_string(type_):
        return ModelInput(name=name, categories=_categories(code(*chunks)))
    knots = precision.knots_for(chunks) if precision.may_need_knots(type_) else None
    return ModelInput(name=name, knots=knots, ticks_a_day=_ticks_a_day(chunks[0].type))


def _categories(coded: Coded) -> list[str | None]:
    rows = np.bincount(coded.codes, minlength=len(coded.vocabulary))
    # Ties go by value, so that codes do not depend on how the table was cut into files.
    seen = pa.table({"rows": rows, "value": coded.vocabulary.values.cast(pa.string())}).filter(rows > 1)
    return seen.sort_by([("rows", "descending"), ("value", "ascending")])["value"][:MOST_CATEGORIES].to_pylist()


def fill(matrix: Array, inputs: Sequence[ModelInput], columns: Mapping[str, pa.Array]) -> None:
    """Columns are taken by name, so their order in the table changes nothing."""
    terms: dict[str, Any] = {}  # A text has a score for each class, and is read once for them all.
    for place, model_input in enumerate(inputs):
        column = columns[source := model_input.source]
        if model_input.words and source not in terms:
            terms[source] = hashed(column)
        matrix[:, place] = model_input.words.scores(terms[source]) if model_input.words else model_input.encode(column)


def matrix_of(inputs: Sequence[ModelInput], columns: Mapping[str, pa.Array]) -> Array:
    rows = len(columns[inputs[0].source])
    if 0 < rows <= _FEW_ROWS:
        values = [model_input.encode_few(columns[model_input.source]) for model_input in inputs]
        return as_float32(np.array(values, np.float64)).T
    fill(matrix := empty_matrix(rows, inputs), inputs, columns)
    return matrix


def empty_matrix(rows: int, inputs: Sequence[ModelInput]) -> Array:
    return np.empty((rows, len(inputs)), np.float32, order="F")


def give_back_memory() -> None:
    """Arrow's allocator and C's both keep what is freed, and the next large array would come on top of it."""
    pa.default_memory_pool().release_unused()
    heap.trim()


def columns_of(table: pa.Table) -> dict[str, pa.Array]:
    return {name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)}


def read_matrix(table: PublishedTable, inputs: Sequence[ModelInput], kept: Ids | None = None) -> Array:
    """All rows, or the `kept` ones, which are in order. A few columns are read at a time, to bound the peak."""
    matrix = empty_matrix(table.rows if kept is None else len(kept), inputs)
    for first in range(0, len(inputs), _COLUMNS_AT_ONCE):
        some, filled = inputs[first : first + _COLUMNS_AT_ONCE], 0
        for part in parts_at(table, [model_input.source for model_input in some], kept):
            fill(matrix[filled : filled + len(part), first:], some, columns_of(part))
            filled += len(part)
    return matrix
