"""What holds for every pruner, and for a new one that is one class and one registration."""

from dataclasses import replace

import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Decision, EpochReport, Outcome, TrialResult
from hpsearch.config.schema import build_schema
from hpsearch.config.study import PRUNERS, Method, Positive
from hpsearch.search.opening import open_study
from hpsearch.search.pruners.base import Pruner, Resume
from hpsearch.storage.reading import read_study
from tests.study.fakes import FakeTrainer, objective
from tests.study.searching import FINGERPRINT, outcomes, run, settings_for

EPOCHS = 12


class KnockoutOptions(Method):
    at: Positive = 2
    """The epoch at which every trial waits."""


class Knockout(Pruner):
    """Pauses every trial once. When no more can start, the best goes on to the end."""

    Options, pauses = KnockoutOptions, True
    has_winner = False

    def tell(self, trial):
        super().tell(trial)
        self.has_winner |= trial.resumed_from is not None

    def decide(self, trial):
        return Decision.PAUSE if trial.epoch == self.options.at else Decision.CONTINUE

    def resume(self, running, can_start):
        if can_start or running or self.has_winner or not self.paused:
            return None
        return Resume(min(self.paused.values(), key=lambda trial: trial.costs).number)


@pytest.fixture(autouse=True)
def knockout(monkeypatch):
    monkeypatch.setitem(PRUNERS.paths, "knockout", f"{__name__}:Knockout")


def test_a_new_pruner_pauses_and_resumes_trials(tmp_path):
    settings, journal = settings_for(tmp_path, pruner={"name": "knockout", "at": 3}), tmp_path / "journal"
    summary, (*paused, winner) = run(settings, FakeTrainer(journal=journal))

    best = min(paused, key=lambda trial: trial.value)
    assert [trial.epochs for trial in paused] == [3] * 6 and summary.trials_run == 6
    assert paused[paused.index(best) - 1].reason == "The knockout pruner paused it after epoch 3."
    assert (winner.outcome, winner.params, winner.seed) == ("completed", best.params, best.seed)
    assert [line.split()[2] for line in journal.read_text().splitlines()] == ["1"] * 6 + ["4"]
    with read_study(settings) as study:
        assert (study.done(), sorted(study.history.trials[6].curve)) == (6, [1, 2, 3, 4, 5])


def test_a_new_pruner_has_its_options_checked_and_described(tmp_path):
    with pytest.raises(InputError, match=r'study\.pruner\.att: .* Did you mean "at"'):
        settings_for(tmp_path, pruner={"name": "knockout", "att": 3})
    with pytest.raises(InputError, match=r"study\.pruner\.at: expected greater"):
        settings_for(tmp_path, pruner={"name": "knockout", "at": 0})
    assert "The epoch at which every trial waits." in str(build_schema())


@pytest.fixture(params=[*PRUNERS.paths, "knockout", {"name": "asha", "pause": True}], ids=str)
def study(request):
    return {"pruner": request.param, "trials": 12, "epochs": EPOCHS}


def test_the_budget_is_exact_and_something_completes(tmp_path, study):
    summary, trials = run(settings := settings_for(tmp_path, **study), FakeTrainer(epochs=EPOCHS))
    with read_study(settings) as stored:
        assert summary.trials_run == stored.done() == 12
        assert stored.best().epochs == EPOCHS
    assert "running" not in outcomes(trials)
    assert run(settings)[1] == trials


def test_a_search_that_is_stopped_and_restarted_ends_the_same(tmp_path, study):
    def ended(folder, *limits):
        settings = settings_for(tmp_path / folder, **study)
        for limit in limits:
            with open_study(settings, FINGERPRINT) as opened:
                for _ in range(limit):
                    run_one(opened)
        trials = run(settings, FakeTrainer(epochs=EPOCHS))[1]
        return [(trial.params, trial.seed, trial.outcome, trial.epochs) for trial in trials]

    assert ended("straight") == ended("in parts", 3, 6)


def test_a_far_worker_is_never_let_past_an_epoch_at_which_it_would_stop(tmp_path, study):
    with open_study(settings_for(tmp_path, **study), FINGERPRINT) as opened:
        runs = list(iter(lambda: run_one(opened), None))
    for answers in runs:
        unasked = [index + ahead for index, answer in enumerate(answers) for ahead in range(1, answer)]
        assert answers[-1] > 0 or len(answers) - 1 not in unasked
    assert len(runs) >= 12


def run_one(study):
    """As `FakeTrainer` would. Returns the answers to its reports."""
    if (attempt := study.ask()) is None:
        return None
    answers, result = [], TrialResult(Outcome.COMPLETED)
    for epoch in range(attempt.resumed_at + 1, EPOCHS + 1):
        study.report(attempt, EpochReport(epoch, value := objective(attempt.trial.params) + 1 / epoch))
        answers.append(attempt.answer())
        result = replace(result, value=value, best_epoch=epoch)
        if attempt.stop:
            attempt.trial.checkpoint.write_text(str(epoch))
            result = None
            break
    study.tell(attempt, attempt.result(result, study.settings.study))
    return answers
