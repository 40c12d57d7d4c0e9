"""What a backfill must give: a fresh full build's features, and no prediction by a model that has seen the label."""

import contextlib
import io
import random
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import keyfold
from keyfold.commands.serving import serving
from keyfold.config.load import load_job
from keyfold.store.runs import Store
from keyfold.training.predictor import Predictor
from tests import histories
from tests.batches import read
from tests.oracles import assert_same


def folder_of(job_file, run):
    return Path(str(Store.of(load_job(job_file)).folder(run)))


def fresh_rows(job_file, by="id"):
    """Of a full build of the same inputs in another output."""
    output = job_file.parent / "fresh-output"
    shutil.rmtree(output, ignore_errors=True)
    keyfold.build_features(job_file, output=str(output))
    rows = (
        row for role in ("train", "test") for table in output.glob(f"runs/*/{role}") for row in read(table).to_pylist()
    )
    return {row[by]: {name: value for name, value in row.items() if name != "fold"} for row in rows}


def assert_as_built(written, expected, by="id"):
    """Each expected row is written once, with its values."""
    rows = written.to_pylist()
    assert sorted(row[by] for row in rows) == sorted(expected)
    for names in {tuple(row) for row in expected.values()}:  # Test rows have no label.
        of_role = [row for row in rows if tuple(expected[row[by]]) == names]
        assert_same(of_role, [expected[row[by]] for row in of_role])


def fitted_rows(job_file, model=None, by="id"):
    """The out-of-fold prediction of each labelled row of a model's training table."""
    trained = serving(load_job(job_file), model).manifest.model
    train, validated = (
        read(folder_of(job_file, run) / name)
        for run, name in ((trained.features_run, "train"), (trained.run, "out-of-fold"))
    )
    rows = zip(train.to_pylist(), validated["prediction"].to_pylist(), strict=True)
    return {row[by]: prediction for row, prediction in rows if row["y"] is not None}


def final_predictions(job_file, written, model=None):
    """What the final model says of each written row, whether or not it has seen it."""
    job = load_job(job_file)
    predictor = Predictor.load(Store.of(job).folder(serving(job, model).manifest.model.run) / "model")
    return predictor.predict({name: written[name].combine_chunks() for name in predictor.needs}, 1)[
        "prediction"
    ].to_pylist()


def assert_honest(job_file, written, fitted, model=None, by="id"):
    real = zip(written[by].to_pylist(), final_predictions(job_file, written, model), strict=True)
    assert written["prediction"].to_pylist() == [fitted.get(row, prediction) for row, prediction in real]


def check(schedule, draw):
    """Of a random range, in a history as it stands."""
    inputs, job_file, ends = schedule.inputs, schedule.job_file, {}
    if inputs.serials_in("train") & inputs.serials_in("test"):  # A full build refuses that.
        return
    # Of two deliveries of a row, a state keeps the one that came first. A label that was final stays so, too.
    passed_over = ["sent", *(["y", "y_known"] if "labels" in inputs.job["data"] else [])]
    expected = {
        n: {k: v for k, v in row.items() if k not in passed_over} for n, row in fresh_rows(job_file, "n").items()
    }
    if inputs.options["time"]:
        times = {row["n"]: row["at"] for role in histories.OWN for row in inputs.existing()[role]}
        start, end = sorted(draw.choices([*times.values(), histories.START - 1, inputs.clock + 1], k=2))
        expected = {n: row for n, row in expected.items() if start <= times[n] < end}
        are_numbers = inputs.options["time"] == "seconds"
        ends = {"start": start, "end": end}
        ends = {name: t if are_numbers else f"{datetime.fromtimestamp(t, UTC):%F %T}" for name, t in ends.items()}
    shutil.rmtree(out := schedule.folder / "backfilled", ignore_errors=True)
    keyfold.backfill(job_file, out, **ends, **schedule.on)
    assert_as_built(written := read(out), expected, "n")
    if inputs.options["model"] and expected:
        assert_honest(job_file, written, fitted_rows(job_file, by="n"), by="n")


def play(history, spark=None):
    """As `histories.play`, with a backfill after each change and after each command."""
    options, draw = {name: values[0] for name, values in histories.OPTIONS.items()} | history["job"], random.Random(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        schedule = histories.Schedule(Path(folder), options, spark)
        for change, table, choice, then in history["steps"]:
            schedule.inputs.change(change, table, choice)
            check(schedule, draw)
            getattr(schedule, then)()
            check(schedule, draw)
