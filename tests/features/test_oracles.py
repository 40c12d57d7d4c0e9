"""Every value against pandas, scikit-learn and Spark SQL."""

from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.harness import SEVERAL, Project, spark_runner, thread_runner
from tests.oracles import Request, assert_agrees, pooled, with_pandas, with_sklearn, with_spark_sql
from tests.tables import payments

KEYS = {"card": ["card"], "shop": ["shop"], "pair": ["card", "shop"]}
FOLDS = {"random": {"count": 4, "seed": 3}, "column": {"kind": "column", "column": "part"}}


def build(project, request, suffix, folds, amounts):
    train, test = payments(amounts=amounts)
    files = project.write(f"train.{suffix}", train, 130), project.write(f"test.{suffix}", test)
    project.define(*files, {"id": "id"}, folds=FOLDS[folds], engine=SEVERAL, **request.sections())
    published = project.features()
    assert len(published.files("train")) > 1
    return published, pooled(train, test, train["part"] if folds == "column" else published.table("train")["fold"])


@pytest.mark.parametrize(
    ("suffix", "folds", "amounts", "smoothing"),
    [
        ("parquet", "random", False, 20),
        ("parquet", "column", True, 0),
        ("csv", "column", False, 0.5),
        ("csv", "random", True, 3),
    ],
)
def test_values_agree_with_pandas_and_sklearn(tmp_path, runner, suffix, folds, amounts, smoothing):
    request = Request(KEYS, ["amount", "items"], ["shop", "amount", "card"], smoothing)
    published, rows = build(Project(tmp_path, runner), request, suffix, folds, amounts)
    expected = with_pandas.features(rows, request)
    assert sorted(published.overview["features"]) == sorted(expected)
    assert_agrees(published, expected)
    assert_agrees(published, with_sklearn.features(rows, request))


@pytest.mark.spark
@pytest.mark.parametrize(("suffix", "folds", "amounts"), [("parquet", "random", False), ("csv", "column", True)])
def test_values_agree_with_spark_sql(tmp_path, spark, suffix, folds, amounts):
    request = Request(KEYS, ["amount", "items"], ["shop", "amount"])
    published, rows = build(Project(tmp_path / "threads"), request, suffix, folds, amounts)
    on_spark, _ = build(Project(tmp_path / "spark", spark_runner(spark)), request, suffix, folds, amounts)
    expected = with_spark_sql.features(rows, request, spark, tmp_path)
    assert_agrees(published, expected)
    assert_agrees(on_spark, expected)


NAN = float("nan")
KEY_VALUES = [
    (pa.int8(), [-128, -1, 0, 1, 127]),
    (pa.int64(), [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
    (pa.uint64(), [0, 1, 2**63, 2**64 - 2, 2**64 - 1]),
    (pa.float32(), [NAN, -0.0, 0.0, 0.5, -1.0]),
    (pa.float64(), [NAN, -NAN, -0.0, 0.0, 1.0, 1 + 2**-52, 5e-324, float("inf")]),
    (pa.string(), ["", " ", "a", "A", "a ", "a\0", "007", "7", "NA", "é", "e\u0301", "x" * 40, "x" * 40 + "y"]),
    (pa.dictionary(pa.int8(), pa.string()), ["", "a", "b"]),
    (pa.bool_(), [False, True]),
    (pa.date32(), [date(1, 1, 1), date(1969, 12, 31), date(1970, 1, 1), date(2024, 2, 29)]),
    (pa.decimal128(30, 2), [Decimal(text) for text in ("0", "-0.01", "0.01", f"{2**64}.00", f"{2**64}.01")]),
]


@st.composite
def cases(draw):
    rows, test_rows = draw(st.integers(2, 24)), draw(st.integers(1, 8))

    def column(values, count=rows + test_rows):
        return draw(st.lists(values, min_size=count, max_size=count))

    def key():
        type_, values = draw(st.sampled_from(KEY_VALUES))
        return pa.array(column(st.sampled_from([*values, None])), type_)

    quarters = st.integers(-4000, 4000).map(lambda number: number / 4)
    table = pa.table({"a": key(), "b": key(), "x": pa.array(column(quarters | st.sampled_from([None, NAN])), "f8")})
    labels = draw(st.sampled_from([st.sampled_from([0.0, 1.0]), quarters])) | st.sampled_from([None, NAN])
    # The first two rows make sure of two folds and two classes.
    train = table[:rows].append_column("y", pa.array([0.0, 1.0, *column(labels, rows - 2)]))
    train = train.append_column("part", pa.array([0, 1, *column(st.integers(0, 3), rows - 2)]))
    engine = {"split_rows": draw(st.integers(5, 30)), "buckets": draw(st.integers(1, 5))}
    return train, table[rows:], draw(st.sampled_from([0, 1, 20])), engine


def check(project, case):
    train, test, smoothing, engine = case
    request = Request({"a": ["a"], "ab": ["a", "b"]}, ["x"], ["b", "x"], smoothing)
    published = project.define(train, test, folds=FOLDS["column"], engine=engine, **request.sections()).features()
    assert_agrees(published, with_pandas.features(pooled(train, test, train["part"]), request))


@settings(max_examples=60)
@given(case=cases())
def test_any_small_table_agrees_with_pandas(tmp_path_factory, case):
    check(Project(tmp_path_factory.mktemp("case"), thread_runner()), case)


@pytest.mark.spark
@settings(max_examples=4, phases=[Phase.generate])  # Shrinking would take a Spark job for each step.
@given(case=cases())
@pytest.mark.slow
def test_any_small_table_agrees_with_pandas_on_spark(tmp_path_factory, spark, case):
    check(Project(tmp_path_factory.mktemp("case"), spark_runner(spark)), case)


def test_splits_that_send_rows_and_splits_that_send_summaries_agree(tmp_path, runner):
    """A split whose keys are mostly distinct sends its rows as they are."""
    train, test = payments(600, 200)
    cards = np.where(np.arange(600) // 100 % 2, np.arange(600) % 95, np.arange(600) % 7)
    train = train.set_column(1, "card", pa.array(cards, mask=cards == 3))
    request = Request({"card": ["card"], "both": ["shop", "card"]}, ["amount"], ["items", "shop"])
    project = Project(tmp_path, runner).define(train, test, engine=SEVERAL, **request.sections())
    published = project.features()
    assert_agrees(published, with_pandas.features(pooled(train, test, published.table("train")["fold"]), request))
