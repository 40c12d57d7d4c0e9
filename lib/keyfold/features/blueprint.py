"""Checks a job against its inputs' columns, and works out everything that it will make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from keyfold.config.features import family_of
from keyfold.config.job import Role
from keyfold.config.load import JobFile
from keyfold.engine.exchange import Feature
from keyfold.engine.keyed import KeyedExchange, KeyedFeature
from keyfold.engine.rows import Key, RowReader
from keyfold.errors import InputError
from keyfold.features import EXPANDERS
from keyfold.features.scope import Scope
from keyfold.io.expressions import Expression, compile_expression, names_in
from keyfold.io.inputs import Types, folded
from keyfold.io.manifest import ColumnRecord, Origin
from keyfold.io.types import describe, is_number, is_time

MAX_FEATURES = 20_000


@dataclass(frozen=True)
class Blueprint:
    reader: RowReader
    features: Sequence[Feature]
    columns: Mapping[Role, Sequence[tuple[pa.Field, Origin]]]
    faulty: frozenset[str]  # Derived columns and keys that the job names but that have a fault.

    def exchanges(self) -> list[KeyedExchange]:
        by_key: dict[Key, list[KeyedFeature]] = {}
        for feature in self.features:
            if isinstance(feature, KeyedFeature):
                by_key.setdefault(feature.key, []).append(feature)
        return [KeyedExchange(key, features) for key, features in by_key.items()]

    def schemas(self) -> dict[Role, pa.Schema]:
        return {role: pa.schema(field for field, _ in columns) for role, columns in self.columns.items()}

    def records(self) -> dict[Role, list[ColumnRecord]]:
        return {
            role: [ColumnRecord(name=field.name, type=describe(field.type), origin=origin) for field, origin in columns]
            for role, columns in self.columns.items()
        }


def draw_up(
    job_file: JobFile, inputs: Mapping[Role, Types], why_text: Callable[[str], str | None] = lambda _: None
) -> Blueprint:
    """Adds what is wrong to `job_file.faults`, for the caller to raise."""
    job = job_file.job
    scope = Scope(job, inputs, why_text, job_file.faults, dict(inputs["train"]))
    names = _Names(scope)
    derived = _derive(scope, names)
    _name_keys(scope, names)
    _check_roles(scope, names)
    features = _expand(job_file, scope, names)

    made: list[tuple[pa.Field, Origin]] = [(pa.field(name, e.type), "derived") for name, e in derived.items()]
    made += [(pa.field(f.name, f.type, nullable=not f.is_never_missing), "feature") for f in features]
    columns: dict[Role, list[tuple[pa.Field, Origin]]] = {
        role: [*((pa.field(name, type_), "input") for name, type_ in types.items()), *made]
        for role, types in inputs.items()
    }
    if job.folds.kind == "random":
        columns["train"].append((pa.field(job.folds.name, pa.int32(), nullable=False), "fold"))
    return Blueprint(RowReader(inputs, derived, job.data, job.folds), features, columns, frozenset(scope.broken))


class _Names:
    """The names taken so far. A clash is a fault, since a scheduled job needs names that stay put."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._owners = {folded(name): "an input column" for types in scope.inputs.values() for name in types}

    def claim(self, setting: str, name: str, remedy: str) -> bool:
        if owner := self._owners.get(folded(name)):
            self._scope.fault(setting, f'the name "{name}" clashes with {owner}. {remedy}')
            return False
        self._owners[folded(name)] = f"one that {self._scope.place or setting} makes"
        return True


def _derive(scope: Scope, names: _Names) -> dict[str, Expression]:
    derived = {}
    for name, sql in scope.job.derive.items():
        place = f"derive.{name}"
        if not names.claim(place, name, "Choose another name."):
            continue
        try:
            if names_in(sql).isdisjoint(map(folded, scope.broken)):
                expression = compile_expression(place, sql, scope.types)
                if all([scope.is_usable(place, column) for column in expression.needs]):  # noqa: C419
                    derived[name], scope.types[name] = expression, expression.type
        except InputError as error:
            scope.fault(place, str(error))
        if name not in derived:
            scope.broken.add(name)
    return derived


def _name_keys(scope: Scope, names: _Names) -> None:
    for name, members in scope.job.keys.items():
        place = f"keys.{name}"
        found = scope.keys_named(place, members)
        if names.claim(place, name, "Choose another name.") and len(found) == len(members):
            scope.keys[name] = tuple(dict.fromkeys(column for _, key in found for column in key))
        else:
            scope.broken.add(name)


def _check_roles(scope: Scope, names: _Names) -> None:
    data, folds = scope.job.data, scope.job.folds
    if data.target in scope.job.derive:
        scope.fault("data.target", f'"{data.target}" is derived. The label must be a column of the training table.')
    elif scope.exists("data.target", data.target):
        scope.is_numeric("data.target", data.target)
    scope.columns("data.id", filter(None, [data.id]))
    for time in scope.columns("data.time", filter(None, [data.time])):
        if not (is_time(type_ := scope.types[time]) or is_number(type_)):
            scope.fault("data.time", f'"{time}" is {describe(type_)}. Give a timestamp, a date or seconds.')
    if folds.column is None:
        names.claim("folds", folds.name, 'Set "kind: column" to use that column, or set another "name".')
    elif folds.column == data.target:
        scope.fault("folds.column", "the label may not decide the folds. Name another column.")
    elif scope.exists("folds.column", folds.column) and pa.types.is_nested(scope.types[folds.column]):
        scope.fault("folds.column", f'"{folds.column}" holds several values in a row. Name a plain column.')


def _expand(job_file: JobFile, scope: Scope, names: _Names) -> list[Feature]:
    features: list[Feature] = []
    for number, spec in zip(job_file.entry_numbers, job_file.job.features, strict=True):
        scope.place = f"features[{number}]"
        for feature in EXPANDERS[str(family_of(spec))](spec, scope):
            if names.claim("", feature.name, "Remove one, or rename a column or key."):
                features.append(feature)
            if len(features) > MAX_FEATURES:
                scope.fault("", f"a job may make {MAX_FEATURES:,} features at most. Ask for fewer.")
                return features
    return features
