"""Settings may be given as the values that pandas, NumPy and Python have for them."""

import copy
import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import keyfold
from keyfold.config.values import plain

ROWS = pd.DataFrame({"card": [1, 2] * 30, "at": pd.date_range("2024", periods=60, freq="10min"), "y": [0, 1, 1] * 20})


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (pd.Timedelta("1h"), "1h"),
        (pd.Timedelta("500ms"), "0.5s"),
        (timedelta(minutes=90), "90m"),
        (timedelta(weeks=1), "7d"),
        (np.timedelta64(3_600_000_000_000, "ns"), "1h"),
        (np.timedelta64(2, "D"), "2d"),
        (pd.offsets.Minute(15), "15m"),
        (pd.offsets.Day(3), "3d"),
        (pd.offsets.Week(2), "14d"),
        (pd.DateOffset(days=1, hours=12), "36h"),
        (pd.to_timedelta(["1h", "1D"]), ["1h", "1d"]),
        (np.array([1, 2], "m8[h]"), ["1h", "2h"]),
    ],
)
def test_a_length_of_time_is_spelled_as_in_a_job_file(given, text):
    assert plain(given) == text


@pytest.mark.parametrize(
    "window",
    [pd.offsets.MonthEnd(), pd.offsets.BDay(), np.timedelta64(1, "M"), np.timedelta64("NaT", "s"), -timedelta(1)],
)
def test_any_other_length_is_refused_in_its_place(window):
    with pytest.raises(keyfold.InputError, match=r"features\[0\]\.window.* is not a length of time"):
        keyfold.check(train=ROWS, time="at", features=[{"count": "card", "window": window}])


def test_every_door_takes_them(tmp_path):
    ROWS.to_parquet(path := tmp_path / "rows.parquet")
    hour, names = pd.Timedelta("1h"), ["card_count_1h", "card_count_1d"]
    features = ({"count": pd.Index(["card"]), "window": (hour, np.timedelta64(1, "D"))},)
    expected = [[min(row // 2, 3), row // 2] for row in range(60)]
    data = {"time": np.str_("at"), "label_delay": hour, "classes": np.False_, "columns": ROWS.columns}
    sections = {"features": features, "folds": {"count": np.int64(2)}, "keep": np.int8(2)}

    by_argument = keyfold.build_features(train=ROWS, target="y", **data, **sections)
    assert by_argument.train[names].to_numpy().tolist() == expected
    job = sections | {"data": data | {"train": path, "target": "y"}, "output": tmp_path / "out"}
    assert keyfold.build_features(job).train.select(names).to_pandas().to_numpy().tolist() == expected
    encoder = keyfold.KeyFeatures(features, data={"time": "at"}, folds={"count": np.int64(2)})
    assert encoder.fit_transform(ROWS[["card", "at"]]).tolist() == expected
    assert list(encoder.get_feature_names_out()) == names
    proposed = keyfold.init(ROWS, "y", time="at", label_delay=hour, budget=timedelta(seconds=1))
    assert proposed["data"]["label_delay"] == "1h"


def test_a_result_with_an_output_can_be_copied(tmp_path):
    model = {"max_rounds": np.int64(2), "params": {"learning_rate": np.float32(0.1)}}
    result = keyfold.run(train=ROWS, target="y", model=model, output=tmp_path, verbose=True)
    expected = result.model.predict(result.train).tolist()
    for twin in pickle.loads(pickle.dumps(result)), copy.deepcopy(result):
        assert twin.train.equals(result.train)
        assert twin.model.predict(twin.train).tolist() == expected
        assert keyfold.score(twin, ROWS[:2].assign(card=9)).shape[0] == 2
