"""The log of an append counts the rows that were new, corrected, withdrawn and labelled."""

import json

import pandas as pd
import pytest

from tests.batches import append, done
from tests.monitoring.shop import define_shop, payments, write_day


def assert_counts(project, new, corrected, withdrawn, labelled):
    said = f"{new} rows were new, {corrected} corrected, {withdrawn} withdrawn and {labelled} labelled."
    assert said in done(append(project, "--accept")).err


@pytest.mark.parametrize("has_id", [True, False])
def test_a_rewritten_file_counts_only_the_rows_that_differ(project, has_id):
    define_shop(project, days=2, data={} if has_id else {"id": None})
    rows = payments(1).astype({"y": "Int64"})
    write_day(project, 1, rows.assign(y=rows["y"].where(rows.index >= 7)))
    project.features()
    rows.loc[10:12, "amount"] += 1
    rows.loc[20:21, "y"] = 1 - rows["y"]
    write_day(project, 1, rows[:-11][::-1])
    write_day(project, 2, payments(2)[:40])
    expected = (40, 5, 11, 7) if has_id else (43, 0, 14, 0)
    assert_counts(project, *expected)
    assert tuple(json.loads((project.folder / "appended/_summary.json").read_text())["changes"].values()) == expected


@pytest.mark.parametrize("has_id", [True, False])
def test_a_test_row_that_returns_with_its_label_is_labelled(project, has_id):
    define_shop(project, 2, {} if has_id else {"id": None}, test=pd.DataFrame(payments(2).drop(columns="y"))).features()
    write_day(project, 2, pd.concat([payments(2)[:100], payments(3)[:5]]))
    assert_counts(project, 5, 0, 0, 100)


def test_a_greater_version_is_a_correction_and_a_second_delivery_is_nothing(project):
    define_shop(project, days=2, data={"version": "weekday"}).features()
    write_day(project, 2, pd.concat([payments(1)[:4].assign(weekday=6, amount=1.0), payments(1)[4:50]]))
    assert_counts(project, 0, 4, 0, 0)


def test_entries_in_a_table_of_labels_label_earlier_rows(project):
    def report(name, *parts):
        project.write(f"reports/{name}.parquet", pd.concat(parts))

    def reports(ids, day):
        return pd.DataFrame({"id": ids, "on": pd.Timestamp(f"2024-01-0{day}"), "y": 1})

    for day in 0, 1:
        write_day(project, day, payments(day).drop(columns="y"))
    report("a", reports([1, 2], 2))
    data = {"id": "id", "time": "t", "labels": {"from": "reports", "default": 0, "final_after": "1h"}}
    tables = {"reports": {"path": "reports", "time": "on"}}
    project.define(project.folder / "days", data=data, tables=tables, features=[{"count": "card"}]).features()
    report("b", reports([3, 3, 1004, 99_999], 3))
    assert_counts(project, 0, 0, 0, 2)
    report("a", reports([1, 2], 2), reports([5, 6, 7], 4))
    assert_counts(project, 0, 0, 0, 3)
