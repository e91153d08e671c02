"""Null, lists and objects as choices, and groups of parameters."""

import csv
import io
import json
import shutil
from enum import Enum
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from hpsearch.base.errors import InputError
from hpsearch.base.trial import Outcome
from hpsearch.config.dimensions import OUTSIDE
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.loading import load_settings
from hpsearch.config.study import SAMPLERS
from hpsearch.reporting.tracking.keys import fit_params
from hpsearch.search.checking import start_with
from hpsearch.storage.observation import Observation
from hpsearch.trials.function.choices import labelled
from tests.cli.in_process import succeeding
from tests.own_code.searches import searched, settings_of

RELEASE = Path(__file__).parents[1] / "release"
RATE = {"min": 0.001, "max": 0.1}
SPACE = {"depth": [3, None], "layers": {"values": [[128, 64], [64]]}}
DEFAULTS = {"sampler": "auto", "pruner": "auto"}


def space_of(*layers, sets=()):
    return load_settings([{"function": "tune.py:f", "space": each} for each in layers], sets)[0].space


def test_null_and_lists_arrive_as_they_are_and_null_is_stored(tmp_path):
    def objective(trial):
        drawn = trial.suggest_int("depth", 1, 9), trial.params["layers"]
        drawn += (
            trial.suggest_categorical("norm", ["None", None]),
            trial.suggest_categorical("k", [(1,), (2,)]),
        )
        trial.set_user_attr("drawn", repr(drawn))
        return float(drawn != (None, [128, 64], None, (2,)))

    first = {"depth": None, "layers": [128, 64], "norm": None, "k": [2]}
    space = {"function": objective, "space": SPACE, "study": {"start_with": [first]}}
    result = hpsearch.run(space, trials=20, workers=1, output=tmp_path / "out")
    assert len(result.study.trials) == len({each.user_attrs["drawn"] for each in result.study.trials}) == 16
    stored = {"depth": None, "layers": "[128, 64]", "norm": None, "k": "(2,)"}
    assert (result.best.number, result.study.best_params) == (0, stored)
    info = json.loads((tmp_path / "out/best/info.json").read_text())
    assert (info["params"], info["config"]["layers"]) == (stored, [128, 64])
    assert "params.depth" in result.plots() and "[128, 64]" in (tmp_path / "out/report.html").read_text()
    rows = csv.DictReader(io.StringIO(succeeding("trials", tmp_path / "out", "--csv")[0]))
    assert {row["params.depth"] for row in rows} == {"3", "None"}
    assert fit_params(stored)["depth"] == "None"

    study = DEFAULTS | {"trials": 1, "warm_start_from": {"storage": str(tmp_path / "out")}}
    assert searched(tmp_path / "warm", function=objective, space=SPACE, study=study).best.params == stored


@pytest.mark.parametrize("name", ["auto", "tpe", "gp", "cmaes", "nsga2", "qmc", "random"])
def test_every_sampler_draws_null_and_lists(tmp_path, name):
    settings = settings_of(tmp_path, function="tune.py:f", space=SPACE | {"x": RATE}, study={"sampler": name})
    sampler, drawn = SAMPLERS.method(name)(settings.study.sampler, settings.space, 0), []
    for number in range(24):
        drawn.append(settings.space.configure(params := sampler.ask(number)))
        cost = params["x"] + (params["depth"] is not None)
        sampler.tell(Observation(number, number, params, Outcome.COMPLETED, [cost]))
    assert {each["depth"] for each in drawn} == {None, 3}
    assert {tuple(each["layers"]) for each in drawn} == {(64,), (128, 64)}


def test_a_missing_value_is_not_null_and_case_keeps_choices_apart():
    space = space_of({"depth": [None, 3], "kind": ["a", "A"]})
    assert space.fill({"kind": "a"}, lambda _, each: each.nth(1)) == {"depth": 3, "kind": "a"}
    assert space.dimensions()["kind"].member(None) is OUTSIDE


def test_choices_that_share_a_name_stay_apart():
    class Colour(str, Enum):  # noqa: UP042
        RED = "red"

    choices = [lambda: 1, lambda: 2, 1, 1.0, True, object(), partial(test_groups_merge, 1), {"b", "a"}]
    choices += [None, "None", np.int64(5), Colour.RED, [64], max]
    found = labelled([*choices, "None", max])
    assert list(found) == [
        *("<lambda> #1", "<lambda> #2", "1 #3", "1.0 #4", "True #5", "object"),
        *("functools.partial(<function test_groups_merge>, 1)", "{'a', 'b'}"),
        *(None, "None", 5, "red", "[64]", "max"),
    ]
    assert all(one is other for one, other in zip(found.values(), choices, strict=True))


def test_a_study_that_stored_none_as_text_goes_on_so(tmp_path):
    shutil.copytree(RELEASE / "frozen/function", tmp_path / "out")
    study = {"name": "function", "start_with": [{"rate": 0.3, "decay": None}]}
    space = {"function": f"{RELEASE}/inputs/tune.py:objective", "study": study}
    trials = hpsearch.run(space, trials=9, output=tmp_path / "out").study.trials
    assert {each.distributions["decay"].choices for each in trials} == {("None", "linear")}
    assert trials[8].params == {"rate": 0.3, "decay": "None"}
    assert json.loads((tmp_path / "out/best/weights.json").read_text()) == {"rate": 0.3, "decay": None}


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ({"lr": RATE, "depth": [1, 2]}, ["m.depth", "m.lr"]),
        ({"lr": RATE, "seed": None, "step": 5}, ["m.lr", "m.seed", "m.step"]),
        ({"layers": {"values": [[1]]}}, ["m.layers"]),
        ({"lr": 0.1, "head": {"lr": RATE}}, ["m.head.lr", "m.lr"]),
        ({"lr": RATE, "kind": {"a": {"n": [1, 2]}, "b": None}}, ["m.kind", "m.kind.a.n", "m.lr"]),
        ({"a": {"lr": RATE}, "b": {"opt": {"lr": RATE}}}, ["m", "m.a.lr", "m.b.opt.lr"]),
        ({"step": {"step": 10}, "none": None}, ["m", "m.step.step"]),
    ],
)
def test_a_mapping_of_parameters_is_a_group_and_one_of_settings_a_choice(written, names):
    space = space_of({"m": written})
    assert list(space.readings()) == names
    assert FreeSpace.from_stored(space.model_dump(mode="json")).readings() == space.readings()


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"m": {"lr": {"min": 0, "mx": 1}}}, "space.m.lr.mx: unknown key"),
        ({"m": {"low": 0, "high": 1}}, "expected a range"),
        ({"m": {"lr": RATE}, "m.lr": 1}, "m.lr is given twice"),
        ({"m": [RATE]}, "a mapping cannot be"),
        ({"m": [[1], [1]]}, "listed twice"),
        ({"m": [[float("nan")]]}, "got nan"),
    ],
)
def test_what_cannot_be_read_is_refused(written, message):
    with pytest.raises(InputError, match=message):
        space_of(written)


def test_a_space_that_the_release_read_as_a_choice_keeps_that_meaning():
    stored = {"model": {"dropout": {"max": 0.5, "min": 0.0}, "lr": {"log": True, "max": 0.1, "min": 0.0001}}}
    space = FreeSpace.from_stored(stored)
    assert space.model_dump(mode="json") == stored
    assert space.configure({"model": "dropout"}) == {"model": "dropout", "max": 0.5, "min": 0.0}


def test_groups_merge():
    space = space_of({"m": {"lr": RATE, "n": 1}, "a.b": RATE}, {"m": {"n": 2}}, sets=["space.a.b.max=1"])
    assert space.model_dump() == {"a.b": RATE | {"max": 1}, "m.lr": RATE, "m.n": 2}


def test_start_with_takes_groups_and_settings_under_a_choice(tmp_path):
    space = {"m": {"lr": RATE}, "kind": {"a": {"n": [1, 2]}, "b": None}}
    study = {"start_with": [{"m": {"lr": 0.01}, "kind.a.n": 2}]}
    settings = settings_of(tmp_path, function="tune.py:f", space=space, study=study)
    assert start_with(settings, False) == [{"m.lr": 0.01, "kind": "a", "kind.a.n": 2}]


def test_check_shows_how_each_was_read(tmp_path):
    space = "space: {m: {lr: {min: 0.1, max: 1, log: true}}, k: {a: {n: [null, [1]]}, b: }, z: null}"
    (tmp_path / "space.yaml").write_text(f"command: echo {{args}}\nobjective: mae\n{space}")
    assert succeeding("check", tmp_path / "space.yaml")[0].partition("Parameters:\n")[2].splitlines() == [
        '  k: one of "a", "b"',
        "  k.a.n: one of null, [1], only when k is a",
        "  m.lr: a number from 0.1 to 1.0, on a log scale",
        "  z: always null",
    ]
