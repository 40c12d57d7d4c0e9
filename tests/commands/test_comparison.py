"""Two models are compared on the rows that neither was fitted on. scikit-learn's metrics are the reference."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import keyfold
from keyfold.commands.comparing import comparison
from tests.batches import append, done
from tests.monitoring.shop import ROWS, define_shop, payments, write_day

FAST = {"max_rounds": 4}
BLIND = FAST | {"drop": ["x"]}


def rows_of(count=600, seed=0, start=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, count))
    return pd.DataFrame(
        {
            "id": start + np.arange(count),
            "card": random.integers(0, 40, count),
            "x": x,
            "z": z,
            "y": (1.5 * x + z / 2 + random.logistic(size=count) > 0).astype(int),
        }
    )


def fitted(rows, model=FAST, **settings):
    usual = {"target": "y", "id": "id", "features": [{"count": "card"}], "folds": {"count": 3}}
    return keyfold.run(train=rows, model=model, **usual | settings)


def by_fold(rows, column, score=metrics.roc_auc_score):
    """The mean of the score within each fold, weighted by its rows."""
    folds = [part for _, part in rows.groupby("fold")]
    return np.average([score(part["y"], part[column]) for part in folds], weights=[*map(len, folds)])


@pytest.mark.parametrize(
    "case", ["auc", "f1", "classes", "exposure", "groups", "other folds", "no id", "no id and few values"]
)
def test_on_the_same_rows_in_another_order_the_gain_is_that_of_the_validated_scores(case):
    rows, model = (rows_of(1500), {"metric": "f1"}) if case == "f1" else (rows_of(), {})
    settings = {
        "classes": {"classes": True},
        "exposure": {"exposure": "years"},
        "groups": {"folds": {"kind": "group", "by": "card", "count": 3}, "weight": "years"},
    }.get(case, {"id": None} if "no id" in case else {})
    rows["years"] = 1.0 + rows["card"] % 3
    rows["y"] += (rows["x"] > 1) * (case in ("classes", "exposure"))
    rows = rows.drop(columns="id") if "no id" in case else rows
    rows = rows.assign(card=rows["card"] % 2, years=1).round() if "few" in case else rows
    blind = fitted(rows, BLIND | model, **settings)
    settings |= {"folds": {"count": 4, "seed": 1}} if case == "other folds" else {}
    seeing = fitted(rows.sample(frac=1, random_state=0), FAST | model, **settings)

    found, back = keyfold.compare(blind, seeing), keyfold.compare(seeing, blind)
    assert found.scores == pytest.approx([result.metrics[found.metric] for result in (blind, seeing)])
    assert 0 < found.low < found.gain < found.high
    assert (found.gain, found.rows) == (pytest.approx(abs(found.scores[1] - found.scores[0])), len(rows))
    assert back.gain == pytest.approx(-found.gain)
    assert back.high < 0
    assert "The second model is better than the first" in repr(found)


def test_rows_are_paired_by_what_they_are():
    """Any other pairing would leave differences between a model and itself."""
    rows = rows_of().assign(part=lambda rows: rows["id"] % 3)
    for id_ in "id", None:
        settings = {"id": id_, "folds": {"kind": "column", "column": "part"}, "features": []}
        exported = {"exported": 1} if id_ else {}
        first = fitted(rows, {"kind": "logistic"}, **settings)
        second = fitted(rows[::-1].assign(**exported), {"kind": "logistic", "drop": [*exported]}, **settings)
        found = keyfold.compare(first, second)
        assert [found.low, found.gain, found.high] == pytest.approx([0, 0, 0], abs=1e-3)


def test_models_with_nothing_in_common_say_so():
    first = fitted(rows := rows_of(), features=[])
    for other, cause in [
        (fitted(rows_of(seed=1), features=[]), "other labels"),
        (fitted(rows.rename(columns={"y": "sold"}), target="sold"), "different targets"),
        (fitted(rows, FAST | {"objective": "squared"}), "different kinds"),
        (keyfold.build_features(train=rows), "b has no model"),
    ]:
        with pytest.raises(keyfold.InputError, match=cause):
            keyfold.compare(first, other)
    halves = [fitted(rows, FAST | {"where": where}) for where in ("z < 0", "z >= 0")]
    with pytest.raises(keyfold.InputError, match="no labelled row that both predict"):
        keyfold.compare(*halves)


def test_new_rows_count_and_corrected_ones_never_pass_for_new():
    old, rows = fitted(rows_of()), pd.concat([rows_of(), rows_of(300, 1, 600)])
    assert keyfold.compare(old, fitted(rows)).rows == 900
    corrected = rows.assign(card=np.where(rows["id"] < 50, 99, rows["card"]))
    assert keyfold.compare(old, fitted(corrected)).rows == 850
    old = fitted(rows_of(), id=None)
    assert keyfold.compare(fitted(rows, id=None), old).rows == 900
    assert keyfold.compare(old, fitted(corrected, id=None)).rows == 550


def test_a_new_row_of_a_group_that_was_fitted_on_does_not_count():
    folds, new = {"kind": "group", "by": "card", "count": 3}, rows_of(300, 1, 600)
    new["card"] += 20
    found = keyfold.compare(fitted(rows_of(), folds=folds), fitted(pd.concat([rows_of(), new]), folds=folds))
    assert found.rows == 600 + (new["card"] >= 40).sum()


@pytest.mark.parametrize("features", [[{"count": "card"}, {"count": "channel"}], [{"count": "channel"}]])
def test_later_rows_get_the_predictions_that_the_current_model_gave_them(project, features):
    """With one list the new table has its feature, and with the other it has not."""
    model = {"drop": ["note", "amount"], "max_rounds": 5}
    first = define_shop(project, days=2, model=model).run()
    define_shop(project, days=4, model=model)
    done(append(project))
    ended = done(define_shop(project, days=4, features=features).command("refresh"))
    rows = pd.read_parquet(project.folder / "appended").rename(columns={"prediction": "old"})
    rows = rows.merge(project.show().table("out_of_fold").to_pandas()[["id", "prediction"]])
    rows["fold"] = rows["id"] // 1000  # Each block is a day.

    found = project.show().overview["model"]["comparison"]
    assert (found["against"], found["rows"], found["later_rows"]) == (first.overview["run"], 2 * ROWS, 2 * ROWS)
    assert found["score_against"] == pytest.approx(by_fold(rows, "old"))
    assert found["gain"] == pytest.approx(by_fold(rows, "prediction") - by_fold(rows, "old"))
    for text in ended.out, project.show().path("report").read_text(encoding="utf-8"):
        assert "The model is better than the one that was current." in text
        assert f"{found['gain']:.3f}"[:4] in text


@pytest.mark.parametrize("smoothing", [1, 2])
def test_later_rows_are_not_encoded_with_labels_from_their_own_time(project, smoothing):
    """In the first days a card keeps its label. Later cards are new, so only a leak can tell theirs."""

    def deliver(days):
        for day in days:
            cards = payments(day)["card"] % 30 + 100 * day * (day > 1)
            labels = np.random.default_rng(0).integers(0, 2, 500)[cards]
            write_day(project, day, payments(day)[["id", "t"]].assign(card=cards, y=labels))

    def define(smoothing):
        model = {"drop": ["card"], "max_rounds": 5}
        return define_shop(project, days=0, features=[{"target": "card", "smoothing": smoothing}], model=model)

    deliver([0, 1])
    assert define(1).run().metrics["auc"] > 0.95
    deliver([2, 3])
    published = define(smoothing).run()
    assert published.overview["model"]["comparison"]["score_against"] == 0.5
    later = published.table("train").to_pandas()[2 * ROWS :]
    assert metrics.roc_auc_score(later["y"], later["card_target"]) > 0.95  # The published values would have leaked.


def test_a_named_model_is_compared_with_the_current_one_and_its_result_stands_for_it():
    current = fitted(rows_of(), BLIND)
    named = keyfold.run(current, name="seeing", model={"drop": []}, features=[{"target": "card"}])
    stored = named.to_dict()["model"]["comparison"]
    found = keyfold.compare(current, named)
    assert (found.gain, [found.low, found.high]) == (stored["gain"], stored["interval"])
    assert found.low > 0
    assert 'kept as "seeing", and the current one stays' in repr(named)
    assert keyfold.compare(current, keyfold.show(named)).gain == 0


def test_a_sample_of_a_large_table_is_weighted_back(monkeypatch):
    rows = rows_of(6000).assign(y=lambda rows: rows["y"] * (rows["x"] > 1))
    first, second = (fitted(rows, model | {"metric": "logloss"}) for model in (BLIND, FAST))
    whole = keyfold.compare(first, second)
    monkeypatch.setattr(comparison, "MOST_PREDICTIONS", 1500)
    sampled = keyfold.compare(first, second)
    assert sampled.scores == pytest.approx(whole.scores, rel=0.05)
    assert sampled.gain != whole.gain
    assert sampled.low < whole.gain < sampled.high
    short_of_memory = fitted(rows, FAST | {"metric": "logloss", "memory": 400_000})
    assert keyfold.compare(first, short_of_memory).scores[0] == pytest.approx(whole.scores[0], rel=0.05)


def test_a_failure_to_compare_does_not_fail_the_run(project):
    for file in define_shop(project, days=2).run().files("out_of_fold"):
        file.write_bytes(b"damaged")
    assert "The model is not compared with the one that was current" in done(project.command("train")).out
    assert "is level with" in done(project.command("train")).out
