"""All that decides a feature's values, or an operator's state, as a digest. Two plans are compared by these.

Unlike fingerprints they are never stored, so they may rest on how this release spells a plan.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.engine.input.source import OWN_TABLE, Source
from keyfold.engine.operators.base import Feature, Operator, OperatorFeature
from keyfold.io.digest import digest
from keyfold.io.expressions import Expression
from keyfold.plan.fingerprints import fingerprints
from keyfold.plan.plan import Plan
from keyfold.registry import Code


class Definitions:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._known = plan, dict[str, str]()
        self._features = {each.name: each for feature in plan.features for each in (*feature.helpers, feature)}
        for name in plan.reader.selection.derived:  # In order, or a long chain of them would recurse too deep.
            self._column(name)

    def of_features(self) -> dict[str, str]:
        return {feature.name: digest(self._rows, self._column(feature.name)) for feature in self._plan.features}

    def of_states(self) -> dict[str, str]:
        """By each operator's name. The same rows give two operators the same state if these are equal."""
        named = fingerprints(self._plan)
        return {op.name: digest(self._rows, named[op.name], self._feeding(op)) for op in self._plan.operators}

    @cached_property
    def _rows(self) -> str:
        """Which rows there are, and how they are read."""
        data, reader = self._plan.job.data, self._plan.reader
        settings = data.model_dump(mode="json", exclude={"train", "test", "columns", "join"})
        deciding = reader.with_sources(filter(None, [data.id, data.version, data.time, *self._plan.padded]))
        return digest(settings, self._columns(deciding))

    @cached_property
    def _labels(self) -> str:
        labelling, labels = self._plan.reader.labelling, self._plan.reader.label_source
        of_table = labels and self._source(labels.source, labels.source.selection.derived)
        without_weights = replace(labelling, weights=())  # Each encoding names its own.
        return digest(_spelled(without_weights), self._columns(without_weights.needs), of_table)

    def _feeding(self, operator: Operator) -> list[object]:
        sums_labels = any(feature.reads_labels for feature in operator.features)
        return [self._source(operator.source, operator.source_needs), sums_labels and self._labels]

    def _columns(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._column(name) for name in sorted(names)}

    def _column(self, name: str) -> str:
        """Of the job's own rows."""
        if name not in self._known:
            self._known[name] = digest(self._made_of(name))
        return self._known[name]

    def _made_of(self, name: str) -> object:
        plan = self._plan
        if feature := self._features.get(name):
            return self._feature(feature)
        if expression := plan.reader.selection.derived.get(name):
            return _spelled(expression), self._columns(expression.needs)
        for role, side in plan.sides.items():
            if side.table == OWN_TABLE and name in side.added:
                return role, side.names[name], str(side.added[name]), _spelled(side.key_types), self._columns(side.key)
        return str(plan.column_types[""].get(name))

    def _feature(self, feature: Feature) -> list[object]:
        made_of = [_spelled(feature), self._columns(feature.needs)]
        if isinstance(feature, OperatorFeature):
            made_of.append(self._source(feature.source, feature.source_needs))
        return [*made_of, feature.reads_labels and self._labels]

    def _source(self, source: Source, names: Collection[str]) -> list[object]:
        needed, derived = source.with_sources(names), source.selection.derived
        stored = needed - derived.keys()
        if source.table == OWN_TABLE:
            columns: object = self._columns(stored)
        else:
            table, types = (
                self._plan.job.other_tables()[source.table],
                self._plan.column_types.get(source.whole.name, {}),
            )
            settings = table.model_dump(mode="json", include={"id", "version", "join"})
            columns = settings, {name: str(types.get(name)) for name in stored}
        used = {name: expression for name, expression in derived.items() if name in needed}
        key_types = {name: type_ for name, type_ in source.key_types.items() if name in needed}
        conditions = source.selection.where, source.selection.entry_where
        return [source.table, columns, _spelled([source.timing, *conditions, used, key_types])]


def _spelled(value: object) -> object:
    """As JSON values. A source is left to `Definitions`, which knows which of its columns are read."""
    match value:
        case Source():
            return value.name
        case Expression():
            calls = [(call.function, call.arguments) for call in value.calls]
            return value.sql, _spelled([value.columns, value.type, calls])
        case pa.Table():
            return [hashlib.sha256(batch.serialize()).hexdigest() for batch in value.combine_chunks().to_batches()]
        case np.ndarray() | pa.Array():
            return _spelled(value.tolist())
        case Mapping():
            return {str(name): _spelled(each) for name, each in value.items()}
        case float() if value.is_integer():  # A default may be 0 where a stored job has 0.0.
            return repr(int(value))
        case set() | frozenset():
            return sorted(map(repr, value))
        case list() | tuple():
            return [*map(_spelled, value)]
    if isinstance(value, Code):
        return value.token
    if is_dataclass(value):
        return type(value).__name__, [_spelled(getattr(value, field.name)) for field in fields(value)]
    return repr(value)
