"""An execution as a shuffle job: a task for each split, then for each bucket of keys, then for each split again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pydantic import BaseModel

from keyfold.config.tables import Role
from keyfold.engine.aggregates.totals import TotalsBySource, merge_by_source
from keyfold.engine.execution import Execution, Sent
from keyfold.engine.input.rows import Rows
from keyfold.engine.operators.base import Operator, Use
from keyfold.engine.operators.rows_job import RowsJob
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.shuffle.payload import Payload
from keyfold.engine.shuffle.serialization import Inbox, pack
from keyfold.engine.sinks import Sink
from keyfold.engine.state.segment import OperatorFacts, WritableSegment
from keyfold.errors import KeyfoldError
from keyfold.io.file_systems import uploads
from keyfold.io.parquet import Written
from keyfold.io.splits import Split
from keyfold.progress import Progress


class Header(BaseModel):
    rows: int
    totals: TotalsBySource


class BucketReceipt(BaseModel):
    files: list[Written] = []
    saved: set[str] = set()  # The operators that rows fed.
    matched: set[str] = set()  # The operators of other tables in which some key was found.
    split_rows: list[int] = []
    totals: TotalsBySource = {}


@dataclass
class Outcome:
    buckets: int
    totals: TotalsBySource  # Of the rows that fed.
    tables: dict[int, Written] = field(default_factory=dict)  # By the number of each split that asked.
    state: list[Written] = field(default_factory=list)
    saved: dict[str, OperatorFacts] = field(default_factory=dict)  # Of the operators that rows fed.
    matched: set[str] = field(default_factory=set)

    def note_saved(self, operator: Operator) -> None:
        cutoff = operator.cutoff(self.totals[operator.source.name])
        self.saved[operator.name] = OperatorFacts(hot=[*operator.skew.hashes], cutoff=cutoff)

    def after(self, earlier: "Outcome") -> "Outcome":
        """With what an earlier stage saved and found."""
        state, saved, matched = earlier.state + self.state, earlier.saved | self.saved, earlier.matched | self.matched
        return Outcome(self.buckets, earlier.totals | self.totals, self.tables, state, saved, matched)


@dataclass(frozen=True)
class FeatureJob(RowsJob):
    execution: Execution
    segments: Mapping[Role, WritableSegment]  # By table, where its rows are saved.
    sink: Sink | None
    kept: dict[int, Rows] | None = None  # By split, from the first step to the third, where the runner allows.

    @property
    def attaches(self) -> bool:
        return self.sink is not None

    def _gets_features(self, split: Split) -> bool:
        return self.sink is not None and split.role in self.execution.stage.asking

    def _read(self, split: Split, wanted: Iterable[str]) -> Rows:
        stage = self.execution.stage
        is_joined_to = stage.is_join and split.role in stage.asking
        return self.reader.read_unfiltered(split, wanted) if is_joined_to else self.reader.read(split, wanted)

    def _read_to_attach(self, split: Split) -> Rows:
        assert self.sink
        by_row = (name for feature in self.execution.stage.row_features for name in feature.needs)
        return self._read(split, [*self.execution.needs(split.role), *by_row, *self.sink.needs(split)])

    def summarise(self, split: int) -> list[pa.Buffer]:
        sending = self.splits[split]
        if self.kept is not None and self._gets_features(sending):
            rows = replace(self._read_to_attach(sending), is_kept=True)
        else:
            rows = self._read(sending, self.execution.needs(sending.role))
        totals, sent = self.execution.send(sending.role, rows, self.buckets)
        header = Header(rows=rows.count, totals=totals).model_dump_json().encode()
        packed = pack(((f"{operator.name} {use}", payload) for operator, (use, payload) in sent), self.buckets, header)
        if self.kept is not None and rows.is_kept:
            self.kept[split] = rows.with_routes_only()
        return packed

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        inbox, receipt = Inbox(messages), BucketReceipt()
        headers = [Header.model_validate_json(header) for header in inbox.headers]
        totals = merge_by_source(header.totals for header in headers)
        if self.execution.checks_labels:
            totals[""].check(self.reader.labelling)

        def answers() -> Iterator[tuple[str, Payload]]:
            for operator in self.execution.stage.operators:
                sent = [Sent(use, payload) for use in Use if (payload := inbox.payload(f"{operator.name} {use}"))]
                merged = self.execution.merge(operator, sent, totals)
                if merged.state and (segment := self.segments.get(operator.source.table)):
                    receipt.files += segment.save(operator, bucket, merged.state)
                    receipt.saved.add(operator.name)
                if merged.has_match:
                    receipt.matched.add(operator.name)
                yield from ((f"{operator.name} {use}", a) for (use, _), a in zip(sent, merged.answers, strict=True))

        with uploads.overlapping():
            packed = pack(answers(), self.split_count)
        if bucket == 0:  # One bucket's word is enough, and keeps the receipts from growing as splits times buckets.
            receipt.split_rows, receipt.totals = [header.rows for header in headers], totals
        return packed, receipt.model_dump_json().encode()

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        asking, stage = self.splits[split], self.execution.stage
        if self.sink is None or not self._gets_features(asking):
            return b""
        inbox, rows = Inbox(answers), (self.kept or {}).pop(split, None) or self._read_to_attach(asking)
        payloads = {(op.name, use): inbox.payload(f"{op.name} {use}") for op in stage.operators for use in Use}
        columns = self.execution.attach(asking.role, rows, payloads)
        with uploads.overlapping():
            return self.sink.write(asking, rows.count, columns).model_dump_json().encode()

    def run(self, runner: Runner, progress: Progress) -> Outcome:
        job = replace(self, kept={}) if runner.may_keep(sum(map(self._gets_features, self.splits))) else self
        receipts = runner.run(job, progress)
        of_buckets = [BucketReceipt.model_validate_json(receipt) for receipt in receipts.of_buckets]
        outcome = Outcome(self.buckets, of_buckets[0].totals)
        for split, receipt, rows in zip(self.splits, receipts.of_splits, of_buckets[0].split_rows, strict=False):
            if self._gets_features(split):
                outcome.tables[split.number] = Written.model_validate_json(receipt)
                if outcome.tables[split.number].rows != rows:
                    raise KeyfoldError("the tasks wrote other rows than were planned. Run the job again.")
        for of_bucket in of_buckets:
            outcome.state += of_bucket.files
            outcome.matched |= of_bucket.matched
        for operator in self.execution.stage.operators:
            if operator.name in of_buckets[0].saved:
                outcome.note_saved(operator)
        return outcome
