"""A forked worker can do all that its parent could. It runs in a process of its own, which has no other threads."""

import faulthandler
import os
import sys
import threading

import lightgbm
import numpy as np
import pandas as pd

import keyfold


def in_child(work):
    """It ends as a gunicorn worker does, through Python's own shutdown."""
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(120, exit=True)
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def main():
    numbers = np.arange(3000)
    rows = pd.DataFrame({"card": numbers % 7, "x": numbers % 11, "y": numbers % 7 + numbers % 11 > 12})
    train, test = rows[:2000], rows[2000:].drop(columns="y") + 1
    members = ["lightgbm", "xgboost", {"kind": "logistic", "imbalance": "smote"}]
    job = {"target": "y", "derive": {"odd": "card % 2"}, "features": [{"target": "card"}], "folds": {"count": 2}}
    job |= {"train": train, "test": test, "model": {"kind": "average", "members": members, "max_rounds": 3}}
    result = keyfold.run(**job)
    scorer, expected = keyfold.load(result), result.predictions["prediction"].tolist()
    encoded = keyfold.KeyFeatures().fit_transform(train[["card"]], train["y"])

    def use_openmp():
        lightgbm.train({"num_threads": 2, "verbosity": -1}, lightgbm.Dataset(train[["x"]], train["y"]), 2)

    def use_keyfold():
        for each in scorer, keyfold.load(result):
            assert each.score(test, explain=True)["prediction"].tolist() == expected
            each.observe({"card": 1, "x": 1})
        assert keyfold.score(result, test)["prediction"].tolist() == expected
        assert keyfold.run(**job).predictions["prediction"].tolist() == expected
        assert (keyfold.KeyFeatures().fit_transform(train[["card"]], train["y"]) == encoded).all()

    in_child(use_openmp)  # keyfold has left nothing behind that the caller's own code would trip over.
    use_openmp()
    holder = threading.Thread(target=scorer._observing.__enter__)  # As if it were observing at the fork.
    holder.start()
    holder.join()
    in_child(use_keyfold)


def test_a_child_scores_and_trains_whatever_its_parent_did():
    from tests.harness import process

    ended = process(sys.executable, __file__)
    assert ended.status == 0, ended.err


if __name__ == "__main__":
    main()
