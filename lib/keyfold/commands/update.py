"""The state as it changes during one `append`: segments are dropped, fed and merged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.commands.batch import Batch, merged_shares
from keyfold.commands.reading import Readable, Workplace
from keyfold.commands.row_index import copy_index, indexed, marking
from keyfold.commands.saved_state import save_facts, segment_at
from keyfold.config.tables import Role
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.identity.index import IndexedFile
from keyfold.engine.input.rows import SKIPPED, Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.operators.global_statistics import Findings, Later
from keyfold.engine.state.in_parquet import ParquetSegment
from keyfold.engine.state.merging import merge_to_parquet, rows_in, to_merge
from keyfold.engine.state.segment import SegmentFacts
from keyfold.engine.state.state import State
from keyfold.errors import InputError
from keyfold.features.by_key.real_rows import find_real_rows
from keyfold.io.arrays import to_arrow
from keyfold.store.held import LATER_BUDGET, Held, Source, Sources
from keyfold.store.manifest import InputRecord, SegmentRecord, StateRecord
from keyfold.store.row_index import IndexColumns
from keyfold.store.runs import Draft


@dataclass
class Update:
    batch: Batch
    indexes: Mapping[Source, IndexedFile]  # Of the train and test files that feed. Their skipped rows do not.
    draft: Draft
    place: Workplace

    def __post_init__(self) -> None:
        before, files = self.batch.saved.record, self.batch.rows_by_file()
        self.segments, self.made = [*before.segments], list[SegmentRecord]()
        self.fed: list[Readable] = []  # The job's own rows that have fed.
        self._findings, self._watermark = {**self.batch.saved.plan.findings}, self.batch.watermark
        records = Held(before.files).records_for([(*source, rows) for source, rows in files.items()], LATER_BUDGET)
        self._records = dict(zip(files, records, strict=True))
        for source, file in self.indexes.items():
            self._records[source].index, self._records[source].repeated = [*file.parts], file.skipped

    @property
    def state(self) -> State:
        return self.batch.saved.state_of(self.segments)

    def segment_for(self, table: Role, files: Sources, place: int | None = None) -> ParquetSegment:
        """A new segment, with the index of its files. The caller feeds it."""
        segment = self._new_segment(table, [self._records[source] for source in files], place)
        copy_index([self.indexes[source] for source in files if source in self.indexes], segment.folder)
        return segment

    def _new_segment(self, table: Role, files: list[InputRecord], place: int | None) -> ParquetSegment:
        self.made.append(SegmentRecord(table=table, run=self.draft.run, number=len(self.made), files=files))
        self.segments.insert(len(self.segments) if place is None else place, self.made[-1])
        return segment_at(self.draft.store, self.made[-1])

    def shares(self, rows: Readable, place: Workplace) -> Findings:
        """For rows that feed: their shares of the pooled statistics. They also extend the others."""
        found = self.batch.statistics(rows, [Later.POOL, Later.EXTEND], self._findings, place)
        self._findings |= found
        self.fed += [rows] if rows.own else []
        if labels := rows.reader.label_source:
            self._watermark = labels.watermark.merge(self._watermark or labels.watermark)
        return self.batch.pooled(found)

    def replace(self, table: Role, stale: list[SegmentRecord], files: Sources) -> None:
        """Drops some segments, and feeds one new one in the place of the first."""
        first = min((self.segments.index(segment) for segment in stale), default=len(self.segments))
        self.segments = [segment for segment in self.segments if segment not in stale]
        if not files:
            return
        batch, place, state = self.batch, self.place.within(f"segment {len(self.made)}"), self.state
        rows, segment = batch.read(files, place), self.segment_for(table, files, first)
        if not rows.splits:
            segment.finish(SegmentFacts(buckets=1, totals={}, operators={}), {})
            return
        if table == OWN_TABLE:
            rows = marking(rows, SKIPPED, files, (self.indexes[source].skipped for source in files))
        if table == OWN_TABLE and stale:
            buckets = place.buckets_for(rows.splits, batch.saved.facts.split_rows)
            reader = find_real_rows(
                batch.plan.padded, rows.reader, rows.own, buckets, place.scratch / "real", place.runner, place.progress
            )
            rows = replace(rows, reader=reader)
        batch.update(rows, {table: segment}, self.shares(rows, place), state, place)

    def replace_together(self, stale: list[SegmentRecord], files: Sources) -> None:
        """For rows that later ones change. Those whose labels are final are set apart, and need not feed again."""
        final = [source for source in files if self._is_final(self.indexes[source])]
        if final:
            self.replace(OWN_TABLE, stale, final)
            self.made[-1].is_final, stale = True, []
        set_apart = set(final)
        self.replace(OWN_TABLE, stale, [source for source in files if source not in set_apart])

    def _is_final(self, file: IndexedFile) -> bool:
        plan, watermark = self.batch.plan, self.batch.watermark
        timing, ranges = plan.reader.labelling.timing, [part.times for part in file.parts if part.rows]
        if not (watermark and timing) or plan.feeds_on_features or plan.padded or not (ranges and all(ranges)):
            return False
        is_temporal = pa.types.is_temporal(plan.reader.types["train"][timing.column])
        # The index rounds a time to whole units, or down to a microsecond.
        newest = np.array([max(pair[1] for pair in ranges if pair) + is_temporal])
        column = to_arrow(newest, type_=pa.timestamp("us") if is_temporal else None)
        final = int(timing.times(Rows(1, {timing.column: column}))[0]) + plan.reader.labelling.final_after
        return final <= watermark.now

    def _merge(self, table: Role) -> None:
        saved, records = self.batch.saved, [segment for segment in self.segments if segment.table == table]
        if not (run := to_merge([sum(map(rows_in, saved.segments_of(record))) for record in records])):
            return
        merged, place = records[run], self.segments.index(records[run][0])
        self.segments = [segment for segment in self.segments if segment not in merged]
        target = self._new_segment(table, [file for record in merged for file in record.files], place)
        self.made[-1].is_final = all(record.is_final for record in merged)
        parts = [segment for record in merged for segment in saved.segments_of(record)]
        merge_to_parquet(parts, self.batch.plan.operators, target, self.place.runner, self.place.progress)
        for record in merged:
            folder = segment_at(self.draft.store, record).folder
            copy_index((indexed(file.role, file, folder, file.index or ()) for file in record.files), target.folder)

    def finish(self, index_columns: IndexColumns) -> StateRecord:
        batch, saved = self.batch, self.batch.saved
        for table in batch.plan.tables:
            self._merge(table)
        if not self.state.totals.get("", Totals()).cells:
            raise InputError("no training row is left in the inputs. Restore them, or run `keyfold refresh`.")
        facts = saved.facts.model_copy(update={"conventions": batch.inputs.conventions, "watermark": self._watermark})
        findings = self._findings | dict(merged_shares(batch.plan, self.state, {}))
        save_facts(self.draft.folder / "state", facts, batch.plan.reader.types, findings)
        # Side tables are read only when there are rows to join them to. Until then their changes stay pending.
        read = [record for record in self._records.values() if table_of(record.role) not in batch.plan.tables]
        unread = [file for file in saved.record.other_files if file.role not in batch.inputs.types]
        return StateRecord(
            run=self.draft.run, segments=self.segments, other_files=[*unread, *read], index_columns=index_columns
        )
