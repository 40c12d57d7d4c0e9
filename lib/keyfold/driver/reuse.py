"""What a pass need not work out, since an earlier one over the same rows has done so."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from keyfold.config.tables import OWN_ROLES
from keyfold.driver.saved_state import SavedState
from keyfold.engine.datasets import SplitDataset
from keyfold.engine.execution import Stage
from keyfold.engine.input.reader import Sidecar
from keyfold.engine.operators.base import Operator
from keyfold.io.location import Location
from keyfold.plan.definitions import Definitions
from keyfold.plan.fingerprints import fingerprints
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk


@dataclass(frozen=True)
class Reuse:
    operators: Mapping[str, Location] = field(default_factory=dict)  # By name, the segment with each one's state.
    features: Collection[str] = ()
    tables: Location | None = None  # The folder of the run whose tables have those features.

    @classmethod
    def of_build(cls, plan: Plan, earlier: SavedState, tables: Location) -> "Reuse":
        """`plan` knows the earlier build's statistics. An operator is reused whole, or runs again."""
        now, was = (Definitions(each).of_features() for each in (plan, earlier.plan))
        changed = {name for name in now if now[name] != was.get(name)}
        named, outputs = fingerprints(plan), {op.name: {*op.outputs} for op in earlier.plan.operators}
        held = {name: folder for segment in earlier.catalog.segments for name, folder in segment.operators.items()}
        for operator in plan.operators:
            if named[operator.name] not in held or {*operator.outputs} != outputs.get(operator.name):
                changed.update(operator.outputs)
        changed = _with_dependants(plan, changed)
        operators = {op.name: held[named[op.name]] for op in plan.operators if changed.isdisjoint(op.outputs)}
        return cls(operators, [name for name in now if name not in changed], tables)

    def __bool__(self) -> bool:
        return bool(self.operators or self.features)

    def left_of(self, stages: Sequence[Stage]) -> list[Stage]:
        """The last stage always stays, since it writes the rows and counts them."""
        left = [
            replace(
                stage,
                operators=[operator for operator in stage.operators if operator.name not in self.operators],
                row_features=[feature for feature in stage.row_features if feature.name not in self.features],
            )
            for stage in stages
        ]
        return [stage for stage in left if stage.operators or stage.row_features] or left[-1:]

    def with_features(self, data: SplitDataset) -> SplitDataset:
        reader = data.reader
        for role in OWN_ROLES if self.tables else ():
            assert self.tables
            splits = {split.number for split in data.splits if split.role == role}
            reader = reader.with_computed(Sidecar(self.tables / role, self.features, splits))
        return replace(data, reader=reader)


def _with_dependants(plan: Plan, changed: set[str]) -> set[str]:
    """With the features that read a changed one or share its operator. Helpers are in no table, so they run too."""

    def reads(operator: Operator) -> set[str]:
        return operator.needs | operator.source.with_sources(operator.source_needs)

    changed, count = {*changed}, -1
    while count < len(changed):
        count = len(changed)
        for feature in plan.features:
            if feature.name in changed or not changed.isdisjoint(feature.needs):
                changed.update([feature.name, *(helper.name for helper in feature.helpers)])
        for operator in plan.operators:
            if not changed.isdisjoint({*operator.outputs, *reads(operator)}):
                changed.update(operator.outputs)
    return changed


def are_the_same_rows(chunks: Sequence[Chunk], others: Sequence[Chunk]) -> bool:
    """And in the same order. Names count, since they hold partition columns and seed folds."""

    def facts(chunk: Chunk) -> tuple[object, ...]:
        return chunk.role, chunk.path, chunk.name, chunk.rows

    return len(chunks) == len(others) and all(
        facts(one) == facts(other) and not (one.skipped - other.skipped or other.skipped - one.skipped)
        for one, other in zip(chunks, others, strict=True)
    )
