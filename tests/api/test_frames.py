"""Each kind of frame comes out as it went in."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import keyfold
from keyfold.api.frames import local, parts
from tests.harness import SEVERAL
from tests.tables import payments

JOB = {"target": "y", "id": "id", "features": [{"count": "shop"}, {"target": "card"}], "engine": SEVERAL}
KINDS = {
    "pandas": (pa.Table.to_pandas, lambda frame: pa.Table.from_pandas(frame, preserve_index=False)),
    "polars": (pl.from_arrow, pl.DataFrame.to_arrow),
    "lazy": (lambda table: pl.from_arrow(table).lazy(), lambda frame: frame.collect().to_arrow()),
    "arrow": (lambda table: table, lambda table: table),
}


def counts(frame, key, **settings):
    return keyfold.build_features(train=frame, features=[{"count": key}], **settings).train


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    from tests.harness import Project

    data = {"id": "id"}
    return Project(tmp_path_factory.mktemp("files")).define(*payments(), data, features=JOB["features"]).features()


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_kind_comes_out_in_the_same_order(kind, from_files, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 70)
    make, to_arrow = KINDS[kind]
    train, test = map(make, payments())
    result = keyfold.build_features(train=train, test=test, **JOB)
    for role, got in ("train", result.train), ("test", result.test), ("test", keyfold.score(result, test)):
        assert type(got) is type(train)
        assert to_arrow(got).to_pydict() == from_files.table(role).to_pydict()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 7, 1, 7], name="row"),
        pd.MultiIndex.from_arrays([list("bbaa"), [2, 2, 1, 0]], names=["one", None]),
        pd.date_range("2024-01-01", periods=4, tz="Asia/Tokyo")[::-1],
    ],
)
def test_a_pandas_index_is_kept(index):
    frame = pd.DataFrame({"k": list("abaa"), "x": [1, 2, None, 4]}, index)
    pd.testing.assert_frame_equal(counts(frame, "k"), frame.assign(k_count=[3, 1, 3, 3]), check_dtype=False)
    left = frame.iloc[[1, 3]].assign(k_count=1)
    pd.testing.assert_frame_equal(counts(frame, "k", where="x > 1"), left, check_dtype=False)


def test_an_index_level_may_be_the_id_or_a_key():
    train, test = (table.to_pandas().set_index(["id", "shop"]) for table in payments())
    result = keyfold.run(train=train, test=test, model={"max_rounds": 2}, **JOB)
    assert list(result.test) == [*test, "shop_count", "card_target"]
    assert result.predictions.index.equals(test.index)
    assert keyfold.score(result, test)["prediction"].equals(result.predictions["prediction"])


def test_an_index_level_is_read_only_if_the_job_names_it():
    frame = pd.DataFrame({"k": list("aAb"), "fold": 9, "y": [0, 1, 1]}).set_index(["k", "fold"])
    got = counts(frame, "upper", target="y", derive={"upper": "upper(k)"})
    assert (list(got), got["upper_count"].tolist()) == (["y", "upper", "upper_count", "fold"], [2, 2, 1])


def test_every_pandas_type_is_a_key_and_comes_back_as_it_was():
    pattern = [0, 1, 0, 0, 2]

    def column(values, dtype=None):
        return pd.Series([*values, None], dtype=dtype).iloc[pattern].reset_index(drop=True)

    times = ["2024-01-01 00:00:00.000000001", "2024-01-01 00:00:00.000000002"]
    frame = pd.DataFrame(
        {
            "ordered": column("ba", pd.CategoricalDtype(list("zba"), ordered=True)),
            "coded": column([5, 9], "category"),
            "nullable": column([2**62, 2**62 + 1], "Int64"),
            "flag": column([True, False], "boolean"),
            "text": column(["7", "007"], "string"),
            "arrow": column([1, 2], "int8[pyarrow]"),
            "zoned": column(times, "datetime64[ns, Europe/Oslo]"),
            "seconds": column(["2024-01-01", "2024-01-02"], "datetime64[s]"),
            "span": column(["1h", "2h"], "timedelta64[ns]"),
            "month": column(["2024-01", "2024-02"], "period[M]"),
            "band": pd.cut(column([1, 9], float), [0, 5, 10]),
            "decimal": column([Decimal("1.10"), Decimal("1.11")]),
            "half": column([1, 2], "float16"),
            "sparse": column([1, 2], float).astype("Sparse[float]"),
            "huge": column([10**20, 10**20 + 1], object),
            "mixed": pd.Series([1, "a", 1.0, 1, np.nan], dtype=object),
        }
    )
    got = counts(frame.assign(nested=[[1]] * 5, nothing=None), list(frame))
    pd.testing.assert_frame_equal(got[list(frame)], frame)
    assert {name: got[f"{name}_count"].tolist() for name in frame} == {name: [3, 1, 3, 3, 1] for name in frame}


def test_polars_types_come_back_as_they_were():
    frame = pl.DataFrame(
        {"enum": list("aba"), "category": list("xxy"), "time": [1, 2, 1]},
        {"enum": pl.Enum(["b", "a"]), "category": pl.Categorical, "time": pl.Datetime("ms", "Asia/Tokyo")},
    )
    got = counts(frame, frame.columns)
    assert got[:, :3].schema == frame.schema
    assert got[:, 3:].rows() == [(2, 2, 2), (1, 2, 1), (2, 1, 2)]
    with pytest.raises(keyfold.InputError, match='no type for "enum"'):
        counts(frame.with_columns(enum=pl.lit(1, pl.Int128)), "time")


CODES = pa.array([0, 1, 0, 2, 0, 1])
LAYOUTS = {
    "view": pa.array(["a", "b", None]).take(CODES).cast(pa.string_view()),
    "runs": pc.run_end_encode(CODES),
    "seconds": CODES.cast(pa.int32()).cast(pa.time32("s")),
    "uuid": pa.array([bytes([255 - n] * 16) for n in range(3)], pa.binary(16)).take(CODES).cast(pa.uuid()),
    "null in a dictionary": pa.DictionaryArray.from_arrays(CODES, ["a", None, "b"]),
    "twice in a dictionary": pa.DictionaryArray.from_arrays([0, 1, 3, 2, 0, 1], ["a", "b", "c", "a"]),
    "nanoseconds in a dictionary": CODES.cast(pa.timestamp("ns")).dictionary_encode(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_arrow_layout_is_read_alike_from_memory_and_from_a_disk(layout, tmp_path):
    table = pa.table({"k": LAYOUTS[layout], "id": range(6)})
    for output in None, tmp_path:
        built = keyfold.build_features(train=table[:4], id="id", features=[{"count": "k"}], output=output)
        assert built.train["k_count"].to_pylist() == [2, 1, 2, 1]
        new = keyfold.append(built, train=table[3:])
        assert (new["k"].type, new["k_count"].to_pylist()) == (table["k"].type, [3, 2])
    encoder = keyfold.KeyFeatures([{"count": "k"}], data={"id": "id"}).fit(table[:4])
    assert encoder.transform(table[3:]).tolist() == [[1], [3], [2]]


def test_a_type_that_cannot_be_stored_is_refused():
    with pytest.raises(keyfold.InputError, match="the train frame has a column that parquet cannot hold"):
        counts(pa.table({"k": [1], "span": pa.array([(1, 1, 1)], pa.month_day_nano_interval())}), "k")


def test_a_mixed_column_stays_text_and_never_merges_two_keys():
    built = keyfold.build_features(train=pd.DataFrame({"k": [7, "a", 7]}), features=[{"count": "k"}])
    assert keyfold.score(built, pd.DataFrame({"k": [7, 8]}, dtype=object))["k_count"].tolist() == [3, 1]
    with pytest.raises(keyfold.InputError, match="\"k\": the column holds both 7 and '7'"):
        counts(pd.DataFrame({"k": [7, "7"]}), "k")


def test_columns_keep_names_that_are_not_text():
    assert counts(pd.DataFrame([[5, 1], [5, 2]]), 0).to_dict("list") == {0: [5, 5], 1: [1, 2], "0_count": [2, 2]}
    got = counts(pd.DataFrame({("card", "id"): [5, 5], ("x", ""): [1, 2]}), "card_id")
    assert list(got) == [("card", "id"), ("x", ""), ("card_id_count", "")]


def test_a_long_id_beside_a_missing_value_stays_exact():
    frame = pd.DataFrame({"k": 1, "t": [1, 2], "v": [2**62 + 1, 0]})
    got = keyfold.build_features(train=frame, time="t", features=[{"previous": "v", "by": "k"}])
    assert got.train[got.features[0]].tolist() == [pd.NA, 2**62 + 1]


def test_a_later_change_to_the_frame_does_not_reach_the_result():
    frame = pd.DataFrame({"k": list("baa")})
    result = keyfold.build_features(train=frame, features=[{"count": "k"}])
    frame.loc[0, "k"] = "a"
    assert result.train.to_dict("list") == {"k": list("baa"), "k_count": [1, 2, 2]}


def test_changing_a_table_of_the_result_changes_nothing_else():
    frame = pd.DataFrame({"k": [5, 7, 7]})
    result = keyfold.build_features(train=frame, features=[{"count": "k"}])
    result.train.loc[0] = 0
    assert frame["k"].tolist() == [5, 7, 7]
    assert keyfold.show(result).train.to_dict("list") == {"k": [5, 7, 7], "k_count": [1, 2, 2]}


def test_a_later_change_to_an_appended_frame_does_not_reach_the_state():
    first = pd.DataFrame({"k": [1, 2], "y": [0, 1]})
    result = keyfold.build_features(train=first, target="y", features=[{"count": "k"}])
    later = pd.DataFrame({"k": [3, 3], "y": 1})
    keyfold.append(result, train=later)
    later.loc[0, "k"] = 1
    assert keyfold.build_features(result).train["k"].tolist() == [1, 2, 3, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_text_keys_are_coded_without_changing_a_value(kind, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 40)
    make, to_arrow = KINDS[kind]
    keys = ["a", None, "b", "a", "?"] * 30
    table = pa.table({"k": keys})
    assert pa.types.is_dictionary(parts._coded(table["k"], is_key=True).type)
    got = to_arrow(counts(make(table), "k", missing="?"))
    assert got.to_pydict() == {"k": keys, "k_count": [60, 60, 30, 60, 60] * 30}


@pytest.mark.spark
def test_a_result_in_memory_takes_spark_frames(spark):
    built = keyfold.build_features(train=pd.DataFrame({"k": [1, 1, 2]}), features=[{"count": "k"}])
    rows = spark.range(1, 4, numPartitions=1).toDF("k")
    assert [row["k_count"] for row in keyfold.score(built, rows).collect()] == [3, 2, 1]
    assert [row["k_count"] for row in keyfold.append(built, test=rows).collect()] == [3, 2, 1]
    assert keyfold.score(built, pd.DataFrame({"k": [3, 3]}))["k_count"].tolist() == [3, 3]


@pytest.mark.spark
def test_spark_frames_stay_on_spark_and_in_order(spark, project, from_files, monkeypatch):
    def on_spark(name, table):
        rows = spark.read.parquet(str(project.write(name, table.append_column("place", pa.array(range(len(table)))))))
        return rows.repartitionByRange(3, "place").sortWithinPartitions("place").drop("place")

    train, test = map(on_spark, ["train.parquet", "test.parquet"], payments())
    collect, collected = type(train).collect, []
    with monkeypatch.context() as patch:
        patch.setattr(type(train), "collect", lambda rows: collected.append(rows.columns) or collect(rows))
        patch.setattr(local, "read_table", None)
        result = keyfold.build_features(train=train, test=test, **JOB | {"engine": {"buckets": 2}})
        tables = {"train": result.train, "test": keyfold.score(result, test)}
        with pytest.raises(keyfold.InputError, match="holds training rows"):
            keyfold.score(result, train.limit(5))
    assert collected
    assert not any("card" in columns for columns in collected)
    for role, rows in tables.items():
        assert [row.asDict() for row in rows.collect()] == from_files.table(role).to_pylist()
    assert spark.range(1).count() == 1  # The session is the caller's, and still runs.


@pytest.mark.parametrize("kind", KINDS)
def test_a_frames_columns_never_stand_in_for_the_models(kind):
    make, to_arrow = KINDS[kind]
    x = np.linspace(-1, 1, 200)
    train = make(pa.table({"prediction": x, "label": x > 0}))
    result = keyfold.run(train=train, target="label", model={"metric": "f1", "max_rounds": 3})
    scored = to_arrow(keyfold.score(result, make(pa.table({"prediction": [9.0], "label": [False]})))).to_pydict()
    assert 0.5 < scored.pop("prediction")[0] < 1
    assert scored == {"input_prediction": [9], "input_label": [False], "label": [True]}
