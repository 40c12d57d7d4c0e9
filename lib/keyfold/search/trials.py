"""Model fits on the sample. They are what a search costs, so there are few."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pyarrow as pa

from keyfold.engine.arrays import Array, floats
from keyfold.engine.kernel import Floats
from keyfold.engine.runners.threads import usable_cores
from keyfold.search.holdout import Cut, Holdout
from keyfold.search.proposal import Entry
from keyfold.search.study import Study
from keyfold.training import metrics


@dataclass(frozen=True)
class Recipe:
    inputs: Sequence[str]
    entries: Sequence[Entry] = ()
    params: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    rounds: int
    predictions: Floats
    score: float


def _keep(predictions: Floats, cut: Cut, own: Floats, _: Any) -> tuple[str, float, bool]:
    predictions[cut.validated] = own
    return "kept", 0, True


class Trials:
    def __init__(self, study: Study, holdout: Holdout) -> None:
        self._bench = bench = study.bench
        self._holdout, self.holdout, self.folds = holdout, holdout, study.job.folds.count
        self.sign = 1 if bench.has_classes else -1
        self.is_binary = bench.totals.labels_are_binary
        self.metric = "auc" if self.is_binary else "rmse"
        self._known: dict[Any, list[Array]] = {}

    def _matrix(self, recipe: Recipe, cut: Cut) -> tuple[Array, list[int]]:
        rows, categories = self._bench.rows, []
        columns: list[Array] = []
        for name in recipe.inputs:
            if pa.types.is_string(rows.columns[name].type):
                categories.append(len(columns))
                columns.append(rows.coded(name).codes)
            else:
                columns.append(floats(rows.columns[name]))

        def place(e: Entry) -> tuple[Entry, Any]:
            return e, (cut, self.folds) if e.family == "target" and not e.window else None

        new = [e for e in recipe.entries if place(e) not in self._known]
        seen = np.zeros(rows.count, bool)
        seen[cut.fitted] = True
        for own, view in (
            ([e for e in new if place(e)[1]], self._bench.seeing(seen, self._holdout.folds(self.folds))),
            ([e for e in new if not place(e)[1]], rows),
        ):
            if own:
                self._known |= {place(e): c for e, c in self._bench.compute(own, view).items()}
        columns += [c for e in recipe.entries for c in self._known[place(e)]]
        return np.array(columns, np.float32).T, categories

    def run(self, recipe: Recipe, cuts: Sequence[Cut], rounds: int | None = None) -> Trial:
        labels = self._bench.labels
        params = {
            "objective": "binary" if self.is_binary else "l2",
            "verbose": -1,
            "num_threads": usable_cores(),
            "learning_rate": 0.1,
            "num_leaves": 31,
            "min_data_in_leaf": 30,
            "feature_fraction": 0.5,
            "lambda_l2": 10,
            "max_bin": 63,
            "deterministic": True,
            "force_col_wise": True,
        } | dict(recipe.params)
        boosters = []
        for cut in cuts:
            matrix, categories = self._matrix(recipe, cut)
            data = lightgbm.Dataset(
                matrix[cut.fitted], labels[cut.fitted], categorical_feature=categories, params=params
            )
            booster = lightgbm.Booster(params, data)
            booster.add_valid(
                lightgbm.Dataset(matrix[cut.validated], labels[cut.validated], reference=data, params=params), "v"
            )
            boosters.append(booster)
        best, predictions = (np.inf, 0), np.full(len(labels), np.nan)
        for n in range(1, (rounds or 400) + 1):
            for b in boosters:
                b.update()
            if rounds == n or (not rounds and n % 5 == 0):
                loss = float(np.mean([b.eval_valid()[0][2] for b in boosters]))
                if loss < best[0]:
                    best = loss, n
                    for b, cut in zip(boosters, cuts, strict=True):
                        b.eval_valid(partial(_keep, predictions, cut))
                elif n - best[1] >= 15:
                    break
        return Trial(best[1], predictions, self.score(predictions, cuts))

    def constant_score(self, cut: Cut) -> float:
        labels = self._bench.labels
        return self.score(np.full(len(labels), labels[cut.fitted].mean()), [cut])

    def score(self, predictions: Floats, cuts: Sequence[Cut]) -> float:
        return float(
            np.nanmean(
                [
                    getattr(metrics, self.metric)(self._bench.labels[c.validated], predictions[c.validated], None)
                    for c in cuts
                ]
            )
        )
