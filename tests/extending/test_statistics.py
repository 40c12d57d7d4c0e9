"""A user's statistic, against a plain loop."""

import math
import multiprocessing
import pickle
import statistics

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import keyfold
from keyfold.engine.aggregates import user
from tests.batches import read
from tests.harness import SEVERAL, InputError

RMS = {
    "of": lambda x: (1, x * x),
    "join": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "value": lambda state: math.sqrt(state[1] / state[0]),
}


def add(a, b):
    return tuple(map(sum, zip(a, b, strict=True)))


def rms(values):
    return math.sqrt(statistics.fmean(x * x for x in values))


# Each has its functions, what it should give, and whether numba can compile it.
KINDS = {
    "rms": (RMS, rms, True),
    "loss": (  # A state of one number, for which 0 is no identity.
        {
            "of": lambda x: (x - 99,),
            "join": lambda a, b: (max(a[0], b[0]),),
            "value": lambda s: s[0] if s[0] < -98 else None,
        },
        lambda values: max(values) - 99 if max(values) < 1 else None,
        True,
    ),
    "twelfth": (
        {"of": lambda x: [x**power for power in range(1, 13)], "join": add, "value": lambda s: s[11] + s[0]},
        lambda values: sum(x**12 + x for x in values),
        False,
    ),
}


@pytest.fixture(autouse=True)
def _registered():
    for name, (functions, _, _) in KINDS.items():
        if name not in _kept:  # Each is compiled once for all the tests.
            keyfold.register_statistic(name, **functions)
            _kept[name] = keyfold.registry.STATISTICS[name]
    keyfold.registry.STATISTICS.update(_kept)


_kept = {}


def events(count, start=0, seed=0):
    """Half are of one key, and some share a time or lack a value."""
    random = np.random.default_rng(seed)
    x = [
        None if gap else value
        for value, gap in zip(random.normal(size=count).tolist(), random.random(count) < 0.2, strict=True)
    ]
    keys = np.where(random.random(count) < 0.5, 0, random.integers(30, size=count)).tolist()
    times = (3600 * np.sort(start + random.integers(count, size=count))).tolist()
    return [{"id": start + i, "k": keys[i], "t": times[i], "x": x[i], "y": i % 2} for i in range(count)]


def table(rows):
    return pa.Table.from_pylist(rows)


def expected(name, row, seen):
    values = [other["x"] for other in seen if other["k"] == row["k"] and other["x"] is not None]
    return KINDS[name][1](values) if values else None


def before(row, rows, hours=math.inf):
    return [other for other in rows if row["t"] - 3600 * hours <= other["t"] < row["t"]]


def assert_near(found, wanted):
    np.testing.assert_allclose(np.array(found, float), np.array(list(wanted), float), rtol=1e-5)


def test_pooled_and_not_and_from_a_table(project):
    train, test, others = events(400), events(60, 400, 1), events(150, seed=2)
    entry, tables = {"aggregate": "x", "by": "k", "stats": [*KINDS]}, {"o": {"path": "others.parquet"}}
    project.write("others.parquet", table(others).drop_columns("y"))
    for pooled in True, False:
        features = [entry, entry | {"from": "o"}]
        project.define(table(train), table(test), {"pooled": pooled}, features=features, tables=tables, engine=SEVERAL)
        built = project.features()
        for name in KINDS:
            seen = [expected(name, row, train + (test if pooled else [row])) for row in test]
            assert_near(built.values(f"x_{name}_by_k", "test"), (seen))
            assert_near(built.values(f"o_x_{name}_by_k"), (expected(name, row, others) for row in train))


def test_windows_through_appends_that_merge_segments_and_a_scorer(project):
    rows = events(400)
    project.write("train/0.parquet", table(rows))
    features = [{"aggregate": "x", "by": "k", "stats": [*KINDS], "window": ["20h", "past"]}]
    project.define(project.folder / "train", data={"time": "t", "id": "id"}, features=features, engine=SEVERAL)
    found = project.features().table("train").to_pylist()
    for day in range(1, 11):
        rows += (new := events(12, len(rows), day))
        project.write(f"test/{day}.parquet", table(new).drop_columns("y"))
        ended = project.command("append", "--out", project.folder / "scores", "--set", "data.test=test")
        assert ended.status == 0, ended.err
    found += sorted(read(project.folder / "scores").to_pylist(), key=lambda row: row["id"])
    asked = [{"id": -k - 1, "k": k, "t": rows[-1]["t"] + 1, "x": 0.0} for k in range(31)]
    found += keyfold.load(project.job_file, test=project.folder / "test").score(asked)
    assert len(found) == len(rows) + len(asked)
    for name in KINDS:
        for window, hours in ("20h", 20), ("past", math.inf):
            wanted = (expected(name, row, before(row, rows, hours)) for row in found)
            assert_near([row[f"x_{name}_by_k_{window}"] for row in found], (wanted))


def test_plain_lambdas_are_compiled():
    for name, (_, _, is_compiled) in KINDS.items():
        assert hasattr(user._loops(_kept[name].code).merge, "py_func") == is_compiled


def test_a_wide_state_is_compiled_too():
    of = eval(f"lambda x: ({', '.join(f'x ** {power}' for power in range(12))})")
    join = eval(f"lambda a, b: ({', '.join(f'a[{i}] + b[{i}]' for i in range(12))})")
    keyfold.register_statistic("wide", of, join, lambda state: state[11] / state[0])
    made = keyfold.KeyFeatures([{"aggregate": "x", "by": "k", "stats": "wide"}])
    assert made.fit_transform(pd.DataFrame({"k": [1, 1, 2], "x": [1, 2, None]}))[:2, 0].tolist() == [1024.5] * 2
    assert hasattr(user._loops(keyfold.registry.STATISTICS["wide"].code).merge, "py_func")


def test_pickles_and_forks_need_nothing_registered(forget):
    rows, row = events(50), {"k": 0, "x": 3.0}
    frame, features = pd.DataFrame(rows)[["k", "x"]], [{"aggregate": "half", "by": "k", "stats": "rms"}]
    keyfold.register_function("halved", lambda x: x / 2)
    job = {"features": features, "derive": {"half": "halved(x)"}}
    scorer, transformer = (
        keyfold.load(keyfold.build_features(train=frame, **job)),
        keyfold.KeyFeatures(**job).fit(frame),
    )
    pickled, wanted = pickle.dumps([scorer, transformer]), expected("rms", row, [*rows, row]) / 2
    unfitted = pickle.dumps(keyfold.KeyFeatures(**job))
    forget()
    assert pickle.loads(unfitted).fit(frame).transform(pd.DataFrame([row]))[0, 0] == pytest.approx(wanted)
    keyfold.register_statistic("rms", lambda x: (x,), max, lambda state: 0)
    scorer, transformer = pickle.loads(pickled)
    assert scorer.score(row)["half_rms_by_k"] == pytest.approx(wanted)
    wider = pd.DataFrame([row | {"k": 0.0}])  # So that the job is compiled again.
    assert transformer.transform(wider)[0, 0] == pytest.approx(wanted)
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    (child := context.Process(target=lambda: answers.put(scorer.score(row)["half_rms_by_k"]))).start()
    child.join()
    assert child.exitcode == 0
    assert answers.get() == pytest.approx(wanted)


@pytest.mark.parametrize(
    "change",
    [
        {"of": lambda x: (1, x * x, x), "join": add},
        {"of": lambda x: (1, x**4)},
        {"value": lambda state: state[1]},
    ],
)
def test_a_state_is_not_read_by_other_code_than_built_it(project, change):
    keyfold.register_statistic("mine", **RMS | {"join": add})
    project.define(table(events(20)), features=[{"aggregate": "x", "by": "k", "stats": "mine"}]).features()
    keyfold.register_statistic("mine", **RMS | {"join": lambda one, other: add(other, one)})
    assert keyfold.load(project.job_file).score({"k": 99, "x": -2.0})["x_mine_by_k"] == 2
    keyfold.register_statistic("mine", **RMS | change)
    with pytest.raises(InputError, match=r'"plugins" changed .* `keyfold refresh`'):
        keyfold.load(project.job_file)


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("mean", {}, "already"),
        ("q25", {}, "quantile"),
        ("a.b", {}, "letters"),
        ("bad", {"of": lambda x: x}, "`of` must return a tuple"),
        ("bad", {"of": lambda x: ("a", x)}, "`of` must return a tuple"),
        ("bad", {"join": lambda a, b: a + b}, "`join` must return a tuple of 2 numbers"),
        ("bad", {"value": lambda state: state}, "`value` must return a number"),
        ("bad", {"value": lambda state: 1 / 0}, "ZeroDivisionError"),
        ("bad", {"value": None}, "TypeError"),
        ("bad", {"join": lambda a, b: b}, "order"),
    ],
)
def test_a_faulty_statistic_is_refused_by_name(name, change, said):
    with pytest.raises(InputError, match=f"{name}.*{said}"):
        keyfold.register_statistic(name, **RMS | change)


def test_a_half_life_is_refused(project):
    features = [{"aggregate": "x", "by": "k", "stats": "rms", "half_life": "1d"}]
    message = project.define(table(events(9)), data={"time": "t"}, features=features).refusal()
    assert 'only sum and mean take a half-life. Move "rms"' in message
