"""From chunks to datasets: their columns get one name and one type, and their rows are cut into splits."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from keyfold.config.job import STAND_INS, Job
from keyfold.config.patterns import folded, is_pattern, matches
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.saved_state import SavedState
from keyfold.driver.widening import type_group, widened
from keyfold.engine import sizing
from keyfold.engine.datasets import Context, SplitDataset
from keyfold.engine.identity.indexing import Marks, RowNumbers
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import SKIPPED
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.errors import InputError, InputValueError, listing
from keyfold.io.arrays import texts
from keyfold.io.expressions import names_in
from keyfold.io.inputs import InputFile, Inputs, Types, look_at
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.parquet import Footer, footer_of
from keyfold.io.reconcile import reconcile
from keyfold.io.sources import SourceFile
from keyfold.io.splits import ParquetSource, Split, as_parquet, cut
from keyfold.io.staging import Staging
from keyfold.io.types import conform
from keyfold.monitoring.sampling import FileNumbers
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk
from keyfold.store.runs import Store

_NARROW = pa.schema([(name, pa.int64()) for name in ("key", "time", "value")])  # Other tables are not written out.


@dataclass(frozen=True)
class ChunkReader:
    """Some chunks that have been looked at, and the plan in their types."""

    plan: Plan
    inputs: Inputs
    staging: Staging
    context: Context
    split_rows: int

    @classmethod
    def beside(cls, saved: SavedState, chunks: Sequence[Chunk], context: Context) -> "ChunkReader":
        """Reads later chunks as a full build would read them together with the state's."""
        job, settings = saved.plan.job, saved.catalog.settings
        of_builds = Store.of(saved.plan.job_file).staged
        staging = Staging(context.scratch / "staged", job.data, map_tasks=converter(context), earlier=of_builds)
        inputs = look_at_chunks(job, chunks, staging, saved.catalog.types, settings.conventions)
        reader = cls(widened(saved.plan, inputs.types), inputs, staging, context, settings.split_rows)
        for role, types in inputs.types.items():
            check_columns(reader.plan, role, types, str(next(chunk for chunk in chunks if chunk.role == role)))
        staging.convert_all(inputs.bundles)
        return reader

    def including(self, saved: SavedState, chunks: Iterable[Chunk]) -> "ChunkReader":
        more = {_key(chunk.role, chunk.source.location): chunk for chunk in chunks}
        if more.keys() <= self._files.keys():
            return self
        more |= {key: Chunk.of(file.role, file.source) for key, file in self._files.items()}
        return self.beside(saved, [*more.values()], self.context)

    @cached_property
    def _files(self) -> dict[tuple[Role, Location], InputFile]:
        return {_key(file.role, file.source.location): file for file in self.inputs.files}

    @cached_property
    def reader(self) -> RowReader:
        types = {"test": self.plan.reader.types["train"], **self.plan.reader.types, **self.inputs.types}
        return replace(self.plan.reader, types=types)

    def files(self, chunks: Iterable[Chunk]) -> list[ParquetSource]:
        files = ((chunk.role, self._files[_key(chunk.role, chunk.source.location)]) for chunk in chunks)
        return [replace(as_parquet(file, self.inputs, self.staging), role=role) for role, file in files]

    def dataset(self, chunks: Sequence[Chunk], name: object, share_files: bool = True) -> SplitDataset:
        """The rows that count. `name` sets its scratch files apart from those of other datasets."""
        skipped = Marks.of(SKIPPED, {chunk: chunk.skipped for chunk in chunks})
        return self.dataset_of(self.files(chunks), name, share_files).with_sidecar(skipped)

    def dataset_of(self, files: Sequence[ParquetSource], name: object, share_files: bool = True) -> SplitDataset:
        engine, own = (
            self.plan.job.engine,
            sorted(main_files(files, self.reader), key=lambda file: file.role != "train"),
        )
        splits: list[Split] = cut(own, self.split_rows, share_files)
        spare = 0 if share_files else len(splits) - len(cut(own, self.split_rows))
        for role in dict.fromkeys(file.role for file in files if file.role not in OWN_ROLES):
            of_role = [file for file in files if file.role == role]
            narrow = sizing.split_rows(sum(file.rows for file in of_role), _NARROW, self.context.runner.slots)
            size = self.split_rows if role in self.plan.sides else engine.split_rows or narrow
            splits += [replace(split, number=len(splits) + split.number) for split in cut(of_role, size)]
        reader = self.reader.with_sidecar(RowNumbers()).with_sidecar(FileNumbers())
        return SplitDataset(reader, splits, self.split_rows, self.context.within(name), engine.buckets, spare)


def scratch_source(place: Location, role: Role) -> ParquetSource:
    """Rows that a task has written as an input file would have them."""
    file = SourceFile.of(place, place.name, place.info())
    file.table, file.is_frame = place.get() if isinstance(place, MemoryFolder) else None, True
    return ParquetSource(file, file, role, footer_of(file).row_groups, {})


def _key(role: Role, location: Location) -> tuple[Role, Location]:
    return table_of(role), location


def converter(context: Context) -> Callable[[Callable[[int], Any], int], list[Any]]:
    """What runs the conversion of large files as tasks."""
    return lambda task, count: context.runner.map(task, count, "Converting to parquet", context.progress)


def look_at_chunks(
    job: Job,
    chunks: Sequence[Chunk],
    staging: Staging,
    saved: Mapping[Role, Types] | None = None,
    conventions: Mapping[str, Any] | None = None,
) -> Inputs:
    """It notes each chunk's number of rows."""
    chunks = sorted(chunks, key=lambda chunk: chunk.role != "train")
    files = look_at([(chunk.role, chunk.source) for chunk in chunks], staging)
    for chunk, file in zip(chunks, files, strict=True):
        chunk.rows = file.rows
    return reconcile_tables(job, files, saved, conventions)


def check_columns(plan: Plan, role: Role, given: Collection[str], called: str, also: Iterable[str] = ()) -> None:
    """Of later rows: they must have what the job needs, and nothing that it makes."""
    saved = plan.reader.types["train" if role in OWN_ROLES else role]
    needed = plan.stored_needs(role) | (plan.reader.with_sources(also) if also else set())
    if absent := [name for name in saved if name not in given and name in needed]:
        raise InputValueError(f"{called} lacks {listing(absent)}, which the job needs. Add what is missing.")
    made = set(map(folded, plan.made)) if type_group(plan.job, role) == OWN_TABLE else ()
    if clashes := [name for name in given if name not in saved and folded(name) in made]:
        raise InputValueError(f"{called} has {listing(clashes)}, which the job makes itself. Give it the raw rows.")


def main_files(files: Sequence[ParquetSource], reader: RowReader) -> list[ParquetSource]:
    """The train and test files, less those whose folder names alone show that `data.where` takes none of their rows."""
    main = [file for file in files if file.role in OWN_ROLES]
    if not (where := reader.selection.where):
        return main

    def may_pass(file: ParquetSource) -> bool:
        types = reader.types[file.role]
        values = {folded(name): value for name, value in file.partitions.items()}
        if not all(folded(name) in values and name in types for name in where.needs):
            return True
        row = {
            name: conform(texts([values[folded(name)]]), types[name], reader.data.markers(name), str(file.source))
            for name in where.needs
        }
        return bool(where.evaluate(row, 1).true_count)

    # One file always stays, so that an empty result takes the same path as any other.
    return list(filter(may_pass, main)) or main[:1]


def reconcile_tables(
    job: Job,
    files: Sequence[InputFile],
    saved: Mapping[Role, Types] | None = None,
    conventions: Mapping[str, Any] | None = None,
) -> Inputs:
    """Tables that share their columns agree on the types. Any other table's `id` or `time` is its own affair."""
    types: dict[Role, Types] = {}
    settled = dict(conventions or {})

    def settle(group: Role, known: Mapping[Role, Types]) -> None:
        earlier = [columns for role, columns in known.items() if type_group(job, role) == group]
        inputs = reconcile(
            [file for file in files if type_group(job, file.role) == group],
            job.names(),
            job.data.labels,
            needed_by(job, group),
            {name: type_ for columns in reversed(earlier) for name, type_ in columns.items()},
            settled.get(group),
            job.zones(group),
            [job.data.weight, job.folds.column],
        )
        types.update(inputs.types)
        settled[group] = inputs.conventions

    for group in (groups := dict.fromkeys(type_group(job, file.role) for file in files)):
        settle(group, saved or {})
    # A CSV file cannot say that its digits are text, but the table that it shares a key with can.
    shared = job.shared_keys() if saved is None else set()
    text = {name for columns in types.values() for name in shared & columns.keys() if columns[name] == pa.string()}
    for group in groups if text else ():
        members = [file for file in files if type_group(job, file.role) == group]
        found = {file.role: types[file.role] for file in members}
        as_text = {role: found[role] | dict.fromkeys(text & found[role].keys(), pa.string()) for role in found}
        if as_text != found and not any(isinstance(file.content, Footer) for file in members):
            settle(group, as_text)
    return Inputs(files, types, settled)


def needed_by(job: Job, group: Role = OWN_TABLE) -> Callable[[str], bool]:
    """Whether the job publishes or mentions an input column."""
    named = set(map(folded, job.names()))
    expressions = job.expressions()
    if group != OWN_TABLE:
        named -= set() if any("*" in entry.names() for entry in job.features) else {"*"}  # That of `data.columns`.
        expressions = job.table_expressions()
    for sql in expressions if "*" not in named else ():
        with suppress(InputError):  # Reported later, with its place.
            named |= names_in(sql)
    patterns = list(filter(is_pattern, named))

    def is_needed(name: str) -> bool:
        is_named = "*" in named or folded(name) in named or any(matches(pattern, name) for pattern in patterns)
        return is_named and name not in STAND_INS

    return is_needed
