"""The one loop over a plan's stages. Every feature of every command, scorer and transformer comes through here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

import pyarrow as pa

from keyfold.config.tables import OWN_ROLES
from keyfold.driver.reuse import Reuse
from keyfold.engine.datasets import Dataset, Segments, SplitDataset
from keyfold.engine.execution import Stage
from keyfold.engine.feature_job import Outcome
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.source import OWN_TABLE, Source, table_of
from keyfold.engine.input.watermark import Activity, Watermark
from keyfold.engine.operators.global_statistics import OnUpdate, StatisticValues
from keyfold.engine.sinks import Sink
from keyfold.engine.skew import sample_rows
from keyfold.engine.state.in_parquet import segment_at
from keyfold.engine.state.segment import SegmentFacts
from keyfold.engine.state.state import State
from keyfold.features.by_key.real_rows import find_real_rows
from keyfold.io.splits import Split
from keyfold.plan.plan import Plan
from keyfold.plan.times import check_tables_meet

Data = TypeVar("Data", bound=Dataset)


@dataclass(frozen=True)
class Evaluated(Generic[Data]):
    plan: Plan  # With what it has learned of the rows.
    data: Data  # With what was joined to the rows. Without a sink, with their features too.
    outcome: Outcome
    statistics: StatisticValues  # These rows' shares of the pooled ones, and the others as they have extended them.


@dataclass(frozen=True)
class Pass:
    """One pass of some rows through a plan. They feed the `segments` of their tables, and may ask for features.

    Rows of other tables that feed no segment are seen by the rows that ask, and then forgotten.
    """

    plan: Plan
    state: State
    segments: Segments
    asks: bool = False
    is_build: bool = False  # Then all the rows are here, so the plan learns from them, and they ask out of fold.
    watermark: Watermark | None = None
    has_all_test_rows: bool = False  # Only then can synthetic rows be told from real ones.
    reuse: Reuse = field(default_factory=Reuse)

    def run(self, data: Data, sink_for: Callable[[Plan, Data], Sink] | None = None) -> Evaluated[Data]:
        plan, data, watermark = self.labelled(data)
        statistics = self._statistics(plan, data)
        if (knowing := self._knowing(plan, statistics)) is not self.plan:
            plan, data = knowing, data.reading_as(knowing.reader_at(watermark))
        if plan.padded and (self.is_build or self.has_all_test_rows) and isinstance(data, SplitDataset):
            data = cast(Data, find_real_rows(plan.padded, data))
        if not any(table_of(role) in plan.tables for role in data.roles):  # Only side tables or labels have come.
            return Evaluated(plan, data, Outcome(1, {}), statistics)
        has_own_rows = any(role in OWN_ROLES for role in data.roles)
        needs_features = self.asks or (plan.feeds_on_features and has_own_rows)
        stages = plan.stages if needs_features else [Stage(plan.operators)]
        stages = self.reuse.left_of(stages) if self.reuse else stages
        data, outcome = self._run_stages(plan, stages, data, self.asks, sink_for(plan, data) if sink_for else None)
        self._add_reused(plan, outcome)
        if self.is_build:
            outcome.totals[""].check(plan.reader.labelling)
            check_tables_meet(plan.job, outcome.totals, [operator.source for operator in plan.operators])
        pooled = [statistic.name for statistic in plan.statistics if statistic.on_update is OnUpdate.POOL]
        self._finish(plan, plan.tables, outcome, {name: statistics[name] for name in pooled if name in statistics})
        return Evaluated(plan, data, outcome, statistics)

    def labelled(self, data: Data) -> tuple[Plan, Data, Watermark | None]:
        """The rows with their joined columns and their labels, which is all that comes before any feature."""
        plan, watermark, data = self.plan, self.watermark, self.joined(data)
        if self.is_build:
            plan = plan.having_seen(data.sample)
            watermark = watermark_after(Watermark(), data.reading_as(plan.reader))
        feeds_other_tables = any(table != OWN_TABLE for table in self.segments)
        if plan.label_join and (watermark or feeds_other_tables):
            data = self._join(plan, plan.label_join, data.reading_as(plan.reader_at(watermark)))
        return plan, data, watermark

    def joined(self, data: Data) -> Data:
        for stage in self.plan.side_joins:
            data = self._join(self.plan, stage, data)
        return data

    def _join(self, plan: Plan, stage: Stage, data: Data) -> Data:
        table, asks = stage.operators[0].source.table, any(role in data.roles for role in stage.asking)
        if asks or (table in self.segments and table in data.roles):
            data, outcome = self._run_stages(plan, [stage], data, asks, None)
            self._finish(plan, [table], outcome, {})
        return data

    def _run_stages(
        self, plan: Plan, stages: list[Stage], data: Data, asks: bool, sink: Sink | None
    ) -> tuple[Data, Outcome]:
        outcome = None
        for stage in stages:
            is_last, is_batch = stage is stages[-1], self.asks and not self.is_build
            execution = plan.execution(
                stage,
                state=self.state,
                asks=asks or not is_last,
                saves=bool(self.segments),
                is_batch=is_batch,
                watches=is_batch and sink is not None,
                checks_labels=self.is_build and not stage.is_join,
            )
            data, done = data.run(execution, self.segments, sink if is_last else None)
            outcome = done.after(outcome) if outcome else done
        assert outcome
        return data, outcome

    def _add_reused(self, plan: Plan, outcome: Outcome) -> None:
        """A segment has the totals of every source, even of one that only reused operators read."""
        for operator in plan.operators if self.reuse else ():
            if folder := self.reuse.operators.get(operator.name):
                outcome.totals = segment_at(folder).facts.totals | outcome.totals
                outcome.matched.add(operator.name)

    def _statistics(self, plan: Plan, data: Dataset) -> StatisticValues:
        if not plan.statistics:
            return {}
        if self.is_build:
            kinds = [*OnUpdate]
        elif OWN_TABLE in self.segments:
            kinds = [OnUpdate.POOL, OnUpdate.EXTEND]
        else:
            kinds = [OnUpdate.POOL] if plan.job.data.is_pooled else []
        wanted = [statistic for statistic in plan.statistics if statistic.on_update in kinds]
        extended = [s.name for s in wanted if s.on_update is OnUpdate.EXTEND and not self.is_build]
        saved, found = {name: plan.learned[name] for name in extended}, dict[str, pa.Table]()
        for table in dict.fromkeys(statistic.source.table for statistic in wanted):
            roles = plan.feeding_roles if table == OWN_TABLE else [table]
            found |= data.statistics([each for each in wanted if each.source.table == table], roles, saved)
        return found

    def _knowing(self, plan: Plan, statistics: StatisticValues) -> Plan:
        """A batch is told nothing new, but that in a pooled job it is among the rows."""
        if not statistics:
            return plan
        if self.is_build:
            return plan.knowing({**plan.learned, **statistics})
        if self.asks:
            shares = plan.merged_shares(self.state, statistics) if plan.job.data.is_pooled else {}
            return plan.knowing({**plan.learned, **shares}) if shares else plan
        if plan.feeds_on_features:
            return plan.knowing({**plan.learned, **statistics, **plan.merged_shares(self.state, statistics)})
        return plan

    def _finish(self, plan: Plan, tables: Iterable[str], outcome: Outcome, shares: StatisticValues) -> None:
        for table in (table for table in tables if table in self.segments):
            operators = [operator for operator in plan.stateful if operator.source.table == table]
            sources = {operator.source.name for operator in operators} | ({""} if table == OWN_TABLE else set())
            totals = {name: totals for name, totals in outcome.totals.items() if name in sources}
            if plan.corrects_labels:  # Other segments count these rows.
                totals = {name: each.model_copy(update={"rows": 0, "real_rows": 0}) for name, each in totals.items()}
            own_shares: Any = shares if table == OWN_TABLE else {}
            saved = {op.name: outcome.saved[op.name] for op in operators if op.name in outcome.saved}
            facts = SegmentFacts(buckets=outcome.buckets, totals=totals, operators=saved, statistics=[*own_shares])
            self.segments[table].finish(facts, own_shares, outcome.state)


def watermark_after(earlier: Watermark, data: Dataset) -> Watermark | None:
    """Once these training rows and labels have come too. Test rows say nothing of how far the labels reach."""
    if not (labels := data.reader.label_source):
        return None
    assert isinstance(data, SplitDataset)
    splits = [split for split in data.splits if split.role in ("train", labels.source.table)]
    rows = sum(split.rows for split in splits)
    days = data.context.map(_Activity(data.reader, splits), len(splits), rows, "Finding the newest time")
    of_rows = Activity.merge(part for split, part in zip(splits, days, strict=True) if split.role == "train")
    of_labels = Activity.merge(part for split, part in zip(splits, days, strict=True) if split.role != "train")
    return earlier.after(of_rows, of_labels)


@dataclass(frozen=True)
class _Activity:
    reader: RowReader
    splits: list[Split]

    def __call__(self, number: int) -> Activity:
        split, labels, timing = self.splits[number], self.reader.label_source, self.reader.labelling.timing
        assert labels and timing
        source = Source(timing=timing) if split.role == "train" else labels.source
        assert source.timing
        [rows] = sample_rows(self.reader, source, [split], ())
        return Activity.of(source.timing.times(rows) - source.timing.delay, timing.ticks("1d"))
