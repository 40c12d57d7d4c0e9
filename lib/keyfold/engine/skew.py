"""Finds hot keys from the heads of a few splits. A hot key that is missed costs time, and changes no value."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from keyfold.engine.execution import Execution
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Source, table_of
from keyfold.engine.operators.base import Operator
from keyfold.engine.operators.timeline import MOST_PERIODS
from keyfold.engine.shuffle.routing import Skew
from keyfold.io.splits import Split

SAMPLED_SPLITS, SAMPLED_ROWS = 6, 4096


def with_skew(execution: Execution, reader: RowReader, splits: Sequence[Split], buckets: int) -> Execution:
    """The same execution, with each operator told which keys to spread over the buckets."""
    spreading = [operator for operator in execution.stage.operators if _may_spread(execution, operator) and buckets > 2]
    skews: dict[str, Skew] = {}
    for source in execution.sources:
        operators = [operator for operator in spreading if operator.source == source]
        feeding = [split for split in splits if table_of(split.role) == source.table]
        if not (operators and feeding) or _are_few_beside_the_state(execution, operators[0], feeding):
            continue
        keys = {name for operator in operators for name in operator.key}
        samples = sample_rows(reader, source, heads(feeding, SAMPLED_SPLITS), keys)
        hot = {operator.name: operator.hot_keys(samples, buckets) for operator in operators}
        by_time = any(hot[operator.name] and operator.looks_back for operator in operators)
        cuts = _cuts(reader, source, feeding, min(buckets, MOST_PERIODS)) if by_time else []
        skews |= {name: Skew(hashes, cuts) for name, hashes in hot.items() if hashes}
    operators = [replace(op, skew=skews[op.name]) if op.name in skews else op for op in execution.stage.operators]
    return replace(execution, stage=replace(execution.stage, operators=operators))


def _may_spread(execution: Execution, operator: Operator) -> bool:
    """Spread by value, a key's buckets would each have to sort out their own of its saved values."""
    is_alone = not execution.state.segments_of(operator) and execution.feeds("test")
    return execution.spreads and operator.can_spread and (operator.looks_back or is_alone)


def _are_few_beside_the_state(execution: Execution, operator: Operator, splits: Sequence[Split]) -> bool:
    """Every bucket that a key is spread over loads its saved events, which only a large batch repays."""
    source, saved = operator.source, (segment.facts for segment in execution.state.segments_of(operator))
    rows_in_bucket = (facts.totals[source.name].rows / facts.buckets for facts in saved if source.name in facts.totals)
    return sum(split.rows for split in splits) <= 2 * max(rows_in_bucket, default=0)


def heads(splits: Sequence[Split], most: int) -> list[Split]:
    return [split.head(SAMPLED_ROWS) for split in splits[:: math.ceil(len(splits) / most) or 1]]


def sample_rows(reader: RowReader, source: Source, splits: Sequence[Split], names: Collection[str]) -> list[Rows]:
    return [source.view(reader.read(split, source.with_sources(names), in_folds=False), names) for split in splits]


def _cuts(reader: RowReader, source: Source, splits: Sequence[Split], periods: int) -> list[int]:
    """Times that cut the events into about equal parts."""
    assert source.timing is not None
    samples = sample_rows(reader, source, heads(splits, MOST_PERIODS), ())
    times = np.sort(np.concatenate([*map(source.timing.times, samples)]))
    return np.unique(times[np.arange(1, periods) * len(times) // periods]).tolist() if len(times) else []
