"""Cross-validation and a final fit as they are written by hand, with keyfold's parameters."""

import lightgbm
import pandas as pd
from sklearn.metrics import roc_auc_score

PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 63,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.5,
    "lambda_l2": 10.0,
    "verbosity": -1,
}


def train(folder: str, rounds: str) -> None:
    table = pd.read_parquet(folder).drop(columns="id")
    labels, folds = table.pop("y"), table.pop("fold")
    for fold in folds.unique():
        held = folds == fold
        model = lightgbm.train(PARAMETERS, lightgbm.Dataset(table[~held], labels[~held]), int(rounds))
        print(roc_auc_score(labels[held], model.predict(table[held])))
    lightgbm.train(PARAMETERS, lightgbm.Dataset(table, labels), int(rounds)).model_to_string()
