"""Labels of pure chance that decide whether an entity has later rows. An honest AUC is 0.5."""

import numpy as np
import pyarrow as pa
import pytest
import yaml

from tests.search.searching import DAY, coins, init, keys_of, printed_score

START = 1_700_000_000


def visits(random, patients=2500):
    """Each visit is followed by another with chance 0.4, which is its label. In time order."""
    counts = random.geometric(0.6, patients)
    patient = np.repeat(np.arange(patients), counts)
    earlier = np.arange(len(patient)) - np.repeat(np.cumsum(counts) - counts, counts)
    seconds = START + random.integers(0, 300 * DAY, patients)[patient] + earlier * 3 * DAY
    columns = {
        "patient": np.char.add("p", random.permutation(patients).astype(str))[patient],
        "earlier": earlier,
        "x": random.normal(size=len(patient)),
        "t": seconds,
        "y": (earlier < counts[patient] - 1).astype(int),
    }
    return reordered(columns, np.argsort(seconds, kind="stable"))


def reordered(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def without(columns, *names):
    return {name: column for name, column in columns.items() if name not in names}


def with_features(project, *features, **data):
    """The validated AUC of the job that `init` wrote, with these features and random folds instead."""
    job = yaml.safe_load(project.job_file.read_text())
    job |= {"data": job["data"] | data, "features": list(features), "folds": {"kind": "random"}, "model": {}}
    project.write("job.yaml", yaml.safe_dump(job))
    return project.run().metrics["auc"]


@pytest.mark.parametrize("has_test", [False, True])
@pytest.mark.parametrize("has_time", [False, True])
def test_noise_validates_at_chance(project, random, has_time, has_test):
    columns = visits(random)
    is_test = columns["t"] > np.quantile(columns["t"], 0.8) if has_test else None
    options = ["--time", "t"] if has_time else []
    job, out = init(project, columns if has_time else without(columns, "t"), *options, is_test=is_test)

    assert job["data"].get("pooled") is (None if has_test else False)
    assert printed_score(out) == pytest.approx(0.5, abs=0.06)
    assert project.run().metrics["auc"] == pytest.approx(0.5, abs=0.04)
    assert "The score assumes" in out
    assert ("--time" in out) != has_time
    assert with_features(project, {"count": "patient"}, pooled=True) > 0.9  # The control.


@pytest.mark.parametrize("order", ["id", "date", "milliseconds", "elapsed", "earlier"])
def test_a_shuffled_file_is_ordered_by_a_column(project, random, order):
    columns = visits(random)
    columns |= {
        "id": np.arange(len(columns["t"])),
        "date": columns["t"].astype("M8[s]"),
        "milliseconds": columns["t"] * 1000,
        "elapsed": columns["t"] - START,
    }
    columns = reordered(
        {name: columns[name] for name in ("patient", "x", "y", order)}, random.permutation(len(columns["t"]))
    )
    job, out = init(project, columns)

    assert f'(by "{order}")' in " ".join(out.split())
    assert "features" not in job
    assert job["folds"]["by"] == ["patient"]
    assert with_features(project, {"count": "patient"}) > 0.7


def test_a_file_that_is_sorted_newest_first_gets_no_count(project, random):
    columns = without(reordered(visits(random), slice(None, None, -1)), "t", "earlier")
    job, _ = init(project, columns)
    assert not keys_of(job, "count")
    assert with_features(project, {"count": "patient"}) > 0.7


def test_a_value_in_the_next_row_is_not_read(project, random):
    """Every account has three rows, so its count says nothing. Each row holds the label of the one before."""
    y = random.integers(0, 2, (3, 1500))
    last = np.vstack([random.integers(0, 2, 1500), y[:-1]]) + random.normal(0, 0.1, y.shape)
    account = np.tile(np.char.add("a", np.arange(1500).astype(str)), 3)
    job, out = init(project, {"account": account, "last": last.ravel(), "y": y.ravel()})

    assert printed_score(out) == pytest.approx(0.5, abs=0.06)
    assert "features" not in job
    assert with_features(project, {"aggregate": "last", "by": "account"}) > 0.65


def test_later_labels_are_not_encoded_when_the_test_rows_lie_among_the_training_rows(project, random):
    columns = visits(random)
    job, _ = init(project, columns, "--time", "t", is_test=random.random(len(columns["t"])) < 0.2)
    assert job["folds"]["kind"] == "random"
    assert project.run().metrics["auc"] == pytest.approx(0.5, abs=0.04)
    assert with_features(project, {"target": "patient", "smoothing": 1}) > 0.65


def test_an_entity_whose_rows_are_alike_keeps_its_features_while_the_label_drifts(project, random):
    card, place = random.integers(0, 500, 5000), np.linspace(-1, 1, 5000)
    y = coins(random, 2 * random.normal(size=500)[card] + place)
    job, _ = init(project, {"id": np.arange(5000), "card": np.char.add("c", card.astype(str)), "y": y})
    assert keys_of(job, "target") == [{"card"}]


def moods(random, rows=8000):
    """A rater's mood lasts for one sitting of a few minutes, so only labels fresher than a day tell of it."""
    sitting = np.arange(rows) // 8
    seconds = START + sitting * 5000 + np.arange(rows) % 8 * 30
    rater = np.char.add("r", random.integers(0, 60, rows)[sitting].astype(str))
    return {
        "t": pa.array(seconds, pa.timestamp("s")),
        "rater": rater,
        "y": coins(random, 4 * random.normal(size=rows)[sitting]),
    }


def test_labels_are_no_fresher_than_the_job_will_have_them(project, random):
    job, out = init(project, columns := moods(random), "--time", "t")
    assert "1h" not in [window for entry in job.get("features", []) if "target" in entry for window in entry["window"]]
    assert printed_score(out) < 0.62

    _, out = init(project, columns, "--time", "t", "--set", "data.label_every=0", "--force")
    assert printed_score(out) > 0.75


@pytest.mark.parametrize("unit", ["ms", "d", "yyyymmdd"])
@pytest.mark.slow
def test_a_time_in_another_unit_gives_the_same_score(project, random, unit):
    days, card = np.sort(random.integers(19_000, 19_200, 3000)), random.integers(0, 100, 3000)
    columns = {"card": card.astype(str), "y": coins(random, 2 * random.normal(size=100)[card] + 2 * (days % 7 == 0))}
    digits = np.char.replace(days.astype("M8[D]").astype(str), "-", "").astype(int)
    times = {"ms": days * DAY * 1000, "d": days, "yyyymmdd": digits}[unit]
    expected, out = init(project, columns | {"t": days * DAY}, "--time", "t")
    job, other = init(project, columns | {"t": times}, "--time", "t", "--set", f"data.time_unit={unit}", "--force")

    assert job["features"] == expected["features"]
    assert printed_score(other) == printed_score(out) > 0.75
    assert len(set(project.run().values("weekday"))) == 7
