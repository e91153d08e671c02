import math
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from hpsearch.base.errors import RunError
from hpsearch.base.trial import Decision, Outcome
from hpsearch.models import keras_trainer
from hpsearch.models.built_in.mlp import fitting
from hpsearch.models.built_in.mlp.fitting import MlpFitting
from hpsearch.models.built_in.mlp.network import build_network
from hpsearch.models.built_in.size import count_parameters
from hpsearch.models.built_in.trainer import MlpTrainer
from hpsearch.networks import driver
from hpsearch.tabular.metrics import score
from hpsearch.trials.context import TrialContext
from tests.small_tables import RICH_SPACES, only_trial, prepared, table


def run(settings, dataset, stop_at=None, checkpoint=None):
    reports = []

    def report(epoch):
        reports.append(epoch)
        return epoch.epoch != stop_at

    return MlpTrainer(settings, dataset)(TrialContext(only_trial(settings, 7, checkpoint), report)), reports


@pytest.mark.parametrize(
    "averaging", [{}, {"average_weights": True, "normalization": "batch", "batch_size": 4}]
)
def test_value_and_weights_are_the_best_epochs(tmp_path, averaging):
    layer = {
        "space": {"learning_rate": 0.2} | averaging,
        "training": {"epochs": 60, "early_stopping_epochs": 2},
    }
    settings, config, dataset = prepared(tmp_path, layer)
    result, reports = run(settings, dataset)

    assert result.outcome == Outcome.EARLY_STOPPED
    assert result.value == min(report.value for report in reports) == reports[result.best_epoch - 1].value
    assert len(reports) == result.best_epoch + 2
    network, rows = build_network(config, dataset, 0), dataset.validation_rows()
    network.set_weights(result.snapshot.weights[0])
    outputs = network({"numbers": dataset.numbers("robust")[rows], "categories": dataset.categories()[rows]})
    predictions = dataset.encoding.label.predictions(outputs).numpy()
    assert score(["rmse"], dataset.labels()[rows], predictions)["rmse"] == pytest.approx(result.value, 1e-5)

    again = MlpTrainer(settings, dataset).retrain(
        only_trial(settings, 7), result.best_epoch, on_all_rows=False
    )
    assert again.history["val_rmse"][-1] == result.value


@pytest.mark.parametrize("data", [{}, {"folds": 2}, {"stream": True}])
def test_averaged_weights_jitter_less_and_leave_the_training_as_it_is(tmp_path, data):
    space = {"learning_rate": 0.03, "batch_size": 4, "dropout": 0.1}
    settings, config, dataset = prepared(tmp_path, {"space": space, "data": data, "training": {"epochs": 12}})

    def fitting(averages):
        return MlpFitting(replace(config, average_weights=averages), dataset, 0, settings)

    last = fitting(True)
    plain, averaged = ([each.run_epoch(at) for at in range(1, 13)] for each in (fitting(False), last))
    assert [each.training_loss for each in averaged] == pytest.approx(
        [each.training_loss for each in plain], 1e-4
    )
    moves = [np.diff([each.predictions for each in run[6:]], axis=0).std() for run in (plain, averaged)]
    assert moves[1] < 0.7 * moves[0]

    (resumed := fitting(True)).restore(last.state())
    assert resumed.run_epoch(13).metrics == last.run_epoch(13).metrics


@pytest.mark.parametrize("name", RICH_SPACES)
def test_every_kind_of_network_learns_and_is_counted_right(tmp_path, name):
    layer = {"space": RICH_SPACES[name], "training": {"epochs": 25}, "objective": "accuracy"}
    settings, config, dataset = prepared(tmp_path, layer, task="multiclass")
    assert count_parameters(config, dataset.encoding) == build_network(config, dataset, 0).count_params()
    assert run(settings, dataset)[0].value > 0.7


def test_outliers_and_huge_labels_do_no_harm(tmp_path):
    frame = table().with_columns(pl.col("price") * 1e4)
    frame[3, "size"], frame[4, "size"] = 1e12, -1e30
    layer = {"space": {"optimizer": "SGD"}, "training": {"epochs": 30}, "objective": "mae"}
    settings, _, dataset = prepared(tmp_path, layer, frame=frame)
    assert run(settings, dataset)[0].value < frame["price"].std() / 3


def test_divergence_ends_the_trial_at_once(tmp_path):
    settings, _, dataset = prepared(tmp_path, {"space": {"optimizer": "SGD", "learning_rate": 1e9}})
    result, reports = run(settings, dataset)
    assert (result.outcome, result.value) == (Outcome.DIVERGED, None)
    assert [math.isnan(report.value) for report in reports] == [True]


def test_the_default_median_pruner_judges_a_schedule_only_after_its_decay(tmp_path):
    layer = {"space": {"schedule": "cosine", "learning_rate": 0.5}, "training": {"early_stopping_epochs": 1}}
    settings, _, dataset = prepared(tmp_path, layer, {"training": {"epochs": 20}})
    for waits, first in ((False, 1), (True, 18)):
        methods = {"sampler": "tpe", "pruner": {"name": "median", "wait_for_schedule": waits}}
        reports = run(settings.with_methods(methods), dataset)[1]
        assert next(report.epoch for report in reports if report.prunable) == first


def test_folds_are_pooled_and_resume_exactly_from_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    settings, _, dataset = prepared(tmp_path, {"data": {"folds": 3}, "space": {"dropout": 0.3}})
    whole, all_reports = run(settings, dataset)
    snapshot = whole.snapshot
    assert (len(snapshot.weights), len(snapshot.predictions)) == (3, 300)
    assert not np.allclose(snapshot.weights[0][-1], snapshot.weights[1][-1])

    assert run(settings, dataset, stop_at=3, checkpoint=tmp_path / "saved")[0].outcome == Outcome.PRUNED
    resumed, reports = run(settings, dataset, checkpoint=tmp_path / "saved")
    assert (reports, resumed.value) == (all_reports[2:], whole.value)

    (tmp_path / "saved").write_bytes(b"cut short")
    assert run(settings, dataset, stop_at=1, checkpoint=tmp_path / "saved")[1] == all_reports[:1]


def test_a_paused_trial_goes_on_as_if_it_had_not_been(tmp_path):
    settings, _, dataset = prepared(tmp_path, {"space": {"dropout": 0.3}})
    pausing = TrialContext(only_trial(settings, 7, tmp_path / "saved"), lambda _: Decision.PAUSE)
    assert MlpTrainer(settings, dataset)(pausing).outcome == Outcome.PAUSED
    assert run(settings, dataset, checkpoint=tmp_path / "saved")[1] == run(settings, dataset)[1][1:]


def test_moving_to_xla_midway_keeps_the_answer(tmp_path, monkeypatch):
    settings, _, dataset = prepared(tmp_path)
    plain = run(settings, dataset)[0].value
    monkeypatch.setattr(fitting, "repays_xla", lambda steps, *_: steps >= 20)
    assert run(settings, dataset)[0].value == pytest.approx(plain, rel=1e-4)


def test_constraints_rule_out_before_training_where_they_can(tmp_path):
    settings, _, dataset = prepared(tmp_path, {"study": {"constraints": {"parameters": {"max": 10}}}})
    result, reports = run(settings, dataset)
    assert (result.outcome, reports) == (Outcome.RULED_OUT, [])
    assert "above the limit of 10" in result.reason

    settings, _, dataset = prepared(tmp_path, {"study": {"constraints": {"latency": {"max": 1e-9}}}})
    result, reports = run(settings, dataset)
    assert (result.outcome, reports) == (Outcome.RULED_OUT, [])
    assert result.metrics["latency"] > 1e-9


def test_work_limit_cuts_the_epochs(tmp_path):
    settings, config, dataset = prepared(tmp_path)
    two_epochs = 2.1 * 6 * 240 * (count_parameters(config, dataset.encoding) - 6 * 8) / 1e12
    settings, _, dataset = prepared(tmp_path, {"space": {"max_teraflops": two_epochs}})
    assert len(run(settings, dataset)[1]) == 2


def test_a_huge_network_is_refused_before_it_is_built(tmp_path):
    settings, _, dataset = prepared(tmp_path, {"space": {"hidden_units": [60_000, 60_000]}})
    with pytest.raises(RunError, match="the limit is 500,000,000"):
        run(settings, dataset)


def test_retraining_gives_up_as_soon_as_its_pace_would_miss_the_deadline(tmp_path, monkeypatch):
    settings, _, dataset = prepared(tmp_path, {"training": {"epochs": 20}})

    def epochs_run(deadline):
        monkeypatch.setattr(
            keras_trainer, "time", SimpleNamespace(time=count().__next__)
        )  # A second an epoch.
        retrained = MlpTrainer(settings, dataset).retrain(
            only_trial(settings, 7), 10, on_all_rows=True, deadline=deadline
        )
        return len(retrained.history["epoch"]), retrained.snapshot is not None

    assert (epochs_run(9), epochs_run(11)) == ((2, False), (10, True))
