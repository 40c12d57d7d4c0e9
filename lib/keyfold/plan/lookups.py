"""A plan cut down to what some columns allow, for rows that only ask."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from keyfold.config.patterns import folded
from keyfold.engine.execution import Execution, Stage
from keyfold.engine.input.rows import Key
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.operators.base import Feature
from keyfold.errors import InputValueError, suggest
from keyfold.io.inputs import Types
from keyfold.plan.plan import Plan, stages_of


@dataclass(frozen=True)
class LookupPlan(Plan):
    """An operator runs whole or not at all, since what it saved, and which row a lag takes, depend on all its features.

    So it may make features that the rows do not allow. Those read missing values, and are not written.
    """

    given: frozenset[str] = frozenset()  # The rows' own columns. A derived or joined one among them is not made again.

    @classmethod
    def of(cls, plan: Plan, given: Collection[str]) -> "LookupPlan":
        parts: dict[str, Any] = {field.name: getattr(plan, field.name) for field in fields(Plan)}
        reader = replace(plan.reader, selection=replace(plan.reader.selection, where=None))
        parts |= {"reader": reader, "statistics": [], "padded": []}
        return cls(**parts, given=frozenset(given))

    @cached_property
    def lacks(self) -> dict[str, frozenset[str]]:
        """For each column that the job makes, the input columns that it needs and the rows do not have."""
        lacks: dict[str, frozenset[str]] = {}
        needs: list[tuple[str, Sequence[str]]]
        needs = [(name, side.key) for side in self.sides.values() if side.table == OWN_TABLE for name in side.added]
        needs += [(name, sql.needs) for name, sql in self.reader.selection.derived.items()]
        for name, sources in [*needs, *((feature.name, feature.needs) for feature in self.features)]:
            absent = (source for source in sources if source not in self.given)
            lacks[name] = frozenset().union(*(lacks.get(source, {source}) for source in absent))
        return lacks

    def can_make(self, name: str) -> bool:
        return name in self.lacks and not self.lacks[name]

    def makes(self, name: str) -> bool:
        return self.can_make(name) and name not in self.given

    @cached_property
    def possible(self) -> list[Feature]:
        return [feature for feature in self.features if self.makes(feature.name)]

    @cached_property
    def absent(self) -> Types:
        """The columns that the rows neither have nor get."""
        return {n: type_ for n, type_ in self.column_types[""].items() if n not in self.given and not self.makes(n)}

    @cached_property
    def stages(self) -> list[Stage]:
        stages, wanted = stages_of(self.features), {feature.name for feature in self.possible}
        running = [op for stage in stages for op in stage.operators if wanted.intersection(op.outputs)]
        wanted.update(helper.name for op in running for feature in op.features for helper in feature.helpers)
        cut = (
            Stage(
                [operator for operator in stage.operators if wanted.intersection(operator.outputs)],
                [feature for feature in stage.row_features if feature.name in wanted],
            )
            for stage in stages
        )
        return [stage for stage in cut if stage.operators or stage.row_features]

    @cached_property
    def side_joins(self) -> list[Stage]:
        own = {role: side for role, side in self.sides.items() if side.table == OWN_TABLE}
        return [side.join(role) for role, side in own.items() if any(map(self.makes, side.added))]

    @cached_property
    def added(self) -> list[pa.Field]:
        """What the rows gain, in the published order."""
        published = (field for field, _ in self.columns["train"] if field.name not in self.job.data.labels)
        return [field for field in published if self.makes(field.name)]

    def execution(self, stage: Stage, watches: bool = False, **how: Any) -> Execution:
        return super().execution(stage, only_asks=True, given=self.given, **how)


def key_named(plan: Plan, name: str) -> Key:
    """A column or a composite key that some feature is by."""
    used = {frozenset(key) for key in plan.keys().values()}
    named = {key[0]: key for key in plan.keys().values() if len(key) == 1} | dict(plan.named_keys)
    keys = {spelled: key for spelled, key in named.items() if frozenset(key) in used}
    if key := next((key for spelled, key in keys.items() if folded(spelled) == folded(name)), None):
        return key
    remedy = suggest(name, keys) or "Give the rows to look up instead."
    raise InputValueError(f'--key: no feature is by "{name}", so the state does not hold its values. {remedy}')
