"""Trials that wait at a rung, and populations. The faults are met on SQLite and PostgreSQL."""

import itertools
import json
import math
import os
import shutil
import signal
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from sqlalchemy.exc import OperationalError

from hpsearch.base.errors import InputError
from hpsearch.base.listener import Listener
from hpsearch.base.trial import Decision, Outcome, TrialResult
from hpsearch.reporting.listing import without_resumed
from hpsearch.search.checking import check_study
from hpsearch.storage.database import Database
from hpsearch.storage.reading import read_study
from hpsearch.trials.base import Candidate
from hpsearch.trials.context import run_alone
from tests.study.searching import PROCESSES, RATES, Recorder, outcomes, run, settings_for, trials_of

EPOCHS = 9
PBT = {"name": "pbt", "population": 4, "interval": 3}
ASHA = {"name": "asha", "pause": True, "reduction_factor": 2}
on_two_databases = pytest.mark.parametrize("server", ["sqlite", "postgresql"], indirect=True)
both = pytest.mark.parametrize("pruner", [ASHA, PBT], ids=["asha", "pbt"])


@dataclass(frozen=True)
class Learner:
    """Its weights are the rates that it has trained with, so its value tells of every epoch behind it."""

    journal: Path | None = None
    """Gets a line for every epoch that is trained."""
    fault: str | None = None
    """What happens to trial `at`: before its first epoch, or once its checkpoint is saved."""
    at: int = -1

    def __call__(self):
        return self.train

    def train(self, trial):
        fault, path = trial.number == self.at and self.fault, trial.checkpoint
        if fault == "raise":
            raise ValueError("the real cause")
        if fault == "die at once":
            os.kill(os.getpid(), signal.SIGKILL)
        rates, outcome = json.loads(path.read_text()) if path and path.exists() else [], Outcome.COMPLETED
        while len(rates) < EPOCHS and outcome == Outcome.COMPLETED:
            rates.append(trial.params["learning_rate"])
            if self.journal:
                with self.journal.open("a") as journal:
                    journal.write(f"{trial.number}\n")
            decision = trial.report(len(rates), {"rmse": value_after(rates)})
            outcome = {Decision.PAUSE: Outcome.PAUSED, Decision.STOP: Outcome.PRUNED}.get(decision, outcome)
        if outcome == Outcome.PAUSED:
            path.write_text(json.dumps(rates))
            if fault == "die once saved":
                os.kill(os.getpid(), signal.SIGKILL)
        return TrialResult(outcome, value_after(rates), len(rates), {"rmse": value_after(rates)})


def value_after(rates):
    return math.prod(1 - 0.5 / (1 + abs(math.log10(rate) + 2)) for rate in rates)


def settings_with(pruner, output, **study):
    return settings_for(
        output, RATES, epochs=EPOCHS, pruner=pruner, **{"trials": 4 if pruner is PBT else 12} | study
    )


def ends(trials):
    return sorted((trial.value, trial.seed) for trial in trials if trial.outcome == "completed")


def assert_whole(settings):
    """The budget is exact, no place was taken twice, and every value follows from the stored lineage."""
    with read_study(settings) as study:
        results = [trial for trial in study.trials() if trial.outcome not in ("lost", "interrupted")]
        assert study.done() == len(without_resumed(results)) == settings.study.budget
        assert "running" not in outcomes(results) and study.ranked()
        for record in study.ranked():
            again = Candidate(record, None, None, lineage=study.lineage(record.number)).trial("rmse")
            assert run_alone(Learner(), again).value == record.value
            assert sorted(study.history.trials[record.number].curve)[-1] == EPOCHS


def test_a_promoted_trial_goes_on_from_its_rung_and_few_checkpoints_are_kept(tmp_path):
    class Counting(Listener):
        most = 0

        def trial_started(self, trial):
            self.most = max(self.most, len(list((tmp_path / "unfinished").iterdir())))

    settings = settings_with(ASHA | {"checkpoints_per_rung": 3}, tmp_path, trials=40)
    _, trials = run(settings, Learner(tmp_path / "journal"), listeners=[counting := Counting()])
    assert_whole(settings)
    trained = Counter(map(int, (tmp_path / "journal").read_text().split()))
    resumed = [trial for trial in trials if trial.resumed_from is not None]
    spared = [t for t in resumed if trained[t.number] == t.epochs - trials[t.resumed_from].epochs]
    assert len(spared) > len(resumed) / 2 > 1
    assert outcomes(without_resumed(trials))["paused"] > 20 and counting.most <= 2 * 3 + 1
    # Whatever the order in which they came, the better half is past the first rung.
    by_merit = sorted(without_resumed(trials), key=lambda trial: value_after([trial.params["learning_rate"]]))
    assert all(trial.epochs > 2 for trial in by_merit[:20])


def test_the_worst_of_a_population_goes_on_from_a_changed_copy_of_the_best(tmp_path):
    settings, recorder = settings_with(PBT, tmp_path, trials=None), Recorder()
    _, trials = run(settings, Learner(tmp_path / "journal"), listeners=[recorder])
    assert [(trial.outcome, trial.epochs) for trial in trials] == [
        *[("paused", 3)] * 4,
        *[("paused", 6)] * 4,
        *[("completed", 9)] * 4,
    ]
    best, *_, worst = ranked = sorted(trials[:4], key=lambda trial: trial.value)
    assert (trials[4].resumed_from, trials[4].seed) == (worst.number, best.seed)
    rates = [best.params["learning_rate"]] * 3 + [trials[4].params["learning_rate"]] * 3
    assert trials[4].value == value_after(rates) and rates[0] != rates[-1]
    assert [trial.params for trial in trials[5:8]] == [trial.params for trial in ranked[:3]]
    assert len((tmp_path / "journal").read_text().split()) == 4 * EPOCHS
    assert [done for done, _, _ in recorder.progresses] == [0] * 9 + [1, 2, 3, 4]
    assert not (tmp_path / "unfinished").exists()
    assert_whole(settings)


@pytest.mark.parametrize(("first", "then"), [(4, 10), (2, 4), (1, 1)])
def test_more_trials_make_more_populations(tmp_path, first, then):
    run(settings_with(PBT, tmp_path, trials=first), Learner())
    _, trials = run(settings := settings_with(PBT, tmp_path, trials=then), Learner())
    assert outcomes(trials) == {"paused": 2 * then, "completed": then}
    assert_whole(settings)


@pytest.mark.parametrize("at", [0, 5])
def test_a_member_that_fails_is_replaced(tmp_path, at):
    _, trials = run(settings := settings_with(PBT, tmp_path), Learner(fault="raise", at=at))
    assert outcomes(trials) == {"paused": 7, "failed": 1, "completed": 4}
    assert_whole(settings)


@both
def test_without_its_checkpoints_a_study_ends_the_same(tmp_path, pruner):
    class Forgetting(Listener):
        def trial_ended(self, trial, result):
            shutil.rmtree(tmp_path / "b" / "unfinished")

    _, kept = run(settings_with(pruner, tmp_path / "a"), Learner())
    assert ends(run(settings_with(pruner, tmp_path / "b"), Learner(), listeners=[Forgetting()])[1]) == ends(
        kept
    )


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        ("learning_rat", 'not searched. Did you mean "learning_rate"'),
        ("units_0", "cannot change"),
        ("optimizer", "cannot change"),
    ],
)
def test_what_cannot_mutate_is_refused(tmp_path, mutate, message):
    check_study(settings_for(tmp_path, pruner=PBT | {"mutate": ["learning_rate", "optimizer.SGD.momentum"]}))
    with pytest.raises(InputError, match=rf"study\.pruner\.mutate: .*{message}"):
        check_study(settings_for(tmp_path, pruner=PBT | {"mutate": mutate}))


def test_a_population_that_runs_out_of_time_between_trials_has_a_result(tmp_path):
    recorder = Recorder()
    summary, trials = run(
        settings_with(PBT, tmp_path),
        Learner(),
        listeners=[recorder],
        seconds_left=lambda: 4 - len(recorder.ended),
    )
    assert (summary.reason, outcomes(trials)) == ("timeout", {"paused": 4, "early_stopped": 1})
    assert trials[4].value < min(trial.value for trial in trials[:4])


def first_resumed(trials):
    return next(trial.number for trial in trials if trial.resumed_from is not None)


@on_two_databases
@both
@pytest.mark.parametrize("fault", ["die at once", "die once saved"])
def test_a_killed_command_loses_no_paused_trial(url, crew, tmp_path, pruner, fault):
    _, straight = run(settings_with(pruner, tmp_path / "straight"), Learner())
    paused = [trial.number for trial in straight if trial.outcome == "paused"]
    at = first_resumed(straight) if fault == "die at once" else paused[len(paused) // 2]
    settings = settings_with(pruner, tmp_path, storage=url)
    crew.start(run, settings, Learner(fault=fault, at=at))
    assert crew.exit_codes() == [-signal.SIGKILL]

    _, trials = run(settings, Learner(tmp_path / "journal"))
    assert outcomes(trials)["lost"] == 1
    assert_whole(settings)
    trained = Counter(map(int, (tmp_path / "journal").read_text().split()))
    assert trained[at + 1] < trials[at + 1].epochs and trials[at + 1].retry_of == at


@on_two_databases
@both
def test_a_commit_whose_answer_is_lost_resumes_a_trial_once(url, tmp_path, monkeypatch, pruner):
    _, straight = run(settings_with(pruner, tmp_path / "straight"), Learner())
    attempt, calls = Database.attempt, itertools.count()

    def flaky(self, work, *, writing=False):
        result = attempt(self, work, writing=writing)
        if writing and next(calls) % 2 == 0:
            raise OperationalError("COMMIT", None, ConnectionResetError("reset"))
        return result

    monkeypatch.setattr(Database, "attempt", flaky)
    _, trials = run(settings_with(pruner, tmp_path, storage=url), Learner())
    assert (ends(trials), len(trials)) == (ends(straight), len(straight))


def run_together(barrier, *arguments):
    barrier.wait()
    run(*arguments)


@on_two_databases
@both
@pytest.mark.parametrize("folders", [1, 3], ids=["one folder", "a folder each"])
def test_commands_share_paused_trials_and_outlive_one_of_them(url, crew, tmp_path, pruner, folders):
    barrier = PROCESSES.Barrier(3)
    for index in range(3):
        settings = settings_with(pruner, tmp_path / str(index % folders), storage=url, trials=8)
        crew.start(run_together, barrier, settings, Learner(fault="die at once", at=6))
    assert sorted(crew.exit_codes()) == [-signal.SIGKILL, 0, 0]
    assert outcomes(trials_of(settings))["lost"] == 1
    assert pruner is ASHA or outcomes(trials_of(settings))["completed"] == 8
    assert_whole(settings)


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
@both
def test_a_restart_of_the_database_changes_nothing(server, url, tmp_path, pruner):
    class Restarting(Listener):
        def trial_started(self, trial):
            if trial.number == first_resumed(straight):
                with server.outage():
                    pass

    _, straight = run(settings_with(pruner, tmp_path / "straight"), Learner())
    _, trials = run(settings_with(pruner, tmp_path, storage=url), Learner(), listeners=[Restarting()])
    assert (ends(trials), len(trials)) == (ends(straight), len(straight))
