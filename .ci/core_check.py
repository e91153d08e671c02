"""Uses hpsearch-core as a user would. `.ci/core` runs this in an environment that holds nothing else."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import hpsearch
from hpsearch.config.study import PRUNERS, SAMPLERS

SPACE = {"x": {"min": 0, "max": 40}, "y": [1, 2]}
FILES = {
    "train.py": "import sys\nprint('loss =', (int(sys.argv[1]) - 9) ** 2 + int(sys.argv[2]))",
    "tune.py": "def objective(trial):\n    return (trial.params['x'] - 9) ** 2 + trial.params['y']",
    "command.yaml": json.dumps({"command": "python train.py {x} {y}", "objective": "loss", "space": SPACE}),
    "function.yaml": json.dumps({"function": "tune.py:objective", "space": SPACE}),
    "table.yaml": "data: {train: rows.csv, label: y}",
    "model.yaml": "model: tune.py:objective",
    "tracked.yaml": "tracking: {mlflow: {}}",
}


def printed_by(arguments, status=0):
    done = subprocess.run(["hpsearch", *arguments.split()], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, f"hpsearch {arguments}\n{done.stdout}{done.stderr}"
    return done.stderr if status else done.stdout


def check_searches():
    for kind in ("command", "function"):
        printed_by(f"run {kind}.yaml --trials 12 --workers 1 --output {kind}")
        assert Path(kind, "best").is_dir() and "plotly" in Path(kind, "report.html").read_text("utf-8")


def check_commands():
    printed_by("worker function.yaml --trials 14 --workers 1 --output function")
    assert "14" in printed_by("status function")
    assert len(printed_by("trials function --csv").splitlines()) == 15
    assert Path(printed_by("report function").strip()).is_file()
    command = ["hpsearch", "dashboard", "function", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            host = server.stdout.readline().split("/")[2].strip()
            for path in ("api/studies", "api/studies/1", "api/studies/1/param_importances"):
                assert json.load(build_opener(ProxyHandler({})).open(f"http://{host}/{path}", timeout=30))
        finally:
            server.terminate()


def stepwise(trial):
    import optuna

    Path(os.environ["HPSEARCH_TRIAL_DIR"], "checkpoint").touch()
    for step in range(1, 5):
        trial.report(loss := (trial.params["x"] - 9) ** 2 + 1 / step, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


def check_every_method():
    options = {
        "nsga2": {"population_size": 4},
        "tpe": {"n_startup_trials": 4},
        "pbt": {"interval": 2, "mutate": ["x"]},
    }
    assert len(SAMPLERS.paths) >= len(PRUNERS.paths)
    for names in zip(SAMPLERS.paths, cycle(PRUNERS.paths)):
        sampler, pruner = ({"name": name, **options.get(name, {})} for name in names)
        settings = {"function": stepwise, "space": SPACE, "study": {"sampler": sampler, "pruner": pruner}}
        settings["training"] = {"epochs": 4}
        result = hpsearch.run(settings, trials=12, workers=1, output=names[0], export=False, verbose=False)
        states = {trial.state.name for trial in result.study.trials}
        assert result.best and states <= {"COMPLETE", "PRUNED"}, (names, states)
    assert "history" in result.plots()
    try:
        sys.exit(f"Polars is not installed, yet there is a frame: {result.trials}")
    except hpsearch.InputError as error:
        assert "pip install polars" in str(error)


def check_refusals():
    for arguments in ("run table.yaml", "run model.yaml", "init rows.csv --label y", "predict best rows.csv"):
        assert "hpsearch-core leaves out" in printed_by(arguments, status=2)
    assert '"hpsearch-core[mlflow]"' in printed_by("run function.yaml tracked.yaml", status=2)
    done = subprocess.run([sys.executable, "-c", "import hpsearch.sklearn"], capture_output=True, text=True)
    assert "ImportError: " in done.stderr and "hpsearch-core leaves out" in done.stderr


if __name__ == "__main__":
    assert not any(map(find_spec, ("scipy", "polars", "tensorflow")))
    os.chdir(tempfile.mkdtemp(dir=Path.cwd()))
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")
    check_searches()
    if "--quick" not in sys.argv:
        check_commands()
        check_every_method()
        check_refusals()
