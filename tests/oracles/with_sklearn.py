import numpy as np
from sklearn.preprocessing import TargetEncoder

from tests.oracles.with_pandas import groups, numbered, plain


def features(rows, request):
    labels, folds = np.array(plain(rows["y"]), float), np.array(numbered(plain(rows["fold"])))
    labelled = ~np.isnan(labels)
    kind = "binary" if set(labels[labelled]) == {0, 1} else "continuous"
    keys = np.column_stack([groups(rows, columns) for columns in request.keys.values()])
    encoded = np.empty(keys.shape)
    for fold in set(folds):
        seen = labelled & (folds != fold)
        encoder = TargetEncoder(smooth=request.smoothing, target_type=kind).fit(keys[seen], labels[seen])
        encoded[folds == fold] = encoder.transform(keys[folds == fold])
    return {f"{name}_target": column for name, column in zip(request.keys, encoded.T, strict=True)}
