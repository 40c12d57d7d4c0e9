"""What the names in a job file stand for. A name that may not be used becomes a fault, and is passed over."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import pyarrow as pa

from keyfold.config.faults import Faults
from keyfold.config.job import Job, Role
from keyfold.config.patterns import folded, is_pattern, matches
from keyfold.engine.input.labelling import UNLABELLED, Labelling
from keyfold.engine.input.rows import PLACE, Key
from keyfold.engine.input.source import OWN_TABLE, Source
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels.hashing import hashes_alike
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.global_statistics import GlobalStatistic, StatisticValues
from keyfold.errors import InputError, suggest
from keyfold.io.expressions import Expression, compile_expression, names_in
from keyfold.io.inputs import Types
from keyfold.io.types import common_type, describe, is_number

NAME_IT = 'Give this entry a "name" of its own.'  # The remedy for a clash, in a family that has that setting.
# A state may pin these among its statistics, so that its features stay as its model was fitted on them.
FLOAT32_VALUES, LAGS_BY_COLUMN, DATES_IN_UTC = "float32-values", "lags-by-column", "dates-in-utc"


class Resolver:
    """For the job's own rows. Each of its `tables` has a resolver of its own."""

    def __init__(
        self,
        job: Job,
        inputs: Mapping[Role, Types],
        why_text: Callable[[str], str | None],
        faults: Faults,
        learned: StatisticValues,
    ) -> None:
        self.job, self.faults = job, faults
        self.types: MutableMapping[str, pa.DataType] = dict(inputs["train"])  # With what is made so far.
        self.source = Source()
        self.tables: dict[str, TableResolver | None] = {}  # None for one whose fault is reported already.
        self.keys: dict[str, Key] = {}
        self.waiting_keys: dict[str, list[str]] = {}  # Those that may name a feature that is still to come.
        self.features: dict[str, Feature] = {}
        self.uses_labels: set[str] = set()  # The features that are made from labels.
        self.out_of_fold: set[str] = set()  # Those of them that see later labels too.
        self.descriptions: dict[str, str] = {}
        self.may_use_features = self.may_read_labels = False
        self.broken: set[str] = set()  # Names whose own fault is reported already.
        self.place = ""
        self.labelling = Labelling(UNLABELLED, job.folds, job.data.id or PLACE)
        self.statistics: dict[str, GlobalStatistic] = {}
        self.learned, self._why_text = learned, why_text
        self.defaults: dict[str, dict[str, str]] = {}  # By section, the settings whose default follows from the data.
        self.zones: set[str] = set()  # Those that the job's times have, or are given.
        self._train_only = inputs["train"].keys() - inputs.get("test", inputs["train"]).keys()
        self._test_only = inputs.get("test", {}).keys() - inputs["train"].keys()
        self._owners = {folded(name): "an input column" for types in inputs.values() for name in types}

    @property
    def prefix(self) -> str:
        """Starts the name of each feature of these rows."""
        return ""

    @property
    def looks_back(self) -> bool:
        """Whether an entry with no window sees only earlier rows."""
        return (bool(self.job.data.time) and not self.job.data.is_pooled) or self.source.reads_labels

    @property
    def time_column(self) -> str | None:
        return self.job.data.time

    @property
    def own_labels(self) -> Sequence[str]:
        """The label's columns, if these are the job's own rows."""
        return self.job.data.labels if self.source.table == OWN_TABLE else ()

    def sources_of(self, spec: Any) -> list["Resolver"]:
        """The rows that an entry summarises: those of each table in `from` that meet its `where`."""
        tables = self._tables_named(spec.tables)
        return [*filter(None, (table._narrowed(spec.where) for table in tables))] if spec.where else tables

    def _narrowed(self, sql: str) -> "Resolver | None":
        narrowed = copy(self)
        narrowed.may_read_labels = bool(self.own_labels)
        if not (condition := narrowed.condition("where", sql)):
            return None
        narrowed.source = self.source.narrowed(condition, self.labelling.timing if self.source == Source() else None)
        return narrowed if narrowed.note_labels_read("where") else None

    def note_labels_read(self, setting: str) -> bool:
        """Once its source is compiled. Rows that are chosen or derived by their labels become events."""
        read = self.source.with_sources(self.source.selection.derived)
        self.may_read_labels = not read.isdisjoint(self.own_labels)
        if not self.may_read_labels:
            return True
        if not (timing := self.labelling.timing):
            self.fault(setting, "this reads the label, which a row may see only of earlier rows. Set `data.time`.")
            return False
        self.source = self.source.as_label_events(timing)
        return self.may_see_labels(setting, "reading the label")

    def may_see_labels(self, setting: str, what: str) -> bool:
        """Whether rows may see the labels of earlier ones."""
        if (kind := self.job.folds.kind) != "forward":
            self.fault(
                setting,
                f"{what} needs forward validation: with {kind} folds, validated rows' labels "
                'would reach later fitted rows. Remove "folds.kind".',
            )
        return kind == "forward"

    def condition(self, setting: str, sql: str) -> Expression | None:
        if (condition := self.compile(setting, sql)) and not pa.types.is_boolean(condition.type):
            self.fault(setting, f'this gives {describe(condition.type)}. Write a condition, such as "amount > 0".')
            return None
        return condition

    def _tables_named(self, names: Sequence[str]) -> list["Resolver"]:
        """What `from` stands for: by default, the job's own rows."""
        for name in names:
            if name not in self.tables:
                near = suggest(name, self.tables) or "Add it to `tables`."
                self.fault("from", f'no table named "{name}". {near}')
            elif (table := self.tables[name]) and table.holds_labels:
                self.fault("from", f'"{name}" holds the labels, which may not feed a feature. Use "target:" for them.')
        found = [table for name in dict.fromkeys(names) if (table := self.tables.get(name)) and not table.holds_labels]
        for table in found:
            table.place = self.place
        return [*found] if names else [self]

    def asking_number(self, setting: str, name: str) -> bool:
        """Whether the rows that get the feature have this number too."""
        return True

    def fault(self, setting: str, message: str) -> None:
        self.faults.add(".".join(filter(None, [self.place, setting])), message)

    def claim(self, setting: str, name: str, remedy: str) -> bool:
        """Takes a name for an output. A clash is a fault, since a scheduled job needs names that stay put."""
        if is_free := self.is_free(name, remedy, setting):
            self._owners[folded(name)] = f"one that {self.place or setting} makes"
        return is_free

    def is_free(self, name: str, remedy: str, setting: str = "") -> bool:
        if owner := self._owners.get(folded(name)):
            self.fault(setting, f'the name "{name}" clashes with {owner}. {remedy}')
        return not owner

    def found(self, statistic: GlobalStatistic) -> pa.Table | None:
        """Asks for a global statistic. A job is compiled before they are computed, when this is None, and after."""
        self.statistics[statistic.name] = statistic
        return self.learned.get(statistic.name)

    def timing_for(self, setting: str, what: str = "looking back") -> Timing | None:
        if not self.job.data.time:
            self.fault(setting, f"{what} needs each row's time. Set `data.time`.")
        return self.labelling.timing

    def compile(self, setting: str, sql: str) -> Expression | None:
        try:
            if not (names := names_in(sql)).isdisjoint(map(folded, self.broken)):
                return None
            self._foresee(names)
            place = ".".join(filter(None, [self.place, setting]))
            expression = compile_expression(place, sql, self.types, self.job.code["functions"])
        except InputError as error:
            self.fault(setting, str(error))
            return None
        unusable = [column for column in expression.needs if not self.is_usable(setting, column)]
        return None if unusable else expression

    def _foresee(self, names: set[str]) -> None:
        """Until the rows are read, a feature such as `size_is_*` stands for each name that it may come to."""
        are_read = self.statistics.keys() <= self.learned.keys()
        patterns = [] if are_read else [name for name in self.features if name.endswith("_*")]
        for name in names.difference(map(folded, self.types)) if patterns else ():
            for pattern in (pattern for pattern in patterns if name.startswith(folded(pattern[:-1]))):
                self.features[name], self.types[name] = self.features[pattern], self.types[pattern]
                for names_like_it in (each for each in (self.uses_labels, self.out_of_fold) if pattern in each):
                    names_like_it.add(name)

    @property
    def sum_type(self) -> pa.DataType:
        """For sums and extremes, which people check against their books. float32 has only seven digits."""
        return pa.float32() if FLOAT32_VALUES in self.learned else pa.float64()

    def exact_type(self, column: str) -> pa.DataType:
        """For a feature that repeats a column's values."""
        is_float = pa.types.is_floating(type_ := self.types[column])
        return pa.float32() if is_float and FLOAT32_VALUES in self.learned and column != self.time_column else type_

    def exists(self, setting: str, name: str, others: Iterable[str] = ()) -> bool:
        if name not in self.types and name not in self.broken:
            others = list(others)
            what = "column or key" if others else "column"
            self.fault(setting, f'no {what} named "{name}". {suggest(name, [*self.types, *others])}')
        return name in self.types

    def is_usable(self, setting: str, name: str) -> bool:
        """Whether a column may feed a feature."""
        if name in self.job.data.labels and self.may_read_labels:
            return True
        if name in self.job.data.labels:
            what = "is the label" if name == self.job.data.target else "tells of the label"
            self.fault(setting, f'"{name}" {what}, which may not feed a feature. Use "target:" to encode it.')
        elif name in self.features and not self.may_use_features:
            self.fault(setting, f'"{name}" is a feature, which only a formula or a family by key can use.')
        elif name in self._train_only:
            near = suggest(name, self._test_only)
            self.fault(setting, f'the test table has no column "{name}". {near if near[:3] == "Did" else "Add it."}')
        else:
            return True
        return False

    def is_column(self, setting: str, name: str, others: Iterable[str] = ()) -> bool:
        """Whether a name is of a plain column that is fit to feed a feature."""
        if name in self.keys:
            self.fault(setting, f'"{name}" is a key, and a column is needed here. Name one of its columns.')
        elif self.exists(setting, name, others) and self.is_usable(setting, name):
            if not pa.types.is_nested(self.types[name]):
                return True
            self.fault(setting, f'"{name}" holds {self.types[name]}. Derive a plain value from it.')
        return False

    def is_numeric(self, setting: str, name: str) -> bool:
        if is_number(type_ := self.types[name]) or pa.types.is_null(type_):
            return True
        value = self._why_text(name) if pa.types.is_string(type_) else None
        because = f', because of the value "{value}". Mend it or list it in `data.missing`' if value else ""
        self.fault(
            setting, f'"{name}" must hold numbers but is {describe(type_)}{because or ". Derive a number from it"}.'
        )
        return False

    def is_weight(self, setting: str, name: str) -> bool:
        """Only training rows need have it."""
        if name in self.job.data.labels:
            self.fault(setting, f'"{name}" is the label, which may not weigh itself. Name another column.')
        elif self.is_numeric(setting, name):
            self.labelling = replace(self.labelling, weights=[*self.labelling.weights, name])
            return True
        return False

    def matching(self, setting: str, names: Iterable[str], candidates: Sequence[str]) -> list[str]:
        """`names`, each of which must be among the candidates or be a pattern that some of them match."""
        found: list[str] = []
        for name in names:
            is_exact = name in candidates and name != "*"  # Which stands for all, even if a column is so named.
            hits = [name] if is_exact else [candidate for candidate in candidates if matches(name, candidate)]
            if not hits and is_pattern(name):
                self.fault(setting, f'no column that fits here matches "{name}". Check the pattern.')
            elif not hits:
                self.fault(setting, f'no column named "{name}". {suggest(name, candidates)}')
            found += hits
        return found

    def _spelled_out(self, setting: str, names: Iterable[str], fits: Callable[[pa.DataType], bool]) -> list[str]:
        """Replaces each pattern by the columns that it matches, other than those with a role of their own."""
        data, found = self.job.data, []
        roles = {*data.with_roles, self.time_column, self.job.folds.column, *self._train_only, *self.features}
        for name in names:
            if name in self.types or name in self.keys or name in self.waiting_keys or not is_pattern(name):
                found.append(name)
            else:
                candidates = [column for column, type_ in self.types.items() if column not in roles and fits(type_)]
                found += self.matching(setting, [name], candidates)
        return list(dict.fromkeys(found))

    def columns(self, setting: str, names: Iterable[str]) -> list[str]:
        return [name for name in self._spelled_out(setting, names, _is_plain) if self.is_column(setting, name)]

    def numbers(
        self, setting: str, names: Iterable[str], also: Callable[[pa.DataType], bool] | None = None
    ) -> list[str]:
        """Columns of numbers, or of a type that `also` accepts. A pattern matches only numbers."""
        return [
            name
            for name in self._spelled_out(setting, names, is_number)
            if self.is_column(setting, name) and ((also and also(self.types[name])) or self.is_numeric(setting, name))
        ]

    def keys_named(self, setting: str, names: Iterable[str], of_training_rows: bool = False) -> list[tuple[str, Key]]:
        """Each name with its columns. Any column is a key as it stands."""
        for name in (names := list(names)):
            self.resolve_key(name)
        also = self._train_only.difference(self.job.data.labels) if of_training_rows else ()
        return [
            (name, self.keys.get(name, (name,)))
            for name in self._spelled_out(setting, names, _is_plain)
            if name in self.keys or name in also or self.is_column(setting, name, others=self.keys)
        ]

    def resolve_key(self, name: str) -> None:
        if (members := self.waiting_keys.pop(name, None)) is None:
            return
        place, self.place, faults_before = self.place, "", len(self.faults.lines)
        found = self.keys_named(f"keys.{name}", members)
        if found and len(self.faults.lines) == faults_before:
            self.keys[name] = tuple(dict.fromkeys(column for _, key in found for column in key))
        else:
            self.broken.add(name)
        self.place = place


class TableResolver(Resolver):
    """For one of `tables`. Keys are the job's, and match the table's columns by name."""

    def __init__(self, rows: Resolver, name: str, types: Types | None) -> None:
        """Without `types` of its own, it is the job's own rows."""
        super().__init__(
            rows.job, {"train": dict(rows.types) if types is None else types}, rows._why_text, rows.faults, {}
        )
        self._rows, self.name, self.holds_labels, self.learned = rows, name, False, rows.learned
        self.labelling, self.broken = rows.labelling, set(rows.broken) if types is None else set()
        self.statistics, self.may_read_labels = rows.statistics, types is None
        if types is None:
            self.types, self._train_only = ChainMap({}, rows.types), rows._train_only
            self.features, self.may_use_features = rows.features, True
            self.uses_labels, self.out_of_fold = rows.uses_labels, rows.out_of_fold

    @property
    def prefix(self) -> str:
        return f"{self.name}_"

    @property
    def looks_back(self) -> bool:
        return self.source.timing is not None

    @property
    def time_column(self) -> str | None:
        return self.source.timing.column if self.source.timing else None

    def timing_for(self, setting: str, what: str = "looking back") -> Timing | None:
        if self.source.timing:
            return self._rows.labelling.timing
        self.fault(setting, f"{what} needs the time of the table's rows. Set `tables.{self.name}.time`.")
        return None

    def exists(self, setting: str, name: str, others: Iterable[str] = ()) -> bool:
        if name not in self.types and name not in self.broken:
            self.fault(setting, f'the table "{self.name}" has no column "{name}". {suggest(name, self.types)}')
        return name in self.types

    def is_usable(self, setting: str, name: str) -> bool:
        return self.holds_labels or super().is_usable(setting, name)

    def asking_number(self, setting: str, name: str) -> bool:
        return self._rows.is_column(setting, name) and self._rows.is_numeric(setting, name)

    def keys_named(self, setting: str, names: Iterable[str], of_training_rows: bool = False) -> list[tuple[str, Key]]:
        keys = self._rows.keys_named(setting, names)
        return [(name, key) for name, key in keys if all([self.matches(setting, column) for column in key])]  # noqa: C419

    def matches(self, setting: str, column: str) -> bool:
        """Whether the table has a key column, in a type whose values can equal the job's."""
        if not self.is_column(setting, column):
            return False
        ours, theirs = self._rows.types[column], self.types[column]
        if (common := common_type(ours, theirs)) is None:
            self.fault(
                setting,
                f'the key "{column}" is {describe(ours)} in the job\'s rows but {describe(theirs)} in the table '
                f'"{self.name}", so no value can match. Save or derive it with one type in both.',
            )
            return False
        if not (hashes_alike(ours, common) and hashes_alike(theirs, common)):
            self.source.key_types[column] = common
        return True


def _is_plain(type_: pa.DataType) -> bool:
    return not pa.types.is_nested(type_)
