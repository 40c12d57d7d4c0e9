"""The sections of a job file. `docs/job-file.md` is their reference."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticKnownError

from keyfold.config.csv import CsvSettings
from keyfold.config.durations import Duration, TimeUnit
from keyfold.config.features import FeatureSpec, family_of
from keyfold.config.model import Model
from keyfold.config.patterns import folded, matches, mentions
from keyfold.config.section import Name, Names, OneOrMany, OptionalColumn, Section
from keyfold.config.snapshots import Snapshots, with_what_follows
from keyfold.config.tables import Join, LabelTable, Role, Table, joins_of
from keyfold.config.zones import TimeZone
from keyfold.registry import FAMILIES, FUNCTIONS, OF_A_USER, STATISTICS

MAX_FOLDS = 100
MAX_FORWARD_FOLDS = 20
# A frame with no target was once given an empty one, and folds. Stored runs may still have these two columns.
STAND_INS = "keyfold_no_target", "keyfold_fold"
LABEL_SETTINGS = "positive", "classes", "weight", "exposure", "labels", "label_delay", "label_known", "label_every"


def _for_every_column(markers: Any) -> Any:
    return markers if isinstance(markers, dict) else {"*": markers} if markers != [] else {}


def _called_in(expressions: list[str], functions: dict[str, Any]) -> dict[str, Any]:
    called = {name.lower() for sql in expressions if functions for name in re.findall(r'\b(\w+)"?\s*\(', sql)}
    return {name: function for name, function in functions.items() if name in called}


class Data(Section):
    snapshots: Snapshots | None = None
    train: Name | None = Field(None, validate_default=True)
    test: Name | None = None
    id: OptionalColumn = None
    version: OptionalColumn = None
    target: OptionalColumn = None
    positive: Name | None = None
    classes: bool = False
    weight: OptionalColumn = None
    exposure: OptionalColumn = None
    time: OptionalColumn = None
    time_unit: TimeUnit | None = None
    time_zone: TimeZone | None = None
    pooled: bool | None = None
    label_every: Duration | None = None
    label_table: LabelTable | None = Field(None, alias="labels")
    label_delay: Duration | None = None
    label_known: OptionalColumn = None
    padded: Annotated[list[Name], OneOrMany] = []
    missing: Annotated[dict[Name, Annotated[list[str], OneOrMany]], BeforeValidator(_for_every_column)] = {}
    csv: CsvSettings = CsvSettings()
    join: Annotated[list[Join], OneOrMany] = []
    where: Name | None = None
    columns: Annotated[list[Name], OneOrMany] = ["*"]

    @field_validator("train")
    @classmethod
    def _rows_come_from_somewhere(cls, train: str | None, info: ValidationInfo) -> str | None:
        has_snapshots = info.data.get("snapshots", "faulty") is not None
        if train is None and not has_snapshots:
            raise PydanticKnownError("missing")
        return train

    @property
    def naming(self) -> list[str]:
        """The columns that say which row a prediction is of."""
        return [*self.snapshots.key, str(self.time)] if self.snapshots else [*filter(None, [self.id])]

    @property
    def has_target(self) -> bool:
        """Without one a job has no labels, no folds and no model."""
        return self.target not in (None, *STAND_INS)

    @property
    def label(self) -> str:
        """The target, for what runs only in a job that has one."""
        assert self.target
        return self.target

    @property
    def labels(self) -> list[str]:
        """The columns that tell of a label, and so may feed no feature."""
        return [*filter(None, [self.target, self.known_column])]

    @property
    def known_column(self) -> str | None:
        """The column that says when each label became known. With a table of labels, keyfold makes it."""
        return f"{self.target}_known" if self.label_table else self.label_known

    @property
    def is_pooled(self) -> bool:
        """Whether statistics by key are over all rows, later ones and a batch's own included."""
        return not self.time if self.pooled is None else self.pooled

    @property
    def with_roles(self) -> list[str]:
        """The columns that have a part of their own to play. They are always published, and are no model inputs."""
        return [*self.labels, *filter(None, [self.id, self.version, self.time, self.weight, self.exposure])]

    def markers(self, column: str) -> list[str]:
        """A column's further spellings of a missing value."""
        return [marker for pattern, own in self.missing.items() if matches(pattern, column) for marker in own]

    def paths(self) -> dict[Role, str]:
        """Snapshots have none."""
        paths = {role: path for role, path in (("train", self.train), ("test", self.test)) if path}
        return paths | {role: join.table for role, join in self.joins().items()}

    def joins(self) -> dict[Role, Join]:
        return joins_of("", self.join)


class Folds(Section):
    kind: Literal["random", "stratified", "group", "forward", "column"] = "random"
    count: int = Field(5, ge=2, le=MAX_FOLDS)
    seed: int = Field(0, ge=0, lt=2**63)
    column: OptionalColumn = None
    by: Annotated[list[Name], OneOrMany] = []
    gap: Duration | None = None
    name: Name = "fold"

    @model_validator(mode="after")
    def _settings_go_with_their_kind(self) -> Self:
        if self.kind == "column" and self.column is None:
            raise ValueError('kind "column" needs "column", the column that holds each row\'s fold')
        if self.kind == "group" and not self.by:
            raise ValueError('kind "group" needs "by", the key whose rows stay together')
        for setting, kind in ("column", "column"), ("by", "group"), ("gap", "forward"):
            # Forward validation's blocks come from the time. A column gives it the folds for target encodings.
            if getattr(self, setting) and self.kind != kind and (setting, self.kind) != ("column", "forward"):
                raise ValueError(f'"{setting}" has no use with {self.kind} folds. Add "kind: {kind}"')
        if self.kind == "forward" and self.count > MAX_FORWARD_FOLDS:
            raise ValueError(f"forward validation takes a count of {MAX_FORWARD_FOLDS} at most")
        return self

    @property
    def published_as(self) -> str:
        """The column of the training table that holds the fold."""
        return self.column or self.name


class Engine(Section):
    """Sizes that are chosen from the data unless set. They never change a value."""

    split_rows: int | None = Field(None, ge=1)
    buckets: int | None = Field(None, ge=1, le=10_000)


class Gates(Section):
    """How far a refresh may fall behind the published run, as shares."""

    shrink: float = Field(0.3, ge=0, le=1)
    score_drop: float = Field(0.1, ge=0)


class Job(Section):
    plugins: Annotated[list[str], OneOrMany] = []
    data: Data
    tables: dict[Name, Table] = {}
    derive: dict[Name, Name] = {}
    keys: dict[Name, Names] = {}
    folds: Folds = Folds()
    features: list[FeatureSpec] = []
    model: Model = Model()
    engine: Engine = Engine()
    gates: Gates = Gates()
    output: Name
    keep: int = Field(5, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _time_runs_forward(cls, settings: Any) -> Any:
        """With `data.time`, validation runs forward unless the job says otherwise."""
        settings = with_what_follows(settings)
        data, folds = settings.get("data"), settings.get("folds", {})
        if isinstance(data, dict) and data.get("time") and isinstance(folds, dict):
            return settings | {"folds": {"kind": "forward"} | folds}
        return settings

    def table_role(self, name: str) -> Role | None:
        """Tables with one path, joins and id share a role, and are read once. None for the job's own rows."""
        if (table := self.tables[name]).path is None:
            return None
        return next(f"tables.{name}" for name, other in self.tables.items() if other.stored_as == table.stored_as)

    def other_tables(self) -> dict[Role, Table]:
        return {
            role: table for name, table in self.tables.items() if self.table_role(name) == (role := f"tables.{name}")
        }

    def joins(self) -> dict[Role, Join]:
        """The side tables of the job's own rows, and those of its other tables."""
        others = (joins_of(f"{role}.", table.join) for role, table in self.other_tables().items())
        return self.data.joins() | {role: join for joins in others for role, join in joins.items()}

    def paths(self) -> dict[Role, str]:
        tables = {role: str(table.path) for role, table in self.other_tables().items()}
        return self.data.paths() | tables | {role: join.table for role, join in self.joins().items()}

    def zones(self, role: Role) -> dict[str, str | None]:
        """A table's time columns by their folded names, each with any zone that the job gives it."""
        data, is_own = self.data, role not in self.other_tables()
        tables = [table for name, table in self.tables.items() if self.table_role(name) == (None if is_own else role)]
        zones = {table.time: table.time_zone or data.time_zone for table in tables}
        zones |= dict.fromkeys([data.time, data.label_known] if is_own else [], data.time_zone)
        return {folded(name): zone for name, zone in zones.items() if name}

    def shared_keys(self) -> set[str]:
        """The columns by which other tables are matched to the job's own rows."""
        entries = (entry for entry in self.features if getattr(entry, "tables", None))
        names = {
            name for entry in entries for name in getattr(entry, "by", None) or getattr(entry, str(family_of(entry)))
        }
        for key, members in reversed(self.keys.items()):
            names.update(members if key in names else ())
        return names | ({self.data.id} if self.data.id and self.data.label_table else set())

    def expressions(self) -> list[str]:
        """All SQL that may name a column of the job's own rows."""
        filtered = [table for table in self.tables.values() if table.path is None]
        formulas = [getattr(entry, "formula", {}) for entry in self.features]
        named = [self.derive, *formulas, *(table.derive for table in filtered)]
        conditions = [self.data.where, self.model.where, *(table.where for table in filtered)]
        conditions += [getattr(entry, "where", None) for entry in self.features]
        return [*(sql for section in named for sql in section.values()), *filter(None, conditions)]

    def all_expressions(self) -> list[str]:
        """Those of the other tables too."""
        return [*self.expressions(), *self.table_expressions()]

    def table_expressions(self) -> list[str]:
        """All SQL that may name a column of another table."""
        in_tables = [sql for table in self.tables.values() for sql in (*table.derive.values(), table.where) if sql]
        return [*in_tables, self.data.snapshots.label] if self.data.snapshots else in_tables

    @property
    def has_label_windows(self) -> bool:
        """Whether some feature sees each label from the time of its arrival on."""
        own_tables = {name: table for name, table in self.tables.items() if table.path is None}
        on_own_rows = [sql for table in own_tables.values() for sql in (table.where, *table.derive.values())]
        for entry in self.features:
            if family_of(entry) == "target" and entry.looks_back:
                return True
            if not (tables := getattr(entry, "tables", ())) or own_tables.keys() & tables:
                on_own_rows.append(getattr(entry, "where", None))
        return any(mentions(sql, label) for sql in filter(None, on_own_rows) for label in self.data.labels)

    @cached_property
    def code(self) -> dict[str, dict[str, Any]]:
        """The statistics and the functions of a user's that it names, by name. A pickle of it takes them along."""
        named = {name for entry in self.features if family_of(entry) == "aggregate" for name in entry.stats}
        statistics = {name: entry.code for name, entry in STATISTICS.added().items() if name in named}
        return {"statistics": statistics, "functions": _called_in(self.all_expressions(), FUNCTIONS)}

    @classmethod
    def with_code(cls, settings: dict[str, Any], code: dict[str, dict[str, Any]]) -> Self:
        """A job that came with its `code`, in a process that may have registered none or other."""
        for name, statistic in code["statistics"].items():
            STATISTICS.setdefault(name, replace(OF_A_USER, code=statistic))
        vars(job := cls.model_validate(settings))["code"] = code
        return job

    def definition(self) -> dict[str, Any]:
        """The settings that decide what the features mean, as opposed to where the rows are or what is fitted."""
        without_paths, without_end = {"join": {"__all__": {"table"}}}, {"snapshots": {"end"}}
        left_out: Any = dict.fromkeys(["plugins", "model", "engine", "gates", "output", "keep"], True) | {
            "data": dict.fromkeys(["train", "test", "csv", "where"], True) | without_paths | without_end,
            "tables": {"__all__": {"path": True, "static": True} | without_paths},
            "features": {"__all__": {"description"}},
        }
        settings = self.model_dump(mode="json", exclude=left_out)
        for name, table in settings.get("tables", {}).items():
            table["role"] = self.table_role(name)
        # A setting is left out where it changes no value, so that adding it there calls for no new build.
        pools = any(FAMILIES[str(family_of(e))].pools and not getattr(e, "window", None) for e in self.features)
        settings["data"] |= {
            "pooled": self.data.is_pooled if pools else None,
            "label_every": self.data.label_every if self.has_label_windows else None,
            "time_unit": None if self.data.time_unit == "s" else self.data.time_unit,
        }
        called = [sql for sql in self.all_expressions() if sql not in (self.data.where, self.model.where)]
        used = [*self.code["statistics"].values(), *_called_in(called, self.code["functions"]).values()]
        fingerprints = dict(sorted((code.called, code.fingerprint) for code in used))
        return settings | ({"plugins": fingerprints} if used else {})

    def reading(self) -> dict[str, Any]:
        """The settings that choose and parse rows, and may differ for a later batch."""
        return self.data.model_dump(mode="json", include={"csv", "where"})
