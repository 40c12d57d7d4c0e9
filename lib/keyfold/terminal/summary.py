"""The short summary that ends a command. It is plain text, so no column name is ever taken for markup."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from keyfold.errors import listing
from keyfold.wording import compared_in_words, counted, printable

if TYPE_CHECKING:
    from keyfold.commands.batch import Scored

TOP_FEATURES = 8
LIVE_PERIODS = 16
CHANGES_NAMED = 2
BAR_WIDTH = 20


def summary(overview: Mapping[str, Any]) -> str:
    return "\n".join(_lines(overview))


def _lines(overview: Mapping[str, Any]) -> Iterator[str]:
    rows = " and ".join(f"{count:,} {role}" for role, count in overview["rows"].items())
    features = counted(len(overview["features"]), "feature")
    yield f"Run {overview['run']} ({overview['command']}): {features} on {rows} rows"
    if (appended := overview["appended"])["files"]:
        yield f"Appended to the state since: {appended['rows']:,} rows in {counted(appended['files'], 'file')}"
    if challenger := overview["challenger"]:
        yield printable(
            f'The model is kept as "{challenger}", and the current one stays. `keyfold promote` changes that.'
        )
    if model := overview["model"]:
        yield ""
        yield from _scores(model)
        yield ""
        yield from _top_features(model["importances"])
    yield ""
    yield "Files"
    yield from table([(name.replace("_", " "), shorten(str(path))) for name, path in overview["paths"].items()])
    if live := overview.get("live"):
        yield ""
        yield from _live_scores(live)
    if models := overview.get("models"):
        yield ""
        yield from _models(models)
    if runs := overview.get("runs"):
        yield ""
        yield "Kept runs"
        yield from table([_kept_run(run) for run in reversed(runs)])


def _live_scores(live: Mapping[str, Any]) -> Iterator[str]:
    def row(period: Mapping[str, Any]) -> tuple[str, ...]:
        figures = (period[name] for name in ("score", "validated", "mean_label", "mean_prediction"))
        return period["period"], f"{period['rows']:,}", *map(_figure, figures)

    heading = live["unit"], "rows", f"live {live['metric']}", "validated", "mean label", "mean prediction"
    yield "Past predictions, scored against the labels that have come since"
    yield from table([heading, *map(row, live["periods"][-LIVE_PERIODS:]), row(live["overall"])])


def _models(models: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    current = next((model["features"] for model in models if model["current"]), None)

    def row(model: Mapping[str, Any]) -> tuple[str, ...]:
        is_promoted = model["current"] and model["name"] != "current"
        name = f"{model['name']} (current)" if is_promoted else model["name"] or "-"
        live = f"{_figure(model['live'])} on {counted(model['live_rows'], 'row')}" if model["live_rows"] else "-"
        validated = f"{model['metric']} {number(model['validated'])}"
        return name, model["run"], validated, live, _features_beside(model["features"], current)

    yield "Models"
    yield from table([("name", "run", "validated", "live", "features"), *map(row, models)])
    for model in models:
        called = printable(model["name"] or model["run"])
        if beside := model["live_beside_current"]:
            yield (
                f"  On the {counted(beside['rows'], 'live row')} that both scored, {called} has {model['metric']} "
                f"{_figure(beside['score'])} and the current model {_figure(beside['current'])}."
            )
        if rows := model["live_rows_with_hindsight"]:
            yield f"  {called} may score too well: its encodings saw later labels in {rows:,} backfilled rows."


def _features_beside(features: Sequence[str], current: Sequence[str] | None) -> str:
    """Their number, and the first few that the current model lacks or has besides."""
    own, others = set(features), set(features if current is None else current)
    changes = [f"+{name}" for name in features if name not in others]
    changes += [f"-{name}" for name in current or () if name not in own]
    more = f" and {len(changes) - CHANGES_NAMED:,} more" if len(changes) > CHANGES_NAMED else ""
    return f"{len(features):,}: {' '.join(changes[:CHANGES_NAMED])}{more}" if changes else f"{len(features):,}"


def _figure(value: float | None) -> str:
    return "-" if value is None else number(value)


def _kept_run(run: Mapping[str, Any]) -> tuple[str, ...]:
    rows = counted(run["input_rows"], "row")
    score = f"{run['metric']} {number(run['metrics'][run['metric']])}" if run["metric"] else "no model"
    command = f"{run['command']} --as {run['fitted_as']}" if run["fitted_as"] else run["command"]
    return run["run"], command, rows, score, "current" if run["current"] else ""


def checked(check: Mapping[str, Any]) -> str:
    columns = check["columns"]
    sizes = [(role, f"{t['rows']:,} rows", counted(t["files"], "file")) for role, t in check["tables"].items()]
    listed = [
        (
            c["name"],
            c["type"],
            c["origin"],
            "model input" * c["model_input"],
            " ".join(c.get("description", "").split()),
        )
        for c in columns
    ]
    features = counted(sum(column["origin"] == "feature" for column in columns), "feature")
    return "\n".join(
        ["Tables", *table(sizes), "", "Columns", *table(listed), "", f"The job is sound, and makes {features}."]
    )


def scored(batch: "Scored", and_then: str = "") -> str:
    what = "features and predictions" if batch.has_predictions else "features (no model is published)"
    left_out = f"; `data.where` left out {batch.left_out:,}" if batch.left_out else ""
    return f"Wrote {counted(batch.rows, 'row')} with {what} to {shorten(batch.out)}{and_then}{left_out}"


def _scores(model: Mapping[str, Any]) -> Iterator[str]:
    others = dict(model["scores"])
    main = others.pop(model["metric"])
    rounds = f", at {counted(model['rounds'], 'round')}" if model["rounds"] else ""
    yield (
        f"Validation {model['metric']} {number(main['mean'])} ± {number(main['spread'])} "
        f"over {counted(len(main['splits']), 'fold')}{rounds}"
    )
    yield "  " + "   ".join(f"{name} {number(score['mean'])}" for name, score in others.items())
    if where := model["settings"].get("where"):
        yield printable(f"  on the rows where {' '.join(where.split())}")
    if model["threshold"] is not None:
        yield f"  threshold {number(model['threshold'])}"
    if tuned := {name: f"{value:.3g}" if isinstance(value, float) else value for name, value in model["tuned"].items()}:
        yield printable("  tuned: " + ", ".join(f"{name} {value}" for name, value in tuned.items()))
    yield ""
    yield model["verdict"]
    yield from table([_baseline(model["metric"], baseline) for baseline in model["baselines"]])
    if model["assumptions"]:
        yield printable(model["assumptions"])
    for verb in ("dropped", "flagged"):
        if model[verb]:
            yield printable(f"Screening {verb} {listing(model[verb], 5)}. The report says why.")
    if comparison := model["comparison"]:
        yield ""
        yield from _comparison(model["metric"], comparison)
    if model["warnings"]:
        yield ""
        yield from (f"Warning: {printable(warning)}" for warning in model["warnings"])


def _baseline(metric: str, baseline: Mapping[str, Any]) -> tuple[str, ...]:
    return baseline["name"], f"{metric} {number(baseline['score']['mean'])}", *_gain(baseline)


def _comparison(metric: str, comparison: Mapping[str, Any]) -> Iterator[str]:
    verdict, *notes = map(printable, compared_in_words(comparison))
    yield verdict
    if comparison["gain"] is not None:
        yield from table(
            [(comparison["against"], f"{metric} {number(comparison['score_against'])}", *_gain(comparison))]
        )
    yield from notes


def _gain(over: Mapping[str, Any]) -> tuple[str, str]:
    interval = "95% interval " + " to ".join(map(number, over["interval"])) if over["interval"] else ""
    return f"the model gains {number(over['gain'])}", interval


def _top_features(importances: Mapping[str, float]) -> Iterator[str]:
    if not (top := [(name, gain) for name, gain in importances.items() if gain][:TOP_FEATURES]):
        yield "The model uses no column, and predicts a constant."
        return
    yield "Top features, by share of importance"
    yield from table([(name, f"{gain:6.1%}", "█" * round(BAR_WIDTH * gain / top[0][1])) for name, gain in top])


def table(rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    rows = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def shorten(path: str) -> str:
    return path.removeprefix(os.getcwd().rstrip("/") + "/")


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.2g}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"
