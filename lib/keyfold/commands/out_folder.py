"""A batch's `--out` folder. It has one writer at a time, and holds `_summary.json` exactly when it is complete."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from keyfold.commands.same_rows import SameRows
from keyfold.config.load import JobFile
from keyfold.config.patterns import folded
from keyfold.engine.input.reader import RowReader
from keyfold.errors import InputError, KeyfoldError
from keyfold.io.arrays import texts
from keyfold.io.location import ATTEMPT_PREFIX, Location
from keyfold.io.sources import would_find
from keyfold.io.splits import Split
from keyfold.io.types import decoded
from keyfold.monitoring.summary import BatchSummary
from keyfold.store import lock, pruning
from keyfold.store.runs import Store

# pandas and Spark skip names that start with an underscore, and DuckDB those that do not end in ".parquet".
SUMMARY, SUMMARIES = "_summary.json", "_summaries"
BACKFILLED = "backfill_"  # Starts the names of a backfill's files. Those of an append have no underscore.


@contextmanager
def out_folder(job_file: JobFile, folder: Location, inputs: Sequence[Location] = ()) -> Iterator["OutFolder"]:
    """Holds the folder. `inputs` are those that the batch has besides the job's."""
    _check_place(job_file, folder, inputs)
    is_new = not folder.exists()
    try:
        with lock.hold(folder) as confirm_held:
            _remove_attempts(folder)
            out = OutFolder(folder, confirm_held)
            try:
                yield out
            finally:
                out.clean_up()
    finally:
        if is_new:
            folder.delete_if_empty()


def _remove_attempts(folder: Location, is_top: bool = True) -> None:
    """What a killed run left in the folder, or in its hidden folders."""
    for name, info in folder.entries(recursive=False, prefix="_").items():
        is_attempt = re.fullmatch(f"{ATTEMPT_PREFIX}[0-9a-f]{{32}}", name)
        if is_attempt and info.is_file:
            (folder / name).delete()
        elif is_attempt:
            pruning.remove(folder / name, ".*")
        elif is_top and name.startswith("_") and "=" not in name and not info.is_file:
            _remove_attempts(folder / name, is_top=False)


def _check_place(job_file: JobFile, folder: Location, inputs: Sequence[Location]) -> None:
    if any(reserved.real().holds(folder.real()) for reserved in Store.of(job_file).own_folders):
        raise InputError(f"--out {folder} lies among the job's published runs. Choose another folder.")
    sources = [*inputs, *(Location.parse(path, job_file.folder) for path in job_file.job.paths().values())]
    if clash := next((source for source in sources if would_find(source, folder / "scored-0.parquet")), None):
        raise InputError(
            f"--out {folder} lies within the input {clash}, and would be read as input. Choose another folder."
        )
    if folder.info().is_file:
        raise InputError(f"--out {folder} is a file. Name a folder.")


class OutFolder:
    """Call `start`, let the tasks write the files that it returns, and then call `finish`."""

    def __init__(self, folder: Location, confirm_held: lock.Confirm) -> None:
        self.folder, self._confirm_held = folder, confirm_held
        self.work = folder / f"{ATTEMPT_PREFIX}{uuid.uuid4().hex}"  # For scratch files. Executors can reach it.
        self._files: dict[str, Location] = {}
        self._old_summary: bytes | None = None
        self._added: list[Location] = []

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def given(self) -> dict[str, str]:
        """The values that the folder's path gives, by the folded names of their columns."""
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
            return all(column is not None and _is_all(column, values[folded(name)]) for column in columns)

        return [name for name in schema.names if folded(name) in values and name in readable and is_given(name)]

    def start(self, names: Sequence[str]) -> list[Location]:
        """Where to write the files that will have these names."""
        if self.folder.renames:
            # Without their extension, so that no reader's wildcard finds them.
            self._files = {name: self.work / f"{name}.tmp" for name in names}
        else:
            self._files = {name: self.folder / name for name in names}
            present = self.folder.entries(recursive=False).keys()
            self._added = [file for name, file in self._files.items() if name not in present]
            if SUMMARY in present and present.isdisjoint(names):
                self._old_summary = (self.folder / SUMMARY).read()
            self._mark_unfinished()
        return [self._files[name] for name in names]

    def finish(
        self, summary: BatchSummary, rows: Mapping[str, int], same: SameRows | None = None, replaces: str | None = None
    ) -> None:
        """Puts the files in place, and the summary last. `rows` counts each file's.

        Earlier files whose names match `replaces` are removed. Without it the folder gathers batch after batch, and
        keeps a summary of each.
        """
        self._added, self._old_summary = [], None
        self._mark_unfinished()
        # First, so that even a reader who ignores the summary never gets old and new rows together.
        for name in self.folder.entries(recursive=False) if replaces else ():
            if re.fullmatch(replaces or "", name) and self._files.get(name) != self.folder / name:
                (self.folder / name).delete()
        for name, file in self._files.items():
            file.sync()
            if file != self.folder / name:
                file.move_to(self.folder / name)
        content = summary.model_copy(update={"files": dict(rows)}).model_dump_json(indent=1).encode()
        if not replaces and rows:  # Named after a file, so that a repeated run replaces it.
            (self.folder / SUMMARIES / f"{min(rows).removesuffix('.parquet')}.json").write(content)
        self.folder.sync()
        self._confirm_held()
        (self.folder / SUMMARY).write(content)
        self.folder.sync()

    def clean_up(self) -> None:
        """A run that failed takes back what it wrote in place. If it overwrote nothing, all is then as it was."""
        with suppress(OSError, KeyfoldError):  # The next run tries again, and the first error matters more.
            pruning.remove(self.work, ".*")
            self._confirm_held()
            for file in self._added:
                file.delete()
            if self._old_summary is not None:
                (self.folder / SUMMARY).write(self._old_summary)

    def _mark_unfinished(self) -> None:
        self._confirm_held()
        (self.folder / SUMMARY).delete()
        self.folder.sync()


def _is_all(column: pa.Array, spelled: str) -> bool:
    column = decoded(column)
    with suppress(pa.ArrowException):
        return pc.equal(column, texts([spelled]).cast(column.type)[0]).true_count == len(column)
    return False
