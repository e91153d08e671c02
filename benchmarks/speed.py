"""Times a search against the same trials and epochs in a usual Optuna + `model.fit` script, on one core.

    python benchmarks/speed.py SPACE

SPACE must name numeric CSV files for `train` and `validation`, a regression label and plain networks.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hpsearch.config.loading import load_settings
from hpsearch.storage.reading import read_study


def timed(*command: object) -> tuple[float, float]:
    """The whole process's seconds by the clock, and on the processor."""
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path)
    space = parser.parse_args().space
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    with tempfile.TemporaryDirectory() as folder:
        ours = timed("-m", "hpsearch", "run", space, "--workers", 1, "--no-export", "--output", folder)
        settings, _ = load_settings([space, {"output": folder}])
        with read_study(settings) as study:
            trials = [
                {"params": dict(trial.params), "epochs": trial.epochs, "value": trial.value}
                for trial in study.trials()
            ]
        replay = Path(folder, "replay.json")
        written = settings.model_dump(mode="json")
        replay.write_text(json.dumps({"data": written["data"], "space": written["space"], "trials": trials}))
        usual = timed(Path(__file__).with_name("usual_script.py"), replay)

    print(f"{len(trials)} trials, {sum(trial['epochs'] for trial in trials)} epochs, one core")
    for name, (clock, processor) in {"hpsearch": ours, "usual script": usual}.items():
        print(f"{name:<13}{clock:7.1f} s ({processor:.1f} s on the processor)")
    print(f"{'ratio':<13}{usual[0] / ours[0]:7.1f} x ({usual[1] / ours[1]:.1f} x)")


if __name__ == "__main__":
    main()
