"""Takes each recipe from `init` to a winner, and compares that with what the script itself has saved.

    python recipes/verify.py HPSEARCH [RECIPE...]

Run it with the Python that has requirements.txt installed. HPSEARCH is the path of the `hpsearch` program.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

TRIALS = 3


def saved_loss(folder):
    return torch.load(folder / "best.pt")["val_loss"]


def trainers_best(folder):
    return json.loads((folder / "trainer_state.json").read_text())["best_metric"]


def checkpoints_best(folder):
    (state,) = torch.load(folder / "best.ckpt")["callbacks"].values()
    return state["best_model_score"].item()


def result(folder):
    return json.loads((folder / "results.json").read_text())["val_rmse"]


RECIPES = {
    "huggingface": ("python train.py arguments.json", trainers_best),
    "torchrun": ("torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 train.py", saved_loss),
    "hydra_lightning": ("python train.py", checkpoints_best),
    "argparse": ("python train.py", saved_loss),
    "config_file": ("python train.py --config config.yaml", result),
}
VARIABLES = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def verify(program, name):
    command, own_record = RECIPES[name]
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(Path(__file__).with_name(name), Path(scratch, name))
        before = set(folder.rglob("*"))

        def hpsearch(*arguments):
            done = subprocess.run(
                [program, *arguments], cwd=folder, env=os.environ | VARIABLES, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{name}: hpsearch {arguments[0]}\n{done.stdout}{done.stderr}"
            return done.stdout

        hpsearch("init", "--command", command)
        assert set(folder.rglob("*")) - before == {folder / "space.yaml"}
        hpsearch("run", "space.yaml", "--trials", str(TRIALS), "--workers", "1")
        assert {each.name for each in set(folder.iterdir()) - before} == {"space.yaml", "runs"}

        output = folder / "runs" / "train"
        trials = json.loads(hpsearch("trials", "space.yaml", "--json"))
        assert {each["outcome"] for each in trials} <= {"completed", "pruned"}, (name, trials)
        # One that is pruned ends before it has saved its records.
        completed = [each["number"] for each in trials if each["outcome"] == "completed"]
        records = {number: own_record(output / "trials" / "train" / str(number)) for number in completed}
        winner = json.loads((output / "best" / "info.json").read_text())
        assert len(set(records.values())) >= 2, f"{name}: the values did not reach the script: {records}"
        assert own_record(output / "best") == min(records.values()), (name, records, winner)
        assert winner["trial"] == min(records, key=records.get), (name, records, winner)
        value = winner["objective"]["value"]
        assert math.isclose(value, min(records.values()), abs_tol=1e-4), (name, records, winner)
    return f"{name}: trial {winner['trial']} is the best of {records} ({time.monotonic() - started:.0f} s)"


if __name__ == "__main__":
    program = Path(sys.argv[1]).absolute()
    with ThreadPoolExecutor(2) as pool:
        for line in pool.map(lambda name: verify(program, name), sys.argv[2:] or RECIPES):
            print(line, flush=True)
