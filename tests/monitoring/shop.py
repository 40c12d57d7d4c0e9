"""A shop's payments, in a file for each day."""

import shutil

import numpy as np
import pandas as pd

ROWS = 300


def payments(day):
    """The first day is a Monday. Large payments are more often fraud."""
    random = np.random.default_rng(day)
    size = random.normal(size=ROWS)
    return pd.DataFrame(
        {
            "id": 1000 * day + np.arange(ROWS),
            "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(day * 86_400 + 280 * np.arange(ROWS), "s"),
            "weekday": day % 7,
            "card": random.integers(500, 900, ROWS),
            "channel": random.choice(["web", "app", "till"], ROWS),
            "amount": np.exp(3 + size).round(2),
            "note": random.choice(["a", "b"], ROWS),
            "y": (size + random.normal(size=ROWS) > 1).astype(int),
        }
    )


def write_day(project, day, rows=None):
    (project.folder / "days").mkdir(exist_ok=True)
    (payments(day) if rows is None else rows).to_parquet(project.folder / f"days/{day:02}.parquet", index=False)


def define_shop(project, days, data=None, test=None, **sections):
    for day in range(days):
        write_day(project, day)
    usual = {"features": [{"count": "card"}], "model": {"drop": ["note"], "max_rounds": 5}, "folds": {"count": 2}}
    return project.define(project.folder / "days", test, {"id": "id", "time": "t"} | (data or {}), **usual | sections)


def restored_afterwards(project, spare_folder):
    """Lends a project that was built once. Its files keep their paths, by which the state knows them."""
    shutil.copytree(project.folder, spare_folder / "copy")
    yield project
    shutil.rmtree(project.folder)
    shutil.move(spare_folder / "copy", project.folder)
