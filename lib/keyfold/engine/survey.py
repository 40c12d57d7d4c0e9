"""Small facts about all rows, such as a column's moments or its distinct values, found by a trip of their own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.parcels import Part, Table, as_arrow
from keyfold.engine.reader import RowReader
from keyfold.engine.rows import Rows
from keyfold.engine.runners import Runner
from keyfold.engine.trip import RowsTrip
from keyfold.engine.wire import Inbox, pack
from keyfold.io.digest import digest
from keyfold.io.splits import Split
from keyfold.io.types import decoded
from keyfold.progress import Progress

Findings = Mapping[str, pa.Table]  # By survey name.


class Later(Enum):
    """What later batches do to a survey's finding."""

    NOTHING = "it stays as the build found it"
    POOL = "a batch is scored with its own rows added, and an append saves that"
    EXTEND = "a batch is scored with the saved finding, and an append adds to it afterwards"


@dataclass(frozen=True)
class Survey(ABC):
    later: ClassVar[Later] = Later.NOTHING
    binds_model: ClassVar[bool] = False  # Whether another build's finding may give the features another meaning.

    @property
    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """What is surveyed, as JSON values. The finding is saved under it, so it may not change."""

    @property
    def name(self) -> str:
        return digest("survey", *self.identity)

    @property
    @abstractmethod
    def needs(self) -> Sequence[str]: ...

    @abstractmethod
    def share(self, rows: Rows) -> pa.Table:
        """One split's part. It should be small, and have the same schema for every split."""

    @abstractmethod
    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        """The finding, from all the shares end to end and, for a later batch, the saved finding."""


@dataclass(frozen=True)
class SurveyTrip(RowsTrip):
    """Each survey is merged whole by one bucket, whose receipt is the finding."""

    surveys: Sequence[Survey]
    saved: Findings

    def summarise(self, split: int) -> list[pa.Buffer]:
        needs = {name for survey in self.surveys for name in survey.needs}
        rows = self.reader.read(self.splits[split], needs, in_folds=False)
        # A survey's share is the run of its own bucket, and the other runs are empty.
        bounds, parcel = np.arange(self.buckets + 1), {}
        for number, survey in enumerate(self.surveys):
            share = survey.share(rows)
            parcel[survey.name] = Part(_columns(share), (bounds > number % self.buckets) * len(share))
        return pack([("", parcel)], self.buckets)

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        shares, found = Inbox(messages).parcel(""), {}
        for survey in self.surveys[bucket :: self.buckets]:
            finding = survey.merge(_table(shares[survey.name]), self.saved.get(survey.name))
            found[survey.name] = Part.whole(_columns(finding))
        return [pa.py_buffer(b"")] * len(messages), pack([("", found)], 1)[0].to_pybytes()

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        return b""


def take_surveys(
    surveys: Sequence[Survey],
    reader: RowReader,
    splits: Sequence[Split],
    saved: Findings,
    runner: Runner,
    progress: Progress,
) -> Findings:
    """The saved findings, with those of `surveys` brought up to date."""
    if not surveys or not (counted := [split for split in splits if split.counted]):
        return saved
    trip = SurveyTrip(reader, counted, min(len(surveys), runner.slots), surveys, saved)
    receipts = runner.run(trip, progress.within("Surveying")).of_buckets
    parcels = [Inbox([pa.py_buffer(receipt)]).parcel("") for receipt in receipts]
    return {**saved, **{name: _table(part) for parcel in parcels for name, part in parcel.items()}}


def _columns(table: pa.Table) -> Table:
    return {name: table[name].combine_chunks() for name in table.column_names}


def _table(part: Part) -> pa.Table:
    return pa.table({name: decoded(as_arrow(column)) for name, column in part.columns.items()})
