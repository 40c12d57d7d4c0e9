"""Parcels as messages of bytes.

Messages number senders times addressees, so no Python runs for each column of each: a sender cuts a column for all its
addressees in one call, and a receiver joins it from all its senders in another.

A message is three int64 lengths, then the sender's header, its layout (the columns' names and types), a directory
with an entry (number, dtype, bytes) for each piece, and the pieces. A column has up to one piece of each `_Slot`.
"""

import functools
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from pyarrow import types as kinds

from keyfold.engine.arrays import Array, gather_ranges, integers, narrowed, present, raw, to_arrow
from keyfold.engine.grouping import Coded
from keyfold.engine.kernel import Counts
from keyfold.engine.parcels import Column, Parcel, Part
from keyfold.io.arrays import text_bytes
from keyfold.io.types import decoded

_DTYPES = [np.dtype(name) for name in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8", "?")]
_RUN_LENGTHS = ""  # The column that gives each table's.


class _Slot(IntEnum):
    VALUES = 0  # Numbers, or the lengths of texts.
    BYTES = 1  # Of texts, or of any other type in Arrow's own format.
    KNOWN = 2  # Only if some value is missing.
    CODES = 3  # Each row's place among the values, which are then a vocabulary.


class _Path(NamedTuple):
    exchange: str
    table: str
    column: str
    is_arrow: bool


class _Piece(NamedTuple):
    """An array, and each addressee's range of it."""

    values: Array
    starts: Counts
    stops: Counts


def pack(parcels: Iterable[tuple[str, Parcel]], addressees: int, header: bytes = b"") -> list[pa.Buffer]:
    """A message for each addressee. Each parcel is let go before the next is made."""
    fields: list[pa.Field] = []
    pieces: dict[int, _Piece] = {}
    for exchange, parcel in parcels:
        for table, part in parcel.items():
            for name, column in {_RUN_LENGTHS: part.lengths, **part.columns}.items():
                bounds = np.arange(addressees + 1) if name == _RUN_LENGTHS else part.bounds.astype(np.int64)
                for slot, piece in _pieces(column, bounds[:-1], bounds[1:]).items():
                    pieces[len(fields) * len(_Slot) + slot] = piece._replace(values=narrowed(piece.values))
                path = _Path(exchange, table, name, not isinstance(column, np.ndarray))
                fields.append(pa.field(json.dumps(path), _value_type(column)))

    directory = np.empty((addressees, len(pieces), 3), np.int64)
    for place, (number, (values, starts, stops)) in enumerate(pieces.items()):
        directory[:, place, :2] = number, _DTYPES.index(values.dtype)
        directory[:, place, 2] = (stops - starts) * values.itemsize
    layout, each = zlib.compress(pa.schema(fields).serialize(), 1), np.arange(addressees)
    head = np.frombuffer(np.array([len(header), len(layout), len(pieces)], np.int64).tobytes() + header + layout, "u1")
    front = [
        _Piece(head, each * 0, each * 0 + len(head)),
        _Piece(directory.ravel(), each * 3 * len(pieces), (each + 1) * 3 * len(pieces)),
    ]
    return _interleave([*front, *pieces.values()])


def _value_type(column: Column) -> pa.DataType:
    if isinstance(column, np.ndarray):
        return pa.from_numpy_dtype(column.dtype)
    type_ = column.vocabulary.values.type if isinstance(column, Coded) else column.type
    return type_.value_type if kinds.is_dictionary(type_) else type_


def _is_text(type_: pa.DataType) -> bool:
    return kinds.is_string(type_) or kinds.is_binary(type_)


def _is_fixed(type_: pa.DataType) -> bool:
    return kinds.is_integer(type_) or kinds.is_floating(type_) or kinds.is_temporal(type_)


def _pieces(column: Column, starts: Counts, stops: Counts) -> dict[_Slot, _Piece]:
    if isinstance(column, np.ndarray):
        return {_Slot.VALUES: _Piece(column, starts, stops)}
    column = column.as_dictionary() if isinstance(column, Coded) else column
    if kinds.is_dictionary(column.type):
        vocabulary = column.dictionary
        if len(vocabulary) * len(starts) * 2 < len(column):  # Every addressee gets all of it.
            codes = _Piece(integers(column.indices, missing=len(vocabulary)), starts, stops)
            vocabulary = pa.concat_arrays([vocabulary, pa.nulls(1, vocabulary.type)])
            return _pieces(vocabulary, starts * 0, starts * 0 + len(vocabulary)) | {_Slot.CODES: codes}
        column = decoded(column)
    known = {_Slot.KNOWN: _Piece(present(column), starts, stops)} if column.null_count else {}
    if _is_fixed(column.type):
        return known | {_Slot.VALUES: _Piece(raw(column), starts, stops)}
    if _is_text(column.type):
        content, bounds = text_bytes(column)
        text = _Piece(content, bounds[starts].astype(np.int64), bounds[stops].astype(np.int64))
        return known | {_Slot.VALUES: _Piece(np.diff(bounds), starts, stops), _Slot.BYTES: text}
    runs = [pa.record_batch([column[a:b]], [""]).serialize() for a, b in zip(starts, stops, strict=True)]
    ends = np.cumsum([0, *map(len, runs)])
    return {
        _Slot.VALUES: _Piece(np.zeros(len(column), np.uint8), starts, stops),
        _Slot.BYTES: _Piece(np.frombuffer(b"".join(runs), np.uint8), ends[:-1], ends[1:]),
    }


def _interleave(pieces: Sequence[_Piece]) -> list[pa.Buffer]:
    """From bytes in order of piece to bytes in order of addressee."""
    content = [np.ascontiguousarray(piece.values).view(np.uint8) for piece in pieces]
    widths = np.array([piece.values.itemsize for piece in pieces])
    starts = np.array([piece.starts for piece in pieces]).T * widths + np.cumsum([0, *map(len, content[:-1])])
    sizes = np.array([piece.stops - piece.starts for piece in pieces]).T * widths
    messages = pa.py_buffer(gather_ranges(np.concatenate(content), starts.ravel(), sizes.ravel()))
    return [messages[start:stop] for start, stop in pairwise(np.cumsum([0, *sizes.sum(axis=1)]).tolist())]


class Inbox:
    """The messages to one addressee. A column is unpacked when it is asked for, and not kept."""

    def __init__(self, messages: Sequence[pa.Buffer]) -> None:
        self._content = np.concatenate([np.frombuffer(message, np.uint8) for message in messages])
        self.headers: list[bytes] = []
        self._types: dict[_Path, pa.DataType] = {}
        numbers: dict[_Path, int] = {}

        @functools.cache
        def first_slots(layout: bytes) -> Counts:
            """Senders may number their columns differently."""
            schema = pa.ipc.read_schema(pa.py_buffer(zlib.decompress(layout)))
            paths = [_Path(*json.loads(name)) for name in schema.names]
            for path, type_ in zip(paths, schema.types, strict=True):
                if kinds.is_null(self._types.get(path, pa.null())):
                    self._types[path] = type_
            return np.array([numbers.setdefault(path, len(numbers)) for path in paths], np.int64) * len(_Slot)

        found, start = [], 0
        for message in messages:
            lengths = np.frombuffer(message, np.int64, 3).tolist()
            layout_at, directory_at = 24 + lengths[0], 24 + lengths[0] + lengths[1]
            self.headers.append(message[24:layout_at].to_pybytes())
            number, dtype, size = np.frombuffer(message, np.int64, 3 * lengths[2], directory_at).reshape(-1, 3).T
            column, slot = np.divmod(number, len(_Slot))
            places = start + directory_at + 24 * lengths[2] + np.cumsum(size) - size
            found.append(
                (first_slots(message[layout_at:directory_at].to_pybytes())[column] + slot, dtype, places, size)
            )
            start += len(message)
        self._numbers = numbers
        # By piece and sender. Where a sender has no such piece, the dtype is -1.
        self._dtypes = np.full((len(numbers) * len(_Slot), len(messages)), -1)
        self._places, self._sizes = np.zeros_like(self._dtypes), np.zeros_like(self._dtypes)
        for sender, (pieces, *entries) in enumerate(found):
            self._dtypes[pieces, sender], self._places[pieces, sender], self._sizes[pieces, sender] = entries
        self._paths: dict[str, dict[str, dict[str, _Path]]] = defaultdict(lambda: defaultdict(dict))
        for path in numbers:
            self._paths[path.exchange][path.table][path.column] = path

    def parcel(self, exchange: str) -> Parcel:
        """A sender that lacks one of its tables has an empty run there."""
        parcel = {}
        for table, paths in self._paths[exchange].items():
            piece = self._numbers[paths[_RUN_LENGTHS]] * len(_Slot)
            lengths = np.zeros(len(self.headers), np.int64)
            lengths[self._dtypes[piece] >= 0] = self._joined(piece, np.int64)
            columns = _Columns(self, {name: path for name, path in paths.items() if name != _RUN_LENGTHS})
            parcel[table] = Part(columns, np.append(0, np.cumsum(lengths)))
        return parcel

    def column(self, path: _Path) -> Column:
        first, type_ = self._numbers[path] * len(_Slot), self._types[path]
        if not path.is_arrow:
            return self._joined(first, raw(pa.nulls(0, type_)).dtype)
        counts, values = self._counts(first), self._values(first, type_)
        has_codes = self._dtypes[first + _Slot.CODES] >= 0
        if not has_codes.any():
            return values
        rows = np.where(has_codes, self._counts(first + _Slot.CODES), counts)
        codes = self._joined(first + _Slot.CODES, np.int32)
        if not has_codes.all():
            given, codes = codes, (np.arange(rows.sum()) - np.repeat(np.cumsum(rows) - rows, rows)).astype(np.int32)
            codes[np.repeat(has_codes, rows)] = given
        codes += np.repeat((np.cumsum(counts) - counts).astype(np.int32), rows)
        return pa.DictionaryArray.from_arrays(to_arrow(codes), values, safe=False)

    def _values(self, first: int, type_: pa.DataType) -> pa.Array:
        counts, has_gaps, known = self._counts(first), self._dtypes[first + _Slot.KNOWN] >= 0, None
        if not (_is_fixed(type_) or _is_text(type_)):
            schema, piece = pa.schema([("", type_)]), first + _Slot.BYTES
            ranges = zip(self._places[piece][counts > 0], self._sizes[piece][counts > 0], strict=True)
            runs = [pa.ipc.read_record_batch(pa.py_buffer(self._content[a : a + n].copy()), schema) for a, n in ranges]
            return pa.concat_arrays([pa.nulls(0, type_), *(run.column(0) for run in runs)])
        if has_gaps.any():
            known = self._joined(first + _Slot.KNOWN, bool)
            if len(known) < counts.sum():
                given, known = known, np.ones(counts.sum(), bool)
                known[np.repeat(has_gaps, counts)] = given
        if _is_fixed(type_):
            return to_arrow(self._joined(first, raw(pa.nulls(0, type_)).dtype), known, type_)
        bounds = np.zeros(counts.sum() + 1, np.int32)
        np.cumsum(self._joined(first, np.int32), out=bounds[1:])
        validity = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
        buffers = [validity, pa.py_buffer(bounds), pa.py_buffer(self._joined(first + _Slot.BYTES, np.uint8))]
        return pa.Array.from_buffers(type_, len(bounds) - 1, buffers)

    def _counts(self, piece: int) -> Counts:
        return self._sizes[piece] // np.array([dtype.itemsize for dtype in _DTYPES])[self._dtypes[piece]]

    def _joined(self, piece: int, dtype: DTypeLike) -> Array:
        """A piece from all its senders, each of which narrowed it in its own way."""
        senders = np.flatnonzero(self._sizes[piece])
        dtypes, places, sizes = (entries[piece, senders] for entries in (self._dtypes, self._places, self._sizes))
        changes = [0, *(np.flatnonzero(dtypes[1:] != dtypes[:-1]) + 1), len(senders)] if len(senders) else []
        runs = [
            gather_ranges(self._content, places[a:b], sizes[a:b]).view(_DTYPES[dtypes[a]]) for a, b in pairwise(changes)
        ]
        if len(runs) == 1:
            return runs[0].astype(dtype, copy=False)
        return np.concatenate(runs or [np.empty(0)], dtype=dtype, casting="unsafe")


class _Columns(Mapping[str, Column]):
    def __init__(self, inbox: Inbox, paths: Mapping[str, _Path]) -> None:
        self._inbox, self._paths = inbox, paths

    def __getitem__(self, name: str) -> Column:
        return self._inbox.column(self._paths[name])

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
