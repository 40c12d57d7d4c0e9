"""The report of a job, read as text and tables."""

import datetime
import decimal
import os
import re
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_curve

from keyfold.report import data, effects, keys, predictions
from keyfold.training import samples
from tests import harness
from tests.pages import Page, rows_of
from tests.tables import payments, six_rows

FEATURES = [{"count": ["card", "pair"]}, {"target": ["card"]}]
CLASS_CHARTS = ["ROC", "Precision and recall", "Calibration", "Gain", "Learning curve"]
ODD = ["<script>alert(1)</script>", '"><img src=x>', "{{ 7 * 7 }} $x$ &amp;", "größe", "交易金额", "long" * 60]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    project = harness.Project(tmp_path_factory.mktemp("report"))
    return project.define(*payments(), {"id": "id"}, keys={"pair": ["card", "shop"]}, features=FEATURES).run()


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Odd text as names of columns, as their values and as classes."""
    random = np.random.default_rng(0)
    columns = {name: random.choice(ODD, 400) for name in ODD} | {"a\u202eb": np.ones(400)}
    table, project = pa.table(columns | {"<y>": columns[ODD[0]]}), harness.Project(tmp_path_factory.mktemp("odd"))
    target = {"target": "<y>", "classes": True}
    return project.define(table[:300], table[300:], target, features=[{"count": ODD[:2]}]).run()


def validated(published):
    rows = published.table("out_of_fold").drop_null().to_pydict()
    return np.array(rows["id"]), np.array(rows["y"]), np.array(rows["prediction"])


def test_the_verdict_comes_first_and_agrees_with_the_manifest(published):
    page, model = published.report(), published.overview["model"]
    assert page.root.find(".//section").get("id") == "verdict"
    auc = model["scores"]["auc"]
    assert page.text("verdict").startswith(f"{model['verdict']} AUC {auc['mean']:.4f} ± {auc['spread']:.4f}")
    assert [row[:2] for row in page.rows("baselines")] == [
        ["This model", f"{auc['mean']:.4f}"],
        ["Raw columns only", f"{model['baselines'][1]['score']['mean']:.4f}"],
        ["A constant", "0.5000"],
    ]
    assert all(warning.split("`")[0] in page.text("verdict") for warning in model["warnings"])
    assert page.text("assumptions") == model["assumptions"] != ""
    assert page.charts() == CLASS_CHARTS


def test_the_confusion_matrix_is_at_the_best_threshold(published):
    _, labels, scores = validated(published)
    precision, recall, thresholds = precision_recall_curve(labels, scores)
    best = thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]
    shown = [[int(cell.split()[0]) for cell in row[1:]] for row in published.report().rows("confusion")[:2]]
    assert shown == confusion_matrix(labels, scores >= best).tolist()


def test_the_worst_mistakes_are_quoted_with_their_own_rows(project):
    project.define(*payments(amounts=True), {"id": "id"}, engine=harness.SEVERAL)
    ids, labels, scores = validated(published := project.run())
    order, page = np.argsort(scores - labels), published.report()
    quoted = page.rows("mistakes")
    assert [int(row[2]) for row in quoted] == [*ids[order[:5]], *ids[order[:-6:-1]]]
    shops = dict(zip(published.values("id"), published.values("shop"), strict=True))
    shop = [cell.text for cell in page.part("mistakes").findall(".//thead/tr/th")].index("shop")
    assert [row[shop] for row in quoted] == [shops[int(row[2])] or "missing" for row in quoted]
    assert page.charts() == ["Calibration", "Residuals", "Residuals by prediction", "Learning curve"]


def test_columns_are_counted_exactly(published):
    shown, (train, test) = {row[0]: row[1:] for row in published.report().rows("columns")}, payments()
    roles = {"y": "target", "id": "id", "fold": "fold", "part": "not used", "card": "input", "card_count": "feature"}
    assert {name: shown[name][0] for name in roles} == roles
    for name in ("card", "shop", "amount", "items"):
        counts = [len(set(train[name].to_pylist()) - {None}), train[name].null_count, test[name].null_count]
        assert [int(cell.split()[0]) for cell in shown[name][2:]] == counts
    assert shown["y"][-1] == "–"


def test_each_key_has_its_share_of_unseen_test_rows(published):
    def coverage(*key):
        train, test = (list(zip(*table.select(key).to_pydict().values(), strict=True)) for table in payments())
        return [len(set(train)), pytest.approx(100 * np.mean([value not in train for value in test]), abs=0.51)]

    shown = {row[0]: [int(row[1]), float(row[2][:-1])] for row in published.report().rows("keys")}
    assert shown == {"card": coverage("card"), "pair (card, shop)": coverage("card", "shop")}


@pytest.mark.parametrize("name", ["shop", "items"])
def test_a_distribution_has_each_bins_share_and_rate(published, name):
    def holds(label, value):
        if name == "shop" or value is None or label == "missing":
            return label == ("missing" if value is None else value)
        return int(label.split()[0]) <= value <= int(label.split()[-1])

    train, found = payments()[0].to_pylist(), 0
    for label, _, share, _, rate in rows_of(published.report().card("distributions", name)):
        labels = [row["y"] for row in train if holds(label, row[name])]
        assert float(share[:-1]) == pytest.approx(100 * len(labels) / len(train), abs=0.51)
        assert float(rate[:-1]) == pytest.approx(100 * np.mean([y for y in labels if y is not None]), abs=0.51)
        found += len(labels)
    assert found == len(train)


def test_users_text_stays_text(odd):
    page = odd.report()
    assert {row[0] for row in page.rows("columns")} >= {*ODD, "<y>", "a\\u202eb"}
    assert {row[0] for row in page.rows("confusion")} >= set(ODD[:-1])
    assert not {element.tag for element in page.root.iter()} & {"script", "img", "y", "link"}
    assert all(link.get("href").startswith("#") for link in page.root.iter("a"))
    assert page.charts() == CLASS_CHARTS


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_lays_it_out_within_a_phones_width(odd, tmp_path):
    shutil.copy(odd.path("report"), tmp_path / "report.html")
    (tmp_path / "phone.html").write_text("""
        <iframe src="report.html" width="375" onload="
            const page = this.contentDocument;
            page.querySelectorAll('details').forEach(folded => folded.open = true);
            document.title = [
                page.documentElement.scrollWidth - page.documentElement.clientWidth,
                [...page.querySelectorAll('figure')].filter(f => f.querySelector('polyline').getBBox().width).length,
                page.querySelectorAll('script, img').length,
                page.querySelector('h1').innerText,
            ].join('|')"></iframe>""")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", "allow-file-access-from-files", f"user-data-dir={tmp_path}/user", "dump-dom"]
    flags += ["no-sandbox"] * (os.geteuid() == 0)  # Without it, Chromium does not start as root.
    ended = harness.process("chromium", *(f"--{flag}" for flag in flags), (tmp_path / "phone.html").as_uri())
    assert Page(ended.out).root.find(".//title").text == f"0|{5 + len(odd.report().charts('effects'))}|0|Predicting <y>"


@pytest.mark.parametrize("labels", [[0, 1, 0, 1, 1, 0], [0, 0, 0, 0, 1e90, 0.5], [-2.5] * 5 + [-2.5000001]])
def test_six_rows_of_awkward_columns_get_a_report(project, labels):
    columns = {
        "y": labels,
        "fold": [0, 0, 1, 1, 2, 2],
        "empty": pa.nulls(6),
        "no number": pa.nulls(6, pa.float64()),
        "no text": pa.nulls(6, pa.string()),
        "extreme": [np.inf, -np.inf, np.nan, 1e300, 1e-300, 0],
        "list": [[1]] * 6,
        "bytes": [b"\xff"] * 6,
        "flag": [True, False, None] * 2,
        "long id": [decimal.Decimal(10**20 + number) for number in range(6)],
        "price": [decimal.Decimal("1.25")] * 6,
        "unsigned": pa.array([2**64 - 1 - number for number in range(6)], pa.uint64()),
        "day": [datetime.date(2020, 1, 1 + number) for number in range(6)],
        "instant": pa.array(range(6), pa.timestamp("ns", "Europe/Paris")),
        "clock": [datetime.time(12, number) for number in range(6)],
    }
    table = pa.table(six_rows() | columns)
    page = project.define(table, table[:2], folds={"kind": "column", "column": "fold"}).run().report()
    distinct = {row[0]: row[3] for row in page.rows("columns")}
    assert [distinct[name] for name in ("list", "no text", "extreme", "long id", "unsigned")] == [
        "–",
        "0",
        "5",
        "6",
        "6",
    ]
    assert rows_of(page.card("distributions", "day"))[0][0] == "2020-01-01"
    assert not re.search(r"\bnan\b", page.html, re.IGNORECASE)


@pytest.mark.parametrize("dummy", ["?", 0.5])
def test_a_dummy_target_in_the_test_table_is_passed_over(project, dummy):
    train, test = payments()
    page = project.define(train, test.append_column("y", [[dummy] * len(test)])).run().report()
    assert page.rows("columns")[0][::5] == ["y", "–"]


def test_many_classes_are_cut_to_the_commonest(project):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(15), np.arange(15) + 10))
    page = (
        project.define({"x": labels % 4, "y": labels}, data={"classes": True}, model={"max_rounds": 2}).run().report()
    )
    actual = {row[0]: sum(int(cell.split()[0]) for cell in row[1:]) for row in page.rows("confusion")[:-1]}
    assert actual == Counter(str(label) if label > 3 else "4 others" for label in labels)
    assert "The curves are of the 6 commonest classes." in page.text("model")


def test_past_its_limits_it_samples_and_says_so(project, monkeypatch):
    monkeypatch.setattr(samples, "MOST_FILES", 2)
    monkeypatch.setattr(samples, "MOST_ROWS_READ", 100)
    monkeypatch.setattr(predictions, "MOST_ROWS", 50)
    monkeypatch.setattr(data, "MOST_COLUMNS", 4)
    monkeypatch.setattr(keys, "MOST_KEYS", 1)
    project.define(*payments(), keys={"pair": ["card", "shop"]}, features=FEATURES, engine=harness.SEVERAL)
    page = project.run().report()
    assert "a random 50 of the" in page.text("model")
    assert "From a sample of 100 of the 500 training rows (from the start of 2 files)" in page.text("data")
    assert [row[3][0] for row in page.rows("columns")] == ["≥"] * 4
    assert "the shares are upper bounds. This leaves out 1 key." in page.text("keys")


def test_with_an_exposure_the_page_shows_rates(project, monkeypatch):
    """The young have twice the rate and a fifth of the exposure, so fewer claims for each row."""
    random, drawn = np.random.default_rng(0), []
    age, noise = random.choice([20, 60], 4000), random.normal(size=4000)
    years = np.where(age == 20, 0.2, 1) * random.uniform(0.5, 1, 4000)
    claims = random.poisson(years * np.where(age == 20, 2, 1))
    monkeypatch.setattr(
        effects, "_chart", lambda *facts, draw=effects._chart, **more: drawn.append(facts) or draw(*facts, **more)
    )
    model = {"max_rounds": 30, "params": {"learning_rate": 0.3, "num_leaves": 2}}
    page = (
        project.define(
            {"age": age, "noise": noise, "years": years, "y": claims}, data={"exposure": "years"}, model=model
        )
        .run()
        .report()
    )
    exposures = [years[age == value].sum() for value in (20, 60)]
    rates = [claims[age == value].sum() / years[age == value].sum() for value in (20, 60)]
    assert [float(row[-1]) for row in rows_of(page.card("distributions", "age"))] == pytest.approx(rates, rel=0.005)
    title, _, bins, sizes, _, lines, _ = drawn[0]
    assert (title, bins.names, page.charts("effects")[0]) == ("age", ["20", "60"], "age")
    assert (sizes, lines["actual"]) == (pytest.approx(exposures), pytest.approx(rates))
    assert lines["predicted"] == pytest.approx(rates, rel=0.1) == lines["partial dependence"]
    assert re.search(r"add up to (99|100)\.\d% of the actual total", page.text("model"))
