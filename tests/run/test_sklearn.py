import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from hpsearch import InputError
from hpsearch.sklearn import SearchClassifier, SearchRegressor
from tests.export.exports import jobs_in_process

SPACE = {"space": {"hidden_units": [[16, "relu"]], "learning_rate": 0.03, "epochs": 20, "batch_size": 32}}
LINEAR = {
    "space": {"hidden_units": [], "learning_rate": 0.2, "epochs": 15, "batch_size": 32},
    "export": {"formats": "keras"},
}
X = np.random.default_rng(0).normal(size=(240, 3))
COUNTING = np.arange(len(X))


def fitted_here(X, y, space=LINEAR, **more):
    with jobs_in_process():
        return SearchRegressor(space, trials=1).fit(X, y, **more)


@pytest.mark.parametrize("name", [None, "user_id", "Unnamed: 0"])
def test_a_feature_that_counts_the_rows_is_used(name):
    features = pd.DataFrame({name: COUNTING, "noise": X[:, 0]}) if name else np.c_[COUNTING, X[:, 0]]
    assert fitted_here(features, 2 * COUNTING).score(features, 2 * COUNTING) > 0.95


@pytest.mark.parametrize(
    ("data", "used"),
    [
        ({"drop": ["index"]}, {"key", "noise"}),
        ({"features": {"numeric": ["noise"]}}, {"noise"}),
        ({"features": {"numeric": ["noise"], "rest": "infer"}}, {"index", "key", "noise"}),
    ],
)
def test_only_the_caller_leaves_an_identifier_out(data, used):
    frame = pd.DataFrame({"index": COUNTING, "key": [f"k{at}" for at in COUNTING], "noise": X[:, 0]})
    assert set(fitted_here(frame, X[:, 0], LINEAR | {"data": data}).model_.info["inputs"]) == used


def test_sparse_rows_and_one_weight_for_all_give_the_model_of_plain_ones():
    dense = X.clip(0)
    expected = fitted_here(dense, y := dense @ [3, -2, 0], sample_weight=np.full(len(X), 2)).predict(dense)
    predicted = fitted_here(sparse.csc_array(dense), y, sample_weight=2).predict(sparse.coo_matrix(dense))
    np.testing.assert_array_equal(predicted, expected)


@pytest.mark.parametrize("weights", [-1, np.nan, np.r_[np.ones(len(X) - 1), -1]], ids=["all", "nan", "one"])
def test_a_wrong_weight_is_refused_under_its_own_name(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        fitted_here(X, X[:, 0], sample_weight=weights)


def test_verbose_shows_the_progress(capsys):
    with jobs_in_process():
        estimator = SearchRegressor(LINEAR, trials=1).fit(X, X[:, 0])
        assert capsys.readouterr() == ("", "")
        estimator.set_params(verbose=1).fit(X, X[:, 0])
    assert "trial 0 completed" in capsys.readouterr().err


@pytest.mark.slow
def test_nor_do_workers_or_tensorflow_print_anything():
    script = f"""
import sys
import numpy as np
from hpsearch.sklearn import SearchRegressor
X = np.random.default_rng(0).normal(size=(50, 2))
SearchRegressor({LINEAR}, trials=1).fit(X, X[:, 0]).predict(X)
print("still heard", file=sys.stderr)
"""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, "-c", script], env=plain, capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("", "still heard\n")


RANDOM_SPLIT = "Rows are split and batched at random, so a repeated row is not the same as a weighted one."
TINY = {
    "space": LINEAR["space"] | {"epochs": 6, "optimizer": "SGD"},
    "export": LINEAR["export"] | {"calibrate": False},
}
CANNOT_HOLD = {
    "check_sample_weight_equivalence_on_dense_data": RANDOM_SPLIT,
    "check_sample_weight_equivalence_on_sparse_data": RANDOM_SPLIT,
}
ROUNDING = {
    "check_methods_sample_order_invariance": (
        "It allows less than one step of float32, by which a processor's vector and scalar code may differ."
    )
}


def test_a_rows_prediction_does_not_depend_on_the_others():
    with jobs_in_process():
        fitted = SearchClassifier(TINY, trials=1).fit(X, np.digitize(X[:, 0], [-0.5, 0.5]))
    shares, order = fitted.predict_proba(X[:21]), np.random.default_rng(0).permutation(21)
    for rows in (order, order[:1]):
        np.testing.assert_allclose(fitted.predict_proba(X[rows]), shares[rows], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hpsearch.base.errors.DataWarning")
@pytest.mark.parametrize("kind", [SearchRegressor, SearchClassifier])
def test_scikit_learns_own_checks(kind):
    with jobs_in_process():
        results = check_estimator(
            kind(TINY, trials=1), expected_failed_checks=CANNOT_HOLD | ROUNDING, on_skip=None
        )
    failed = {each["check_name"] for each in results if each["status"] == "xfail"}
    assert failed - ROUNDING.keys() == CANNOT_HOLD.keys()


def test_a_classifier_takes_a_frame_and_survives_pickling():
    """The class "NA" and the column "Label" must not be taken for anything else."""
    frame = pd.DataFrame({"Label": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right")})
    y = np.where(X[:, 0] > 0.5, "NA", np.where(X[:, 1] > 0, "z", "b"))
    fitted = SearchClassifier(SPACE, trials=1, workers=1).fit(frame, y, sample_weight=np.ones(len(y)))
    shares, folder, stored = fitted.predict_proba(frame), fitted.model_.path, pickle.dumps(fitted)
    del fitted
    assert not folder.exists()

    restored = pickle.loads(stored)
    np.testing.assert_array_equal(restored.predict_proba(frame), shares)
    np.testing.assert_array_equal(restored.classes_[shares.argmax(axis=1)], restored.predict(frame))
    assert restored.score(frame, y) > 0.9
    assert (len(restored.trials_), list(restored.feature_names_in_)) == (1, ["Label", "side"])
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(restored.predict_proba(frame.to_numpy()), shares)
    with pytest.raises(ValueError, match="side"):
        restored.predict(frame[["Label"]])
    with pytest.raises(NotFittedError):
        clone(restored).predict(frame)


@pytest.mark.slow
def test_a_regressor_is_cross_validated_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SearchRegressor(SPACE, trials=1, workers=1, random_state=0))
    assert cross_val_score(pipeline, X, X @ [3, -2, 0], cv=2, error_score="raise").min() > 0.9


@pytest.mark.parametrize(
    ("estimator", "y", "error", "message"),
    [
        (SearchRegressor(), X[:5, 0], ValueError, "inconsistent numbers"),
        (SearchRegressor(), np.full(len(X), np.nan), ValueError, "NaN"),
        (SearchRegressor(trials=0), X[:, 0], InputError, "study.trials"),
        (SearchClassifier(), X[:, 0], ValueError, "continuous"),
        (SearchClassifier(), np.zeros(len(X)), ValueError, "one class"),
    ],
)
def test_wrong_input_is_refused(estimator, y, error, message):
    with pytest.raises(error, match=message):
        estimator.fit(X, y)
