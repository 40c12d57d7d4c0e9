"""Any scikit-learn estimator as `model.kind`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import keyfold
from tests.harness import InputError
from tests.problems import learner, problem

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, 200))
ROWS = {"x": X, "y": (X + NOISE / 3 > 0).astype(int)}


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("ensemble.HistGradientBoostingClassifier", {"max_iter": 5}),
        ("neighbors.KNeighborsClassifier", {}),  # It takes no weights.
        ("svm.SVC", {"C": 2}),  # It gives no probabilities.
    ],
)
def test_scikit_learns_own_need_nothing_to_be_loaded(project, forget, kind, params):
    published = project.define(ROWS, {"x": -X}, model={"kind": f"sklearn.{kind}", "params": params}).run()
    assert roc_auc_score(ROWS["y"], published.values("prediction", "out_of_fold")) > 0.85
    forget()
    scored = keyfold.load(output=project.folder / "out").score([{"x": -x} for x in X])
    assert [row["prediction"] for row in scored] == published.values("prediction", "predictions")


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ({"kind": "sklearn.svm.Nothing"}, '"sklearn.svm.Nothing" cannot be imported'),
        ({"kind": "average", "members": ["ridge", "nowhere.Model"]}, 'members[1].kind: "nowhere.Model"'),
        ({"kind": "math.sqrt"}, '"math.sqrt" is no scikit-learn estimator'),
        ({"kind": "sklearn.svm.SVR"}, "SVR does not predict classes"),
        ({"kind": "sklearn.svm.SVC", "params": {"kernal": "rbf"}}, 'Did you mean "kernel"?'),
        ({"kind": "sklearn.svm.SVC", "tune": "random"}, 'Add "space"'),
        ({"kind": "sklearn.ensemble.VotingClassifier"}, "without arguments"),
        ({"kind": "lightgmb"}, 'Did you mean "lightgbm"?'),
    ],
)
def test_a_faulty_kind_is_refused_by_name(project, model, said):
    assert said in project.define(ROWS, model=model).refusal("run")


class Faulty(RegressorMixin, BaseEstimator):
    def __init__(self, fault=None):
        self.fault = fault

    def fit(self, X, y, sample_weight=None):
        self.is_fitted_ = {}["raises"] if self.fault == "raises" else True
        return self

    def predict(self, X):
        return X[:, :1]


@pytest.mark.parametrize(("fault", "said"), [("raises", "KeyError"), ("shape", "shape")])
def test_an_estimator_that_fails_is_named(fault, said):
    keyfold.register_model("faulty", Faulty)
    with pytest.raises(InputError, match=f'"faulty" failed.*{said}'):
        learner(kind="faulty", params={"fault": fault}).validate(problem("amount").inner())


def test_a_function_within_a_model_must_be_trusted_and_then_travels_with_it(forget):
    def squashed(values):
        return np.tanh(values)

    pipeline, fold = make_pipeline(FunctionTransformer(squashed), Ridge()), problem("amount")
    fold = replace(fold, weights=None)
    keyfold.register_model("squashing", pipeline)
    with pytest.raises(InputError, match=r"squashed.*trusted="):
        learner(kind="squashing").fit(fold)
    keyfold.register_model("squashing", pipeline, trusted=[squashed])
    model = learner(kind="squashing").fit(fold)
    pickled, predictions = pickle.dumps(model), model.predict(fold.matrix(), 1)
    assert np.corrcoef(predictions, fold.labels)[0, 1] > 0.7
    forget()
    assert np.array_equal(pickle.loads(pickled).predict(fold.matrix(), 1), predictions)
