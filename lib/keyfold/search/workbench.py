"""The engine, run on a sample in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.faults import Faults
from keyfold.config.features import spec_of
from keyfold.config.job import Folds, Job
from keyfold.config.load import JobFile
from keyfold.config.tables import Role, Table
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.datasets import execute, sample_of
from keyfold.engine.execution import Execution
from keyfold.engine.input.labelling import REPLACED
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Source
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.global_statistics import GlobalStatistic
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import to_arrow
from keyfold.io.types import plain
from keyfold.plan.plan import expand, resolve, stages_of
from keyfold.plan.table_times import date_delays
from keyfold.search.sample import SearchSample

_FOLD, _KEY = " fold of the search", " key "


class Workbench:
    def __init__(self, job: Job, sample: SearchSample, faults: Faults) -> None:
        columns = dict(sample.columns)
        count = len(columns[job.data.label])
        # A search deals its own folds. It asks for a windowed target only where they run forward.
        kind = "group" if job.folds.by else "forward" if job.data.time else "random"
        folds = job.folds.model_copy(update={"kind": kind, "column": None, "name": _FOLD})
        known = job.data.known_column  # The sample has its labels already.
        data = job.data.model_copy(update={"join": [], "where": None, "label_table": None, "label_known": known})
        # An entry with a label window has the plan work out the default of `data.label_every`.
        label_window = [spec_of({"target": _KEY, "window": "past"})] * bool(job.data.time)
        self._job = job.model_copy(
            update={"folds": folds, "data": data, "derive": {}, "tables": {}, "features": label_window}
        )
        self._faults, self._train_rows = faults, sample.train_rows
        self._tables: dict[Role, Rows] = {}
        self._learned = dict(sample.learned)
        self.keys: dict[str, tuple[str, ...]] = {}  # Further named keys, for entries to use.
        self.rows = Rows(count, dict(columns))
        self._find_dates()
        self.labelling = replace(self._resolved([])[0].labelling, folds=Folds(kind="column", column=_FOLD))
        if (labels := job.data.label_table) and (timing := self.labelling.timing):
            self.labelling = replace(self.labelling, final_after=timing.ticks(labels.final_after))
        if sample.replaced_labels is not None:
            columns[REPLACED] = sample.replaced_labels
        # With one fold for all, which only a plain target encoding would mind.
        self.rows = Rows(count, columns | {_FOLD: to_arrow(np.zeros(count, np.int32))}, self.labelling, in_folds=True)
        self.labels = self.labelling.target.labels(self.rows)
        self.totals = Totals.of(self.rows)
        self.totals.check(self.labelling)
        classes = self.labelling.target.classes
        self.has_classes = self.totals.labels_are_binary or classes is not None
        self.outputs = len(classes) if classes else 1  # The columns of a prediction, and of a target encoding.

    def add_table(self, name: str, columns: Mapping[str, pa.Array] | None, **settings: Any) -> None:
        """`settings` are those of a table in a job file. With no columns, it is the job's own rows."""
        table = Table.model_validate(settings | ({} if columns is None else {"path": name}))
        self._job = self._job.model_copy(update={"tables": self._job.tables | {name: table}})
        if columns is not None:
            self._tables[f"tables.{name}"] = Rows(len(next(iter(columns.values()))), dict(columns))
            self._find_dates()

    def _find_dates(self) -> None:
        resolver = self._resolved([])[0]
        if timing := resolver.labelling.timing:
            sources = [table.source for table in resolver.tables.values() if table]
            sample = sample_of({"train": self.rows, **self._tables})
            self._learned |= date_delays(timing, sources, resolver.zones, sample)

    def class_rows(self) -> Counts:
        return np.bincount(self.labels[~np.isnan(self.labels)].astype(int))

    def seeing(self, places: Ids, folds: Ids, as_of: int | None = None) -> Rows:
        """The rows with labels only at some places. Those are encoded out of fold, and the rest see all of them.

        A label that still held at the time `as_of`, and was replaced afterwards, is there too.
        """
        seen = np.zeros(self.rows.count, bool)
        seen[places] = True
        target = self.rows.columns[name := self.labelling.target.column]
        hidden = pc.if_else(to_arrow(seen), target, pa.nulls(len(target), target.type))
        if as_of is not None and REPLACED in self.rows.columns:
            replaced, successors = self.labelling.replaced_labels(self.rows)
            held = (self.labelling.usable_from(replaced) < as_of) & (as_of <= self.labelling.usable_from(successors))
            assert replaced.places is not None
            is_held = np.isin(np.arange(self.rows.count), replaced.places[held])
            labels = self.rows.columns[REPLACED].flatten().field("label").filter(to_arrow(held))
            hidden, seen = pc.replace_with_mask(hidden, to_arrow(is_held), labels), seen | is_held
        columns = self.rows.columns | {name: hidden, _FOLD: to_arrow(np.where(seen, folds, np.int32(-1)))}
        return Rows(self.rows.count, columns, self.labelling, in_folds=True)

    def columns_of(self, entries: Sequence[Mapping[str, Any]], rows: Rows | None = None) -> list[dict[str, pa.Array]]:
        """For each entry as a job file has it, its features by name. Later entries may use earlier ones' features."""
        rows = replace(rows or self.rows, columns=dict((rows or self.rows).columns))  # It shares what was worked out.
        by_entry, own_rows = self._resolved(entries)[1], Source(timing=self.labelling.timing)
        for stage in stages_of([feature for features in by_entry for feature in features]):
            label_sums = [sums for operator in stage.operators for sums in operator.label_sums]
            execute(
                Execution(stage, own_rows, label_sums, self._job.data.is_pooled),
                {"train": rows, **self._tables},
                {},
            )
        return [{feature.name: rows.columns[feature.name] for feature in features} for features in by_entry]

    def _resolved(self, entries: Sequence[Mapping[str, Any]]) -> tuple[Resolver, list[list[Feature]]]:
        """Compiled once more for any global statistic that is asked for."""
        types = {
            role: {n: plain(c.type) for n, c in rows.columns.items() if n != _FOLD}
            for role, rows in self._tables.items()
        }
        types["train"] = {n: plain(c.type) for n, c in self.rows.columns.items() if n not in (_FOLD, REPLACED)}
        specs = list(map(spec_of, entries))
        while True:
            resolver = resolve(JobFile(self._job, "", self._faults, ()), types, lambda _: None, self._learned)[0]
            resolver.keys |= self.keys
            features = [expand([(number, spec)], resolver) for number, spec in enumerate(specs)]
            self._faults.raise_any()
            if not (new := [s for name, s in resolver.statistics.items() if name not in self._learned]):
                return resolver, features
            self._learned |= {statistic.name: self._value_of(statistic, resolver) for statistic in new}

    def _value_of(self, statistic: GlobalStatistic, resolver: Resolver) -> pa.Table:
        train = Rows(
            self._train_rows, {n: c[: self._train_rows] for n, c in self.rows.columns.items()}, resolver.labelling
        )
        test = Rows(self.rows.count - train.count, {n: c[train.count :] for n, c in self.rows.columns.items()})
        return statistic.merge(pa.concat_tables([statistic.share(train), statistic.share(test)]), None)
