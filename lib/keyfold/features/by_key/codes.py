"""`code` and `one_hot`: a key's values as numbers that are the same in train, test and every later batch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.by_key import CodeSpec, OneHotSpec
from keyfold.config.patterns import folded
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import Groups, code, places_in
from keyfold.engine.kernels.kernel import Ids
from keyfold.engine.operators.base import RowFeature
from keyfold.engine.operators.global_statistics import GlobalStatistic, OnUpdate
from keyfold.engine.shuffle.payload import key_columns
from keyfold.errors import InputError
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import raw, to_arrow

MAX_VALUES = 2_000_000  # Every task holds the whole vocabulary.
_LONGEST_NAME = 60


@dataclass(frozen=True)
class _Distinct(GlobalStatistic):
    """A key's values, in columns named by number, with their `n` rows."""

    key: Key
    limit: ClassVar[int] = MAX_VALUES

    @property
    def needs(self) -> Key:
        return self.key

    def too_many(self) -> InputError:
        return InputError(
            f"the key ({', '.join(self.key)}) has over {self.limit:,} values, too many to number. "
            "Use its count or its target encoding."
        )

    def share(self, rows: Rows) -> pa.Table:
        return self._counted(rows.groups(self.key), np.ones(rows.count, np.int64))

    def _counted(self, groups: Groups, n: np.ndarray) -> pa.Table:
        if groups.count > self.limit:
            raise self.too_many()
        values = key_columns([column.decode() for column in groups.keys])
        return pa.table(values | {"n": to_arrow(sums.add_up(n, groups.ids, groups.count))})

    def _in_order(self, shares: pa.Table) -> pa.Table:
        groups = Groups.of(*(code(*column.chunks) for column in shares.columns[:-1]))
        table = self._counted(groups, raw(shares["n"].combine_chunks()))
        return table.take(np.lexsort([column.ranks() for column in reversed(groups.keys)]))


@dataclass(frozen=True)
class AllValues(_Distinct):
    """In order of value, missing last. Appended values go after those that have a code already."""

    on_update: ClassVar[OnUpdate] = OnUpdate.EXTEND
    binds_model: ClassVar[bool] = True

    @property
    def identity(self) -> tuple[object, ...]:
        return ("all values", *self.key)

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        values = self._in_order(shares).drop_columns("n")
        if saved is None:
            return values
        new = values.filter(places_in(saved, [column.combine_chunks() for column in values.columns]) < 0)
        return pa.concat_tables([saved.cast(values.schema), new])


@dataclass(frozen=True)
class CommonestValues(_Distinct):
    most: int

    @property
    def identity(self) -> tuple[object, ...]:
        return ("commonest values", self.most, *self.key)

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        values = self._in_order(shares)
        return values.take(pc.sort_indices(values, [("n", "descending")])[: self.most]).drop_columns("n")


@dataclass(frozen=True)
class _Numbered(RowFeature):
    statistic: _Distinct
    vocabulary: pa.Table | None = field(compare=False)

    @property
    def needs(self) -> Key:
        return self.statistic.key

    def _numbers(self, rows: Rows) -> Ids:
        def look_up() -> Ids:
            groups = rows.groups(self.statistic.key)
            return gather(places_in(self.vocabulary, [column.decode() for column in groups.keys]), groups.ids)

        return rows.once(self.statistic, look_up)


@dataclass(frozen=True)
class Code(_Numbered):
    """Missing for a value that the saved state has never seen."""

    type = pa.int32()

    def compute(self, rows: Rows) -> pa.Array:
        numbers = self._numbers(rows)
        return to_arrow(numbers, numbers >= 0)


@dataclass(frozen=True)
class OneHot(_Numbered):
    place: int

    type = pa.int8()
    is_never_missing = True

    def compute(self, rows: Rows) -> pa.Array:
        return to_arrow((self._numbers(rows) == self.place).view(np.int8))


def expand_code(spec: CodeSpec, resolver: Resolver) -> Iterator[Code]:
    for name, key in resolver.keys_named("code", spec.code):
        yield Code(f"{name}_code", AllValues(key), resolver.found(AllValues(key)))


def expand_one_hot(spec: OneHotSpec, resolver: Resolver) -> Iterator[OneHot]:
    for name, key in resolver.keys_named("one_hot", spec.one_hot):
        values = resolver.found(statistic := CommonestValues(key, spec.most))
        for place, value in enumerate(["*"] if values is None else value_names(values)):
            yield OneHot(f"{name}_is_{value}", statistic, values, place)


def value_names(values: pa.Table) -> list[str]:
    """Text for each row that can end a column's name. Those that would read alike are numbered."""
    names: dict[str, str] = {}
    for row in zip(*(column.to_pylist() for column in values.columns), strict=True):
        text = "_".join("missing" if value is None else str(value) for value in row)[:_LONGEST_NAME].strip()
        name, repeat = text, 1
        while folded(name) in names:
            name = f"{text}_{(repeat := repeat + 1)}"
        names[folded(name)] = name
    return list(names.values())
