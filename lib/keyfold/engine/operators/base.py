"""What the engine asks of a feature, and of the operators that compute features."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from keyfold.engine.aggregates.base import Aggregator
from keyfold.engine.aggregates.category import Category
from keyfold.engine.aggregates.labels import LabelSums
from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.rows import ROUTE, Key, Rows
from keyfold.engine.input.source import Source
from keyfold.engine.kernels.arrays import FLOAT32
from keyfold.engine.shuffle.payload import KEYS, Partitioned, Payload, Table, key_columns
from keyfold.engine.shuffle.routing import Route, Skew, hot_keys
from keyfold.io.digest import digest

Span = tuple[int, int]


@dataclass(frozen=True)
class Feature:
    """One output column."""

    name: str
    float_type: pa.DataType = field(default=FLOAT32, kw_only=True)

    @property
    def type(self) -> pa.DataType:
        return self.float_type

    @property
    def is_never_missing(self) -> bool:
        return False

    @property
    def reads_labels(self) -> bool:
        return False

    @property
    def needs(self) -> Sequence[str]:
        """The columns that it reads of the row that it is for."""
        return ()

    @property
    def helpers(self) -> Sequence["Feature"]:
        """Unpublished features that are attached first, for this one to read. Their names start with a space."""
        return ()


@dataclass(frozen=True)
class RowFeature(Feature, ABC):
    """A feature that needs only its own row, and perhaps a global statistic."""

    @abstractmethod
    def compute(self, rows: Rows) -> pa.Array: ...


@dataclass(frozen=True)
class OperatorFeature(Feature, ABC):
    """A feature of other rows: those of its source."""

    source: Source = field(default=Source(), kw_only=True)
    category: Category | None = field(default=None, kw_only=True)  # If only its rows add to the value.

    @property
    def reads_labels(self) -> bool:
        return self.source.reads_labels

    @property
    def source_needs(self) -> Sequence[str]:
        """The columns that it reads of its source's rows."""
        return ()

    @property
    @abstractmethod
    def operator_identity(self) -> tuple[object, ...]:
        """Features of one source share an operator if these are equal. Saved state is filed under it."""

    @abstractmethod
    def operator_for(self, features: Sequence[Any], stage: int) -> "Operator": ...


def operators_for(features: Sequence[Feature], stage: int = 0) -> list["Operator"]:
    """In an order in which every helper is attached before the features that read it."""
    sharing: dict[tuple[object, ...], list[OperatorFeature]] = {}
    helpers = [helper for feature in features for helper in feature.helpers]
    for feature in dict.fromkeys([*helpers, *features]):
        if isinstance(feature, OperatorFeature):
            sharing.setdefault((feature.source, *feature.operator_identity), []).append(feature)
    return [together[0].operator_for(together, stage) for together in sharing.values()]


class Use(StrEnum):
    """What some rows are to an operator."""

    FEED = "feed"
    FEED_AND_ASK = "feed and ask"  # Their keys are then sent once.
    ASK = "ask"
    ASK_AND_COUNT = "ask and count"  # Each row adds itself to what it is told, and no other row sees it.
    ASK_IN_FOLD = "ask in fold"  # Training rows that the state holds. They are encoded out of fold, as when they fed.

    @property
    def feeds(self) -> bool:
        return self in (Use.FEED, Use.FEED_AND_ASK)


@dataclass(frozen=True)
class Question:
    """One asking payload of a merger."""

    merger: Merger
    place: int
    use: Use
    totals: Totals  # Of the rows that it may see.
    in_folds: bool  # False for a batch, which sees every saved label and none of its own.

    @property
    def payload(self) -> Payload:
        return self.merger.payloads[self.place]


@dataclass(frozen=True)
class Operator(ABC):
    """Features that share their messages and their state, such as all those by one key.

        split:   send ---------------------------> attach
        bucket:       \\--> update and lookup --/

    Every payload that it sends or saves has a table of keys. Each other table has a row for each key, or else a
    column that points into the keys.
    """

    features: Sequence[Any]
    stage: int = 0
    skew: Skew = field(default=Skew())

    @cached_property
    def name(self) -> str:
        """Names its payloads and its saved state."""
        apart = [self.source.name, self.stage] if self.source.name or self.stage else []
        return digest(*self.features[0].operator_identity, *apart)

    @property
    def source(self) -> Source:
        return self.features[0].source

    @property
    @abstractmethod
    def key(self) -> Key: ...

    @property
    def outputs(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def layout(self) -> list[object]:
        """What its segments hold, as JSON values. With another layout it must be fed again."""
        return [sorted(aggregator.name for aggregator in self.aggregators), sorted(self.source_needs)]

    @cached_property
    def needs(self) -> set[str]:
        """The columns that it reads of rows that ask."""
        return {name for feature in self.features for name in feature.needs}

    @cached_property
    def source_needs(self) -> set[str]:
        """The columns that it reads of rows that feed."""
        return {name for feature in self.features for name in feature.source_needs}

    @property
    @abstractmethod
    def aggregators(self) -> Collection[Aggregator]:
        """Those whose states it saves."""

    @property
    def looks_back(self) -> bool:
        return False

    @property
    def counts_asking_row(self) -> bool:
        """Whether a row that has not fed the state adds itself to its own features."""
        return False

    @property
    def can_spread(self) -> bool:
        """Whether a value of the key that holds many of the rows is worth spreading over the buckets."""
        return False

    def hot_keys(self, samples: Sequence[Rows], buckets: int) -> list[int]:
        return hot_keys([self.source.with_key_types(rows, self.key).groups(self.key) for rows in samples], buckets)

    @property
    def label_sums(self) -> Sequence[LabelSums]:
        """The labels whose totals by cell it needs."""
        return ()

    @property
    def label_tables(self) -> Sequence[str]:
        """The tables of its payloads that hold labels."""
        return ()

    def cutoff(self, totals: Totals) -> int | None:
        """The time before which `update` sets a segment's events apart as old."""
        return None

    def reads(self, table: str, cutoff: int | None, earliest: int | None) -> str | None:
        """Under which name a segment's table is loaded, if at all.

        `earliest` is the time of the earliest question, or None where segments are being merged.
        """
        return table

    def span(self, asking: Sequence[Payload]) -> Span:
        """The times of the earliest and the latest question."""
        return 0, 0

    def seen_from(self, table: str, rows: Table, span: Span) -> Table:
        """A segment's table, perhaps less the rows that no question can see."""
        return rows

    def no_keys(self) -> Payload:
        return {KEYS: Partitioned.whole(key_columns([pa.nulls(0)] * len(self.key)))}

    def route(self, rows: Rows, buckets: int, answers: Payload | None = None) -> Route:
        """The same rows get the same route, so it need not travel from `send` to `attach`."""
        rows, hot = self.source.with_key_types(rows, self.key), tuple(self.skew.hashes) if buckets > 1 else ()
        work_out = partial(Route.cheapest, rows, self.key, buckets, hot)
        return rows.once((ROUTE, self.key, hot), work_out) if rows.is_kept or buckets == 1 else work_out()

    @abstractmethod
    def send(self, rows: Rows, use: Use, route: Route) -> Payload:
        """What goes with the route's keys, with a run for each bucket."""

    @abstractmethod
    def update(self, merger: Merger, totals: Totals) -> Payload:
        """The state of the rows that fed the merger. `totals` are theirs."""

    @abstractmethod
    def lookup(self, question: Question) -> Payload:
        """With a run for each sender."""

    @abstractmethod
    def attach(self, rows: Rows, use: Use, in_folds: bool, answers: Payload, route: Route) -> dict[str, pa.Array]:
        """The features' columns, from each bucket's answer."""
