"""The row index of a published state. A run of format 1 has none, so its index is made for each command."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from keyfold.commands.prepare import reconcile_tables
from keyfold.commands.reading import Readable, Workplace
from keyfold.commands.row_index import index_columns, index_files, indexed
from keyfold.commands.saved_state import SavedState, segment_at
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.identity.index import IndexedFile, write_index
from keyfold.engine.identity.indexing import Indexer
from keyfold.engine.input.source import Selection
from keyfold.engine.sizing import MOST_ROWS
from keyfold.io.inputs import look_at
from keyfold.io.location import Location
from keyfold.io.sources import SourceFile
from keyfold.io.splits import as_parquet, cut
from keyfold.io.staging import Staging
from keyfold.plan.plan import Plan
from keyfold.progress import SILENT
from keyfold.runners.in_process import InProcessRunner
from keyfold.store.manifest import InputRecord, Manifest
from keyfold.store.row_index import IndexColumns
from keyfold.store.runs import Store
from keyfold.training.matrix import columns_of
from keyfold.training.tables import PublishedTable


@dataclass(frozen=True)
class SavedIndex:
    """The index of the rows in a published state."""

    store: Store
    manifest: Manifest
    plan: Plan
    scratch: Location

    @cached_property
    def columns(self) -> IndexColumns:
        return self.manifest.state.index_columns or index_columns(self.plan, published_only=True)

    @cached_property
    def records(self) -> list[InputRecord]:
        return [record for record in self.manifest.state.files if record.role in OWN_ROLES]

    def files(self, records: Iterable[InputRecord]) -> list[IndexedFile]:
        """For any file that a build of format 1 took in, this gives all of its role's published table."""
        files, without_index = list[IndexedFile](), set[Role]()
        for record in records:
            if record.index is None and record in self.manifest.features.inputs:
                without_index.add(record.role)
            elif record.index is None:
                files += filter(None, [self._appended.get(record.path)])
            else:
                file = indexed(record.role, record, self._folders[record.role, record.path], record.index)
                files.append(replace(file, skipped=record.repeated))
        return [*(file for role in sorted(without_index) for file in self._published.get(role, ())), *files]

    @cached_property
    def _folders(self) -> Mapping[tuple[Role, str], Location]:
        folders = ((segment, segment_at(self.store, segment).folder) for segment in self.manifest.state.segments)
        return {(record.role, record.path): folder for segment, folder in folders for record in segment.files}

    @cached_property
    def _published(self) -> dict[Role, list[IndexedFile]]:
        return {role: [self._index_of_table(role, rows)] for role, rows in self.manifest.features.rows.items()}

    def _index_of_table(self, role: Role, rows: int) -> IndexedFile:
        table = PublishedTable(self.store.folder(self.manifest.features.run) / role, rows)
        names, parts, start = [name for name in self.columns.names if name in table.schema.names], [], 0
        for number, part in enumerate(table.parts(names)):
            piece, start = range(start, start + len(part)), start + len(part)
            file = self.scratch / f"rows-{role}-{number}.parquet"
            parts += write_index(self.columns, columns_of(part), [piece], np.arange(len(part)), file)
        return IndexedFile(role, f"the published {role} table", "", role, self.scratch, parts)

    @cached_property
    def _appended(self) -> dict[str, IndexedFile]:
        """Files that were appended in format 1 are in no table. Those that are still among the inputs are read."""
        job_file, job, found = self.plan.job_file, self.plan.job, {}
        for record in self.manifest.appended:
            if record.index is None and record.role in OWN_ROLES:
                moved = Location.parse(job.paths().get(record.role, ""), job_file.folder) / record.name
                for file in Location.parse(record.path), moved:
                    if (info := file.info()).is_file and info.size == record.size:
                        found[record.path] = record.role, SourceFile.of(file, record.name, info)
        saved, staging = SavedState(job_file, self.manifest.state), Staging(self.scratch / "staged", job.data)
        inputs = reconcile_tables(job, look_at([*found.values()], staging), saved.types, saved.facts.conventions)
        splits = cut([as_parquet(file, inputs, staging) for file in inputs.files], MOST_ROWS)
        rows = Readable(splits, replace(self.plan.reader, types=inputs.types, selection=Selection()))
        indexer, place = (
            Indexer(self.columns, self.scratch, "appended"),
            Workplace(InProcessRunner(), SILENT, self.scratch),
        )
        return dict(zip(found, index_files([*found.values()], rows, indexer, place), strict=True))
