"""Gives each column one name and one type over all the files that have it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from keyfold.config.job import Role
from keyfold.config.patterns import folded, tidied
from keyfold.errors import InputError, listing
from keyfold.io import spark_types
from keyfold.io.conventions import Conventions
from keyfold.io.inputs import InputFile, Inputs, Types
from keyfold.io.parquet import Footer, read_batches
from keyfold.io.times import check_zones
from keyfold.io.types import as_meant, common_type, describe, is_time, plain

if TYPE_CHECKING:
    from keyfold.io import csv


@dataclass(frozen=True)
class Occurrence:
    """A column in a run of files of one shape: its parquet type, its CSV values, or its values in folder names."""

    file: InputFile
    name: str
    declared: pa.DataType | None = None
    profile: "csv.ColumnProfile | None" = None
    partitions: Sequence[str | None] = ()

    @property
    def has_typed_values(self) -> bool:
        return (
            isinstance(self.file.content, Footer)
            and self.declared is not None
            and self.name not in self.file.content.empty
        )


def reconcile(
    files: Sequence[InputFile],
    spellings: Iterable[str],
    labels: Collection[str],
    is_needed: Callable[[str], bool],
    saved: Types | None = None,
    conventions: Mapping[str, Any] | None = None,
    zones: Mapping[str, str | None] | None = None,
    of_training: Collection[str | None] = (),
) -> Inputs:
    """Reads the files as a full build would read them together with the files that gave `saved` and `conventions`.

    So a saved type is kept if it holds the new values, and is otherwise widened. A name is spelled as in `saved` or
    `spellings` if it is there, and else as in the first file. The `labels` mean nothing in test files, which may lack
    them or hold anything in them. No fault is found with a column that is not needed. `zones` has the job's
    columns of times by their folded names, each with any zone that the job gives it. Test files need no column that is
    `of_training` alone, such as the weight.
    """
    saved_types, label_names = {folded(name): type_ for name, type_ in (saved or {}).items()}, set(map(folded, labels))
    runs = [list(run) for _, run in groupby(files, _shape)]
    seen = [list(_occurrences(run, saved_types)) for run in runs]
    occurrences = [occurrence for columns in seen for occurrence in columns]
    first = [*(saved or ()), *spellings, *(tidied(occurrence.name) for occurrence in occurrences)]
    names = {folded(name): name for name in reversed(first)}

    def identity(occurrence: Occurrence) -> tuple[str, bool]:
        name = folded(occurrence.name)
        return name, occurrence.file.role == "test" and name in label_names

    by_column: dict[tuple[str, bool], list[Occurrence]] = defaultdict(list)
    for occurrence in occurrences:
        by_column[identity(occurrence)].append(occurrence)
    settled = Conventions(conventions or {}, _profiles(occurrences))
    agreed: dict[tuple[str, bool], pa.DataType] = {}
    for (name, is_dummy), column in by_column.items():
        try:
            if is_dummy:
                agreed[name, is_dummy] = _agree(names[name], column, pa.null(), Conventions({}, _profiles(column)), {})
            else:
                was = saved_types.get(name, pa.null())
                agreed[name, is_dummy] = _agree(names[name], column, was, settled, zones or {})
        except InputError:
            if is_needed(names[name]) and not is_dummy:
                raise
            agreed[name, is_dummy] = pa.null()

    types: dict[Role, Types] = defaultdict(dict)
    shapes: dict[Role, list[tuple[InputFile, set[str]]]] = defaultdict(list)
    for run, columns in zip(runs, seen, strict=True):
        types[run[0].role] |= {names[folded(column.name)]: agreed[identity(column)] for column in columns}
        if run[0].rows:
            oldest = min(run, key=lambda file: file.source.modified_ns)
            shapes[oldest.role].append((oldest, {folded(column.name) for column in columns}))
    for role, table in shapes.items():
        added = set(settled.added.get(role, ())) | (_added_later(types[role], table, saved_types) - label_names)
        required = [
            n for n in types[role] if folded(n) not in added and is_needed(n) and (role != "test" or n not in labels)
        ]
        _check_complete([shape for shape in table if not shape[0].omits_nulls], required)
        settled.added[role] = sorted(added)
        if role != "test":  # An old file may come again. Rows to score must have every column that the job uses.
            types[role] |= {
                names[n]: saved_types[n] for n in sorted(added & saved_types.keys()) if names[n] not in types[role]
            }
    in_folders = {*settled.folders, *(folded(each.name) for each in occurrences if each.partitions)}
    known = (saved or {}) | types.get("train", {})
    for role in types:
        of_role = [file for file in files if file.role == role]
        _check_are_rows(of_role)
        # Beside a new column, an absent one may have been renamed.
        if all(file.omits_nulls for file in of_role) and types[role].keys() <= (saved or known).keys():
            optional = {*labels, *of_training} if role == "test" else set()
            omitted = {name for name in known if name not in optional and folded(name) not in in_folders}
            types[role] = {name: known[name] for name in known if name in omitted or name in types[role]} | types[role]
    return Inputs(files, dict(types), settled.to_json())


def _shape(file: InputFile) -> object:
    """Files of one shape are reconciled as one, so that thousands cost little more."""
    columns = (file.content.columns, file.content.empty) if isinstance(file.content, Footer) else file.content.bundle
    return file.role, file.rows > 0, columns, file.source.partitions().keys(), file.source.partitions(True).keys()


def _occurrences(run: Sequence[InputFile], saved: Collection[str]) -> Iterator[Occurrence]:
    file = run[0]
    if isinstance(file.content, Footer):
        yield from (Occurrence(file, name, declared=type_) for name, type_ in file.content.columns)
    else:
        profiles = file.content.bundle.profile.columns
        yield from (Occurrence(file, name, profile=profile) for name, profile in profiles.items())
    # A batch may be a single partition, whose column then stands in the path above it.
    stored, below = set(map(folded, file.names)), file.source.partitions()
    for name in file.source.partitions(whole_path=True):
        if folded(name) not in stored and (name in below or folded(name) in saved):
            yield Occurrence(file, name, partitions=[each.source.partitions(whole_path=True)[name] for each in run])


def _profiles(occurrences: Iterable[Occurrence]) -> "list[csv.ColumnProfile]":
    return [occurrence.profile for occurrence in occurrences if occurrence.profile]


def _added_later(types: Types, table: Sequence[tuple[InputFile, set[str]]], saved: Collection[str]) -> set[str]:
    """The columns that a table did not have from its start: in the saved run, or in its first and its oldest file."""
    _, oldest = min(table, key=lambda shape: shape[0].source.modified_ns)
    return set(map(folded, types)) - (set(saved) or table[0][1] & oldest)


def _check_complete(table: Sequence[tuple[InputFile, set[str]]], required: Sequence[str]) -> None:
    for file, names in table:
        if absent := [name for name in required if folded(name) not in names]:
            raise InputError(
                f"{file.source} lacks {listing(absent)}, which other files of its table have. A later file may add "
                "columns, but not drop or rename them. Mend it, or leave them out with `data.columns`."
            )


def _check_are_rows(table: Sequence[InputFile]) -> None:
    """JSON lines may lack any column, so a note such as `schema.json` would pass for a row."""
    largest = max(table, key=lambda file: file.rows)
    usual = set(map(folded, largest.names))
    for file in (file for file in table if file.omits_nulls):
        unknown = [name for name in file.names if folded(name) not in usual]
        shared = len(file.names) - len(unknown)
        if shared < min(len(unknown), len(usual)):
            raise InputError(
                f"{file.source} has mostly other fields than {largest.source}, such as {listing(unknown[:3])}. If it "
                "holds no rows, start its name with _. If it does, write every column in both, with null for no value."
            )


def _agree(
    name: str, column: Sequence[Occurrence], saved: pa.DataType, settled: Conventions, zones: Mapping[str, str | None]
) -> pa.DataType:
    """Parquet files' types come first. Text in CSV files and folder names then widens the type where it must."""
    agreed, witness = saved if is_time(saved) else plain(saved), "the published run"
    column = _as_meant(column, saved)
    for occurrence in column:
        if spark_types.is_refused(occurrence.declared):
            raise spark_types.refusal(occurrence.file.source, name, occurrence.declared)
        # A run in format 1 has Spark's intervals as the integers that they are stored as.
        if occurrence.has_typed_values and (saved, occurrence.declared) != (pa.int64(), pa.duration("us")):
            if (merged := common_type(agreed, occurrence.declared)) is None:
                raise InputError(
                    f'the column "{name}" is {describe(agreed)} in {witness} but {describe(occurrence.declared)} in '
                    f"{occurrence.file.source}, and these types cannot be reconciled. Save it with one type in both."
                )
            agreed, witness = merged, str(occurrence.file.source) if merged != agreed else witness
    if profiles := _profiles(column):
        agreed = settled.type_with_csv(name, agreed, profiles)
    is_job_time = folded(name) in zones
    check_zones(name, _zones(column, saved, as_written=is_job_time), zones.get(folded(name)))
    agreed = settled.type_with_folders(name, agreed, {value for each in column for value in each.partitions})
    declared = (occurrence.declared for occurrence in column if occurrence.declared is not None)
    return next((type_ for type_ in (agreed, *declared) if not pa.types.is_null(type_)), agreed)


def _as_meant(column: Sequence[Occurrence], saved: pa.DataType) -> Sequence[Occurrence]:
    """Where types clash, a file's first values may settle it: they may be times as text, or all empty or NaN."""
    kinds = [each.declared for each in column if each.has_typed_values]
    known = [type_ for type_ in (saved, *kinds) if not pa.types.is_null(type_)]
    if all(common_type(known[0], type_) for type_ in known):
        return column
    expected = next(filter(is_time, known), known[0]) if pa.types.is_null(saved) else saved

    def as_found(each: Occurrence) -> Occurrence:
        source = each.file.source
        if not each.has_typed_values or source.overlay or common_type(expected, each.declared):
            return each
        if source.table is None:
            values = next(read_batches((each.file.copy or source).location, [each.name]))[0]
        else:
            values = source.table[each.name].combine_chunks()
        found = as_meant(values, expected, f'{source}, "{each.name}"').type
        return replace(each, declared=found) if common_type(expected, found) else each

    return list(map(as_found, column))


def _zones(column: Sequence[Occurrence], saved: pa.DataType, as_written: bool) -> dict[str | None, str]:
    """Each zone that the column's timestamps have, or None, with a place where they have it."""
    types = [("the published run", saved)]
    types += [(str(each.file.source), each.declared) for each in column if each.has_typed_values]
    types += [(p.file, p.fits[p.convention].type) for p in _profiles(column) if p.convention]
    zones = {type_.tz: place for place, type_ in types if pa.types.is_timestamp(type_)}
    return zones | {zone: p.file for p in _profiles(column) if as_written and p.convention for zone in p.zones}
