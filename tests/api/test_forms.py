"""The same awkward rows get the same values, or the same refusal, in whatever form they come."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keyfold

TRAIN = {
    "k": [1, 1, 2],
    "shop": ["a", "", None],
    "x": [1.0, 3.0, 8.0],
    "at": [datetime(2024, 5, day) for day in (1, 2, 3)],
}
FEATURES = [{"count": ["k", "shop"], "window": "3d"}, {"aggregate": "x", "by": "k", "stats": "sum", "window": "3d"}]
MADE = ["k_count_3d", "shop_count_3d", "x_sum_by_k_3d"]
ROW = {"k": 1, "shop": "a", "x": 0.5, "at": datetime(2024, 5, 3, 12)}


@pytest.fixture(scope="module")
def built():
    return keyfold.build_features(train=TRAIN, time="at", features=FEATURES)


def forms(rows, folder):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    pq.write_table(table := pa.table(columns), folder / "rows.parquet")
    frames = {"pandas": pd.DataFrame(rows), "polars": pl.from_arrow(table), "arrow": table}
    return {"file": folder / "rows.parquet", "dicts": rows, "dict": rows[0], "columns": columns} | frames


def made(scored):
    if isinstance(scored, dict | list):
        scored = pd.DataFrame([scored] if isinstance(scored, dict) and np.isscalar(scored[MADE[0]]) else scored)
    return [None if (value := pa.table(scored)[name][0].as_py()) != value else value for name in MADE]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (ROW, [2, 1, 4]),
        (ROW | {"at": "2024-05-03T12:00:00"}, [2, 1, 4]),
        (ROW | {"at": "2024-05-04 12:00:00Z"}, [1, 0, 3]),
        (ROW | {"at": "2024-05-02"}, [1, 1, 1]),
        (ROW | {"at": datetime(2024, 5, 3, 12, tzinfo=UTC)}, [2, 1, 4]),
        (ROW | {"k": 1.0, "x": 2}, [2, 1, 4]),
        (ROW | {"shop": None, "x": None}, [2, 1, 4]),
        (ROW | {"shop": np.nan, "x": np.nan}, [2, 1, 4]),
        (ROW | {"shop": "", "x": ""}, [2, 1, 4]),
        (ROW | {"k": "", "shop": "b"}, [0, 0, None]),
        ({name.upper(): value for name, value in ROW.items()}, [2, 1, 4]),
    ],
)
def test_every_form_gives_the_same_values(built, tmp_path, row, expected):
    got = {name: made(keyfold.score(built, rows)) for name, rows in forms([row], tmp_path).items()}
    assert got == dict.fromkeys(got, expected)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([ROW | {"k": "one"}], "cannot be reconciled"),
        ([ROW | {"shop": 7}], "cannot be reconciled"),
        ([ROW | {"at": "soon"}], "cannot be reconciled"),
        ([ROW | {"at": "2024-05-03T12:00:00+02:00"}], "have no zone in the published run"),
        ([ROW | {"at": ""}], "is missing"),
        ([{"k": 1, "x": 0.5, "at": ROW["at"]}], 'lacks "shop"'),
        ([ROW | {"at": "2024-05-03T12:00:00Z"}, ROW | {"at": "2024-05-03T13:00:00"}], "some times have a zone"),
    ],
)
def test_every_form_gets_the_same_refusal(built, tmp_path, rows, cause):
    for name, batch in forms(rows, tmp_path).items():
        if name != "dict" or len(rows) == 1:
            with pytest.raises(keyfold.InputError, match=cause):
                keyfold.score(built, batch)


def test_every_form_of_no_rows_is_an_empty_batch(built, tmp_path):
    pq.write_table(table := pa.table(TRAIN)[:0], tmp_path / "none.parquet")
    for rows in tmp_path / "none.parquet", table, [], pd.DataFrame(), pl.DataFrame(), {name: [] for name in ROW}:
        with pytest.raises(keyfold.InputError, match="is empty"):
            keyfold.score(built, rows)


def test_blanks_among_numbers_are_missing(built):
    rows = [ROW, ROW | {"k": ""}]
    assert [row["k_count_3d"] for row in keyfold.score(built, rows)] == [2, 0]
    assert keyfold.score(built, pd.DataFrame(rows))["k_count_3d"].tolist() == [2, 0]


def test_dicts_come_back_as_they_went_in_wherever_a_frame_may_stand():
    cities = [{"k": 1, "city": "Oslo"}, {"k": 2, "city": "Lima"}]
    features = [{"count": "k", "from": "visits"}]
    job = {"data": {"train": [{"k": 1}, {"k": 2}], "join": {"table": cities, "key": "k"}}, "features": features}
    result = keyfold.build_features(job, tables={"visits": {"k": [1, 1, 2]}})
    assert result.train == [cities[0] | {"visits_k_count": 2}, cities[1] | {"visits_k_count": 1}]
    assert keyfold.append(result, tables={"visits": {"k": 2}}) is None
    assert keyfold.score(result, {"k": np.array([2])}) == {"k": [2], "city": ["Lima"], "visits_k_count": [2]}
    with pytest.raises(keyfold.InputError, match="differ in length"):
        keyfold.score(result, {"k": [1, 2], "x": [1]})
