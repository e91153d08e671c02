"""Our pruners give the answers of Optuna's."""

import numpy as np
import optuna
import pytest
from optuna.pruners import HyperbandPruner, MedianPruner, PercentilePruner, SuccessiveHalvingPruner
from optuna.trial import TrialState

from hpsearch.base.trial import Decision, EpochReport, Outcome, TrialResult
from hpsearch.config.study import PRUNERS
from hpsearch.models.settings.space import Space
from hpsearch.search.opening import open_study
from hpsearch.search.pruners.base import Standing
from hpsearch.storage.observation import Observation
from tests.study.searching import FINGERPRINT, outcomes, run, settings_for

EPOCHS, SEED = 20, 7
PAIRS = {
    "median": ("median", lambda: MedianPruner(5, 3)),
    "percentile": (
        {"name": "median", "percentile": 30, "n_startup_trials": 0, "n_warmup_steps": 0, "n_min_trials": 3},
        lambda: PercentilePruner(30, 0, 0, n_min_trials=3),
    ),
    "asha": ("asha", lambda: SuccessiveHalvingPruner(2, 3)),
    "halving": (
        {"name": "asha", "min_resource": 1, "reduction_factor": 2},
        lambda: SuccessiveHalvingPruner(1, 2),
    ),
    "hyperband": ("hyperband", lambda: HyperbandPruner(2, EPOCHS, 3)),
}


@pytest.mark.parametrize("sign", [1, -1], ids=["minimize", "maximize"])
@pytest.mark.parametrize("pair", PAIRS)
def test_the_same_answers_as_optuna(pair, sign):
    written, theirs = PAIRS[pair]
    options = PRUNERS.parse(written)
    ours = PRUNERS.method(options.name)(options, Space(), EPOCHS, SEED)
    direction = "minimize" if sign == 1 else "maximize"
    study = optuna.create_study(study_name=str(SEED), direction=direction, pruner=theirs())
    random, pruned = np.random.default_rng(0), 0
    for number in range(50):
        trial, curve, level, stop = study.ask(), {}, random.integers(12), False
        for epoch in range(1, random.integers(5, EPOCHS)):
            was_safe = epoch > 1 and not ours.could_stop(Standing(number, epoch, *[min(curve.values())] * 2))
            # Whole numbers, to get ties.
            curve[epoch] = cost = float(level + random.integers(4) + 20 // epoch)
            trial.report(sign * cost, epoch)
            stop = trial.should_prune()
            assert ours.decide(Standing(number, epoch, cost, min(curve.values()))) == Decision(not stop)
            if stop:
                assert not was_safe
                break
        pruned += stop
        study.tell(trial, *((None, TrialState.PRUNED) if stop else (sign * min(curve.values()),)))
        ours.tell(Observation(number, number, {}, Outcome.PRUNED if stop else Outcome.COMPLETED, curve=curve))
    assert 10 < pruned < 50


@pytest.mark.parametrize("pruner", ["median", "asha", "hyperband"])
def test_a_search_prunes_and_says_why(tmp_path, pruner):
    _, trials = run(settings_for(tmp_path, trials=20, pruner=pruner))
    assert outcomes(trials).keys() == {"completed", "pruned"}
    for trial in trials:
        if trial.outcome == "pruned":
            assert trial.reason == f"The {pruner} pruner stopped it after epoch {trial.epochs}."


@pytest.mark.parametrize(("objective", "bad"), [("rmse", 100), ("r2", -100)])
def test_no_pruning_in_the_warm_up_or_when_asked_not_to_or_at_the_last_epoch(tmp_path, objective, bad):
    run(settings_for(tmp_path, objective=objective, trials=5))
    with open_study(settings_for(tmp_path, objective=objective, pruner="median"), FINGERPRINT) as study:
        attempt = study.ask()
        goes_on = []
        for epoch in range(1, 6):
            study.report(attempt, EpochReport(epoch, bad, prunable=epoch != 3))
            goes_on.append(attempt.stop is None)
            attempt.stop = None
        assert goes_on == [True, True, True, False, True]


@pytest.mark.parametrize(
    "pruner", ["asha", {"name": "hyperband", "max_resource": 200}], ids=["asha", "hyperband"]
)
def test_rungs_act_at_the_first_report_after_them(tmp_path, pruner):
    def sparse(trial):
        for step in range(100, 1001, 100):
            if not trial.report(step, {"rmse": (value := trial.params["learning_rate"] + 1 / step)}):
                return TrialResult(Outcome.PRUNED, value, step)
        return TrialResult(Outcome.COMPLETED, value, step)

    run(settings_for(tmp_path, trials=15, pruner=pruner, epochs=1000), lambda: sparse)
    _, trials = run(settings_for(tmp_path, trials=30, pruner=pruner, epochs=1000), lambda: sparse)
    ends = {trial.epochs for trial in trials}
    assert {100, 1000} <= ends <= {100, 200, 500, 1000}  # The rungs are at 54, 162 and 486.
    assert min(trials, key=lambda trial: trial.params["learning_rate"]).outcome == "completed"
    assert outcomes(trials)["pruned"] > 12


def epochs_under_auto(curves, **options):
    """How far each gets, one after the other. A trial's length is a parameter."""
    space = Space.model_validate({"epochs": [16, 64]})
    pruner, reached = PRUNERS.method("auto")(PRUNERS.parse({"name": "auto"} | options), space, 64, SEED), []
    for number, costs in enumerate(curves):
        for epoch, cost in enumerate(costs, 1):
            if pruner.decide(Standing(number, epoch, cost, min(costs[:epoch]), len(costs))) == Decision.STOP:
                break
        outcome, curve = (
            Outcome.PRUNED if epoch < len(costs) else Outcome.COMPLETED,
            enumerate(costs[:epoch], 1),
        )
        pruner.tell(Observation(number, number, {"epochs": len(costs)}, outcome, (cost,), curve=dict(curve)))
        reached.append(epoch)
    return reached


def falling(start, end, epochs=16):
    return list(np.linspace(start, end, epochs + 1)[1:])


def test_auto_compares_long_and_short_trials_at_the_same_share_of_their_schedules():
    short = [falling(10, end) for end in (3, 2, 1)]
    curves = [*short, falling(10, 0.5, 64), falling(10, 4, 64)]
    assert epochs_under_auto(curves, percentile=33, min_share=1 / 16) == [16, 16, 16, 64, 4]


def test_auto_spares_a_trial_that_starts_no_slower_than_the_best_did():
    quick_starters = [falling(6, end) for end in (5, 4.5, 4, 3.5, 3)]
    curves = [falling(10, 1), *quick_starters, falling(9.9, 0.5), falling(11, 2)]
    assert epochs_under_auto(curves)[-2:] == [16, 2]


def test_a_study_keeps_the_default_methods_that_it_began_with(tmp_path):
    def methods(folder, ensemble, **named):
        settings = settings_for(tmp_path / folder, **{"sampler": None, "pruner": None} | named)
        export = settings.export.model_copy(update={"ensemble": ensemble})
        with open_study(settings.model_copy(update={"export": export}), FINGERPRINT) as study:
            own = study.settings.study
        return own.sampler.name, own.pruner.name, getattr(own.pruner, "wait_for_schedule", None)

    assert methods("a", 1) == methods("a", 3) == ("auto", "auto", None)
    assert methods("b", 3) == methods("b", 1) == ("tpe", "median", True)
    assert methods("b", 3, sampler="auto", pruner="median") == ("auto", "median", False)
    assert methods("b", 3) == ("tpe", "median", True)
