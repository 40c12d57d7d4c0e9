"""Each check, on a matrix with planted faults."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from keyfold.config.screening import Screen
from keyfold.training.bins import bins_of
from keyfold.training.matrix import ModelInput
from keyfold.training.screening import relevance, statistics
from keyfold.training.screening.evidence import Candidates
from keyfold.training.screening.screener import Screener

ROWS = 4000
ALL = ["constant", "missing", "adversarial", "time", "chi_square", "importance", "correlated"]


def matrix_of(columns):
    return np.asfortranarray(np.column_stack(list(columns.values())), np.float32)


def screened(columns, labels, test=None, amounts=False, categories=None, known=None, **settings):
    inputs = [ModelInput(name=name, categories=(categories or {}).get(name)) for name in columns]
    rows = np.arange(len(labels))
    candidates = Candidates(inputs, labels.astype(float), amounts, rows, test and matrix_of(test), **known or {})
    return Screener(Screen(**settings), candidates).screen(matrix_of(columns), rows)


def noise(count, rows=ROWS, seed=0):
    return np.random.default_rng(seed).normal(size=(count, rows))


def labels_from(signal, kind):
    cuts = {"binary": [1], "classes": [-1, 1]}
    return np.digitize(signal, cuts[kind]) if kind in cuts else np.exp(signal) * (signal > 1.5)


def test_constant_and_missing_columns():
    x, y = noise(2)
    row = np.arange(ROWS)
    columns = {
        "sound": x,
        "ones": np.ones(ROWS),
        "nearly": row < 2,
        "rare flag": row < 20,
        "empty": np.full(ROWS, np.nan),
        "sparse": np.where(row < 20, x, np.nan),
        "sparse text": row < 20,
        "one-off names": np.where(row < 20, 0, np.nan),
    }
    outcomes = screened(columns, y > 0, categories={"sparse text": [None, "a"], "one-off names": ["a"]}).outcomes
    assert outcomes["constant"].failed == {
        "ones": "one value in all rows",
        "empty": "no value in any row",
        "nearly": "one value in 99.95% of rows",
    }
    assert list(outcomes["missing"].failed) == ["empty", "sparse", "sparse text"]
    assert outcomes["missing"].failed["sparse"] == "missing in 99.50% of rows"


def test_the_later_of_two_alike_fails_unless_the_first_is_dropped():
    x, z, y = noise(3)
    half, few = np.arange(ROWS) % 2, np.arange(ROWS) < 35
    columns = {
        "x": x,
        "log": -np.exp(x),
        "near": x + z / 2,
        "half of x": np.where(half, x, np.nan),
        "other half-empty": np.where(half, z, np.nan),
        "sparse": np.where(few, y, np.nan),
        "sparse too": np.where(few, 2 * y, np.nan),
    }
    failed = screened(columns, y > 0).outcomes["correlated"].failed
    assert failed == {"log": 'rank correlation -1.000 with "x"', "sparse too": 'rank correlation 1.000 with "sparse"'}
    dropped = screened(columns, y > 0, drop=["missing", "correlated"], keep="sparse t*").dropped
    assert dropped == ["log", "sparse"]


def test_columns_that_share_only_their_zeros_are_not_alike():
    x, z, y = noise(3)
    is_set = np.arange(ROWS) % 50 == 0
    columns = {"x": is_set * np.exp(x), "z": is_set * np.exp(z), "flag": y > 2, "same flag": y > 2}
    assert list(screened(columns, y > 0).outcomes["correlated"].failed) == ["same flag"]


def test_a_drifting_column_is_caught_and_sound_ones_are_kept():
    def table(seed, is_test):
        a, b, c, d, e = noise(5, seed=seed)
        return {
            "sound": a,
            "drifts": b + 2 * is_test,
            "goes missing": np.where((d > -1) & is_test, np.nan, c),
            "new shops": (d > 0) + 2 * is_test,
            "shifts a little": e + 0.5 * is_test,
        }

    train, test = table(0, False), table(1, True)
    screening = screened(train, train["sound"] > 0, test, categories={"new shops": list("abcd")}, drop="adversarial")
    assert screening.dropped == ["drifts", "goes missing", "new shops"]
    assert screening.outcomes["adversarial"].summary.startswith(
        "A model of all columns tells train from test with AUC 1"
    )
    alike = screened(train, train["sound"] > 0, table(1, False)).outcomes["adversarial"]
    assert (alike.failed, alike.noted) == ({}, {})
    assert "cannot tell train from test" in alike.summary


def test_columns_that_drift_only_together_are_named_but_pass():
    a, b, c, d, e, f = noise(6)
    outcome = screened({"a": a, "b": a + b / 3, "c": c}, c > 0, {"a": d, "b": e / 3 - d, "c": f}).outcomes[
        "adversarial"
    ]
    assert (outcome.failed, set(outcome.noted)) == ({}, {"a", "b"})


@pytest.mark.parametrize("kind", ["binary", "classes", "amounts"])
def test_an_effect_that_reverses_or_fades_is_caught_and_sound_ones_are_kept(kind):
    steady, reverses, fades, error, *idle = noise(54, rows=6000)
    is_early = np.arange(6000) < 3000
    signal = steady + reverses * np.where(is_early, 1, -1) + 1.5 * fades * is_early + error / 2
    columns = {"steady": steady, "reverses": reverses, "fades": fades} | {f"idle {n}": x for n, x in enumerate(idle)}
    failed = (
        screened(columns, labels_from(signal, kind), amounts=kind == "amounts", flag="time").outcomes["time"].failed
    )
    assert {name: reason.split(":")[0] for name, reason in failed.items()} == {
        "reverses": "its effect reverses",
        "fades": "its effect fades",
    }


@pytest.mark.parametrize("kind", ["binary", "classes", "amounts"])
@pytest.mark.parametrize("check", ["chi_square", "importance"])
def test_columns_with_no_link_to_the_label_mostly_fail(check, kind):
    line, bowl, error, *idle = noise(23)
    columns = {"line": line, "bowl": bowl} | {f"idle {n}": x for n, x in enumerate(idle)}
    labels = labels_from(line + bowl**2 - 1 + error, kind)
    dropped = screened(columns, labels, amounts=kind == "amounts", flag=[], drop=check).dropped
    assert len(dropped) >= 12
    assert not {"line", "bowl"} & set(dropped)


def test_a_rare_class_survives_the_sample():
    (x,), labels = noise(1, rows=400_000), np.arange(400_000) % 10_000 == 0
    outcome = screened({"x": x + 1.5 * labels}, labels, flag="chi_square", max_p=1e-6).outcomes["chi_square"]
    assert (outcome.failed, outcome.rows) == ({}, 20_000)


def test_no_row_outside_the_given_ones_is_read():
    matrix, rows = np.asfortranarray(noise(12, rows=900).T, np.float32), np.arange(0, 900, 2)
    labels = (matrix[:, 0] > 0).astype(float)

    def screen(rows):
        inputs = [ModelInput(name=str(number)) for number in range(12)]
        candidates = Candidates(inputs, labels, False, np.arange(900), noise(12, rows=200, seed=1).T)
        return Screener(Screen(drop=ALL), candidates).screen(matrix, rows)

    before, control = screen(rows), screen(np.arange(900))
    labels[1::2], matrix[1::2] = 1 - labels[1::2], 7
    assert screen(rows) == before
    assert screen(np.arange(900)) != control


@pytest.mark.parametrize("labels", [[0, 1, 1], [1, 1, 1], [1]])
def test_where_every_column_fails_none_is_dropped(labels):
    columns = {"a": np.ones(len(labels)), "b": np.full(len(labels), np.nan)}
    screening = screened(columns, np.array(labels), columns, drop=ALL)
    assert (screening.dropped, screening.flagged) == ([], ["a", "b"])


def test_the_statistics_agree_with_scipy_and_scikit_learn():
    random = np.random.default_rng(0)
    bins = random.integers(0, 6, 500)
    labels = (random.random(500) < np.array([0.1, 0.5, 0.2, 0.9, 0.3, 0.7])[bins]).astype(int)
    counts = statistics.crosstab(bins, labels, 7, 2)
    fitted = np.array([[9, 1], [5, 5], [9, 1], [1, 9], [5, 5], [3, 7], [0, 0]])
    assert statistics.one_column_auc(fitted, counts)[0] == pytest.approx(roc_auc_score(labels, fitted[bins, 1]))
    assert np.log(relevance.p_of_independence(counts)) == pytest.approx(
        np.log(stats.chi2_contingency(counts[:6]).pvalue)
    )
    matrix = np.column_stack([bins, labels, random.normal(bins)])
    assert statistics.rank_correlations(matrix) == pytest.approx(stats.spearmanr(matrix).statistic, abs=1e-5)


@pytest.mark.parametrize("common", [-9, 0, 9])
def test_a_common_value_has_a_bin_of_its_own(common):
    values = np.concatenate([np.full(970, common), noise(1, rows=30)[0], [np.nan]])
    bins = bins_of(values, 10)
    assert (np.count_nonzero(bins == bins[0]), np.count_nonzero(bins == bins[-1])) == (970, 1)


@pytest.mark.parametrize("check", ["chi_square", "importance", "constant"])
def test_rows_count_by_their_weights(check):
    """A few heavy rows follow x. In the others, which count for next to nothing, x is a constant or noise."""
    (x, z, error), is_heavy = noise(3), np.arange(ROWS) < (3 if check == "constant" else 100)
    x = x * is_heavy if check == "constant" else x
    labels = np.where(is_heavy, x + error / 2 > 0, z > 0)
    weights = {"weights": np.where(is_heavy, 1e4, 1)}
    failed = [
        screened({"x": x, "z": z}, labels, known=known, flag=check).outcomes[check].failed for known in (weights, {})
    ]
    assert ("x" in failed[0], "x" in failed[1]) == (False, True)


def test_claims_are_screened_as_rates():
    random, rows = np.random.default_rng(0), 20_000
    is_long, is_risky = random.integers(2, size=(2, rows))
    years = np.where(is_long, 1, 0.2) * np.where(is_risky, 0.5, 1)
    claims = random.poisson(0.2 * years * np.where(is_risky, 2, 1))
    known = {"weights": years, "are_rates": True}
    columns = {"long": is_long, "risky": is_risky}
    assert screened(columns, claims / years, amounts=True, known=known, drop="chi_square").dropped == ["long"]


def test_a_test_table_of_one_evening_fails_only_for_values_that_training_lacks():
    random = np.random.default_rng(0)

    def table(rows, is_test):
        return {
            "hour": random.uniform(18 * is_test, 24, rows),
            "weekday": random.integers(6 * is_test, 7, rows),
            "count so far": np.arange(rows) + ROWS * is_test,
            "day number": np.arange(rows) // 10 + ROWS * is_test,
            "in cents now": random.lognormal(size=rows) * (100 if is_test else 1),
            "filled with 0": random.normal(size=rows) * (not is_test),
            "gone": random.normal(size=rows) * (np.nan if is_test else 1),
        }

    train, known = table(ROWS, False), {"is_timed": True, "looking_back": ["count so far"]}
    failed = screened(train, noise(1)[0] > 0, table(188, True), known=known).outcomes["adversarial"].failed
    assert set(failed) == {"day number", "in cents now", "filled with 0", "gone"}


def test_a_count_that_grows_with_time_keeps_its_effect():
    busy, error = noise(2)
    columns, labels = {"count": np.exp(busy / 4) * 10.0 ** (np.arange(ROWS) * 3 // ROWS)}, busy + error / 3 > 0
    failed = [
        screened(columns, labels, known={"looking_back": names}).outcomes["time"].failed for names in (["count"], [])
    ]
    assert list(map(list, failed)) == [[], ["count"]]
