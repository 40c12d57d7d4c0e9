"""Which columns the row index covers, and how chunks that have arrived are indexed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from keyfold.config.tables import Role
from keyfold.driver.reading import ChunkReader
from keyfold.driver.stages import Pass
from keyfold.engine.datasets import Context, SplitDataset
from keyfold.engine.identity.indexing import Indexer
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.state.state import State
from keyfold.io.location import Location
from keyfold.io.splits import Split
from keyfold.io.types import plain
from keyfold.plan.plan import Plan
from keyfold.plan.tables import joined_to
from keyfold.store.catalog import Chunk, IndexColumns, IndexPart


def index_columns(plan: Plan) -> dict[Role, IndexColumns]:
    """For the job's own rows, and for each other table that has an id."""
    found = {OWN_TABLE: own_index_columns(plan)}
    for role, table in plan.job.other_tables().items():
        if table.id and role in plan.state_tables:
            needed = [name for name in plan.reader.types[role] if name in plan.stored_needs(role)]
            needed = [name for name in needed if name not in (table.id, table.version)]
            found[role] = IndexColumns(
                id=table.id, with_id=_report_times(plan, role), version=table.version, needed=needed
            )
    return found


def _report_times(plan: Plan, role: Role) -> list[str]:
    """A later report replaces a label from its own time on, so the earlier one stays, whatever their versions."""
    if not (labels := plan.reader.label_source) or labels.source.table != role:
        return []
    assert labels.source.timing
    sources = replace(labels.source.selection, where=None).with_sources([labels.source.timing.column])
    return [name for name in plan.reader.types[role] if name in sources]


def own_index_columns(plan: Plan, published_only: bool = False) -> IndexColumns:
    """Those of the input files' own columns that the job uses or publishes."""
    data, types = plan.job.data, plan.reader.types
    published, needs = set(plan.schemas()["train"].names), plan.needs()
    used = published if published_only else published | needs | plan.reader.with_sources(plan.reader.labelling.needs)
    read = plan.needs(by_features_alone=True)
    names = [name for name in types["train"] if name in used and name != data.id]
    for_training = {*data.labels, data.weight, data.exposure, plan.job.folds.column} - needs
    compared = [name for name in names if name not in for_training and name in types.get("test", names)]
    return IndexColumns(
        id=data.time if data.snapshots else data.id,
        key=data.snapshots.key if data.snapshots else [],
        version=data.version,
        needed=[name for name in compared if name in read],
        others=[name for name in compared if name not in read],
        labels=[name for name in names if name in for_training or (not data.id and name not in compared)],
        kept=[] if published_only else _to_feed_again(plan),
        is_complete=all(name in used and not pa.types.is_nested(type_) for name, type_ in types["train"].items()),
    )


def _to_feed_again(plan: Plan) -> list[str]:
    """The columns of held rows whose part in the state other rows may change."""
    weights = [plan.column_types[""][name] for name in plan.reader.labelling.weights]
    if plan.feeds_on_features:
        needed = plan.stored_needs("train")
    elif plan.feeds_on_label_table and all(map(pa.types.is_integer, weights)):
        needed = plan.correcting(retracts=False).input_needs(OWN_TABLE) - {plan.job.data.id}
    else:
        return []
    return [name for name in plan.reader.types["train"] if name in needed]


def known_rows(plan: Plan, table: Role, columns: IndexColumns, context: Context | None) -> KnownRows:
    types = plan.column_types[""] if table == OWN_TABLE else plan.reader.types[table]
    id_type = columns.id_type(plain(types.get(columns.id or "", pa.null())))
    return KnownRows(columns, id_type, context, has_labels=plan.job.data.has_target)


def indexer(plan: Plan, table: Role, columns: IndexColumns, folder: Location) -> Indexer:
    return Indexer(columns, plan.reader.labelling.timing if table == OWN_TABLE else None, folder)


def filters_on_joins(plan: Plan) -> bool:
    """Whether side tables decide which of the job's own rows there are, or what their ids or times are."""
    naming = filter(None, [plan.job.data.id, plan.job.data.time])
    return not plan.reader.with_sources(naming).isdisjoint(joined_to(OWN_TABLE, plan.sides))


def deciding_sides(plan: Plan, inputs: Iterable[Chunk]) -> list[Chunk]:
    return [chunk for chunk in inputs if chunk.role in plan.joined] if filters_on_joins(plan) else []


def index(
    reader: ChunkReader,
    chunks: Sequence[Chunk],
    columns: Mapping[Role, IndexColumns],
    inputs: Sequence[Chunk],
    name: str,
) -> None:
    """Gives each chunk its index, in a scratch folder. `inputs` has the side tables' chunks, if rows need them."""
    sides = deciding_sides(reader.plan, inputs)
    for table, of_table in columns.items():
        if chosen := [chunk for chunk in chunks if table_of(chunk.role) == table]:
            data = reader.dataset_of(reader.files([*chosen, *(sides if table == OWN_TABLE else ())]), (name, table))
            data = Pass(reader.plan, State(), {}).joined(data) if table == OWN_TABLE and sides else data
            index_dataset(data, chosen, indexer(reader.plan, table, of_table, data.context.scratch))


def index_dataset(data: SplitDataset, chunks: Sequence[Chunk], indexer: Indexer) -> None:
    splits = [split for split in data.splits if table_of(split.role) == table_of(chunks[0].role)]
    task, rows = _Indexing(data.reader, splits, indexer), sum(split.rows for split in splits)
    indexer.assign(chunks, zip(splits, data.context.map(task, len(splits), rows, "Indexing"), strict=True))


@dataclass(frozen=True)
class _Indexing:
    reader: RowReader
    splits: Sequence[Split]
    indexer: Indexer

    def __call__(self, number: int) -> list[IndexPart]:
        split, reader, needs = self.splits[number], self.reader, self.indexer.needs
        if table_of(split.role) != OWN_TABLE:
            return self.indexer.write(split, Rows(split.rows, reader.read_stored(split, needs)))
        stored = Rows(split.rows, reader.read_stored(split, reader.with_sources(needs)))
        return self.indexer.write(split, reader.selection.apply(stored, needs))
