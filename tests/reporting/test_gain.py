"""The winner against the defaults: what is said, and that luck is seldom called a gain."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from hpsearch import api
from hpsearch.cli.summary import print_summary
from hpsearch.config.dimensions import Range
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from hpsearch.reporting.report import noise
from hpsearch.search.samplers.cube import Cube
from tests.cli.in_process import succeeding
from tests.export.exports import jobs_in_process

X = {"values": [1, 2, 3, 4], "default": 4}
LOSS = {"name": "loss", "direction": "minimize"}
NOISY = "echo $1 $HPSEARCH_SEED >> seeds; echo loss=$(($1 * 100 + HPSEARCH_SEED % 3 * $1))"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(script, study=None, **keys):
    Path("train.sh").write_text(script)
    study = {"trials": 4, "workers": 1, "sampler": "random"} | (study or {})
    written = {"command": "sh train.sh {x} {flags}", "objective": LOSS, "space": {"x": X}, "study": study}
    Path("space.yaml").write_text(json.dumps(written | keys))
    with jobs_in_process():
        return run_search(load_settings(["space.yaml"])[0], [], export=True)


def gain_of(script, **keys):
    return run(script, **keys).info["gain"]


def test_the_gain_is_told_everywhere_and_costs_no_training(capsys):
    print_summary(run(NOISY), as_json=False)
    said = capsys.readouterr().out
    gain = json.loads(Path("runs/space/best/info.json").read_text())["gain"]
    seeds = dict(map(str.split, Path("seeds").read_text().splitlines()))
    best, usual = 100 + int(seeds["1"]) % 3, 400 + int(seeds["4"]) % 3 * 4
    assert (gain["default_trial"], gain["amount"], gain["verdict"]) == (0, usual - best, "unknown_noise")
    first = f"gains {usual - best} ({1 - best / usual:.1%}) over the defaults: loss {best} against {usual}"
    assert first in said and "study.confirm measures it" in said
    succeeding("report", "runs/space")
    assert gain["text"] in Path("runs/space/report.html").read_text("utf-8")
    assert str(api.open_study("runs/space").gain) == gain["text"]
    assert len(Path("seeds").read_text().splitlines()) == 4


def test_confirm_gives_the_defaults_the_leaders_seeds_and_uses_only_those():
    gain = gain_of(NOISY, study={"confirm": 2})
    repeats = [line.split() for line in Path("seeds").read_text().splitlines()[4:]]
    seeds = {seed for _, seed in repeats}
    assert sorted(repeats) == sorted([x, seed] for x in "124" for seed in seeds) and len(seeds) == 3
    assert (gain["value"], gain["default_value"], gain["verdict"]) == (101, 404, "clear")
    # The differences are 300, 303 and 306, and the winner was the better of two.
    margin = stats.t.ppf(1 - 0.05 / 2, 2) * 3 / math.sqrt(3)
    assert gain["interval"] == pytest.approx([303 - margin, 303 + margin])


@pytest.mark.parametrize(
    ("script", "keys", "verdict", "words"),
    [
        ("echo loss=-$1", {}, "defaults_win", "The defaults, trial 0, did best: there is no gain."),
        ("[ $1 != 4 ] && echo loss=$1", {}, "no_score", "not known, since their trial, 0, failed."),
        ("echo loss=$1", {"study": {"require": "x < 4"}}, "no_score", "No trial has run the defaults"),
        ("echo loss=$1", {"study": {"confirm": 2}}, "unknown_noise", "The seed changed neither score"),
        (
            "[ $1 = 4 ] && ! mkdir once || echo loss=$1",
            {"study": {"confirm": {"trials": 2, "seeds": 1}}},
            "no_score",
            "gave no score with 1 of 1 new seed.",
        ),
        (
            "echo score=$((10 - $1)) size=$((10 / $1))",
            {"objective": [{"name": "score", "direction": "maximize"}, LOSS | {"name": "size"}]},
            "unknown_noise",
            "size is 10, against the defaults' 2.",
        ),
        (
            "echo loss=$1",
            {"space": {"x": X, "y": {"min": 0.0, "max": 1.0}}},
            "unknown_noise",
            "There is no default for y, so trial 0 took what was drawn.",
        ),
    ],
    ids=["best", "failed", "refused", "unseeded", "repeat fails", "objectives", "partial"],
)
def test_each_case_has_its_sentence(script, keys, verdict, words):
    gain = gain_of(script, **keys)
    assert (gain["verdict"], words in gain["text"]) == (verdict, True), gain["text"]


def test_a_score_from_before_an_edit_is_not_compared():
    keys = {"space": {"x": {"min": 1, "max": 999, "default": 999}}}
    run("echo loss=$1", **keys)
    assert "their trial, 0, is from before an edit" in gain_of("echo loss=1$1", **keys)["text"]
    assert gain_of("echo loss=1$1", study={"confirm": 2}, **keys)["default_value"] == 1999


@pytest.mark.parametrize(
    ("share", "freedom"), [(0.95, 1), (0.99, 1), (0.983, 2), (0.9993, 7), (0.999999, 99)]
)
def test_students_quantile(share, freedom):
    assert noise.student_quantile(share, freedom) == pytest.approx(stats.t.ppf(share, freedom), rel=1e-3)


def test_the_luckiest_of_three_leaders_is_seldom_called_better():
    random, alarms = np.random.default_rng(0), 0
    for usual, *leaders in random.normal(size=(600, 4, 3)):
        differences = usual - min(leaders, key=sum)
        alarms += differences.mean() > noise.measured(differences.tolist(), 3).margin
    assert 0.01 < alarms / 600 < 0.06


@pytest.mark.parametrize(("steepness", "least", "most"), [(0, 0, 2), (50, 36, 40)])
def test_an_estimate_seldom_calls_luck_a_gain_and_finds_a_large_one(steepness, least, most):
    random, gains, deviations = np.random.default_rng(0), 0, []
    for _ in range(40):
        points = np.vstack([[0.9, 0.5], random.random((29, 2))])
        costs = steepness * (points[:, 0] - 0.3) ** 2 + random.normal(size=30)
        cube = Cube(dict.fromkeys("ab", Range(0.0, 1.0)), [{"a": a, "b": b} for a, b in points])
        found = noise.estimated(cube, costs)
        gains += costs[0] - costs.min() > found.margin
        deviations.append(found.deviation)
    assert least <= gains <= most and 0.7 < np.median(deviations) < 1.5
