"""`keyfold init` on simulations whose truth is known. Every job that it writes is then run."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import keyfold
from tests import harness, tables
from tests.search.searching import DAY, auc_of_run, clutter, coins, init, keys_of, printed_score


def test_a_planted_pair_is_found_and_the_printed_score_holds_on_new_rows(project, random):
    columns = clutter(random, 10_000)
    truth = 2 * random.normal(size=(25, 30))[columns["shop"], columns["till"]] + columns["x"]
    columns["y"], is_test = coins(random, truth), columns["id"] >= 8000
    job, out = init(project, columns, "--id", "id", is_test=is_test)

    assert keys_of(job, "target")[0] == {"shop", "till"}
    assert (job["data"]["train"], job["data"]["test"]) == ("train.parquet", "test.parquet")
    score = auc_of_run(project, columns["y"][is_test])
    assert score > roc_auc_score(columns["y"], truth) - 0.08 > printed_score(out, "the raw columns")
    assert printed_score(out) == pytest.approx(score, abs=0.04)
    assert out.rstrip().endswith(f"keyfold run {project.job_file}")

    first = project.job_file.read_text()
    init(project, columns, "--id", "id", "--force", is_test=is_test)
    assert project.job_file.read_text() == first


@pytest.mark.parametrize("seed", range(3))
def test_noise_labels_keep_nothing_and_score_at_chance(project, seed):
    random = np.random.default_rng(seed)
    job, out = init(project, clutter(random, 5000) | {"y": random.integers(0, 2, 5000)})
    assert "features" not in job
    assert printed_score(out) == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_many_faint_columns_get_a_linear_model_whose_penalty_can_be_set(project, random):
    x = random.normal(size=(60, 1000))
    job, _ = init(
        project,
        {f"x{place}": own for place, own in enumerate(x)} | {"y": 0.06 * x.sum(axis=0) + random.normal(size=1000)},
    )
    assert "ridge" in str(job["model"])
    assert project.run().metrics["rmse"] < 1.15

    assert project.command("train", "--set", "model={kind: ridge, params: {alpha: 300}}").status == 0
    assert project.show().metrics["rmse"] < 1.08


def test_noise_amounts_are_predicted_no_worse_than_by_a_constant(project, random):
    job, out = init(project, clutter(random, 3000) | {"y": random.lognormal(0, 2, 3000)})
    assert "features" not in job
    assert printed_score(out) < 1.01 * printed_score(out, "a constant")


def test_the_held_out_labels_have_no_say_in_the_keys(project, random):
    """A key that tells only of the latest fifth is not found. The control tells of the earlier rows, and is."""
    columns = clutter(random, 5000) | {"t": np.arange(5000) * 600}
    effect, is_late = 3 * random.normal(size=400)[columns["card"]], columns["id"] >= 4000
    assert "features" not in init(project, columns | {"y": coins(random, effect * is_late)}, "--time", "t")[0]
    control = init(project, columns | {"y": coins(random, effect)}, "--time", "t", "--force")[0]
    assert {"card"} in keys_of(control, "target")


def clients(random, rows=9000):
    """Payments by clients whom no column names: a coarse card, and the days since the client's first payment."""
    client, seconds = random.integers(0, 900, rows), np.sort(random.integers(0, 60 * DAY, rows))
    return {
        "t": seconds,
        "card": random.integers(0, 40, 900)[client],
        "age": seconds // DAY + random.integers(0, 300, 900)[client],
        "other": random.integers(0, 300, rows),
        "serial": seconds // 1000 + random.integers(0, 20, rows),
        "y": coins(random, 2.5 * random.normal(size=900)[client]),
    }


def test_a_hidden_entity_is_found_and_later_rows_get_no_label_window(project, random):
    columns = clients(random)
    job, _ = init(project, columns, "--time", "t", is_test=(is_test := columns["t"] > 48 * DAY))

    assert job["derive"]["age_start"] == 'floor("t" / 86400) - "age"'
    assert "other_start" not in job["derive"]
    assert keys_of(job, "target")[0] == {"card", "age_start"}
    assert not any("window" in entry for entry in job["features"] if "target" in entry)
    assert job["folds"] == {"kind": "forward", "column": "period"}
    assert auc_of_run(project, columns["y"][is_test]) > 0.8
    assert {"serial", "age_start", "period"}.isdisjoint(project.show().model_inputs())


def test_with_a_time_and_no_test_rows_every_feature_looks_back(project, random):
    columns = clients(random)
    job, _ = init(project, columns | {"t": pa.array(columns["t"], pa.timestamp("s"))}, "--time", "t")
    assert keys_of(job, "target")[0] == {"card", "age_start"}
    assert all("window" in entry or "since" in entry for entry in job["features"])
    assert project.run().metrics["auc"] > 0.8

    job, _ = init(project, columns, "--time", "t", "--set", "folds.kind=random", "--force")
    assert all(("window" in entry or "since" in entry) and "target" not in entry for entry in job.get("features", []))


def test_a_drifting_label_gets_the_day(project, random):
    """Without it, later rows would be given the mean level, which is 5 below the latest."""
    days, x = np.arange(2000) // 10, random.normal(size=2000)
    columns = {"t": days * DAY, "x": x, "y": days / 20 + x}
    init(project, columns, "--time", "t", is_test=(is_test := days >= 190))
    assert np.abs(project.run().values("prediction", "predictions") - columns["y"][is_test]).mean() < 2


def test_a_statistic_of_other_rows_is_found(project, random):
    """The label follows a row's distance from its card's mean, and the cards are too many to learn one by one."""
    card, level = random.integers(0, 1500, 9000), 10 * random.normal(size=1500)
    offset = random.normal(size=9000)
    columns = {"card": np.char.add("c", card.astype(str)), "amount": level[card] + offset}
    job, out = init(project, columns | {"y": coins(random, 3 * offset)})
    assert {"aggregate": ["amount"], "by": ["card"], "stats": ["difference"]} in job["features"]
    assert printed_score(out) > 0.85 > 0.65 > printed_score(out, "the raw columns")


def test_entities_that_are_new_in_the_test_rows_are_validated_as_groups(project, random):
    columns = clutter(random, 5000)
    columns["y"] = coins(random, 3 * random.normal(size=400)[columns["card"]] + columns["x"])
    job, out = init(project, columns, is_test=(is_test := columns["card"] % 4 == 0))
    assert job["folds"] == {"kind": "group", "by": ["card"]}
    assert {"card"} not in keys_of(job, "target")
    assert printed_score(out) == pytest.approx(auc_of_run(project, columns["y"][is_test]), abs=0.1)


def test_classes(project, random):
    columns = {"card": random.integers(0, 150, 1500), "x": random.normal(size=1500)}
    scores = 2 * random.normal(size=(150, 3))[columns["card"]] + random.gumbel(size=(1500, 3))
    job, out = init(project, columns | {"y": np.array(["ash", "elm", "oak"])[scores.argmax(axis=1)]})
    assert keys_of(job, "target")[0] == {"card"}
    assert project.run().metrics["logloss"] < 0.8 * printed_score(out, "a constant")


def test_two_alike_texts_are_paired(project, random):
    words = ["".join(random.choice(list("abcdefghij"), 6)) for _ in range(300)]
    names = [" ".join(random.choice(words, 3)) for _ in range(1200)]
    same = random.random(600) < 0.3
    other = [
        f"{name} ltd" if alike else names[600 + row] for row, (name, alike) in enumerate(zip(names, same, strict=False))
    ]
    job, out = init(project, {"left": names[:600], "right": other, "y": same.astype(int)})
    assert {"pair": ["left", "right"]} in job["features"]
    assert job["model"]["drop"] == ["left", "right"]
    assert printed_score(out) > 0.98


def test_roles_markers_and_a_column_that_gives_the_label_away(project, random):
    rows, y = 1000, random.integers(0, 2, 1000)
    columns = {
        "number": np.arange(rows) + 7,
        "same": np.ones(rows),
        "remark": [f"note number {row}" for row in random.permutation(rows)],
        "visits": np.where(random.random(rows) < 0.1, -1, random.poisson(5, rows)),
        "change": random.integers(-3, 4, rows),
        "height": np.where(random.random(rows) < 0.1, "?", random.normal(170, 9, rows).round(1).astype(str)),
        "refund": y * random.uniform(5, 50, rows),
        "y": np.array(["No", "Yes"])[y],
    }
    job, out = init(project, columns)
    assert job["data"] == {
        "train": "train.parquet",
        "target": "y",
        "positive": "Yes",
        "pooled": False,
        "missing": {"visits": -1},
        "id": "number",
    }
    assert '"refund" alone predicts the label' in out
    assert set(project.run().model_inputs()) == {"remark", "visits", "change", "height_number", "refund"}

    job, out = init(project, columns, "--force", "--set", "model.drop=refund")
    assert "alone predicts" not in out
    assert printed_score(out) < 0.62


@pytest.mark.parametrize(
    "names",
    [
        ("a: b, #c", 'say "x"', "größe [m]"),
        ("null", "no", "select"),
        ("t*", "1e3", "it's\na"),
        ("fold", "k", "k_count"),
    ],
)
@pytest.mark.slow
def test_odd_names_survive_yaml_and_sql(project, random, names):
    columns = clients(random, 4000)
    time, card, age = names
    job, _ = init(
        project, {time: columns["t"], card: columns["card"], age: columns["age"], "y": columns["y"]}, "--time", time
    )
    assert job["data"]["time"] == time
    assert {card, f"{age}_start"} in keys_of(job, "target")
    assert project.run().metrics["auc"] > 0.7


@pytest.mark.parametrize("rows", [6, 30, 60])
def test_a_tiny_table_gets_a_job_that_runs(project, random, rows):
    init(project, tables.six_rows() if rows == 6 else clutter(random, rows) | {"y": np.arange(rows) % 10 == 0})
    assert 0 <= project.run().metrics["auc"] <= 1


def test_columns_of_any_type(project, random):
    k, x = random.integers(0, 30, 300), random.normal(size=300)
    columns = {
        "list": [[1]] * 300,
        "bytes": [b"a", b"b"] * 150,
        "duration": pa.array(k * 5, pa.duration("s")),
        "infinite": np.where(x > 1, np.inf, k),
        "huge": x * 1e300,
        "empty": pa.nulls(300),
        "date": pa.array((k * 40).astype("i4"), pa.date32(), mask=x > 1),
        "dictionary": pa.array(k.astype(str)).dictionary_encode(),
    }
    init(project, columns | {"y": 3 * random.normal(size=30)[k] + random.normal(size=300) > 0})
    assert project.run().metrics["auc"] > 0.8


def test_the_users_folds_and_model_stand(project, random):
    columns = clutter(random, 600)
    columns["y"] = coins(random, 3 * random.normal(size=25)[columns["shop"]])
    settings = ["folds.kind=group", "folds.by=card", "model.kind=stack", "model.members=[logistic, naive_bayes]"]
    job, out = init(project, columns, *(word for setting in settings for word in ("--set", setting)))
    assert job["folds"] == {"kind": "group", "by": "card"}
    assert (job["model"]["kind"], job["model"]["members"]) == ("stack", ["logistic", "naive_bayes"])
    assert 'whole groups of "card"' in out
    assert printed_score(out) > 0.8


def test_a_large_table_is_sampled_by_whole_entities(project, random, monkeypatch):
    monkeypatch.setattr(harness.sample, "MOST_ROWS", 4000)
    user = np.sort(random.integers(0, 4000, 20_000))
    columns = {"user": np.char.add("u", user.astype(str)), "y": coins(random, 3 * random.normal(size=4000)[user])}
    job, out = init(project, columns)
    assert "of the 20,000 training rows, with all the rows of each user" in out
    assert keys_of(job, "target") == [{"user"}]
    assert printed_score(out) > 0.78  # A fifth of the rows, drawn one by one, would leave most users a single row.


@pytest.mark.parametrize(("labels", "positive"), [([0, 0, 1], None), ("aab", "b"), ("abc", None), ([1, 2, 3], None)])
def test_a_class_of_one_row_is_in_the_sample(project, random, monkeypatch, labels, positive):
    monkeypatch.setattr(harness.sample, "MOST_ROWS", 200)
    y = [labels[0], labels[1]] * 2000 + [labels[2]]
    job, _ = init(project, {"x": random.normal(size=len(y)), "y": y}, "--set", "model={kind: lightgbm, max_rounds: 2}")
    assert job["data"].get("positive") == positive


def test_when_the_time_is_up_a_job_is_still_written(project, random, monkeypatch):
    monkeypatch.setattr(harness.budget, "time", SimpleNamespace(monotonic=lambda: float("inf")))
    _, out = init(project, clients(random, 1000), "--time", "t")
    assert "The time ran out" in " ".join(out.split())
    assert project.command("check").status == 0


def test_a_setting_gets_it_through_an_ambiguous_file_and_is_kept(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "old.csv").write_bytes(
        "größe,y\n".encode("cp1252") + b"".join(b"%d.5,%d\n" % (n, n % 2) for n in range(40))
    )
    arguments = ["init", "old.csv", "--target", "y", "--out", "jobs/old.yaml"]
    refused = harness.command(*arguments)
    assert refused.status == 2
    assert "encoding" in refused.err and "--set" in refused.err
    assert sorted(path.name for path in project.folder.iterdir()) == ["old.csv"]

    assert harness.command(*arguments, "--set", "data.csv.encoding=cp1252").status == 0
    data = yaml.safe_load((project.folder / "jobs/old.yaml").read_text())["data"]
    assert (data["train"], data["csv"]) == ("../old.csv", {"encoding": "cp1252"})
    assert harness.command("run", "jobs/old.yaml").status == 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, ["--time", "xx"], 'no column named "xx". Did you mean "x"?'),
        ({"y": [1] * 6}, [], "has one class only"),
        ({"x": [1, 2, None, 4, 5, 6]}, ["--time", "x"], 'the time "x" is missing in some rows'),
        ({"id": [1, 2, None, 4, 5, 6]}, ["--id", "id"], 'the id "id" is missing'),
        ({"id": [1, 2, 2, 4, 5, 6]}, ["--id", "id"], "the id 2 has two different rows"),
        ({}, ["--set", "model.metrc=auc"], 'Did you mean "metric"?'),
        ({}, ["--set", "model.drop=[id, k, x]"], "no column to learn from"),
        ({}, ["--out", "train.parquet"], "ends in .yaml"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(project, change, options, message):
    train = project.write("train.parquet", tables.six_rows() | change)
    ended = harness.command("init", train, "--target", "y", "--out", project.job_file, *options)
    assert (ended.status, ended.out) == (2, "")
    assert message in ended.err
    assert [path.name for path in project.folder.iterdir()] == ["train.parquet"]
    assert len(pq.read_table(train)) == 6


def test_a_job_file_is_not_replaced_unasked(project):
    train = project.write("train.parquet", tables.six_rows())
    project.write("job.yaml", "mine")
    ended = harness.command("init", train, "--target", "y", "--out", project.job_file)
    assert ended.status == 2
    assert "--force" in ended.err
    assert project.job_file.read_text() == "mine"


def test_an_exposure_counts_in_the_search_and_in_the_printed_score(project, random):
    """Segments differ in their exposure alone, so there is nothing to encode."""
    segment = random.integers(0, 200, 8000)
    years = random.uniform(0.05, 2, 200)[segment]
    columns = {"segment": np.char.add("s", segment.astype(str)), "x": random.normal(size=8000), "years": years}
    job, out = init(project, columns | {"y": random.poisson(years)}, "--set", "data.exposure=years")
    assert not keys_of(job, "target")
    assert printed_score(out) == pytest.approx(project.run().metrics["deviance"], rel=0.08)


def test_the_search_follows_the_rows_that_weigh(project, random):
    """A fifth of the rows have nearly all the weight. Their label follows the card, and the others' the shop."""
    columns = {name: random.integers(0, 120, 8000) for name in ("card", "shop")}
    is_heavy, effects = random.random(8000) < 0.2, 3 * random.normal(size=120)
    y = coins(random, effects[np.where(is_heavy, columns["card"], columns["shop"])])
    columns = {name: np.char.add("c", codes.astype(str)) for name, codes in columns.items()}
    job, out = init(project, columns | {"w": np.where(is_heavy, 1, 0.001), "y": y}, "--set", "data.weight=w")
    assert keys_of(job, "target")[0] == {"card"}
    assert printed_score(out) == pytest.approx(project.run().metrics["auc"], abs=0.07)


def test_new_entities_get_group_folds_though_most_have_one_row(project, random):
    patient = np.repeat(np.arange(1500), random.geometric(0.8, 1500))
    x = random.normal(size=len(patient))
    job, _ = init(project, {"patient": patient * 7, "x": x, "y": coins(random, x)}, is_test=patient % 4 == 0)
    assert job["folds"] == {"kind": "group", "by": ["patient"]}


def test_free_text_stays_a_model_input(project, random):
    words = np.array(["".join(random.choice(list("abcdefghij"), 6)) for _ in range(100)])
    chosen = random.integers(0, 100, (1500, 5))
    y = coins(random, 2 * random.normal(size=100)[chosen].sum(axis=1))
    _, out = init(project, {"remark": [" ".join(row) for row in words[chosen]], "x": random.normal(size=1500), "y": y})
    assert printed_score(out) == pytest.approx(project.run().metrics["auc"], abs=0.05)
    assert printed_score(out) > 0.85


def test_from_python_numbers_are_numbers_and_text_is_text(random):
    x = random.normal(size=400)
    rows = pa.table({"010": x, "no": np.where(x > 0, "1", "2")})
    job = keyfold.init(rows, "no", model={"params": {"num_leaves": 4}}, folds={"count": 3})
    assert job["data"] == {"target": "no", "positive": "1", "pooled": False}
    assert (job["model"]["params"], job["folds"]["count"]) == ({"num_leaves": 4}, 3)


@pytest.mark.parametrize("options", [[], ["--id", "id"]])
def test_rows_that_were_delivered_twice_count_once(project, random, options):
    rows = pa.table(clutter(random, 1500) | {"y": random.integers(0, 2, 1500)})
    project.write("train/a.parquet", rows)
    project.write("train/b.parquet", rows[::-1] if options else rows)
    ended = harness.command("init", project.folder / "train", "--target", "y", "--out", project.job_file, *options)
    assert "on 300 rows" in ended.out
    assert printed_score(ended.out) < 0.6
