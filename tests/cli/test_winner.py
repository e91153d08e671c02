"""`best/` follows the study and its settings, and no command loses a search's model."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import optuna
import pytest

from tests.cli.in_process import hpsearch, succeeding
from tests.small_tables import space_file, table

SEARCH = {
    "space": {"hidden_units": {"values": [[2], [16], [48]]}, "learning_rate": 0.02, "batch_size": 32},
    "study": {"workers": 1, "sampler": "grid"},
    "export": {"formats": "keras"},
}


def write_space(folder, *layers):
    paths = [folder / f"{'prices' if at == 0 else at}.yaml" for at in range(1 + len(layers))]
    for path, layer in zip(paths, [space_file(folder) | SEARCH, *layers], strict=True):
        path.write_text(json.dumps(layer))
    return paths


def info_in(folder):
    return json.loads((folder / "info.json").read_text())


def listed(*arguments):
    return json.loads(succeeding("trials", *arguments, "--json")[0])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    [space] = write_space(folder)
    succeeding("run", space)
    return space


@pytest.fixture
def again(finished, tmp_path):
    """The arguments that name a copy of the finished study, whose best/ is `tmp_path / "best"`."""
    shutil.copytree(finished.parent / "out", tmp_path, dirs_exist_ok=True)
    return finished, "--output", tmp_path


def test_a_tighter_constraint_replaces_the_export(again, tmp_path):
    assert info_in(tmp_path / "best")["parameters"] > 120
    out, _ = succeeding("run", *again, "--set", "study.constraints.parameters.max=120", "--json")
    assert info_in(tmp_path / "best")["params"] == json.loads(out)["best"]["params"] == {"hidden_units": "2"}
    assert json.loads(succeeding("status", *again, "--json")[0])["best"]["params"] == {"hidden_units": "2"}
    assert not (tmp_path / "earlier").exists()


@pytest.mark.parametrize("limit", ["latency.max=1e-9", "mae.max=1e-9", "parameters.max=1"])
def test_a_constraint_that_no_trial_meets_is_an_error_even_if_none_was_measured(again, limit):
    status, _, err = hpsearch("run", *again, "--set", f"study.constraints.{limit}")
    assert (status, "The model in best/ is from before" in err) == (1, True)


@pytest.mark.parametrize("name", ["model.keras", "history.json", "assets/colour.vocabulary.json"])
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 1)])
def test_an_incomplete_export_is_redone(again, tmp_path, name, harm):
    harm(tmp_path / "best" / name)
    succeeding("run", *again)
    assert (tmp_path / "best" / name).stat().st_size > 1


@pytest.mark.parametrize(
    "command",
    [
        ["train", "--params", "params.json"],
        ["export", "--trial", "0"],
        ["run", "--set", "study.name=other", "--trials", "1"],
    ],
)
def test_a_searchs_model_is_kept_when_something_else_takes_its_place(again, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.json").write_text('{"epochs": 1}')
    before = info_in(tmp_path / "best")
    _, err = succeeding(command[0], *again, *command[1:])
    [kept] = (tmp_path / "earlier").iterdir()
    assert (info_in(kept), f"is kept in {kept}" in err) == (before, True)
    assert info_in(tmp_path / "best") != before
    assert succeeding("predict", kept, again[0].parent / "table.csv")[0].count("\n") == 301


def test_export_to_another_folder_leaves_best_and_the_plan_alone(again, tmp_path):
    before = info_in(tmp_path / "best")
    out, _ = succeeding("export", *again, "--trial", 0, "--to", tmp_path / "small", "--set=study.trials=2")
    assert (info_in(tmp_path / "small")["trial"], info_in(tmp_path / "best")) == (0, before)
    assert str(tmp_path / "small") in out
    for taken in (tmp_path, tmp_path / "kept"):
        assert hpsearch("export", *again, "--to", taken)[0] == 2


def test_export_does_not_change_the_number_of_trials_planned(tmp_path):
    spaces = write_space(
        tmp_path, {"space": {"dropout": {"min": 0, "max": 0.1}}, "study": {"sampler": "tpe"}}
    )
    succeeding("run", *spaces, "--trials", 1, "--no-export")
    succeeding("export", *spaces)
    assert "1 of 1 done" in succeeding("status", *spaces)[0]


def test_an_output_folder_names_its_study(again, tmp_path):
    assert listed(tmp_path) == listed(*again)
    assert "3 of 3 done" in succeeding("status", tmp_path)[0]
    assert succeeding("report", tmp_path)[0].strip() == str(tmp_path / "report.html")
    status, _, err = hpsearch("run", tmp_path)
    assert (status, "this is a folder" in err) == (2, True)


def test_earlier_trials_show_the_value_that_was_fixed_for_them(again):
    succeeding("run", *again, "--set=space.batch_size=[32,64]", "--no-export", "--trials=4")
    assert [trial["params"]["batch_size"] for trial in listed(*again)] == [32, 32, 32, 64]


@pytest.mark.parametrize(
    "pruner", ["asha", "hyperband", {"name": "median", "n_startup_trials": 1, "n_warmup_steps": 1}]
)
def test_a_named_pruner_acts_under_a_schedule(tmp_path, pruner):
    rates = {"min": 1e-5, "max": 0.1, "log": True}
    search = {
        "space": {"hidden_units": [8], "schedule": "cosine", "learning_rate": rates},
        "study": {"sampler": "random", "pruner": pruner, "trials": 8},
        "training": {"epochs": 7},
    }
    spaces = write_space(tmp_path, search)
    succeeding("run", *spaces, "--no-export")
    assert min(trial["epochs"] for trial in listed(*spaces) if trial["outcome"] == "pruned") <= 2


def test_a_built_in_space_stays_as_its_first_command_sized_it(tmp_path):
    space = space_file(tmp_path) | {"space": {"preset": "auto", "epochs": 1, "hidden_units": [4]}}
    (tmp_path / "prices.yaml").write_text(json.dumps(space))

    def stored_space(timeout, trials):
        options = ["--timeout", timeout, "--trials", trials, "--workers", 1, "--no-export"]
        _, err = succeeding("run", tmp_path / "prices.yaml", *options)
        study = optuna.load_study(study_name="prices", storage=f"sqlite:///{tmp_path}/out/study.db")
        return study.user_attrs["settings"]["space"], "keeps the ranges" in err

    first, is_told = stored_space("10m", 1)
    assert (is_told, stored_space("2h", 2)) == (False, (first, True))


def test_a_search_that_time_cuts_short_says_so(tmp_path):
    endless = {"training": {"epochs": 10**8, "early_stopping_epochs": 0}}
    out, err = succeeding("run", *write_space(tmp_path, endless), "--timeout", "8s", "--no-export")
    report = (tmp_path / "out" / "report.html").read_text()
    assert "trial 0 out of time" in err
    assert "(1 out of time)" in out and "longer --timeout" in out
    assert "Time ran out for trial 0" in report
    assert not any(words in out + err + report for words in ("early stopped", "more epochs may help"))


def test_version_and_help():
    assert succeeding("--version")[0] == f"hpsearch {version('hpsearch')}\n"
    assert "<bool>" not in succeeding("--help")[0] + succeeding("run", "--help")[0]


def test_an_ascii_locale_shows_and_writes_any_text(tmp_path):
    table().rename({"size": "größe"}).write_csv(tmp_path / "table.csv")

    def output_of(*arguments):
        command, environment = [sys.executable, "-m", "hpsearch"], os.environ | {"PYTHONIOENCODING": "ascii"}
        return subprocess.check_output([*command, *arguments], env=environment, cwd=tmp_path)

    written = output_of("init", "table.csv", "--label", "price", "-o", "-")
    assert "größe" in written.decode()
    (tmp_path / "space.yaml").write_bytes(written)
    assert b"gr\\xf6\\xdfe" in output_of("check", "space.yaml")
