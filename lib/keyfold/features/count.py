"""`count`, `frequency` and `unique`: a key's rows in train and test together, their share, and whether it has one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from keyfold.config.by_key import CountSpec, FrequencySpec, UniqueSpec
from keyfold.engine.arrays import as_float32
from keyfold.engine.exchange import Feature
from keyfold.engine.keyed import KeyedFeature
from keyfold.engine.measures import Measure, RowCount
from keyfold.engine.parcels import Table
from keyfold.engine.pool import Summary
from keyfold.engine.totals import Totals
from keyfold.features.scope import Scope
from keyfold.features.window import with_windows

Form = Literal["count", "freq", "unique"]


@dataclass(frozen=True)
class Count(KeyedFeature):
    form: Form
    only_real: bool = False

    @property
    def type(self) -> pa.DataType:
        return {"count": pa.int64(), "freq": pa.float32(), "unique": pa.int8()}[self.form]

    @property
    def is_never_missing(self) -> bool:
        return True

    @property
    def measure(self) -> Measure:
        return RowCount(self.only_real)

    def answer(self, summary: Summary, totals: Totals) -> Table:
        n = summary["n"]
        if self.form == "freq":
            return {"value": as_float32(n / (totals.real_rows if self.only_real else totals.rows))}
        return {"value": (n == 1).astype(n.dtype) if self.form == "unique" else n}


def _counts(setting: str, names: list[str], form: Form, scope: Scope, only_real: bool) -> list[Count]:
    return [Count(f"{name}_{form}", key, form, only_real) for name, key in scope.keys_named(setting, names)]


def expand_count(spec: CountSpec, scope: Scope) -> Iterator[Feature]:
    only_real = bool(scope.job.data.padded) and not spec.window
    return with_windows(_counts("count", spec.count, "count", scope, only_real), spec.window, scope)


def expand_frequency(spec: FrequencySpec, scope: Scope) -> list[Count]:
    return _counts("frequency", spec.frequency, "freq", scope, bool(scope.job.data.padded))


def expand_unique(spec: UniqueSpec, scope: Scope) -> list[Count]:
    return _counts("unique", spec.unique, "unique", scope, bool(scope.job.data.padded))
