"""The splitter and the column profile that the trainer and the search share, against plain loops."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from keyfold.engine.kernels.grouping import code
from keyfold.training.profile import Profile
from keyfold.training.splits import LabelledRows


def pairs(splits):
    return [(split.fitted.tolist(), split.validated.tolist()) for split in splits]


def test_a_split_fits_only_on_labels_that_are_known_and_outside_its_fold():
    random = np.random.default_rng(0)
    labels = np.where(random.random(200) < 0.1, np.nan, 1.0)
    folds, blocks = random.integers(3, size=200), random.integers(-1, 4, size=200)
    stages = blocks + 1 + random.integers(2, size=200)  # Half of the labels come a block late.
    rows, known = LabelledRows.of(labels, folds, stages, blocks), [r for r in range(200) if labels[r] == 1]
    forward = rows.splits(rows.whole())
    assert pairs(forward) == [
        ([r for r in known if stages[r] <= block], [r for r in known if blocks[r] == block]) for block in range(4)
    ]
    first = forward[0].fitted.tolist()  # These rows hold no earlier block, so they are split by fold.
    assert pairs(rows.splits(forward[0])) == [
        ([r for r in first if folds[r] != fold], [r for r in first if folds[r] == fold]) for fold in range(3)
    ]


@pytest.mark.parametrize("values", [[], [None], [2.5, None, 1.0, 2.5, np.inf, 2.5, 1.0, None]])
def test_floats_and_coded_columns_have_one_profile(values):
    expected = Counter(value for value in values if value is not None).most_common()
    for column in np.array(values, float), code(pa.array(values, pa.float64())):
        common = (profile := Profile.of(column)).commonest(2)
        assert (profile.distinct, profile.missing) == (len(expected), values.count(None))
        assert list(zip(common.numbers, common.rows, strict=True)) == expected[:2]
