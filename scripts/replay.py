"""Prints a job's validated score beside the score that it gets on later rows: replay.py JOB LATER

Run the job first, without these rows. LATER is a parquet file or folder of labelled rows that come after the training
rows. They are taken a day at a time, as a scheduled `keyfold append` takes them: a day is scored from the state, and
then joins the state with its labels. The model is not fitted again. All this happens in memory, so nothing that is
published changes.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import keyfold
from keyfold.commands.published import open_state, published_for
from keyfold.config.load import load_job
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import DAY, Timing
from keyfold.io.arrays import Array, to_arrow
from keyfold.plan.plan import Plan
from keyfold.terminal.summary import number, table
from keyfold.training.matrix import columns_of
from keyfold.training.predictor import PREDICTION, PROBABILITY
from keyfold.training.task import rates_and_weights, task_for
from keyfold.wording import counted

RESAMPLES = 200


def rows_of(part: pa.Table) -> Rows:
    return Rows(len(part), columns_of(part))


def day_numbers(part: pa.Table, timing: Timing) -> Array:
    """Days are counted from the first row, so no time zone is needed."""
    times = timing.times(rows_of(part))
    return (times - times.min()) // (DAY * timing.ticks_per_second)


def replay(scorer: keyfold.Scorer, later: pa.Table, timing: Timing) -> Iterator[pa.Table]:
    """Each day's rows, with their features and predictions."""
    days = day_numbers(later, timing)
    for day in np.unique(days):
        rows = later.filter(to_arrow(days == day))
        yield scorer.score(rows)
        scorer.observe(rows)


def judge(days: list[pa.Table], plan: Plan, threshold: float) -> tuple[float, float]:
    """The job's metric over all the days, and its standard error. Whole days are resampled, as their rows are alike."""
    data, rows = plan.job.data, rows_of(pa.concat_tables(days, promote_options="permissive"))
    target = plan.reader.labelling.target
    totals = target.labels(rows)
    labels, weights = rates_and_weights(totals, *(name and rows.floats(name) for name in (data.weight, data.exposure)))
    if target.classes:
        predictions = np.column_stack([rows.floats(PROBABILITY + name) for name in target.classes])
    else:
        predictions = rows.floats(PREDICTION) / (rows.floats(data.exposure) if data.exposure else 1)
    if not (is_labelled := np.isfinite(labels)).any():
        raise keyfold.InputError(f'no later row has a label in "{data.target}", so there is nothing to judge.')
    task = task_for(plan.job, totals[is_labelled], target.classes)

    def score(chosen: list[Array]) -> float:
        places = np.concatenate(chosen)
        weight = None if weights is None else weights[places]
        return task.score(task.metric, labels[places], predictions[places], weight, threshold)

    by_day = np.split(np.arange(rows.count), np.cumsum([len(day) for day in days])[:-1])
    by_day = [places[is_labelled[places]] for places in by_day if is_labelled[places].any()]
    draws = np.random.default_rng(0).integers(len(by_day), size=(RESAMPLES, len(by_day)))
    return score(by_day), float(np.nanstd([score([by_day[day] for day in draw]) for draw in draws]))


def compare(job: str, later: pa.Table) -> str:
    job_file, model = load_job(job), keyfold.show(job).to_dict()["model"]
    plan = open_state(job_file, published_for(job_file)).plan
    if not (model and (timing := plan.reader.labelling.timing)):
        raise keyfold.InputError("a replay needs a job with `data.time`, and a model from `keyfold run`.")
    if absent := sorted({timing.column, plan.job.data.target}.difference(later.column_names)):
        raise keyfold.InputError(f'the later rows have no "{absent[0]}". Give rows with their time and label.')
    days = list(replay(keyfold.load(job), later, timing))
    score, error = judge(days, plan, model["threshold"] or 0.5)
    metric, validated = model["metric"], model["scores"][model["metric"]]
    folds = counted(len(validated["splits"]), "fold")
    lines = [
        ("validated", f"{metric} {number(validated['mean'])}", f"± {number(validated['spread'])} between {folds}"),
        ("held out", f"{metric} {number(score)}", f"± {number(error)} standard error"),
    ]
    scored = counted(sum(map(len, days)), "later row")
    return "\n".join([f"Scored {scored} day by day, over {counted(len(days), 'day')}", *table(lines)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("later")
    arguments = parser.parse_args()
    try:
        later = pq.read_table(arguments.later)
    except (OSError, pa.ArrowInvalid):
        parser.error(f'"{arguments.later}" is not a parquet file or a folder of them.')
    try:
        print(compare(arguments.job, later))
    except keyfold.InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
