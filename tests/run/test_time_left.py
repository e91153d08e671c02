"""What the export does with more time than it needs, and with less."""

import json
import time
from dataclasses import replace

import pytest

from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from hpsearch.models.keras_trainable import KerasTrainable
from hpsearch.models.publishing_time import SCORING_A_ROW, PublishingTime
from hpsearch.models.spare_time import MOST_SEEDS, Member, seconds_for_seeds, worth_another_seed
from hpsearch.models.standing import is_step_back
from hpsearch.trials.base import Timed
from tests.export.exports import jobs_in_process
from tests.small_tables import space_file


def search(folder, data=None, **study):
    space = {"learning_rate": {"min": 1e-6, "max": 0.03}, "dropout": 0.2}
    study["start_with"] = [{"learning_rate": each} for each in (0.03, 0.02, 1e-6)]
    layer = {"space": space, "study": {"workers": 1} | study, "export": {"formats": "keras", "ensemble": 2}}
    with jobs_in_process():
        return run_search(
            load_settings([space_file(folder), layer, {"data": data or {}}])[0], [], export=True
        )


def with_seconds_to_publish(monkeypatch, seconds):
    publish = KerasTrainable.publish

    def hurried(self, job, *rest):
        return publish(self, replace(job, deadline=time.time() + seconds), *rest)

    monkeypatch.setattr(KerasTrainable, "publish", hurried)


def test_more_seeds_go_to_the_largest_shares_that_fit():
    members = [
        Member(0.2, 1, 4, 1),
        Member(0.5, 1, 4, 1),
        Member(0.3, 1, 30, 1),
        Member(0.9, MOST_SEEDS, 1, 1),
    ]
    assert worth_another_seed(members, 4.9, 2) == []
    assert worth_another_seed(members, 6, 1) == [1]
    assert worth_another_seed(members, 6, 2) == [1, 0]
    assert worth_another_seed(members, 37, 2) == [1, 0, 2]


@pytest.mark.parametrize(
    ("objective", "values"), [("rmse", (1, 0.99, 0.9)), ("accuracy", (0.9, 0.901, 0.91))]
)
def test_checkpoints_replace_a_retrained_model_only_if_clearly_better(objective, values):
    def info(value, rows):
        return {"trial": 0, "objective": {"value": value}, "retrained_on": rows}

    old = info(values[0], "all")
    assert [is_step_back(old, info(each, None), objective) for each in values] == [True, True, False]
    assert not any(is_step_back(old, info(each, "all"), objective) for each in values)


def test_a_resumed_run_with_no_time_to_retrain_leaves_the_retrained_model(tmp_path, monkeypatch):
    search(tmp_path, trials=2)
    first = json.loads((path := tmp_path / "out" / "best" / "info.json").read_bytes())
    with_seconds_to_publish(monkeypatch, 0)
    resumed = search(tmp_path, trials=3, timeout=600)
    assert len(resumed.trials) == 3
    assert resumed.info == json.loads(path.read_bytes()) == first


def test_spare_time_is_spent_on_more_seeds(tmp_path, monkeypatch):
    def both(self, job, single, rivals):
        return replace(
            single, members=[replace(rivals.candidate(each), share=0.5) for each in rivals.records[:2]]
        )

    monkeypatch.setattr(KerasTrainable, "combine", both)
    monkeypatch.setattr("hpsearch.models.retraining._CLEARLY_WORSE", 10)
    monkeypatch.setattr("hpsearch.models.spare_time.MOST_SEEDS", 2)
    monkeypatch.setattr(PublishingTime, "gauged", lambda self: self)
    with_seconds_to_publish(monkeypatch, 200)
    info = search(tmp_path, timeout=600, patience=1).info
    assert [each["seeds"] for each in info["ensemble"]["members"]] == [2, 2]
    assert "network-3/" in (tmp_path / "out" / "best" / "weights.txt").read_text()


def test_a_retraining_that_would_end_too_late_is_not_begun(tmp_path, monkeypatch):
    monkeypatch.setattr(PublishingTime, "to_retrain", lambda *_: 300)
    with_seconds_to_publish(monkeypatch, 200)
    info = search(tmp_path, trials=1, timeout=600).info
    assert info["fallback"] == "there was no time left to retrain it"
    assert json.loads((tmp_path / "out" / "best" / "history.json").read_bytes()) == {}


@pytest.mark.parametrize(("seconds", "networks"), [(50, 1), (250, 2), (500, 3)])
def test_a_checkpoint_keeps_the_folds_that_there_is_time_to_export(tmp_path, monkeypatch, seconds, networks):
    monkeypatch.setattr(PublishingTime, "to_retrain", lambda *_: 1000)
    monkeypatch.setattr(PublishingTime, "to_export", lambda _, networks=(): 100 * len(networks))
    with_seconds_to_publish(monkeypatch, seconds)
    search(tmp_path, {"folds": 3}, trials=1, timeout=600)
    assert (tmp_path / "out" / "best" / "weights.txt").read_text().count("/output/kernel") == networks


def test_scoring_the_test_rows_is_estimated_from_an_epoch_of_each_trial():
    def to_add(test_rows, epochs):
        return PublishingTime(1, 1000, test_rows, 0, ["keras"]).to_add(Timed({}, 10, 1, epochs))

    assert to_add(2000, 1) - to_add(0, 1) == pytest.approx(20 * SCORING_A_ROW)
    assert to_add(2000, 10) - to_add(0, 10) == pytest.approx(2 * SCORING_A_ROW)


@pytest.mark.parametrize(
    ("study", "ensemble", "seconds"),
    [
        ({"timeout": 60}, 6, 0),
        ({"timeout": 300}, 6, 72),
        ({"timeout": 300}, 1, 0),
        ({"timeout": 300, "trials": 9}, 6, 0),
    ],
)
def test_only_a_long_search_for_an_average_keeps_time_for_seeds(study, ensemble, seconds):
    written = {"data": {"train": "rows.csv", "label": "y"}, "study": study, "export": {"ensemble": ensemble}}
    assert seconds_for_seeds(load_settings([written])[0]) == pytest.approx(seconds)
