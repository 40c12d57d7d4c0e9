"""A plan run on rows in memory, for the transformer, the scorer and the search.

A part is a role, such as "train" or "tables.logins", with that table's input and joined columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.execution import Stage
from keyfold.engine.in_memory import Executed, Part, execute
from keyfold.engine.input.rows import HELD, PLACE, Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.operators.global_statistics import Findings, Later
from keyfold.engine.state.in_memory import MemorySegment
from keyfold.engine.state.merging import compacted
from keyfold.engine.state.state import State
from keyfold.io.arrays import to_arrow
from keyfold.plan.plan import Plan
from keyfold.plan.table_times import SampleReader

Columns = dict[str, pa.Array]


class Built(NamedTuple):
    plan: Plan  # With its global statistics.
    state: State
    columns: dict[Role, Columns]  # Of train and test, with their features.


def build(plan: Plan, tables: Mapping[Role, Columns]) -> Built:
    """As `keyfold features`: every table feeds a new state, and the job's own rows get their features."""
    if plan.job.data.time:
        plan = plan.having_seen(sample_of(_parts(plan, tables, in_folds=False)))
    if plan.statistics:
        plan = plan.knowing({**plan.findings, **_findings(plan, _parts(plan, tables, in_folds=False), list(Later))})
    parts = _parts(plan, tables)
    executed = run_stages(plan, parts, saves=True)
    _keep_shares(plan, plan.findings, executed)
    state = State().with_segments(executed.segments)
    state.totals[""].check(plan.reader.labelling)
    return Built(plan, state, {role: executed.columns[n] for n, (role, _) in enumerate(parts) if role in OWN_ROLES})


def sample_of(parts: Sequence[Part]) -> SampleReader:
    return lambda source, names: [source.view(rows, names) for role, rows in parts if table_of(role) == source.table]


def lookup(plan: Plan, state: State, columns: Columns) -> Rows:
    """As `keyfold score`: the rows that `data.where` takes, with their features. Nothing changes."""
    [(_, rows)] = parts = _parts(plan, {"test": columns})
    if plan.job.data.is_pooled and (shares := _findings(plan, parts, [Later.POOL])):
        plan = plan.knowing({**plan.findings, **plan.merged_shares(state, shares)})
    rows.columns = run_stages(plan, parts, state=state, is_batch=True, watched=()).columns[0]
    return rows


def update(plan: Plan, state: State, tables: Mapping[Role, Columns], in_folds: bool = True) -> tuple[Plan, State]:
    """As `keyfold append`: a new state, which these rows have fed too. Without `in_folds` their labels do not."""
    parts, asks = _parts(plan, tables, in_folds), plan.feeds_on_features and not tables.keys().isdisjoint(OWN_ROLES)
    executed = run_stages(plan, parts, state=state, asks=asks, saves=True, is_batch=True, watched=())
    _keep_shares(plan, findings := _findings(plan, parts, [Later.POOL, Later.EXTEND]), executed)
    segments = dict(state.with_segments(executed.segments).segments)
    segments |= {table: compacted(segments[table], plan.operators) for table in executed.segments}
    state = replace(state, segments=segments)
    findings = {**plan.findings, **findings, **plan.merged_shares(state, {})}
    return plan if findings == plan.findings else plan.knowing(findings), state


def _findings(plan: Plan, parts: Sequence[Part], later: Sequence[Later]) -> Findings:
    """Of the rows that feed. A statistic that is extended includes what the plan has found already."""
    if not (wanted := [statistic for statistic in plan.statistics if statistic.later in later]):
        return {}
    feeding = [rows.without(HELD) for role, rows in parts if role in OWN_ROLES and plan.execution(Stage()).feeds(role)]
    saved = {s.name: plan.findings.get(s.name) if s.later is Later.EXTEND else None for s in wanted}
    return {s.name: s.merge(pa.concat_tables(map(s.share, feeding)), saved[s.name]) for s in wanted if feeding}


def _keep_shares(plan: Plan, findings: Findings, executed: Executed) -> None:
    for statistic in plan.statistics:
        if statistic.later is Later.POOL and statistic.name in findings:
            executed.segments[OWN_TABLE].shares[statistic.name] = findings[statistic.name]
            executed.segments[OWN_TABLE].facts.statistics.append(statistic.name)


def run_stages(plan: Plan, parts: Sequence[Part], **how: Any) -> Executed:
    """`how` is as for `Execution`."""
    segments: dict[Role, MemorySegment] = {}
    for stage in plan.stages:
        executed = execute(plan.execution(stage, **how), parts)
        for table, segment in executed.segments.items():
            whole = segments.setdefault(table, segment)
            whole.by_operator.update(segment.by_operator)
            whole.facts.operators.update(segment.facts.operators)
            whole.facts.totals.update(segment.facts.totals)
    return Executed(executed.columns, segments)


def _parts(plan: Plan, tables: Mapping[Role, Columns], in_folds: bool = True) -> list[Part]:
    parts = []
    for role, columns in tables.items():
        rows = Rows(len(next(iter(columns.values()))), dict(columns))
        if role == "train" and plan.reader.labelling.identity == PLACE:
            rows.columns.setdefault(PLACE, to_arrow(np.arange(rows.count, dtype=np.uint64)))
        parts.append((role, plan.reader.prepare(rows, role, plan.reader.selection.derived, in_folds)))
    return parts
