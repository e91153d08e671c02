"""`study.require`: no trial breaks a rule, and none is spent on finding that out."""

import math
import statistics
from itertools import product

import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Outcome
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.requirements import Requirements
from hpsearch.config.study import SAMPLERS
from hpsearch.job.planning import check_job
from hpsearch.storage.observation import Observation
from tests.own_code.searches import LOSS, searched, settings_of
from tests.study.searching import RATES, Recorder, opened, run, settings_for

HEADS = {"model": {"width": [32, 48, 64, 80], "heads": [3, 4, 6, 12]}}
DIVIDES = "model.width % model.heads == 0"
PAIRS = sorted((w, h) for w, h in product(*HEADS["model"].values()) if w % h == 0)
SQUARE = {"x": {"min": 0.0, "max": 1.0}, "y": {"min": 0.0, "max": 1.0}}
SGD = {"optimizer": {"adam": {}, "sgd": {"momentum": [0.5, 0.9]}}}


def drawn(name, written, rules, count, cost=lambda params: 0.0, seed=0, defined_by_run=False):
    space = FreeSpace.model_validate(written)
    sampler = SAMPLERS.method(name)(
        SAMPLERS.parse(name), space, seed, 1, defined_by_run, Requirements(rules, space)
    )
    dimensions, found = space.dimensions() if defined_by_run else {}, []
    while len(found) < count and (params := sampler.ask(number := len(found))) is not None:
        sampler.tell(
            Observation(number, number, params, Outcome.COMPLETED, [cost(params)], dimensions=dimensions)
        )
        found.append(params)
    return found


@pytest.mark.parametrize("defined_by_run", [False, True])
@pytest.mark.parametrize("name", SAMPLERS.paths)
def test_every_sampler_tries_each_allowed_configuration_once_and_ends(name, defined_by_run):
    found = drawn(name, HEADS, [DIVIDES], 99, lambda each: each["model.width"], 0, defined_by_run)
    assert sorted((each["model.width"], each["model.heads"]) for each in found) == PAIRS


@pytest.mark.parametrize("defined_by_run", [False, True])
@pytest.mark.parametrize("name", ["gp", "tpe", "cmaes"])
def test_a_model_goes_on_learning_where_its_favourite_breaks_a_rule(name, defined_by_run):
    def cost(params):  # Lowest at (1, 1), and within the rule at (0.5, 0.5).
        return math.dist(params.values(), (1, 1)) - math.dist((0.5, 0.5), (1, 1))

    found = drawn(name, SQUARE, ["x + y <= 1"], 36, cost, 0, defined_by_run)
    by_chance = drawn("random", SQUARE, ["x + y <= 1"], 200)
    assert all(each["x"] + each["y"] <= 1 for each in found + by_chance)
    # Not the last few alone: once a Gaussian process has the optimum, it explores.
    assert statistics.median(map(cost, found[12:])) < statistics.median(map(cost, by_chance)) / 2


def test_several_strict_rules_are_met_together():
    space = {name: {"min": 0.0, "max": 1.0} for name in "abcd"}
    found = drawn("random", space, [f"{name} < 0.02" for name in space], 3)
    assert len(found) == 3 and all(max(each.values()) < 0.02 for each in found)


@pytest.mark.parametrize(
    ("space", "rule", "allowed"),
    [
        (SGD, "momentum > 0.6", [["adam"], ["sgd", 0.9]]),
        (SGD, "optimizer.sgd.momentum > 0.6", [["adam"], ["sgd", 0.9]]),
        (SGD, "optimizer not in ['sgd', '`x`']", [["adam"]]),
        ({"batch-size": [8, 64], "lambda": 4}, "`batch-size` * `lambda` < 100", [[8]]),
        ({"sizes": {"values": [[8], [8, 8]]}}, "len(sizes) > 1 and sizes[0] == 8", [["[8, 8]"]]),
        ({"depth": [None, 2, 9]}, "depth == null or depth < 5", [[None], [2]]),
        ({"a": [0, 2]}, "4 % a == 0", [[2]]),
    ],
)
def test_what_a_rule_may_say(space, rule, allowed):
    rules = Requirements([rule], FreeSpace.model_validate(space))
    rules.check(False)
    assert sorted((list(each.values()) for each in rules.listed()), key=str) == sorted(allowed, key=str)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"require": ["model.width %"]}, "cannot be read"),
        ({"require": ["model.width = 32"]}, "Compare with =="),
        ({"require": ["open('x') == 1"]}, 'cannot call "open"'),
        ({"require": ["[a for a in [1]] == 1"]}, "cannot use"),
        ({"require": ["model.width ^ 2 > 1000"]}, r"For a power, write \*\*"),
        ({"require": ["model.widht > 1"]}, 'Did you mean "model.width"'),
        ({"require": ["model.width % model.heads"]}, "neither true nor false"),
        ({"require": ["model.width < 'a'"]}, "cannot be worked out"),
        ({"require": [DIVIDES, "model.width > 99"]}, 'no configuration .* satisfies "model.width > 99"'),
        ({"require": ["model.width > 48", "model.width < 48"]}, "all these rules together"),
        (
            {"require": DIVIDES, "start_with": [{"model.width": 32, "model.heads": 3}]},
            "start_with: it breaks the rule .* with model.width=32, model.heads=3",
        ),
    ],
)
def test_a_wrong_rule_is_refused_by_check(tmp_path, study, message):
    with pytest.raises(InputError, match=message):
        command = "echo {model.width} {model.heads}"
        check_job(settings_of(tmp_path, command=command, objective=LOSS, space=HEADS, study=study))


def test_a_function_obeys_rules_on_what_is_declared_and_is_refused_others(tmp_path):
    (tmp_path / "tune.py").write_text("def objective(trial): return trial.suggest_int('own', 0, 1)")
    keys = {"function": f"{tmp_path}/tune.py:objective", "space": HEADS}
    with pytest.raises(InputError, match="cannot see what your code draws itself"):
        searched(tmp_path, **keys, study={"require": ["own > 0"]})
    assert not (tmp_path / "out" / "study.db").exists()
    summary = searched(tmp_path, **keys, study={"require": [DIVIDES], "trials": 50})
    tried = sorted((t.params["model.width"], t.params["model.heads"]) for t in summary.trials)
    assert (tried, summary.ended_by) == (sorted(PAIRS * 2), "space")


def test_a_grid_counts_only_what_is_allowed(tmp_path):
    space = {"batch_size": [16, 32, 64], "dropout": [0.0, 0.5]}
    settings = settings_for(tmp_path, space, sampler="grid", trials=None, require="batch_size * dropout < 10")
    _, trials = run(settings, listeners=[heard := Recorder()])
    assert len(trials) == 4 and heard.progresses[-1][:2] == (4, 4)


def test_a_queued_trial_that_breaks_a_rule_is_passed_over(tmp_path):
    settings = settings_for(tmp_path, RATES, trials=2, require="learning_rate < 0.1")
    with opened(settings) as study:
        study.optuna.enqueue_trial({"learning_rate": 0.5})
        study.optuna.enqueue_trial({"learning_rate": 0.05})
    _, trials = run(settings, listeners=[heard := Recorder()])
    assert [each.number for each in trials] == [1, 2] and trials[0].params == {"learning_rate": 0.05}
    assert sum("Trial 0 stays queued: it breaks the rule" in each for each in heard.notices) == 1


def test_a_newer_rule_hides_trials_from_the_sampler_and_from_a_warm_start(tmp_path):
    space = {"batch_size": [16, 32, 64, 128]}
    _, before = run(settings_for(tmp_path, space, trials=4, name="old"))
    with (
        opened(settings_for(tmp_path, space, name="old", require="batch_size > 32")) as study,
        study.working(),
    ):
        assert sorted(each.params["batch_size"] for each in study.planner.sampler.elite) == [64, 128]
        assert len(study.ranked()) == len(before)
    _, trials = run(settings_for(tmp_path, space, warm_start_from="old", require="batch_size > 32"))
    assert sorted(each.params["batch_size"] for each in trials) == [64, 128]


def test_pbt_mutates_within_the_rules(tmp_path):
    pruner = {"name": "pbt", "population": 4, "interval": 1, "quantile": 0.5, "resample_probability": 1}
    rule = "0.001 < learning_rate < 0.03"
    _, trials = run(settings_for(tmp_path, RATES, epochs=6, trials=4, pruner=pruner, require=rule))
    rates = {each.params["learning_rate"] for each in trials}
    assert len(rates) > 4 and all(0.001 < each < 0.03 for each in rates)
