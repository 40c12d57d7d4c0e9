"""`per`: a count or an aggregate for each of a column's commonest values, which are chosen at the fit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import pyarrow as pa

from keyfold.config.by_key import DEFAULT_MOST, SplitEntry
from keyfold.engine.aggregates.category import Category
from keyfold.engine.input.source import Source
from keyfold.engine.operators.base import OperatorFeature
from keyfold.errors import InputError
from keyfold.features.by_key.codes import CommonestValues, value_names
from keyfold.features.resolver import Resolver

MAX_CATEGORIES = 10_000


@dataclass(frozen=True)
class CommonestCategories(CommonestValues):
    limit: ClassVar[int] = MAX_CATEGORIES

    @property
    def identity(self) -> tuple[object, ...]:
        return ("commonest categories", self.source.name, self.most, *self.key)

    def too_many(self) -> InputError:
        return InputError(
            f'`per` splits by a category, and "{self.key[0]}" has over {MAX_CATEGORIES:,} values. Derive a coarser '
            "column, or make it part of the key."
        )

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        """With no rows there is one column all the same, so that the table is still fed."""
        values = super().merge(shares, saved)
        return values if len(values) else pa.table({name: pa.nulls(1) for name in values.column_names})


def split(features: Iterable[OperatorFeature], spec: SplitEntry, table: Resolver) -> Iterator[OperatorFeature]:
    if not spec.per:
        yield from features
    elif source := _chosen_among(spec.per, table):
        chosen = table.found(CommonestCategories((spec.per,), most := spec.most or DEFAULT_MOST, source=source))
        if chosen is None:
            categories = [Category(spec.per, "*", 0, None, stands_for=most)]
        else:
            categories = [Category(spec.per, value, place, chosen) for place, value in enumerate(value_names(chosen))]
        for feature in features:
            for category in categories:
                yield replace(feature, name=f"{feature.name}_{spec.per}_is_{category.value}", category=category)


def _chosen_among(column: str, table: Resolver) -> Source | None:
    """The rows that the entry counts. Features come after the choice, and labels may play no part in it."""
    if not table.is_column("per", column):
        return None
    whole, too_late = table.source.whole, {*table.features, *table.own_labels}
    unfiltered = replace(whole, selection=replace(whole.selection, where=None))
    for source in table.source, whole, unfiltered:
        if too_late.isdisjoint((source := replace(source, reads_labels=False)).with_sources([column])):
            return source
    table.fault("per", f'"{column}" is a feature or tells of the label. Give each value an entry with a "where".')
    return None
