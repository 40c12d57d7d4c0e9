"""Measures how often the 95% interval of a comparison holds the true gain, on made-up tables.

    python scripts/measure_comparisons.py --tables 300

Each table is drawn anew, and two boosters are validated on it and then fitted on all of it. Their gain on many fresh
rows is the truth for that table. The mean of those gains is the truth for the two ways of fitting.
"""

import argparse
from dataclasses import dataclass

import lightgbm
import numpy as np

from keyfold.engine.kernels import hashing
from keyfold.training.gain import PARTS, PairedRows, Predicted, stretches
from keyfold.training.task import Task, merit

FOLDS, FRESH_ROWS, ROUNDS = 5, 40_000, 20
SETTINGS = {"num_leaves": 8, "learning_rate": 0.15, "lambda_l2": 10, "max_bin": 31, "verbose": -1, "num_threads": 1}


@dataclass(frozen=True)
class Case:
    name: str
    metric: str = "auc"
    rows: int = 1500
    effect: float = 0.5  # Of the column that only the new model has. The old one has noise in its place.
    signal: float = 1.0  # Of the column that both have.
    intercept: float = -0.7
    weight_spread: float = 0.0
    group_rows: int = 1  # Rows that share their columns and some of their luck.
    folds: str = "same"  # Or "other" or "forward".


CASES = [
    Case("a real gain"),
    Case("no gain", effect=0),
    Case("labels that are noise", effect=0, signal=0),
    Case("300 rows", rows=300),
    Case("other folds", folds="other"),
    Case("uneven weights", weight_spread=1.2),
    Case("groups of 15 rows", group_rows=15),
    Case("forward, with good and bad days", group_rows=15, folds="forward"),
    Case("about 30 positives", intercept=-4.5),
    Case("the same, by average precision", "average_precision", intercept=-4.5),
    Case("log loss", "logloss"),
    Case("F1", "f1"),
    Case("recall at an alert rate", "recall_at_rate"),
    Case("RMSE of amounts with a long tail", "rmse"),
]


def table(case, random, rows):
    groups = np.arange(rows) // case.group_rows
    x = random.normal(size=(rows, 4))
    x = (x + 3 * x[groups]) / np.sqrt(10) if case.group_rows > 1 else x
    luck = random.normal(size=rows)[groups] * (case.group_rows > 1)
    mean = case.signal * x[:, 0] + case.effect * x[:, 1] + luck + case.intercept
    is_amount = case.metric == "rmse"
    labels = np.exp((mean + random.normal(size=rows)) / 2) if is_amount else mean + random.logistic(size=rows) > 0
    weights = random.lognormal(0, case.weight_spread, rows) if case.weight_spread else None
    return x, labels.astype(float), weights, groups


def trial(case, seed):
    """The paired out-of-fold predictions, and the true gain of the final models."""
    random, is_forward = np.random.default_rng(seed), case.folds == "forward"
    task = Task("amount" if case.metric == "rmse" else "binary", case.metric, alert_rate=0.1)
    x, labels, weights, groups = table(case, random, case.rows)
    fresh_x, fresh_labels, fresh_weights, _ = table(case, random, FRESH_ROWS)

    def fitted(columns, rows):
        given = lightgbm.Dataset(x[rows][:, columns], labels[rows], weight=None if weights is None else weights[rows])
        return lightgbm.train(SETTINGS | {"objective": "binary" if task.class_count else "l2"}, given, ROUNDS)

    def dealt(count, seed):
        return hashing.deal(hashing.seeded(seed, groups.astype(np.uint64)), count)

    blocks = np.arange(case.rows) * 2 * FOLDS // case.rows - FOLDS
    validated, predicted, truths = blocks >= 0 if is_forward else slice(None), [], []
    for side, columns in enumerate([[0, 2, 3], [0, 1, 3]]):
        folds, values = blocks if is_forward else dealt(FOLDS, 1 + side * (case.folds == "other")), np.zeros(case.rows)
        for fold in range(FOLDS):
            model = fitted(columns, folds < fold if is_forward else folds != fold)
            values[folds == fold] = model.predict(x[folds == fold][:, columns], num_threads=1)
        predicted.append(Predicted(values[validated], folds[validated], not is_forward))
        threshold = task.threshold(labels, values, weights) if case.metric == "f1" else 0.5
        fresh = fitted(columns, slice(None)).predict(fresh_x[:, columns], num_threads=1)
        truths.append(task.score(case.metric, fresh_labels, fresh, fresh_weights, threshold))
    parts = stretches(groups[validated]) if is_forward else dealt(PARTS, 0)
    paired = PairedRows(task, labels[validated], weights, *predicted, parts, are_whole_folds=True)
    return paired, merit(case.metric, truths[1] - truths[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", type=int, default=300, help="for each case")
    tables = parser.parse_args().tables
    print("| case | holds the mean gain | holds the table's own gain | lies above 0 |\n| --- | --- | --- | --- |")
    for case in CASES:
        trials = [trial(case, seed) for seed in range(tables)]
        truths = np.array([truth for _, truth in trials])
        low, high = np.array([paired.gain().interval for paired, _ in trials]).T
        shares = [np.mean((low <= truth) & (truth <= high)) for truth in (truths.mean(), truths)]
        print(f"| {case.name} | {shares[0]:.0%} | {shares[1]:.0%} | {np.mean(low > 0):.0%} |", flush=True)


if __name__ == "__main__":
    main()
