"""Has the engine count, for each word, the distinct names that hold it, and compares a split's names by those counts.

The counting is `nunique` of a name by word, on a row for each word of each distinct name. So the vocabulary is spread
over the buckets and saved like any key, and no machine holds all of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.grouping import Groups, code, invert
from keyfold.engine.kernels.kernel import Ids
from keyfold.engine.operators.base import Operator, OperatorFeature, Question, Use
from keyfold.engine.operators.by_key import ByKey
from keyfold.engine.shuffle.payload import Partitioned, Payload, as_arrow
from keyfold.engine.shuffle.routing import Route
from keyfold.features.by_key.nunique import Nunique
from keyfold.features.pair.lexicon import normalise
from keyfold.features.pair.measures import BRAND_MEASURES, MEASURES, Compared, Measure
from keyfold.features.pair.words import WordLists, among
from keyfold.io.arrays import present, raw, texts, to_arrow
from keyfold.io.sources import changed_in_mid_run

LONGEST_NAME = 10_000  # Characters. The cost of an edit distance grows as the square.
FEWEST_FREQUENT = 20  # In a small table any word is in a large share of the names.

_EVERY_NAME = " "  # A word that each name is given, so that its count is the number of names.
_NORMALISED = "normalised"
_NAMES_WITH = Nunique("names", ("word",), "name")
_COUNTING = ByKey([_NAMES_WITH])


class _Names(NamedTuple):
    """A split's distinct names."""

    full: pa.Array
    core: pa.Array
    words: WordLists
    by_word: Rows


@dataclass(frozen=True)
class Pairing:
    """An entry of the job file. Its words and phrases are spelled as names are."""

    columns: tuple[str, ...]
    stop_words: tuple[str, ...]
    protected: tuple[str, ...]
    frequent: float
    brands: tuple[str, ...]


@dataclass(frozen=True)
class Likeness(OperatorFeature):
    """Missing where either name is missing or blank."""

    pairing: Pairing
    measure_name: str

    @property
    def measure(self) -> Measure:
        return (MEASURES | BRAND_MEASURES)[self.measure_name]

    @property
    def type(self) -> pa.DataType:
        return pa.int32() if self.measure.is_count else pa.float32()

    @property
    def needs(self) -> Sequence[str]:
        return self.pairing.columns

    @property
    def source_needs(self) -> Sequence[str]:
        return self.pairing.columns

    @property
    def operator_identity(self) -> tuple[object, ...]:
        pairing = self.pairing
        return "pair", pairing.columns, pairing.stop_words, pairing.protected, pairing.frequent, pairing.brands

    def operator_for(self, features: Sequence[Any], stage: int) -> "PairOperator":
        return PairOperator(features, stage)


@dataclass(frozen=True)
class PairOperator(Operator):
    features: Sequence[Likeness]

    key = _NAMES_WITH.key
    aggregators = _COUNTING.aggregators
    can_spread = True

    @property
    def pairing(self) -> Pairing:
        return self.features[0].pairing

    def hot_keys(self, samples: Sequence[Rows], buckets: int) -> list[int]:
        return Groups.of(code(texts([_EVERY_NAME]))).hashes().tolist()

    def _distinct(self, rows: Rows) -> tuple[pa.Array, Ids]:
        """The distinct names of both columns, and two rows of places among them."""
        columns = [rows.columns[name] for name in self.pairing.columns]
        groups = Groups.of(code(*(c if pa.types.is_dictionary(c.type) else c.cast(pa.string()) for c in columns)))
        return pc.utf8_slice_codeunits(groups.keys[0].decode(), 0, LONGEST_NAME), groups.ids.reshape(2, rows.count)

    def _names(self, rows: Rows, answers: Payload | None = None) -> _Names:
        def normalised() -> _Names:
            if answers:
                full, core = (as_arrow(answers[_NORMALISED][form]) for form in ("full", "core"))
            else:
                full, core = normalise(self._distinct(rows)[0], self.pairing.stop_words, self.pairing.protected)
            return _Names(full, core, words := WordLists.of(core), _word_rows(core, words))

        return rows.once(self.name, normalised)

    def route(self, rows: Rows, buckets: int, answers: Payload | None = None) -> Route:
        return Route.of(self._names(rows, answers).by_word.groups(self.key), buckets, self.skew.hashes)

    def send(self, rows: Rows, use: Use, route: Route) -> Payload:
        full, core, _, by_word = self._names(rows)
        payload = _COUNTING.send(by_word, use, route)
        # The names ride to the buckets and back, an equal share each, so that `attach` need not normalise them again.
        bounds = np.arange(route.buckets + 1) * len(core) // route.buckets
        return (
            payload if use is Use.FEED else payload | {_NORMALISED: Partitioned({"full": full, "core": core}, bounds)}
        )

    def update(self, merger: Merger, totals: Totals) -> Payload:
        return _COUNTING.update(merger, totals)

    def lookup(self, question: Question) -> Payload:
        return _COUNTING.lookup(question) | {_NORMALISED: question.payload[_NORMALISED]}

    def attach(self, rows: Rows, use: Use, in_folds: bool, answers: Payload, route: Route) -> dict[str, pa.Array]:
        (given, sides), (full, core, words, by_word) = self._distinct(rows), self._names(rows, answers)
        if len(core) != len(given):
            raise changed_in_mid_run("An input file")
        counts = raw(_COUNTING.attach(by_word, use, in_folds, answers, route)[_NAMES_WITH.name])
        names_with, all_names = np.ones(len(words.words.vocabulary)), counts.max(initial=1)
        names_with[words.words.codes] = np.maximum(counts[: len(words.owners)], 1)
        protected = among(words.words.vocabulary.values, self.pairing.protected)
        frequent = (names_with > self.pairing.frequent * all_names) & (names_with >= FEWEST_FREQUENT)
        key_words = words.without((frequent & ~protected)[words.words.codes])

        known = np.logical_and(*present(core)[sides])
        first, second = sides[:, known]
        # Each pair is put in the order of its names, so that no measure can tell which column a name came from.
        ranks = invert(raw(pc.sort_indices(given)))
        sides = np.where(ranks[first] < ranks[second], [first, second], [second, first])
        rarity = np.log1p(all_names / names_with)
        pairs = Compared(sides, given, full, words, key_words, rarity, self.pairing.brands)

        def column(measure: Measure) -> pa.Array:
            values = np.zeros(rows.count, np.int32 if measure.is_count else np.float32)
            values[known] = measure.of(pairs)
            return to_arrow(values, known)

        return {feature.name: column(feature.measure) for feature in self.features}


def _word_rows(names: pa.Array, words: WordLists) -> Rows:
    """A row for each word of each name, then one for each name. A name goes as its hash, which is far shorter."""
    hashes, named = hashing.hash_values(names).view(np.int64), np.flatnonzero(present(names)).astype(np.int32)
    vocabulary = pa.concat_arrays([words.words.vocabulary.values, texts([_EVERY_NAME])])
    codes = np.append(words.words.codes, np.full(len(named), len(vocabulary) - 1, np.int32))
    columns = {
        "word": pa.DictionaryArray.from_arrays(to_arrow(codes), vocabulary, safe=False),
        "name": pa.DictionaryArray.from_arrays(to_arrow(np.append(words.owners, named)), to_arrow(hashes), safe=False),
    }
    return Rows(len(codes), columns)
