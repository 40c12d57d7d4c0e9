"""A run of format 1 has no row index, so one is made in memory for each command, from its published tables."""

from collections.abc import Iterator
from dataclasses import replace

from keyfold.config.tables import OWN_ROLES
from keyfold.driver.indexing import index, own_index_columns
from keyfold.driver.reading import ChunkReader
from keyfold.driver.saved_state import SavedState
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import indexed, microseconds_of
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import OWN_TABLE, Selection
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.sources import SourceFile
from keyfold.plan.plan import Plan
from keyfold.progress import SILENT
from keyfold.runners.in_process import InProcessRunner
from keyfold.store.catalog import Catalog, Chunk, IndexColumns
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store
from keyfold.training.matrix import columns_of
from keyfold.training.tables import PublishedTable


def with_row_index(catalog: Catalog, plan: Plan, store: Store, manifest: Manifest) -> tuple[Catalog, list[Chunk]]:
    """Also returns chunks that stand for the rows which have no index. The next append reads their files again."""
    unindexed = [chunk for chunk in catalog.chunks if chunk.role in OWN_ROLES and chunk.index_at is None]
    if not unindexed:
        return catalog, []
    columns = catalog.settings.index_columns.get(OWN_TABLE) or own_index_columns(plan, published_only=True)
    catalog = replace(catalog, settings=catalog.settings.model_copy(update={"index_columns": {OWN_TABLE: columns}}))
    roles = dict.fromkeys(chunk.role for chunk in unindexed if not chunk.is_appended)
    tables = {
        role: PublishedTable(store.folder(manifest.features.run) / role, manifest.features.rows[role]) for role in roles
    }
    found = [chunk for role, table in tables.items() for chunk in _of_table(role, table, columns, plan)]
    found += _of_appended([chunk for chunk in unindexed if chunk.is_appended], catalog, columns, plan)
    for chunk in unindexed:
        chunk.version, chunk.digest = "not indexed", ""
    return catalog, found


def _of_table(role: str, table: PublishedTable, columns: IndexColumns, plan: Plan) -> Iterator[Chunk]:
    timing = plan.reader.labelling.timing
    names = dict.fromkeys([*columns.names, *([timing.column] if timing else [])])
    for number, read in enumerate(table.parts([name for name in names if name in table.schema.names])):
        rows = Rows(len(read), columns_of(read))
        yield indexed(
            role, f"part {number} of the published {role} table", columns, rows, microseconds_of(rows, timing)
        )


def _of_appended(chunks: list[Chunk], catalog: Catalog, columns: IndexColumns, plan: Plan) -> list[Chunk]:
    """Those are in no table. The ones that are still among the inputs are read."""
    found = []
    for chunk in chunks:
        moved = Location.parse(plan.job.paths().get(chunk.role, ""), plan.job_file.folder) / chunk.name
        files = (file for file in (Location.parse(chunk.path), moved) if file.info().size == chunk.size)
        found += [Chunk.of(chunk.role, SourceFile.of(file, chunk.name, file.info())) for file in files][:1]
    unfiltered = replace(plan, reader=replace(plan.reader, selection=Selection(plan.reader.selection.derived)))
    reader = ChunkReader.beside(
        SavedState(catalog, unfiltered), found, Context(InProcessRunner(), SILENT, MemoryFolder.new())
    )
    index(reader, found, {OWN_TABLE: columns}, (), "appended")
    return [replace(chunk, path=f"the rows of {chunk.path}", rows=0) for chunk in found]
