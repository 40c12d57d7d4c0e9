"""A job's features, by reading its entries and looping over rows. It is told which rows exist, and recognises none.

Rows are dicts, and times are whole seconds. `tables` has the rows of `train`, of `test`, and of each other table or
side table under its path. An entry names one key and one column, and at most one window, `last` and half-life. A
condition compares a column with a constant. To add a form, add to `FAMILIES`.
"""

import ast
import math
import operator
import statistics
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from tests.oracles import by_loop

DAY = 24 * by_loop.HOUR
SECONDS = {"m": 60, "h": by_loop.HOUR, "d": DAY}
LOOKING_BACK = {"window", "last", "half_life", "previous", "last_known", "since"}
ENDINGS = {"half_life": "decay", "last": "last"}
COMPARISONS = {"=": operator.eq, "<>": operator.ne, ">": operator.gt, "<": operator.lt}


def seconds(length):
    if length in (None, "past"):
        return math.inf
    return int(length[:-1]) * SECONDS[length[-1]] if length else 0


@cache
def _parsed(condition):
    column, comparison, constant = condition.replace("is not null", "<> None").split()
    return column, COMPARISONS[comparison], ast.literal_eval(constant)


def meets(row, condition):
    if not condition:
        return True
    column, compare, constant = _parsed(condition)
    return row.get(column) is not None and compare(row[column], constant)


@dataclass
class View:
    """What one row may see of the source of one entry. Another row is seen after its `since`, up to its `until`."""

    job: dict
    entry: dict
    row: dict
    rows: list
    labels: list
    looks_back: bool
    is_of_own_rows: bool
    category: tuple = ()  # A column and a value.

    def of_key(self, key, rows=None):
        rows = [other for other in (self.rows if rows is None else rows) if other[key] == self.row[key]]
        rows = self.seen(rows, self.row["t"], seconds(self.entry.get("window"))) if self.looks_back else rows
        if "last" in self.entry:
            instants = sorted({other["t"] for other in rows})[-self.entry["last"] :]
            rows = [other for other in rows if other["t"] in instants]
        return [other for other in rows if not self.category or other[self.category[0]] == self.category[1]]

    def seen(self, rows, now, window):
        rows = [other for other in rows if meets(other, self.entry.get("where"))]
        return [other for other in rows if now - window <= other["since"] < now <= other["until"]]

    def weight(self, other):
        return 2 ** ((other["t"] - self.row["t"]) / seconds(self.entry.get("half_life")))


def count(view):
    key = view.entry["count"]
    rows = view.of_key(key)
    return {f"{key}_count": float(sum(map(view.weight, rows))) if "half_life" in view.entry else len(rows)}


def aggregate(view):
    column, key = view.entry["aggregate"], view.entry["by"]
    rows = [other for other in view.of_key(key) if other.get(column) is not None]
    values, times = [other[column] for other in rows], [other["t"] for other in rows]

    def statistic(name):
        if rows and "half_life" in view.entry:
            total = sum(view.weight(other) * other[column] for other in rows)
            return total / sum(map(view.weight, rows)) if name == "mean" else total
        if name == "first":
            return max((other[column] for other in rows if other["t"] == min(times)), default=None)
        if name == "slope":
            return DAY * statistics.linear_regression(times, values).slope if len(set(times)) > 1 else None
        return by_loop.statistic(name, values, view.row.get(column))

    return {f"{column}_{name}_by_{key}": statistic(name) for name in view.entry["stats"]}


def nunique(view):
    column, key = view.entry["nunique"], view.entry["by"]
    return {f"{column}_nunique_by_{key}": len(set(by_loop.known(view.of_key(key), column)))}


def previous(view):
    """Right only where a job takes lags of one column for each key."""
    column, key, lag = view.entry["previous"], view.entry["by"], view.entry.get("lag", 1)
    value = by_loop.picked(by_loop.back(view.of_key(key), lag), [column])[column]
    return {f"{column}_previous{f'_{lag}' * (lag > 1)}_by_{key}": value}


def last_known(view):
    column, key = view.entry["last_known"], view.entry["by"]
    latest = by_loop.back([other for other in view.of_key(key) if other[column] is not None], 1)
    has_own = view.is_of_own_rows and view.row[column] is not None and meets(view.row, view.entry.get("where"))
    return {f"{column}_last_known_by_{key}": (view.row if has_own else by_loop.picked(latest, [column]))[column]}


def since(view):
    key, of = view.entry["since"], view.entry["of"]
    times = [other["t"] for other in view.of_key(key)]
    times += [view.row["t"]] if of == "first" and view.is_of_own_rows and "where" not in view.entry else []
    return {f"{key}_since_{of}": view.row["t"] - (min if of == "first" else max)(times) if times else None}


def target(view):
    key, smoothing = view.entry["target"], view.entry.get("smoothing", 20)

    def sums(rows, weight=lambda _: 1):
        weights = [weight(other) * other.get(view.entry.get("weight"), 1) for other in rows]
        return sum(w * other["y"] for w, other in zip(weights, rows, strict=True)), sum(weights)

    if view.entry.keys() & {"window", "last", "half_life"}:
        labels, weight = sums(view.of_key(key, view.labels), view.weight)
        all_labels, all_weight = sums(view.seen(view.labels, view.row["t"] // by_loop.HOUR * by_loop.HOUR, math.inf))
        if stats := view.entry.get("stats"):
            return {f"{key}_target_{name}": float(labels if name == "sum" else weight) for name in stats}
    else:
        fold, own_fold = view.job.get("folds", {}).get("column"), view.row.get("own fold")
        labelled = [other for other in view.labels if own_fold is None or other[fold] != own_fold]
        labelled = [other for other in labelled if meets(other, view.entry.get("where"))]
        all_labels, all_weight = sums(labelled)
        labels, weight = sums([other for other in labelled if other[key] == view.row[key]])
    prior = all_labels / all_weight if all_weight else labels / weight if weight else None
    return {f"{key}_target": (labels + smoothing * prior) / (weight + smoothing) if weight else prior}


FAMILIES = {family.__name__: family for family in (count, aggregate, nunique, previous, last_known, since, target)}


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
    is_timed = "time" in data
    is_pooled = data.get("pooled", not is_timed)

    def values(entry, row, own_rows):
        table = job.get("tables", {}).get(entry.get("from"), {})
        reads_labels = any(each.get("where", "").startswith("y ") for each in (entry, table))
        looks_back = bool(entry.keys() & LOOKING_BACK) or (is_timed and (table or not is_pooled)) or reads_labels
        if "path" in table:
            rows, looks_back = _timed(tables[table["path"]], table), "time" in table
        elif reads_labels:
            rows = [train[event["place"]] | event for event in labels]
        elif is_timed or is_pooled:
            rows = own_rows
        else:
            rows = train if "is training" in row or "own fold" in row else [*train, row]
        rows = [other for other in rows if meets(other, table.get("where")) and meets(other, entry.get("where"))]
        view = View(job, entry, row, rows, [], looks_back, is_of_own_rows=not (table or reads_labels))
        view.labels = [train[event["place"]] | event for event in labels] if "target" in entry else []
        made = {}
        for view.category in [(entry["per"], v) for v in entry["values"]] if "per" in entry else [()]:
            for name, value in FAMILIES[next(iter(entry))](view).items():
                made[entry.get("name") or _name(entry, name, view.category)] = value
        return made

    labels = [event | {"place": place} for place, row in enumerate(train) for event in _labels(job, tables, row)]
    entries = [entry | _commonest(job, tables, entry) for entry in job["features"]]
    found = [{} for _ in asked]
    for place, entry in enumerate(entries):
        for row, made in zip(asked, found, strict=True):
            made |= values(entry, row, held + batch)
            row |= made
        read_later = {word for later in entries[place + 1 :] for value in later.values() for word in str(value).split()}
        if asked and read_later & values(entry, asked[0], held + batch).keys():
            for row in held:
                row |= values(entry, row, held + batch if regroup else held)
            for row in batch:
                row |= values(entry, row, held + batch)
    return found


def _name(entry, name, category):
    parts = [entry.get("from"), name, *(f"{word}_{entry[s]}" for s, word in ENDINGS.items() if s in entry)]
    parts += [entry.get("window"), category and f"{category[0]}_is_{'missing' if category[1] is None else category[1]}"]
    return "_".join(filter(None, parts))


def _commonest(job, tables, entry):
    """Right only where `most` leaves no value out, and the first build had them all."""
    if "per" not in entry:
        return {}
    table = job.get("tables", {}).get(entry.get("from"), {})
    rows = tables[table.get("path", "train")]
    conditions = [where for each in (entry, table) if not (where := each.get("where", "")).startswith("y ")]
    return {"values": {row[entry["per"]] for row in rows if all(meets(row, where) for where in conditions)}}


def _labels(job, tables, row):
    """Each label that a training row has had, with the times between which it is seen."""
    data = job["data"]
    if "time" not in data:
        return [{"y": row["y"]}] if row.get("y") is not None else []
    if source := data.get("labels"):
        table, final = job["tables"][source["from"]], row["t"] + seconds(source["final_after"])
        known = sorted(
            (max(r["t"], row["t"]), r["y"]) for r in _timed(tables[table["path"]], table) if r["id"] == row["id"]
        )
        if not known or known[0][0] > final:
            known.insert(0, (final, source["default"]))
        known = [now for before, now in pairwise([(0, None), *known]) if now[1] != before[1]]
    elif row.get("y") is None:
        return []
    elif "label_known" in data:
        known = [(max(row[data["label_known"]], row["t"]), row["y"])]
    else:
        known = [(row["t"] + seconds(data.get("label_delay", 0)), row["y"])]
    wait = seconds(data["label_every"])
    return [
        {"y": y, "since": at + wait, "until": end + wait} for (at, y), (end, _) in pairwise([*known, (math.inf, 0)])
    ]


def _own(job, tables, rows):
    """Copies of some of the job's own rows, with the columns of its side tables."""
    rows = _timed(rows, job["data"])
    for join in job["data"].get("join", []):
        side, key = tables[join["table"]], join["key"]
        by_key, nothing = {row[key]: row for row in side if row[key] is not None}, dict.fromkeys(side[0])
        rows = [by_key.get(row[key], nothing) | row for row in rows]
    return rows


def _timed(rows, table):
    if "time" not in table:
        return [row | {"t": None} for row in rows]
    time, delay = table["time"], seconds(table.get("delay", 0))
    return [row | {"t": row[time], "since": row[time] + delay, "until": math.inf} for row in rows]
