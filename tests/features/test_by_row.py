"""The row families against pandas, SciPy and scikit-learn."""

import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

from keyfold.features.by_row import columns
from tests.batches import append, done, score
from tests.harness import SEVERAL, Project

V = [f"v{number}" for number in range(6)]
STATS = ["sum", "mean", "min", "max", "std", "skew", "kurtosis", "median", "missing"]
ENTRIES = [
    {"across": ["v*"], "stats": STATS},
    {"products": V[:3]},
    {"products": ["v4"], "times": ["v*"]},
    {"squares": ["v*"]},
    {"scale": ["v*"]},
    {"fill": V[:5]},
    {"fill": "v5", "value": -9},
    {"pca": ["v*"], "components": 3},
    {"pca": ["v*"], "scaled": False, "name": "plain"},
]
DATA = {"id": "id", "missing": {"v?": [-1]}}


def table(rows, seed=0):
    """Correlated columns whose means drift along the rows, with every way of being missing."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 6)) @ np.random.default_rng(9).normal(size=(6, 6))
    values += np.linspace(0, 5, rows)[:, None] + seed
    gaps = random.random((rows, 6)) < np.linspace(0, 0.9, rows)[:, None]
    gaps[:, 1], gaps[-1] = gaps[:, 0], True
    gaps[: rows // 2, 5] = True  # Whole splits have no value here.
    made = {name: pa.array(values[:, place], mask=gaps[:, place]) for place, name in enumerate(V)}
    made["v2"] = pa.array(np.where(gaps[:, 2], random.choice([np.nan, np.inf], rows), values[:, 2]).astype("f4"))
    made["v3"] = pa.array(np.where(gaps[:, 3], -1, values[:, 3].round() ** 2).astype("i2"))
    return pa.table({"id": 1000 * seed + np.arange(rows), **made, "y": (values[:, 4] > 2 + seed).astype(int)})


def numbers(*tables):
    frame = pd.concat([own.select(V).to_pandas() for own in tables], ignore_index=True)
    return frame.astype(float).replace([-1, np.inf], np.nan)


def components(rows, fitted_on, count, scaled=True):
    steps = [SimpleImputer(), *([StandardScaler()] if scaled else []), PCA(count, svd_solver="full")]
    return make_pipeline(*steps).fit(fitted_on).transform(rows).T


def expected(rows, pooled, built):
    """`rows` are pooled with others, and the axes were fixed on those `built`."""

    def by_scipy(function, fewest):
        return [function(row.dropna(), bias=False) if row.count() >= fewest else np.nan for _, row in rows.iterrows()]

    made = {f"v_row_{name}": getattr(rows, name)(axis=1) for name in ("mean", "min", "max", "std", "median")}
    made |= {"v_row_sum": rows.sum(axis=1, min_count=1), "v_row_missing": rows.isna().sum(axis=1)}
    made |= {"v_row_skew": by_scipy(stats.skew, 3), "v_row_kurtosis": by_scipy(stats.kurtosis, 4)}
    for a, b in [*itertools.combinations(V[:3], 2), *(("v4", other) for other in V if other != "v4")]:
        made[f"{a}_times_{b}"] = rows[a] * rows[b]
    scaled, filled = (step.fit(pooled).transform(rows) for step in (StandardScaler(), SimpleImputer()))
    for place, name in enumerate(V):
        made |= {f"{name}_squared": rows[name] ** 2, f"{name}_scaled": scaled[:, place]}
        made[f"{name}_filled"] = rows[name].fillna(-9) if name == "v5" else filled[:, place]
    made |= {f"v_pca_{number}": own for number, own in enumerate(components(rows, built, 3), 1)}
    return made | {f"plain_pca_{number}": own for number, own in enumerate(components(rows, built, 5, False), 1)}


def assert_agrees(found, expected):
    assert set(found.column_names) - {"id", "y", "fold", *V} == expected.keys()
    for name, values in expected.items():
        float_type = pa.float64() if name.endswith(("_row_sum", "_row_min", "_row_max")) else pa.float32()
        assert found[name].type == (pa.int32() if name.endswith("missing") else float_type)
        assert found[name].null_count == np.isnan(values).sum(), name
        np.testing.assert_allclose(np.array(found[name].to_pylist(), float), values, 1e-6, 1e-6, err_msg=name)


def test_values_agree_with_the_usual_libraries(tmp_path, runner, monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_CELLS", 200)
    project, train, test = Project(tmp_path, runner), table(300), table(70, 1).drop_columns("y")
    project.define(project.write("train.parquet", train, 100), test, DATA, features=ENTRIES, engine=SEVERAL)
    published, pooled = project.features(), numbers(train, test)
    assert len(published.files("train")) > 1
    for role, own in {"train": train, "test": test}.items():
        assert_agrees(published.table(role), expected(numbers(own), pooled, pooled))


def test_batches_are_pooled_with_the_saved_moments_and_leave_the_axes(project):
    first, test, second, batch = table(200), table(40, 1).drop_columns("y"), table(80, 2), table(30, 3)
    project.write("days/0.parquet", first, 100)
    project.define(project.folder / "days", test, DATA, features=ENTRIES, engine=SEVERAL)
    published, built = project.features().table("test"), numbers(first, test)
    assert score(project, project.folder / "test.parquet").to_pandas().equals(published.to_pandas())
    file = project.write("batch.parquet", batch)
    assert_agrees(score(project, file), expected(numbers(batch), numbers(first, test, batch), built))
    project.write("days/1.parquet", second)
    done(append(project))
    assert_agrees(score(project, file), expected(numbers(batch), numbers(first, test, second, batch), built))


def test_a_model_keeps_its_axes_when_a_build_finds_new_ones(project):
    project.define(table(100), data=DATA, features=[{"pca": ["v*"]}]).run()
    batch = project.write("batch.parquet", pa.table(table(20, 2)).drop_columns("y"))
    before = score(project, batch).drop_columns(V)
    project.write("train.parquet", table(100, 1))
    project.features()
    assert score(project, batch).drop_columns(V) == before


def build(project, entries, split_rows=100, **made):
    count = len(next(iter(made.values())))
    file = project.write("train.parquet", made | {"y": np.arange(count) % 2}, split_rows)
    return project.define(file, features=entries, engine={"split_rows": split_rows}).features().table("train")


def test_values_near_a_billion_are_as_accurate_as_those_near_zero(project):
    small = np.random.default_rng(0).integers(0, 64, (4, 1200)) / 1024
    entries = [{"across": "v*", "stats": ["std", "skew", "kurtosis"]}, {"scale": "v*"}, {"pca": "v*"}]
    near, far = (build(project, entries, 600, **dict(zip(V, small + shift, strict=False))) for shift in (0, 1e9))
    for name in near.column_names[5:]:
        np.testing.assert_allclose(far[name], near[name], 1e-6, 1e-6, err_msg=name)
    np.testing.assert_allclose(near["v_row_kurtosis"], pd.DataFrame(small).kurt(), 1e-6, 1e-6)


def test_constants_give_exact_zeros(project):
    entries = [{"across": "v*", "stats": ["std", "skew", "kurtosis"]}, {"scale": "v*"}, {"pca": "v*"}]
    found = build(project, entries, 3, **dict.fromkeys(V[:5], [-0.00179999999] * 7))
    assert found.drop_columns([*V[:5], "y", "fold"]).to_pandas().eq(0).all(axis=None)


def test_axes_of_equal_variance_do_not_depend_on_the_splits(project):
    grid = np.random.default_rng(0).permutation([*itertools.product([0.1, 0.4, 0.7], repeat=3)] * 3).T
    made = {"a": grid[0], "b": grid[1], "c": grid[2], "opposite": 0.3 - grid[0], "none": pa.nulls(81, pa.float64())}
    a, b, c = StandardScaler().fit_transform(grid.T).T
    for split_rows in 7, 20, 81:
        found = build(project, [{"pca": [*made]}], split_rows, **made)
        for number, values in enumerate([a * 2**0.5, b, c, 0 * a, 0 * a], 1):
            np.testing.assert_allclose(found[f"a_to_none_pca_{number}"], values, 1e-6, 1e-7)


def test_other_types_and_overflow(project):
    made = {"flag": [True, None], "price": [Decimal("1.5"), Decimal("2.5")], "big": [1e30, 1], "text": [None, "a"]}
    entries = [
        {"across": ["flag", "price"], "stats": "sum"},
        {"across": "*", "stats": "missing"},
        {"squares": "big"},
        {"fill": "none"},
        {"scale": "none"},
    ]
    found = build(project, entries, **made, none=pa.nulls(2)).to_pydict()
    assert found["flag_price_row_sum"] == [2.5, 2.5]
    assert found["all_row_missing"] == [2, 2]
    assert found["big_squared"] == [None, 1]
    assert found["none_filled"] == found["none_scaled"] == [None, None]


def test_a_split_with_no_rows_left_changes_nothing(project):
    train = table(300)
    file, data = project.write("train.parquet", train, 100), DATA | {"where": "id >= 100"}
    found = project.define(file, data=data, features=ENTRIES, engine=SEVERAL).features().table("train")
    assert_agrees(found, expected(*[numbers(train[100:])] * 3))


def test_pca_leaves_the_callers_blas_threads_as_they_were(project):
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        build(project, [{"pca": "v*"}], 10, **table(100).select(V).to_pydict())
        assert threadpool_info() == before


def test_a_pattern_passes_over_the_label_and_the_id(project):
    train = {"id": [10, 20], "x": [1, 2], "text": ["a", "b"], "y": [0, 1]}
    project.define(train, data={"id": "id"}, features=[{"across": "*", "stats": "sum"}])
    assert project.features().values("all_row_sum") == [1, 2]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        *(([{family: ["a", "y"]}], "is the label") for family in ("across", "products", "scale", "fill", "pca")),
        ([{"squares": ["text"]}], '"text" must hold numbers'),
        ([{"products": ["a"]}], "needs two different columns"),
        ([{"fill": ["a"], "value": "median"}], 'this should be "mean" or a number'),
        ([{"pca": ["a", "b"], "components": 3}], "Ask for 2 or fewer"),
        ([{"pca": ["a", "huge"]}], '"huge" has values too large'),
        ([{"pca": ["a", "b"]}, {"pca": ["a", "b"], "scaled": False}], 'Give this entry a "name"'),
        ([{"across": ["a*"]}, {"across": ["*a"]}], 'Give this entry a "name"'),
    ],
)
def test_refusals(project, entries, message):
    project.define({"a": [1, 2], "b": [2, 5], "huge": [1e300, 0], "text": ["p", "q"], "y": [0, 1]}, features=entries)
    assert project.refusal().count(message) == 1
