"""No label reaches its own row, or the model that is judged on it. Each test has a control that does leak."""

import numpy as np
import pytest

from tests.harness import SEVERAL
from tests.tables import six_rows


def test_noise_labels_validate_at_chance_and_a_shared_column_does_not(project):
    random, rows = np.random.default_rng(0), 20_000
    train = {"k": random.integers(0, 1000, rows), "y": random.integers(0, 2, rows)}
    model = {"max_rounds": 40, "params": {"learning_rate": 0.3, "feature_fraction": 1}}
    honest = project.define(train, features=[{"target": "k"}, {"count": "k"}], model=model).run()
    # The published out-of-fold column as a plain input, which validation cannot recompute.
    leaky = project.define(honest.table("train"), folds={"kind": "column", "column": "fold"}, model=model).run()
    assert honest.metrics["auc"] == pytest.approx(0.5, abs=0.015)  # Chance has a spread of 0.004 here.
    assert leaky.metrics["auc"] > 0.55


@pytest.mark.parametrize("smoothing", [0, 20])
def test_flipping_a_label_moves_no_encoding_in_its_fold(project, smoothing):
    random = np.random.default_rng(1)
    keys, labels = random.integers(0, 5, 300), random.integers(0, 2, 300)

    def encode(labels):
        features = [{"target": "k", "smoothing": smoothing}]
        table = project.define({"k": keys, "y": labels}, features=features, engine=SEVERAL).features().table("train")
        return table["k_target"].to_numpy(), table["fold"].to_numpy()

    before, folds = encode(labels)
    after, _ = encode(labels ^ (np.arange(300) == 0))
    moved, own_fold = before != after, folds == folds[0]
    assert not moved[own_fold].any()
    # The control: rows that may see the label move, by their key or else by the prior.
    assert moved[~own_fold & ((keys == keys[0]) | (smoothing > 0))].all()


@pytest.mark.parametrize(
    "sections",
    [
        {"features": [{"count": "y"}]},
        {"features": [{"frequency": "y"}]},
        {"features": [{"target": "y"}]},
        {"features": [{"aggregate": "y", "by": "k"}]},
        {"features": [{"aggregate": "x", "by": "y"}]},
        {"features": [{"nunique": "y", "by": "k"}]},
        {"features": [{"nunique": "x", "by": "y"}]},
        {"keys": {"pair": ["k", "y"]}, "features": [{"count": "pair"}]},
        {"keys": {"inner": ["y"], "outer": ["inner", "k"]}, "features": [{"count": "outer"}]},
        {"derive": {"d": "y"}},
        {"derive": {"d": '"Y" + 1'}},
        {"derive": {"d": "case when y = 1 then x end", "e": "d + 1"}, "features": [{"aggregate": "e", "by": "k"}]},
        {"derive": {"d": "list_transform([1], lambda v: v + y)[1]"}},
        {"derive": {"d": "struct_pack(a := y).a"}},
        {"folds": {"kind": "column", "column": "y"}},
        {"data": {"id": "y"}},
        {"data": {"time": "y"}},
    ],
    ids=str,
)
def test_the_label_is_not_an_input(project, sections):
    assert "label" in project.define(six_rows(), **sections).refusal().removeprefix(str(project.folder))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("lag(x) over (order by id)", "window"),
        ("row_number() over ()", "window"),
        ("x - avg(x)", "avg()"),
        ("geomean(x)", "geomean()"),
        ("(select 1)", "subquery"),
        ("x in (select 1)", "subquery"),
        ("x from 'train.parquet'", "reads no table or file"),
        ("(select count(*) from read_parquet('train.parquet'))", "subquery"),
        ("1; select 2", "not a single expression"),
        ("now()", "now()"),
        ("today()", "today()"),
        ("current_date", "current_date"),
        ("current_timestamp", "current_timestamp"),
        ("age(timestamp '2020-01-01')", "age()"),
        ("x + random()", "random()"),
        ("uuid()", "uuid()"),
        ("unnest([1, 2])", "unnest()"),
        ("columns('y')", "set of columns"),
        ("#4", "column number"),
        ("y.abs()", "abs"),
    ],
)
def test_derive_sees_one_row_and_nothing_else(project, sql, cause):
    message = project.define(six_rows(), derive={"d": sql}).refusal()
    assert message.startswith("job.yaml, derive.d: ")
    assert cause in message
