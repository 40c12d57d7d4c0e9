"""The replay script gives the score that a daily `append` gets."""

import re
import runpy

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score

from tests import batches
from tests.harness import ROOT, InputError

compare = runpy.run_path(str(ROOT / "scripts" / "replay.py"))["compare"]
HOURS, TRAINING_DAYS, LATER_DAYS = 24, 20, 3
FEATURES = [{"target": "shop", "window": "2d"}, {"target": "shop"}, {"count": "shop", "window": "3h"}]


def visits(labels):
    """Two an hour. A shop's rate rises and falls, so that fresh labels matter."""
    random, count = np.random.default_rng(0), 2 * HOURS * (TRAINING_DAYS + LATER_DAYS)
    seconds, shop = 1800 * np.arange(count), random.integers(0, 3, count)
    rate = (1 + np.sin(seconds / 200_000 + 2 * shop)) / 2
    columns = {"id": np.arange(count), "t": seconds, "shop": shop, "years": random.uniform(0.5, 2, count)}
    return pa.table(columns | {"y": labels(random, rate)})


def two_classes(random, rate):
    return np.where(random.random(len(rate)) < rate, "yes", "no")


def auc(rows):
    return roc_auc_score(rows["y"] == "yes", rows["prediction"])


def loss(rows):
    return log_loss(rows["y"], rows[["probability_0", "probability_1", "probability_2"]])


def deviance(rows):
    years = rows["years"]
    return mean_poisson_deviance(rows["y"] / years, rows["prediction"] / years, sample_weight=years)


@pytest.mark.parametrize(
    ("labels", "data", "metric"),
    [
        (two_classes, {"positive": "yes"}, auc),
        (lambda random, rate: random.binomial(2, rate), {"classes": True}, loss),
        (lambda random, rate: random.poisson(3 * rate), {"exposure": "years"}, deviance),
    ],
)
def test_the_held_out_score_is_that_of_a_daily_append(project, labels, data, metric):
    rows, day = visits(labels), 2 * HOURS
    project.write("days/0.parquet", rows[: day * TRAINING_DAYS])
    project.define(project.folder / "days", data={"id": "id", "time": "t"} | data, features=FEATURES).run()
    printed = compare(str(project.job_file), rows[day * TRAINING_DAYS :])
    for number in range(TRAINING_DAYS, TRAINING_DAYS + LATER_DAYS):
        project.write(f"days/{number}.parquet", rows.slice(day * number, day))
        batches.done(batches.append(project))
    appended = batches.read(project.folder / "appended").to_pandas()
    assert f"Scored {len(appended)} later rows day by day, over {LATER_DAYS} days" in printed
    assert float(re.search(r"held out +\w+ ([\d.]+)", printed)[1]) == pytest.approx(metric(appended), abs=1e-4)


def test_what_cannot_be_replayed_is_refused(project):
    rows, data = visits(two_classes), {"id": "id", "positive": "yes"}
    project.define(rows[:500], data=data).run()
    with pytest.raises(InputError, match=r"needs a job with `data\.time`"):
        compare(str(project.job_file), rows[500:])
    project.define(rows[:500], data=data | {"time": "t"}, features=FEATURES).run()
    with pytest.raises(InputError, match='have no "y"'):
        compare(str(project.job_file), rows[500:].drop_columns("y"))
    with pytest.raises(InputError, match="holds training rows"):
        compare(str(project.job_file), rows[400:])
