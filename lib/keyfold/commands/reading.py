"""Cuts input files into splits, and joins to them what must be there before any feature: side tables and labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from keyfold.config.patterns import folded
from keyfold.config.tables import OWN_ROLES
from keyfold.engine import sizing
from keyfold.engine.input.label_table import LISTED, LISTED_AT
from keyfold.engine.input.reader import RowReader, Sidecar
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Source, table_of
from keyfold.engine.input.watermark import Activity, Watermark
from keyfold.engine.operators.join import JoinJob, LabelJoinJob
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.skew import sample_rows
from keyfold.io.arrays import texts
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.splits import ParquetSource, Split, cut
from keyfold.io.types import conform
from keyfold.plan.plan import Plan
from keyfold.progress import Progress

_SAMPLED_ROWS = 1_000_000
_NARROW = pa.schema([(name, pa.int64()) for name in ("key", "time", "value")])  # Other tables are not written out.


@dataclass(frozen=True)
class Workplace:
    """Where a command's jobs run."""

    runner: Runner
    progress: Progress
    scratch: Location  # Executors can reach it.

    def within(self, name: str) -> "Workplace":
        return replace(self, scratch=self.scratch / digest(name))

    def buckets_for(self, splits: Sequence[Split], split_rows: int) -> int:
        return sizing.bucket_count(sum(split.rows for split in splits), split_rows, len(splits), self.runner.slots)


@dataclass(frozen=True)
class Readable:
    """Splits, and the reader that gives their rows. The job's own come first."""

    splits: Sequence[Split]
    reader: RowReader

    @property
    def own(self) -> list[Split]:
        return [split for split in self.splits if split.role in OWN_ROLES]

    def sample(self, source: Source, names: Collection[str]) -> list[Rows]:
        """All of a small table, and some splits of a large one, with its first and its last."""
        splits = [split for split in self.splits if table_of(split.role) == source.table]
        rows = sum(split.rows for split in splits)
        count = min(max(round(len(splits) * _SAMPLED_ROWS / max(rows, 1)), 2), len(splits))
        chosen = [splits[place * (len(splits) - 1) // max(count - 1, 1)] for place in range(count)]
        return sample_rows(self.reader, source, chosen, names)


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


def readable(
    plan: Plan,
    reader: RowReader,
    files: Sequence[ParquetSource],
    split_rows: int,
    place: Workplace,
    share_files: bool = True,
    earlier: Watermark | None = None,
) -> Readable:
    """Side tables and a table of labels are among the files. `earlier` is of the inputs that were read before."""
    return _with_labels(plan, _joined(plan, reader, files, split_rows, place, share_files), split_rows, place, earlier)


def readable_for_build(
    plan: Plan, files: Sequence[ParquetSource], split_rows: int, place: Workplace
) -> tuple[Plan, Readable]:
    """All of a job's files, and the plan once it has seen what their times are like."""
    rows = _joined(plan, plan.reader, files, split_rows, place, share_files=True)
    plan = plan.having_seen(rows.sample)
    rows = replace(rows, reader=replace(plan.reader, sidecars=rows.reader.sidecars))
    return plan, _with_labels(plan, rows, split_rows, place, None)


def _joined(
    plan: Plan, reader: RowReader, files: Sequence[ParquetSource], split_rows: int, place: Workplace, share_files: bool
) -> Readable:
    labels = reader.label_source if any(file.role == "train" for file in files) else None
    tables = [*plan.tables[:-1], *([labels.source.table] if labels else [])]
    splits = cut(main_files(files, reader), split_rows, share_files)
    for table in dict.fromkeys(tables):
        of_table = [file for file in files if file.role == table]
        rows = plan.job.engine.split_rows or sizing.split_rows(
            sum(f.rows for f in of_table), _NARROW, place.runner.slots
        )
        splits += _after(splits, cut(of_table, rows))
    for role, side in plan.sides.items():
        if joining := [split for split in splits if table_of(split.role) == side.table]:
            both = [*joining, *_after(splits, cut([file for file in files if file.role == role], split_rows))]
            sidecar = Sidecar(place.scratch / digest(role), list(side.added), {split.number for split in joining})
            job = JoinJob(
                reader, both, place.buckets_for(both, split_rows), role, side.key, sidecar, side.names, side.casts
            )
            place.runner.run(job, place.progress.within("Joining"))
            reader = reader.with_sidecar(sidecar)
    return Readable(splits, reader)


def _with_labels(plan: Plan, rows: Readable, split_rows: int, place: Workplace, earlier: Watermark | None) -> Readable:
    reader, labels = rows.reader, rows.reader.label_source
    kept = [split for split in rows.splits if table_of(split.role) in plan.tables]
    if not labels or not (numbers := {split.number for split in rows.splits if split.role == "train"}):
        return Readable(kept, reader)
    role, key = labels.source.table, (reader.labelling.identity,)
    # Test rows say nothing of how far the labels reach.
    both = [split for split in rows.splits if split.role in ("train", role)]
    days = place.runner.map(_Activity(reader, both), len(both), "Finding the newest time", place.progress)
    of_rows, of_labels = (
        Activity.merge(part for split, part in zip(both, days, strict=True) if split.role == of)
        for of in ("train", role)
    )
    sidecar = Sidecar(place.scratch / digest("labels"), [LISTED, LISTED_AT], numbers)
    job = LabelJoinJob(
        reader, both, place.buckets_for(both, split_rows), role, key, sidecar, {}, labels.source.key_types
    )
    place.runner.run(job, place.progress.within("Finding the labels"))
    labels = replace(labels, watermark=(earlier or Watermark()).after(of_rows, of_labels))
    return Readable(kept, replace(reader.with_sidecar(sidecar), label_source=labels))


def _after(earlier: Sequence[Split], splits: Sequence[Split]) -> list[Split]:
    return [replace(split, number=len(earlier) + split.number) for split in splits]


@dataclass(frozen=True)
class _Activity:
    reader: RowReader
    splits: Sequence[Split]

    def __call__(self, number: int) -> Activity:
        split, labels, timing = self.splits[number], self.reader.label_source, self.reader.labelling.timing
        assert labels and timing
        source = Source(timing=timing) if split.role == "train" else labels.source
        assert source.timing
        [rows] = sample_rows(self.reader, source, [split], ())
        return Activity.of(source.timing.times(rows) - source.timing.delay, timing.ticks("1d"))
