"""The commands of the tutorial and of the guide to production, as they stand in their pages."""

import re
import shlex

import deltalake
import pyarrow.csv
import pyarrow.parquet as pq

import keyfold
from tests.harness import ROOT, command, process

# Takes the place of the script that writes the flights, and writes one in twenty.
FEW_FLIGHTS = f"""
import pathlib, runpy, sys
write = runpy.run_path({str(ROOT / "conf" / "demo" / "flights.py")!r})["write"]
every = write.__globals__["flights"]()
write.__globals__["flights"] = lambda: every[::20]
write(pathlib.Path(sys.argv[1]))
"""


def follow(page, monkeypatch):
    """Runs a page's shell commands, and returns what they print."""
    printed = ""
    for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        for step in [block] if "<<" in block else block.splitlines():
            if step.startswith("cd "):
                monkeypatch.chdir(step.removeprefix("cd "))
                continue
            # In this process where it can be, which spares each command its start.
            ended = command(*shlex.split(step)[1:]) if step.startswith("keyfold ") else process("sh", "-ec", step)
            assert ended.status == 0, (step, ended.err)
            printed += ended.out
    return printed


def test_the_tutorial_goes_from_two_tables_to_scores_and_late_labels(project, monkeypatch):
    project.write("conf/demo/flights.py", FEW_FLIGHTS)
    monkeypatch.chdir(project.folder)
    printed = follow(page := (ROOT / "docs" / "tutorial.md").read_text(), monkeypatch)
    assert "and added them to the state" in printed
    assert "(refresh)" in printed
    for heading in "Validation auc", "Top features, by share of importance", "Past predictions, scored against":
        assert heading in page
        assert heading in printed
    assert len(pq.read_table("daily")) == len(pq.read_table("scores"))
    scores = pq.read_table("scores")
    assert scores["id"] == pyarrow.csv.read_csv("timetable.csv")["id"]
    assert all(0 < chance < 1 for chance in scores["prediction"].to_pylist())


def test_a_quarter_in_production_scores_each_payment_once(project, monkeypatch):
    project.write("conf/demo/payments.py", (ROOT / "conf" / "demo" / "payments.py").read_text())
    monkeypatch.chdir(project.folder)
    printed = follow((ROOT / "docs" / "production.md").read_text(), monkeypatch)
    assert 'added    "shop_target_past"' in printed
    assert re.search(r"wider .* on [\d,]+ rows", printed)

    payments, wider = pq.read_table("payments").to_pandas(), keyfold.load("fraud-export").model
    scores, shadow = (
        deltalake.DeltaTable(name).to_pyarrow_dataset().to_table().to_pandas() for name in ("scores", "shadow")
    )
    assert sorted(scores["payment"]) == [*payments["payment"][payments["at"] >= "2024-02-16"]]
    assert sorted(shadow["payment"]) == [*payments["payment"][payments["at"].between("2024-02-26", "2024-03-18")]]
    assert scores["prediction"].between(0, 1).all()
    assert (scores["at_date"].astype(str) == scores["at"].dt.date.astype(str)).all()
    assert ((scores["scored_by"] == wider) == (scores["at"] >= "2024-03-01")).all()
    assert (scores["shop_target_past"].notna() == (scores["scored_by"] == wider)).all()
    for row in scores[::200].itertuples():
        ages = (row.at - payments["at"][payments["card"] == row.card]).dt.total_seconds()
        assert row.card_count_7d == ages.between(0, 7 * 86_400, inclusive="right").sum()
