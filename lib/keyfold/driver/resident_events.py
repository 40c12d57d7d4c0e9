"""Indexes the other tables that have no id, so that a scorer knows their rows when it observes them.

No command needs that index, so a state has none, and it is made from the tables' files.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from keyfold.config.tables import Role
from keyfold.driver.indexing import index
from keyfold.driver.reading import ChunkReader
from keyfold.driver.resident_rows import ResidentRows
from keyfold.driver.saved_state import SavedState
from keyfold.engine.datasets import Context
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk, IndexColumns


def _columns(plan: Plan, unreadable: Collection[tuple[Role, str]]) -> dict[Role, IndexColumns]:
    """A row is hashed whole, and again by the columns that every observed row has."""
    found = {}
    for role in (role for role in plan.tables[:-1] if not plan.job.other_tables()[role].id):
        types, needs = plan.reader.types[role], plan.stored_needs(role)
        names = [name for name, type_ in types.items() if not (pa.types.is_null(type_) or pa.types.is_nested(type_))]
        names = [name for name in names if (role, name) not in unreadable]
        found[role] = IndexColumns(id=None, with_id=[name for name in types if name in needs], needed=names)
    return found


def with_event_index(
    saved: SavedState,
    chunks: Sequence[Chunk],
    context: Context,
    known: ResidentRows,
    unreadable: Collection[tuple[Role, str]] = (),
) -> tuple[list[Chunk], dict[Role, IndexColumns]]:
    """The same chunks, and the columns of their index. Those that `known` has indexed alike are not read again."""
    columns = _columns(saved.plan, unreadable)
    alike = (role for role in columns if known.columns.get(role) == columns[role])
    indexed = {_looks(chunk): chunk for role in alike for chunk in known.index(role).loaded}
    result, unread = [], []
    for chunk in chunks:
        if was := indexed.get(_looks(chunk)):
            chunk = replace(chunk, index=was.index, index_at=was.index_at)
        elif chunk.role in columns and chunk.rows:
            unread.append(chunk := replace(chunk))
        result.append(chunk)
    if unread:
        reader = ChunkReader.beside(saved, unread, context)
        # Files may disagree on the type of a column that nothing reads, which then has none.
        types = reader.inputs.types
        if clashes := [(role, n) for role in types for n in columns[role].needed if types[role].get(n) == pa.null()]:
            return with_event_index(saved, chunks, context, known, [*unreadable, *clashes])
        index(reader, unread, columns, (), "events")
    return result, columns


def _looks(chunk: Chunk) -> tuple[object, ...]:
    return chunk.role, chunk.path, chunk.version, chunk.size, chunk.modified_ns
