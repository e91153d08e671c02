import math
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState, create_trial

from hpsearch.base.errors import InputError
from hpsearch.base.trial import StopReason
from hpsearch.config.dimensions import Range
from hpsearch.config.study import SAMPLERS
from hpsearch.search.checking import check_study
from hpsearch.search.opening import open_study
from hpsearch.search.samplers import base as sampling
from hpsearch.search.samplers.tpe import Tpe
from hpsearch.storage.distributions import distribution_of
from tests.study.fakes import FakeTrainer
from tests.study.searching import FINGERPRINT, RATES, Recorder, outcomes, run, settings_for, trials_of

ONE_EPOCH = FakeTrainer(epochs=1)
RATE_DISTRIBUTIONS = {"learning_rate": FloatDistribution(1e-4, 1, log=True)}
FINITE = {
    "hidden_units": {"layers": [1, 2], "units": [8, 16]},
    "dropout": {"min": 0, "max": 0.3, "step": 0.1},
}


def essence(trials):
    return [(trial.params, trial.seed, trial.outcome, trial.value, trial.epochs) for trial in trials]


@pytest.mark.parametrize(
    "sampler",
    [
        {"name": "tpe", "n_startup_trials": 4},
        "random",
        "qmc",
        "cmaes",
        {"name": "nsga2", "population_size": 3},
    ],
    ids=str,
)
def test_one_seed_gives_one_study_even_when_resumed_or_renamed(tmp_path, sampler):
    """`gp` plans by the budget, so test_budget.py resumes it without raising that."""
    study = {"sampler": sampler, "pruner": "hyperband", "trials": 12}
    _, straight = run(settings_for(tmp_path / "a", **study))
    run(settings_for(tmp_path / "b", **study | {"trials": 7}, name="other"))
    _, resumed = run(settings_for(tmp_path / "b", **study, name="other"))
    _, reseeded = run(settings_for(tmp_path / "c", **study | {"trials": 2}, seed=1))
    assert essence(straight) == essence(resumed)
    assert all(one.params != other.params for one, other in zip(straight, reseeded, strict=False))
    assert len({trial.seed for trial in straight + reseeded}) == 14


def optunas_next_draw(trials, number, distributions, direction="minimize"):
    """What plain TPE draws after these trials. One that went wrong is shown to it as pruned."""
    seed = int(np.random.default_rng([0, number]).integers(2**31))
    study = optuna.create_study(direction=direction, sampler=optuna.samplers.TPESampler(seed=seed))
    for trial in trials:
        state = TrialState.COMPLETE if trial.outcome == "completed" else TrialState.PRUNED
        params = {"batch_size": 128} | trial.params
        params = {name: params[name] for name in distributions}
        study.add_trial(
            create_trial(state=state, value=trial.value, params=params, distributions=distributions)
        )
    return study.ask(distributions).params


@pytest.mark.parametrize(("objective", "direction"), [("rmse", "minimize"), ("r2", "maximize")])
def test_tpe_learns_from_diverged_and_failed_trials_too(tmp_path, objective, direction):
    trainer = FakeTrainer(epochs=1, diverges_above=0.1, faults={2: "raise", 5: "raise"})
    _, trials = run(settings_for(tmp_path, RATES, objective, sampler="tpe", trials=16), trainer)
    assert outcomes(trials[:10]).keys() == {"completed", "diverged", "failed"}
    for number in range(10, 16):
        assert trials[number].params == optunas_next_draw(
            trials[:number], number, RATE_DISTRIBUTIONS, direction
        )


def test_tpe_keeps_what_it_learned_when_the_space_is_widened(tmp_path):
    run(settings_for(tmp_path, RATES, trials=12), ONE_EPOCH)
    wider = {"learning_rate": {"min": 1e-6, "max": 10.0, "log": True}, "batch_size": [128, 256]}
    _, (*old, new) = run(settings_for(tmp_path, wider, sampler="tpe", trials=13), ONE_EPOCH)
    distributions = {
        "learning_rate": FloatDistribution(1e-6, 10, log=True),
        "batch_size": CategoricalDistribution([128, 256]),
    }
    assert new.params == optunas_next_draw(old, 12, distributions)


def test_tpe_sees_only_the_best_and_the_latest_of_a_long_study(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "BEST_MODELLED", 2)
    monkeypatch.setattr(sampling, "RECENT_MODELLED", 10)
    _, (*old, new) = run(settings_for(tmp_path, RATES, sampler="tpe", trials=25), ONE_EPOCH)
    best = sorted(old, key=lambda trial: trial.value)[:2]
    seen = [trial for trial in old if trial in best or trial.number >= 14]
    assert new.params == optunas_next_draw(seen, 24, RATE_DISTRIBUTIONS)


def test_qmc_spreads_evenly(tmp_path):
    _, trials = run(settings_for(tmp_path, RATES, sampler="qmc", trials=16), ONE_EPOCH)
    assert sorted(math.floor(4 * math.log10(trial.params["learning_rate"])) for trial in trials) == [
        *range(-16, 0)
    ]


@pytest.mark.parametrize("sampler", SAMPLERS.paths)
def test_a_finite_space_ends_when_each_point_has_run_once(tmp_path, sampler):
    recorder = Recorder()
    budget = None if sampler == "grid" else 99
    summary, trials = run(
        settings_for(tmp_path, FINITE, sampler=sampler, trials=budget), ONE_EPOCH, listeners=[recorder]
    )
    assert summary.reason == StopReason.SPACE_EXHAUSTED
    assert len({frozenset(trial.params.items()) for trial in trials}) == len(trials) == 24
    assert Counter(trial.params["dropout"] for trial in trials) == {0.0: 6, 0.1: 6, 0.2: 6, 0.3: 6}
    assert recorder.progresses[-1][:2] == (24, 24)


def test_a_space_with_nothing_to_search_is_one_trial(tmp_path):
    summary, trials = run(settings_for(tmp_path, {"batch_size": 8}, sampler="tpe"))
    assert (summary.reason, [trial.params for trial in trials]) == (StopReason.SPACE_EXHAUSTED, [{}])


def test_a_grid_refuses_a_continuous_range(tmp_path):
    with pytest.raises(InputError, match=r"study\.sampler: a grid needs .* learning_rate"):
        check_study(settings_for(tmp_path, sampler="grid"))


@settings(derandomize=True, database=None, deadline=None)
@given(
    low=st.integers(1, 50),
    span=st.integers(1, 500),
    scale=st.sampled_from([1, 0.1, 1e-5]),
    kind=st.sampled_from(["plain", "log", "step"]),
    step=st.integers(1, 7),
    quantile=st.floats(0, 1, exclude_max=True),
)
def test_every_drawn_value_is_in_range_and_survives_storage(low, span, scale, kind, step, quantile):
    low, high, step = (round(each * scale, 9) for each in (low, low + span * step, step))
    dimension = Range(low, high, kind == "log", step if kind == "step" else None)
    value, distribution = dimension.at_quantile(quantile), distribution_of(dimension)
    assert dimension.min <= value <= dimension.max
    assert isinstance(value, int) == dimension.is_integer
    assert dimension.member(value) == value
    assert distribution.to_external_repr(distribution.to_internal_repr(value)) == value


def test_no_model_is_fitted_under_the_lock_and_two_commands_never_draw_alike(tmp_path, monkeypatch):
    settings = settings_for(tmp_path, FINITE, sampler={"name": "tpe", "n_startup_trials": 2}, trials=20)
    run(settings_for(tmp_path, FINITE, trials=2), ONE_EPOCH)
    propose, fits = Tpe.propose, []

    def unlocked(*arguments):
        with closing(sqlite3.connect(tmp_path / "study.db", timeout=0)) as connection:
            fits.append(connection.execute("BEGIN IMMEDIATE"))
        return propose(*arguments)

    monkeypatch.setattr(Tpe, "propose", unlocked)
    with open_study(settings, FINGERPRINT) as one, open_study(settings, FINGERPRINT) as other:
        attempts = [study.ask() for study in (one, other) * 10]
    assert attempts[18:] == [None, None] and len(fits) >= 18
    assert len({frozenset(trial.params.items()) for trial in trials_of(settings)}) == 20
