"""Numbers distinct values and distinct combinations of them, exactly."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba.extending import register_jitable
from pyarrow import types as kinds

from keyfold.engine.kernels.arrays import floats, gather, integers, take
from keyfold.engine.kernels.factorize import number_values
from keyfold.engine.kernels.hashing import combine, hash_values
from keyfold.engine.kernels.kernel import Hashes, Ids, kernel
from keyfold.io.arrays import Array, present, raw, to_arrow
from keyfold.io.types import common_type, conform, decoded, plain


@dataclass(frozen=True)
class Vocabulary:
    """Distinct values. Missing is one of them, as a null, where it may occur."""

    values: pa.Array

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def words(self) -> Hashes:
        return hash_values(self.values)

    @cached_property
    def order(self) -> Ids:
        """The codes in order of value, missing last."""
        if not (kinds.is_integer(self.values.type) or kinds.is_floating(self.values.type)):
            return raw(pc.sort_indices(self.values)).astype(np.int32)
        known = present(self.values)  # NumPy sorts numbers several times faster than Arrow.
        order = np.argsort(raw(self.values) if self.missing < 0 else np.where(known, raw(self.values), 0))
        return np.append(order[known[order]], np.flatnonzero(~known)).astype(np.int32)

    @cached_property
    def ranks(self) -> Ids:
        return invert(self.order)

    @cached_property
    def missing(self) -> int:
        """The code of the missing value, or -1."""
        return int(np.argmin(present(self.values))) if self.values.null_count else -1


@dataclass(frozen=True)
class Coded:
    """A column as places in a vocabulary. Two rows are equal exactly when their codes are."""

    codes: Ids
    vocabulary: Vocabulary
    has_every_code: bool = False  # True only where it is known that each value of the vocabulary is in some row.

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Ids) -> "Coded":
        return Coded(self.codes[rows] if isinstance(rows, slice) else gather(self.codes, rows), self.vocabulary)

    def pick(self, rows: Array) -> "Coded":
        """These rows, and the missing value for a row of -1."""
        vocabulary = self.vocabulary
        if vocabulary.missing < 0:
            vocabulary = Vocabulary(pa.concat_arrays([vocabulary.values, pa.nulls(1, vocabulary.values.type)]))
        return Coded(np.append(self.codes, np.int32(vocabulary.missing))[rows], vocabulary)

    def for_answer(self, type_: pa.DataType) -> "Coded":
        """In a feature's type. Every bucket must answer in the same, though some hold only older, narrower values."""
        return Coded(self.codes, Vocabulary(self.vocabulary.values.cast(type_)))

    def ranks(self) -> Ids:
        """Each row's place in the sorted vocabulary, where missing comes last."""
        return gather(self.vocabulary.ranks, self.codes)

    def decode(self) -> pa.Array:
        return take(self.vocabulary.values, self.codes)

    def as_dictionary(self) -> pa.Array:
        return pa.DictionaryArray.from_arrays(to_arrow(self.codes), self.vocabulary.values, safe=False)


def in_one_type(chunks: Sequence[pa.Array]) -> Sequence[pa.Array]:
    """Two tables may hold a key in different types, and a later batch may have widened a saved one."""
    types = {chunk.type.value_type if kinds.is_dictionary(chunk.type) else chunk.type for chunk in chunks}
    if len(types) == 1:
        return chunks
    type_ = functools.reduce(common_type, map(plain, types))
    return [conform(decoded(chunk), type_, (), "a key or a column in two tables") for chunk in chunks]


def code(*chunks: pa.Array) -> Coded:
    """Codes the chunks of one column, each plain or a dictionary, end to end."""
    chunks = tuple(in_one_type(chunks))
    if not any(kinds.is_dictionary(chunk.type) for chunk in chunks):
        return _code_plain(chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks))
    # Only the dictionaries' values are looked up. Each is followed by a null, for its null indices.
    values = [
        pa.concat_arrays([chunk.dictionary, pa.nulls(1, chunk.type.value_type)])
        if kinds.is_dictionary(chunk.type)
        else chunk
        for chunk in chunks
    ]
    coded = _code_plain(pa.concat_arrays(values))
    codes = np.split(coded.codes, np.cumsum([len(part) for part in values[:-1]], dtype=int))
    for number, chunk in enumerate(chunks):
        if kinds.is_dictionary(chunk.type):
            codes[number] = gather(codes[number], integers(chunk.indices, missing=len(chunk.dictionary)))
    return Coded(codes[0] if len(codes) == 1 else np.concatenate(codes), coded.vocabulary)


def _code_plain(column: pa.Array) -> Coded:
    if kinds.is_null(column.type):
        return Coded(np.zeros(len(column), np.int32), Vocabulary(pa.nulls(1)))
    if kinds.is_floating(column.type):
        values = floats(column) + 0.0  # This turns -0.0 into 0.0.
        column = to_arrow(values, values == values).cast(column.type)
    if (numbered := number_values(column)) is None:
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        return Coded(integers(encoded.indices, missing=0), Vocabulary(encoded.dictionary))
    codes, first_rows = numbered
    return Coded(codes, Vocabulary(column if len(first_rows) == len(column) else take(column, first_rows)), True)


@dataclass(frozen=True)
class Pairs:
    """The distinct (key_id, value) pairs among some rows, in order of key_id."""

    ids: Ids  # For each row its pair, or -1 if it was skipped.
    key_ids: Ids
    values: Coded


def pair_up(key_ids: Ids, key_count: int, values: Coded, skip_missing: bool = False) -> Pairs:
    size, skip = len(values.vocabulary), values.vocabulary.missing if skip_missing else -1
    method = _pair_by_table if key_count * size <= 3 * len(key_ids) else _pair_by_sorting
    ids, pair_key_ids, pair_codes = method(key_ids, key_count, values.codes, size, skip)
    return Pairs(ids, pair_key_ids, Coded(pair_codes, values.vocabulary))


@kernel
def _pair_by_table(key_ids: Ids, key_count: int, codes: Ids, size: int, skip: int) -> tuple[Ids, Ids, Ids]:
    table = np.full(key_count * size, -1, np.int32)
    for i in range(len(key_ids)):
        table[np.uint32(key_ids[i] * size + codes[i])] = 0
    pair_key_ids, pair_codes = np.empty(len(table), np.int32), np.empty(len(table), np.int32)
    count = 0
    for key_id in range(key_count):
        for value in range(size):
            occurs = table[key_id * size + value] == 0 and value != skip
            table[key_id * size + value] = count if occurs else -1
            pair_key_ids[count], pair_codes[count] = key_id, value
            count += occurs
    ids = np.empty(len(key_ids), np.int32)
    for i in range(len(key_ids)):
        ids[i] = table[np.uint32(key_ids[i] * size + codes[i])]
    return ids, pair_key_ids[:count], pair_codes[:count]


@kernel
def _pair_by_sorting(key_ids: Ids, key_count: int, codes: Ids, size: int, skip: int) -> tuple[Ids, Ids, Ids]:
    """Walks the rows in order of key_id. A value's last key_id tells whether this one has had it already."""
    starts = _run_starts(key_ids, key_count)
    in_order, ids = np.empty(len(codes), np.int64), np.empty(len(codes), np.int32)
    for row, key_id in enumerate(key_ids):
        ids[row] = place = starts[np.uint32(key_id + 1)]
        in_order[np.uint32(place)] = np.int64(key_id) << 32 | codes[row]
        starts[np.uint32(key_id + 1)] += 1
    last_key_id, last_pair = np.full(size, -1, np.int32), np.full(size, -1, np.int32)
    pairs, pair_key_ids, pair_codes, count = np.empty_like(ids), np.empty_like(ids), np.empty_like(ids), 0
    for place, both in enumerate(in_order):
        key_id, value = both >> 32, np.uint32(both)
        is_new = int((last_key_id[value] != key_id) & (value != skip))
        pair_key_ids[np.uint32(count)], pair_codes[np.uint32(count)], last_key_id[value] = key_id, value, key_id
        pairs[place] = last_pair[value] = max(last_pair[value], count | (is_new - 1))  # `count` or -1, with no branch.
        count += is_new
    for row in range(len(ids)):
        ids[row] = pairs[np.uint32(ids[row])]
    return ids, pair_key_ids[:count], pair_codes[:count]


@register_jitable
def _run_starts(ids: Ids, count: int) -> Ids:
    """At `id + 1`, where each id's run starts. Once each has been moved on past its run, they are the runs' bounds."""
    starts = np.zeros(count + 2, np.int32)
    for id_ in ids:
        starts[np.uint32(id_ + 2)] += 1
    for id_ in range(count):
        starts[id_ + 2] += starts[id_ + 1]
    return starts


@kernel
def sort_by(ids: Ids, count: int) -> tuple[Ids, Ids, Ids]:
    """The rows in stable order of id, each row's place in that order, and the `count + 1` bounds of the ids' runs."""
    starts, order, places = _run_starts(ids, count), np.empty(len(ids), np.int32), np.empty(len(ids), np.int32)
    for row, id_ in enumerate(ids):
        places[row] = place = starts[np.uint32(id_ + 1)]
        order[np.uint32(place)] = row
        starts[np.uint32(id_ + 1)] += 1
    return order, places, starts[:-1]


@kernel
def invert(order: Array) -> Ids:
    """Where each number stands in `order`."""
    places = np.empty(len(order), np.int32)
    for place in range(len(order)):
        places[np.uint32(order[place])] = place
    return places


@dataclass(frozen=True)
class Groups:
    """Rows numbered by key."""

    ids: Ids  # For each row its group.
    count: int
    keys: Sequence[Coded]  # For each key column, its value in each group.

    @classmethod
    def of(cls, first: Coded, *others: Coded) -> "Groups":
        if first.has_every_code:
            count = len(first.vocabulary)
            groups = cls(first.codes, count, [Coded(np.arange(count, dtype=np.int32), first.vocabulary)])
        else:
            groups = cls(np.zeros(len(first), np.int32), 1, []).refine(first)
        for column in others:
            groups = groups.refine(column)
        return groups

    def refine(self, column: Coded) -> "Groups":
        """The groups of this key with one more column."""
        pairs = pair_up(self.ids, self.count, column)
        return Groups(pairs.ids, len(pairs.key_ids), [*(key[pairs.key_ids] for key in self.keys), pairs.values])

    def hashes(self) -> Hashes:
        hashes = np.zeros(self.count, np.uint64)
        for key in self.keys:
            hashes = combine(hashes, gather(key.vocabulary.words, key.codes))
        return hashes


def places_in(vocabulary: pa.Table, columns: Sequence[pa.Array]) -> Ids:
    """Where each row of `columns` stands in the vocabulary, or -1."""
    groups = Groups.of(
        *(code(column, *known.chunks) for column, known in zip(columns, vocabulary.columns, strict=True))
    )
    places = np.full(groups.count, -1, np.int32)
    places[groups.ids[len(columns[0]) :]] = np.arange(len(vocabulary))
    return gather(places, groups.ids[: len(columns[0])])
