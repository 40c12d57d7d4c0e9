"""Turns the entries of `features` into features, and sees to what all families have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from keyfold.config.by_key import NamedEntry
from keyfold.config.features import family_of
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.operators.base import Feature, OperatorFeature
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.errors import listing
from keyfold.features.by_key.target import TargetEncoding
from keyfold.features.resolver import NAME_IT, Resolver
from keyfold.registry import FAMILIES, imported

MAX_FEATURES = 20_000


def expand(entries: Iterable[tuple[int, Any]], resolver: Resolver) -> list[Feature]:
    """The features of some numbered entries. Each becomes a name that later ones may use."""
    features: list[Feature] = []
    for number, spec in entries:
        family = FAMILIES[str(family_of(spec))]
        resolver.place, resolver.may_use_features = f"features[{number}]", family.uses_features
        remedy = NAME_IT if getattr(spec, "where", None) else "Remove one, or rename a column or key."
        for feature in _named(imported(family.expand)(spec, resolver), spec, resolver):
            if _shows_no_label(feature, resolver) and resolver.claim("", feature.name, remedy):
                features.append(feature)
                _add(feature, spec.description, resolver)
            if len(features) > MAX_FEATURES:
                resolver.fault("", f"a job may make {MAX_FEATURES:,} features at most. Ask for fewer.")
                return features
    resolver.place, resolver.may_use_features = "", True
    return features


def _named(features: Iterator[Feature], spec: Any, resolver: Resolver) -> Iterable[Feature]:
    if not (isinstance(spec, NamedEntry) and spec.name):
        return features
    first = [*islice(features, 2)]
    if len(first) > 1 or any(feature.name.count("_*") for feature in first):
        made = listing(feature.name for feature in first)
        resolver.fault("name", f"this entry makes several columns, such as {made}. Give each an entry of its own.")
        first = []
    if not first:
        resolver.broken.add(spec.name)
    return [replace(feature, name=spec.name) for feature in first]


def _reads(feature: Feature) -> set[str]:
    """Of the job's own rows."""
    if isinstance(feature, OperatorFeature) and feature.source.table == OWN_TABLE:
        return {*feature.needs, *feature.source.with_sources(feature.source_needs)}
    return {*feature.needs}


def _shows_no_label(feature: Feature, resolver: Resolver) -> bool:
    """What a row has seen of earlier labels, later rows may see too. Any other row might find its own label there."""
    if not isinstance(feature, OperatorFeature):
        return True
    timing = feature.source.timing
    looks_back = isinstance(feature, PastFeature) and (not timing or timing.column == feature.timing.column)
    hidden = resolver.out_of_fold if looks_back or feature.source.table != OWN_TABLE else resolver.uses_labels
    for name in sorted(hidden & _reads(feature))[:1]:
        remedy = "Use it in a formula." if name in resolver.out_of_fold else "Use it in an entry that looks back."
        resolver.fault("", f'"{name}" is made from labels, so other rows may not see it. {remedy}')
        return False
    return True


def _add(feature: Feature, description: str | None, resolver: Resolver) -> None:
    name, reads = feature.name, _reads(feature)
    resolver.features[name], resolver.types[name] = feature, feature.type
    if feature.reads_labels or resolver.uses_labels & reads:
        resolver.uses_labels.add(name)
    if isinstance(feature, TargetEncoding) or resolver.out_of_fold & reads:
        resolver.out_of_fold.add(name)
    if description:
        resolver.descriptions[name] = description
