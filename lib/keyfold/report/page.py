"""Gathers all that the page shows."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from keyfold.config.job import Job, Role
from keyfold.features.by_key.target import TargetEncoding
from keyfold.io.arrays import Array
from keyfold.io.types import decoded, without_nan
from keyfold.monitoring.live_scores import LiveScores
from keyfold.plan.plan import Plan
from keyfold.report import verdict, wording
from keyfold.report.columns import has_distribution
from keyfold.report.curves import MOST_CURVES, learning_curve
from keyfold.report.data import ColumnUse, data_section
from keyfold.report.effects import effect_charts
from keyfold.report.html import render
from keyfold.report.keys import coverage_of
from keyfold.report.predictions import examine
from keyfold.store.manifest import Comparison
from keyfold.training.result import Result
from keyfold.training.samples import parts_at
from keyfold.training.tables import PublishedTable
from keyfold.wording import compared_in_words

MOST_LISTED = 500  # In a table of importances or of failed columns.
QUOTED_COLUMNS, QUOTED_IN_ALL = 5, 7  # Of a mistaken row. Features fill the places that columns leave.


def report(
    run: str,
    job: Job,
    plan: Plan,
    tables: Mapping[Role, PublishedTable],
    result: Result,
    live: LiveScores | None = None,
    comparison: Comparison | None = None,
) -> str:
    train, test = tables["train"], tables.get("test")
    classes = [str(label) for label in result.predictor.facts.labels]
    features = {feature.name for feature in plan.features}
    uses = _uses(job, plan, result)
    gains = {name: gain for name, gain in result.importances.items() if gain}

    exposures = train.numbers(job.data.exposure)[result.rows] if job.data.exposure else None
    size = "exposure" if job.data.exposure else "rows" if result.weights is None else "weight"
    amount = "Share of positives" if classes else "Rate" if job.data.exposure else "Mean amount"
    examined = examine(result.labels, result.out_of_fold, result.weights, classes, result.threshold, exposures)
    charts = list(examined.charts)
    if result.rounds and len(result.curve) >= max(result.rounds, 2):
        charts.append(learning_curve(verdict.METRICS[result.task.guide][0], result.curve, result.rounds))
    # A published target encoding is not the one that the row was validated with, so it would mislead.
    unquoted = {feature.name for feature in plan.features if isinstance(feature, TargetEncoding)}
    quoted = _telling_columns(job, train.schema, [name for name in uses if name not in unquoted], features)
    mistaken = _rows_at(train, quoted, result.rows[[mistake.place for mistake in examined.mistakes]])

    return render(
        run=run,
        data=job.data,
        scheme=job.folds.kind,
        where=job.model.where,
        rows={role: table.rows for role, table in tables.items()},
        result=result,
        metrics=verdict.METRICS,
        tone=verdict.tone(result.baselines),
        contenders=verdict.contenders(result),
        classes=classes,
        examined=examined,
        charts=charts,
        effects=effect_charts(result, train.schema, amount, size),
        size=size,
        live=live,
        comparison=comparison,
        compared=comparison and compared_in_words(comparison.model_dump()),
        mistakes=list(zip(examined.mistakes, mistaken, strict=True)),
        gains=gains,
        unused=len(result.predictor.facts.inputs) - len(gains),
        features=features,
        descriptions=plan.descriptions,
        screening=result.screening,
        dropped=set(result.screening.dropped),
        shown=data_section(uses, train, test, plan.reader.labelling.target, job.data, classes),
        keys=coverage_of({key: name for name, key in plan.keys().items()}, train, test),
        most_curves=MOST_CURVES,
        most_listed=MOST_LISTED,
    )


def _uses(job: Job, plan: Plan, result: Result) -> dict[str, ColumnUse]:
    """Every column of the training table: the target, the model's inputs by importance, then the rest."""
    data, origins = job.data, {field.name: origin for field, origin in plan.columns["train"]}
    categories = {column.name for column in result.whole.inputs if column.categories is not None}
    sources = {column.name: column.source for column in result.whole.inputs}
    parts = {data.id: "id", data.time: "time", data.weight: "weight", data.exposure: "exposure"}
    parts |= {data.label_known: "time of the label", job.folds.published_as: "fold"}
    uses = {data.label: ColumnUse("target")}
    uses |= {
        name: ColumnUse(origins[name], name in categories, True)
        for name in map(sources.__getitem__, result.importances)
    }
    uses |= {
        name: ColumnUse("screened out", name in categories) for name in result.screening.dropped if name in origins
    }
    return uses | {name: ColumnUse(parts.get(name, "not used")) for name in origins if name not in uses}


def _telling_columns(job: Job, schema: pa.Schema, names: Collection[str], features: Collection[str]) -> list[str]:
    """Those that say which row a mistake is, and the first of the rest."""
    first = [*dict.fromkeys(filter(None, [*job.data.naming, job.data.time]))]
    passed_over = {*first, job.data.target, job.folds.published_as}
    names = [name for name in names if name not in passed_over and has_distribution(schema.field(name).type)]
    columns = [name for name in names if name not in features][:QUOTED_COLUMNS]
    return [*first, *columns, *[name for name in names if name in features][: QUOTED_IN_ALL - len(columns)]]


def _rows_at(table: PublishedTable, names: Sequence[str], rows: Array) -> list[dict[str, object]]:
    """By their numbers, in the order given."""
    numbers, places = np.unique(rows, return_inverse=True)
    parts = list(parts_at(table, names, numbers))
    columns = {name: [value for part in parts for value in _plain(part[name].combine_chunks())] for name in names}
    return [{name: values[place] for name, values in columns.items()} for place in places]


def _plain(column: pa.Array) -> Sequence[object]:
    return wording.times(column) if pa.types.is_temporal(column.type) else without_nan(decoded(column)).to_pylist()
