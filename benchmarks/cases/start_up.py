"""Work so small that starting is all of it."""

import shutil
import sys

from benchmarks.bench import Bench, case
from benchmarks.cases.shapes import ON_ORDERS
from benchmarks.tables import orders


@case
def small(bench: Bench) -> None:
    """28 features on 10,000 orders, also with no kernel compiled yet, and --help"""
    bench.race(bench.write(orders(10_000)) | ON_ORDERS, {"pandas": "with_pandas.features"}, from_python=True)
    cache = bench.folder / "kernels"

    def forget() -> None:
        bench.clear()
        shutil.rmtree(cache, ignore_errors=True)

    bench.time("first run", ["keyfold", "features", bench.job_file], forget, {"NUMBA_CACHE_DIR": str(cache)})
    bench.time("keyfold check", ["keyfold", "check", bench.job_file])
    bench.time("keyfold --help", ["keyfold", "--help"])
    bench.time("Python doing nothing", [sys.executable, "-c", "pass"])
