"""Checks a job against its inputs' columns, and works out everything that it will make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role, place_of
from keyfold.engine.aggregates.labels import LabelSums
from keyfold.engine.execution import Execution, Stage, unseen_column
from keyfold.engine.input.label_events import LABEL
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import EVERYONE, Key
from keyfold.engine.input.source import OWN_TABLE, Source
from keyfold.engine.input.watermark import Watermark
from keyfold.engine.operators.base import Feature, Operator, OperatorFeature, RowFeature, operators_for
from keyfold.engine.operators.by_key import ByKey
from keyfold.engine.operators.by_time import ByTime
from keyfold.engine.operators.global_statistics import GlobalStatistic, OnUpdate, StatisticValues
from keyfold.engine.operators.join import JoinedColumns, LabelJoin
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.state.state import State
from keyfold.features.by_key.target import TargetEncoding
from keyfold.features.by_row.formula import Formula
from keyfold.features.resolver import Resolver
from keyfold.io.inputs import Types
from keyfold.io.sources import is_frame
from keyfold.io.spark_types import DESCRIPTION
from keyfold.io.types import describe
from keyfold.plan import tables
from keyfold.plan.entries import expand
from keyfold.plan.folds import labelling_for
from keyfold.plan.label_table import label_source_for
from keyfold.plan.table_times import SampleReader, check_untimed, date_delays
from keyfold.plan.times import timing_for
from keyfold.store.manifest import ColumnRecord, Origin

PublishedColumns = list[tuple[pa.Field, Origin]]


@dataclass(frozen=True)
class Plan:
    """Until its global statistics are known, a column whose name they decide stands as a pattern, like `size_is_*`."""

    job_file: JobFile
    reader: RowReader
    sides: Mapping[Role, tables.SideTable]
    padded: Sequence[str]  # The columns that tell real test rows from synthetic ones.
    statistics: Sequence[GlobalStatistic]
    learned: StatisticValues
    features: Sequence[Feature]
    named_keys: Mapping[str, Key]
    column_types: Mapping[str, Mapping[str, pa.DataType]]  # By source, with features, and keys as hashed.
    columns: Mapping[Role, PublishedColumns]  # Of the published tables.
    known_names: frozenset[str]  # Every name that the job may mention, published or not, sound or faulty.
    defaults: Mapping[str, Mapping[str, str]] | None = None  # By section, those that follow from the data.
    zones: frozenset[str] = frozenset()  # Those of its times.
    made_from_labels: frozenset[str] = frozenset()  # Among the features.
    corrects_labels: bool = False  # See `correcting`.

    @property
    def job(self) -> Job:
        return self.job_file.job

    def knowing(self, learned: StatisticValues) -> "Plan":
        """Compiled again with the values of its global statistics."""
        if not (self.statistics or learned):
            return self
        plan = compile_plan(self.job_file, self.reader.types, learned=learned)
        self.job_file.faults.raise_any()
        return plan

    def having_seen(self, sample: SampleReader) -> "Plan":
        """For a full build: compiled again with what its tables' times turn out to be."""
        timing, labels = self.reader.labelling.timing, self.reader.label_source
        if not timing:
            return self
        named = dict.fromkeys(op.source.whole for op in self.operators if op.source.whole.name)
        sources = [*named, *([labels.source] if labels else [])]
        check_untimed(self.job, timing, {source: self.column_types[source.name] for source in sources}, sample)
        delays = date_delays(replace(timing, label_known=self.job.data.label_known), sources, self.zones, sample)
        return self.knowing({**self.learned, **delays}) if delays else self

    def merged_shares(self, state: State, more: StatisticValues) -> StatisticValues:
        """The pooled statistics of a state's rows, and of the rows whose shares are `more`."""
        pooled = [statistic for statistic in self.statistics if statistic.on_update is OnUpdate.POOL]
        shares = {s: [*state.shares_of(s.name), *([more[s.name]] if s.name in more else [])] for s in pooled}
        return {s.name: s.merge(pa.concat_tables(parts), None) for s, parts in shares.items() if parts}

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.features)

    @cached_property
    def operators(self) -> list[Operator]:
        return [operator for stage in self.stages for operator in stage.operators]

    @cached_property
    def side_joins(self) -> list[Stage]:
        """A later one may be joined on what an earlier one adds."""
        return [side.join(role) for role, side in self.sides.items()]

    @cached_property
    def label_join(self) -> Stage | None:
        if not (labels := self.reader.label_source):
            return None
        key, label = (self.reader.labelling.identity,), pa.field(self.job.data.label, labels.type)
        return Stage([LabelJoin([JoinedColumns(label.name, key, (label,), source=labels.source)])], (), ["train"], True)

    @cached_property
    def stateful(self) -> list[Operator]:
        """Every operator, with the joins of the tables that are used."""
        labels = self.label_join.operators if self.label_join else []
        used = {*self.tables, *(join.source.table for join in labels)}
        joins = (join for stage in self.side_joins for join in stage.operators)
        return [*(join for join in joins if self.sides[join.source.table].table in used), *labels, *self.operators]

    @cached_property
    def state_tables(self) -> list[Role]:
        """Every table that has a state, each after those that it needs."""
        return [*dict.fromkeys(op.source.table for op in self.stateful if op.source.table != OWN_TABLE), OWN_TABLE]

    @cached_property
    def lookup_tables(self) -> list[Role]:
        """Those of them, besides the job's own rows, that a row to score needs."""
        sides = [role for role, side in self.sides.items() if side.table in self.tables]
        return [table for table in self.state_tables if table in (*sides, *self.tables[:-1])]

    @cached_property
    def feeding_roles(self) -> list[Role]:
        return [role for role in OWN_ROLES if self.execution(Stage()).feeds(role)]

    def reader_at(self, watermark: Watermark | None) -> RowReader:
        if not (watermark and self.reader.label_source):
            return self.reader
        return replace(self.reader, label_source=replace(self.reader.label_source, watermark=watermark))

    def correcting(self, retracts: bool) -> "Plan":
        """The plan of the labels' sums alone, for rows that the state holds with other labels."""
        features = [feature for feature in self.features if feature.reads_labels]
        reader = replace(self.reader, labelling=replace(self.reader.labelling, retracts=retracts))
        return replace(self, reader=reader, features=features, statistics=[], padded=[], corrects_labels=True)

    @cached_property
    def own_rows(self) -> Source:
        """Where nothing looks back, the times are not read."""
        is_timed = not self.job.data.is_pooled or any(operator.looks_back for operator in self.operators)
        return Source(timing=self.reader.labelling.timing if is_timed else None)

    @cached_property
    def tables(self) -> list[Role]:
        """Those that feed the state. The job's own rows come last, since they may need the others."""
        others = (operator.source.table for operator in self.operators if operator.source.table != OWN_TABLE)
        return [*dict.fromkeys(others), OWN_TABLE]

    @cached_property
    def feeds_on_features(self) -> bool:
        """Whether what the job's own rows feed depends on their features, which later rows may change."""
        return bool(self.state_needs(OWN_TABLE).intersection(feature.name for feature in self.features))

    @cached_property
    def feeds_on_later_rows(self) -> bool:
        """Whether one of those features may change with a row that is later than its own."""
        needed = self.state_needs(OWN_TABLE)
        has_shared_statistics = any(statistic.on_update is not OnUpdate.NOTHING for statistic in self.statistics)
        for feature in reversed(self.features):
            if feature.name not in needed:
                continue
            needed.update(feature.needs)
            if isinstance(feature, OperatorFeature) and feature.source.table == OWN_TABLE:
                needed.update(feature.source.with_sources(feature.source_needs))
                timing = feature.source.timing
                if not isinstance(feature, PastFeature) or (timing and timing.column != feature.timing.column):
                    return True
            elif isinstance(feature, RowFeature) and not isinstance(feature, Formula) and has_shared_statistics:
                return True
        return False

    @cached_property
    def feeds_on_label_table(self) -> bool:
        """Then new reports change what held rows have fed, and so do later rows, which make their labels final."""
        return bool(self.reader.label_source) and any(feature.reads_labels for feature in self.features)

    @property
    def feeds_on_labels_seen(self) -> bool:
        """Then a batch's rows feed with other features than they are told, which are without the batch's labels."""
        return self.feeds_on_features and not self.state_needs(OWN_TABLE).isdisjoint(self.made_from_labels)

    def sides_that_feed(self, table: Role) -> list[Role]:
        """The side tables that decide what a table feeds the state. Any other may change freely."""
        used, roles = self.state_needs(table), []
        used |= self.needs() if table == OWN_TABLE and self.feeds_on_features else set()
        for role, side in reversed([*self.sides.items()]):
            if side.table == table and used.intersection(side.added):
                used.update(side.key)  # It may come from an earlier side table.
                roles.append(role)
        return roles

    @cached_property
    def id_sources(self) -> dict[Role, str]:
        """The tables whose rows are each about one of the job's own, with the column that has its id."""
        id_, labels = str(self.job.data.id), self.reader.label_source
        sides = {role: self.sides[role] for role in self.sides_that_feed(OWN_TABLE)}
        found = {role: side.names[id_] for role, side in sides.items() if side.key == (id_,)}
        is_stored = labels and id_ in self.reader.types[labels.source.table]
        return found | ({labels.source.table: id_} if labels and is_stored and self.feeds_on_label_table else {})

    @cached_property
    def made(self) -> list[str]:
        """The columns that the job makes of a row."""
        return [field.name for field, origin in self.columns["train"] if origin in ("derived", "feature")]

    @property
    def joined(self) -> dict[Role, Types]:
        """The columns that each side table adds to the job's own rows."""
        return {role: side.added for role, side in self.sides.items() if side.table == OWN_TABLE}

    def side_name(self, role: Role) -> str:
        """A side table has no name but its path, and a frame only its place in the job."""
        return place_of(role) if is_frame(path := self.job.joins()[role].table) else path

    def state_needs(self, table: Role) -> set[str]:
        """The columns of a table that decide what the state holds of it."""
        fed = [op.source.with_sources(op.source_needs) for op in self.stateful if op.source.table == table]
        if table != OWN_TABLE:
            return set().union(*fed)
        statistics = (name for each in self.statistics if not each.source.name for name in each.needs)
        return self.reader.with_sources(set().union(*fed, statistics, self.padded, self.reader.labelling.needs))

    def input_needs(self, table: Role) -> set[str]:
        """For another table, the same with the keys of its joins."""
        return self.state_needs(table).union(*(side.key for side in self.sides.values() if side.table == table))

    def stored_needs(self, role: Role) -> set[str]:
        """The columns that a later file of this role must have."""
        if role not in OWN_ROLES:
            return self.input_needs(role)
        return self.reader.needs(role, self.needs())

    def execution(self, stage: Stage, watches: bool = False, **how: Any) -> Execution:
        """With `watches`, rows are marked where the state has not seen their keys."""
        how |= {"watched": [operator.name for operator in self._by_key.values()]} if watches else {}
        how |= {"tables": self.tables, "spreads": not self.corrects_labels}
        return Execution(stage, self.own_rows, self._label_sums, self.job.data.is_pooled, **how)

    @cached_property
    def _label_sums(self) -> list[LabelSums]:
        return list(dict.fromkeys(sums for operator in self.operators for sums in operator.label_sums))

    @cached_property
    def _by_key(self) -> dict[str, Operator]:
        """An operator for each key, under the key's name. One of the job's own rows is preferred."""
        names, found = {key: name for name, key in self.named_keys.items()}, dict[str, Operator]()
        for operator in sorted(self.operators, key=lambda operator: bool(operator.source.name)):
            if isinstance(operator, ByKey | ByTime) and operator.key != (EVERYONE,):
                found.setdefault(names.get(operator.key, ", ".join(operator.key)), operator)
        return found

    def keys(self) -> dict[str, Key]:
        """The keys that features use, each under the name that the job gives it."""
        return {name: operator.key for name, operator in self._by_key.items()}

    def unseen_columns(self) -> dict[str, str]:
        """For each of `keys`, the hidden column of a batch that is true where the state has not seen its value."""
        return {name: unseen_column(operator) for name, operator in self._by_key.items()}

    def needs(self, by_features_alone: bool = False) -> set[str]:
        """The columns that every row must have for its features, and for the filter and the derived columns too."""
        of_training_rows = {LABEL, *self.job.data.labels, *self.reader.labelling.weights}
        fed = [
            op.source.with_sources(op.source_needs) - (of_training_rows if op.source.reads_labels else set())
            for op in self.operators
            if op.source.table == OWN_TABLE
        ]
        keys = (name for side in self.sides.values() if side.table == OWN_TABLE for name in side.key)
        asked = (name for feature in self.features for name in feature.needs)
        named = set().union(*fed, keys, asked, [self.own_rows.timing.column] if self.own_rows.timing else [])
        selection = self.reader.selection
        if by_features_alone:
            needed = replace(selection, where=None).with_sources(named)
        else:
            needed = selection.with_sources([*named, *selection.derived])
        return needed.difference(feature.name for feature in self.features)

    @cached_property
    def out_of_fold(self) -> list[TargetEncoding | Formula]:
        return out_of_fold(self.features)

    def schemas(self) -> dict[Role, pa.Schema]:
        return {role: pa.schema(field for field, _ in columns) for role, columns in self.columns.items()}

    @property
    def descriptions(self) -> dict[str, str]:
        return {f.name: f.metadata[DESCRIPTION].decode() for f, _ in self.columns["train"] if f.metadata}

    def expected_schema(self) -> pa.Schema:
        """Of the training table, with as many columns as `per` may make of a feature that still stands for them all."""
        waiting = ((f, f.category) for f in self.features if isinstance(f, OperatorFeature) and f.category)
        more = [pa.field("", f.type) for f, category in waiting for _ in range(category.stands_for - 1)]
        return pa.schema([*self.schemas()["train"], *more])

    def records(self) -> dict[Role, list[ColumnRecord]]:
        return {
            role: [ColumnRecord(name=field.name, type=describe(field.type), origin=origin) for field, origin in columns]
            for role, columns in self.columns.items()
        }


def resolve(
    job_file: JobFile, inputs: Mapping[Role, Types], why_text: Callable[[str], str | None], learned: StatisticValues
) -> tuple[Resolver, RowReader, dict[Role, tables.SideTable]]:
    """All of a job but its features."""
    job, sides = job_file.job, tables.side_tables(job_file.job, inputs, job_file.faults)
    added = tables.joined_to(OWN_TABLE, sides)
    rows = {role: inputs[role] | added for role in OWN_ROLES if role in inputs}
    resolver = Resolver(job, rows, why_text, job_file.faults, learned)
    selection = tables.selection(resolver, "data", job.derive, job.data.where)
    tables.name_keys(resolver)
    resolver.labelling = replace(resolver.labelling, timing=timing_for(resolver, inputs))
    # Tables of the job's own rows may read the label, which a table of labels has to give first.
    labels = job.data.label_table and job.data.label_table.table
    of_own_rows = [name for name, table in job.tables.items() if not table.path and name != labels]
    tables.name_tables(resolver, [name for name in job.tables if name not in of_own_rows], inputs, sides)
    tables.check_ids(resolver, inputs)
    label_source = label_source_for(resolver)
    tables.name_tables(resolver, of_own_rows, inputs, sides)
    resolver.labelling = labelling_for(resolver)
    return resolver, RowReader(inputs, selection, job.data, resolver.labelling, label_source), sides


def compile_plan(
    job_file: JobFile,
    inputs: Mapping[Role, Types],
    why_text: Callable[[str], str | None] = lambda _: None,
    learned: StatisticValues | None = None,
) -> Plan:
    """Adds what is wrong to `job_file.faults`, for the caller to raise."""
    job = job_file.job
    resolver, reader, sides = resolve(job_file, inputs, why_text, learned or {})
    padded = resolver.columns("data.padded", job.data.padded)
    features = expand(zip(job_file.entry_numbers, job.features, strict=True), resolver)
    for name in [*resolver.waiting_keys]:
        resolver.resolve_key(name)

    added = tables.joined_to(OWN_TABLE, sides)
    given = {role: inputs[role] | added for role in OWN_ROLES if role in inputs}
    if reader.label_source:
        given["train"] |= {name: resolver.types[name] for name in job.data.labels}
    chosen = set(resolver.matching("data.columns", job.data.columns, [n for types in given.values() for n in types]))
    # The trainer works out what is out of fold again for each split, from the published columns.
    kept = {*job.data.with_roles, job.folds.column, *resolver.labelling.group}
    kept |= {name for feature in out_of_fold(features) for name in feature.needs}
    kept |= {*resolver.labelling.beside_labels} if reader.label_source else set()
    kept |= tables.columns_in(job.model.where, given["train"])
    made: PublishedColumns = [(pa.field(name, sql.type), "derived") for name, sql in reader.selection.derived.items()]
    for feature in features:
        about = {DESCRIPTION: text} if (text := resolver.descriptions.get(feature.name)) else None
        made.append((pa.field(feature.name, feature.type, not feature.is_never_missing, about), "feature"))
    columns: dict[Role, PublishedColumns] = {}
    for role, types in given.items():
        published = [pa.field(name, type_) for name, type_ in types.items() if name in chosen or name in kept]
        columns[role] = [*((field, "input" if field.name in chosen else "kept") for field in published), *made]
    if job.data.has_target and job.folds.column is None:
        columns["train"].append((pa.field(job.folds.name, pa.int32(), nullable=False), "fold"))

    known = {*resolver.types, *resolver.keys, *resolver.broken, *(field.name for field, _ in columns["train"])}
    return Plan(
        job_file=job_file,
        reader=replace(reader, labelling=resolver.labelling),  # An entry may have named a weight.
        sides=sides,
        padded=padded,
        statistics=[*resolver.statistics.values()],
        learned=learned or {},
        features=features,
        named_keys=resolver.keys,
        column_types={"": resolver.types}
        | {name: {**t.types, **t.source.key_types} for name, t in resolver.tables.items() if t}
        | {role: side.key_types for role, side in sides.items()},
        columns=columns,
        known_names=frozenset(known),
        defaults=resolver.defaults,
        zones=frozenset(resolver.zones),
        made_from_labels=frozenset(resolver.uses_labels),
    )


def stages_of(features: Sequence[Feature]) -> list[Stage]:
    """An operator runs a stage after the features that it reads. A row's own features need no further stage."""
    numbers: dict[str, int] = {}
    for feature in features:
        needs = set(feature.needs)
        if isinstance(feature, OperatorFeature) and feature.source.table == OWN_TABLE:
            needs |= feature.source.with_sources(feature.source_needs)
        earlier = [numbers[name] for name in needs if name in numbers]
        numbers[feature.name] = max(earlier) + isinstance(feature, OperatorFeature) if earlier else 0
    stages = []
    for number in range(max(numbers.values(), default=0) + 1):
        chosen = [feature for feature in features if numbers[feature.name] == number]
        stages.append(Stage(operators_for(chosen, number), [f for f in chosen if isinstance(f, RowFeature)]))
    return stages


def out_of_fold(features: Sequence[Feature]) -> list[TargetEncoding | Formula]:
    """The features whose values depend on which labels a model is fitted on, each after those that it reads."""
    found: dict[str, TargetEncoding | Formula] = {}
    for feature in features:
        if isinstance(feature, TargetEncoding) or (isinstance(feature, Formula) and found.keys() & feature.needs):
            found[feature.name] = feature
    return [*found.values()]
