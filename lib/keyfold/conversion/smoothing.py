"""What a run of format 1 needs beyond its segments to give the values that it gave."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.kernels.sums import add_up
from keyfold.engine.state.state import State
from keyfold.features.by_key.target import UNKNOWN, TargetEncoding
from keyfold.io.arrays import texts, to_arrow
from keyfold.plan.plan import Plan


def as_table(smoothings: Mapping[str, float]) -> pa.Table:
    return pa.table({"feature": texts([*smoothings]), "smoothing": to_arrow(np.array([*smoothings.values()], float))})


def estimated(plan: Plan, state: State, totals: Mapping[str, Any]) -> dict[str, float]:
    """The smoothing of each encoding that asks for `auto`, from the saved label sums. `totals` are as stored."""
    found: dict[str, float] = {}
    for operator in plan.operators:
        for feature in operator.features:
            if isinstance(feature, TargetEncoding) and feature.shrinkage.how is UNKNOWN:
                sums = Merger(state.load_all(operator)).state(feature.aggregator)
                weights = sums.numbers.get("weight", sums["n"]).astype(np.float64)
                n, total = (add_up(values, sums.pairs.key_ids, sums.key_count) for values in (weights, sums["sum"]))
                found[feature.name] = _smoothing(n[n > 0], total[n > 0], totals["labels"][feature.aggregator.name])
    return found


def _smoothing(n: np.ndarray, total: np.ndarray, cells: Mapping[str, Mapping[str, float]]) -> float:
    """The labels' variance within keys over that of the keys' true means, by a one-way analysis of variance."""
    rows, weight, prior = sum(cell["n"] for cell in cells.values()), n.sum(), total.sum() / n.sum()
    m2 = sum(c["m2"] + c["weight"] * (c["sum"] / c["weight"] - prior) ** 2 for c in cells.values() if c["weight"])
    between, smoothing = (n * np.square(total / n - prior)).sum(), np.inf
    if 1 < len(n) < rows:
        within = max(m2 - between, 0) / (rows - len(n))
        true_variance = (between - (len(n) - 1) * within) / (weight - np.square(n).sum() / weight)
        smoothing = within / true_variance if true_variance > 0 else np.inf
    return float(np.clip(smoothing, weight / rows, 10_000 * weight / rows))
