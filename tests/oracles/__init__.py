"""The features as the design defines them, written with other tools.

Each oracle takes the training rows followed by the test rows, which have no `y` and no `fold`. It returns columns
by name, with NaN for a missing value.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

STATS = ["sum", "mean", "std", "min", "max"]


@dataclass(frozen=True)
class Request:
    """Every family of features, by each key."""

    keys: dict[str, list[str]]
    numbers: list[str]
    distinct: list[str]
    smoothing: float = 20

    def sections(self):
        by = list(self.keys)
        return {
            "keys": {name: columns for name, columns in self.keys.items() if columns != [name]},
            "features": [
                {"frequency": by},
                {"count": by},
                {"aggregate": self.numbers, "by": by, "stats": STATS},
                {"nunique": self.distinct, "by": by},
                {"target": by, "smoothing": self.smoothing},
            ],
        }


def pooled(train, test, folds):
    return pa.concat_tables([train.append_column("fold", folds), test], promote_options="permissive")


def assert_agrees(published, expected):
    """To within float32's rounding."""
    assert expected
    train, test = published.table("train"), published.table("test")
    for name, values in expected.items():
        found = np.array(train[name].to_pylist() + test[name].to_pylist(), float)
        np.testing.assert_allclose(found, np.asarray(values, float), rtol=3e-7, atol=1e-9, err_msg=name)


def assert_same(found, expected):
    """Rows as dicts, whose floats agree to within float32's rounding."""
    assert len(found) == len(expected) > 0
    for name in expected[0]:
        close = [pytest.approx(v, rel=1e-6, abs=1e-9) if isinstance(v := row[name], float) else v for row in expected]
        assert [row[name] for row in found] == close, name
