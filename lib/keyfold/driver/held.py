"""Rows that a state holds ask it for their features, and get the values of a full build. They feed nothing."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES
from keyfold.driver.diff import ChangeSet, NewSegment
from keyfold.driver.stages import Pass
from keyfold.driver.update import Update
from keyfold.engine import sizing
from keyfold.engine.datasets import SplitDataset
from keyfold.engine.execution import Stage
from keyfold.engine.identity.portions import ChosenRows, extent, ticks_of
from keyfold.engine.input.rows import HELD
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.input.timing import Timing
from keyfold.engine.operators.base import Span
from keyfold.engine.operators.by_time import ByTime
from keyfold.engine.sinks import Sink
from keyfold.engine.state.segment import Segment
from keyfold.engine.state.state import State
from keyfold.io.arrays import to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import Written
from keyfold.io.splits import Split, piece_of
from keyfold.plan.folds import Strata
from keyfold.store.catalog import Chunk

_STATE_ROWS_PER_ROW = 8  # A few weeks of history for a week's rows.


def own_chunks(update: Update) -> list[Chunk]:
    return [chunk for segment in update.segments for chunk in segment.chunks if chunk.role in OWN_ROLES]


def settle(update: Update, chunks: Sequence[Chunk]) -> None:
    """Feeds all the job's own `chunks` again, if their values rest on something that only all of them together tell.

    That is where stratified folds are cut, and which test rows are real.
    """
    strata = [each for each in update.plan.statistics if isinstance(each, Strata) and update.plan.out_of_fold]
    if not (strata or update.plan.padded):
        return
    update.reader = update.reader.including(update.saved, chunks)
    labelling = Pass(update.plan, update.state, {}, watermark=update.watermark)
    data = labelling.labelled(update.reader.dataset(chunks, "strata"))[1]
    update.plan = update.plan.knowing({**update.plan.learned, **data.statistics(strata, ["train"], {})})
    update.reader = replace(update.reader, plan=update.plan)
    own = [segment for segment in update.segments if segment.table == OWN_TABLE]
    update.run(ChangeSet(drop=own, feed=[NewSegment(OWN_TABLE, chunks, is_again=True)]))


def from_inputs(update: Update, runs: Mapping[int, Sequence[Chunk]], name: object) -> list[ChosenRows]:
    """A task for each run of portions, under its number."""
    if not runs:
        return []
    data, plan = _dataset(update, runs, name), update.plan
    naming = plan.reader.with_sources(filter(None, [plan.job.data.id, plan.job.data.time, plan.job.data.target]))
    if any(naming.intersection(added) for added in plan.joined.values()):
        data = Pass(plan, update.state, {}).joined(data)
    columns = update.saved.catalog.settings.index_columns[OWN_TABLE]
    return [ChosenRows(split, runs[split.number], columns, data.reader) for split in data.splits]


def _dataset(update: Update, runs: Mapping[int, Sequence[Chunk]], name: object) -> SplitDataset:
    portions = [portion for run in runs.values() for portion in run]
    update.reader = reader = update.reader.including(update.saved, portions)
    splits = [
        Split(number, run[0].role, [*map(piece_of, reader.files(run), map(extent, run))])
        for number, run in runs.items()
    ]
    # A file's portions skip the same rows, so one stands for all.
    data = reader.dataset([*{(portion.role, portion.path): portion for portion in portions}.values()], name)
    return replace(data, splits=splits).reading_as(update.plan.reader)


@dataclass(frozen=True)
class Copied:
    """A sidecar with the features that a build's tables still have right."""

    names: Collection[str]
    tables: Mapping[str, Location]  # By role.
    tasks: Mapping[int, ChosenRows]

    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        names = [name for name in self.names if name in wanted]
        return self.tasks[split.number].read_beside(self.tables[split.role], names) if names else {}


class _AllHeld:
    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        return {HELD: to_arrow(np.ones(split.rows, bool))} if HELD in wanted else {}


def ask(update: Update, tasks: Sequence[ChosenRows], sink: Sink, copied: Copied | None = None) -> dict[int, Written]:
    """By each task's number. An operator whose features are all `copied` is not asked."""
    state, runs = update.state, {task.split.number: task.portions for task in tasks}
    plan = update.plan.knowing({**update.plan.learned, **update.plan.merged_shares(state, {})})
    stages = [_without(stage, copied.names if copied else ()) for stage in plan.stages]
    looking_back = [operator for stage in stages for operator in stage.operators if isinstance(operator, ByTime)]
    first, last = _span([portion for task in tasks for portion in task.portions], plan.reader.labelling.timing)
    state = replace(
        state, by_operator={**state.by_operator, **{op.name: _before(last, op, state) for op in looking_back}}
    )

    data = _dataset(update, runs, ("held", bool(copied))).reading_as(plan.reader).with_sidecar(_AllHeld())
    data = replace(data, buckets=data.buckets or _bucket_count(data, state, looking_back, first))
    data = Pass(plan, state, {}, watermark=update.watermark).labelled(data)[1]
    data = replace(data, reader=data.reader.with_computed(copied)) if copied else data
    for stage in (stage for stage in stages[:-1] if stage.operators or stage.row_features):
        data = data.run(replace(plan.execution(stage, state=state), spreads=False), {}, None)[0]
    return data.run(replace(plan.execution(stages[-1], state=state), spreads=False), {}, sink)[1].tables


def _span(portions: Sequence[Chunk], timing: Timing | None) -> Span:
    spans = [ticks_of(portion.index[0], timing) for portion in portions]
    return min(first for first, _ in spans), max(last for _, last in spans)


def _before(time: int, operator: ByTime, state: State) -> list[Segment]:
    """The operator's segments that have an event which can be seen by then."""
    totals = ((segment, segment.facts.totals.get(operator.source.name)) for segment in state.segments_of(operator))
    return [segment for segment, fed in totals if not (fed and fed.times and fed.times[0] > time)]


def _bucket_count(data: SplitDataset, state: State, looking_back: Sequence[ByTime], earliest: int) -> int:
    """Rows that reach a segment's old events load their keys' whole history, which took that many tasks to save."""
    rows, slots = sum(split.rows for split in data.splits), data.context.runner.slots
    saved_in = max((segment.facts.buckets for each in state.by_operator.values() for segment in each), default=1)
    for_rows = sizing.bucket_count(rows, data.split_rows, len(data.splits), slots)
    for_recent = min(saved_in, max(slots, math.ceil(_STATE_ROWS_PER_ROW * rows / data.split_rows)))
    for_old = (
        segment.facts.buckets
        for operator in looking_back
        for segment in state.segments_of(operator)
        if (facts := segment.facts.operators.get(operator.name)) and operator.reaches_old(facts.cutoff, earliest)
    )
    return max(for_rows, for_recent, *for_old)


def _without(stage: Stage, copied: Collection[str]) -> Stage:
    helpers = {helper.name for op in stage.operators for feature in op.features for helper in feature.helpers}
    wanted = {name for operator in stage.operators for name in operator.outputs}.difference(copied, helpers)
    asked = [operator for operator in stage.operators if wanted.intersection(operator.outputs)]
    wanted |= {helper.name for op in asked for feature in op.features for helper in feature.helpers}
    operators = [operator for operator in stage.operators if wanted.intersection(operator.outputs)]
    return Stage(operators, [feature for feature in stage.row_features if feature.name not in copied])
