"""A timed job with a table of logins and a side table, whose days arrive one by one."""

import numpy as np
import pyarrow as pa

from tests.batches import done, read
from tests.harness import Project

DAY = 86_400
FEATURES = [
    {"count": "card", "window": ["1d", "past"]},
    {"aggregate": "large", "by": "shop", "stats": ["mean"], "window": "2d"},
    {"previous": "amount", "by": "card"},
    {"target": "shop"},
    {"count": "card", "from": "logins", "window": "1d"},
    {"code": "region"},
    {"formula": {"twice": "2 * card_count_1d"}},
]


def arrive(project, day, rows=80):
    random = np.random.default_rng(day)
    amount = random.gamma(2, 10, rows).round(1)
    payments = {
        "id": 1000 * day + np.arange(rows),
        "t": DAY * day + 3600 * random.integers(0, 24, rows),
        "card": random.integers(0, 8 + day, rows),
        "shop": random.choice(["a", "b", "c", f"new {day}"], rows),
        "device": random.choice(list("pqr"), rows),
        "amount": amount,
        "y": (amount + random.normal(0, 8, rows) > 22).astype(int),
    }
    logins = {
        "t": DAY * day + random.integers(0, DAY, 30),
        "card": random.integers(0, 9, 30),
        "ok": random.random(30) < 0.7,
    }
    project.write(f"logins/{day:02}.parquet", logins)
    project.write(f"days/{day:02}.parquet", payments)
    return pa.table(payments)


def define(project, features=FEATURES, data=None, **sections):
    own = {"id": "id", "time": "t", "join": {"table": "cards.parquet", "key": "card"}} | (data or {})
    usual = {"tables": {"logins": {"path": "logins", "time": "t"}}, "derive": {"large": "amount > 20"}}
    return project.define(project.folder / "days", data=own, features=features, **usual | sections)


def shop(folder, days=4, **job):
    project = Project(folder)
    project.write(
        "cards.parquet", {"card": np.arange(40), "region": [f"r{n % 13}" for n in range(40)], "age": range(40)}
    )
    for day in range(days):
        arrive(project, day)
    return define(project, **job)


def appended(project, name, *options):
    done(project.command("append", "--out", project.folder / name, *options))
    return read(project.folder / name).sort_by("id")


def scored(project, day, *options):
    batch = arrive(Project(project.folder / "later"), day).drop_columns("y")
    done(project.command("score", project.write("batch.parquet", batch), "--out", project.folder / "scores", *options))
    return read(project.folder / "scores")
