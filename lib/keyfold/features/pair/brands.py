"""Which of a list of brands each name holds, exactly or nearly."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from keyfold.engine.kernels.arrays import gather_ranges
from keyfold.engine.kernels.grouping import Coded, Groups, Vocabulary
from keyfold.engine.kernels.kernel import Counts, Flags
from keyfold.features.pair.words import WordLists
from keyfold.io.arrays import text, texts

LETTERS_PER_EDIT = 5  # A near hit may have one edit for each five characters of the brand.
_CELLS = 1 << 22  # Of the table of distances that is held at once.


def find_brands(names: WordLists, brands: Sequence[str]) -> tuple[WordLists, WordLists]:
    """Each name's list of the brands that a run of its words equals, and of those that one is near or equal to."""
    hits = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))]
    lengths = np.array([len(brand.split()) for brand in brands])
    for length in np.unique(lengths):
        starts = np.flatnonzero(names.owners[length - 1 :] == names.owners[: max(len(names.owners) - length + 1, 0)])
        runs = Groups.of(*(names.words[(starts + step).astype(np.int32)] for step in range(length)))
        phrases = pc.binary_join_element_wise(*(word.decode() for word in runs.keys), text(" ")).to_pylist()
        numbers = np.flatnonzero(lengths == length)
        owners_by_run, sizes = names.owners[starts[np.argsort(runs.ids)]], np.bincount(runs.ids)
        firsts = np.cumsum(sizes) - sizes
        for run, brand, exact in _near(phrases, [brands[number] for number in numbers.tolist()]):
            holders = gather_ranges(owners_by_run, firsts[run], sizes[run])
            hits.append((holders, numbers[brand].repeat(sizes[run]), exact.repeat(sizes[run])))
    owners, numbers, exact = map(np.concatenate, zip(*hits, strict=True))
    order, vocabulary = np.argsort(owners), Vocabulary(texts(brands))

    def lists(chosen: Counts) -> WordLists:
        found = Coded(numbers[chosen].astype(np.int32), vocabulary)
        return WordLists(found, owners[chosen].astype(np.int32), names.count)

    return lists(order[exact[order]]), lists(order)


def _near(phrases: list[str], brands: list[str]) -> Iterator[tuple[Counts, Counts, Flags]]:
    """The places of each phrase and brand that are near each other, and whether they are equal."""
    allowed, step = np.array([len(brand) // LETTERS_PER_EDIT for brand in brands]), _CELLS // len(brands)
    for start in range(0, len(phrases), step):
        some = phrases[start : start + step]
        edits = cdist(brands, some, scorer=Levenshtein.distance, score_cutoff=int(allowed.max()), dtype=np.uint8)
        brand, phrase = np.nonzero(edits <= allowed[:, None])
        yield phrase + start, brand, edits[brand, phrase] == 0
