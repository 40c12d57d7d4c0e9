"""The report's account of the published tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.job import Data
from keyfold.engine.input.labelling import Target
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.arrays import as_float32, floats
from keyfold.engine.kernels.grouping import code
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.types import describe, is_number, without_nan
from keyfold.report.columns import Bin, RowLabels, distribution, has_distribution
from keyfold.report.curves import classes_shown
from keyfold.training.bins import pooled
from keyfold.training.profile import Profile
from keyfold.training.samples import TableSample, sample_of
from keyfold.training.screening.statistics import rank_correlations, some_of
from keyfold.training.tables import PublishedTable
from keyfold.training.task import rates_and_weights

MOST_COLUMNS = 2_500
MOST_DISTRIBUTIONS = 400
MOST_CORRELATED = 16
MOST_CELLS, MOST_ROWS = 6_000_000, 200_000  # Of the training table. The test table gets a third as many.
ROWS_TO_CORRELATE = 20_000


@dataclass(frozen=True)
class ColumnUse:
    role: str
    is_category: bool = False
    is_input: bool = False


@dataclass(frozen=True)
class ShownColumn:
    name: str
    use: ColumnUse
    type: str
    distinct: int | None  # Without missing. None for lists and the like.
    missing: int
    missing_in_test: int | None
    bins: Sequence[Bin]


@dataclass(frozen=True)
class Correlations:
    names: Sequence[str]
    values: Floats


@dataclass(frozen=True)
class DataSection:
    columns: Sequence[ShownColumn]
    left_out: int
    classes: Sequence[str]  # Those that the distributions are split by.
    correlations: Correlations | None
    train: TableSample
    test: TableSample | None


def data_section(
    uses: Mapping[str, ColumnUse],
    train: PublishedTable,
    test: PublishedTable | None,
    target: Target,
    data: Data,
    classes: Sequence[str],
) -> DataSection:
    """`uses` has the columns in order of interest. `classes` names the labels from 0 up, and is empty for amounts."""
    names = list(uses)[:MOST_COLUMNS]
    rows = min(MOST_CELLS // len(names), MOST_ROWS)
    seen = sample_of(train, [*names, *filter(None, [data.weight, data.exposure])], rows)
    test_types = {field.name: field.type for field in test.schema} if test and test.rows else {}
    # A test table's labels may be dummies, of any type.
    shared = [name for name in names if test_types.get(name) == train.schema.field(name).type]
    later = sample_of(test, shared, rows // 3) if test and shared else None
    sizes = (floats(seen.columns[name]) if name else None for name in (data.weight, data.exposure))
    labels, weights = rates_and_weights(target.labels(Rows(seen.rows, seen.columns)), *sizes)
    if classes:  # A row that `model.where` leaves out may have any label.
        labels = np.where(np.isin(labels, np.arange(len(classes))), labels, np.nan)
    row_classes = np.where(np.isnan(labels), len(classes), labels if classes else 0).astype(np.intp)
    shown = classes_shown(row_classes, len(classes))
    weights = np.where(np.isnan(labels), 0.0, 1.0 if weights is None else weights)
    labelled = RowLabels(np.nan_to_num(labels), weights, pooled(row_classes, shown), len(shown))
    columns = []
    for place, name in enumerate(names):
        values, use, in_test = seen.columns[name], uses[name], later.columns.get(name) if later else None
        is_drawn = place < MOST_DISTRIBUTIONS and has_distribution(values.type)
        bins = distribution(values, in_test, use.is_category, labelled) if is_drawn else []
        distinct = Profile.of(code(values)).distinct if has_distribution(values.type) else None
        missing = without_nan(values).null_count, None if in_test is None else without_nan(in_test).null_count
        columns.append(ShownColumn(name, use, describe(values.type), distinct, *missing, bins))
    numbers = [each.name for each in columns if each.use.is_input and _is_varying_number(each, seen.columns[each.name])]
    correlations = _correlations(seen, numbers[:MOST_CORRELATED]) if len(numbers) > 1 else None
    return DataSection(columns, len(uses) - len(names), [classes[place] for place in shown], correlations, seen, later)


def _is_varying_number(column: ShownColumn, values: pa.Array) -> bool:
    return is_number(values.type) and not column.use.is_category and (column.distinct or 0) > 1


def _correlations(sample: TableSample, names: Sequence[str]) -> Correlations:
    rows = some_of(np.arange(sample.rows), ROWS_TO_CORRELATE)
    matrix = np.array([as_float32(floats(sample.columns[name])[rows]) for name in names]).T
    return Correlations(names, rank_correlations(matrix))
