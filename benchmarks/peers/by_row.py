"""The row families in pandas and scikit-learn, on the columns whose names start with "v"."""

import pandas as pd

from benchmarks.peers.with_pandas import read, write


def _read(job_file: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = read(job_file)
    return rows, rows.filter(regex="^v").copy()  # The copy is one block, on which pandas is quickest.


def across(job_file: str, out: str) -> None:
    rows, v = _read(job_file)
    made = {name: getattr(v, name)(axis=1) for name in ("mean", "min", "max", "std", "skew", "kurtosis", "median")}
    made |= {"sum": v.sum(axis=1, min_count=1), "missing": v.isna().sum(axis=1)}
    write(rows, pd.DataFrame(made).add_prefix("v_row_"), out)


def products(job_file: str, out: str) -> None:
    rows, v = _read(job_file)
    times = v.drop(columns="v0").mul(v["v0"], axis=0).add_prefix("v0_times_")
    write(rows, (v**2).add_suffix("_squared").join(times), out)


def scale(job_file: str, out: str) -> None:
    from sklearn.preprocessing import StandardScaler

    rows, v = _read(job_file)
    write(rows, pd.DataFrame(StandardScaler().fit_transform(v), columns=v.columns + "_scaled"), out)


def fill(job_file: str, out: str) -> None:
    from sklearn.impute import SimpleImputer

    rows, v = _read(job_file)
    write(rows, pd.DataFrame(SimpleImputer().fit_transform(v), columns=v.columns + "_filled"), out)


def pca(job_file: str, out: str) -> None:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    rows, v = _read(job_file)
    found = PCA(5, svd_solver="covariance_eigh").fit_transform(StandardScaler().fit_transform(v.fillna(v.mean())))
    write(rows, pd.DataFrame(found, columns=[f"v_pca_{number}" for number in range(1, 6)]), out)
