"""Features by key in pandas."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy

from benchmarks.peers import asks
from benchmarks.peers.asks import SMOOTHING


def read(job_file: str) -> pd.DataFrame:
    """The training rows, then the test rows."""
    files = [file for own in asks.read(job_file).files.values() for file in own]
    return pd.concat(map(pd.read_parquet, files), ignore_index=True)


def write(rows: pd.DataFrame, made: dict[str, pd.Series] | pd.DataFrame, out: str) -> None:
    made = pd.DataFrame(made)
    made = made.astype(dict.fromkeys(made.select_dtypes("float64"), "float32"))
    pd.concat([rows, made], axis=1).to_parquet(f"{out}/rows.parquet")


def features(job_file: str, out: str) -> None:
    rows, made = read(job_file), {}
    for key, own in asks.read(job_file).by_key.items():
        groups = rows.groupby(list(key), dropna=False, sort=False)
        for ask in own:
            form = _FORMS.get(ask.statistic)
            made[ask.name] = form(groups[ask.column], rows) if form else groups[ask.column].transform(ask.statistic)
    write(rows, made, out)


def _target(labels: SeriesGroupBy, rows: pd.DataFrame) -> pd.Series:
    fold = rows["fold"].fillna(-1)
    by_fold, by_cell = rows["y"].groupby(fold), rows["y"].groupby([labels.ngroup(), fold], sort=False)
    prior = (rows["y"].sum() - by_fold.transform("sum")) / (rows["y"].count() - by_fold.transform("count"))
    total, count = (labels.transform(how) - by_cell.transform(how) for how in ("sum", "count"))
    return (total + SMOOTHING * prior) / (count + SMOOTHING)


def _value_counts(values: SeriesGroupBy) -> pd.Series:
    """By group number and value, in their order."""
    return values.obj.groupby([values.ngroup(), values.obj]).size()


def _mode(values: SeriesGroupBy, rows: pd.DataFrame) -> pd.Series:
    commonest = (
        _value_counts(values).sort_values(ascending=False, kind="stable").index.to_frame(name=["group", "value"])
    )
    return values.ngroup().map(commonest.drop_duplicates("group").set_index("group")["value"])


def _entropy(values: SeriesGroupBy, rows: pd.DataFrame) -> pd.Series:
    shares = (counts := _value_counts(values)) / counts.groupby(level=0).transform("sum")
    return values.ngroup().map((-shares * np.log(shares)).groupby(level=0).sum())


_FORMS: dict[str, Callable[[SeriesGroupBy, pd.DataFrame], pd.Series]] = {
    "count": lambda values, rows: values.transform("size"),
    "freq": lambda values, rows: values.transform("size") / len(rows),
    "unique": lambda values, rows: values.transform("size") == 1,
    "q90": lambda values, rows: values.transform("quantile", 0.9),
    "difference": lambda values, rows: values.obj - values.transform("mean"),
    "ratio": lambda values, rows: values.obj / values.transform("mean"),
    "zscore": lambda values, rows: (values.obj - values.transform("mean")) / values.transform("std"),
    "mode": _mode,
    "entropy": _entropy,
    "target": _target,
}


def codes(job_file: str, out: str) -> None:
    rows = read(job_file)
    made = {f"{key}_code": rows.groupby(key, dropna=False).ngroup() for key in ("customer", "product", "seller")}
    commonest = rows["seller"].value_counts().index[:20]
    sellers = rows["seller"].astype("category").cat.set_categories(commonest)
    write(rows, pd.DataFrame(made).join(pd.get_dummies(sellers, prefix="seller_is", dtype="int8")), out)


def lags(job_file: str, out: str) -> None:
    rows, made = read(job_file).sort_values("time", ignore_index=True), {}
    for key in "customer", "product":
        groups = rows.groupby(key, sort=False)
        made[f"price_previous_by_{key}"] = groups["price"].shift()
        made[f"weight_last_known_by_{key}"] = groups["weight"].ffill()
        made[f"{key}_since_previous"] = groups["time"].diff()
        made[f"{key}_since_first"] = rows["time"] - groups["time"].transform("first")
    write(rows, made, out)
