"""Finds the rows in `--out` that a batch replaces, in a table and in a folder alike.

Both sides are indexed as input rows are, and compared by the same search. `docs/tables.md` has the rules.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.commands.out.same_rows import SameRows
from keyfold.config.patterns import folded
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import describe, microseconds_of
from keyfold.engine.identity.known_rows import KnownRows, either, without
from keyfold.engine.identity.matching import Match
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.identity.search import By, Marked, Search
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import DAY, Timing
from keyfold.io.arrays import is_true, raw, texts, to_arrow
from keyfold.io.digest import digest
from keyfold.io.lakes.writing import Bounds, DataFile, whole
from keyfold.io.location import Location
from keyfold.io.parquet import write_own
from keyfold.io.types import common_type, is_number, plain
from keyfold.store.catalog import Chunk, IndexColumns, IndexPart
from keyfold.store.row_set import RowSet

SCORED_IN = "scored_in"  # Without an id, a table's column that names each row's batch.
_APPENDED = "append-"  # It comes before the names of other commands' batches.
_MOST_BOUNDS, _MOST_SCHEMAS = 32, 8
_DAY_MICROSECONDS = DAY * 10**6


def date_column(timing: Timing) -> str:
    return f"{timing.column}_date"


def dates_of(times: pa.Array, timing: Timing, zone: str | None = None) -> pa.Array:
    """On the clock that `--from` and `--to` go by: the job's `zone`, or else the times' own."""
    ticks, known = replace(timing, zone=None).readable_ticks(Rows(len(times), {timing.column: times}))
    own_zone = getattr(times.type, "tz", None)
    counts_from_1970 = is_number(times.type) and timing.unit not in ("yyyymmdd", "spreadsheet")
    if (own_zone or counts_from_1970) and (zone := zone or own_zone):
        ticks = raw(pc.local_timestamp(to_arrow(ticks, type_=timing.timestamp_type(zone))))
    return to_arrow((ticks // (DAY * timing.ticks_per_second)).astype(np.int32), known, pa.date32())


@dataclass
class _Index:
    """Of one file."""

    by_id: list[IndexPart] = field(default_factory=list)
    by_values: list[IndexPart] = field(default_factory=list)  # Of the id, the time and all other input columns.
    id_type: pa.DataType = field(default_factory=pa.null)
    days: dict[int, pa.Array] = field(default_factory=dict)  # The first and the last time of each.
    checksum: int = 0  # Whatever the order of the rows.
    appended: RowSet = field(default_factory=RowSet)
    rewritten: RowSet = field(default_factory=RowSet)  # The rows of the batches that are being written again.
    lacking: set[frozenset[str]] = field(default_factory=set)  # For each batch, the columns in which it has no value.


@dataclass(frozen=True)
class _Indexing:
    files: Sequence[DataFile]
    names: Mapping[str, str]  # Each column's in the files.
    columns: IndexColumns
    timing: Timing | None
    compared: Sequence[str]
    folder: Location
    batches: Sequence[str] = ()

    def __call__(self, number: int) -> _Index:
        index, first = _Index(), 0
        for piece in self.files[number].pieces([*self.names.values()]):
            found = {name: whole(piece[own]) for name, own in self.names.items() if own in piece.column_names}
            rows = Rows(len(piece), {name: _in_plain_layout(column) for name, column in found.items()})
            if rows.count:
                self._add(index, rows, first, f"{number}-{first}")
            first += rows.count
        return index

    def _add(self, index: _Index, rows: Rows, first: int, name: str) -> None:
        times, places = microseconds_of(rows, self.timing), np.arange(rows.count)
        by_values = IndexColumns(id=None, needed=[*self.compared])
        for columns, parts, kind in (self.columns, index.by_id, "id"), (by_values, index.by_values, "values"):
            table, [part] = describe(columns, rows, times, [range(first, first + rows.count)], places, f"{kind}-{name}")
            write_own(pa.table(table), self.folder / part.file)
            parts.append(part)
        if self.columns.id in rows.columns:
            index.id_type = self.columns.id_type(rows.columns[self.columns.id].type)
        elif not self.columns.id:
            inputs = {name: column for name, column in rows.columns.items() if name != SCORED_IN}
            index.checksum += int(hash_columns(inputs, rows.count).sum())
        if self.timing and times is not None:
            own_times = rows.columns[self.timing.column]
            self._add_days(index, own_times, dates_of(own_times, self.timing))
        index.lacking |= _empty_by_batch(rows, self.compared)
        if (batch := rows.columns.get(SCORED_IN)) is not None and kinds.is_string(batch.type):
            index.appended |= RowSet.of(is_true(pc.starts_with(batch, _APPENDED)), first)
            index.rewritten |= RowSet.of(is_true(pc.is_in(batch, texts(self.batches))), first)

    def _add_days(self, index: _Index, times: pa.Array, dates: pa.Array) -> None:
        by_day = pa.table({"day": dates, "time": times}).drop_null().group_by("day", use_threads=False)
        ends = by_day.aggregate([("time", "min"), ("time", "max")])
        for row, day in enumerate(raw(whole(ends["day"])).tolist()):
            own = [whole(ends[name][row : row + 1]) for name in ("time_min", "time_max")]
            index.days[day] = _extremes([*own, *([index.days[day]] if day in index.days else [])])


class Replacing:
    """`given` are the columns of the batch's `files`, and `stored` those of the earlier rows."""

    def __init__(
        self,
        same: SameRows,
        files: Mapping[str, DataFile],
        given: Collection[str],
        stored: Collection[str],
        context: Context,
    ) -> None:
        self._same, self._context, self._files = same, context, [*files]
        columns, time = same.columns, [same.timing.column] if same.timing else []
        inputs = dict.fromkeys([*filter(None, [columns.id]), *time, *columns.needed, *columns.others])
        stored_as = {folded(name): name for name in stored}
        in_batch = {name: own for name in inputs if (own := same.written_as(name)) in given}
        self._stored = {name: stored_as[key] for name in inputs if (key := folded(same.written_as(name))) in stored_as}
        if same.command != "lookup":  # A column that only one side has says nothing of a row.
            self._stored = {name: own for name, own in self._stored.items() if name in in_batch}
        self._compared = [name for name in inputs if name in self._stored or same.command == "lookup"]
        has_id_alone = bool(columns.id and time and time[0] not in in_batch)  # The folder's name gives the time.
        needed = [name for name in columns.needed if name in self._compared and not has_id_alone]
        others = [name for name in columns.others if name in self._compared]
        self._columns = IndexColumns(
            id=columns.id, key=columns.key, version=columns.version, needed=needed, others=others
        )
        self._stored |= {SCORED_IN: stored_as[SCORED_IN]} if same.names_batches and SCORED_IN in stored_as else {}
        self._date = stored_as.get(folded(date_column(same.timing))) if same.timing else None
        self._batch, self._in_batch = [*files.values()], in_batch
        self._new = self._index(self._batch, in_batch, "new")

    @property
    def columns(self) -> list[str]:
        """Those that `find` reads."""
        return [*self._stored.values()]

    def batch_of(self, file: str) -> str:
        """The same rows make the same batch of `score`, however they are named, ordered and cut."""
        if self._same.command == "score":
            rows = sum(part.rows for index in self._new for part in index.by_id)
            return f"score-{digest(rows, sum(index.checksum for index in self._new) % 2**64)}"
        return f"{_APPENDED}{digest(file)}" if self._same.command == "append" else self._same.command

    @property
    def _rewritten_batches(self) -> list[str]:
        files = {"score": self._files[:1], "append": self._same.undone_files}.get(self._same.command, ())
        return [*map(self.batch_of, files)] if SCORED_IN in self._stored else []

    def bounds(self) -> Sequence[Bounds]:
        """Every row that may be replaced lies within one of them."""
        same, parts = self._same, [part for index in self._new for part in index.by_id]
        days: dict[int, list[pa.Array]] = {}
        for day, times in (pair for index in self._new for pair in index.days.items()):
            days.setdefault(day, []).append(times)
        spans = [self._span(run, _extremes([t for day in run for t in days[day]])) for run in _runs(days)]
        found = [self._ids(parts) | span for span in spans or [{}]] if parts else []
        for part in _merged(part for chunk in same.undone for part in chunk.index if part.rows):
            run = [time // _DAY_MICROSECONDS for time in part.span or ()]
            found.append(self._ids([part]) | (self._span(run, None) if run else {}))
        if same.command == "append" and SCORED_IN in self._stored:
            name = self._stored[SCORED_IN]
            found = [bounds | {name: texts(["b", "z"])} for bounds in found]
            found += [{name: texts([batch, batch])} for batch in self._rewritten_batches]
        return found

    def _ids(self, parts: Sequence[IndexPart]) -> dict[str, pa.Array]:
        if self._columns.has_hashed_id or self._columns.id not in self._stored or not all(part.ids for part in parts):
            return {}
        ends: list[Any] = [end for part in parts for end in part.ids or ()]
        is_comparable = len(set(map(type, ends))) == 1 and (isinstance(ends[0], str) or max(ends) < 2**63)
        return {self._stored[self._columns.id]: pa.array([min(ends), max(ends)])} if is_comparable else {}

    def _span(self, days: Sequence[int], times: pa.Array | None) -> dict[str, pa.Array]:
        if not self._same.timing or self._columns.version:  # A later version may have another time.
            return {}
        # The table's dates may be those of another zone.
        dates = to_arrow(np.array([days[0] - 1, days[-1] + 1], np.int32), type_=pa.date32())
        time = self._stored.get(self._same.timing.column)
        if times is None:  # Dates say nothing of a time that is a number, and are then passed over.
            times = to_arrow(np.array([days[0] - 1, days[-1] + 2], np.int32), type_=pa.date32())
        return ({self._date: dates} if self._date else {}) | ({time: times} if time else {})

    def find(self, files: Sequence[DataFile]) -> dict[int, RowSet]:
        """By the files' numbers. Of equal rows, those in the first files go first."""
        if not (files and self._compared):
            return {}
        old = self._index(files, self._stored, "old", self._rewritten_batches)
        marked = self._by_id(old) if self._columns.id else self._by_values(old)
        found: dict[int, RowSet] = {}
        for chunk, rows in marked.items():
            found[int(chunk.name)] = found.get(int(chunk.name), RowSet()) | rows
        return {number: rows for number, rows in found.items() if rows}

    def _by_id(self, indexes: Sequence[_Index]) -> Marked:
        id_type = pa.null()
        for index in (*self._new, *indexes):
            id_type = common_type(id_type, index.id_type) or pa.string()
        known, search = KnownRows(self._columns, id_type, self._context), Search(By.ID, id_type)
        old, new = self._chunks(indexes, "old"), self._chunks(self._new, "new")
        undone = known.among(self._same.undone, old) if self._same.undone else {}
        if self._columns.version:
            return either(undone, known.with_known_ids(new, old), self._paired(indexes))
        found = search.run(old, new, self._context)
        # A backfill has every row of its times, so an earlier one with such an id and time cannot be another.
        has_all_of_its_times = self._same.is_whole and self._same.timing
        have_restarted = found.count(Match.ID) > 2 * found.count(Match.SAME) and not has_all_of_its_times
        if have_restarted:
            return either(undone, self._paired(indexes) if found.ids.are_same_rows or self._same.is_whole else {})
        # A row that is there as it was replaces just its equals, since another with its id may be of another delivery.
        # Without a time, even two equal rows may be.
        equal = search.run(new, old, self._context)[Match.EQUAL] if self._same.timing else self._paired(indexes)
        corrected = search.run(without(new, found[Match.EQUAL]), old, self._context)[Match.SAME]
        return either(undone, equal, corrected)

    def _by_values(self, indexes: Sequence[_Index]) -> Marked:
        if self._same.is_whole:
            return self._paired(indexes)
        known, old = KnownRows(self._columns, pa.null(), self._context), self._chunks(indexes, "old")
        rewritten = {chunk: index.rewritten for chunk, index in zip(old, indexes, strict=True) if index.rewritten}
        if self._same.command == "score" and rewritten:
            return rewritten
        if self._same.command == "append":  # It has found its rows to be other than those of earlier appends.
            old = [chunk.without(index.appended) for chunk, index in zip(old, indexes, strict=True)]
        undone = known.stood_for(old, self._same.undone) if self._same.undone else {}
        return either(rewritten, undone, known.stood_for(old, self._chunks(self._new, "new")))

    def _paired(self, indexes: Sequence[_Index]) -> Marked:
        """For each new row, one earlier row that is equal in every input column that was written with it."""
        old, search = self._chunks(indexes, "old", by_values=True), Search(By.VALUES)
        paired, taken = Marked(), dict[str, RowSet]()
        for number, lacking in enumerate([frozenset(), *self._added_since(indexes)]):
            side = f"new-{number}" if lacking else "new"
            names = {name: own for name, own in self._in_batch.items() if name not in lacking}
            batch = self._chunks(self._index(self._batch, names, side) if lacking else self._new, side, by_values=True)
            new = [chunk.without(taken.get(chunk.name, RowSet())) for chunk in batch]
            left = without(old, paired)
            found = {chunk.name: rows for chunk, rows in search.run(new, left, self._context)[Match.PAIRED].items()}
            paired = either(paired, {chunk: found[chunk.name] for chunk in old if chunk.name in found})
            for chunk, rows in search.run(left, new, self._context)[Match.PAIRED].items() if found else ():
                taken[chunk.name] = taken.get(chunk.name, RowSet()) | rows
        return paired

    def _added_since(self, indexes: Sequence[_Index]) -> list[frozenset[str]]:
        """For each earlier batch, the columns that were not yet written then. The latest batches' come first."""
        if self._same.command == "lookup":  # Its rows are nothing but their columns.
            return []
        lacking_now = frozenset(self._compared).intersection(*(each for index in self._new for each in index.lacking))
        added = {each - lacking_now for index in indexes for each in index.lacking} - {frozenset()}
        telling = [each for each in added if len(each | lacking_now) < len(self._compared)]
        return sorted(telling, key=lambda each: (len(each), sorted(each)))[:_MOST_SCHEMAS]

    def _index(
        self, files: Sequence[DataFile], names: Mapping[str, str], side: str, batches: Sequence[str] = ()
    ) -> list[_Index]:
        context, folder = self._context, self._context.scratch / side
        task = _Indexing(files, names, self._columns, self._same.timing, self._compared, folder, batches)
        return context.runner.map(task, len(files), "Looking for earlier scores", context.progress) if files else []

    def _chunks(self, indexes: Sequence[_Index], side: str, by_values: bool = False) -> list[Chunk]:
        folder, parts = self._context.scratch / side, (each.by_values if by_values else each.by_id for each in indexes)
        return [
            Chunk("test", f"{side} {n}", str(n), rows=sum(part.rows for part in own), index=own, index_at=folder)
            for n, own in enumerate(parts)
        ]


def _in_plain_layout(column: pa.Array) -> pa.Array:
    return column if kinds.is_timestamp(column.type) else column.cast(plain(column.type))


def _empty_by_batch(rows: Rows, names: Sequence[str]) -> set[frozenset[str]]:
    absent = frozenset(names).difference(rows.columns)
    with_gaps = {name: pc.is_valid(rows.columns[name]) for name in {*names} - absent if rows.columns[name].null_count}
    if not with_gaps:
        return {absent}
    table = pa.table(with_gaps | {SCORED_IN: rows.columns.get(SCORED_IN, pa.nulls(rows.count, pa.string()))})
    batches = table.group_by(SCORED_IN, use_threads=False).aggregate([(name, "any") for name in with_gaps])
    return {absent.union(name for name in with_gaps if not batch[f"{name}_any"]) for batch in batches.to_pylist()}


def _extremes(values: Sequence[pa.Array]) -> pa.Array:
    return pa.array(pc.min_max(pa.concat_arrays(values)).values())


def _runs(days: Iterable[int]) -> list[list[int]]:
    """Days that follow each other, so that one late row does not bring in all the days since its own."""
    ordered = np.array(sorted(days), int)
    gaps = np.diff(ordered)
    cuts = [place + 1 for place in np.argsort(-gaps)[: _MOST_BOUNDS - 1] if gaps[place] > 1]
    return [run.tolist() for run in np.split(ordered, sorted(cuts)) if len(run)]


def _merged(parts: Iterable[IndexPart]) -> list[IndexPart]:
    """The same parts, or else one with the ids and times of them all."""
    if len(parts := list(parts)) <= _MOST_BOUNDS:
        return parts

    def hull(ranges: Sequence[Any]) -> Any:
        is_known = all(ranges) and len({type(low) for low, _ in ranges}) == 1
        return (min(low for low, _ in ranges), max(high for _, high in ranges)) if is_known else None

    return [replace(parts[0], ids=hull([part.ids for part in parts]), span=hull([part.span for part in parts]))]
