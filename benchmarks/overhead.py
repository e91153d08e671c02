"""What hpsearch itself costs for each trial of a function or a command.

    python benchmarks/overhead.py [--trials 1000]

Each side is a whole process, start and report included, with one worker and a new SQLite file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OBJECTIVE = """
def objective(trial):
    return (trial.suggest_float("x", -10, 10) - 2) ** 2 + trial.suggest_int("n", 0, 9)
"""
OPTUNA = """
import sys, optuna
from tune import objective
sampler = {"random": optuna.samplers.RandomSampler, "tpe": optuna.samplers.TPESampler}[sys.argv[1]](seed=0)
optuna.create_study(storage="sqlite:///optuna.db", sampler=sampler).optimize(objective, int(sys.argv[2]))
"""


def timed(*arguments: object, space: dict | None = None) -> tuple[float, float]:
    """Seconds by the clock, and of CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tune.py").write_text(OBJECTIVE)
        Path(folder, "space.json").write_text(json.dumps(space))
        started, before = time.perf_counter(), sum(os.times()[2:4])
        done = subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return time.perf_counter() - started, sum(os.times()[2:4]) - before


def ours(trial: dict, sampler: str, trials: int) -> tuple[float, float]:
    study = {"sampler": sampler, "trials": trials, "workers": 1}
    return timed("-m", "hpsearch", "run", "space.json", space=trial | {"study": study})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    for sampler in ("random", "tpe"):
        theirs, their_cpu = timed("-c", OPTUNA, sampler, trials)
        took, cpu = ours({"function": "tune.py:objective"}, sampler, trials)
        print(f"function, {sampler}: {took:.1f} s against {theirs:.1f} s for study.optimize", end=", ")
        print(f"ratio {took / theirs:.2f} ({cpu / their_cpu:.2f} in CPU time)")
    command = {
        "command": "echo loss={x}",
        "objective": {"name": "loss", "direction": "minimize"},
        "space": {"x": {"min": 0.0, "max": 1.0}},
    }
    took, cpu = ours(command, "tpe", trials)
    print(f"command, tpe: {1000 * took / trials:.1f} ms a trial ({1000 * cpu / trials:.1f} of CPU time)")


if __name__ == "__main__":
    main()
