"""`--out` as a table. A batch's rows arrive in one commit, which also removes their earlier scores."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from keyfold.commands.out.base import Out
from keyfold.commands.out.replacing import SCORED_IN, Replacing, date_column, dates_of
from keyfold.commands.out.same_rows import SameRows
from keyfold.config.patterns import folded
from keyfold.engine.input.timing import Timing
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError, KeyfoldError, listing
from keyfold.io.lakes.fitting import Fit
from keyfold.io.lakes.writing import Bounds, Change, DataFile, NotCommitted, ParquetFile, Table, Writer, whole
from keyfold.io.location import Location
from keyfold.io.parquet import read_schema, read_table
from keyfold.io.types import common_type, is_time, plain, round_trip
from keyfold.monitoring.summary import BatchSummary
from keyfold.progress import Progress
from keyfold.store import lock, pruning
from keyfold.store.row_set import RowSet

SCORED_BY = "scored_by"
_WRITING = "writing-"  # And a commit's token: a folder that exists from before its first file until it is settled.


class OutTable(Out):
    is_table = True

    def __init__(
        self, table: Table, called: str, folder: Location, held: lock.Confirm, runner: Runner, progress: Progress
    ) -> None:
        super().__init__(folder, held, runner, progress)
        self._table, self._called = table, called

    def __str__(self) -> str:
        return self._called

    def recover(self) -> None:
        super().recover()
        for name in self.folder.entries(recursive=False, prefix=_WRITING):
            self._settle(uuid.UUID(name.removeprefix(_WRITING)))

    def _settle(self, token: uuid.UUID) -> None:
        self._confirm_held()
        self._table.recover(token, work := self.folder / f"{_WRITING}{token}")
        pruning.remove(work, ".*")

    def _publish(self, summary: BatchSummary, rows: Mapping[str, int], same: SameRows, replaces: str | None) -> None:
        self._table.refresh()
        files = {name: file for name, file in self._files.items() if rows[name] or not self._table.schema}
        if files or same.undone_files:
            self._write(files, read_schema(next(iter((files or self._files).values()))), same, summary.model)
        self._write_summary(summary, None if replaces else min(rows, default=None))

    def _write(self, files: Mapping[str, Location], given: pa.Schema, same: SameRows, model: str | None) -> None:
        table, context, token = self._table, self._context, uuid.uuid4()
        extras = _Extras.of(given, table, same, model)
        on_the_wall = [same.timing.column] if same.timing and same.timing.zone else []
        fit = Fit.of(extras.add(given.empty_table(), "").schema, table, on_the_wall)
        stored = table.schema.names if table.schema else []
        _check_is_for_these_rows(table, same)
        batches, bounds, removed = dict.fromkeys(files, ""), [], []
        if table.schema or same.names_batches:
            batch = {name: ParquetFile(file) for name, file in files.items()}
            replacing = Replacing(same, batch, given.names, stored, context)
            batches, bounds = {name: replacing.batch_of(name) for name in files}, _typed(replacing.bounds(), table)
            earlier = table.files(bounds, replacing.columns, self.work)
            removed = [(earlier[number], rows) for number, rows in replacing.find(earlier).items()]
        if not (files or removed):
            return
        work = self.folder / f"{_WRITING}{token}"
        change = Change(token, work, fit.added, extras.partition_by, bounds, [file for file, _ in removed])
        task = _Writing(table.writer(change), fit, extras, [(files[name], batches[name]) for name in files], removed)
        may_have_committed = False
        try:
            (work / "started").write(b"")
            added = context.runner.map(task, len(files) + len(removed), "Writing to the table", context.progress)
            self._confirm_held()
            may_have_committed = True
            table.commit(replace(change, added=[file for own in added for file in own]))
        except BaseException as error:
            # A commit whose answer was lost may still arrive, so its files are left for the next run to judge.
            if not may_have_committed or isinstance(error, NotCommitted | InputError):
                with suppress(OSError, KeyfoldError):
                    self._settle(token)
            raise
        pruning.remove(work, ".*")


@dataclass(frozen=True)
class _Extras:
    """The columns that a table has and a folder does not."""

    model: str | None
    same: SameRows
    dated_by: Timing | None = None
    partition_by: Sequence[str] = ()

    @classmethod
    def of(cls, given: pa.Schema, table: Table, same: SameRows, model: str | None) -> "_Extras":
        names = {folded(name): name for name in given.names}
        if clashes := [names[name] for name in (SCORED_BY, SCORED_IN) if name in names]:
            raise InputError(
                f"the rows have {listing(clashes)}, which keyfold adds to a table itself. "
                "Rename that, or leave it out with `data.columns`."
            )
        if not same.timing or same.written_as(same.timing.column) not in given.names:
            return cls(model, same)
        date = date_column(same.timing)
        is_wanted = not table.schema or folded(date) in map(folded, table.schema.names)
        dated_by = same.timing if is_wanted and folded(date) not in names else None
        has_dates = dated_by or (folded(date) in names and given.field(names[folded(date)]).type == pa.date32())
        return cls(model, same, dated_by, [names.get(folded(date), date)] if has_dates else [])

    def add(self, rows: pa.Table, batch: str) -> pa.Table:
        if self.same.names_batches:  # A table keeps the ranges of its first columns only.
            rows = rows.add_column(0, SCORED_IN, pa.repeat(pa.scalar(batch), len(rows)))
        rows = rows.append_column(SCORED_BY, pa.repeat(pa.scalar(self.model, pa.string()), len(rows)))
        if self.dated_by:
            times = whole(rows[self.same.written_as(self.dated_by.column)])
            rows = rows.append_column(date_column(self.dated_by), dates_of(times, self.dated_by, self.same.zone))
        return rows


@dataclass(frozen=True)
class _Writing:
    """A task for each of the batch's files, and then one for each file that loses rows."""

    writer: Writer
    fit: Fit
    extras: _Extras
    new: Sequence[tuple[Location, str]]  # Each with its batch.
    removed: Sequence[tuple[DataFile, RowSet]]

    def __call__(self, number: int) -> list[Any]:
        if number < len(self.new):
            file, batch = self.new[number]
            return self.writer.add(self.fit.apply(self.extras.add(read_table(file), batch)), f"{number:05}")
        (old, rows), first, added = self.removed[number - len(self.new)], 0, []
        for piece in filter(len, old.pieces()):
            added += self.writer.remove(piece, rows.flags(first, len(piece)), f"{number:05}-{first}")
            first += len(piece)
        return added


def _check_is_for_these_rows(table: Table, same: SameRows) -> None:
    names = {folded(name) for name in table.schema.names} if table.schema else set()
    telling = [same.columns.id] if same.columns.id else same.telling
    if names and telling and names.isdisjoint(folded(same.written_as(name)) for name in telling):
        raise InputError(
            f"the rows do not fit {table}: it lacks {listing(telling, 3)}, by which they are known. "
            "Nothing was written. Choose another table."
        )


def _typed(bounds: Sequence[Bounds], table: Table) -> list[Bounds]:
    """In the table's types. A column whose type cannot hold its bounds rules out no row."""

    def typed(name: str, ends: pa.Array) -> pa.Array | None:
        type_ = table.schema.field(name).type if table.schema else pa.null()
        is_exact = is_time(type_) or pa.types.is_integer(type_) or pa.types.is_string(type_)
        return round_trip(ends, type_) if is_exact and common_type(plain(ends.type), type_) else None

    return [{name: own for name in each if (own := typed(name, each[name])) is not None} for each in bounds]
