"""The feature families. Each module turns its entry of the job file into features that the engine computes."""

from collections.abc import Callable, Iterable
from typing import Any

from keyfold.engine.exchange import Feature
from keyfold.features import aggregate, count, nunique, target
from keyfold.features.scope import Scope

EXPANDERS: dict[str, Callable[[Any, Scope], Iterable[Feature]]] = {
    "frequency": count.expand_frequency,
    "count": count.expand_count,
    "aggregate": aggregate.expand,
    "nunique": nunique.expand,
    "target": target.expand,
}
