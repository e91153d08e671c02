import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hpsearch import InputError
from hpsearch.sklearn import SearchClassifier, SearchRegressor

SPACE = {"space": {"hidden_units": [[16, "relu"]], "learning_rate": 0.03, "epochs": 20, "batch_size": 32}}
X = np.random.default_rng(0).normal(size=(240, 3))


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
