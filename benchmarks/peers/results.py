"""Prints and plots the results of `python -m benchmarks.peers`, finished or not.

python -m benchmarks.peers.results FILE.json [--plot FILE.png]
"""

import argparse
import json
import math
import statistics
from pathlib import Path
from typing import Any

OURS, OURS_LONGER = "hpsearch", "hpsearch, no trial limit"

Runs = dict[str, dict[str, dict[str, Any]]]
"""By contestant, then by seed."""


def share_to_reach(ours: dict[str, Any], peer: dict[str, Any]) -> float:
    """When our best by validation first tests as well as the peer's last, as a share of the peer's time."""
    target = peer["curve"][-1]["test"]
    times = (point["seconds"] for point in ours["curve"] if point["test"] <= target)
    return next(times, math.inf) / peer["seconds"]


def _spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}}-{max(values):{form}})"


def _shares(shares: list[float]) -> str:
    median, *each = (
        f"{share:.0%}" if share < math.inf else "not reached"
        for share in (statistics.median(shares), *shares)
    )
    return f"{median} ({', '.join(each)})"


def table(runs: Runs) -> str:
    longer = runs.get(OURS_LONGER, {})
    rows = [["contestant", "seconds", "trials", "epochs", "peak MB", "test RMSE", "hpsearch gets there in"]]
    rows.append(["---"] * len(rows[0]))
    for name, by_seed in runs.items():
        forms = {"seconds": ".1f", "trials": ".0f", "epochs": ".0f", "megabytes": ".0f"}
        cells = [_spread([run[key] for run in by_seed.values()], form) for key, form in forms.items()]
        cells.append(_spread([run["curve"][-1]["test"] for run in by_seed.values()], ".4f"))
        is_peer = longer and name not in (OURS, OURS_LONGER)
        cells.append(_shares([share_to_reach(longer[s], by_seed[s]) for s in longer]) if is_peer else "")
        rows.append([name, *cells])
    legend = (
        "Median (range) over the seeds. The last column is the share of that peer's time in which hpsearch,\n"
        "with no trial limit, first reaches the peer's test RMSE: median (each seed)."
    )
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", legend])


def plot(runs: Runs, title: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for index, (name, by_seed) in enumerate(runs.items()):
        style = "C0o:" if name == OURS_LONGER else f"C{index}o-"
        for at, run in enumerate(by_seed.values()):
            seconds, errors = ([point[key] for point in run["curve"]] for key in ("seconds", "test"))
            line = [*seconds, run["seconds"]], [*errors, errors[-1]]
            axes.step(*line, style, where="post", markevery=[-1], alpha=0.8, label=None if at else name)
    # A poor first trial would flatten everything else.
    finals = [run["curve"][-1]["test"] for by_seed in runs.values() for run in by_seed.values()]
    axes.set_ylim(0.98 * min(finals), min(axes.get_ylim()[1], 1.2 * max(finals)))
    axes.set(xscale="log", xlabel="seconds since the process started; a dot is its exit", title=title)
    axes.set_ylabel("test RMSE of the best model by validation")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def show(results: Path, picture: Path | None) -> None:
    saved = json.loads(results.read_text())
    title = f"{saved['space']}, cores: {saved['cores']}, seeds: {len(saved['runs'][OURS])}"
    print(f"{title}\n\n{table(saved['runs'])}")
    if picture:
        plot(saved["runs"], title, picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    show(options.results, options.plot)
