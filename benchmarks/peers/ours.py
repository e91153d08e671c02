"""hpsearch, through its command line. The timed search never sees the test rows."""

import json
import math
import subprocess
import sys
from datetime import UTC
from pathlib import Path
from typing import Any

import optuna

from benchmarks.peers.measuring import leaders, measure
from hpsearch.config.loading import load_settings
from hpsearch.storage.reading import read_study


def search(space: Path, sets: list[str], test: Path, folder: Path) -> tuple[dict[str, Any], list[dict]]:
    """The figures of one search, and the configurations that it tried."""
    sets = [*sets, f"output={folder}", f"study.storage={folder / 'study.db'}"]
    options = [f"--set={each}" for each in sets]
    measured = measure("-m", "hpsearch", "run", space, "--no-export", *options)

    settings, _ = load_settings([space], sets)
    with read_study(settings) as study:
        records = study.trials()
    stored = optuna.load_study(study_name=settings.study.name, storage=f"sqlite:///{folder}/study.db").trials
    trials = [
        {
            "number": record.number,
            "ended": stored[record.number].datetime_complete.astimezone(UTC).timestamp(),
            "epochs": record.epochs,
            "value": record.value if record.outcome.is_complete else math.inf,
        }
        for record in records
    ]
    errors = []
    for trial in leaders(trials):
        errors.append(_export(space, options, test, trial["number"])["test"]["rmse"])
        again = json.loads((folder / "best" / "history.json").read_text())["val_rmse"][-1]
        if not math.isclose(again, trial["value"], rel_tol=1e-3):
            problem = f"scored {trial['value']:.4f} in the search, but {again:.4f} when it was trained again"
            print(f"Warning: trial {trial['number']} {problem}.", file=sys.stderr)
    return measured.summary(trials, errors), [dict(record.params) for record in records]


def _export(space: Path, options: list[str], test: Path, number: int) -> dict[str, Any]:
    """`retrain_on: train` gives the trial's own model."""
    sets = [f"data.test={test}", "export.retrain_on=train", "export.formats=keras", "study.timeout=null"]
    command = [sys.executable, "-m", "hpsearch", "export", space, f"--trial={number}", "--json", *options]
    done = subprocess.run([*command, *(f"--set={each}" for each in sets)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)["info"]
