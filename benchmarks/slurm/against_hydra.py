"""hpsearch, and Hydra's Optuna sweeper with its submitit launcher, on trials of uneven length.

    python -m benchmarks.slurm.against_hydra HYDRA_PYTHON [--seed 0] [--slower 1]

HYDRA_PYTHON is the interpreter of an environment with hydra-optuna-sweeper and hydra-submitit-launcher. Each
tool gets a cluster of four nodes to itself, 8 jobs at a time, 48 trials and its default sampler.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks.slurm import training
from tests.slurm.cluster import Cluster, slurm_cluster

TRIALS, JOBS = 48, 8
HYDRA_APP = """
import hydra, training

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    return training.train(config.lr, config.width, config.dropout)

if __name__ == "__main__":
    main()
"""


class Run(NamedTuple):
    seconds: float
    results: list[tuple[float, float]]
    """The second at which each training reached its last epoch, and its loss."""
    training_share: float
    """Of the time for which Slurm had allocated its jobs."""


def with_hydra(folder: Path, python: str, seed: int) -> list[str]:
    space = {
        "lr": "tag(log, interval(1e-5, 1e-1))",
        "width": "tag(log, int(interval(50, 500)))",
        "dropout": "interval(0, 0.6)",
    }
    sweeper = {"direction": "minimize", "n_trials": TRIALS, "n_jobs": JOBS, "sampler": {"seed": seed}}
    config = {
        "defaults": [{"override hydra/sweeper": "optuna"}, {"override hydra/launcher": "submitit_slurm"}],
        "hydra": {"sweeper": sweeper | {"params": space}},
        **dict.fromkeys(space, 0),
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    (folder / "app.py").write_text(HYDRA_APP)
    return [python, "app.py", "--multirun"]


def with_hpsearch(folder: Path, pruner: str, seed: int) -> list[str]:
    space = {
        "command": "python training.py {lr} {width} {dropout}",
        "objective": {"name": "loss", "direction": "minimize"},
        "space": {
            "lr": {"min": 1e-5, "max": 1e-1, "log": True},
            "width": {"min": 50, "max": 500, "log": True},
            "dropout": {"min": 0, "max": 0.6},
        },
        "training": {"epochs": training.EPOCHS},
        "study": {"trials": TRIALS, "workers": JOBS, "pruner": pruner, "seed": seed},
    }
    (folder / "space.json").write_text(json.dumps(space))
    return [sys.executable, "-m", "hpsearch", "run", "space.json", "--slurm"]


def measure(cluster: Cluster, folder: Path, words: list[str]) -> Run:
    shutil.copy(training.__file__, folder)
    before, started = set(cluster.jobs("--states=all")), time.time()
    variables = {"LEDGER": str(folder / "ledger"), "PATH": f"{Path(words[0]).parent}:{os.environ['PATH']}"}
    with (folder / "log").open("w") as log:
        subprocess.run(words, cwd=folder, env=os.environ | variables, stdout=log, stderr=log, check=True)
    seconds = time.time() - started
    jobs = [line.split() for line in cluster.jobs("--states=all", fields="%i %S %e")]
    allocated = sum(
        (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
        for id, start, end in jobs
        if id not in before
    )
    epochs = [list(map(float, line.split())) for line in (folder / "ledger").read_text().splitlines()]
    results = [(end - started, loss) for _, end, epoch, loss in epochs if epoch == training.EPOCHS]
    return Run(seconds, results, sum(end - start for start, end, *_ in epochs) / allocated)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hydra_python")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slower", default="1", help="With 1, a whole trial takes 5 to 50 s.")
    given = parser.parse_args()
    os.environ["SLOWER"] = given.slower
    tools = {
        "Hydra": lambda folder: with_hydra(folder, given.hydra_python, given.seed),
        "hpsearch": lambda folder: with_hpsearch(folder, "auto", given.seed),
        "hpsearch, no pruner": lambda folder: with_hpsearch(folder, "none", given.seed),
    }
    print("tool | seconds | best loss | seconds to Hydra's best | training, of the allocated time")
    goal = None
    with slurm_cluster(4, 2) as cluster:
        for name, prepare in tools.items():
            folder = Path(tempfile.mkdtemp(prefix="slurm-peers-"))
            run = measure(cluster, folder, prepare(folder))
            best = min(loss for _, loss in run.results)
            goal = goal or best
            reached = next((f"{second:.0f}" for second, loss in sorted(run.results) if loss <= goal), "never")
            print(
                f"{name} | {run.seconds:.0f} | {best:.4f} | {reached} | {run.training_share:.1%}", flush=True
            )


if __name__ == "__main__":
    main()
