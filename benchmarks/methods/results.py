"""The replays' tables and plot."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.methods.problems import is_recorded
from hpsearch.config.study import DEFAULT_TRIALS

OURS, OPTUNA = "auto, auto", "Optuna's defaults"
PAIRS = {"gp": "Optuna GP", "cmaes": "Optuna CMA-ES"}
WORKERS = (1, 8)
KINDS = {"curves": True, "functions": False}
SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Search:
    budget: int
    history: list[tuple[int, float]]
    """As `replay` gives it."""
    seconds: float

    def regrets(self) -> np.ndarray:
        """At each of `SHARES` of the budget."""
        epochs, regrets = zip((0, 1.0), *self.history, strict=True)
        return np.array(regrets)[np.searchsorted(epochs, SHARES * self.budget + 1e-9) - 1]


Results = dict[tuple[str, int], dict[str, list[Search]]]
"""By method and workers, and then by problem."""


def mean_regrets(searches: Iterable[Search]) -> np.ndarray:
    return np.mean([each.regrets() for each in searches], axis=0)


def share_to_reach(ours: list[Search], theirs: list[Search]) -> float:
    """Of the budget, until our mean regret is down to their final one."""
    return min(SHARES[mean_regrets(ours) <= mean_regrets(theirs)[-1]], default=math.inf)


def difference(ours: list[Search], theirs: list[Search]) -> str:
    """In final regret, with two standard errors. Searches are paired by seed."""
    gaps = [one.regrets()[-1] - other.regrets()[-1] for one, other in zip(ours, theirs, strict=True)]
    return f"{np.mean(gaps):+.2g} ± {2 * np.std(gaps, ddof=1) / math.sqrt(len(gaps)):.1g}"


def tables(results: Results) -> str:
    found = [_table(_all_methods(results)), _table(_same_trials(results))]
    if {(OURS, 1), (OPTUNA, 1)} <= results.keys():
        found += [_table(_against(results, OURS, OPTUNA, workers)) for workers in WORKERS]
    for ours, theirs in PAIRS.items():
        if {(ours, 1), (theirs, 1)} <= results.keys():
            found.append(_table(_against(results, ours, theirs, 1)))
    return "\n\n".join(found)


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, PercentFormatter

    shown = [name for name, workers in results if workers == 1 and name in (OURS, OPTUNA, "Random search")]
    shown += [name for name, workers in results if workers == 1 and name.startswith("KerasTuner")]
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    panels = figure.subplots(len(KINDS), len(WORKERS), sharex=True, sharey="row")
    for row, kind in zip(panels, KINDS, strict=True):
        for axes, workers in zip(row, WORKERS, strict=True):
            for index, name in enumerate(shown):
                if searches := _of_kind(results.get((name, workers), {}), kind):
                    label = "hpsearch: auto" if name == OURS else name
                    axes.plot(SHARES, mean_regrets(searches), f"C{index}", label=label)
                    if name == OPTUNA:
                        axes.axhline(mean_regrets(searches)[-1], color=f"C{index}", linestyle=":")
            axes.set(title=f"{kind.capitalize()}, {workers} worker{'s' * (workers > 1)}", yscale="log")
            axes.set_yticks([tick for tick in (0.05, 0.1, 0.2, 0.5, 1) if tick > axes.get_ylim()[0]])
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.3)
        row[0].set_ylabel("mean regret")
    for axes in panels[-1]:
        axes.set_xlabel("share of the budget of epochs or evaluations")
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=100)


def _of_kind(by_problem: dict[str, list[Search]], kind: str) -> list[Search]:
    return [each for name, own in by_problem.items() if is_recorded(name) == KINDS[kind] for each in own]


def _all_methods(results: Results) -> Iterator[list]:
    yield ["method", "problems", "workers", "searches", "regret at half", "final regret", "CPU seconds"]
    for kind in KINDS:
        for (name, workers), by_problem in results.items():
            if searches := _of_kind(by_problem, kind):
                half, final = (f"{each:.3f}" for each in mean_regrets(searches)[[50, 100]])
                yield [
                    name,
                    kind,
                    workers,
                    len(searches),
                    half,
                    final,
                    round(sum(s.seconds for s in searches)),
                ]


def _same_trials(results: Results) -> Iterator[list]:
    yield [f"after {DEFAULT_TRIALS} trials", "epochs", "regret", "two standard errors"]
    for (name, workers), by_problem in results.items():
        searches = _of_kind(by_problem, "curves")
        if workers == 1 and searches and all(len(each.history) >= DEFAULT_TRIALS for each in searches):
            epochs, regrets = np.transpose([each.history[DEFAULT_TRIALS - 1] for each in searches])
            error = 2 * regrets.std() / math.sqrt(len(regrets))
            yield [name, round(epochs.mean()), f"{regrets.mean():.3f}", f"{error:.3f}"]


def _against(results: Results, ours: str, theirs: str, workers: int) -> Iterator[list]:
    yield [f"workers: {workers}", theirs, ours, "difference", "share of the budget to reach it"]
    shares = []
    for problem, own in results[ours, workers].items():
        other = results[theirs, workers][problem]
        shares.append(share_to_reach(own, other))
        finals = (f"{mean_regrets(each)[-1]:.2g}" for each in (other, own))
        yield [problem, *finals, difference(own, other), f"{shares[-1]:.0%}"]
    yield ["median", "", "", "", f"{np.median(shares):.0%}"]


def _table(rows: Iterator[list]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *body))
