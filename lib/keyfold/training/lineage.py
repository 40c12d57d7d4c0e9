"""Which columns each derived column, joined column and feature is computed from."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.by_key import KeyedFeature
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.plan.plan import Plan


def looking_back(plan: Plan) -> set[str]:
    """The features of earlier rows, and those that are computed from them."""
    return _downstream(plan, [feature.name for feature in _features(plan.features) if isinstance(feature, PastFeature)])


def against_constraints(plan: Plan, signs: Mapping[str, int]) -> set[str]:
    """The columns that could make a prediction move against a monotone constraint on another column.

    A column that has a constraint of its own is trusted, unless the other is its key: a key has no order.
    """
    keys = {each.name: each.key for each in _features(plan.features) if isinstance(each, KeyedFeature | PastFeature)}
    found = set[str]()
    for name in signs:
        moved = _downstream(plan, [name])
        keyed = _downstream(plan, [feature for feature, key in keys.items() if moved.intersection(key)])
        found |= moved.difference(signs) | keyed
    return found


def _downstream(plan: Plan, names: Collection[str]) -> set[str]:
    """These columns, and all whose value in a row depends on theirs in that row."""
    reads = {name: {*expression.needs} for name, expression in plan.reader.selection.derived.items()}
    reads |= {name: {*side.key} for side in plan.sides.values() if side.table == OWN_TABLE for name in side.added}
    for feature in _features(plan.features):
        reads[feature.name] = {*feature.needs, *(helper.name for helper in feature.helpers)}
        # A row is among its key's rows, unless the feature looks back or is of another table.
        if isinstance(feature, KeyedFeature) and feature.source.table == OWN_TABLE:
            reads[feature.name] |= feature.source.selection.with_sources(feature.source_needs)
    found = set(names)
    while more := {name for name, needs in reads.items() if name not in found and not needs.isdisjoint(found)}:
        found |= more
    return found


def _features(features: Iterable[Feature]) -> Iterator[Feature]:
    for feature in features:
        yield from _features(feature.helpers)
        yield feature
