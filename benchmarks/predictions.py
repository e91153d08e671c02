"""Whether thresholds, intervals and several labels do on test rows what they promise.

    python benchmarks/predictions.py FOLDER [--only threshold intervals labels] [--seeds 0 1 2]

FOLDER holds online_shoppers, concrete, abalone, protein and energy_efficiency from the UCI Machine Learning
Repository, each as NAME/train.csv.gz and NAME/test.csv.gz.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import hpsearch

SEARCH = {"space": {"preset": "light", "max_teraflops": 0.3}, "study": {"trials": 4, "workers": 1}}
LOADS = ["heating_load", "cooling_load"]


def search(table: Path, seed: int, data: dict[str, Any], **export: Any) -> dict[str, Any]:
    files = {role: str(table / f"{role}.csv.gz") for role in ("train", "test")}
    with tempfile.TemporaryDirectory() as output:
        own = {"data": files | data | {"seed": seed}, "export": export | {"formats": "keras"}}
        model = hpsearch.run(SEARCH, own, {"study": {"seed": seed}, "output": output}).model
        assert model is not None
        return model.info


def threshold(folder: Path, seed: int) -> None:
    info = search(folder / "online_shoppers", seed, {"label": "Revenue"}, threshold={"recall": 0.9})
    print(f"online_shoppers, seed {seed}: {info['test']}", flush=True)


def intervals(folder: Path, seed: int) -> None:
    for name, label in (("concrete", "strength"), ("abalone", "Class_Rings"), ("protein", "RMSD")):
        info = search(folder / name, seed, {"label": label}, intervals=0.9)
        print(f"{name}, seed {seed}: {info['intervals']['test']}, {info['test']}", flush=True)


def labels(folder: Path, seed: int) -> None:
    table = folder / "energy_efficiency"
    together = search(table, seed, {"label": LOADS})["by_label"]
    for label, other in (LOADS, LOADS[::-1]):
        alone = search(table, seed, {"label": label, "drop": other})["test"]["rmse"]
        both = together[label]["test"]["rmse"]
        print(f"{label}, seed {seed}: RMSE {both:.3f} together, {alone:.3f} alone", flush=True)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (threshold, intervals, labels)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for name in arguments.only:
        for seed in arguments.seeds:
            parts[name](arguments.folder, seed)
