"""What a command will do to a state, as one value. It is worked out from the catalog, and touches no file.

Whatever has no cheap and sure way is handled by feeding that table again.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from keyfold.config.tables import Role
from keyfold.engine.identity.known_rows import without
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.plan.fingerprints import fingerprints
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Catalog, Chunk, SegmentEntry
from keyfold.store.listing import Listing


@dataclass(frozen=True)
class Changes:
    """How the inputs differ from a catalog."""

    listing: Listing
    superseded: Marked = field(default_factory=dict)  # Held rows that no longer count.
    outgrown: Collection[Role] = ()  # Tables whose segments have no place for the wider types.
    # For a table of labels or a side table that is joined on the id, the held rows that its added rows are about.
    named: Mapping[Role, Marked] = field(default_factory=dict)
    earliest: int | None = None  # Where features feed the state: from when added rows are seen, in microseconds.
    has_exact_sums: bool = False  # Whether a label can be taken out of the sums without leaving a trace.


@dataclass(frozen=True)
class NewSegment:
    """The chunks of one new segment."""

    table: Role
    chunks: Sequence[Chunk]
    is_again: bool = False  # Whether it takes the place of segments that are dropped.


@dataclass(frozen=True)
class ChangeSet:
    drop: Sequence[SegmentEntry] = ()
    feed: Sequence[NewSegment] = ()  # Each after those that it may need.
    ask: Sequence[Chunk] = ()  # The rows that get features. Their other rows are skipped.
    counted: Marked = field(default_factory=dict)  # Those of them that the state holds already.
    # Held rows with new reports. Their labels are corrected in place, as are those that become final. None if none are.
    relabel: Marked | None = None
    recounts: bool = False  # Whether the watermark is found again from all rows, since it may have moved back.
    asks_anew: bool = False  # Whether the job's own segments cannot answer the rows that ask until they are fed again.
    # If the job's own table is left as it is: its segments with rows whose features the new rows change.
    outdated: Sequence[SegmentEntry] = ()


def diff(catalog: Catalog, plan: Plan, changes: Changes, tables: Collection[Role]) -> ChangeSet:
    """What brings these `tables` up to date. The rows that ask are left to the command."""
    change = _Diff(catalog, plan, changes)
    for table in (table for table in plan.state_tables if table in tables):
        change.add(table)
    if OWN_TABLE not in tables:
        return ChangeSet(change.drop, change.feed, outdated=change.outdated())
    has_lost_own = any(segment.table == OWN_TABLE for segment in change.drop)
    is_late = has_lost_own and plan.feeds_on_features and not plan.feeds_on_later_rows
    asks_anew = is_late or OWN_TABLE in changes.outgrown
    return ChangeSet(change.drop, change.feed, relabel=change.relabel, recounts=change.recounts, asks_anew=asks_anew)


class _Diff:
    def __init__(self, catalog: Catalog, plan: Plan, changes: Changes) -> None:
        self.catalog, self.plan, self.changes, self.listing = catalog, plan, changes, changes.listing
        self.drop: list[SegmentEntry] = []
        self.feed: list[NewSegment] = []
        self.relabel: Marked | None = None
        self.recounts = False
        self._removed = set(self.listing.removed)
        self._grown = {table_of(chunk.role) for chunk in self.listing.added}
        # The tables in which rows that were there have changed or gone.
        self._altered = {table_of(chunk.role) for chunk in (*self._removed, *changes.superseded)}

    def add(self, table: Role) -> None:
        segments = [segment for segment in self.catalog.segments if segment.table == table]
        stale = self._stale(table, segments)
        if table == OWN_TABLE and self.plan.feeds_on_label_table:
            stale = self._with_labels(segments, stale)
        if table == OWN_TABLE and self.plan.feeds_on_features:
            stale = self._with_features(segments, stale)
        self.drop += stale
        kept = [chunk for segment in stale for chunk in segment.chunks if chunk not in self._removed]
        added = [chunk for chunk in self.listing.added if table_of(chunk.role) == table]
        changed = [chunk for chunk in added if chunk in self.listing.earlier]
        new = [chunk for chunk in added if chunk not in self.listing.earlier]
        planned = self._new_segments(table, [*without(kept, self.changes.superseded), *changed], new)
        self.feed += [segment for segment in planned if segment.chunks]

    def outdated(self) -> list[SegmentEntry]:
        can_feed_again = self.plan.feeds_on_features and self.catalog.settings.index_columns[OWN_TABLE].kept
        if not can_feed_again or self.plan.feeds_on_later_rows:
            return []
        return self._with_features([segment for segment in self.catalog.segments if segment.table == OWN_TABLE], [])

    def _new_segments(self, table: Role, again: list[Chunk], new: list[Chunk]) -> list[NewSegment]:
        if table == OWN_TABLE and again and self.plan.feeds_on_features:  # Each may change what the other feeds.
            return [NewSegment(table, [*again, *new], is_again=True)]
        # Rows whose labels are final are set apart, so that they need not feed again with the young ones.
        sets_apart = table == OWN_TABLE and self.plan.feeds_on_label_table and not self.plan.padded
        young = [chunk for chunk in again if sets_apart and self._is_young(chunk)]
        final = [chunk for chunk in again if not (sets_apart and self._is_young(chunk))]
        return [
            NewSegment(table, final, is_again=True),
            NewSegment(table, young, is_again=True),
            NewSegment(table, new),
        ]

    def _stale(self, table: Role, segments: list[SegmentEntry]) -> list[SegmentEntry]:
        """Those that hold rows which have changed, or that lack an operator's state."""
        touched = {*self._removed, *self.changes.superseded}
        for side in self.plan.sides_that_feed(table):
            if side in self._altered or (side in self._grown and side not in self.changes.named):
                self._altered.add(table)
                return segments
            touched.update(self.changes.named.get(side, ()))
        if table in self.changes.outgrown:
            return segments
        named = fingerprints(self.plan)
        wanted = {named[operator.name] for operator in self.plan.stateful if operator.source.table == table}
        return [s for s in segments if not (wanted <= s.operators.keys() and touched.isdisjoint(s.chunks))]

    def _with_labels(self, segments: list[SegmentEntry], stale: list[SegmentEntry]) -> list[SegmentEntry]:
        """New reports change held rows' labels, and later rows make them final."""
        assert self.plan.reader.label_source
        labels = self.plan.reader.label_source.source.table
        has_lost_rows = any(chunk.role == "train" for chunk in (*self._removed, *self.changes.superseded))
        # Without a row or a report, the watermark may be earlier than it was, so that final labels are not final.
        self.recounts = has_lost_rows or any(segment.table == labels for segment in self.drop)
        is_unknown = labels in self._grown and labels not in self.changes.named
        if self.recounts or is_unknown:
            return segments
        reported = self.changes.named.get(labels, {})
        has_news = labels in self._grown or any(chunk.role == "train" for chunk in self.listing.added)
        if has_news and not self.changes.has_exact_sums:
            stale = [s for s in segments if s in stale or any(c in reported or self._is_young(c) for c in s.chunks)]
        # A correction must go with its row, which may be in any segment that is no newer than the correction.
        if stale and any(segment.has_corrections for segment in segments[segments.index(stale[0]) :]):
            return segments
        self.relabel = reported if has_news and self.changes.has_exact_sums else None
        return stale

    def _is_young(self, chunk: Chunk) -> bool:
        """Whether it may have rows whose labels were not final."""
        labelling, watermark = self.plan.reader.labelling, self.catalog.settings.watermark
        assert labelling.timing
        if self.recounts or not watermark:
            return True
        final_until = labelling.timing.microseconds(watermark["now"] - labelling.final_after)
        return chunk.role == "train" and any(not p.span or p.span[1] >= final_until for p in chunk.index if p.rows)

    def _with_features(self, segments: list[SegmentEntry], stale: list[SegmentEntry]) -> list[SegmentEntry]:
        """A held row feeds by its features, which any row that it can see may change."""
        others, timing = self.plan.tables[:-1], self.plan.reader.labelling.timing
        sides = [role for role, side in self.plan.sides.items() if side.table in others]
        has_new_rows = not self._grown.isdisjoint(self.plan.tables)
        is_altered = stale or not self._altered.isdisjoint([*others, *sides]) or not self._grown.isdisjoint(sides)
        if is_altered or (has_new_rows and (self.plan.feeds_on_later_rows or not timing)):
            return segments
        if (earliest := self.changes.earliest) is None or not timing:
            return []
        return [s for s in segments if s.newest is None or timing.is_after(s.newest, earliest)]
