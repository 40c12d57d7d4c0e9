"""Named models. A challenger must score as it does in a twin where it is the current model."""

import json

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import keyfold
from tests.batches import done, refused
from tests.commands.shop import FEATURES, appended, arrive, define, scored, shop

WIDER = [*FEATURES, {"nunique": "device", "by": "shop", "window": "1d"}, {"count": "device"}]


@pytest.fixture
def three(tmp_path):
    """A project with a champion and a challenger, and a twin for each."""
    project, champion, challenger = shop(tmp_path / "a"), shop(tmp_path / "b"), shop(tmp_path / "c", features=WIDER)
    project.run(), champion.run(), challenger.run()
    done(define(project, WIDER).command("run", "--as", "wider"))
    return define(project), champion, challenger


def a_day(projects, day):
    for project in projects:
        arrive(project, day)
    return [appended(project, f"{day}") for project in projects]


def pointer(project):
    return json.loads((project.folder / "out/current.json").read_text())


def test_a_challenger_is_kept_up_and_promoted(three):
    project, champion, challenger = three
    assert project.show().overview["features"] == champion.show().overview["features"]
    assert "nothing to do" in done(project.command("refresh")).err
    for day in 4, 5:
        own, expected, _ = a_day(three, day)
        assert own.equals(expected)
    assert scored(project, 6, "--model", "wider").equals(scored(challenger, 6))
    for each in three:
        arrive(each, 6)
    assert appended(project, "6", "--model", "wider").equals(appended(challenger, "6"))
    appended(champion, "6")
    assert scored(project, 7).equals(scored(champion, 7))
    assert "next `refresh`" in done(project.command("promote", "wider")).out
    assert not list((project.folder / "out/runs" / pointer(project)["current"]).rglob("*.parquet"))
    assert scored(project, 7).equals(scored(challenger, 7))
    done(project.command("rollback"))
    assert scored(project, 7).equals(scored(champion, 7))


def test_two_models_share_the_state_of_their_common_operators(three):
    def operator_files(project):
        run = project.folder / "out/runs" / pointer(project)["current"]
        return len({file.parent for file in run.rglob("part-*.parquet")})

    a_day(three, 4)
    both, champion, challenger = map(operator_files, three)
    assert champion < challenger == both


def test_a_refresh_keeps_a_challenger_up_with_the_rows_that_it_takes_in(three):
    project, _, challenger = three
    arrive(project, 4), arrive(challenger, 4)
    for each in project, challenger:
        (each.folder / "days/00.parquet").unlink()
    done(project.command("refresh", "--accept")), appended(challenger, "4")
    assert scored(project, 5, "--model", "wider").equals(scored(challenger, 5))


def test_appends_push_no_model_out_and_an_earlier_one_catches_up(tmp_path):
    project, twin = shop(tmp_path / "a", keep=2), shop(tmp_path / "b")
    first = project.run().overview["run"]
    twin.run()
    a_day([project, twin], 4)
    done(define(project, WIDER, keep=2).command("refresh", "--accept"))
    for day in range(5, 9):
        a_day([project, twin], day)
    assert [run["command"] for run in project.show().overview["runs"]] == ["run", "refresh", "append", "append"]
    arrive(project, 9), arrive(twin, 9)
    assert scored(project, 10, "--model", first).equals(scored(twin, 10))
    assert appended(project, "9", "--model", first).equals(appended(twin, "9"))
    done(project.command("promote", first))
    own, expected = a_day([project, twin], 10)
    assert own.equals(expected)


def test_a_name_outlives_keep_rollbacks_and_a_lost_pointer(three):
    project, _, challenger = three
    done(project.command("rollback"))
    a_day([project, challenger], 4)
    (project.folder / "out/current.json").unlink()
    done(project.command("rollback"))
    done(define(project, keep=1).command("refresh", "--accept"))
    assert len(pointer(project)["kept"]) == 1
    assert scored(project, 5, "--model", "wider").equals(scored(challenger, 5))


def test_nothing_of_a_person_stays_after_refresh_and_forget(tmp_path):
    def traces():
        return [file for file in (tmp_path / "out").rglob("*") if file.is_file() and holds(file)]

    def holds(file):
        return b"Jane" in (
            str(pq.read_table(file).to_pydict()).encode() if file.suffix == ".parquet" else file.read_bytes()
        )

    project, features = shop(tmp_path, keep=1), [*WIDER, {"code": "shop"}]
    day = pq.read_table(file := tmp_path / "days/01.parquet")
    is_hers = pc.equal(day["shop"], "new 1")
    pq.write_table(day.set_column(3, "shop", pc.if_else(is_hers, "Jane", day["shop"])), file)
    project.run()
    done(define(project, features, keep=1).command("run", "--as", "wider"))
    pq.write_table(day.filter(pc.invert(is_hers)), file)
    said = done(define(project, keep=1).command("refresh", "--accept")).err
    assert traces()
    assert "keyfold forget" in said and '"wider"' in said
    done(project.command("forget", "wider"))
    assert not traces()
    assert 'no kept model is named "wider"' in refused(project.command("promote", "wider"))
    assert scored(project, 5)["prediction"].null_count == 0


def test_a_challenger_that_cannot_read_a_day_does_not_stop_it(tmp_path):
    project = shop(tmp_path, features=FEATURES[:3], model={"drop": "device"})
    project.run()
    done(define(project, [*FEATURES[:3], {"count": "device"}]).command("run", "--as", "wider"))
    day = arrive(define(project, FEATURES[:3]), 4)
    project.write("days/04.parquet", day.drop_columns("device"))
    assert 'the model "wider" cannot take in' in done(project.command("append", "--out", tmp_path / "4")).err
    assert "lacks" in refused(project.command("promote", "wider"))
    arrive(project, 4)
    done(project.command("append", "--out", tmp_path / "4"))
    assert "device_count" in scored(project, 5, "--model", "wider").column_names


@pytest.mark.parametrize(
    "options, message",
    [
        (["--as", "current"], "already stands for"),
        (["--as", "../x"], "cannot name a model"),
        (["--as", "x", "--set", "data.where=amount > 5"], "model.where"),
        (["--as", "x", "--set", "data.train=days/0[01].parquet"], "`data.train` differs"),
        (["--as", "x", "--set", "data.join={table: newer.parquet, key: card}"], "`data.join[0]` has another table"),
    ],
)
def test_what_would_change_the_current_model_is_refused(tmp_path, options, message):
    project = shop(tmp_path)
    project.write("newer.parquet", {"card": [1], "region": ["r1"], "age": [2]})
    project.run()
    stored = project.stored()
    assert message in refused(project.command("run", *options))
    assert project.stored() == stored


def test_a_challenger_may_spell_the_same_files_otherwise_but_not_add_any(tmp_path):
    project = shop(tmp_path, features=FEATURES[:1], data={"train": "days/0*.parquet"})
    project.run()
    arrive(project, 4)
    done(project.command("run", "--as", "same", "--set", "data.train=days/0?.parquet"))
    arrive(project, 10)
    assert "`data.train` differs" in refused(project.command("run", "--as", "more", "--set", "data.train=days"))


def test_a_challenger_keeps_a_second_side_table_by_the_same_key(tmp_path):
    project = shop(tmp_path, features=FEATURES[:1])
    project.write("limits.parquet", {"card": range(40), "limit": range(100, 140)})
    project.run()
    joins = [{"table": table, "key": "card"} for table in ("cards.parquet", "limits.parquet")]
    done(define(project, FEATURES[:1], data={"join": joins}).command("run", "--as", "wider"))
    arrive(define(project, FEATURES[:1]), 4)
    assert "limit" not in appended(project, "4").column_names
    rows = scored(project, 5, "--model", "wider").to_pandas()
    assert (rows["limit"] == rows["card"] + 100).all() and (rows["age"] == rows["card"]).all()


def test_a_refresh_that_builds_nothing_names_a_model_of_rows_that_are_gone(tmp_path):
    project = shop(tmp_path, features=FEATURES[:1], keep=1)
    done(project.command("run", "--as", "first"))
    project.features()
    assert "are gone" not in done(project.command("refresh")).err
    (tmp_path / "days/01.parquet").unlink()
    project.features()
    trained, idle = (done(project.command("refresh", "--accept")).err for _ in range(2))
    assert "nothing to do" in idle and "nothing to do" not in trained
    assert all('"first"' in said and "keyfold forget" in said for said in (trained, idle))


def test_a_scheduled_job_goes_back_to_a_run_without_a_model_only_by_its_name(tmp_path):
    project = shop(tmp_path, features=FEATURES[:1])
    built = project.features().overview["run"]
    project.train()
    arrive(project, 4)
    appended(project, "4")
    done(project.command("rollback"))
    assert built in refused(project.command("rollback"))
    assert appended(project, "again")["prediction"].null_count == 0
    done(project.command("rollback", built))


def test_from_python_a_result_stands_for_its_own_model(tmp_path):
    days = [arrive(shop(tmp_path, days=0), day).to_pandas() for day in range(6)]
    job = {"train": pd.concat(days[:4]), "target": "y", "id": "id", "time": "t", "model": {"max_rounds": 10}}
    wide = [{"count": "card"}, {"code": "shop"}]
    champion, twin = keyfold.run(features=wide[:1], **job), keyfold.run(features=wide, **job)
    challenger = keyfold.run(champion, features=wide, name="wider")
    assert challenger.features == twin.features
    assert "shop_code" not in keyfold.append(champion, train=days[4])
    keyfold.append(twin, train=days[4])
    expected = keyfold.score(twin, days[5])
    pd.testing.assert_frame_equal(keyfold.score(challenger, days[5]), expected)
    pd.testing.assert_frame_equal(keyfold.score(champion, days[5], model="wider"), expected)
    pd.testing.assert_frame_equal(keyfold.score(keyfold.promote(champion, "wider"), days[5]), expected)
    with pytest.raises(keyfold.InputError, match="a later run has replaced"):
        keyfold.score(champion, days[5])


@pytest.mark.spark
def test_on_spark_a_challenger_is_built_and_kept_up_alike(tmp_path, spark):
    own, wider = FEATURES[:1], [*FEATURES[:1], {"count": "device"}]
    project, twin = shop(tmp_path / "a", features=own), shop(tmp_path / "b", features=wider)
    project.run(), twin.run()
    keyfold.run(project.job_file, features=wider, name="wider", spark=spark)
    arrive(project, 4), arrive(twin, 4)
    keyfold.append(project.job_file, tmp_path / "4", spark=spark), appended(twin, "4")
    assert scored(project, 5, "--model", "wider").equals(scored(twin, 5))
