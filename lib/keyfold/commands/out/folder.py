"""`--out` as a folder. It has one writer at a time, and holds `_summary.json` exactly when it is complete."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from urllib.parse import quote, unquote

import pyarrow as pa

from keyfold.commands.out.base import SUMMARY, Out
from keyfold.commands.out.folder_files import Sorting, Thinning, extremes_in, is_value
from keyfold.commands.out.replacing import Replacing
from keyfold.commands.out.same_rows import SameRows
from keyfold.config.patterns import folded
from keyfold.engine.input.reader import RowReader
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import KeyfoldError
from keyfold.io.digest import digest
from keyfold.io.lakes.writing import ParquetFile, comparable, may_hold
from keyfold.io.listing import is_data
from keyfold.io.location import Location
from keyfold.io.parquet import read_schema
from keyfold.io.splits import Split
from keyfold.monitoring.summary import BatchSummary
from keyfold.progress import Progress
from keyfold.store import lock

# An append's own files have no underscore in their names.
BACKFILLED = "backfill_"  # Starts the names of a backfill's files.
_SENT = "_from_"  # In the name of a file that came from the folder of another day.
_SENT_FILES = "_sent.json"  # For each of the folder's files, those in other days' folders that have the rest of it.
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?|\d{8}")


@contextmanager
def out_folder(folder: Location, runner: Runner, progress: Progress) -> Iterator["OutFolder"]:
    is_new = not folder.exists()
    try:
        with lock.hold(folder) as confirm_held:
            out = OutFolder(folder, confirm_held, runner, progress)
            out.recover()
            try:
                yield out
            finally:
                out.clean_up()
    finally:
        if is_new:
            folder.delete_if_empty()


class OutFolder(Out):
    def __init__(self, folder: Location, confirm_held: lock.Confirm, runner: Runner, progress: Progress) -> None:
        super().__init__(folder, confirm_held, runner, progress)
        self._old_summary: bytes | None = None
        self._added: list[Location] = []

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def given(self) -> dict[str, str]:
        pairs = (map(unquote, step.split("=", 1)) for step in self.folder.path.split("/") if "=" in step[1:])
        return {folded(name): value for name, value in pairs}

    @property
    def written_in(self) -> Location:
        """An object store moves a file by copying it, so there the tasks write in place."""
        return self.work if self.folder.renames else self.folder

    def partition_columns(self, schema: pa.Schema, reader: RowReader, splits: Sequence[Split]) -> list[str]:
        """The columns that the folder's name gives already, as `scores/day=3` does if every row's day is 3.

        They must be left out of the files: pandas cannot read a column that is in both places.
        """
        values = self.given
        readable = {*reader.selection.derived, *(name for split in splits for name in reader.types[split.role])}

        def is_given(name: str) -> bool:
            columns = (reader.read(split, [name], in_folds=False).columns.get(name) for split in splits)
            return all(c is not None and is_value(c, values[folded(name)]).true_count == len(c) for c in columns)

        return [name for name in schema.names if folded(name) in values and name in readable and is_given(name)]

    def present(self, names: Collection[str]) -> set[str]:
        return self.folder.entries(recursive=False).keys() & names if names else set()

    def start(self, names: Sequence[str]) -> list[Location]:
        if self.folder.renames:
            return super().start(names)
        self._files = {name: self.folder / name for name in names}
        present = self.folder.entries(recursive=False).keys()
        self._added = [file for name, file in self._files.items() if name not in present]
        if SUMMARY in present and present.isdisjoint(names):
            self._old_summary = (self.folder / SUMMARY).read()
        self._mark_unfinished()
        return [self._files[name] for name in names]

    def _publish(self, summary: BatchSummary, rows: Mapping[str, int], same: SameRows, replaces: str | None) -> None:
        own, elsewhere = self._by_day(rows, same)
        with ExitStack() as held:
            days = {}
            for folder, files in elsewhere.items():
                days[folder] = held.enter_context(out_folder(folder, self._context.runner, self._context.progress))
                days[folder]._files = {name: file for name, (file, _) in files.items()}
            self._put(summary, own, same, replaces, sent=elsewhere)
            for folder, day in days.items():
                counts = {name: count for name, (_, count) in elsewhere[folder].items()}
                day._put(summary.model_copy(update={"rows": sum(counts.values())}), counts, same, None, None)
                self._context.progress.note(f"{sum(counts.values()):,} of the rows belong in {folder}, and went there.")
        self._write_summary(summary.model_copy(update={"files": own}), None if replaces else min(own, default=None))

    def _put(
        self,
        summary: BatchSummary,
        rows: Mapping[str, int],
        same: SameRows,
        replaces: str | None,
        sent: Mapping[Location, Collection[str]] | None,
    ) -> None:
        """`sent` is None where the files were sent from another folder."""
        names = [name for name in self._earlier_files(same, sent is None) if not re.fullmatch(replaces or "", name)]
        rewritten = self._without_earlier_scores(names, rows, same)
        self._added, self._old_summary = [], None
        self._mark_unfinished()
        # First, so that even a reader who ignores the summary never gets old and new rows together.
        for name in self.folder.entries(recursive=False) if replaces else ():
            if re.fullmatch(replaces or "", name) and self._files.get(name) != self.folder / name:
                (self.folder / name).delete()
        if sent is not None and "=" in self.folder.name:
            self._take_back(replaces, sent)
        for name, file in (rewritten | self._files).items():
            file.sync()
            if file != self.folder / name:
                file.move_to(self.folder / name)
        if sent is None:
            self._write_summary(summary.model_copy(update={"files": dict(rows)}), min(rows))

    def _earlier_files(self, same: SameRows, is_sent: bool) -> list[str]:
        """Those that may hold some of the batch's rows. `append` and `score` see to their own files themselves."""
        entries = self.folder.entries(recursive=same.command == "backfill")
        names = [
            name for name in entries if name.endswith(".parquet") and is_data(name, ()) and name not in self._files
        ]
        if same.is_whole or (is_sent and same.columns.id):
            return names
        return [name for name in names if name.startswith(BACKFILLED) or (same.columns.id and _SENT in name)]

    def _without_earlier_scores(
        self, names: Sequence[str], rows: Mapping[str, int], same: SameRows
    ) -> dict[str, Location]:
        """What is to take the place of the files that hold some of the batch's rows."""
        if not (names and self._files):
            return {}
        given, context = read_schema(next(iter(self._files.values()))).names, self._context
        with ThreadPoolExecutor(16) as pool:
            read = partial(extremes_in, names=[*map(same.written_as, same.telling)])
            footers = list((map if self.folder.is_local else pool.map)(read, [self.folder / name for name in names]))
        batch = {name: ParquetFile(file) for name, file in self._files.items() if rows[name]}
        replacing = Replacing(same, batch, given, {name for columns, _ in footers for name in columns}, context)
        bounds = [{name: comparable(ends) for name, ends in each.items()} for each in replacing.bounds()]
        names = [n for n, (_, groups) in zip(names, footers, strict=True) if any(may_hold(g, bounds) for g in groups)]
        found = replacing.find([ParquetFile(self.folder / name) for name in names])
        rewritten = {names[number]: self.work / f"without-{number}.tmp" for number in found}
        task = Thinning([(self.folder / names[n], gone, rewritten[names[n]]) for n, gone in found.items()])
        if found:
            context.runner.map(task, len(found), "Removing earlier scores", context.progress)
        return rewritten

    def _by_day(
        self, rows: Mapping[str, int], same: SameRows
    ) -> tuple[dict[str, int], dict[Location, dict[str, tuple[Location, int]]]]:
        """In a folder such as `scores/day=2025-03-01`, the rows of other days go to the folders beside it.

        Returns the rows that stay in each file, and for each other folder its files with their rows.
        """
        time = folded(same.timing.column) if same.timing else None
        # A backfill may be given the folder that holds the days.
        within = self.folder.entries(recursive=False) if same.command == "backfill" else ()
        for example in (self.folder, *(self.folder / name for name in within)):
            name, _, value = map(unquote, example.name.partition("="))
            if name and value and (folded(name) == time or _DATE.fullmatch(value)):
                break
        else:
            return dict(rows), {}
        task = Sorting([*self._files.values()], name, value, self.work)
        if not any(folded(name) in map(folded, read_schema(file).names) for file in task.files):
            return dict(rows), {}
        results = self._context.runner.map(task, len(task.files), "Sorting the rows by day", self._context.progress)
        if None in results:
            return dict(rows), {}
        own, elsewhere = {}, dict[Location, dict[str, tuple[Location, int]]]()
        for file_name, days in zip([*self._files], filter(None, results), strict=True):
            if example == self.folder:
                self._files[file_name], own[file_name] = days.pop(value)
            else:
                self._files.pop(file_name).delete()
            for day, (file, count) in days.items():
                folder = example.parent / f"{example.name.partition('=')[0]}={quote(day, '')}"
                if count:
                    elsewhere.setdefault(folder, {})[self._sent_as(file_name)] = file, count
        return own, elsewhere

    def _sent_as(self, name: str) -> str:
        return f"{name.removesuffix('.parquet')}{_SENT}{digest(self.folder.name)[:12]}.parquet"

    def _take_back(self, replaces: str | None, sent: Mapping[Location, Collection[str]]) -> None:
        """A file that is replaced loses its rows in other days' folders too."""
        record = self.folder / _SENT_FILES
        before: dict[str, list[str]] = json.loads(record.read()) if record.exists() else {}
        replaced = {name for name in before if name in self._files or re.fullmatch(replaces or "", name)}
        now = {name: days for name, days in before.items() if name not in replaced}
        for name in replaced:
            for day in before[name]:
                (self.folder.parent / day / self._sent_as(name)).delete()
        for name in self._files:
            if days := [folder.name for folder, files in sent.items() if self._sent_as(name) in files]:
                now[name] = days
        if now != before:
            record.write(json.dumps(now).encode())

    def clean_up(self) -> None:
        """A run that failed takes back what it wrote in place. If it overwrote nothing, all is then as it was."""
        super().clean_up()
        with suppress(OSError, KeyfoldError):
            self._confirm_held()
            for file in self._added:
                file.delete()
            if self._old_summary is not None:
                (self.folder / SUMMARY).write(self._old_summary)

    def _mark_unfinished(self) -> None:
        self._confirm_held()
        (self.folder / SUMMARY).delete()
        self.folder.sync()
