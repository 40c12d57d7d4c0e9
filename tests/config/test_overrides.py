import pytest

from keyfold.config.load import load_job
from keyfold.errors import InputError

NAMES = ["a", "b"]
JOB = {
    "data": {"train": "a.csv", "test": "b.csv", "target": "y", "join": {"table": "c.csv", "key": "id"}},
    "features": [{"count": NAMES}, {"frequency": NAMES}],
    "output": "out",
    "keep": 9,
}


@pytest.mark.parametrize(
    ("override", "find", "value"),
    [
        ("data.train=s3://b/day=2024-05-01/*", lambda job: job.data.train, "s3://b/day=2024-05-01/*"),
        ("data.train=007", lambda job: job.data.train, "007"),
        ("data.where=kind = 'a: b' # c", lambda job: job.data.where, "kind = 'a: b' # c"),
        ("data.test=", lambda job: job.data.test, None),
        ("keep=null", lambda job: job.keep, 5),
        ("folds.seed=3", lambda job: job.folds.seed, 3),
        ("model.drop=[a, no]", lambda job: job.model.drop, ["a", "no"]),
        ("data.join[0].table=d.csv", lambda job: job.data.join[0].table, "d.csv"),
        ("features[0].count[1]=c", lambda job: job.features[0].count + job.features[1].frequency, list("acab")),
    ],
)
def test_a_setting_is_replaced(override, find, value):
    assert find(load_job(JOB, [override]).job) == value


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.train", "write a setting and its value"),
        ("data..train=a", "write a setting and its value"),
        ("features[2].count=a", "a list of 2"),
        ("model.drop=[a", "--set model.drop"),
        ("data.tarin=a", 'Did you mean "train"'),
        ("data.tarin=", 'Did you mean "train"'),
        ("keep=many", "keep"),
    ],
)
def test_a_bad_override_is_refused(override, cause):
    with pytest.raises(InputError, match=cause):
        load_job(JOB, [override]).faults.raise_any()
