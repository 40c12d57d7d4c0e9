"""Checks a job against its inputs' columns, and works out everything that it will make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from keyfold.config.features import family_of
from keyfold.config.job import Role
from keyfold.config.load import JobFile
from keyfold.engine.exchange import Exchange, Feature, RowFeature, exchanges_for
from keyfold.engine.reader import RowReader
from keyfold.engine.survey import Findings, Survey
from keyfold.features import EXPANDERS, tables
from keyfold.features.scheme import labelling_for
from keyfold.features.scope import Scope
from keyfold.features.target import TargetEncoding
from keyfold.io.inputs import Types
from keyfold.io.manifest import ColumnRecord, Origin
from keyfold.io.types import describe

MAX_FEATURES = 20_000

Columns = list[tuple[pa.Field, Origin]]


@dataclass(frozen=True)
class Blueprint:
    """Until its surveys are taken, a column whose name they decide stands as a pattern, such as `colour_is_*`."""

    job_file: JobFile
    reader: RowReader
    joined: Mapping[Role, Types]  # The columns that each side table adds.
    padded: Sequence[str]  # The columns that tell real test rows from synthetic ones.
    surveys: Sequence[Survey]
    features: Sequence[Feature]
    columns: Mapping[Role, Columns]  # Of the published tables.
    known_names: frozenset[str]  # Every name that the job may mention, published or not, sound or faulty.

    def knowing(self, findings: Findings) -> "Blueprint":
        """Drawn up again with what the surveys found."""
        if not self.surveys:
            return self
        blueprint = draw_up(self.job_file, self.reader.types, findings=findings)
        self.job_file.faults.raise_any()
        return blueprint

    def exchanges(self, hot: Mapping[str, Sequence[int]] | None = None) -> list[Exchange]:
        return [own.with_hot_keys((hot or {}).get(own.name, ())) for own in exchanges_for(self.features)]

    def row_features(self) -> list[RowFeature]:
        return [feature for feature in self.features if isinstance(feature, RowFeature)]

    def needs(self) -> set[str]:
        """The columns that every row must have for its features."""
        users: list[Any] = [*self.exchanges(), *self.row_features(), *filter(None, [self.reader.where])]
        named = [*self.reader.derived, *(name for join in self.reader.data.join for name in join.key)]
        return self.reader.with_sources([*named, *(name for user in users for name in user.needs)])

    def schemas(self) -> dict[Role, pa.Schema]:
        return {role: pa.schema(field for field, _ in columns) for role, columns in self.columns.items()}

    def records(self) -> dict[Role, list[ColumnRecord]]:
        return {
            role: [ColumnRecord(name=field.name, type=describe(field.type), origin=origin) for field, origin in columns]
            for role, columns in self.columns.items()
        }


def draw_up(
    job_file: JobFile,
    inputs: Mapping[Role, Types],
    why_text: Callable[[str], str | None] = lambda _: None,
    findings: Findings | None = None,
) -> Blueprint:
    """Adds what is wrong to `job_file.faults`, for the caller to raise."""
    job = job_file.job
    joined = tables.joined_columns(job, inputs, job_file.faults)
    added = {name: type_ for types in joined.values() for name, type_ in types.items()}
    main = {role: types | added for role, types in inputs.items() if role not in joined}
    scope = Scope(job, main, why_text, job_file.faults, findings or {})
    derived = tables.derive(scope)
    where = tables.row_filter(scope)
    tables.name_keys(scope)
    scope.labelling = labelling_for(scope)
    padded = scope.columns("data.padded", job.data.padded)
    features = _expand(job_file, scope)

    chosen = set(scope.matching("data.columns", job.data.columns, [name for types in main.values() for name in types]))
    kept = {*job.data.with_roles, job.folds.column, *scope.labelling.group}
    kept |= {name for feature in features if isinstance(feature, TargetEncoding) for name in feature.key}
    made: Columns = [(pa.field(name, expression.type), "derived") for name, expression in derived.items()]
    made += [(pa.field(f.name, f.type, nullable=not f.is_never_missing), "feature") for f in features]
    columns: dict[Role, Columns] = {}
    for role, types in main.items():
        published = [pa.field(name, type_) for name, type_ in types.items() if name in chosen or name in kept]
        columns[role] = [*((field, "input" if field.name in chosen else "kept") for field in published), *made]
    if job.folds.column is None:
        columns["train"].append((pa.field(job.folds.name, pa.int32(), nullable=False), "fold"))

    known = {*scope.types, *scope.keys, *scope.broken, *(field.name for field, _ in columns["train"])}
    reader = RowReader(inputs, derived, where, job.data, scope.labelling)
    return Blueprint(job_file, reader, joined, padded, [*scope.surveys.values()], features, columns, frozenset(known))


def _expand(job_file: JobFile, scope: Scope) -> list[Feature]:
    features: list[Feature] = []
    for number, spec in zip(job_file.entry_numbers, job_file.job.features, strict=True):
        scope.place = f"features[{number}]"
        for feature in EXPANDERS[str(family_of(spec))](spec, scope):
            if scope.claim("", feature.name, "Remove one, or rename a column or key."):
                features.append(feature)
            if len(features) > MAX_FEATURES:
                scope.fault("", f"a job may make {MAX_FEATURES:,} features at most. Ask for fewer.")
                return features
    scope.place = ""
    return features
