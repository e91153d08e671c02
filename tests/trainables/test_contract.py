"""What every trainable promises. A new one adds its example here."""

import json
import pickle

import cloudpickle
import pytest

from hpsearch.run import run_search
from hpsearch.spec.loading import load_settings
from hpsearch.trainables import registry
from hpsearch.trainables.command.trainable import Command
from hpsearch.trainables.context import TrialContext
from hpsearch.trainables.function.trainable import Function
from hpsearch.trainables.keras_tuner.trainable import KerasTunerModel
from hpsearch.trainables.mlp.trainable import Mlp
from hpsearch.trial import Decision, Outcome
from tests.export.exports import jobs_in_process
from tests.small_tables import only_trial, set_up, space_file
from tests.trainables.toy import Toy

MODEL = """
import keras
def build(hp):
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mae")
    return model
"""
FUNCTION = """
import optuna
def objective(trial):
    for step in (1, 2, 3):
        trial.report(1 / step, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return 1 / step
"""


def with_code(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


EXAMPLES = {
    Toy: lambda folder: space_file(folder) | {"model": "toy.py:toy", "objective": "rmse"},
    Mlp: space_file,
    Function: lambda folder: {"function": f"{with_code(folder, 'tune.py', FUNCTION)}:objective"},
    Command: lambda folder: {"command": "printf 'mae=3\\nmae=1\\nmae=2\\n'", "objective": "mae"},
    KerasTunerModel: lambda folder: (
        space_file(folder) | {"model": f"{with_code(folder, 'model.py', MODEL)}:build", "space": None}
    ),
}


@pytest.fixture(params=EXAMPLES, ids=lambda kind: kind.__name__)
def settings(request, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "TRAINABLES", [Toy, *registry.TRAINABLES])
    written = EXAMPLES[request.param](tmp_path) | {"study": {"trials": 2}, "output": tmp_path / "out"}
    settings, _ = load_settings([written])
    assert type(registry.trainable_for(settings)) is request.param
    return settings


def test_every_trainable_has_an_example():
    assert set(registry.TRAINABLES) < set(EXAMPLES)


def test_a_trial_travels_repeats_itself_and_stops_when_told(settings, tmp_path):
    trainable = set_up(settings, tmp_path / "job")
    trainer = pickle.loads(cloudpickle.dumps(trainable.trainer()))()

    def run(decision):
        reports = []
        trial = only_trial(trainable.settings, seed=3)
        return trainer(TrialContext(trial, lambda report: reports.append(report) or decision)), reports

    result, reports = run(Decision.CONTINUE)
    assert result.outcome.is_complete
    assert result.value == min(report.value for report in reports) == reports[result.best_epoch - 1].value
    assert run(Decision.CONTINUE)[1] == reports
    stopped, heard = run(Decision.STOP)
    assert (stopped.outcome, heard) == (Outcome.PRUNED, reports[:1])


def test_a_search_publishes_its_winner_once(settings):
    if settings.data:
        export = settings.export.model_copy(update={"formats": ("keras",)})
        settings = settings.model_copy(update={"export": export})
    with jobs_in_process():
        first = run_search(settings, [], export=True)
        written = (settings.output / "best" / "info.json").stat().st_mtime_ns
        run_search(settings, [], export=True)
    info = json.loads((settings.output / "best" / "info.json").read_text())
    assert (info["trial"], info["objective"]["value"]) == (first.best.number, first.best.value)
    assert (settings.output / "best" / "info.json").stat().st_mtime_ns == written
    assert (settings.output / "report.html").exists()
