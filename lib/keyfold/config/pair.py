"""The feature family that compares two names."""

from typing import Annotated

from pydantic import AfterValidator, Field

from keyfold.config.section import Entry, Name, Names, OneOrMany

MAX_PHRASES = 5000

Phrases = Annotated[list[Annotated[str, Field(min_length=1, max_length=100)]], Field(max_length=MAX_PHRASES), OneOrMany]


def _two_columns(names: list[str]) -> list[str]:
    if len(names) != 2 or names[0] == names[1]:
        raise ValueError("this should be two different columns, such as [name_1, name_2]")
    return names


class PairSpec(Entry):
    pair: Annotated[Names, AfterValidator(_two_columns)]
    name: Name | None = None
    stop_words: Phrases = []
    protected: Phrases = []
    frequent: float = Field(0.005, gt=0, le=1)
    brands: Phrases = []
