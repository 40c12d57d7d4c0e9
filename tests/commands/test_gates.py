import pyarrow as pa
import pytest

from tests.batches import append, day, done, refused
from tests.monitoring.shop import define_shop, payments, write_day

ROWS = day(0, 600).select(["id", "card", "amount", "y"])
FROM_AMOUNT = ROWS.set_column(3, "y", ROWS["amount"])


def shuffled_labels(rows):
    return rows.set_column(3, "y", rows["y"][::-1])


@pytest.mark.parametrize(
    ("first", "second", "options", "reason"),
    [
        (ROWS, ROWS[:400], [], "the train table shrank from 600 to 400 rows"),
        (ROWS, ROWS, ["--set", "data.where=id < 400"], "the train table shrank from 600 to 400 rows"),
        (ROWS, ROWS.set_column(1, "card", ROWS["card"].cast(pa.string())), [], '"card" changed from int64 to text'),
        (ROWS, ROWS.drop_columns("card"), [], '"card" is gone'),
        (ROWS, shuffled_labels(ROWS), [], "the validation auc went from 0.9"),
        (ROWS, ROWS, ["--set", "model.drop=amount"], "the validation auc went from 0.9"),
        (FROM_AMOUNT, shuffled_labels(FROM_AMOUNT), [], "the validation rmse went from 0."),
    ],
    ids=["shrank", "filtered", "retyped", "lost", "auc", "retrained", "rmse"],
)
def test_a_worse_run_is_held_back_until_accepted(project, first, second, options, reason):
    published = project.define(first, data={"id": "id"}).run()
    if second is not first:
        project.write("train.parquet", second)
    before, message = project.stored(), refused(project.command("refresh", *options))
    assert reason in message
    assert "--accept" in message
    assert project.stored() == before
    assert reason in done(project.command("refresh", "--accept", *options)).err
    assert project.show().overview["run"] != published.overview["run"]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        (ROWS, ROWS[:540], []),
        (ROWS, ROWS.set_column(1, "card", ROWS["card"].cast(pa.int16())), []),
        (ROWS, ROWS.set_column(1, "card", ROWS["card"].cast(pa.float64())), []),
        (ROWS, ROWS[:400], ["--set", "gates.shrink=0.5"]),
        (ROWS, ROWS, ["--set", "data.columns=amount"]),
        (shuffled_labels(ROWS), ROWS, []),
        (shuffled_labels(FROM_AMOUNT), FROM_AMOUNT, []),
    ],
    ids=["a little smaller", "narrower", "wider", "loosened", "unchosen", "better auc", "better rmse"],
)
def test_an_ordinary_change_passes(project, first, second, options):
    project.define(first, data={"id": "id"}).run()
    project.write("train.parquet", second)
    done(project.command("refresh", *options))
    assert project.show().overview["rows"] == {"train": len(second)}


def test_a_file_that_append_replaced_counts_once_and_one_that_it_dropped_is_missed(project):
    define_shop(project, days=3, gates={"score_drop": 1}).run()
    for number in range(3):
        write_day(project, number, payments(number)[1:])
    done(append(project))
    done(project.command("refresh"))
    (project.folder / "days/00.parquet").unlink()
    done(append(project))
    assert "shrank from 897 to 598 rows" in refused(project.command("refresh"))


def test_refresh_takes_in_no_broken_file_unless_append_has_accepted_it(project):
    define_shop(project, days=4, gates={"score_drop": 1}).run()
    write_day(project, 4)
    write_day(project, 5, payments(5).eval("amount = amount * 100"))
    assert '05.parquet, "amount" has a typical size' in refused(project.command("refresh"))
    done(append(project, "--accept"))
    done(project.command("refresh"))
