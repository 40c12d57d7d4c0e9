"""The row families, each beside its usual form, on a long table and on a wide one."""

from typing import get_args

import numpy as np

from benchmarks.bench import Bench, Job, case
from benchmarks.tables import labelled, with_gaps
from keyfold.config.by_row import RowStatistic

SHAPES = {"": (5_000_000, 10), "_wide": (300_000, 400)}
FAMILIES: dict[str, tuple[str, list[Job]]] = {
    "across": ("Nine statistics of each row", [{"across": "v*", "stats": get_args(RowStatistic)}]),
    "products": ("Squares, and products with one column", [{"squares": "v*"}, {"products": "v0", "times": "v*"}]),
    "scale": ("Standard scaling", [{"scale": "v*"}]),
    "fill": ("Filling with the mean", [{"fill": "v*"}]),
    "pca": ("Five principal components", [{"pca": "v*", "components": 5}]),
}


def _register(family: str, shape: str) -> None:
    (what, features), (usual, width) = FAMILIES[family], SHAPES[shape]

    def race(bench: Bench) -> None:
        rows, random = bench.rows(usual), np.random.default_rng(7)
        causes = random.normal(size=(5, rows)) * np.arange(1, 6)[:, None]
        columns = {
            f"v{n}": with_gaps(random, (random.normal(size=5) @ causes + random.normal(size=rows)).round(4), n % 5 / 10)
            for n in range(width)
        }
        job = bench.write(labelled(columns, rows)) | {"features": features}
        peer = "pandas" if family in ("across", "products") else "scikit-learn"
        bench.race(job, {peer: f"by_row.{family}"}, spark_peer=None)

    race.__name__, race.__doc__ = family + shape, f"{what}, on {usual:,} rows of {width} columns"
    case(race)


for family in FAMILIES:
    for shape in SHAPES:
        _register(family, shape)
