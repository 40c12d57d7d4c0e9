"""A job's input files, and what a first look at each finds."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa

from keyfold.config.job import Role
from keyfold.errors import InputError, listing
from keyfold.io import csv
from keyfold.io.parquet import Footer, read_footer
from keyfold.io.sources import SourceFile
from keyfold.io.staging import Staging

MAX_COLUMNS = 20_000
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".orc", ".avro", ".feather", ".arrow", ".pkl", ".pickle"}

Types = dict[str, pa.DataType]


def folded(name: str) -> str:
    """Names that differ only in case or padding are one name, as they are to Spark and to SQL."""
    return name.strip().lower()


@dataclass(frozen=True)
class InputFile:
    """An input file, and what a look at it found."""

    source: SourceFile
    role: Role
    content: Footer | csv.Survey

    @property
    def names(self) -> list[str]:
        return (
            [name for name, _ in self.content.columns] if isinstance(self.content, Footer) else [*self.content.columns]
        )

    @property
    def rows(self) -> int:
        if isinstance(self.content, Footer):
            return sum(group.rows for group in self.content.row_groups)
        return self.content.rows


@dataclass(frozen=True)
class Inputs:
    files: Sequence[InputFile]
    types: Mapping[Role, Types]

    def why_text(self, column: str) -> str | None:
        """A value that kept a CSV column from being read as numbers."""
        surveys = [file.content for file in self.files if isinstance(file.content, csv.Survey)]
        found = [seen for survey in surveys for name, seen in survey.columns.items() if folded(name) == folded(column)]
        return csv.why_text(found) if found else None


def look_at(sources: Sequence[tuple[Role, SourceFile]], staging: Staging) -> list[InputFile]:
    """Reads each parquet file's footer and surveys each CSV file."""

    def look(role: Role, source: SourceFile) -> InputFile:
        file = InputFile(source, role, read_footer(source.location) if _is_parquet(source) else staging.survey(source))
        _check_names(file)
        return file

    # Threads hide a store's latency. On a disk they would only have several surveys compete for memory.
    with ThreadPoolExecutor(1 if all(source.location.is_local for _, source in sources) else 8) as pool:
        return list(pool.map(lambda pair: look(*pair), sources))


def _is_parquet(source: SourceFile) -> bool:
    suffix = PurePosixPath(source.name).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{source}: keyfold reads parquet and CSV, not {suffix} files. Save it as one of those.")
    if suffix in (".parquet", ".pq", ".csv", ".tsv"):
        return suffix in (".parquet", ".pq")
    with source.location.open() as file:
        return file.read(4) == b"PAR1"


def _check_names(file: InputFile) -> None:
    if len(file.names) > MAX_COLUMNS:
        raise InputError(f"{file.source} has {len(file.names):,} columns, and the limit is {MAX_COLUMNS:,}. Drop some.")
    seen: dict[str, str] = {}
    for name in file.names:
        if folded(name) in seen:
            twins = listing([seen[folded(name)], name])
            raise InputError(
                f"{file.source}: the columns {twins} have one name, since case does not count. Rename one."
            )
        seen[folded(name)] = name
