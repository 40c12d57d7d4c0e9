"""Values worked out by hand, most of them for faults that users of similar tools have met."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tests.oracles import STATS

APART = {"split_rows": 2, "buckets": 3}


def build(project, train, test=None, **sections):
    if isinstance(train, dict):
        train = {"y": np.arange(len(next(iter(train.values())))) % 2} | train
    return project.define(train, test, engine=APART, **sections).features()


def test_the_missing_key_is_a_group_with_its_own_labels(project):
    train = {"k": [None, None, None, "a", "a"], "y": [1, 0, 0, 1, 1], "part": [0, 1, 2, 0, 1]}
    features = [{"target": "k", "smoothing": 0}, {"count": "k"}]
    sections = {"features": features, "folds": {"kind": "column", "column": "part"}}
    assert build(project, train, **sections).values("k_count") == [3, 3, 3, 2, 2]
    published = build(project, train, {"k": [None, "a"]}, **sections)
    assert published.values("k_target", "test") == pytest.approx([1 / 3, 1])


@pytest.mark.parametrize(
    ("a", "b", "counts"),
    [
        (["a", None, None, None], [None, "a", None, None], [1, 1, 2, 2]),
        (["a_b", "a", "a_b", "a_"], ["c", "b_c", "c", "bc"], [2, 1, 2, 1]),
        (["", None, "", None], [0, 0, None, None], [1, 1, 1, 1]),
        ([0.0, -0.0, float("nan"), None], [1, 1, 1, 1], [2, 2, 2, 2]),
    ],
)
def test_composite_keys_are_equal_only_part_by_part(project, a, b, counts):
    published = build(project, {"a": a, "b": b}, keys={"ab": ["a", "b"]}, features=[{"count": "ab"}])
    assert published.values("ab_count") == counts


def test_an_unseen_key_gets_the_prior_and_not_a_neighbour(project):
    train = {"k": [1, 2, 3, 5, 6], "y": [0, 0, 1, 1, 0]}
    published = build(project, train, {"k": [3, 4, 5]}, features=[{"target": "k", "smoothing": 0}, {"count": "k"}])
    assert published.values("k_target", "test") == pytest.approx([1, 0.4, 1])
    assert published.values("k_count", "test") == [2, 1, 2]


@pytest.mark.parametrize(
    "test",
    [
        {"k": [1.0, 3.0, float("nan")]},
        {"k": pa.array([1, 3, None]).dictionary_encode()},
        {"k": pa.array([1, 3, None], pa.uint8())},
        {"k": [Decimal("1.0"), Decimal("3.0"), None]},
        "k,other\n1.0,a\n3,a\n,a\n",
    ],
    ids=["float", "dictionary", "narrow", "decimal", "csv"],
)
def test_a_key_of_another_type_in_test_makes_the_same_groups(project, test):
    published = build(project, {"k": [1, 1, 2, None]}, test, features=[{"count": "k"}])
    assert published.values("k_count") == [3, 3, 1, 2]
    assert published.values("k_count", "test") == [3, 1, 2]


@pytest.mark.parametrize(("one", "other"), [("12345678901234567891", "12345678901234567892"), ("007", "7")])
def test_ids_in_a_csv_stay_apart(project, one, other):
    published = build(project, f"k,y\n{one},0\n{other},1\n{one},1\n", features=[{"count": "k"}])
    assert published.values("k_count") == [2, 1, 2]
    assert list(map(str, published.values("k"))) == [one, other, one]


def test_na_is_text_unless_the_job_lists_it(project):
    train, features = "k,c,y\na,NA,0\na,?,1\na,DE,0\n", [{"nunique": "c", "by": "k"}]
    assert build(project, train, features=features).values("c_nunique_by_k") == [3] * 3
    assert build(project, train, features=features, data={"missing": ["?"]}).values("c") == ["NA", None, "DE"]


@pytest.mark.parametrize("value", [-0.00179999999, 0.1, 1e9 + 0.1])
def test_std_of_a_constant_group_is_exactly_zero(project, value):
    features = [{"aggregate": "x", "by": "k", "stats": "std"}]
    assert build(project, {"k": [1] * 5, "x": [value] * 5}, features=features).values("x_std_by_k") == [0] * 5


def test_std_is_as_accurate_near_a_billion_as_near_zero(project):
    x = np.random.default_rng(0).integers(0, 64, 40) / 64
    train = {"k": [0, 1] * 40, "x": np.column_stack([x, x + 1e9]).ravel()}
    published = build(project, train, features=[{"aggregate": "x", "by": "k", "stats": "std"}])
    assert published.values("x_std_by_k") == pytest.approx([x.std(ddof=1)] * 80, rel=1e-6)


def test_aggregates_of_no_value_and_of_one(project):
    features = [{"aggregate": "x", "by": "k", "stats": STATS}, {"nunique": "x", "by": "k"}]
    published = build(project, {"k": list("aabb"), "x": [None, float("nan"), 2, None]}, features=features)
    assert [published.values(f"x_{stat}_by_k")[0] for stat in STATS] == [None] * 5
    assert [published.values(f"x_{stat}_by_k")[3] for stat in STATS] == [2, 2, None, 2, 2]
    assert published.values("x_nunique_by_k") == [0, 0, 1, 1]


def test_labels_in_the_test_table_are_ignored(project):
    test = {"k": ["a", "b"], "y": [1, 1]}
    published = build(project, {"k": list("aaaa")}, test, features=[{"target": "k"}])
    assert published.values("k_target", "test") == [0.5, 0.5]


def test_derived_columns_build_on_each_other_and_make_keys(project):
    derive = {"day": "floor(t / 86400)", "start": "day - d", "rate": "t / d"}
    train = {"t": [0, 86_400, 172_800, 172_801], "d": [0, 1, 1, None]}
    published = build(project, train, derive=derive, features=[{"count": "start"}])
    assert published.values("start") == [0, 0, 1, None]
    assert published.values("start_count") == [2, 2, 1, 1]
    assert published.values("rate") == [None, 86_400, 172_800, None]
