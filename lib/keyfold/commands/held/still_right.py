"""Which values of a build's tables a full build of today's rows would give again. It opens no data file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from keyfold.commands.held.built_rows import BuiltRows
from keyfold.driver.held import own_chunks
from keyfold.driver.update import Update
from keyfold.engine.identity.portions import portions_of
from keyfold.engine.input.source import OWN_TABLE, Source
from keyfold.engine.operators.base import Feature, OperatorFeature
from keyfold.engine.operators.global_statistics import OnUpdate
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.state.in_parquet import segment_at
from keyfold.features.by_row.formula import Formula
from keyfold.store.catalog import Chunk, SegmentEntry

NEVER, ALWAYS = math.inf, -math.inf  # From when a change can be seen.


@dataclass(frozen=True)
class StillRight:
    features: Sequence[str] = ()
    until: float = ALWAYS  # For the rows before this time, in microseconds.
    is_whole: bool = False  # Whether such rows are right in every column.

    def covers(self, portion: Chunk) -> bool:
        span = portion.index[0].span
        return self.until == NEVER or bool(span and span[1] < self.until)


def still_right(built: BuiltRows, update: Update) -> StillRight:
    """`update` has brought the state up to date. A feature that looks back is right until the first change."""
    plan = update.plan
    if not built.catalog or built.catalog.types != plan.reader.types:
        return StillRight()
    changes = _Changes(built, built.catalog.segments, update)
    if any(map(changes.has_changed, plan.joined)):
        return StillRight()
    names, until = {feature.name for feature in plan.features}, NEVER
    right: dict[str, None] = {}
    for feature in plan.features:
        needs = set(feature.needs)
        if isinstance(feature, OperatorFeature) and feature.source.table == OWN_TABLE:
            needs |= feature.source.with_sources(feature.source_needs)
        if needs & names <= right.keys() and (seen_from := changes.seen_by(feature)) != ALWAYS:
            right[feature.name], until = None, min(until, seen_from)
    labels = plan.reader.label_source
    has_other_labels = labels and (changes.of_own_rows != NEVER or changes.has_changed(labels.source.table))
    is_whole = len(right) == len(names) and not has_other_labels
    return StillRight([*right], until, is_whole) if right or is_whole else StillRight()


class _Changes:
    def __init__(self, built: BuiltRows, were: Sequence[SegmentEntry], update: Update) -> None:
        self.plan, self.were, self.are = update.plan, were, update.segments
        held = own_chunks(update)
        spans = [portion.index[0].span for portion in portions_of([*built.not_in(held), *built.lacking(held)])]
        self.of_own_rows = min((span[0] if span else ALWAYS for span in spans), default=NEVER)
        self.has_pooled_statistics = any(each.on_update is OnUpdate.POOL for each in self.plan.statistics)

    def _folders(self, table: str) -> tuple[set[object], set[object]]:
        were, are = ({s.folder for s in segments if s.table == table} for segments in (self.were, self.are))
        return {*were}, {*are}

    def has_changed(self, table: str) -> bool:
        were, are = self._folders(table)
        return were != are

    def _of_table(self, source: Source) -> float:
        were, are = self._folders(source.table)
        sides = [role for role, side in self.plan.sides.items() if side.table == source.table]
        if not were <= are or any(map(self.has_changed, sides)):
            return ALWAYS
        added = [segment_at(s.folder).facts for s in self.are if s.table == source.table and s.folder not in were]
        totals = [facts.totals[source.name] for facts in added if source.name in facts.totals]
        firsts = (
            source.timing.microseconds(t.times[0]) if source.timing and t.times else ALWAYS for t in totals if t.rows
        )
        return min(firsts, default=NEVER)

    def seen_by(self, feature: Feature) -> float:
        """The time of the first row whose value may have changed, if what it reads of its own row has not."""
        if not isinstance(feature, OperatorFeature):
            is_pooled = self.has_pooled_statistics and not isinstance(feature, Formula)
            return ALWAYS if is_pooled and self.of_own_rows != NEVER else NEVER
        source, labels = feature.source, self.plan.reader.label_source
        first = self.of_own_rows if source.table == OWN_TABLE else self._of_table(source)
        if labels and feature.reads_labels:
            first = min(first, self._of_table(labels.source))
        if not isinstance(feature, PastFeature):
            return NEVER if first == NEVER else ALWAYS
        has_other_time = source.table == OWN_TABLE and source.timing and source.timing.column != feature.timing.column
        return ALWAYS if has_other_time and first != NEVER else first
