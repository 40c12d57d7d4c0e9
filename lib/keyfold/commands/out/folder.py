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
from keyfold.engine.input.timing import Timing
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError, KeyfoldError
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
        self._left_out: set[str] = set()  # The folded names of the columns that the folder's path gives.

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

        given = [name for name in schema.names if folded(name) in values and name in readable and is_given(name)]
        self._left_out = {*map(folded, given)}
        return given

    def day(self, timing: Timing | None) -> str:
        return self.folder.name if _is_of_a_day(self.folder, timing) else ""

    def present(self, names: Collection[str], day: str) -> set[str]:
        return (self.folder.parent / day if day else self.folder).entries(recursive=False).keys() & names

    def withdraw(self, names: Collection[str], day: str) -> None:
        with out_folder(self.folder.parent / day, self._context.runner, self._context.progress) as other:
            other._take_back("|".join(map(re.escape, names)), {})
            if (other.folder / SUMMARY).exists():
                summary = BatchSummary.model_validate_json((other.folder / SUMMARY).read())
                files = {name: rows for name, rows in summary.files.items() if name not in names}
                other._write_summary(summary.model_copy(update={"files": files, "rows": sum(files.values())}), None)
            for name in names:
                (other.folder / name).delete()
                other._kept_summary(name).delete()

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
        example = self._folder_of_a_day(same)
        names_nights = example and not self._has_column(example.name.partition("=")[0])
        thinned: dict[Location, Location] = {}
        if example and names_nights and same.command == "backfill":  # Then any night may have scored a row.
            thinned = self._without_earlier_scores(_data_files(example.parent, recursive=True), rows, same)
        elif names_nights:
            example = None
        own, elsewhere = self._by_day(rows, same, example) if example else (dict(rows), {})
        with ExitStack() as held:
            days = {}
            for folder, files in elsewhere.items():
                days[folder] = held.enter_context(out_folder(folder, self._context.runner, self._context.progress))
                days[folder]._files = {name: file for name, (file, _) in files.items()}
            for place, file in thinned.items():
                file.sync()
                file.move_to(place)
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
        earlier = [f for f in self._earlier_files(same, sent is None) if not re.fullmatch(replaces or "", f.name)]
        rewritten = self._without_earlier_scores(earlier, rows, same)
        self._added, self._old_summary = [], None
        self._mark_unfinished()
        # First, so that even a reader who ignores the summary never gets old and new rows together.
        for name in self.folder.entries(recursive=False) if replaces else ():
            if re.fullmatch(replaces or "", name) and self._files.get(name) != self.folder / name:
                (self.folder / name).delete()
        if sent is not None and "=" in self.folder.name:
            self._take_back(replaces, sent)
        for place, file in (rewritten | {self.folder / name: file for name, file in self._files.items()}).items():
            file.sync()
            if file != place:
                file.move_to(place)
        if sent is None:
            self._write_summary(summary.model_copy(update={"files": dict(rows)}), min(rows))

    def _earlier_files(self, same: SameRows, is_sent: bool) -> list[Location]:
        """Those that may hold some of the batch's rows. `append` and `score` see to their own files themselves."""
        files = _data_files(self.folder, recursive=same.command == "backfill")
        files = [file for file in files if not (file.parent == self.folder and file.name in self._files)]
        if same.is_whole or (is_sent and same.columns.id):
            return files
        return [file for file in files if file.name.startswith(BACKFILLED) or (same.columns.id and _SENT in file.name)]

    def _without_earlier_scores(
        self, earlier: Sequence[Location], rows: Mapping[str, int], same: SameRows
    ) -> dict[Location, Location]:
        """What is to take the place of the files that hold some of the batch's rows."""
        if not (self._files and (earlier := [file for file in earlier if file not in self._files.values()])):
            return {}
        given = read_schema(next(iter(self._files.values()))).names
        context = self._context.within((str(earlier[0]), len(earlier)))
        with ThreadPoolExecutor(16) as pool:
            read = partial(extremes_in, names=[*map(same.written_as, same.telling)])
            footers = list((map if self.folder.is_local else pool.map)(read, earlier))
        batch = {name: ParquetFile(file) for name, file in self._files.items() if rows[name]}
        replacing = Replacing(same, batch, given, {name for columns, _ in footers for name in columns}, context)
        bounds = [{name: comparable(ends) for name, ends in each.items()} for each in replacing.bounds()]
        near = [f for f, (_, groups) in zip(earlier, footers, strict=True) if any(may_hold(g, bounds) for g in groups)]
        found = replacing.find([*map(ParquetFile, near)])
        rewritten = {near[number]: context.scratch / f"without-{number}.tmp" for number in found}
        task = Thinning([(near[number], gone, rewritten[near[number]]) for number, gone in found.items()])
        if found:
            context.runner.map(task, len(found), "Removing earlier scores", context.progress)
        return rewritten

    def _folder_of_a_day(self, same: SameRows) -> Location | None:
        """This one or, since a backfill may be given the folder that holds the days, one within it."""
        within = self.folder.entries(recursive=False) if same.command == "backfill" else ()
        folders = (self.folder, *(self.folder / name for name in within))
        return next((folder for folder in folders if _is_of_a_day(folder, same.timing)), None)

    def _has_column(self, name: str) -> bool:
        """Also if it was left out of the files, for the folder to give it."""
        name = folded(unquote(name))
        return name in self._left_out or any(name in map(folded, read_schema(f).names) for f in self._files.values())

    def _by_day(
        self, rows: Mapping[str, int], same: SameRows, example: Location
    ) -> tuple[dict[str, int], dict[Location, dict[str, tuple[Location, int]]]]:
        """In a folder such as `scores/day=2025-03-01`, the rows of other days go to the folders beside it.

        Returns the rows that stay in each file, and for each other folder its files with their rows.
        """
        name, _, value = map(unquote, example.name.partition("="))
        if folded(name) in self._left_out:
            return dict(rows), {}
        has_dates = self._has_column(name) or (same.timing and self._has_column(same.written_as(same.timing.column)))
        if not has_dates and example != self.folder:
            raise InputError(
                f"--out {self.folder} has a folder for each {name}, and the rows have neither that column nor a time. "
                "Choose another folder."
            )
        if not has_dates:
            return dict(rows), {}
        task = Sorting([*self._files.values()], name, value, self.work, same)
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


def _is_of_a_day(folder: Location, timing: Timing | None) -> bool:
    name, _, value = map(unquote, folder.name.partition("="))
    names_the_time = timing is not None and folded(name) == folded(timing.column)
    return bool(name and value and (names_the_time or _DATE.fullmatch(value)))


def _data_files(folder: Location, recursive: bool) -> list[Location]:
    names = folder.entries(recursive=recursive)
    return [folder / name for name in names if name.endswith(".parquet") and is_data(name, ())]
