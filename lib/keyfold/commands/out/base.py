"""What a folder and a table have in common as `--out`."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from keyfold.commands.out.same_rows import SameRows
from keyfold.engine.datasets import Context
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.timing import Timing
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import KeyfoldError
from keyfold.io.location import ATTEMPT_PREFIX, Location
from keyfold.io.splits import Split
from keyfold.monitoring.summary import BatchSummary
from keyfold.progress import Progress
from keyfold.store import lock, pruning

# pandas and Spark skip names that start with an underscore, and DuckDB those that do not end in ".parquet".
SUMMARY, SUMMARIES = "_summary.json", "_summaries"


class Out(ABC):
    """Call `start`, let the tasks write the files that it returns, and then call `finish`."""

    is_table = False

    def __init__(self, folder: Location, confirm_held: lock.Confirm, runner: Runner, progress: Progress) -> None:
        self.folder, self._confirm_held = folder, confirm_held  # It has the lock, the summaries and the ledger.
        self.work = folder / f"{ATTEMPT_PREFIX}{uuid.uuid4().hex}"  # For scratch files. Executors can reach it.
        self.copy: Location | None = None  # A folder that also gets the batch's files, as they were written.
        self._context = Context(runner, progress, self.work / "replacing")
        self._files: dict[str, Location] = {}

    @property
    def written_in(self) -> Location:
        return self.work

    @property
    def given(self) -> dict[str, str]:
        """The values that the folder's path gives, by the folded names of their columns."""
        return {}

    def partition_columns(self, schema: pa.Schema, reader: RowReader, splits: Sequence[Split]) -> list[str]:
        """Those to leave out of the files."""
        return []

    def day(self, timing: Timing | None) -> str:
        """The folder's name, if it is one of a folder for each day. Those are one table, with one ledger."""
        return ""

    def present(self, names: Collection[str], day: str) -> set[str]:
        """Of the files that earlier batches wrote to that day's folder, those whose rows may be there."""
        return set(names)

    def withdraw(self, names: Collection[str], day: str) -> None:
        """Removes files from the folder of another day."""
        raise NotImplementedError

    def start(self, names: Sequence[str]) -> list[Location]:
        """Where to write the files that will have these names."""
        # Without their extension, so that no reader's wildcard finds them.
        self._files = {name: self.work / f"{name}.tmp" for name in names}
        return [self._files[name] for name in names]

    def finish(
        self, summary: BatchSummary, rows: Mapping[str, int], same: SameRows, replaces: str | None = None
    ) -> None:
        """Puts the rows in place of earlier scores of the `same` rows. `rows` counts each file's.

        In a folder, earlier files whose names match `replaces` are removed. Otherwise it gathers batch after batch, as
        a table does, and keeps a summary of each.
        """
        if self.copy:
            task = _Copying([(file, self.copy / name) for name, file in self._files.items()])
            self._context.runner.map(task, len(self._files), "Keeping the rows", self._context.progress)
        self._publish(summary, rows, same, replaces)

    @abstractmethod
    def _publish(
        self, summary: BatchSummary, rows: Mapping[str, int], same: SameRows, replaces: str | None
    ) -> None: ...

    def _kept_summary(self, file: str) -> Location:
        return self.folder / SUMMARIES / f"{file.removesuffix('.parquet')}.json"

    def _write_summary(self, summary: BatchSummary, kept_as: str | None) -> None:
        content = summary.model_dump_json(indent=1).encode()
        if kept_as:  # Named after a file, so that a repeated run replaces it.
            self._kept_summary(kept_as).write(content)
        self.folder.sync()
        self._confirm_held()
        (self.folder / SUMMARY).write(content)
        self.folder.sync()

    def recover(self) -> None:
        """From a run that was killed."""
        _remove_attempts(self.folder)

    def clean_up(self) -> None:
        with suppress(OSError, KeyfoldError):  # The next run tries again, and the first error matters more.
            pruning.remove(self.work, ".*")


@dataclass(frozen=True)
class _Copying:
    pairs: Sequence[tuple[Location, Location]]

    def __call__(self, number: int) -> None:
        source, destination = self.pairs[number]
        source.copy_to(destination)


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
