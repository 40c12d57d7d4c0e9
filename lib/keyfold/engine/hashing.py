"""Hashes of values. They choose buckets and folds, and never decide whether two keys are equal.

Saved state and published folds depend on every constant here, so none may change.
"""

import numpy as np
import pyarrow as pa
from numba.extending import register_jitable
from pyarrow import types as kinds

from keyfold.engine.arrays import Array, floats, present, raw, text_bytes
from keyfold.engine.kernel import Hashes, Ids, kernel
from keyfold.io.types import decoded

_MISSING = np.uint64(0x6D697373696E6721)


def hash_values(column: pa.Array) -> Hashes:
    """One word per value, to be passed through `combine`. `1` and `1.0` get the same."""
    column = decoded(column)
    known = present(column)
    if kinds.is_floating(column.type) or kinds.is_boolean(column.type) or kinds.is_null(column.type):
        values = floats(column)
        known = ~np.isnan(values)
        is_whole = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
        words = np.where(is_whole, np.where(is_whole, values, 0).astype(np.int64), values.view(np.int64))
    elif kinds.is_integer(column.type) or kinds.is_temporal(column.type):
        words = raw(column).astype(np.int64)
    else:
        words = _fnv1a(*text_bytes(column.cast(pa.string()) if kinds.is_decimal(column.type) else column))
    return np.where(known, words.view(np.uint64), _MISSING)


@kernel
def _fnv1a(content: Array, bounds: Ids) -> Hashes:
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for i in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for byte in content[bounds[i] : bounds[i + 1]]:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[i] = state
    return hashes


@register_jitable
def _scramble(word: np.uint64) -> np.uint64:
    """The SplitMix64 step: every bit of the word moves every bit of the result."""
    word += np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def combine(hashes: Hashes, words: Hashes) -> Hashes:
    """Hashes extended by one more word each. The order of words counts."""
    result = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        result[i] = _scramble(_scramble(hashes[i]) ^ words[i])
    return result


def seeded(seed: int, words: Hashes) -> Hashes:
    return combine(np.full(len(words), seed, np.uint64), words)


@kernel
def deal(hashes: Hashes, count: int) -> Ids:
    """A number below `count` for each hash, evenly."""
    result = np.empty(len(hashes), np.int32)
    for i in range(len(hashes)):
        result[i] = ((hashes[i] >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)
    return result
