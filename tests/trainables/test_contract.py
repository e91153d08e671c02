"""What every trainable promises. A new one adds its example here."""

import json
import math
import pickle

import cloudpickle
import pytest

from hpsearch.base.listener import Listener
from hpsearch.base.trial import OUT_OF_TIME, Decision, Outcome
from hpsearch.config.dimensions import fixed
from hpsearch.config.kinds import KINDS, Kind
from hpsearch.config.loading import load_settings
from hpsearch.job.deadline import SearchDeadline
from hpsearch.job.steps import run_search
from hpsearch.models.built_in.trainable import BuiltIn
from hpsearch.models.keras_tuner.trainable import KerasTunerModel
from hpsearch.trials.base import trainable_for
from hpsearch.trials.command.trainable import Command
from hpsearch.trials.context import TrialContext
from hpsearch.trials.function.trainable import Function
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
SCRIPT = "echo mae=3; echo mae=1; echo mae=2\n"


def with_code(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


EXAMPLES = {
    Toy: lambda folder: {"toy": 0.01, "objective": "rmse"},
    BuiltIn: space_file,
    Function: lambda folder: {"function": f"{with_code(folder, 'tune.py', FUNCTION)}:objective"},
    Command: lambda folder: {"command": ["sh", with_code(folder, "train.sh", SCRIPT)], "objective": "mae"},
    KerasTunerModel: lambda folder: (
        space_file(folder) | {"model": f"{with_code(folder, 'model.py', MODEL)}:build", "space": None}
    ),
}


@pytest.fixture(params=EXAMPLES, ids=lambda kind: kind.__name__)
def settings(request, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "toy", Kind("tests.trainables.toy:Toy"))
    written = EXAMPLES[request.param](tmp_path) | {"study": {"trials": 2}, "output": tmp_path / "out"}
    settings, _ = load_settings([written, {"export": {"formats": "keras"}} if "data" in written else {}])
    assert type(trainable_for(settings)) is request.param
    return settings


def test_every_trainable_has_an_example():
    assert {kind.trainable.rpartition(":")[2] for kind in KINDS.values()} < {
        each.__name__ for each in EXAMPLES
    }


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
    with jobs_in_process():
        first = run_search(settings, [], export=True)
        written = (settings.output / "best" / "info.json").stat().st_mtime_ns
        run_search(settings, [], export=True)
    info = json.loads((settings.output / "best" / "info.json").read_text())
    assert (info["trial"], info["objective"]["value"]) == (first.best.number, first.best.value)
    assert (settings.output / "best" / "info.json").stat().st_mtime_ns == written
    assert (settings.output / "report.html").exists()


class AfterFirstReport(Listener):
    def __init__(self, act):
        self.act, self.has_acted = act, False

    def epoch_ended(self, trial, report):
        if not self.has_acted:
            self.has_acted = True
            self.act()


def searched(settings, *listeners, export=False):
    """Under the default sampler and pruner."""
    assert not settings.study.model_fields_set & {"sampler", "pruner"}
    with jobs_in_process():
        return run_search(settings, listeners, export=export)


def test_an_interrupted_trial_goes_on_in_the_next_run(settings):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        searched(settings, AfterFirstReport(interrupt))
    first, second = (done := searched(settings)).trials
    assert (first.outcome, second.retry_of, second.seed) == (Outcome.INTERRUPTED, 0, first.seed)
    assert done.best == second


def test_a_trial_that_time_cuts_wins_only_if_it_has_a_model_by_then(settings, monkeypatch):
    with monkeypatch.context() as patch:
        time_up = AfterFirstReport(lambda: None)
        patch.setattr(SearchDeadline, "seconds_left", lambda _: 0 if time_up.has_acted else math.inf)
        [cut] = (done := searched(settings, time_up)).trials
    assert (done.ended_by, cut.reason.startswith(OUT_OF_TIME)) == ("timeout", True)
    if trainable_for(settings).__class__ not in (Function, Command):
        assert (done.best, cut.outcome) == (cut, Outcome.EARLY_STOPPED)
    else:
        assert (done.best, cut.outcome) == (None, Outcome.INTERRUPTED)
        best = searched(settings).best
        assert (best.retry_of, best.outcome, best.epochs) == (0, Outcome.COMPLETED, 3)


def test_after_an_edit_only_what_ran_since_can_win(settings, tmp_path):
    before = searched(settings).best
    if files := [*tmp_path.glob("*.py"), *tmp_path.glob("*.sh")]:
        files[0].write_text(files[0].read_text() + "# edited\n")
    elif hasattr(settings, "toy"):
        settings = settings.model_copy(update={"toy": 0.05})
    else:
        space = settings.space.model_copy(update={"learning_rate": fixed(0.05)})
        settings = settings.model_copy(update={"space": space})
    old, new = (done := searched(settings, export=True)).trials
    assert (old.is_outdated, new.rerun_of, new.seed) == (True, before.number, before.seed)
    assert (done.best, done.info["trial"], done.info["objective"]["value"]) == (new, 1, new.value)
