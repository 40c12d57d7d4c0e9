"""A seeded share of the random histories in `tests/histories.py`. `scripts/prove_histories.py` plays thousands."""

import shutil

import pytest

import keyfold
from tests.histories import how_to_replay, play, search


def test_any_history_has_the_loops_values_and_each_row_written_once():
    if failure := search(14, 0, shrinks=40):
        history, error = failure
        raise AssertionError(how_to_replay(history)) from error


@pytest.mark.spark
def test_a_history_on_spark(spark):
    job = {"id": "random", "time": "seconds", "target": True}
    play({"job": job, "steps": [["resend_part", "train", 3, "append"], ["correct", "train", 1, "wait"]]}, spark)


def misses_a_removal(folder, append):
    files = {}

    def faulty(*arguments, **options):
        files.update({file: file.read_bytes() for file in folder(arguments).glob("train/*")})
        for file, content in files.items():
            if not file.exists():
                file.write_bytes(content)
        append(*arguments, **options)

    return faulty


def writes_twice(folder, append):
    def faulty(*arguments, **options):
        append(*arguments, **options)
        shutil.copy(min(folder(arguments).glob("appended/*.parquet")), folder(arguments) / "appended/again.parquet")

    return faulty


@pytest.mark.parametrize(("fault", "message"), [(misses_a_removal, "card_count"), (writes_twice, "more than once")])
def test_a_faulty_append_is_noticed(monkeypatch, fault, message):
    """The control."""
    history = {"job": {}, "steps": [["new", "train", 0, "append"], ["remove", "train", 0, "append"]]}
    play(history)
    monkeypatch.setattr(keyfold, "append", fault(lambda arguments: arguments[0].parent, keyfold.append))
    with pytest.raises(AssertionError, match=message):
        play(history)


def test_a_failing_history_shrinks_to_what_matters():
    def faulty(history):
        assert not (history["job"].get("lags") and any(change == "remove" for change, *_ in history["steps"]))

    history, _ = search(100, play=faulty)
    assert history == {"job": {"lags": True}, "steps": [["remove", "train", 0, "wait"]]}
