"""Finds the columns of two tables that name the same things, such as `user_id` in one and `id` in `users`.

Shared values alone prove little, since any two serial numbers share most of theirs. So the names must agree too,
unless the values are too distinctive to meet by chance.
"""

import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.patterns import folded
from keyfold.io.types import common_type
from keyfold.plan.names import ID_WORDS, is_named_as_id, words
from keyfold.search.roles import FEWEST_CODES
from keyfold.search.tables.table import SampledTable
from keyfold.training.profile import Profile

LEAST_OVERLAP = 0.3  # The share of one column's values that the other must have.
NEARLY_ALL = 0.9


class Basis(IntEnum):
    """What speaks for a link, from the weakest up."""

    VALUES = 0  # Serial numbers that overlap, as they may by chance.
    BARE_ID = 1  # Both are called "id", as most tables' own row numbers are.
    RARE_VALUES = 2
    SIMILAR_NAME = 3
    SAME_NAME = 4


@dataclass(frozen=True)
class Link:
    column: str
    other: str  # The column of the other table.
    basis: Basis
    overlap: float
    as_text: bool = False  # Whether one holds integers and the other the same in text.

    @property
    def is_firm(self) -> bool:
        """Whether it is sure enough to join by, and needs no cast."""
        return self.basis >= Basis.RARE_VALUES and not self.as_text


def _subject(table: SampledTable, column: str) -> str:
    """What a column names, as one word: "owneruser" for `OwnerUserId`, and "user" for `id` in `users`."""
    parts = [word for word in words(column) if word not in ID_WORDS]
    if not parts and table.is_unique((column,)):
        parts = words(table.name)[-1:]
    return re.sub(r"(ie|y|e)$", "", re.sub(r"(?<!s)s$", "", "".join(parts)))


def links(
    table: SampledTable,
    other: SampledTable,
    columns: list[str],
    others: list[str],
    least_overlap: float = LEAST_OVERLAP,
) -> list[Link]:
    """Between these columns of each. The best founded come first, and then those with the most values."""
    mine, theirs = [*filter(table.holds_codes, columns)], [*filter(other.holds_codes, others)]
    found = [link for column in mine for candidate in theirs if (link := _link(table, column, other, candidate))]
    found = [link for link in found if link.overlap >= least_overlap]
    return sorted(found, key=lambda link: (-link.basis, -table.profile(link.column).distinct, -link.overlap))


def _link(table: SampledTable, column: str, other: SampledTable, candidate: str) -> Link | None:
    mine, theirs = table.profile(column), other.profile(candidate)
    types, basis = (mine.values.type, theirs.values.type), _basis_in_names(table, column, other, candidate)
    as_text = basis is not None and mine.is_text != theirs.is_text and any(map(pa.types.is_integer, types))
    if not (type_ := pa.string() if as_text else common_type(*types)):
        return None
    if basis is None and min(mine.distinct, theirs.distinct) < FEWEST_CODES:
        return None
    shared = pc.is_in(*(side.values.cast(type_, safe=False) for side in (mine, theirs))).true_count
    overlap = shared / min(mine.distinct, theirs.distinct)
    if basis in (None, Basis.BARE_ID) and not as_text and shared >= FEWEST_CODES and _are_distinctive(mine, theirs):
        basis = Basis.RARE_VALUES
    if basis is None:
        overlap = shared / max(mine.distinct, theirs.distinct) if overlap >= NEARLY_ALL else 0
    return Link(column, candidate, basis or Basis.VALUES, overlap, as_text) if overlap else None


def _basis_in_names(table: SampledTable, column: str, other: SampledTable, candidate: str) -> Basis | None:
    if folded(column) == folded(candidate):
        return Basis.BARE_ID if ID_WORDS.issuperset(words(column)) else Basis.SAME_NAME
    short, long = sorted([_subject(table, column), _subject(other, candidate)], key=len)
    is_key = is_named_as_id(column) or is_named_as_id(candidate) or other.is_unique((candidate,))
    is_key = is_key or table.profile(column).distinct >= FEWEST_CODES
    return Basis.SIMILAR_NAME if is_key and len(short) > 2 and long.endswith(short) else None


def _are_distinctive(mine: Profile, theirs: Profile) -> bool:
    """Text, or numbers that fill little of their range and are not just the small ones, as counts would be."""
    if mine.is_text:
        return True
    middles = [np.quantile(side.numbers, [0.1, 0.5]) for side in (mine, theirs)]
    return all(high - low > 4 * side.distinct for (low, high), side in zip(middles, (mine, theirs), strict=True))
