"""The three steps of computing features, as pure functions of a frozen plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pydantic import BaseModel

from keyfold.config.job import Role
from keyfold.engine.exchange import Exchange
from keyfold.engine.messages import Message
from keyfold.engine.rows import RowReader
from keyfold.engine.runners import Runner, Trip
from keyfold.engine.state import Layer
from keyfold.engine.totals import Totals
from keyfold.errors import KeyfoldError
from keyfold.io.location import Location
from keyfold.io.parquet import Written, part_name, write_table
from keyfold.io.splits import Split
from keyfold.progress import Progress


class BucketReceipt(BaseModel):
    files: list[Written]
    totals: Totals


@dataclass(frozen=True)
class Outcome:
    tables: list[Written]  # One for each split.
    state: list[Written]
    totals: Totals


@dataclass(frozen=True)
class FeatureTrip(Trip):
    reader: RowReader
    splits: Sequence[Split]
    buckets: int
    exchanges: Sequence[Exchange]
    schemas: Mapping[Role, pa.Schema]
    folders: Mapping[Role, Location]
    layer: Layer

    @property
    def split_count(self) -> int:
        return len(self.splits)

    @property
    def bucket_count(self) -> int:
        return self.buckets

    def summarise(self, split: int) -> list[pa.Buffer]:
        rows = self.reader.read(self.splits[split], {name for exchange in self.exchanges for name in exchange.needs})
        header = Totals.of(rows).model_dump_json().encode()
        messages = [Message(header) for _ in range(self.buckets)]
        for exchange in self.exchanges:
            for message, parcel in zip(messages, exchange.summarise(rows, self.buckets), strict=True):
                message.parcels[exchange.name] = parcel
        return [message.pack() for message in messages]

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        received = [Message.unpack(message) for message in messages]
        totals = Totals.merge([Totals.model_validate_json(message.header) for message in received])
        totals.check(self.reader.data.target, self.reader.folds.published_as)
        answers, files = [Message() for _ in received], []
        for exchange in self.exchanges:
            merged = exchange.merge([message.parcels[exchange.name] for message in received], totals)
            files += self.layer.save(exchange.name, bucket, merged.state)
            for answer, parcel in zip(answers, merged.answers, strict=True):
                answer.parcels[exchange.name] = parcel
        return [answer.pack() for answer in answers], BucketReceipt(
            files=files, totals=totals
        ).model_dump_json().encode()

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        received = [Message.unpack(answer) for answer in answers]
        rows, role = self.reader.read(self.splits[split]), self.splits[split].role
        columns = dict(rows.columns)
        for exchange in self.exchanges:
            columns |= exchange.attach(rows, [answer.parcels[exchange.name] for answer in received])
        schema = pa.schema(field.with_type(columns[field.name].type) for field in self.schemas[role])
        table = pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)
        return write_table(table, self.folders[role] / part_name(split)).model_dump_json().encode()

    def run(self, runner: Runner, progress: Progress) -> Outcome:
        receipts = runner.run(self, progress)
        of_buckets = [BucketReceipt.model_validate_json(receipt) for receipt in receipts.of_buckets]
        tables = [Written.model_validate_json(receipt) for receipt in receipts.of_splits]
        if [table.rows for table in tables] != [split.rows for split in self.splits]:
            raise KeyfoldError("the tasks wrote other rows than were planned. Run the job again.")
        return Outcome(tables, [file for receipt in of_buckets for file in receipt.files], of_buckets[0].totals)
