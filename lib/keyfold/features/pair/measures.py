"""What is measured of two names. `docs/name-pairs.md` has each formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import JaroWinkler, Levenshtein, Prefix
from rapidfuzz.fuzz import token_set_ratio
from rapidfuzz.process import cpdist

from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.features.pair.brands import find_brands
from keyfold.features.pair.words import Overlap, WordLists
from keyfold.io.arrays import Array, raw


class Texts:
    """One form of the names, for comparing character by character."""

    def __init__(self, names: pa.Array, sides: Ids) -> None:
        self._first, self._second = np.array(names.to_pylist(), object)[sides].tolist()
        self._lengths = raw(pc.utf8_length(names))[sides]

    def score(self, scorer: Any, dtype: type = np.float32) -> Array:
        return cpdist(self._first, self._second, scorer=scorer, dtype=dtype) if self._first else np.empty(0, dtype)

    @cached_property
    def edits(self) -> Array:
        return self.score(Levenshtein.distance, np.int32)

    def similarity(self) -> Floats:
        return 1 - self.edits / self._lengths.max(axis=0)


@dataclass(frozen=True)
class Compared:
    """Pairs of names, with what several measures share. A name's forms are ever shorter: given, full, core, key."""

    sides: Ids  # Two rows of places among the names.
    given_names: pa.Array
    full_names: pa.Array
    core_words: WordLists
    key_words: WordLists
    rarity: Floats  # Of each word in the two lists' vocabulary.
    brand_names: Sequence[str]

    @cached_property
    def given(self) -> Texts:
        return Texts(self.given_names, self.sides)

    @cached_property
    def full(self) -> Texts:
        return Texts(self.full_names, self.sides)

    @cached_property
    def key(self) -> Texts:
        return Texts(self.key_words.joined(), self.sides)

    @cached_property
    def plain(self) -> Overlap:
        return self.key_words.overlap(self.sides)

    @cached_property
    def weighted(self) -> Overlap:
        return self.core_words.overlap(self.sides, self.rarity)

    @cached_property
    def brands(self) -> list[Overlap]:
        """Of exact hits, and of near ones."""
        return [hits.overlap(self.sides) for hits in find_brands(WordLists.of(self.full_names), self.brand_names)]

    def first_word_weight(self) -> Floats:
        first, second = self.key_words.words.codes[self.key_words.bounds[self.sides]]
        return np.where(first == second, self.rarity[first], 0)


@dataclass(frozen=True)
class Measure:
    of: Callable[[Compared], Array]
    is_count: bool = False


def _share(part: Floats, rest: Floats) -> Floats:
    return part / (part + rest)


MEASURES = {
    "raw_edits": Measure(lambda pairs: pairs.given.edits, is_count=True),
    "raw_similarity": Measure(lambda pairs: pairs.given.similarity()),
    "full_similarity": Measure(lambda pairs: pairs.full.similarity()),
    "edits": Measure(lambda pairs: pairs.key.edits, is_count=True),
    "similarity": Measure(lambda pairs: pairs.key.similarity()),
    "jaro_winkler": Measure(lambda pairs: pairs.key.score(JaroWinkler.similarity)),
    "token_set": Measure(lambda pairs: pairs.key.score(token_set_ratio) / 100),
    "common_prefix": Measure(lambda pairs: pairs.key.score(Prefix.similarity, np.int32), is_count=True),
    "shared_words": Measure(lambda pairs: pairs.plain.shared, is_count=True),
    "differing_words": Measure(lambda pairs: pairs.plain.differing, is_count=True),
    "word_overlap": Measure(lambda pairs: _share(pairs.plain.shared, pairs.plain.differing)),
    "shared_weight": Measure(lambda pairs: pairs.weighted.shared),
    "differing_weight": Measure(lambda pairs: pairs.weighted.differing),
    "weight_overlap": Measure(lambda pairs: _share(pairs.weighted.shared, pairs.weighted.differing)),
    "weight_contained": Measure(lambda pairs: _share(pairs.weighted.shared, pairs.weighted.unshared.min(axis=0))),
    "rarest_shared": Measure(lambda pairs: pairs.weighted.heaviest_shared),
    "rarest_differing": Measure(lambda pairs: pairs.weighted.heaviest_unshared.min(axis=0)),
    "first_word_weight": Measure(Compared.first_word_weight),
}
BRAND_MEASURES = {
    "shared_brands": Measure(lambda pairs: pairs.brands[0].shared, is_count=True),
    "differing_brands": Measure(lambda pairs: pairs.brands[0].differing, is_count=True),
    "shared_near_brands": Measure(lambda pairs: pairs.brands[1].shared, is_count=True),
    "differing_near_brands": Measure(lambda pairs: pairs.brands[1].differing, is_count=True),
}
