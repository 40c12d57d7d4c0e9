"""A job's input files, and the one name and type that each of their columns gets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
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
from keyfold.io.types import common_type, describe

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


Sighting = tuple[InputFile, str, "pa.DataType | csv.ColumnSurvey"]  # A column in one file, under its name there.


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


def reconcile(files: Sequence[InputFile], spellings: Iterable[str], target: str) -> Inputs:
    """Gives each column one name and one type over all files.

    A name is spelled as in `spellings` if it is there, and else as in the first file. The target means nothing
    in test files, which may lack it or hold anything in it.
    """
    names = {folded(name): name for name in reversed([*spellings, *(n.strip() for f in files for n in f.names)])}
    apart = {folded(target)}
    sightings: dict[tuple[str, Role | None], list[Sighting]] = defaultdict(list)
    for file in files:
        columns = file.content.columns if isinstance(file.content, Footer) else file.content.columns.items()
        for name, seen in columns:
            sightings[folded(name), file.role if folded(name) in apart else None].append((file, name, seen))
    agreed = {(name, role): _agree(names[name], seen) for (name, role), seen in sightings.items()}

    types: dict[Role, Types] = {}
    for role in dict.fromkeys(file.role for file in files):
        own = [file for file in files if file.role == role]
        present = dict.fromkeys(folded(name) for file in own for name in file.names)
        _check_same_columns(own, {name: names[name] for name in present if role == "train" or name not in apart})
        types[role] = {names[name]: agreed[name, role if name in apart else None] for name in present}
    return Inputs(files, types)


def _check_same_columns(files: Sequence[InputFile], expected: Mapping[str, str]) -> None:
    for file in files:
        if file.rows and (absent := expected.keys() - map(folded, file.names)):
            lacking = listing(name for key, name in expected.items() if key in absent)
            raise InputError(
                f"{file.source} lacks {lacking}, which other {file.role} files have. Give every file the same columns."
            )


def _agree(name: str, sightings: Sequence[Sighting]) -> pa.DataType:
    """Parquet files' types win. Only where they have no values do the CSV files' values decide."""
    agreed, declared, witness = pa.null(), pa.null(), sightings[0][0]
    for file, own_name, seen in sightings:
        if isinstance(file.content, Footer) and own_name in file.content.empty:
            declared = seen if pa.types.is_null(declared) else declared
        elif isinstance(seen, pa.DataType):
            if (merged := common_type(agreed, seen)) is None:
                raise InputError(
                    f'the column "{name}" is {describe(agreed)} in {witness.source} but {describe(seen)} in '
                    f"{file.source}, and these types cannot be reconciled. Save it with one type in both."
                )
            agreed, witness = merged, file if merged != agreed else witness
    surveys = [seen for _, _, seen in sightings if isinstance(seen, csv.ColumnSurvey)]
    if pa.types.is_null(agreed) and surveys:
        agreed = csv.decide_type(name, surveys)
    return declared if pa.types.is_null(agreed) else agreed
