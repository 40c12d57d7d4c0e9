"""`previous`, `last_known` and `since`: a key's latest earlier rows, and its first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.by_key import LastKnownSpec, PreviousSpec, SinceSpec
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import meets
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.lookback import Lookback
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_time.window import named_frames
from keyfold.features.resolver import LAGS_BY_COLUMN, Resolver
from keyfold.io.arrays import only, to_arrow
from keyfold.io.types import decoded, without_nan


@dataclass(frozen=True)
class EarlierValue(PastFeature):
    column: str
    result_type: pa.DataType
    lag: int | None  # None for the last value that is not missing.
    is_of_one_row: bool = False  # Or else each column has its own greatest value among rows that tie.

    @property
    def type(self) -> pa.DataType:
        return self.result_type

    @property
    def values_of(self) -> str:
        return self.column

    @property
    def lags(self) -> int:
        return self.lag or 1

    @property
    def skips_gaps(self) -> bool:
        return self.lag is None

    @property
    def picks_a_row(self) -> bool:
        return self.is_of_one_row

    @property
    def _fills(self) -> bool:
        """Whether the row's own value comes first, if the row meets the entry's condition."""
        return self.lag is None and not (self.source.whole.name or self.reads_labels)

    @property
    def needs(self) -> Sequence[str]:
        return (*super().needs, *(sorted(self.source.selection.with_sources([self.column])) if self._fills else []))

    def answer(self, lookback: Lookback) -> Table:
        return {"value": lookback.lagged(self.column, self.lag, self.frame).for_answer(self.type)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        if not self._fills or pa.types.is_null(self.type):
            return answer["value"]
        own, condition = without_nan(decoded(rows.columns[self.column])), self.source.selection.entry_where
        return pc.coalesce((only(own, meets(rows, condition)) if condition else own).cast(self.type), answer["value"])


@dataclass(frozen=True)
class Since(PastFeature):
    """Seconds since an earlier row of the key, or missing. A key's first row is 0 seconds from itself."""

    lag: int | None  # None for the first.

    type = pa.float64()

    @property
    def lags(self) -> int:
        return self.lag or 1

    def answer(self, lookback: Lookback) -> Table:
        instant, exists = lookback.instant(self.lag, self.frame)
        seconds = (lookback.questions.times - instant + self.delay) / self.timing.ticks_per_second
        return {"value": np.where(exists, seconds, 0 if self.lag is None and not self.source.name else np.nan)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return to_arrow(answer["value"], ~np.isnan(answer["value"]))


def _steps_back(lags: Sequence[int]) -> dict[str, int | None]:
    return {"previous" if lag == 1 else f"previous_{lag}": lag for lag in lags or [1]}


def _earlier_values(
    setting: str, spec: PreviousSpec | LastKnownSpec, lags: dict[str, int | None], resolver: Resolver
) -> Iterator[EarlierValue]:
    for table in resolver.sources_of(spec):
        keys, timing = table.keys_named("by", spec.by), table.timing_for(setting)
        for column, (key_name, key), word in product(table.columns(setting, getattr(spec, setting)), keys, lags):
            if timing:
                name, type_ = f"{table.prefix}{column}_{word}_by_{key_name}", table.exact_type(column)
                how = column, type_, lags[word], LAGS_BY_COLUMN not in resolver.learned
                for full_name, frame in named_frames(name, spec, timing):
                    yield EarlierValue(full_name, key, timing, frame, *how, source=table.source)


def expand_previous(spec: PreviousSpec, resolver: Resolver) -> Iterator[EarlierValue]:
    return _earlier_values("previous", spec, _steps_back(spec.lag), resolver)


def expand_last_known(spec: LastKnownSpec, resolver: Resolver) -> Iterator[EarlierValue]:
    return _earlier_values("last_known", spec, {"last_known": None}, resolver)


def expand_since(spec: SinceSpec, resolver: Resolver) -> Iterator[Since]:
    lags = {
        word: lag for of in spec.of for word, lag in (_steps_back(spec.lag) if of != "first" else {of: None}).items()
    }
    for table in resolver.sources_of(spec):
        keys = table.keys_named("since", spec.since)
        if timing := table.timing_for("since"):
            for (name, key), word in product(keys, lags):
                for full_name, frame in named_frames(f"{table.prefix}{name}_since_{word}", spec, timing):
                    yield Since(full_name, key, timing, frame, lags[word], source=table.source)
