"""`append` refuses what is broken beyond doubt, and scores an unusual day with a note."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.batches import append, done, refused
from tests.harness import Project
from tests.monitoring.shop import ROWS, define_shop, payments, restored_afterwards, write_day

DAY = 10
RANDOM = np.random.default_rng(0)


def ordinary(day, copies=1):
    """A shop and a text key besides. The copies have the day's times, and other days' cards and amounts."""
    rows = pd.concat([payments(day + 100 * copy).assign(t=payments(day)["t"]) for copy in range(copies)])
    shops = np.random.default_rng(day).integers(40, size=len(rows))
    return rows.assign(shop=[f"shop {number}" for number in shops], user="u" + (rows["card"] % 200).astype(str))


def extra(count, **columns):
    """Further rows of the same day."""
    rows = ordinary(DAY, 1 + count // ROWS)[:count]
    return rows.assign(id=10**6 + np.arange(count), **columns)


def new_cards(count):
    return {"card": RANDOM.integers(10**8, size=count), "user": [f"new {number}" for number in range(count)]}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop"))
    define_shop(project, days=0, features=[{"count": ["card", "user"]}, {"aggregate": "amount", "by": "shop"}])
    for day in range(DAY):
        write_day(project, day, ordinary(day))
    project.features()
    return project


@pytest.fixture
def shop(built, tmp_path):
    yield from restored_afterwards(built, tmp_path)


def appended(project, *files):
    for number, rows in enumerate(files):
        rows.to_parquet(project.folder / f"days/{DAY}-{number}.parquet", index=False)
    return append(project)


def problems_of(project, ended):
    summary = json.loads((project.folder / "appended/_summary.json").read_text())
    assert not summary["broken"] and all(problem in ended.err for problem in summary["problems"])
    return " ".join(summary["problems"])


UNUSUAL = {
    "card testing": (extra(900, **new_cards(900), amount=RANDOM.uniform(0.1, 1, 900).round(2), y=1), '"amount"'),
    "one card": (extra(600, card=7, user="u7"), 'the key "card"'),
    "one shop": (extra(600, shop="shop 3", amount=ordinary(1, 2)["amount"].to_numpy() / 100), 'the key "shop"'),
    "authorisations of 0": (extra(600, **new_cards(600), amount=0.0), '"amount" is 0'),
    "one amount": (extra(600, amount=0.5), '"amount"'),
    "a burst": (extra(1500), "one day has"),
    "much fraud": (extra(600, y=1), '"y" is 1'),
    "a launch": (extra(700, card=5_000_000 + RANDOM.integers(400, size=700)), 'the key "card" is new'),
    "refunds": (extra(900, amount=-ordinary(1, 3)["amount"].to_numpy()), '"amount" is negative'),
}


@pytest.mark.parametrize("way", ["in the day's file", "in its own file", "alone"])
@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_day_is_scored_with_a_note(shop, name, way):
    rows, words = UNUSUAL[name]
    files = {"in the day's file": [pd.concat([ordinary(DAY), rows])], "in its own file": [ordinary(DAY), rows]}
    files = files.get(way, [rows])
    problems = problems_of(shop, done(appended(shop, *files)))
    assert words in problems and 'card" has a typical size' not in problems
    assert len(pd.read_parquet(shop.folder / "appended")) == sum(map(len, files))


BROKEN = {
    "cents": (lambda rows: rows.assign(amount=rows["amount"] * 100), '"amount" has a typical size'),
    "hundreds": (lambda rows: rows.assign(amount=rows["amount"] / 100), '"amount" has a typical size'),
    "empty": (lambda rows: rows.assign(amount=np.nan), '"amount" is missing'),
    "hashed numbers": (lambda rows: rows.assign(card=rows["card"] * 2_654_435_761 % 2**32), 'key "card" is new'),
    "hashed texts": (lambda rows: rows.assign(user=rows["user"] + "#", shop=rows["shop"].str.upper()), '"user"'),
    "no times": (lambda rows: rows.assign(t=pd.Timestamp(0).as_unit(rows["t"].dt.unit)), '"t" is 0 in 100%'),
}


@pytest.mark.parametrize("sizes", [[60], [1500], [150, 150]], ids=["small", "large", "two files"])
@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_day_is_refused(shop, name, sizes):
    breaks, words = BROKEN[name]
    rows = breaks(extra(sum(sizes)))
    assert words in refused(appended(shop, *filter(len, [rows[: sizes[0]], rows[sizes[0] :]])))


def test_an_ordinary_day_has_no_note(shop):
    assert not problems_of(shop, done(appended(shop, ordinary(DAY)[:200], ordinary(DAY)[200:])))


def test_one_new_user_may_fill_a_quiet_day(shop):
    done(appended(shop, pd.concat([ordinary(DAY)[:3], extra(600, user="new", card=3)])))


def in_two_currencies(day):
    rows = payments(day)
    return rows[40:], rows[:40].assign(amount=(rows["amount"][:40] * 150).round())


@pytest.mark.parametrize("training", ["files", "one file", "no profile"])
def test_a_file_of_yen_is_no_alarm_where_training_has_yen(project, training):
    define_shop(project, days=0)
    files = [rows for day in range(DAY) for rows in in_two_currencies(day)]
    for number, rows in enumerate([pd.concat(files).sort_values("t")] if training == "one file" else files):
        write_day(project, number, rows)
    train = project.features().path("train")
    if training == "no profile":
        shutil.rmtree(train.parent / "monitoring")
    assert not problems_of(project, done(appended(project, *in_two_currencies(DAY))))
    for number, rows in enumerate(in_two_currencies(DAY + 1)):
        write_day(project, 50 + number, rows.assign(amount=rows["amount"] * 100))
    assert '"amount" has a typical size' in refused(append(project))


def test_whole_numbers_that_lie_on_the_edge_of_small_ones_are_no_surge(project):
    def with_counts(day):
        return payments(day).assign(amount=np.resize([1, 1, 10, 10, 10, 10, 10, 20, 30, 50], ROWS))

    define_shop(project, days=10)
    for day in range(10):
        write_day(project, day, with_counts(day))
    project.run()
    write_day(project, 10, with_counts(10))
    assert "Warning" not in done(append(project)).err


@pytest.mark.parametrize("scale", [0, 0.01])
def test_an_attack_on_known_cards_in_a_file_of_its_own_is_scored(shop, scale):
    attack = extra(600)
    assert '"amount"' in problems_of(
        shop, done(appended(shop, ordinary(DAY), attack.assign(amount=attack["amount"] * scale)))
    )


def test_a_share_of_the_days_own_rows_in_cents_is_refused(shop):
    rows = ordinary(DAY)
    assert "typical size" in refused(appended(shop, rows[::2], rows[1::2].assign(amount=rows["amount"][1::2] * 100)))


def test_a_column_that_is_half_empty_gets_a_note(shop):
    rows = ordinary(DAY)
    assert '"amount" is missing in 50%' in problems_of(
        shop, done(appended(shop, rows.assign(amount=rows["amount"][::2])))
    )


def test_dollars_in_cents_do_not_pass_for_the_usual_yen(project):
    define_shop(project, days=0)
    (project.folder / "days").mkdir(exist_ok=True)
    for day in range(DAY):
        for number, rows in enumerate(in_two_currencies(day)):
            rows.to_parquet(project.folder / f"days/0{day}-{number}.parquet", index=False)
    project.features()
    dollars, yen = in_two_currencies(DAY)
    assert '"amount" is over' in appended(project, dollars.assign(amount=dollars["amount"] * 100), yen).err


def test_labels_of_another_kind_close_a_gate(project):
    define_shop(project, days=10).run()
    write_day(project, 10, payments(10).assign(y=payments(10)["y"] + 1))
    assert "judged by rmse, not auc" in project.refusal("refresh")
