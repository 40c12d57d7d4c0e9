"""What the engine asks of a feature, and of the exchanges that compute features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from keyfold.engine.messages import Parcel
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


@dataclass(frozen=True)
class Merged:
    """What a bucket made of the parcels that it got."""

    answers: Sequence[Parcel]  # One for each sender.
    state: Parcel


class Exchange(ABC):
    """Features that share their messages, such as all those by one key.

    Every parcel that it sends or saves has a table of keys. Its other tables have either a row for each key, or an
    `owner` column that points into the keys.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """Names its parcels and its saved state."""

    @property
    @abstractmethod
    def needs(self) -> set[str]:
        """The columns that `summarise` reads."""

    @property
    @abstractmethod
    def tables(self) -> list[str]:
        """The tables that it saves beside the keys."""

    @property
    def key_to_spread(self) -> Key | None:
        """The key, if a value of it that holds many of the rows is worth spreading over the buckets."""
        return None

    def with_hot_keys(self, hashes: Sequence[int]) -> "Exchange":
        return self

    @abstractmethod
    def summarise(self, rows: Rows, buckets: int) -> Sequence[Parcel]:
        """A parcel for each bucket."""

    @abstractmethod
    def merge(
        self, parcels: Sequence[Parcel], saved: Sequence[Parcel], totals: Totals, *, answer: bool, save: bool
    ) -> Merged:
        """Pools the splits' parcels with saved ones. Either half of the result may be unwanted, and left empty."""

    @abstractmethod
    def attach(self, rows: Rows, answers: Sequence[Parcel]) -> dict[str, pa.Array]:
        """The features' columns, from each bucket's answer."""
