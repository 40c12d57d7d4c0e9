"""Gives each column one name and one type over all the files that have it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from keyfold.config.job import Role
from keyfold.errors import InputError, listing
from keyfold.io import csv
from keyfold.io.inputs import InputFile, Inputs, Types, folded
from keyfold.io.parquet import Footer
from keyfold.io.types import common_type, describe, type_of_text


@dataclass(frozen=True)
class Sighting:
    """A column in one file: its parquet type, its CSV values, or its value in a folder's name."""

    file: InputFile
    name: str
    declared: pa.DataType | None = None
    survey: csv.ColumnSurvey | None = None
    partition: str | None = None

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
) -> Inputs:
    """A name is spelled as in `saved` or `spellings` if it is there, and else as in the first file.

    A `saved` type wins over any other. The `labels` mean nothing in test files, which may lack them or hold anything
    in them. No fault is found with a column that is not needed.
    """
    fixed = {folded(name): type_ for name, type_ in (saved or {}).items()}
    seen = [list(_sightings(file, fixed)) for file in files]
    first = [*(saved or ()), *spellings, *(sighting.name.strip() for own in seen for sighting in own)]
    names = {folded(name): name for name in reversed(first)}

    def identity(sighting: Sighting) -> tuple[str, bool]:
        name = folded(sighting.name)
        return name, sighting.file.role == "test" and name in map(folded, labels)

    by_column: dict[tuple[str, bool], list[Sighting]] = defaultdict(list)
    for sighting in (sighting for own in seen for sighting in own):
        by_column[identity(sighting)].append(sighting)
    agreed = {}
    for (name, is_dummy), sightings in by_column.items():
        try:
            agreed[name, is_dummy] = _agree(names[name], sightings, None if is_dummy else fixed.get(name))
        except InputError:
            if is_needed(names[name]) and not is_dummy:
                raise
            agreed[name, is_dummy] = pa.null()

    types: dict[Role, Types] = defaultdict(dict)
    for file, own in zip(files, seen, strict=True):
        types[file.role] |= {names[folded(sighting.name)]: agreed[identity(sighting)] for sighting in own}
    required = {
        role: {folded(name): name for name in own if is_needed(name) and (role != "test" or name not in labels)}
        for role, own in types.items()
    }
    for file, own in zip(files, seen, strict=True):
        _check_complete(file, own, required[file.role])
    return Inputs(files, dict(types))


def _sightings(file: InputFile, saved: Mapping[str, pa.DataType]) -> Iterator[Sighting]:
    if isinstance(file.content, Footer):
        yield from (Sighting(file, name, declared=type_) for name, type_ in file.content.columns)
    else:
        yield from (Sighting(file, name, survey=survey) for name, survey in file.content.columns.items())
    # A batch may be a single partition, whose column then stands in the path above it.
    own, below = set(map(folded, file.names)), file.source.partitions()
    for name, value in file.source.partitions(whole_path=True).items():
        if folded(name) not in own and (name in below or folded(name) in saved):
            yield Sighting(file, name, partition=value)


def _check_complete(file: InputFile, own: Sequence[Sighting], required: Mapping[str, str]) -> None:
    if file.rows and (absent := required.keys() - {folded(sighting.name) for sighting in own}):
        raise InputError(
            f"{file.source} lacks {listing(name for key, name in required.items() if key in absent)}, which other "
            f"files of its table have. Give every file the same columns, or choose some in `data.columns`."
        )


def _agree(name: str, sightings: Sequence[Sighting], saved: pa.DataType | None) -> pa.DataType:
    """Parquet files' types win. Only where they have no values does text decide."""
    agreed, witness = pa.null() if saved is None else saved, "the published run"
    for sighting in sightings:
        if sighting.has_typed_values:
            if (merged := common_type(agreed, sighting.declared)) is None:
                raise InputError(
                    f'the column "{name}" is {describe(agreed)} in {witness} but {describe(sighting.declared)} in '
                    f"{sighting.file.source}, and these types cannot be reconciled. Save it with one type in both."
                )
            agreed, witness = merged, str(sighting.file.source) if merged != agreed else witness
    if saved is not None and not pa.types.is_null(saved):
        return saved
    if pa.types.is_null(agreed) and (surveys := [sighting.survey for sighting in sightings if sighting.survey]):
        agreed = csv.decide_type(name, surveys)
    if pa.types.is_null(agreed) and any(sighting.partition for sighting in sightings):
        agreed = type_of_text([sighting.partition for sighting in sightings])
    declared = (sighting.declared for sighting in sightings if sighting.declared is not None)
    return next((type_ for type_ in (agreed, *declared) if not pa.types.is_null(type_)), agreed)
