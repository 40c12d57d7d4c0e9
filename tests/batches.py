"""Scoring and appending, as the tests do them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.oracles import Request, pooled, with_pandas

EVERY_FAMILY = Request({"card": ["card"], "both": ["card", "shop"]}, ["amount"], ["items", "shop"])


def day(number, rows=60):
    """A day's rows. Most share one card, some cards are new each day, and every column but the id has gaps."""
    random = np.random.default_rng(number)

    def gaps(values):
        return pa.array(values, mask=random.random(rows) < 0.1)

    card = np.where(random.random(rows) < 0.6, 0, random.integers(1, 10 + number, rows))
    amount = random.normal(size=rows)
    return pa.table(
        {
            "id": 10_000 * number + np.arange(rows),
            "card": gaps(card),
            "shop": gaps(random.choice(["a", "007", "7", f"new {number}"], rows)),
            "amount": gaps(amount.round(2)),
            "items": gaps(random.integers(0, 20 + number, rows)),
            "y": gaps((amount + random.normal(size=rows) / 3 > 0).astype(int)),
        }
    )


def define_daily(project, rows=300, data=None, **sections):
    """A job on the folder `days`, which holds day 0."""
    project.write("days/00.parquet", day(0, rows), 100)
    return project.define(
        project.folder / "days", data={"id": "id"} | (data or {}), **EVERY_FAMILY.sections() | sections
    )


def done(ended):
    assert ended.status == 0, ended.err
    return ended


def refused(ended, status=2):
    assert ended.status == status, ended
    return ended.err[ended.err.index("Error: ") :]


def read(folder):
    return pa.concat_tables(map(pq.read_table, sorted(folder.glob("*.parquet"))))


def score(project, source, *options):
    done(project.command("score", source, "--out", project.folder / "scores", *options))
    return read(project.folder / "scores")


def append(project, *options):
    return project.command("append", "--out", project.folder / "appended", *options)


def assert_as_one_build(scored, history, batch):
    """The batch has the values that pandas gives it as the test rows beside the tables in `history`."""
    train, batch = pa.concat_tables(history, promote_options="default"), batch.drop_columns("y")
    expected = with_pandas.features(pooled(train, batch, pa.array([0] * len(train))), EVERY_FAMILY)
    assert scored["id"].equals(batch["id"])
    for name, values in expected.items():
        found = np.array(scored[name].to_pylist(), float)
        np.testing.assert_allclose(found, values[len(train) :], rtol=3e-7, atol=1e-9, err_msg=name)
