"""The three steps of computing features, as pure functions of a frozen plan."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
from pydantic import BaseModel

from keyfold.engine.exchange import Exchange, RowFeature
from keyfold.engine.parcels import Parcel
from keyfold.engine.pool import Pool
from keyfold.engine.reader import RowReader
from keyfold.engine.rows import Rows
from keyfold.engine.runners import Runner, Trip
from keyfold.engine.state import Layer
from keyfold.engine.totals import Totals
from keyfold.engine.wire import Inbox, pack
from keyfold.errors import KeyfoldError
from keyfold.io.parquet import Written
from keyfold.io.splits import Split
from keyfold.progress import Progress

_TO_SAVE = " to save"  # Ends the name of a parcel that is for the state alone.


class Sink(ABC):
    """Where rows go once they have their features."""

    @abstractmethod
    def needs(self, split: Split) -> Sequence[str]:
        """The input and derived columns that it uses."""

    @abstractmethod
    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written: ...


@dataclass(frozen=True)
class Memory:
    """A trip's dealings with saved state.

    A build recalls nothing and saves. A score recalls and saves nothing. An append does both.
    """

    recalled: Sequence[Layer] = field(default=())
    saved_to: Layer | None = None
    folded_in: Sequence[Layer] = field(default=())  # Recalled layers that the new one replaces.

    @cached_property
    def totals(self) -> Totals:
        return self.recalled[-1].facts().totals if self.recalled else Totals()

    @property
    def is_append(self) -> bool:
        return bool(self.recalled and self.saved_to)


class Header(BaseModel):
    rows: int
    totals: Totals


class BucketReceipt(BaseModel):
    files: list[Written]
    split_rows: list[int]
    totals: Totals


@dataclass(frozen=True)
class Outcome:
    tables: list[Written]  # One for each split.
    state: list[Written]
    totals: Totals  # With the recalled ones.


@dataclass(frozen=True)
class RowsTrip(Trip, ABC):
    """A trip over the rows of some splits."""

    reader: RowReader
    splits: Sequence[Split]
    buckets: int

    @property
    def split_count(self) -> int:
        return len(self.splits)

    @property
    def bucket_count(self) -> int:
        return self.buckets


@dataclass(frozen=True)
class FeatureTrip(RowsTrip):
    exchanges: Sequence[Exchange]
    row_features: Sequence[RowFeature]
    memory: Memory
    sink: Sink

    @cached_property
    def _needs(self) -> set[str]:
        return {name for exchange in self.exchanges for name in exchange.needs}

    def _asking(self, rows: Rows) -> Rows:
        return rows.as_batch() if self.memory.recalled else rows

    def summarise(self, split: int) -> list[pa.Buffer]:
        rows = self.reader.read(self.splits[split], self._needs)
        label_sums = {measure for exchange in self.exchanges for measure in exchange.label_totals}
        header = Header(rows=rows.count, totals=Totals.of(rows, label_sums)).model_dump_json().encode()
        # Appended rows are scored without their labels, but saved with them.
        views = {"": self._asking(rows)} | ({_TO_SAVE: rows} if self.memory.is_append else {})
        parcels = (
            (exchange.name + ending, exchange.summarise(view, self.buckets))
            for ending, view in views.items()
            for exchange in self.exchanges
        )
        return pack(parcels, self.buckets, header)

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        inbox, memory = Inbox(messages), self.memory
        headers = [Header.model_validate_json(header) for header in inbox.headers]
        totals = Totals.merge([memory.totals, *(header.totals for header in headers)])
        if memory.saved_to:
            totals.check(self.reader.labelling)
        # A batch is pooled with the saved rows, but its labels are not seen.
        counts = {"rows": totals.rows, "real_rows": totals.real_rows}
        seen = memory.totals.model_copy(update=counts) if memory.recalled else totals

        files: list[Written] = []

        def answer(exchange: Exchange) -> Parcel:
            sent = inbox.parcel(exchange.name)
            saved = _recall(memory.recalled, exchange, bucket, None if exchange.recalls_every_key else sent)
            merged = exchange.merge(sent, saved, seen, answer=True, save=bool(memory.saved_to) and not memory.recalled)
            state = merged.state
            if memory.is_append:
                sent, saved = inbox.parcel(exchange.name + _TO_SAVE), _recall(memory.folded_in, exchange, bucket)
                state = exchange.merge(sent, saved, totals, answer=False, save=True).state
            if memory.saved_to:
                files.extend(memory.saved_to.save(exchange.name, bucket, state))
            return merged.answers

        answers = pack(((exchange.name, answer(exchange)) for exchange in self.exchanges), self.split_count)
        # One bucket's word on the splits is enough, and keeps the receipts from growing as splits times buckets.
        split_rows = [header.rows for header in headers] if bucket == 0 else []
        receipt = BucketReceipt(files=files, split_rows=split_rows, totals=totals)
        return answers, receipt.model_dump_json().encode()

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        inbox, own = Inbox(answers), self.splits[split]
        by_row = (name for feature in self.row_features for name in feature.needs)
        rows = self._asking(self.reader.read(own, [*self._needs, *by_row, *self.sink.needs(own)]))
        for exchange in self.exchanges:
            rows.columns |= exchange.attach(rows, inbox.parcel(exchange.name))
        rows.columns |= {feature.name: feature.compute(rows) for feature in self.row_features}
        return self.sink.write(own, rows.count, rows.columns).model_dump_json().encode()

    def run(self, runner: Runner, progress: Progress) -> Outcome:
        receipts = runner.run(self, progress)
        of_buckets = [BucketReceipt.model_validate_json(receipt) for receipt in receipts.of_buckets]
        tables = [Written.model_validate_json(receipt) for receipt in receipts.of_splits]
        planned = of_buckets[0].split_rows if self.reader.where else [split.rows for split in self.splits]
        if [table.rows for table in tables] != planned:
            raise KeyfoldError("the tasks wrote other rows than were planned. Run the job again.")
        return Outcome(tables, [file for receipt in of_buckets for file in receipt.files], of_buckets[0].totals)


def _recall(layers: Sequence[Layer], exchange: Exchange, bucket: int, asking: Parcel | None = None) -> list[Parcel]:
    """What the layers hold of the keys that are `asking`, or of all keys."""
    hashes = Pool([asking]).groups.hashes() if asking and layers else None
    if hashes is not None and not len(hashes):
        return []
    return [parcel for layer in layers if (parcel := layer.load(exchange.name, bucket, exchange.tables, hashes))]
