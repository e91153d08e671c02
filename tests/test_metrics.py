import numpy as np
import pytest
from sklearn import metrics as reference

from hpsearch.base.objective import Objective, canonical_name
from hpsearch.models.export.scoring import bootstrap_intervals
from hpsearch.tabular.metrics import score
from hpsearch.tabular.tasks.registry import TASKS

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.1, 3, 500)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_regression_matches_scikit_learn(weights):
    labels, predicted = np.random.default_rng(1).normal(5, 1, (2, 500))
    arguments, options = (labels, predicted), {"sample_weight": weights}
    assert score(TASKS["regression"].metrics, labels, predicted, weights) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(*arguments, **options),
            "mse": reference.mean_squared_error(*arguments, **options),
            "mae": reference.mean_absolute_error(*arguments, **options),
            "mape": 100 * reference.mean_absolute_percentage_error(*arguments, **options),
            "rmsle": reference.root_mean_squared_log_error(*arguments, **options),
            "poisson": reference.mean_poisson_deviance(*arguments, **options),
            "r2": reference.r2_score(*arguments, **options),
        }
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_classes_match_scikit_learn_ties_included(classes):
    random = np.random.default_rng(2)
    labels, counts = random.integers(classes, size=500), random.integers(1, 5, (500, classes))
    shares = counts / counts.sum(axis=1, keepdims=True)
    chosen, options = shares.argmax(axis=1), {"sample_weight": WEIGHTS}
    ranked, average = (shares[:, 1], "binary") if classes == 2 else (shares, "macro")
    assert score(TASKS["multiclass"].metrics, labels, shares, WEIGHTS) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, chosen, **options),
            "log_loss": reference.log_loss(labels, shares, **options),
            "auc": reference.roc_auc_score(labels, ranked, multi_class="ovr", **options),
            "f1": reference.f1_score(labels, chosen, average=average, **options),
            "precision": reference.precision_score(labels, chosen, average=average, **options),
            "recall": reference.recall_score(labels, chosen, average=average, **options),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, chosen, **options),
            "mcc": reference.matthews_corrcoef(labels, chosen, **options),
            "average_precision": reference.average_precision_score(labels, ranked, **options),
            "brier": reference.brier_score_loss(labels, ranked, **options),
        }
    )


def test_a_count_of_zero_has_a_deviance():
    labels, predicted = np.array([0.0, 0, 3]), np.array([0.5, 2, 1])
    expected = reference.mean_poisson_deviance(labels, predicted)
    assert score(["poisson"], labels, predicted) == pytest.approx({"poisson": expected})


def test_several_labels_are_averaged_as_in_scikit_learn():
    random = np.random.default_rng(4)
    labels, shares = random.integers(2, size=(500, 3)), random.random((500, 3))
    both, options = np.stack([1 - shares, shares], axis=2), {"sample_weight": WEIGHTS}
    assert score(["f1", "average_precision"], labels, both, WEIGHTS) == pytest.approx(
        {
            "f1": reference.f1_score(labels, shares > 0.5, average="macro", **options),
            "average_precision": reference.average_precision_score(labels, shares, **options),
        }
    )
    expected = reference.root_mean_squared_error(labels, shares, **options)
    assert score(["rmse"], labels, shares, WEIGHTS) == pytest.approx({"rmse": expected})


def test_the_interval_of_an_own_metric_does_not_rely_on_its_weights():
    errors = np.random.default_rng(3).uniform(0, 1, 400)
    own = Objective.of(
        "own", "minimize", compute=lambda labels, predicted, _: np.abs(predicted - labels).mean()
    )
    intervals = bootstrap_intervals(["mae", own], np.zeros(400), errors, None)
    assert intervals["own"] == pytest.approx(intervals["mae"], rel=0.03)


def test_an_unknown_class_is_a_miss():
    scores = score(["accuracy", "log_loss"], np.array([-1]), np.array([[0.0, 1.0]]))
    assert scores == pytest.approx({"accuracy": 0, "log_loss": -np.log(1e-7)})


@pytest.mark.parametrize(
    "spelling", ["RMSE", "val_rmse", "RootMeanSquaredError", "val_root_mean_squared_error"]
)
def test_spellings(spelling):
    assert canonical_name(spelling) == "rmse"


def test_bootstrap_interval_matches_the_standard_error():
    errors = np.random.default_rng(3).uniform(0, 1, 400)
    low, high = bootstrap_intervals(["mae"], np.zeros(400), errors, None)["mae"]
    assert low < errors.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * errors.std() / 20, rel=0.15)
