"""Rows that only ask: from a source, or one for each value of a key that the state holds."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from keyfold.config.tables import OWN_ROLES
from keyfold.driver.reading import converter, look_at_chunks, scratch_source
from keyfold.driver.saved_state import state_of
from keyfold.driver.update import Update
from keyfold.driver.widening import for_asking, widened
from keyfold.engine.datasets import SplitDataset
from keyfold.engine.input.rows import Key
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.state.keys import holding, write_keys
from keyfold.engine.state.state import State
from keyfold.io.inputs import Types
from keyfold.io.splits import ParquetSource, Split, as_parquet, cut
from keyfold.io.staging import Staging
from keyfold.io.types import common_type, plain
from keyfold.plan.lookups import LookupPlan
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk


@dataclass(frozen=True)
class Asking:
    """Some rows, and the state that they ask."""

    update: Update  # It has run.
    files: Sequence[ParquetSource]
    types: Types  # Of their columns.
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)  # Further columns, with one value in all rows.
    are_read: bool = False  # Whether their values have been read before, so that `data.missing` no longer applies.

    @classmethod
    def of_chunks(cls, update: Update, chunks: Sequence[Chunk]) -> "Asking":
        """They are read as rows to score are. A column that the job would make is read in that one's type."""
        plan, context = update.plan, update.reader.context
        staging = Staging(context.scratch / "staged", plan.job.data, map_tasks=converter(context))
        saved = {**plan.reader.types, "train": {**plan.column_types[""], **plan.reader.types["train"]}}
        inputs = look_at_chunks(plan.job, chunks, staging, saved, update.saved.catalog.settings.conventions)
        staging.convert_all(inputs.bundles)
        return cls(update, [as_parquet(file, inputs, staging) for file in inputs.files], inputs.types["test"])

    @classmethod
    def of_key(cls, update: Update, key: Key, before: int | None) -> "Asking":
        plan, context = update.plan, update.reader.context
        operators = holding(plan.operators, key)
        by_source = [plan.column_types[name] for name in ("", *(operator.source.whole.name for operator in operators))]
        types = {name: functools.reduce(common_type, (plain(each[name]) for each in by_source)) for name in key}
        folder = context.scratch / "keys"
        places = write_keys(update.state, operators, types, before, folder, context.runner, context.progress)
        return cls(update, [scratch_source(place, "test") for place in places], types, are_read=True)

    @property
    def own_columns(self) -> Types:
        return {**self.types, **{name: value.type for name, value in self.constants.items()}}

    @functools.cached_property
    def _widened(self) -> Plan:
        return widened(self.update.plan, {"test": self.types})

    @functools.cached_property
    def plan(self) -> LookupPlan:
        return LookupPlan.of(self._widened, self.own_columns)

    @property
    def state(self) -> State:
        """A key is looked up in the type that it was saved in. Only the other tables can have been fed since."""
        update, built = self.update, self.update.saved.plan
        state = state_of(update.segments, self._widened, update.plan)
        state = for_asking(state, self._widened, built, update.saved.catalog.settings.conventions)
        own = {op.source.whole.name for op in built.operators if op.source.table == OWN_TABLE}
        return replace(
            state, key_types={**update.plan.column_types, **{name: built.column_types[name] for name in own}}
        )

    def dataset(self) -> SplitDataset:
        reader, of = replace(self.plan.reader, types=dict.fromkeys(OWN_ROLES, self.types)), self.update.reader
        if self.are_read:
            reader = replace(reader, data=reader.data.model_copy(update={"missing": {}}))
        absent = {name: pa.scalar(None, type_) for name, type_ in self.plan.absent.items()}
        reader = reader.with_sidecar(_Constants({**absent, **self.constants}))
        splits, context = cut(self.files, of.split_rows), of.context.within("asking")
        return SplitDataset(reader, splits, of.split_rows, context, self.plan.job.engine.buckets)


@dataclass(frozen=True)
class _Constants:
    values: Mapping[str, pa.Scalar]

    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        return {name: pa.repeat(value, split.rows) for name, value in self.values.items() if name in wanted}
