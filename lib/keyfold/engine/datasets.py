"""The rows that a plan runs on. A dataset runs one execution, and its rows then have that stage's columns too."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine import sizing
from keyfold.engine.aggregates.totals import merge_by_source
from keyfold.engine.execution import Execution, Sent
from keyfold.engine.feature_job import FeatureJob, Outcome
from keyfold.engine.input.reader import ColumnSource, RowReader, Sidecar
from keyfold.engine.input.rows import HELD, PLACE, Columns, Rows
from keyfold.engine.input.source import Source, table_of
from keyfold.engine.operators.base import Use
from keyfold.engine.operators.global_statistics import GlobalStatistic, StatisticValues, compute_statistics
from keyfold.engine.shuffle.job import Result, Runner
from keyfold.engine.shuffle.payload import Payload
from keyfold.engine.sinks import SidecarSink, Sink
from keyfold.engine.skew import sample_rows, with_skew
from keyfold.engine.state.segment import WritableSegment
from keyfold.io.arrays import to_arrow
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.splits import Split
from keyfold.progress import SILENT, Progress

Segments = Mapping[Role, WritableSegment]  # By table, where its rows are saved.
_SAMPLED_ROWS = 1_000_000


@dataclass(frozen=True)
class Context:
    """Where a command's tasks run."""

    runner: Runner
    progress: Progress
    scratch: Location  # Executors can reach it.

    def within(self, name: object) -> "Context":
        return replace(self, scratch=self.scratch / digest(name))

    def map(self, task: Callable[[int], Result], count: int, rows: int, title: str) -> list[Result]:
        """Starting a job on a cluster takes longer than a few rows do here."""
        if rows > sizing.MOST_ROWS:
            return self.runner.map(task, count, title, self.progress)
        return Runner.map(self.runner, task, count, title, SILENT)


@dataclass(frozen=True)
class Dataset(ABC):
    reader: RowReader

    @property
    @abstractmethod
    def roles(self) -> Collection[Role]: ...

    @abstractmethod
    def run(self, execution: Execution, segments: Segments, sink: Sink | None) -> tuple[Self, Outcome]:
        """Without a sink, the rows keep what they asked for."""

    @abstractmethod
    def statistics(
        self, statistics: Sequence[GlobalStatistic], roles: Collection[Role], saved: StatisticValues
    ) -> StatisticValues:
        """Of the rows that have these roles, and that the state does not hold already."""

    @abstractmethod
    def sample(self, source: Source, names: Collection[str]) -> list[Rows]: ...

    def reading_as(self, reader: RowReader) -> Self:
        """For a plan that has learned more of its rows. What earlier stages have added to them stays."""
        kept = {"types": self.reader.types, "sidecars": self.reader.sidecars, "computed": self.reader.computed}
        return replace(self, reader=replace(reader, **kept))  # type: ignore[arg-type]


@dataclass(frozen=True)
class SplitDataset(Dataset):
    """Splits of files or frames, with a task for each. The job's own come first."""

    splits: Sequence[Split]
    split_rows: int
    context: Context
    buckets: int | None = None  # If the job sets them.
    spare_splits: int = 0  # Those that there are only because small files are kept apart.

    @property
    def roles(self) -> set[Role]:
        return {split.role for split in self.splits}

    @property
    def own(self) -> list[Split]:
        return [split for split in self.splits if split.role in OWN_ROLES]

    def with_sidecar(self, sidecar: ColumnSource) -> Self:
        return replace(self, reader=self.reader.with_sidecar(sidecar))

    def bucket_count(self, execution: Execution) -> int:
        """The same for every stage that feeds one segment."""
        stage, slots = execution.stage, self.context.runner.slots
        tables = {source.table for source in execution.sources} if stage.is_join else execution.tables
        splits = [split for split in self.splits if table_of(split.role) in tables or split.role in stage.asking]
        rows, size = sum(split.rows for split in splits), max(self.split_rows, *(split.rows for split in splits))
        count = max(len(splits) - self.spare_splits, 1)
        if self.buckets or not execution.is_batch:
            return self.buckets or sizing.bucket_count(rows, size, count, slots)
        return sizing.batch_bucket_count(rows, size, count, execution.state.buckets, slots)

    def run(self, execution: Execution, segments: Segments, sink: Sink | None) -> tuple[Self, Outcome]:
        stage, buckets, reader = execution.stage, self.bucket_count(execution), self.reader
        if not (splits := [split for split in self.splits if execution.reads(split.role)]):
            return self, Outcome(1, {})
        execution = with_skew(execution, reader, splits, buckets)
        if execution.asks and sink is None:
            asking = {split.number for split in splits if split.role in stage.asking}
            sidecar = Sidecar(self.context.scratch / digest(execution.outputs, stage.asking), execution.outputs, asking)
            sink = SidecarSink(sidecar.folder, execution.outputs)
            reader = reader.with_sidecar(sidecar) if stage.is_join else reader.with_computed(sidecar)
        job = FeatureJob(self.reader, splits, buckets, execution, segments, sink)
        progress = self.context.progress.within("Joining") if stage.is_join else self.context.progress
        return replace(self, reader=reader), job.run(self.context.runner, progress)

    def statistics(
        self, statistics: Sequence[GlobalStatistic], roles: Collection[Role], saved: StatisticValues
    ) -> StatisticValues:
        splits = [split for split in self.splits if split.role in roles]
        return compute_statistics(statistics, self.reader, splits, saved, self.context.runner, self.context.progress)

    def sample(self, source: Source, names: Collection[str]) -> list[Rows]:
        """All of a small table, and some splits of a large one, with its first and its last."""
        splits = [split for split in self.splits if table_of(split.role) == source.table]
        rows = sum(split.rows for split in splits)
        count = min(max(round(len(splits) * _SAMPLED_ROWS / max(rows, 1)), 2), len(splits))
        chosen = [splits[place * (len(splits) - 1) // max(count - 1, 1)] for place in range(count)]
        return sample_rows(self.reader, source, chosen, names)


@dataclass(frozen=True)
class InlineDataset(Dataset):
    """Typed columns in memory, run in the caller's thread: one bucket, with no tasks and no serialization."""

    tables: Mapping[Role, Columns]  # As stored, with what is joined to them.
    prepared: Mapping[Role, Rows] | None = None  # As the operators see them, once a stage of features has run.
    in_folds: bool = True

    @property
    def roles(self) -> Collection[Role]:
        return self.tables.keys()

    def rows(self, in_folds: bool = True) -> Mapping[Role, Rows]:
        return self.prepared or dict(self._prepare(in_folds and self.in_folds))

    def _stored(self, role: Role) -> Rows:
        columns = self.tables[role]
        return Rows(len(next(iter(columns.values()))), dict(columns))

    def _prepare(self, in_folds: bool) -> Iterator[tuple[Role, Rows]]:
        for role in self.tables:
            rows = self._stored(role)
            if role == "train" and self.reader.labelling.identity == PLACE:
                rows.columns.setdefault(PLACE, to_arrow(np.arange(rows.count, dtype=np.uint64)))
            yield role, self.reader.prepare(rows, role, self.reader.selection.derived, in_folds)

    def run(self, execution: Execution, segments: Segments, sink: Sink | None) -> tuple[Self, Outcome]:
        if not execution.stage.is_join:
            parts = self.rows()
            return replace(self, prepared=parts), execute(execution, parts, segments)
        parts = {role: self._stored(role) for role in self.tables if execution.reads(role)}
        outcome = execute(execution, parts, segments)
        return replace(self, tables={**self.tables, **{role: rows.columns for role, rows in parts.items()}}), outcome

    def statistics(
        self, statistics: Sequence[GlobalStatistic], roles: Collection[Role], saved: StatisticValues
    ) -> StatisticValues:
        if not statistics:
            return {}
        parts = [rows.without(HELD) for role, rows in self.rows(in_folds=False).items() if role in roles]
        return {
            s.name: s.merge(pa.concat_tables(map(s.share_among, parts)), saved.get(s.name)) for s in statistics if parts
        }

    def sample(self, source: Source, names: Collection[str]) -> list[Rows]:
        return sample_of(self.rows(in_folds=False))(source, names)


def sample_of(parts: Mapping[Role, Rows]) -> Callable[[Source, Collection[str]], list[Rows]]:
    return lambda source, names: [source.view(r, names) for role, r in parts.items() if table_of(role) == source.table]


def execute(execution: Execution, parts: Mapping[Role, Rows], segments: Segments) -> Outcome:
    """The three steps, one after another. The rows that ask gain their new columns."""
    sent: dict[str, list[tuple[Role, Sent]]] = {operator.name: [] for operator in execution.stage.operators}
    shares = []
    for role, rows in parts.items():
        share, payloads = execution.send(role, rows, 1)
        shares.append(share)
        for operator, payload in payloads:
            sent[operator.name].append((role, payload))
    outcome = Outcome(buckets=1, totals=merge_by_source(shares))
    answers: dict[Role, dict[tuple[str, Use], Payload]] = {role: {} for role in parts}
    for operator in execution.stage.operators:
        merged = execution.merge(operator, [payload for _, payload in sent[operator.name]], outcome.totals)
        for (role, (use, _)), answer in zip(sent[operator.name], merged.answers, strict=True):
            answers[role][operator.name, use] = answer
        if merged.state:
            segments[operator.source.table].save(operator, 0, merged.state)
            outcome.note_saved(operator)
    for role, rows in parts.items():
        if execution.asks and role in execution.stage.asking:
            rows.columns = execution.attach(role, rows, answers[role])
    return outcome
