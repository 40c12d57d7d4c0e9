import pandas as pd


def numbered(values):
    """Equal values get one number. Python's equality is the design's: 1 is 1.0, and 0.0 is -0.0."""
    seen = {}
    return [seen.setdefault(value, len(seen)) for value in values]


def plain(column):
    return [None if value != value else value for value in column.to_pylist()]


def groups(rows, columns):
    return pd.Series(numbered(zip(*(plain(rows[name]) for name in columns), strict=True)))


def features(rows, request):
    found = {}
    labels, folds = pd.Series(plain(rows["y"]), dtype=float), pd.Series(numbered(plain(rows["fold"])))
    for name, columns in request.keys.items():
        key = groups(rows, columns)
        found[f"{name}_count"] = key.groupby(key).transform("size")
        found[f"{name}_freq"] = found[f"{name}_count"] / len(rows)
        for column in request.numbers:
            values = pd.Series(plain(rows[column]), dtype=float).groupby(key)
            found[f"{column}_sum_by_{name}"] = values.transform("sum", min_count=1)
            for stat in ("mean", "std", "min", "max"):
                found[f"{column}_{stat}_by_{name}"] = values.transform(stat)
        for column in request.distinct:
            values = groups(rows, [column]).mask([value is None for value in plain(rows[column])])
            found[f"{column}_nunique_by_{name}"] = values.groupby(key).transform("nunique")
        found[f"{name}_target"] = target(key, labels, folds, request.smoothing)
    return found


def target(key, labels, folds, smoothing):
    """(S + m p) / (n + m), from the other folds. The test rows are a fold with no labels."""
    encoded = pd.Series(float("nan"), key.index)
    for fold in folds.unique():
        seen = labels.where(folds != fold)
        by_key, prior = seen.groupby(key), seen.mean()
        total, count = by_key.transform("sum"), by_key.transform("count")
        encoded = encoded.mask(folds == fold, ((total + smoothing * prior) / (count + smoothing)).fillna(prior))
    return encoded
