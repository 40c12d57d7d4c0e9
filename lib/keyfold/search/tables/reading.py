"""Reads the other tables into memory: all of a small one, and of a large one the rows of the sampled entities."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.tables import Role
from keyfold.engine.datasets import SplitDataset
from keyfold.engine.kernels import hashing
from keyfold.io.arrays import to_arrow
from keyfold.io.types import common_type, decoded
from keyfold.plan.plan import Plan
from keyfold.plan.tables import joined_to
from keyfold.progress import Progress
from keyfold.search.sample import SearchSample
from keyfold.search.tables.links import Link, links
from keyfold.search.tables.table import SampledTable
from keyfold.training.matrix import columns_of

MOST_ROWS = 2_000_000  # Of one table, where a key lets it be sampled.
FEWEST_TRAINING_ROWS = 20_000  # A large table does not thin the sample below this.


def with_tables(sample: SearchSample, plan: Plan, data: SplitDataset, progress: Progress) -> SearchSample:
    """Each table has what the user joins and derives for it, and only the rows that its `where` takes."""
    job, tables = plan.job, {}
    labels = job.data.label_table and job.tables[job.data.label_table.table].path
    roles = {name: role for name in job.tables if (role := job.table_role(name)) and job.tables[name].path != labels}
    sizes = {name: sum(split.rows for split in data.splits if split.role == role) for name, role in roles.items()}
    with progress.stage("Reading the other tables", len(roles)) as advance:
        for name in sorted(roles, key=lambda name: -sizes[name]):
            parts, link = list[pa.Table](), None
            for part in _shaped(plan, data, name, roles[name]):
                if sizes[name] > MOST_ROWS and not parts and (link := _entity_link(sample, part)):
                    kept = _is_sampled(sample, part, link).true_count / max(part.rows.count, 1) * sizes[name]
                    sample = _thinned(sample, link.column, MOST_ROWS / max(kept, 1))
                rows = pa.table(part.columns)
                parts.append(rows.filter(_is_sampled(sample, part, link)) if link else rows)
            tables[name] = columns_of(pa.concat_tables(parts))
            advance()
    return replace(sample, tables={name: tables[name] for name in roles})


def _shaped(plan: Plan, data: SplitDataset, name: str, role: Role) -> Iterator[SampledTable]:
    settings, names = plan.job.tables[name], [*plan.reader.types[role], *joined_to(role, plan.sides)]
    for split in (split for split in data.splits if split.role == role):
        read = data.reader.read(split, names).columns
        part = SampledTable.of(name, {}, {column: decoded(read[column]) for column in names})
        for column, sql in settings.derive.items():
            part.columns[column] = part.evaluate(sql)
        yield part.where(name, "", part.evaluate(settings.where)) if settings.where else part


def _entity_link(sample: SearchSample, part: SampledTable) -> Link | None:
    main = SampledTable.of(sample.name, {}, sample.columns)
    found = links(main, part, [*main.columns], [*part.columns], least_overlap=0)  # Both are only parts of a whole.
    return next((link for link in found if link.is_firm), None)


def _is_sampled(sample: SearchSample, part: SampledTable, link: Link) -> pa.Array:
    pair = part.columns[link.other], sample.columns[link.column]
    return pc.is_in(*(column.cast(common_type(pair[0].type, pair[1].type), safe=False) for column in pair))


def _thinned(sample: SearchSample, entity: str, share: float) -> SearchSample:
    """The rows of about this share of the entities."""
    if (share := max(share, FEWEST_TRAINING_ROWS / sample.train_rows)) >= 1:
        return sample
    kept = hashing.seeded(2**63 + 1, hashing.hash_values(sample.columns[entity])) < share * 2.0**64
    train_rows, test_rows = (int(side.sum()) for side in np.split(kept, [sample.train_rows]))
    if not train_rows:
        return sample
    columns = {name: column.filter(to_arrow(kept)) for name, column in sample.columns.items()}
    if sample.replaced_labels is not None:
        sample = replace(sample, replaced_labels=sample.replaced_labels.filter(to_arrow(kept)))
    return replace(sample, columns=columns, train_rows=train_rows, test_rows=test_rows, entity=entity)
