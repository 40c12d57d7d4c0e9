import shutil

import pyarrow as pa
import pytest

from keyfold.commands import score as scoring
from keyfold.config.load import load_job
from keyfold.io.location import Location
from keyfold.progress import SILENT
from tests.batches import EVERY_FAMILY, assert_as_one_build, day, define_daily, read, refused, score
from tests.harness import SEVERAL, Project

BATCH = day(2, 250)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("fitted"))
    project.define(day(0, 300), day(1).drop_columns("y"), {"id": "id"}, engine=SEVERAL, **EVERY_FAMILY.sections()).run()
    return project


@pytest.fixture(scope="module")
def scored(fitted):
    return score(fitted, fitted.write("batch.parquet", BATCH.drop_columns("y")))


def test_a_batch_is_pooled_with_the_state_and_changes_nothing(fitted, scored, runner, tmp_path):
    before = fitted.stored()
    scoring.score(
        load_job(fitted.job_file), str(fitted.folder / "batch.parquet"), Location.parse(str(tmp_path)), runner, SILENT
    )
    assert_as_one_build(read(tmp_path), [day(0, 300), day(1).drop_columns("y")], BATCH)
    assert read(tmp_path)["prediction"].equals(scored["prediction"])
    assert fitted.stored() == before


def test_the_test_file_scores_as_published_also_through_a_link(fitted, tmp_path):
    (tmp_path / "link.parquet").symlink_to(fitted.folder / "test.parquet")
    published = fitted.show()
    for file in fitted.folder / "test.parquet", tmp_path / "link.parquet":
        rows = score(fitted, file)
        assert rows.drop_columns("prediction").equals(published.table("test"))
        assert rows["prediction"].equals(published.table("predictions")["prediction"])


def test_a_copy_is_known_by_its_bytes_and_partition(tmp_path):
    project = Project(tmp_path)
    train, test = project.write("train/day=1/a.csv", "k,y\na,0\nb,1\n"), project.write("test/day=2/a.csv", "k\na\nc\n")
    project.define(tmp_path / "train", tmp_path / "test", features=[{"count": "k"}]).features()

    def counts(name, text):
        return score(project, project.write(name, text))["k_count"].to_pylist()

    assert counts("copy/day=2/b.csv", test.read_text()) == [2, 1]
    assert counts("other/day=2/b.csv", "k\na\nd\n") == [3, 1]
    assert counts("copy/day=3/b.csv", test.read_text()) == [3, 2]
    ended = project.command("score", project.write("copy/day=1/b.csv", train.read_text()), "--out", tmp_path / "no")
    assert ended.status == 2
    assert "holds training rows" in ended.err


def test_a_column_named_as_the_pattern_for_all_hides_no_other(tmp_path):
    published = Project(tmp_path).define({"*": [1, 1], "k": [1, 2], "y": [0, 1]}, features=[{"count": "*"}]).features()
    assert published.table("train").column_names == ["*", "k", "y", "*_count", "fold"]


@pytest.mark.parametrize("name", ["prediction", "Probability_b"])
@pytest.mark.parametrize("role", ["derive", "id", "weight"])
def test_no_column_shares_a_name_with_the_models_output(project, name, role):
    train = {"x" if role == "derive" else name: range(1, 7), "y": list("abcabc")}
    project.define(train, **({"derive": {name: "x"}} if role == "derive" else {"data": {role: name}}))
    assert f'"{name}" clashes with the model' in project.refusal()


def test_a_column_that_had_no_value_takes_numbers_but_not_times_for_its_least(project):
    train = {"k": [1, 1], "v": pa.nulls(2), "y": [0, 1]}
    project.define(train, features=[{"aggregate": "v", "by": "k", "stats": "min"}]).features()
    assert score(project, project.write("numbers.parquet", {"k": [1], "v": [2.5]}))["v_min_by_k"].to_pylist() == [2.5]
    dates = project.write("dates.parquet", {"k": [1], "v": pa.array([3], pa.date32())})
    assert '"v" had no value' in refused(project.command("score", dates, "--out", project.folder / "scores"))


def test_a_moved_project_still_knows_its_files(tmp_path):
    project = Project(tmp_path / "old").define(day(0), day(1), features=[{"count": "card"}])
    expected = project.features().values("card_count", "test")
    moved = Project(shutil.move(project.folder, tmp_path / "new"))
    assert score(moved, moved.folder / "test.parquet")["card_count"].to_pylist() == expected


def with_column(name, values):
    return BATCH.set_column(BATCH.column_names.index(name), name, values)


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("labelled.parquet", BATCH),
        ("dummy.parquet", with_column("y", pa.array(["?"] * 250))),
        ("reversed.parquet", BATCH.select(BATCH.column_names[::-1])),
        ("capitals.parquet", BATCH.rename_columns([name.upper() for name in BATCH.column_names])),
        ("floats.parquet", with_column("card", BATCH["card"].cast(pa.float32()))),
        ("dictionary.parquet", with_column("shop", BATCH["shop"].dictionary_encode())),
        ("text.csv", BATCH),
        ("dummy.csv", with_column("y", pa.array(["unknown"] * 250))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_form_of_a_batch_changes_nothing(fitted, scored, name, batch):
    assert score(fitted, fitted.write(name, batch)).select(scored.column_names).to_pydict() == scored.to_pydict()


def test_a_csv_batch_is_read_with_the_saved_types(fitted):
    rows = score(fitted, fitted.write("digits.csv", "id,card,shop,amount,items\n1,0,007,,\n2,0,7,,\n"))
    assert rows["shop"].to_pylist() == ["007", "7"]
    assert rows["amount"].type == pa.float64()


def test_a_batch_with_only_some_categories_keeps_their_codes(project):
    project.define({"k": list("abc") * 100, "y": [0, 0, 1] * 100}, {"k": list("abc")})
    expected = project.run().values("prediction", "predictions")
    assert expected[2] > expected[0]
    assert score(project, project.write("c.parquet", {"k": ["c"]}))["prediction"].to_pylist() == expected[2:]


def test_a_new_key_counts_itself_and_gets_the_prior(project):
    features = [{"count": "k"}, {"target": "k", "smoothing": 0}]
    project.define({"k": [1, 2, 3, 5, 6], "y": [1, 1, 1, 1, 0]}, features=features).features()
    rows = score(project, project.write("new.parquet", {"k": [4, 5]}))
    assert rows.to_pydict() == {"k": [4, 5], "k_count": [1, 2], "k_target": [pytest.approx(0.8), 1]}


def test_an_earlier_score_is_replaced_and_other_files_stay(fitted):
    notes = fitted.write("scores/notes.txt", "mine")
    assert len(score(fitted, fitted.write("large.parquet", BATCH))) == 250
    assert len(score(fitted, fitted.write("small.parquet", BATCH[:3]))) == 3
    assert sorted(file.name for file in notes.parent.iterdir()) == [
        "_summary.json",
        "notes.txt",
        "scored-000000.parquet",
    ]


@pytest.mark.parametrize(
    ("name", "batch", "cause"),
    [
        ("train.parquet", None, "holds training rows"),
        ("absent.parquet", None, "no file or folder"),
        ("empty.parquet", BATCH[:0], "is empty"),
        ("narrow.parquet", BATCH.drop_columns("card"), 'lacks "card"'),
        ("made.parquet", BATCH.append_column("card_count", BATCH["id"]), "makes itself"),
        ("words.parquet", with_column("card", BATCH["shop"]), '"card"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_batch_is_refused_and_leaves_nothing(fitted, tmp_path, name, batch, cause):
    file = fitted.folder / name if batch is None else fitted.write(name, batch)
    assert cause in refused(fitted.command("score", file, "--out", tmp_path / "scores"))
    assert not list(tmp_path.glob("scores/*"))


@pytest.mark.parametrize("out", ["out/runs/x", "days", "days/scores", "job.yaml"])
def test_a_bad_out_is_refused(project, out):
    define_daily(project).features()
    assert "--out" in refused(project.command("score", project.write("b.csv", BATCH), "--out", project.folder / out))


def test_a_changed_job_is_refused(project):
    project.define(day(0), day(1), features=[{"count": "card"}]).features()
    arguments = "score", project.write("new.parquet", day(2)), "--out", project.folder / "scores"
    assert '"features" changed' in refused(project.command(*arguments, "--set", "features[0].count=shop"))
    assert "needs a model" in refused(project.command(*arguments, "--explain"))
