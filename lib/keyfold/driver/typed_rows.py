"""A table in memory, read as a file with the same columns would be."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from keyfold.config.job import Job
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.reading import reconcile_tables
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.kernels.kernel import Flags
from keyfold.io.inputs import InputFile, Types, checked_footer
from keyfold.io.memory import MemoryFolder
from keyfold.io.sources import SourceFile
from keyfold.io.split_reader import read_split
from keyfold.io.splits import ParquetSource, cut
from keyfold.io.types import conform
from keyfold.plan.plan import Plan


@dataclass(frozen=True)
class TypedRows:
    """Rows of one table, in the job's spelling and in types that hold the saved ones."""

    types: Types
    columns: Columns
    count: int
    called: str  # How messages speak of them.

    @classmethod
    def beside(
        cls, plan: Plan, conventions: Mapping[str, Any], role: Role, table: pa.Table, called: str
    ) -> "TypedRows":
        """Later rows. Most come just as the plan has them, and then nothing has to be reconciled."""
        saved = plan.reader.types["train" if role in OWN_ROLES else role]
        if any(saved.get(field.name) != field.type for field in table.schema):
            return read_tables(plan.job, {role: (table, called)}, plan.reader.types, conventions)[role]
        columns = {name: _whole(column) for name, column in zip(table.column_names, table.columns, strict=True)}
        for name in columns if plan.job.data.missing else ():
            columns[name] = conform(columns[name], saved[name], plan.job.data.markers(name), called)
        return cls(saved, columns, len(table), called)

    def where(self, is_kept: Flags) -> "TypedRows":
        if is_kept.all():
            return self
        rows = Rows(self.count, self.columns).filter(is_kept)
        return replace(self, columns=rows.columns, count=rows.count)


def read_tables(
    job: Job,
    tables: Mapping[Role, tuple[pa.Table, str]],
    saved: Mapping[Role, Types] | None = None,
    conventions: Mapping[str, Any] | None = None,
) -> dict[Role, TypedRows]:
    """Each table comes with what it is called."""
    files, found = [], {}
    for role, (table, called) in tables.items():
        source = SourceFile(MemoryFolder.new(), "rows.parquet", 0, 0, is_frame=True, table=table, called=called)
        files.append(InputFile(source, role, checked_footer(source)))
    types = reconcile_tables(job, files, saved, conventions).types
    for file in files:
        role, source = file.role, file.source
        splits = cut([ParquetSource(source, source, role, file.content.row_groups, {})], max(file.rows, 1))  # type: ignore[union-attr]
        no_rows = {name: pa.nulls(0, type_) for name, type_ in types[role].items()}
        columns = read_split(splits[0], types[role], job.data.markers) if file.rows else no_rows
        found[role] = TypedRows(types[role], columns, file.rows, source.called)
    return found


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
