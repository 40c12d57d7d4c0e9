"""For each main input: actual against predicted, the exposure behind them, and the model's partial dependence."""

from functools import partial

import numpy as np
import pyarrow as pa

from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array, to_arrow
from keyfold.report import wording
from keyfold.report.bins import Bins, ranges_of
from keyfold.report.charts import Axis, Chart, Series
from keyfold.runners.in_process import usable_cores
from keyfold.training.bins import pooled
from keyfold.training.matrix import ModelInput
from keyfold.training.profile import largest
from keyfold.training.result import Result
from keyfold.training.screening.statistics import resampled, some_of

MOST_INPUTS = 6
BINS = 10
MOST_ROWS = 200_000
DEPENDENCE_ROWS = 300  # Each is predicted once for every bin of every input. With many classes there are fewer.
_BAR_HEIGHT = 0.3  # Of the tallest bar, as a share of the plot.


def effect_charts(result: Result, schema: pa.Schema, amount: str, size: str) -> list[Chart]:
    """`amount` names what is predicted, and `size` what the bars show: rows, weight or exposure."""
    inputs, classes = result.predictor.facts.inputs, result.predictor.facts.labels
    among_all = {column.name: place for place, column in enumerate(result.whole.inputs)}
    among_used = {column.name: place for place, column in enumerate(inputs)}
    rows, matrix = some_of(result.validated, MOST_ROWS), result.whole.matrix()
    labels, predictions = result.labels[rows], result.out_of_fold[rows].reshape(len(rows), -1)
    weights = np.ones(len(rows)) if result.weights is None else result.weights[rows]
    actual = np.equal.outer(labels, np.arange(len(classes))) if len(classes) > 2 else labels[:, None]
    # Spread evenly over the predictions, so that the few rows average to about what all do.
    order = np.argsort(predictions[:, 0], kind="stable")
    few = rows[order[resampled(weights[order], DEPENDENCE_ROWS // (len(classes) // 10 + 1))]]
    background = matrix[few][:, [among_all[column.name] for column in inputs]]

    charts = []
    for name in [name for name, share in result.importances.items() if share][:MOST_INPUTS]:
        column = inputs[among_used[name]]
        bins = _bins(column, matrix[rows, among_all[name]], weights, schema.field(column.source).type)
        sizes = np.bincount(bins.of_rows, weights)
        observed, predicted = (
            np.array([np.bincount(bins.of_rows, each * weights) / sizes for each in values.T])
            for values in (actual, predictions)
        )
        # Of several classes, the one whose rate differs most between the bins.
        shown = int(np.argmax((observed - (observed @ sizes / sizes.sum())[:, None]) ** 2 @ sizes))
        lines = {
            "actual": observed[shown],
            "predicted": predicted[shown],
            "partial dependence": _dependence(result, background, among_used[name], bins, shown),
        }
        label = f"Share of {wording.value(classes[shown])[:24]}" if len(classes) > 2 else amount
        caption = "By the score of its words." if column.words else ""
        charts.append(_chart(name, caption, bins, sizes, size, lines, label, is_share=bool(classes)))
    return charts


def _dependence(result: Result, rows: Array, place: int, bins: Bins, shown: int) -> Floats:
    """The mean prediction when every row is given each bin's value in turn. Pooled categories have none."""
    values = np.append(bins.values, np.nan)[: len(bins.names)]
    changed = np.tile(rows, (len(values), 1))
    changed[:, place] = np.repeat(values, len(rows))
    predictions = result.predictor.model.predict(changed, usable_cores()).reshape(len(values), len(rows), -1)
    return np.where(np.isnan(values) & (not bins.are_ranges), np.nan, predictions[..., shown].mean(axis=1))


def _bins(column: ModelInput, values: Array, weights: Floats, type_: pa.DataType) -> Bins:
    if (categories := column.categories) is None:
        return ranges_of(values, ~np.isnan(values), BINS, partial(_spelled, column, type_), weights)
    codes = np.nan_to_num(values, nan=len(categories)).astype(np.intp)
    sizes = np.bincount(codes, weights, len(categories) + 1)[:-1]
    shown = largest(sizes, min(BINS, int(np.count_nonzero(sizes))))
    of_rows, names = pooled(codes, shown), [wording.value(categories[code]) for code in shown]
    return Bins(of_rows, [*names, "(others)"][: of_rows.max() + 1], shown)


def _spelled(column: ModelInput, type_: pa.DataType, values: Array) -> list[str]:
    """Values of the matrix as the table has them."""
    values = column.scale.values(values) if column.scale else values
    if pa.types.is_timestamp(type_) or pa.types.is_date32(type_):
        ticks = to_arrow(values.astype(f"i{type_.byte_width}"), type_=type_)
        times = [str(time) for time in wording.times(ticks)]
        is_by_day = pa.types.is_date32(type_) or len({time[:10] for time in times}) > len(set(times)) // 2
        return [time[:10] if is_by_day else time[5:16] for time in times]
    if column.ticks_a_day:  # A duration or a time of day.
        return [f"{word} s" for word in wording.told_apart((values * (DAY / column.ticks_a_day)).tolist())]
    return wording.told_apart(values.tolist())


def _chart(
    title: str, caption: str, bins: Bins, sizes: Array, size: str, lines: dict[str, Floats], label: str, is_share: bool
) -> Chart:
    x, y = np.arange(len(sizes)), Axis.around(label, *lines.values(), is_share=is_share)
    low, high = y.ticks[[0, -1]]
    tops = low + (high - low) * _BAR_HEIGHT * sizes / sizes.max()
    corners = np.column_stack([np.full(len(x), low), tops, tops, np.full(len(x), low)])
    series = [Series(size, np.add.outer(x, [-0.4, -0.4, 0.4, 0.4]).ravel(), corners.ravel(), "bars")]
    joined = len(bins.values) if bins.are_ranges else 0  # A line joins only the ranges of a number.
    for colour, (name, values) in enumerate(lines.items()):
        series.append(Series(name, x[:joined], values[:joined], "dotted line", colour))
        series.append(Series("", x[joined:], values[joined:], "dots", colour))
    return Chart(title, caption, Axis("", np.array([-0.5, len(x) - 0.5]), names=bins.names), y, series)
