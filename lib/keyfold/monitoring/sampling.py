"""Random samples of the rows that pass through a sink. Tasks write them, and the driver joins them."""

import io
import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa

from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Counts, Flags, Floats
from keyfold.engine.sinks import Sink
from keyfold.io.arrays import Array, present, raw, text_bytes, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import Written
from keyfold.io.sources import SourceFile
from keyfold.io.splits import Split
from keyfold.io.types import decoded, is_number, plain

MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 20_000, 2_000, 2_000_000
MOST_FILES = 100  # That get extra rows in a sample, so that a small file can be judged on its own.
FILE = " file"

Kind = Literal["number", "text", "other"]
Keys = Mapping[str, Sequence[str]]  # Each key's columns, by its name.


def kind_of(type_: pa.DataType) -> Kind:
    return "number" if is_number(type_) else "text" if pa.types.is_string(plain(type_)) else "other"


def as_numbers(column: pa.Array) -> Floats:
    """Numbers and times as they are, a text as its hash, and NaN for what is missing. An empty text is missing."""
    column = decoded(column)
    if is_number(column.type):
        return floats(column)
    if kind_of(column.type) == "text":
        is_filled = present(column) & (np.diff(text_bytes(column)[1]) > 0)
        return np.where(is_filled, _hashes([column]), np.nan)
    return np.where(present(column), raw(column) if pa.types.is_temporal(column.type) else 0, np.nan)


def _hashes(columns: Sequence[pa.Array]) -> Floats:
    return (hashing.hash_rows(columns) >> np.uint64(24)).astype(np.float64)  # 40 bits tell a sample's values apart.


def ticks_of(rows: Rows, timing: Timing | None) -> tuple[Counts, Flags]:
    return timing.readable_ticks(rows) if timing else (np.zeros(rows.count, np.int64), np.zeros(rows.count, bool))


def seconds_of(rows: Rows, timing: Timing | None) -> Floats:
    ticks, known = ticks_of(rows, timing)
    return np.where(known, ticks / (timing.ticks_per_second if timing else 1), np.nan)


def file_number(file: SourceFile) -> int:
    return zlib.crc32(str(file).encode(errors="replace"))


def file_names(splits: Sequence[Split]) -> dict[int, str]:
    """By their numbers."""
    return {file_number(piece.source): piece.source.name for split in splits for piece in split.pieces}


class FileNumbers:
    """A sidecar that tells the rows of a split's files apart, even once a filter has left some out."""

    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        if FILE not in wanted or len(split.pieces) == 1:
            return {}
        numbers = np.array([file_number(piece.source) for piece in split.pieces], np.uint32)
        return {FILE: to_arrow(np.repeat(numbers, [piece.rows for piece in split.pieces]))}


@dataclass(frozen=True)
class Sample:
    """Rows in the order of their table, with every column as `as_numbers` gives it."""

    columns: Mapping[str, Floats]
    keys: Mapping[str, Floats]  # A hash, or NaN where part of the key is missing.
    seconds: Floats
    files: Floats  # Each row's `file_number`.
    weights: Floats  # How many rows each stands for. It is 0 for an extra row, which speaks only for its file.

    @property
    def rows(self) -> int:
        return len(self.files)

    @classmethod
    def of(cls, rows: Rows, keys: Keys, timing: Timing | None, files: Array, weights: Floats) -> "Sample":
        """A key whose columns are not all given is left out."""
        numbers, hashes = {name: as_numbers(column) for name, column in rows.columns.items()}, {}
        for name, key in keys.items():
            if key and all(member in numbers for member in key):
                is_missing = np.isnan([numbers[member] for member in key]).any(axis=0)
                hashes[name] = np.where(is_missing, np.nan, _hashes([rows.columns[member] for member in key]))
        return cls(numbers, hashes, seconds_of(rows, timing), files.astype(np.float64), weights)

    def take(self, chosen: Array) -> "Sample":
        columns, keys = ({name: values[chosen] for name, values in side.items()} for side in (self.columns, self.keys))
        return Sample(columns, keys, self.seconds[chosen], self.files[chosen], self.weights[chosen])

    def without_extra_rows(self) -> "Sample":
        """A sample in which every row of the table had the same chance."""
        return self if self.weights.all() else self.take(self.weights > 0)

    @classmethod
    def concat(cls, samples: Sequence["Sample"]) -> "Sample":
        """A column that only some of them have is missing in the others' rows."""

        def joined(parts: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
            sized = list(zip(parts, (np.full(sample.rows, np.nan) for sample in samples), strict=True))
            names = dict.fromkeys(name for part in parts for name in part)
            return {name: np.concatenate([part.get(name, absent) for part, absent in sized]) for name in names}

        facts = np.hstack([np.empty((3, 0)), *([sample.seconds, sample.files, sample.weights] for sample in samples)])
        return cls(joined([sample.columns for sample in samples]), joined([sample.keys for sample in samples]), *facts)

    def to_bytes(self) -> bytes:
        values = np.array([self.seconds, self.files, self.weights, *self.columns.values(), *self.keys.values()])
        names: dict[str, Array] = {"columns": np.array([*self.columns], str), "keys": np.array([*self.keys], str)}
        np.savez(content := io.BytesIO(), allow_pickle=False, values=values, **names)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Sample":
        with np.load(io.BytesIO(content)) as arrays:
            seconds, files, weights, *values = arrays["values"]
            columns, keys = arrays["columns"].tolist(), arrays["keys"].tolist()
        by_key = dict(zip(keys, values[len(columns) :], strict=True))
        return cls(dict(zip(columns, values, strict=False)), by_key, seconds, files, weights)


def sample_size(columns: int) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, MOST_CELLS // max(columns, 1)))


def spaced(splits: Sequence[Split], most: int) -> list[Split]:
    """With the first and the last."""
    return [splits[place] for place in np.linspace(0, len(splits) - 1, min(len(splits), most)).round().astype(int)]


@dataclass(frozen=True)
class Sampler:
    """Shares out one sample among some splits, by their sizes."""

    names: Sequence[str]
    keys: Keys
    timing: Timing | None
    share: float  # Of each split's rows.
    splits: frozenset[int]
    last_files: frozenset[int]  # Those that get extra rows.

    @classmethod
    def of(cls, names: Sequence[str], keys: Keys, timing: Timing | None, splits: Sequence[Split]) -> "Sampler":
        members = (member for key in keys.values() for member in key)
        names = list(dict.fromkeys([*names, *members, *([timing.column] if timing else [])]))
        share = sample_size(len(names)) / max(sum(split.rows for split in splits), 1)
        files = [*dict.fromkeys(piece.source for split in splits for piece in split.pieces)][-MOST_FILES:]
        numbers = frozenset(split.number for split in splits)
        return cls(names, keys, timing, share, numbers, frozenset(map(file_number, files)))

    @property
    def needs(self) -> list[str]:
        """The reader must have the sidecar `FileNumbers`."""
        return [*self.names, FILE]

    def draw(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Sample:
        only_file = np.broadcast_to(file_number(split.pieces[0].source), count)
        files = raw(columns[FILE]) if FILE in columns else only_file
        return self.draw_from(Rows(count, dict(columns)), files, math.ceil(self.share * split.rows), split.number)

    def draw_from(self, rows: Rows, files: Array, quota: int, seed: int) -> Sample:
        """`files` has each row's file. Those of one file are consecutive."""
        random, quota = np.random.default_rng(seed), min(quota, rows.count)
        drawn = [random.choice(rows.count, quota, replace=False)]
        extra = sample_size(len(self.names)) // (2 * MOST_FILES)
        starts = np.flatnonzero(files[1:] != files[:-1]) + 1
        for start, end in pairwise([0, *starts.tolist(), rows.count]) if quota < rows.count else ():
            if int(files[start]) in self.last_files and (end - start) * self.share < extra:
                drawn.append(start + random.choice(end - start, min(extra, end - start), replace=False))
        places, firsts = np.unique(np.concatenate(drawn), return_index=True)
        weights = np.where(firsts < quota, rows.count / max(quota, 1), 0)
        columns = {name: rows.columns[name].take(to_arrow(places)) for name in self.names if name in rows.columns}
        return Sample.of(Rows(len(places), columns), self.keys, self.timing, files[places], weights)


@dataclass(frozen=True)
class SampleFolder:
    """Where a sink's tasks leave their samples for the driver."""

    folder: Location
    sampler: Sampler

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> None:
        if split.number in self.sampler.splits:
            with self._file(split.number).create(sync=False) as file:
                file.write(self.sampler.draw(split, count, columns).to_bytes())

    def collect(self) -> Sample:
        """The files are removed."""
        files = [self._file(number) for number in sorted(self.sampler.splits)]
        sample = Sample.concat([Sample.from_bytes(file.read()) for file in files])
        for file in files:
            file.delete()
        self.folder.delete_if_empty()
        return sample

    def _file(self, number: int) -> Location:
        return self.folder / f"sample-{number:06}.npz"


@dataclass(frozen=True)
class SamplingSink(Sink):
    """Samples the rows while the task has them in memory, so that nothing is read a second time."""

    sink: Sink
    samples: SampleFolder

    def needs(self, split: Split) -> Sequence[str]:
        return [*self.sink.needs(split), *self.samples.sampler.needs]

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        self.samples.write(split, count, columns)
        return self.sink.write(split, count, columns)
