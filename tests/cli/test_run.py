"""The commands, as a user runs them."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import optuna
import polars as pl
import pytest

from tests.cli.in_process import succeeding
from tests.small_tables import space_file, table

COMMAND = [sys.executable, "-m", "hpsearch"]
SEARCH = {
    "space": {
        "hidden_units": {"layers": [1, 2], "units": {"min": 4, "max": 16}},
        "learning_rate": {"min": 1e-3, "max": 0.03, "log": True},
    },
    "training": {"epochs": 6, "metrics": ["accuracy"]},
    "study": {"trials": 4, "workers": 1, "sampler": {"name": "tpe", "n_startup_trials": 2}},
}


def hpsearch(*arguments, status=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def write_space(folder):
    space = space_file(folder, "multiclass") | SEARCH
    table(80, seed=1).write_csv(folder / "test.csv")
    space["data"]["test"] = "test.csv"
    (folder / "grades.yaml").write_text(json.dumps(space, indent=2))
    return folder / "grades.yaml"


def stored_trials(output):
    study = optuna.load_study(study_name="grades", storage=f"sqlite:///{output}/study.db")
    return [(trial.params, trial.intermediate_values, trial.state) for trial in study.trials]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    space = write_space(folder)
    done = hpsearch("run", space, "--json")
    return SimpleNamespace(
        folder=folder, space=space, out=folder / "out", stderr=done.stderr, **json.loads(done.stdout)
    )


def test_a_run_leaves_the_documented_files(first):
    best, info = first.out / "best", first.info
    expected = {"model.keras", "saved_model", "info.json", "history.json", "weights.txt", "assets"}
    assert {path.name for path in best.iterdir()} >= expected
    assert json.loads((best / "info.json").read_text()) == info
    assert (info["trial"], info["params"]) == (first.best["trial"], first.best["params"])
    assert info["objective"] == {"name": "log_loss", "direction": "minimize", "value": first.best["value"]}
    assert (info["classes"], info["retrained_on"]) == (["low", "médium", "top"], "all")
    shares = table()["grade"].value_counts(normalize=True)
    constant = -table(80, seed=1).join(shares, "grade")["proportion"].log().mean()
    assert info["test_constant"]["log_loss"] == pytest.approx(constant, rel=0.02)
    assert info["test"]["log_loss"] < 0.8 * constant
    assert (info["importance"]["on"], info["importance"]["metric"]) == ("test", "log_loss")
    history = json.loads((best / "history.json").read_text())
    assert history["epoch"] == list(range(1, info["best_epoch"] + 1))
    assert (best / "weights.txt").read_text().endswith(f"total: {info['parameters']:,}\n")
    assert [path.name.split("_")[1] for path in first.out.glob("kept/*/*")] == [str(info["trial"])]
    assert "4/4 trials" in first.stderr
    assert "tensorflow" not in first.stderr.lower()


def test_predict_and_evaluate_agree_with_the_test_score(first):
    done = hpsearch("predict", first.out / "best", first.folder / "test.csv", "-o", first.folder / "out.csv")
    assert done.stderr == ""
    predictions = pl.read_csv(first.folder / "out.csv")
    assert predictions.columns == ["prediction", "probability_low", "probability_médium", "probability_top"]
    assert (predictions["prediction"] == table(80, seed=1)["grade"]).mean() == first.info["test"]["accuracy"]
    out, _ = succeeding("evaluate", first.out / "best", first.folder / "test.csv", "--json")
    assert json.loads(out)["log_loss"] == pytest.approx(first.info["test"]["log_loss"])


def test_evaluate_takes_reading_options(first, tmp_path):
    rows = table(80, seed=1).with_columns(pl.col("age").cast(pl.String).fill_null("unknown"))
    rows.write_csv(tmp_path / "rows.csv")
    options = ["--set", "data.missing=[unknown]", "--json"]
    out, _ = succeeding("evaluate", first.out / "best", tmp_path / "rows.csv", *options)
    assert json.loads(out)["log_loss"] == pytest.approx(first.info["test"]["log_loss"])


def test_a_finished_study_adds_nothing(first):
    before, trials = (first.out / "best" / "model.keras").stat().st_mtime_ns, stored_trials(first.out)
    again = hpsearch("run", first.space)
    assert "grades: 4 trials" in again.stdout and stored_trials(first.out) == trials
    assert (first.out / "best" / "model.keras").stat().st_mtime_ns == before


def test_one_seed_gives_one_study_and_retraining_reproduces_the_trial(first, tmp_path):
    options = ["--set", "export={retrain_on: train, formats: keras}", "--output", tmp_path]
    succeeding("run", first.space, *options)
    assert stored_trials(tmp_path) == stored_trials(first.out)
    assert json.loads((tmp_path / "best/history.json").read_text())["val_log_loss"][-1] == first.best["value"]


def test_ctrl_c_stops_cleanly_and_says_how_to_resume(tmp_path):
    command = [*COMMAND, "run", write_space(tmp_path), "--trials", "500"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("trial 0" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Finished trials are saved. Run the same command again to resume" in process.stderr.read()
    assert process.returncode == 130
    outcomes = [each["outcome"] for each in json.loads(succeeding("trials", command[4], "--json")[0])]
    assert outcomes[0] in ("completed", "early_stopped")
    assert not {"running", "failed", "lost", "interrupted"} & set(outcomes[:-1])
    assert outcomes[-1] in ("completed", "early_stopped", "pruned", "interrupted")


def test_train_exports_one_configuration_with_no_study(tmp_path):
    params = tmp_path / "params.yaml"
    params.write_text("{hidden_units: [[8, relu], [4, elu]], loss_fn: CategoricalCrossentropy, epochs: 2}")
    _, err = succeeding("train", write_space(tmp_path), "--params", params, "--set", "export.formats=keras")
    assert "No one value is given for learning_rate" in err
    info = json.loads((tmp_path / "out/best/info.json").read_text())
    assert (info["trial"], info["config"]["hidden_units"]) == (None, [[8, "relu"], [4, "elu"]])
    assert (info["config"]["epochs"], info["config"]["learning_rate"]) == (2, 1e-3)
    assert not (tmp_path / "out/study.db").exists()


@pytest.mark.parametrize(
    ("command", "option", "message"),
    [
        ("run", "--set=data.label=grad", 'Did you mean "grade"'),
        ("run", "--set=space.loss=mse", "does not fit a multiclass label"),
        ("run", "--output=/dev/null/out", "cannot be written"),
        ("check", "--set=study.sampler=grid", "a grid needs a list of values"),
        ("export", "--trial=0", "There is no study"),
    ],
)
def test_wrong_input_exits_2_before_a_study_exists(tmp_path, command, option, message):
    assert message in hpsearch(command, write_space(tmp_path), option, status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["--help", "check", "status", "trials", "worker"])
def test_the_users_process_never_imports_tensorflow(first, command):
    arguments = [] if command == "--help" else [first.space]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], command, *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported) == (0, True)
    assert not imported & {"tensorflow", "keras"}
