"""The published tables are as the contract says."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.harness import SEVERAL, Project, Watched
from tests.tables import payments, six_rows


def test_tables_hold_every_input_row_in_order_then_derived_columns_features_and_fold(tmp_path, runner):
    train, test = payments(1200)
    features = [{"frequency": "card"}, {"count": "card"}, {"aggregate": "items", "by": "shop"}]
    features += [{"nunique": "shop", "by": "card"}, {"target": "card"}]
    project = Project(tmp_path, runner)
    file = project.write("train.parquet", train, 100)
    published = project.define(file, test, derive={"twice": "2 * items"}, features=features, engine=SEVERAL).features()
    made = ["twice", "card_freq", "card_count", "items_mean_by_shop", "shop_nunique_by_card", "card_target"]
    assert len(published.files("train")) > 10  # So that part 10 has to sort after part 9.
    for role, source, last in ("train", train, ["fold"]), ("test", test, []):
        table = published.table(role)
        assert table.column_names == source.column_names + made + last
        assert table.select(source.column_names).equals(source)
        for name in ("card_freq", "items_mean_by_shop", "card_target"):
            assert table[name].type == pa.float32()
        for name in ("card_count", "shop_nunique_by_card"):
            assert pa.types.is_integer(table[name].type)
        assert sorted(published.path(role).iterdir()) == published.files(role)
        assert pd.read_parquet(published.path(role))["id"].tolist() == source["id"].to_pylist()


def many_types():
    return pa.table(
        {
            "day": [date(2024, 2, 29), None],
            "moment": [datetime(2024, 2, 29, 1, 2, 3, 4, UTC), None],
            "price": [Decimal("1.10"), None],
            "flag": [True, None],
            "raw": [b"\xff", None],
            "tags": [["a"], None],
            "nested": [{"a": 1}, None],
            "y": [0, 1],
        }
    )


def test_input_columns_keep_their_types(project):
    table = many_types()
    assert project.define(table).features().table("train").drop_columns("fold").equals(table)


@pytest.mark.spark
def test_spark_opens_the_published_folder(project, spark):
    table = many_types().append_column("nanos", pa.array([1000, None], pa.timestamp("ns")))
    published = project.define(table, features=[{"count": "day"}]).features()
    rows = spark.read.parquet(str(published.path("train"))).collect()
    assert [(row.price, row.day_count) for row in rows] == [(Decimal("1.10"), 1), (None, 1)]


def test_random_folds_are_even_and_follow_the_id_and_the_seed(project):
    def folds(ids, seed):
        published = project.define({"id": ids, "y": ids % 2}, data={"id": "id"}, folds={"seed": seed}).features()
        return np.array(published.values("fold"))

    ids = np.arange(5000) * 5
    assert np.bincount(folds(ids, 0)) == pytest.approx([1000] * 5, abs=100)
    assert (folds(ids[::-1], 0)[::-1] == folds(ids, 0)).all()
    assert (folds(ids, 1) == folds(ids, 0)).mean() == pytest.approx(0.2, abs=0.03)


def test_a_new_run_changes_only_the_pointer(project):
    first = project.define(six_rows(), features=[{"count": "k"}]).features()
    before = project.stored()
    second = project.define(features=[{"frequency": "k"}]).features()
    after = project.stored()
    assert [file.name for file in before if before[file] != after[file]] == ["current.json"]
    assert first.path("train") != second.path("train")


def test_only_open_formats_are_stored(project):
    published = project.define(*payments(), features=[{"target": "card"}]).run()
    assert {file.suffix for file in project.stored()} == {".parquet", ".json", ".txt", ".html"}
    assert list((published.path("train").parent / "state").rglob("*.parquet"))
    manifest = json.loads((published.path("train").parent / "manifest.json").read_text())
    assert [entry["rows"] for entry in manifest["features"]["inputs"].values()] == [500, 200]


def test_an_output_has_one_writer_at_a_time(project):
    second = []
    project.runner = Watched(lambda shuffle: second.append(project.command("features")))
    assert project.define(six_rows()).features().values("id") == [1, 2, 3, 4, 5, 6]
    assert second[0].status == 1
    assert "another" in second[0].err
