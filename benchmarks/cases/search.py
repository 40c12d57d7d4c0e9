"""From a raw table to predictions."""

import pyarrow.parquet as pq

from benchmarks.bench import Bench, call, case
from benchmarks.tables import orders
from benchmarks.timing import measure


@case
def init(bench: Bench) -> None:
    """init and then run on 40,000 orders, against CatBoost's defaults"""
    from sklearn.metrics import roc_auc_score

    table = orders(rows := bench.rows(50_000)).drop_columns("fold")
    train, test, theirs = (bench.folder / f"{name}.parquet" for name in ("train", "test", "catboost"))
    pq.write_table(table[: rows * 4 // 5], train)
    pq.write_table((held_out := table[rows * 4 // 5 :]).drop_columns("y"), test)
    bench.job_file = bench.folder / "job.yaml"
    search = ["keyfold", "init", train, "--test", test, "--target", "y", "--out", bench.job_file, "--force"]
    measure(search)  # Compiles the kernels.
    bench.time("keyfold init", search)
    bench.time("keyfold run", ["keyfold", "run", bench.job_file])
    first, second = bench.timings.values()
    both = first._replace(seconds=first.seconds + second.seconds, cpu_seconds=first.cpu_seconds + second.cpu_seconds)
    bench.record("keyfold", both._replace(peak_mb=max(first.peak_mb, second.peak_mb)))
    bench.time("CatBoost", call("with_catboost.fit_and_predict", train, test, theirs))
    bench.compare("keyfold", "CatBoost")
    for name, path in ("keyfold", bench.show()["paths"]["predictions"]), ("CatBoost", theirs):
        print(f"  {name} has a held-out AUC of {roc_auc_score(held_out['y'], pq.read_table(path)['prediction']):.4f}")
