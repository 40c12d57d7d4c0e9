import os

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from keyfold.commands import append as appending
from keyfold.config.load import load_job
from keyfold.engine.state.merging import MOST_SEGMENTS
from keyfold.io.location import Location
from keyfold.progress import SILENT
from keyfold.store.runs import Store
from tests.batches import append, assert_as_one_build, day, define_daily, done, read, refused, score
from tests.harness import SEVERAL, always_on_both_runners

PROBE = day(40)


def assert_state_holds(project, history):
    assert_as_one_build(score(project, project.write("probe.parquet", PROBE)), history, PROBE)


def ids(*tables):
    return sorted(id_ for table in tables for id_ in table["id"].to_pylist())


def segments(project):
    """The names of the input files in each segment of the job's own rows."""
    store = Store.of(load_job(project.job_file))
    held = store.catalog(store.published().state).segments
    return {segment.folder: [chunk.name for chunk in segment.chunks] for segment in held if segment.table == "rows"}


def test_twenty_daily_appends_equal_one_full_build(project):
    published = define_daily(project, 1500, engine={"split_rows": 500, "buckets": 3}, keep=2).run()
    history, most = [day(0, 1500)], 0
    for number in range(1, 21):
        history.append(day(number))
        project.write(f"days/{number:02}.{'csv' if number % 10 == 3 else 'parquet'}", history[-1])
        done(append(project))
        most = max(most, len(segments(project)))
    assert most == MOST_SEGMENTS
    # The index has come through the merges, and needs no old input.
    resent = project.write("resent.csv", day(2))
    assert "holds training rows" in refused(project.command("score", resent, "--out", project.folder / "scores"))
    assert_state_holds(project, history)
    assert ids(read(project.folder / "appended")) == ids(*history[1:])
    assert project.show().overview["paths"] == published.overview["paths"]
    assert len(published.table("train")) == 1500

    appended = score(project, project.folder / "probe.parquet").drop_columns("prediction")
    project.features()
    rebuilt = score(project, project.folder / "probe.parquet")
    for name in appended.column_names:
        pd.testing.assert_series_equal(appended[name].to_pandas(), rebuilt[name].to_pandas(), rtol=1e-6, obj=name)


@always_on_both_runners
def test_new_rows_are_scored_before_their_labels_join(project, runner):
    define_daily(project, engine=SEVERAL).run()
    expected = score(project, project.write("days/01.parquet", day(1, 250)))
    appending.append(load_job(project.job_file), Location.parse(str(project.folder / "appended")), runner, SILENT)
    assert read(project.folder / "appended").equals(expected)
    assert_as_one_build(expected, [day(0, 300)], day(1, 250))
    assert_state_holds(project, [day(0, 300), day(1, 250)])


def test_new_test_files_count_once_and_their_labels_never(project):
    project.write("later/a.parquet", day(1).drop_columns("y"))
    define_daily(project, data={"test": "later"}).features()
    file = project.write("later/b.parquet", day(2))
    project.write("days/03.parquet", day(3))
    done(append(project))
    history = [day(0, 300), day(1).drop_columns("y"), day(3)]
    assert_as_one_build(score(project, file), history, day(2))
    assert_state_holds(project, [*history, day(2).drop_columns("y")])
    assert "holds training rows" in refused(
        project.command("score", project.folder / "days/03.parquet", "--out", file.parent.parent / "s")
    )


def test_with_nothing_new_nothing_is_written(project):
    define_daily(project).features()
    project.write("days/01.parquet", day(1))
    done(append(project))
    project.write("days/02.parquet.tmp", "half a fi")
    before = project.stored(), read(project.folder / "appended")
    assert "nothing to do" in done(append(project)).out
    assert (project.stored(), read(project.folder / "appended")) == before


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "step", ["/state/", "/_attempt-", "appended/01", "_rows/", "catalog.json", "manifest.json", "current.json"]
)
def test_an_interrupted_append_counts_once_though_more_files_arrive(project, monkeypatch, step, when):
    define_daily(project, engine={"split_rows": 100, "buckets": 1}).features()
    project.write("days/01.parquet", day(1, 230))
    move = os.replace

    def fail_at_step(source, destination):
        if step not in destination or when == "after":
            move(source, destination)
        if step in destination:
            raise OSError("cut off")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fail_at_step)
        assert "cut off" in refused(append(project), status=1)
    project.write("days/00-late.parquet", day(2, 20))  # It sorts first, and could share a split.
    done(append(project))
    assert ids(read(project.folder / "appended")) == ids(day(1, 230), day(2, 20))
    assert_state_holds(project, [day(0, 300), day(1, 230), day(2, 20)])


def test_a_file_mended_after_its_append_was_undone_is_scored_once(project):
    define_daily(project, engine=SEVERAL).features()
    project.write("days/01.parquet", day(1, 300))
    done(append(project))
    done(project.command("rollback"))
    project.write("days/01.parquet", day(1, 170))
    done(append(project))
    assert ids(read(project.folder / "appended")) == ids(day(1, 170))
    assert_state_holds(project, [day(0, 300), day(1, 170)])


def test_old_inputs_are_not_opened_and_only_a_small_segment_is_written(project, monkeypatch):
    old = project.write("days/00.parquet", {"k": range(100_000), "y": [0, 1] * 50_000})
    project.define(old.parent, features=[{"count": "k"}, {"target": "k"}]).features()
    before, opened, open_ = project.stored(), [], Location.open
    monkeypatch.setattr(Location, "open", lambda place: opened.append(place.path) or open_(place))
    new = project.write("days/01.parquet", {"k": [5, -1], "y": [0, 1]})
    done(append(project))
    assert str(new) in opened
    assert str(old) not in opened
    assert read(project.folder / "appended")["k_count"].to_pylist() == [2, 1]
    after = project.stored()
    assert [file.name for file in before if before[file] != after[file]] == ["current.json"]
    state = sum(len(content) for file, content in before.items() if "state" in file.parts)
    assert sum(len(after[file]) for file in after.keys() - before.keys()) < state / 50


@pytest.mark.parametrize("column", ["shop", "amount", "items"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_was_all_missing_at_the_build(project, column, suffix):
    first = day(0, 300).drop_columns(column).append_column(column, pa.nulls(300))
    define_daily(project)
    (project.folder / "days/00.parquet").unlink()
    project.write(f"days/00.{suffix}", first)
    project.run()
    assert_state_holds(project, [first])
    project.write(f"days/01.{suffix}", day(1))
    done(append(project))
    assert_state_holds(project, [first, day(1)])


def test_empty_files_and_rows_that_the_filter_leaves_out(project):
    define_daily(project, data={"where": "id < 10000 or id >= 20000"}).features()
    for number, rows in (3, day(3)[:0]), (1, day(1)), (2, day(2)):
        project.write(f"days/{number:02}.parquet", rows)
        done(append(project))
    assert ids(read(project.folder / "appended")) == ids(day(2))
    assert_state_holds(project, [day(0, 300), day(2)])


@pytest.mark.parametrize(("setting", "cause"), [("data.where=card > 0", "data.where"), ("folds.seed=1", '"folds"')])
def test_a_changed_job_is_refused(project, setting, cause):
    define_daily(project).features()
    project.write("days/01.parquet", day(1))
    before, message = project.stored(), refused(append(project, "--set", setting))
    assert cause in message
    assert "keyfold refresh" in message
    assert project.stored() == before


def test_a_correction_costs_only_the_segment_that_holds_its_file(project):
    define_daily(project).features()
    for number in 1, 2:
        project.write(f"days/0{number}.parquet", day(number))
        done(append(project))
    before = segments(project)
    project.write("days/01.parquet", pa.concat_tables([day(1)[5:], day(7, 10)]))
    assert "1 changed" in done(append(project)).err
    assert [names for key, names in segments(project).items() if key not in before] == [["01.parquet"]]
    assert ids(read(project.folder / "appended")) == ids(day(1), day(2), day(7, 10))
    assert_state_holds(project, [day(0, 300), day(1)[5:], day(2), day(7, 10)])


def test_a_new_row_in_a_corrected_file_is_scored_as_score_would(project):
    define_daily(project).run()
    expected = score(project, project.write("new.parquet", day(1)))
    project.write("days/00.parquet", pa.concat_tables([day(0, 300)[10:], day(1)]))
    done(append(project))
    assert read(project.folder / "appended").equals(expected)
    assert "shrank" not in project.command("refresh").err


def test_a_file_that_widens_a_key_and_gains_rows_does_not_show_them_their_labels(project):
    days = project.write("days/0.parquet", {"id": [1, 2], "k": [1, 2], "y": [0, 1]}).parent
    project.define(days, data={"id": "id"}, features=[{"target": "k", "smoothing": 0}, {"count": "k"}]).features()
    keys = pa.array([1, 2, 1]).cast(pa.decimal128(22, 2))
    project.write("days/0.parquet", {"id": [1, 2, 3], "k": keys, "y": [0, 1, 1]})
    done(append(project))
    assert read(project.folder / "appended").select(["id", "k_target", "k_count"]).to_pylist() == [
        {"id": 3, "k_target": 0, "k_count": 2}
    ]
    assert score(project, project.write("new.parquet", {"id": [4], "k": [1]}))["k_target"].to_pylist() == [0.5]


@pytest.mark.parametrize("key", ["city", "k"])
def test_a_side_table_may_grow_and_change(project, key):
    project.write("side/a.parquet", {"k": [1, 2], "city": ["x", "y"]})
    days = project.write("days/0.parquet", {"k": [1, 2], "y": [0, 1]}).parent
    project.define(days, data={"join": {"table": "side", "key": "k"}}, features=[{"count": key}]).features()
    project.write("side/b.parquet", {"k": [3], "city": ["x"]})
    project.write("days/1.parquet", {"k": [3], "y": [1]})
    done(append(project))
    assert read(project.folder / "appended")[f"{key}_count"].to_pylist() == [2 if key == "city" else 1]
    project.write("side/b.parquet", {"k": [3], "city": ["y"]})
    done(append(project))
    scored = score(project, project.write("new.parquet", {"k": [2]}))
    assert scored[f"{key}_count"].to_pylist() == [3 if key == "city" else 2]


def test_a_side_file_on_the_id_costs_only_the_segments_that_may_hold_its_ids(project):
    project.write("side/0.parquet", {"id": [1], "city": ["x"]})
    days = project.write("days/0.parquet", {"id": [1, 2], "y": [0, 1]}).parent
    project.define(days, data={"id": "id", "join": {"table": "side", "key": "id"}}, features=[{"count": "city"}])
    project.features()
    built = segments(project)
    project.write("side/1.parquet", {"id": [3, 9], "city": ["x", "x"]})
    project.write("days/1.parquet", {"id": [3, 4], "y": [0, 1]})
    done(append(project))
    assert built.keys() < segments(project).keys()
    probe = project.write("new.parquet", {"id": [9]})
    assert score(project, probe)["city_count"].to_pylist() == [3]
    project.write("side/late.csv", {"id": [2], "city": ["x"]})
    done(append(project))
    assert score(project, probe)["city_count"].to_pylist() == [4]


def test_a_broken_batch_is_held_back_until_it_is_accepted(project):
    define_daily(project, 2000).run()
    rows = day(1, 500)
    project.write("days/01.parquet", rows.set_column(3, "amount", pc.multiply(rows["amount"], 100)))
    before = project.stored()
    assert '"amount"' in refused(append(project))
    assert project.stored() == before
    assert not (project.folder / "appended").exists()
    done(append(project, "--accept", "--explain"))
    assert "contribution_base" in read(project.folder / "appended").column_names


def test_late_labels_are_corrected_without_feeding_their_rows_again(project):
    def write_day(number):
        rows = {"id": range(10 * number, 10 * number + 10), "at": [86_400 * (20_000 + number)] * 10, "k": [1] * 10}
        return project.write(f"days/{number}.parquet", rows)

    def report(id_, number):
        project.write(f"reports/{id_}.parquet", {"id": [id_], "at": [86_400 * (20_000 + number)]})

    def share():
        probe = project.write("new.parquet", {"id": [-1], "at": [86_400 * 20_100], "k": [1]})
        return score(project, probe)["k_target"][0].as_py()

    days = [write_day(number) for number in range(6)]
    report(0, 1)
    report(25, 3)
    data = {"id": "id", "time": "at", "labels": {"from": "reports", "default": 0, "final_after": "2d"}}
    tables = {"reports": {"path": "reports", "time": "at", "derive": {"y": "1"}}}
    features = [{"target": "k", "smoothing": 0}]
    project.define(days[0].parent, data=data, tables=tables, features=features, folds={"kind": "random"}).features()
    write_day(6)
    done(append(project))
    [(built, names), *_] = segments(project).items()
    assert names == [f"{number}.parquet" for number in range(6)]
    newest = write_day(7)
    report(55, 7)
    done(append(project))
    assert built in segments(project)
    assert share() == pytest.approx(3 / 60)
    report(3, 6)  # Later than it should be.
    done(append(project))
    assert share() == pytest.approx(4 / 60)
    newest.unlink()
    (project.folder / "reports/55.parquet").unlink()
    done(append(project))
    assert share() == pytest.approx(3 / 50)
