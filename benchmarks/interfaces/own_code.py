"""Searches of a user's function, command and Keras model."""

import json
import time
from pathlib import Path

import numpy as np

from benchmarks.interfaces.case import Cost, Row, case, command, program, python
from benchmarks.interfaces.inputs import LOSS, Inputs, space_file

SLEEP = 2
SCRIPT = "python train.py"


@case("function")
def function(inputs: Inputs) -> Row:
    """Trivial trials of a function, each side with its default sampler on SQLite."""
    study = {"trials": inputs.trials, "workers": 1}
    ours = command("run", space_file("function", function="objective.py:objective", study=study))
    return Row(f"{inputs.trials} trials", ours, "Optuna", inputs.optuna_search)


@case("function-python")
def function_from_python(inputs: Inputs) -> Row:
    """The same through `hpsearch.run`."""
    call = f"hpsearch.run({{'function': objective}}, trials={inputs.trials}, workers=1, output='python')"
    ours = python("-c", f"import hpsearch; from objective import objective; {call}")
    return Row(f"{inputs.trials} trials", ours, "Optuna", inputs.optuna_search)


@case("command")
def commands(inputs: Inputs) -> Row:
    """Trivial trials of a command."""
    return Row(
        f"{inputs.trials} trials", inputs.command_search, "Optuna, on a function", inputs.optuna_search
    )


@case("workers")
def workers(inputs: Inputs) -> Row:
    """Many workers, whose commands sleep for 2 s."""
    count, rounds = (256, 2) if inputs.is_large else (32, 5)
    Path("sleep.sh").write_text(f"[ -e first ] || : > first; sleep {SLEEP}; echo loss=$1")
    keys = {"command": "sh sleep.sh {x}", "objective": LOSS, "space": {"x": {"min": 0.0, "max": 1.0}}}
    space = space_file("workers", **keys, study={"trials": count * rounds, "workers": count})
    started, ours = time.time(), command("run", space)
    first = Path("first").stat().st_mtime - started
    given = f"{count * rounds} trials on {count}, the first after {first:.1f} s"
    return Row(given, ours, "the sleep alone", Cost(SLEEP * rounds))


@case("init-command", ["small"])
def init_command(inputs: Inputs) -> Row:
    """A space file from a script's options."""
    ours = command("init", "--command", SCRIPT)
    return Row("3 options", ours, "the script alone", python("train.py"))


@case("check-try", ["small"])
def check_try(inputs: Inputs) -> Row:
    """A script, run until its first report."""
    keys = {"command": f"{SCRIPT} {{flags}}", "objective": {"name": "val_loss", "direction": "minimize"}}
    ours = command("check", space_file("tried", **keys, space={"lr": {"min": 0.01, "max": 0.1}}), "--try")
    return Row("1 parameter", ours, "the script alone", python("train.py"))


@case("keras")
def keras(inputs: Inputs) -> Row:
    """Small convolutional, recurrent and attention networks; or a large one, which is all arithmetic."""
    if inputs.is_large:
        return _beside_keras_tuner([{"width": 32, "dropout": 0.2, "rate": 1e-3}], 2, "large")
    return _beside_keras_tuner(_small_networks(3), 10, "small")


@case("keras-30", ["small"], long=["small"])
def keras_30(inputs: Inputs) -> Row:
    """Thirty of the small networks."""
    return _beside_keras_tuner(_small_networks(30), 10, "small")


def _small_networks(count: int) -> list[dict[str, object]]:
    random, bodies = np.random.default_rng(0), ("convolutional", "recurrent", "attention")
    return [
        {
            "body": bodies[number % len(bodies)],
            "width": 4 * int(random.integers(2, 13)),
            "dropout": random.uniform(0.05, 0.4),
            "rate": 10 ** random.uniform(-3, -2),
        }
        for number in range(count)
    ]


def _beside_keras_tuner(trials: list[dict[str, object]], epochs: int, images: str) -> Row:
    """Both train these for all their epochs, one at a time."""
    space = space_file(
        f"keras-{len(trials)}",
        model=f"networks.py:{images}_model",
        data={"loader": f"networks.py:{images}_images"},
        training={"epochs": epochs, "early_stopping_epochs": 0},
        study={"trials": len(trials), "start_with": trials, "pruner": "none", "workers": 1},
    )
    ours = command("run", space, "--no-export")
    theirs = program("with_keras_tuner", json.dumps(trials), epochs, images)
    return Row(f"{len(trials)} x {epochs} epochs, {images} images", ours, "KerasTuner", theirs)
