"""The replays' tables and plot. A method's regret on a task is its mean over the seeds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.methods.contestants import BY_TRIALS, INFORMED, OURS, PEERS, TRAININGS
from benchmarks.methods.problems import TRAININGS as BUDGET

WORKERS = (1, 8)
SHARES = np.linspace(0, 1, 201)


@dataclass(frozen=True)
class Search:
    history: list[tuple[float, float]]
    """As `Replay` has it."""
    spent: float
    seconds: float

    def regrets(self) -> np.ndarray:
        """At each of `SHARES` of the budget."""
        shares, regrets = np.transpose(self.history)
        return regrets[np.searchsorted(shares, SHARES + 1e-9) - 1]


Results = dict[tuple[str, str, int], dict[str, list[Search]]]
"""By method, suite and workers, and then by task."""


def curves(by_task: dict[str, list[Search]]) -> np.ndarray:
    return np.array([np.mean([each.regrets() for each in own], axis=0) for own in by_task.values()])


def shares_to_reach(regrets: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each task. Infinite where the budget is not enough."""
    pairs = zip(regrets, targets, strict=True)
    return np.array([min(SHARES[own <= target + 1e-9], default=math.inf) for own, target in pairs])


def tables(results: Results) -> str:
    return "\n\n".join(_table(rows(results)) for rows in (_against_peers, _informed, _by_trials))


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(11, 6), layout="constrained")
    panels = figure.subplots(len(WORKERS), len(TRAININGS), sharex=True, sharey=True)
    for row, workers in zip(panels, WORKERS, strict=True):
        for axes, suite in zip(row, TRAININGS, strict=True):
            for index, name in enumerate([OURS, *PEERS]):
                if by_task := results.get((name, suite, workers)):
                    width = 2.5 if name == OURS else 1.2
                    axes.plot(SHARES, curves(by_task).mean(axis=0), f"C{index}", label=name, linewidth=width)
            axes.set(title=f"{suite}, {workers} worker{'s' * (workers > 1)}")
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.3)
        row[0].set_ylabel("mean regret")
    for axes in panels[-1]:
        axes.set_xlabel("share of the training time")
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    figure.savefig(path, dpi=90)


def _against_peers(results: Results) -> Iterator[list]:
    """The median final regret, and for a peer the median share of its time in which we reach that."""
    yield ["tasks", "workers", OURS, *PEERS]
    for name, suite, workers in sorted(results, key=lambda key: key[2]):
        if name == OURS:
            ours, cells = curves(results[name, suite, workers]), []
            for peer in PEERS:
                finals = curves(by_task)[:, -1] if (by_task := results.get((peer, suite, workers))) else None
                cells.append(
                    ""
                    if finals is None
                    else f"{np.median(finals):.2f}: {_share(shares_to_reach(ours, finals))}"
                )
            yield [suite, workers, f"{np.median(ours[:, -1]):.2f}", *cells]


def _informed(results: Results) -> Iterator[list]:
    """The time to the regret that the plain search has at half its budget, against that search's time."""
    yield ["time to the same regret, with", *TRAININGS]
    for name in INFORMED:
        cells = []
        for suite in TRAININGS:
            if (name, suite, 1) in results and (OURS, suite, 1) in results:
                plain = curves(results[OURS, suite, 1])
                targets = plain[:, len(SHARES) // 2]
                ratios = shares_to_reach(curves(results[name, suite, 1]), targets) / shares_to_reach(
                    plain, targets
                )
                cells.append(_share(ratios))
        yield [name, *cells]


def _by_trials(results: Results) -> Iterator[list]:
    yield ["regret, and whole trainings' time, with", *TRAININGS]
    for name in BY_TRIALS:
        cells = []
        for suite in TRAININGS:
            if by_task := results.get((name, suite, 1)):
                means = [
                    np.mean([(each.history[-1][1], each.spent) for each in own], axis=0)
                    for own in by_task.values()
                ]
                regret, spent = np.median(means, axis=0)
                cells.append(f"{regret:.2f} in {spent * BUDGET:.0f}")
        yield [name, *cells]


def _share(by_task: np.ndarray) -> str:
    return f"{median:.0%}" if math.isfinite(median := np.median(by_task)) else "never"


def _table(rows: Iterator[list]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *body))
