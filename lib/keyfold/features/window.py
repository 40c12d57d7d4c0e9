"""`window`: a feature by key, over the key's rows with times in [t - window, t) instead of over all of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from keyfold.engine.answers import Answer
from keyfold.engine.exchange import Feature
from keyfold.engine.history import History
from keyfold.engine.keyed import KeyedFeature
from keyfold.engine.measures import Measure
from keyfold.engine.parcels import Table
from keyfold.engine.past import PastFeature
from keyfold.engine.pool import Summary
from keyfold.engine.rows import Rows
from keyfold.engine.totals import Totals
from keyfold.features.scheme import time_quantiles
from keyfold.features.scope import Scope


@dataclass(frozen=True)
class Windowed(PastFeature):
    """The formula is the plain feature's own, applied to its measure over the window."""

    plain: KeyedFeature

    @property
    def type(self) -> pa.DataType:
        return self.plain.type

    @property
    def is_never_missing(self) -> bool:
        return self.plain.is_never_missing

    @property
    def measure(self) -> Measure:
        return self.plain.measure

    def answer(self, history: History) -> Table:
        return self.plain.answer(
            Summary(history.over_window(self.measure, self.window), len(history.instants)), Totals()
        )

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return self.plain.finish(answer, rows)


def with_windows(features: Iterable[KeyedFeature], windows: Sequence[str], scope: Scope) -> Iterator[Feature]:
    """The features as they stand if there is no window, and else each of them for each window."""
    timing = scope.timing_for("window") if windows else None
    quantiles = time_quantiles(scope) if timing else None
    for feature in features:
        if not windows:
            yield feature
        for window in windows if timing else ():
            assert timing is not None
            yield Windowed(f"{feature.name}_{window}", feature.key, timing, quantiles, timing.ticks(window), feature)
