"""A job that only makes features."""

import pyarrow.parquet as pq
import pytest

import keyfold
from tests import families

FEATURES = [{"count": "card"}, {"aggregate": "x", "by": "card", "stats": "sum"}, {"code": "shop"}]
MADE = ["card_count", "x_sum_by_card", "shop_code"]
NO_TARGET = {"target": None, "id": "id"}


def rows(count=60, **how):
    return families.events(count, **how).drop_columns("y")


@pytest.mark.parametrize("data", [{}, {"time": "t", "time_unit": "s"}, {"pooled": False}], ids=str)
def test_every_command_gives_what_it_gives_with_a_target(tmp_path, project, data):
    made = {}
    for target in None, "y":
        project = type(project)(tmp_path / str(target))
        days = [families.events(60, seed=day, first_id=100 * day) for day in range(3)]
        days = [day if target else day.drop_columns("y") for day in days]
        project.write("days/0.parquet", days[0])
        project.define(project.folder / "days", data=data | {"target": target, "id": "id"}, features=FEATURES)
        assert project.command("check").status == 0
        tables = [project.features().table("train")]
        project.write("days/1.parquet", days[1])
        assert project.command("append", "--out", project.folder / "appended").status == 0
        batch = project.write("batch.parquet", days[2])
        assert project.command("score", batch, "--out", project.folder / "scored").status == 0
        tables += [pq.read_table(project.folder / name) for name in ("appended", "scored")]
        tables.append(keyfold.load(project.job_file).score(days[2]))
        made[target] = [table.select(MADE).to_pydict() for table in tables]
        if not target:
            assert all(table.column_names == [*days[0].column_names, *MADE] for table in tables)
    assert made[None] == made["y"]


def test_refresh_only_builds(project):
    project.write("days/0.parquet", rows())
    project.define(project.folder / "days", data=NO_TARGET, features=FEATURES)
    assert project.command("refresh").status == 0
    assert "nothing to do" in project.command("refresh").err
    project.write("days/1.parquet", rows(first_id=100))
    assert project.command("refresh").status == 0
    assert (project.show().overview["rows"], project.show().overview["model"]) == ({"train": 120}, None)


def test_what_needs_labels_is_refused_with_the_remedy(project):
    project.define(rows(), data=NO_TARGET, features=FEATURES).features()
    for command in "train", "run":
        assert "data.target: a model needs a target. Name the column" in project.refusal(command)
    labels = {"positive": "1", "weight": "x", "label_delay": "1d", "labels": {"from": "late", "final_after": "1d"}}
    message = project.define(data=NO_TARGET | labels | {"time": "t"}, features=[{"target": "card"}]).refusal("check")
    assert all(f"data.{setting}: this is about labels" in message for setting in labels)
    assert "features[0].target: a target encoding needs a target" in message


def test_training_rows_are_refused_since_they_would_count_twice(project):
    project.define(rows(), data=NO_TARGET, features=FEATURES).features()
    for door in keyfold.load(project.job_file).score, lambda batch: keyfold.score(project.job_file, batch):
        with pytest.raises(keyfold.InputError, match=r"would count twice.*`keyfold lookup`"):
            door(rows()[:10])
