"""What the engine asks of a feature, and of the exchanges that compute features."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from keyfold.engine.measures import LabelSums
from keyfold.engine.parcels import Parcel
from keyfold.engine.rows import Key, Rows
from keyfold.engine.totals import Totals


@dataclass(frozen=True)
class Feature:
    """One output column."""

    name: str

    @property
    def type(self) -> pa.DataType:
        return pa.float32()

    @property
    def is_never_missing(self) -> bool:
        return False

    @property
    def helpers(self) -> Sequence["Feature"]:
        """Unpublished features that are attached first, for this one to read. Their names start with a space."""
        return ()


@dataclass(frozen=True)
class RowFeature(Feature, ABC):
    """A feature that needs only its own row, and whatever a survey found."""

    @property
    @abstractmethod
    def needs(self) -> Sequence[str]: ...

    @abstractmethod
    def compute(self, rows: Rows) -> pa.Array: ...


@dataclass(frozen=True)
class ExchangedFeature(Feature, ABC):
    """A feature that needs to hear from other splits."""

    @property
    @abstractmethod
    def exchange_name(self) -> str:
        """Features with the same one share their messages. Saved state is filed under it, so it may not change."""

    @abstractmethod
    def exchange_for(self, features: Sequence[Any]) -> "Exchange":
        """The exchange for this feature and the others of its `exchange_name`."""


def exchanges_for(features: Sequence[Feature]) -> list["Exchange"]:
    """In an order in which every helper is attached before the features that read it."""
    sharing: dict[Hashable, list[ExchangedFeature]] = {}
    helpers = [helper for feature in features for helper in feature.helpers]
    for feature in dict.fromkeys([*helpers, *features]):
        if isinstance(feature, ExchangedFeature):
            sharing.setdefault(feature.exchange_name, []).append(feature)
    return [together[0].exchange_for(together) for together in sharing.values()]


@dataclass(frozen=True)
class Merged:
    """What a bucket made of what it was sent."""

    answers: Parcel  # With a run for each sender.
    state: Parcel


class Exchange(ABC):
    """Features that share their messages, such as all those by one key.

    Every parcel that it sends or saves has a table of keys. Its other saved tables have either a row for each key, or
    an `owner` column, in order, that points into the keys.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """Names its parcels and its saved state."""

    @property
    @abstractmethod
    def needs(self) -> set[str]:
        """The columns that `summarise` and `attach` read."""

    @property
    @abstractmethod
    def tables(self) -> list[str]:
        """The tables that it saves beside the keys."""

    @property
    def label_totals(self) -> Sequence[LabelSums]:
        """The labels whose totals by cell it needs."""
        return ()

    @property
    def recalls_every_key(self) -> bool:
        """Whether a batch's values depend on saved keys other than its own."""
        return False

    @property
    def key_to_spread(self) -> Key | None:
        """The key, if a value of it that holds many of the rows is worth spreading over the buckets."""
        return None

    def with_hot_keys(self, hashes: Sequence[int]) -> "Exchange":
        return self

    @abstractmethod
    def summarise(self, rows: Rows, buckets: int) -> Parcel:
        """With a run for each bucket."""

    @abstractmethod
    def merge(self, sent: Parcel, saved: Sequence[Parcel], totals: Totals, *, answer: bool, save: bool) -> Merged:
        """Pools the splits' runs with saved parcels. Either half of the result may be unwanted, and left empty."""

    @abstractmethod
    def attach(self, rows: Rows, answers: Parcel) -> dict[str, pa.Array]:
        """The features' columns, from each bucket's answer."""
