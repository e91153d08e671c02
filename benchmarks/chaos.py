"""A shared search under random kills, database restarts and steering, which must lose and double nothing.

    python -m benchmarks.chaos [--database postgresql|mariadb|sqlite] [--trial function|command] [--seed 0]

Run it from the repository's root. It starts its own database. Each worker is what `hpsearch worker` runs,
with a trial that only does arithmetic, so that the faults land on the bookkeeping. The seed fixes which
faults come after how many results. SQLite has no server, and is locked instead. Meanwhile a user
stops, discards and adds trials. At some point, the user stops the whole search, and starts it again.
"""

import argparse
import math
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import optuna
import psutil

import hpsearch
from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import UNSPENT
from hpsearch.config.loading import load_settings
from hpsearch.config.settings import Settings
from hpsearch.job.steps import run_search
from hpsearch.storage.reading import read_study
from hpsearch.storage.steering import stop_trials
from hpsearch.storage.view import StudyView
from tests.study.searching import Crew, outcomes, trials_of, wait_until
from tests.study.servers import SERVERS

MARK = "CHAOS_WORKER"
"""A variable that every process started for a worker inherits."""
ORDERS = ("stop", "discard", "again", "add", "end")
_TRIES_TO_STOP = 10
# It leaves a child in the background, as a data loader would.
SCRIPT = """
sleep 600 &
for step in 1 2 3 4 5; do sleep 0.05; awk "BEGIN {print \\"loss=\\" $1 + 1 / $step}"; done
"""


def objective(trial: optuna.Trial) -> float:
    for step in range(1, 6):
        time.sleep(0.05)
        trial.report(loss := trial.suggest_float("x", 0, 1) + 1 / step, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


def work(settings: Settings, mark: str) -> None:
    os.environ[MARK] = mark
    run_search(settings, [], export=True)


def left_behind(mark: str) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == mark]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=SERVERS, default="postgresql")
    parser.add_argument("--trial", choices=("function", "command"), default="function")
    counts = {"seed": 0, "trials": 500, "workers": 8, "kills": 30, "child-kills": 10, "restarts": 3}
    counts |= {"stops": 15, "discards": 15, "agains": 10, "adds": 15, "ends": 1}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--outage", type=float, default=3, help="seconds that each restart takes")
    return parser.parse_args()


def plan_faults(options: argparse.Namespace) -> list[tuple[int, str, int]]:
    """After how many results, what to strike, and in which worker."""
    chance = random.Random(options.seed)
    targets = ["worker"] * options.kills + ["child"] * options.child_kills + ["database"] * options.restarts
    targets += [order for order in ORDERS for _ in range(getattr(options, f"{order}s"))]
    last = int(options.trials * 0.9)
    return sorted(
        (chance.randrange(1, last), target, chance.randrange(options.workers)) for target in targets
    )


@dataclass
class User:
    """Steers the search, and remembers what must come of it."""

    study: hpsearch.Result
    chance: random.Random
    stopped: set[int] = field(default_factory=set)
    discarded: set[int] = field(default_factory=set)
    queued: dict[int, float | None] = field(default_factory=dict)
    """By number, the x that it must run with. A trial may be discarded before it has drawn one."""

    def order(self, order: str, observer: StudyView) -> None:
        if order == "add":
            x = self.chance.random()
            self.queued[self.study.add(x=x)] = x
        elif order == "stop":
            for _ in range(_TRIES_TO_STOP):  # Through the open study, since a trial is over in an instant.
                if stopped := stop_trials(observer, sorted(observer.workers())[-1:]):
                    self.stopped.update(stopped)
                    return
        else:  # Half of them among the latest, which may be running, or lost and about to be retried.
            kept = [trial for trial in observer.trials() if trial.outcome != "discarded"]
            trial = self.chance.choice(kept[-5:] if self.chance.random() < 0.5 else kept)
            self.discarded.add(trial.number)
            for number in self.study.discard(trial.number, again=order == "again"):
                self.queued[number] = trial.params.get("x")

    def problems_with(self, trials: list[TrialRecord]) -> list[str]:
        known, retried = {t.number: t for t in trials}, {t.retry_of: t.number for t in trials}

        def last_attempt(number: int) -> TrialRecord:
            return last_attempt(retried[number]) if number in retried else known[number]

        checks = {
            "a stopped trial went on": any(
                number in retried or known[number].outcome not in ("stopped", "discarded")
                for number in self.stopped
            ),
            "a discarded trial counts": any(last_attempt(n).outcome != "discarded" for n in self.discarded),
            "a queued trial never ran, or with another value": any(
                number not in known or (x is not None and known[number].params.get("x", x) != x)
                for number, x in self.queued.items()
            ),
        }
        return [problem for problem, found in checks.items() if found]


def problems_with(trials: list[TrialRecord], budget: int) -> list[str]:
    results = [trial for trial in trials if trial.outcome not in (None, *UNSPENT)]
    drawn = [frozenset(trial.params.items()) for trial in results if trial.params]
    retries = Counter(trial.retry_of for trial in trials if trial.retry_of is not None)
    first = {}
    for trial in trials:
        first[trial.number] = first.get(trial.retry_of, trial.number)
    attempts = Counter(first.values())
    forgotten = [
        t for t in trials if t.outcome == "lost" and not retries[t.number] and attempts[first[t.number]] < 3
    ]
    wrong = [
        t
        for t in results
        if t.outcome == "completed" and not math.isclose(t.value, t.params["x"] + 1 / 5, abs_tol=1e-5)
    ]
    checks = {
        f"{len(results)} results, not {budget}": len(results) != budget,
        "trials are still running": any(trial.outcome is None for trial in trials),
        "trial numbers have gaps or repeats": [trial.number for trial in trials] != [*range(len(trials))],
        "a configuration has two results": len(set(drawn)) != len(drawn),
        "a trial was retried twice over": max(retries.values(), default=0) > 1 or max(attempts.values()) > 3,
        "a trial failed, and not by being killed": any(
            trial.outcome == "failed" and "SIGKILL" not in trial.reason for trial in trials
        ),
        "a lost trial was never retried": bool(forgotten),
        "a value does not belong to its parameters": bool(wrong),
    }
    return [problem for problem, found in checks.items() if found]


def main() -> None:
    options, started, struck, ended_at = parse_options(), time.monotonic(), Counter(), []
    with SERVERS[options.database]() as server, tempfile.TemporaryDirectory() as scratch, Crew() as crew:
        (script := Path(scratch, "trial.sh")).write_text(SCRIPT)
        trial = {
            "function": {"function": f"{__file__}:objective"},
            "command": {"command": f"sh {script} {{x}}", "space": {"x": {"min": 0.0, "max": 1.0}}},
        }[options.trial]
        study = {"name": "chaos", "storage": server.new_url(), "trials": options.trials, "seed": options.seed}
        study |= {"workers": 1, "sampler": "random", "pruner": "median"}

        def space_on(machine: int) -> dict:
            loss, output = {"name": "loss", "direction": "minimize"}, f"{scratch}/machine-{machine}"
            return trial | {"objective": loss, "study": study, "output": output}

        def settings_on(machine: int) -> Settings:
            return load_settings([space_on(machine)])[0]

        workers = [crew.start(work, settings_on(index), scratch) for index in range(options.workers)]
        wait_until(lambda: any(each.params for each in trials_of(settings_on(0))), seconds=600)
        user = User(hpsearch.open_study(space_on(0)), random.Random(options.seed))
        with read_study(settings_on(0)) as observer:
            for results, target, index in plan_faults(options):
                wait_until(lambda results=results: observer.done() >= results, seconds=600)
                if target == "database":
                    with server.outage():
                        time.sleep(options.outage)
                    struck[target] += 1
                elif target in ORDERS and observer.done() > options.trials * 0.95:
                    struck["late"] += 1  # The workers may be gone before they could act on it.
                elif target == "end":
                    # A worker that is still starting joins after the order, and needs another.
                    while any(worker.is_alive() for worker in workers):
                        user.study.stop()
                        time.sleep(2)
                    ended_at.append(observer.done())
                    workers = [crew.start(work, settings_on(each), scratch) for each in range(len(workers))]
                elif target in ORDERS:
                    user.order(target, observer)
                elif target == "child":
                    with suppress(psutil.NoSuchProcess):
                        for child in psutil.Process(workers[index].pid).children():
                            child.kill()
                            struck[target] += 1
                elif workers[index].is_alive():
                    workers[index].kill()
                    workers[index] = crew.start(work, settings_on(index), scratch)
                    struck[target] += 1
            exit_codes = Counter(crew.exit_codes())
            trials = observer.trials()
        _, strays = psutil.wait_procs(left_behind(scratch), timeout=5)

    print(f"{options.trial} on {options.database}, seed {options.seed}, {time.monotonic() - started:.0f} s")
    print(f"killed {struck['worker']} workers and {struck['child']} children; {struck['database']} outages")
    steered = (
        f"stopped {len(user.stopped)} trials, discarded {len(user.discarded)}, queued {len(user.queued)}"
    )
    print(f"{steered}; ended the search after {ended_at} results; {struck['late']} orders came too late")
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes(trials).most_common()))
    problems = problems_with(trials, options.trials) + user.problems_with(trials)
    if exit_codes.keys() - {0, -9}:
        problems.append(f"workers ended with {dict(exit_codes)}")
    if strays:
        problems.append(f"processes are left: {strays}")
    print("\n".join(problems) or f"exactly {options.trials} results, none lost or doubled; no process left")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
