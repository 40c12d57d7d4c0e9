"""Free text as a model input: a ridge regression on its hashed words gives each text a score.

The score rests on labels, as a target encoding does. So it is made anew for each validation split, and a fitted row
gets its score from a regression that did not see it.
"""

import re
import warnings
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from keyfold.engine.kernels.grouping import code
from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.io.arrays import Array, to_arrow
from keyfold.training.profile import Profile, largest

LONGEST_TEXT = 2000  # Characters. The rest of a longer text is not read.
MOST_FITTED_ROWS = 200_000
MOST_WEIGHTS = 200_000  # Terms times classes. The commonest terms are kept.
PARTS = 5
PENALTIES = 0.3, 1.0, 3.0, 10.0
_ROWS_FOR_PENALTY = 30_000

RARE = 30  # A value that occurs less often than this is of little use as a category.
_MOST_COMMON = 1000  # Values beyond this many get no code as categories, so they count as rare too.
_FEWEST_TEXTS = 30
_LOOKED_AT = 500

# Chinese, Japanese and Thai are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+|\d+")
_HAS_WORDS = re.compile(rf"[^\W\d_]{{2}}.*\s.*\w|\w.*\s.*[^\W\d_]{{2}}|[{_UNSPACED}]{{4}}", re.DOTALL)


def is_free_text(profile: Profile) -> bool:
    """Whether a fifth of a text column's values or more are rare, and most of those have several words."""
    rows = profile.rows
    fewest = max(RARE, np.sort(rows)[-_MOST_COMMON] + 1) if len(rows) > _MOST_COMMON else RARE
    rare = np.flatnonzero(rows < fewest)
    if len(rare) < _FEWEST_TEXTS or rows[rare].sum() < rows.sum() / 5:
        return False
    texts = profile.values.take(to_arrow(rare[:: len(rare) // _LOOKED_AT + 1])).to_pylist()
    return bool(np.mean([bool(_HAS_WORDS.search(text[:100])) for text in texts]) >= 0.5)


def _terms(text: str | None) -> list[str]:
    """Words, pairs of neighbouring words, and the whole text, which stands for it as a category.

    Words count twice, since pairs are rarer and their weights noisier.
    """
    text = (text or "")[:LONGEST_TEXT].casefold()
    words = _WORD.findall(text)
    return [*{*words}] * 2 + [*{*map(" ".join, pairwise(words))}, f"={text}"]


@cache
def _vectorizer() -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(analyzer=_terms, n_features=2**22, alternate_sign=False, dtype=np.float32)


def hashed(column: pa.Array) -> Any:
    """A sparse matrix with a row of length 1 for each text. Each distinct text is read once."""
    coded = code(column)
    return _vectorizer().transform([*coded.vocabulary.values.cast(pa.string()).to_pylist(), None])[coded.codes]


class WordWeights(BaseModel):
    hashes: list[int]  # In order.
    weights: list[float]

    @cached_property
    def _arrays(self) -> tuple[Array, Floats]:
        return np.array([*self.hashes, -1]), np.array([*self.weights, 0.0])

    def scores(self, terms: Any) -> Floats:
        """Of the rows of `hashed`."""
        hashes, weights = self._arrays
        places = np.searchsorted(hashes[:-1], terms.indices)
        products = terms.data * weights[places] * (hashes[places] == terms.indices)
        # Every text has a term, so no row is empty.
        return np.add.reduceat(products, terms.indptr[:-1]) if len(products) else np.empty(0)


class TextScores:
    """One text column's scores for any choice of rows to fit on. There is one score, or one for each of many classes.

    `parts` numbers the rows' folds, so that rows which validation keeps together stay together here.
    """

    def __init__(self, column: pa.Array, labels: Floats, weights: Floats | None, class_count: int, parts: Array):
        terms, self.width = hashed(column), class_count if class_count > 2 else 1
        rows_with = np.bincount(terms.indices)
        repeated = np.flatnonzero(rows_with > 1)
        self._hashes = np.sort(repeated[largest(rows_with[repeated], MOST_WEIGHTS // self.width)])
        self._terms, self._labels, self._weights = terms[:, self._hashes], labels, weights
        has_parts = len(np.unique(parts % PARTS)) > 2
        self._parts = (parts if has_parts else np.arange(len(labels))) % PARTS
        self._fits: dict[tuple[int, float], Array] = {}

    def columns(self, fitted: Ids) -> Array:
        """Every row's scores, by row and by class, made from no label but those of `fitted`."""
        penalty, parts = self._penalty(fitted), self._parts[fitted]
        scores = self._terms @ self._fit(fitted, penalty)
        for part in np.unique(parts):
            held = fitted[parts == part]
            scores[held] = self._terms[held] @ self._fit(fitted[parts != part], penalty)
        return scores

    def word_weights(self, fitted: Ids) -> Sequence[WordWeights]:
        """What gives new rows the scores that `columns` gives the rows outside `fitted`."""
        weights = self._fit(fitted, self._penalty(fitted))
        return [WordWeights(hashes=self._hashes.tolist(), weights=column.tolist()) for column in weights.T]

    def _penalty(self, fitted: Ids) -> float:
        """The one whose scores correlate best with the labels, in a part of the fitted rows that is held out."""
        rows = fitted[:: len(fitted) // _ROWS_FOR_PENALTY + 1]
        is_held = self._parts[rows] == self._parts[rows[-1]]
        labels, weights = self._targets(held := rows[is_held])
        labels = labels - np.average(labels, axis=0, weights=weights)

        def correlation(penalty: float) -> float:
            scores = self._terms[held] @ self._fit(rows[~is_held], penalty)
            scores = scores - np.average(scores, axis=0, weights=weights)
            return (weights @ (scores * labels)).sum() / (np.sqrt((weights @ scores**2).sum()) or 1)

        return max(PENALTIES, key=correlation)

    def _targets(self, rows: Ids) -> tuple[Array, Floats]:
        """A column of labels for each score, scaled to fit float32, and weights with a mean of 1."""
        labels = self._labels[rows, None]
        labels = np.equal(labels, np.arange(self.width)) if self.width > 1 else labels - labels.mean()
        weights = np.ones(len(rows)) if self._weights is None else self._weights[rows] / self._weights[rows].mean()
        return (labels / (labels.std() or 1)).astype(np.float32), weights

    def _fit(self, rows: Ids, penalty: float) -> Array:
        """Each term's weight for each class. Splits share many of their choices of rows, so fits are kept."""
        if (key := (hash(rows.tobytes()), penalty)) not in self._fits:
            self._fits[key] = self._regress(rows[:: len(rows) // MOST_FITTED_ROWS + 1], penalty)
        return self._fits[key]

    def _regress(self, rows: Ids, penalty: float) -> Array:
        from sklearn.linear_model import Ridge

        if len(rows) < 2 or not len(self._hashes):
            return np.zeros((len(self._hashes), self.width), np.float32)
        with warnings.catch_warnings(action="ignore"):  # Of slow convergence. A rough fit ranks as well.
            ridge = Ridge(penalty, solver="sparse_cg", tol=0.01, max_iter=40)
            ridge.fit(self._terms[rows], *self._targets(rows))
        # The intercept is left out: it runs against the labels of the part that was held out, and a tree would see it.
        return np.atleast_2d(ridge.coef_).T.astype(np.float32)
