"""The limits of a search: which are set by default, and what is said of those that act."""

import json

import pytest

from hpsearch.config.loading import load_settings
from tests.cli.in_process import succeeding
from tests.small_tables import space_file, table

RANGE = {"min": 0.0, "max": 1.0}


def written(folder, *layers):
    space = space_file(folder) | {"export": {"formats": "keras"}}
    for layer in layers:
        space |= layer
    (folder / "space.yaml").write_text(json.dumps(space))
    return folder / "space.yaml"


def test_a_file_from_init_uses_all_the_time_that_it_is_given(tmp_path):
    table().write_csv(tmp_path / "rows.csv")
    succeeding("init", tmp_path / "rows.csv", "--label=price", "-o", space := tmp_path / "space.yaml")
    assert load_settings([space], ["study.timeout=3m"])[0].study.budget is None
    assert load_settings([space])[0].study.budget == 50


@pytest.mark.parametrize(
    ("values", "study", "key", "words"),
    [
        (RANGE, {"trials": 2}, "trials", "study.trials, 2. Raise --trials"),
        (
            RANGE,
            {"trials": 2, "timeout": "1h"},
            "trials",
            "study.trials, 2, before the timeout",
        ),
        (RANGE, {"timeout": 3}, "timeout", "study.timeout, 0:00:03"),
        (RANGE, {"patience": 2}, "patience", "study.patience: the last 2 results"),
        ([1, 2], {}, "space", "the space: every configuration"),
    ],
)
def test_the_summary_names_the_limit_that_ended_the_search(tmp_path, values, study, key, words):
    space = {
        "command": "echo loss=1 with {x}",
        "objective": {"name": "loss", "direction": "minimize"},
        "space": {"x": values},
        "study": study | {"workers": 1},
        "output": "out",
    }
    (path := tmp_path / "space.yaml").write_text(json.dumps(space))
    assert f"Ended by    {words}" in succeeding("worker", path)[0]
    assert json.loads(succeeding("worker", path, "--json")[0])["ended_by"] == key


def test_epochs_are_shown_as_they_ran_under_a_work_limit(tmp_path):
    space = {"epochs": {"min": 30, "max": 34}, "hidden_units": [8], "max_teraflops": 5e-7}
    path = written(tmp_path, {"space": space, "study": {"trials": 1}})
    out, _ = succeeding("run", path)
    [trial] = json.loads(succeeding("trials", path, "--json")[0])
    assert 1 <= trial["params"]["epochs"] == trial["epochs"] < 30
    assert f"epochs={trial['epochs']}\n" in out and f"allowed only {trial['epochs']} epochs" in out
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<code>max_teraflops</code> allowed it" in report and "more epochs may help" not in report


def test_a_warm_start_comes_before_the_builtin_configurations(tmp_path):
    quick = {"preset": "light", "max_teraflops": 1e-4}
    winner = {"family": "trees", "scaling": "quantile", "family.trees.depth": 7}
    path = written(tmp_path, {"space": quick, "training": {}, "study": {"trials": 1, "start_with": [winner]}})
    earlier = json.loads(succeeding("worker", path, "--json")[0])["best"]["params"]
    path = written(
        tmp_path, {"space": quick, "training": {}, "study": {"trials": 1, "warm_start_from": "./out"}}
    )
    later = json.loads(succeeding("worker", path, "--output", tmp_path / "later", "--json")[0])["best"][
        "params"
    ]
    assert winner.items() < later.items() == earlier.items()
