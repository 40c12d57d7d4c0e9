"""A job's features, by reading its entries and looping over rows. It is told which rows exist, and recognises none.

Rows are dicts, and times are whole seconds. `tables` has the rows of `train`, of `test`, and of each other table or
side table under its path. An entry names one key, one column and at most one window. To add a form, add to `FAMILIES`.
"""

import math
from dataclasses import dataclass

from tests.oracles import by_loop

SECONDS = {"h": by_loop.HOUR, "d": 24 * by_loop.HOUR}


def seconds(length):
    if length in (None, "past"):
        return math.inf
    return int(length[:-1]) * SECONDS[length[-1]] if length else 0


@dataclass
class View:
    """What one row may see of the source of one entry."""

    job: dict
    entry: dict
    row: dict
    rows: list
    labelled: list
    looks_back: bool

    def of_key(self, key):
        if self.looks_back:
            return by_loop.seen(self.rows, self.row, [key], seconds(self.entry.get("window")))
        return [other for other in self.rows if other[key] == self.row[key]]


def count(view):
    key = view.entry["count"]
    return {f"{key}_count": len(view.of_key(key))}


def aggregate(view):
    column, key = view.entry["aggregate"], view.entry["by"]
    values = by_loop.known(view.of_key(key), column)
    return {f"{column}_{s}_by_{key}": by_loop.statistic(s, values, view.row.get(column)) for s in view.entry["stats"]}


def nunique(view):
    column, key = view.entry["nunique"], view.entry["by"]
    return {f"{column}_nunique_by_{key}": len(set(by_loop.known(view.of_key(key), column)))}


def previous(view):
    """Right only where a job takes lags of one column for each key."""
    column, key = view.entry["previous"], view.entry["by"]
    latest = by_loop.back(by_loop.seen(view.rows, view.row, [key], math.inf), 1)
    return {f"{column}_previous_by_{key}": by_loop.picked(latest, [column])[column]}


def since(view):
    key = view.entry["since"]
    times = [other["t"] for other in by_loop.seen(view.rows, view.row, [key], math.inf)]
    return {f"{key}_since_previous": view.row["t"] - max(times) if times else None}


def target(view):
    key, smoothing = view.entry["target"], view.entry.get("smoothing", 20)
    if "window" in view.entry:
        wait = seconds(view.job["data"]["label_every"]) + seconds(view.job["data"].get("label_delay", 0))
        arrivals = [other | {"known": other["t"] + wait} for other in view.labelled]
        return {f"{key}_target": by_loop.target(arrivals, view.row, [key], seconds(view.entry["window"]), smoothing)}

    def sums(rows):
        weights = [other[view.entry["weight"]] if "weight" in view.entry else 1 for other in rows]
        return sum(w * other["y"] for w, other in zip(weights, rows, strict=True)), sum(weights)

    fold, own_fold = view.job.get("folds", {}).get("column"), view.row.get("own fold")
    labelled = [other for other in view.labelled if own_fold is None or other[fold] != own_fold]
    all_labels, all_weight = sums(labelled)
    labels, weight = sums([other for other in labelled if other[key] == view.row[key]])
    prior = all_labels / all_weight
    return {f"{key}_target": (labels + smoothing * prior) / (weight + smoothing) if weight else prior}


FAMILIES = {family.__name__: family for family in (count, aggregate, nunique, previous, since, target)}


def features(job, tables, asked, batch=None, regroup=False):
    """The features of the rows `asked`, as part of a batch that adds the rows `batch`: by default, themselves.

    Where a feature is a key, the rows of `tables` keep the value that they had without the batch, unless `regroup`.
    """
    return _features(job, tables, _own(job, tables, asked), asked if batch is None else batch, regroup)


def out_of_fold(job, tables, asked):
    """The features of some training rows, as a full build gives them. `folds.column` names their folds."""
    rows = [row | {"own fold": row[job["folds"]["column"]]} for row in _own(job, tables, asked)]
    return _features(job, tables, rows, [], regroup=False)


def _features(job, tables, asked, batch, regroup):
    data = job["data"]
    train = [row | {"is training": True} for row in _own(job, tables, tables["train"])]
    held, batch = train + _own(job, tables, tables.get("test", [])), _own(job, tables, batch)
    labelled = [row for row in train if row.get("y") is not None]
    is_timed = "time" in data
    is_pooled = data.get("pooled", not is_timed)

    def values(entry, row, own_rows):
        looks_back = "window" in entry or (is_timed and not is_pooled)
        if table := job.get("tables", {}).get(entry.get("from")):
            rows, looks_back = _timed(tables[table["path"]], table), "time" in table
        elif is_timed or is_pooled:
            rows = own_rows
        else:
            rows = train if "is training" in row or "own fold" in row else [*train, row]
        made = FAMILIES[next(iter(entry))](View(job, entry, row, rows, labelled, looks_back))
        return {"_".join(filter(None, [entry.get("from"), name, entry.get("window")])): made[name] for name in made}

    found = [{} for _ in asked]
    for place, entry in enumerate(job["features"]):
        for row, made in zip(asked, found, strict=True):
            made |= values(entry, row, held + batch)
            row |= made
        read_later = {value for later in job["features"][place + 1 :] for value in map(str, later.values())}
        if asked and read_later & values(entry, asked[0], held + batch).keys():
            for row in held:
                row |= values(entry, row, held + batch if regroup else held)
            for row in batch:
                row |= values(entry, row, held + batch)
    return found


def _own(job, tables, rows):
    """Copies of some of the job's own rows, with the columns of its side tables."""
    rows = _timed(rows, job["data"])
    for join in job["data"].get("join", []):
        side, key = tables[join["table"]], join["key"]
        by_key, nothing = {row[key]: row for row in side if row[key] is not None}, dict.fromkeys(side[0])
        rows = [by_key.get(row[key], nothing) | row for row in rows]
    return rows


def _timed(rows, table):
    return [row | {"t": row[table["time"]] if "time" in table else None} for row in rows]
