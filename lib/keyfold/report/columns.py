"""Each column's distribution by class and in train against test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import types as kinds

from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.grouping import code
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array, present, raw, to_arrow
from keyfold.io.types import without_nan
from keyfold.report import wording
from keyfold.report.bins import FEW_VALUES, Bins, ranges_of
from keyfold.training.bins import pooled
from keyfold.training.profile import Profile
from keyfold.training.screening.statistics import crosstab

RANGES = 5


@dataclass(frozen=True)
class Bin:
    label: str
    is_value: bool  # As against our own word for missing values or for the rest.
    train: float  # Shares of each table's rows.
    test: float | None
    by_class: Sequence[float]  # Shares of each class's rows.
    mean_label: float


@dataclass(frozen=True)
class RowLabels:
    """The training rows' labels, or their rates. A row without a label has 0, and a weight of 0."""

    labels: Floats
    weights: Floats
    classes: Array  # Below `class_count`, or that for a row of no class that is shown.
    class_count: int


def _is_ordered(type_: pa.DataType) -> bool:
    """A decimal with no fraction is a long id, which a float would round."""
    is_fraction = kinds.is_floating(type_) or (kinds.is_decimal(type_) and type_.scale > 0)
    return is_fraction or kinds.is_integer(type_) or kinds.is_temporal(type_)


def has_distribution(type_: pa.DataType) -> bool:
    return _is_ordered(type_) or kinds.is_string(type_) or kinds.is_boolean(type_) or kinds.is_decimal(type_)


def distribution(train: pa.Array, test: pa.Array | None, is_category: bool, labelled: RowLabels) -> list[Bin]:
    """The bins are made from both tables together."""
    labels, weights, class_count = labelled.labels, labelled.weights, labelled.class_count
    both = without_nan(train if test is None else pa.concat_arrays([train, test]))
    binned = _by_range(both) if _is_ordered(both.type) and not is_category else _by_value(both)
    names, bins = binned.names, binned.of_rows[: len(train)]
    by_class = crosstab(bins, labelled.classes, len(names), class_count + 1, weights)
    in_train, in_test = (np.bincount(side, minlength=len(names)) for side in (bins, binned.of_rows[len(train) :]))
    with np.errstate(invalid="ignore"):
        means = np.bincount(bins, labels * weights, len(names)) / by_class.sum(axis=1)
        shares = np.nan_to_num(by_class[:, :class_count] / by_class[:, :class_count].sum(axis=0))
    return [
        Bin(
            label=name,
            is_value=place < len(binned.values),
            train=in_train[place] / max(len(train), 1),
            test=None if test is None else in_test[place] / max(len(test), 1),
            by_class=shares[place].tolist(),
            mean_label=means[place],
        )
        for place, name in enumerate(names)
        if in_train[place] or in_test[place]
    ]


def _by_range(column: pa.Array) -> Bins:
    def spell(ends: Array) -> list[str]:
        if not kinds.is_temporal(column.type):
            return wording.told_apart(ends.tolist())
        times = [str(time) for time in wording.times(to_arrow(ends, type_=column.type))]
        days_tell_apart = kinds.is_timestamp(column.type) and len({time[:10] for time in times}) > len(times) // 2
        return [time[:10] for time in times] if days_tell_apart else times

    return ranges_of(floats(column) if kinds.is_decimal(column.type) else raw(column), present(column), RANGES, spell)


def _by_value(column: pa.Array) -> Bins:
    profile = Profile.of(coded := code(column))
    shown = profile.commonest(FEW_VALUES if profile.distinct <= FEW_VALUES else FEW_VALUES - 1)
    values = wording.times(shown.values) if kinds.is_temporal(column.type) else shown.values.to_pylist()
    names = [*map(wording.value, values), f"{profile.distinct - shown.distinct:,} others", "missing"]
    return Bins(np.where(present(column), pooled(coded.codes, shown.codes), len(names) - 1), names, shown.codes)
