"""What a search proposes, before it is put into words."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from keyfold.engine.input.rows import Key
from keyfold.search.roles import ColumnRole

# Little, since trees are given each key's count as well, and so can tell for themselves how far to trust a mean.
SMOOTHING = 1


@dataclass(frozen=True)
class Entry:
    """The least that an entry of `features` can ask for: one family, by one key."""

    family: str
    key: Key  # For `pair`, its two columns.
    column: str | None = None  # For `formula`, the name of the result.
    statistic: str | None = None
    window: str | None = None
    half_life: str | None = None
    table: str | None = None
    sql: str | None = None
    needs: tuple["Entry", ...] = ()  # The features that it is made from, or keyed by.

    @property
    def is_out_of_fold(self) -> bool:
        return self.family == "target" and not self.window

    def settings(self, key: str) -> dict[str, Any]:
        """The entry in a job file that asks for this, where its key has the name `key`."""
        if self.family == "formula":
            return {"formula": {self.column: self.sql}}
        if self.family == "pair":
            return {"pair": list(self.key)}
        lists = ({self.family: self.column, "by": key} if self.column else {self.family: key}) | {
            "from": self.table,
            "of" if self.family == "since" else "stats": self.statistic,
            "window": self.window,
            "half_life": self.half_life,
        }
        settings: dict[str, Any] = {name: [value] for name, value in lists.items() if value}
        return settings | ({"smoothing": SMOOTHING} if self.family == "target" else {})


def with_needs(entries: Iterable[Entry]) -> list[Entry]:
    """The entries, each after those that it needs."""
    return list(dict.fromkeys(needed for entry in entries for needed in (*with_needs(entry.needs), entry)))


@dataclass(frozen=True)
class Derived:
    sql: str
    why: str


@dataclass(frozen=True)
class FoundKey:
    columns: Key
    values: int
    gain: float  # The share of the raw columns' loss that it explained, beyond the keys before it.


@dataclass(frozen=True)
class HeldOutScores:
    """Scores on the held-out rows."""

    metric: str
    rows: int
    how_held: str
    constant: float
    raw: float  # Of the default model, without features.
    proposed: float


@dataclass
class Proposal:
    """Each step of the search adds to it."""

    roles: dict[str, ColumnRole] = field(default_factory=dict)
    # Settings by section and name, each with why it is there. They never replace one that the user gave.
    settings: dict[tuple[str, str], tuple[Any, str]] = field(default_factory=dict)
    derived: dict[str, Derived] = field(default_factory=dict)
    joins: list[dict[str, Any]] = field(default_factory=list)  # For `data.join`, after the user's.
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)  # All of the job's `tables`.
    table_uses: dict[str, str] = field(default_factory=dict)  # What became of each table that the user gave.
    key_names: dict[Key, str] = field(default_factory=dict)  # Of the other tables' keys, which formulas rely on.
    keys: list[FoundKey] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)  # Each after those that it needs.
    dropped: dict[str, str] = field(default_factory=dict)  # The columns to keep from the model, and why.
    giveaways: list[str] = field(default_factory=list)  # Sentences.
    verdict: HeldOutScores | None = None
    labels_seen: str = ""  # By the held-out rows.
    assumption: str = ""  # What the verdict's score takes for granted, as a sentence.
    notes: list[str] = field(default_factory=list)
