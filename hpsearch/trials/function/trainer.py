"""Calls the user's function in a worker, and turns what it returns or raises into a result."""

import inspect
import math
import multiprocessing
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from hpsearch.base.errors import HpsearchError, RunError, SettingError
from hpsearch.base.trial import LOG_FILE, Decision, Outcome, TrialResult
from hpsearch.base.trial_folder import holding
from hpsearch.config.code import Code
from hpsearch.trials.context import TrialContext
from hpsearch.trials.function.trial import FunctionTrial
from hpsearch.trials.own_code.importing import describe, look_up, with_variables
from hpsearch.trials.own_code.trainable import files_left, trial_variables

_KEY = ("function",)


class FunctionTrainer:
    def __init__(self, code: Code, objectives: Sequence[str], variables: Mapping[str, str | None]) -> None:
        with_variables(os.environ, variables)
        self._code, self._objectives = code, objectives
        with _refusing_a_search_of_its_own(code):
            self._function = look_up(code, _KEY)
        texts = [code.pickled] if code.pickled else _sources_in(code.file.parent)
        self._reads_variables = any(b"HPSEARCH_" in text for text in texts)
        try:
            inspect.signature(self._function).bind(None)
        except TypeError as error:
            raise SettingError(
                _KEY, f"{code} must be a function of one argument, the trial: {error}."
            ) from None

    def __call__(self, context: TrialContext) -> TrialResult:
        trial = FunctionTrial(context, self._objectives)
        with holding(context.folder) as (folder, _):
            os.environ.update(trial_variables(context, folder))
            with _printing_to(folder / LOG_FILE):
                result = self._run(trial)
                if self._reads_variables:
                    _end_lasting_pools()
            return replace(result, attributes=trial.user_attrs | files_left(folder))

    def _run(self, trial: FunctionTrial) -> TrialResult:
        try:
            try:
                returned = self._function(trial)
            finally:
                facts = trial.end()
            metrics = self._as_metrics(returned)
        except optuna.TrialPruned as pruned:
            outcome = Outcome.PAUSED if facts.decision == Decision.PAUSE else Outcome.PRUNED
            return TrialResult(outcome, reason=str(pruned) or "It raised TrialPruned.")
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            reason = str(error) if isinstance(error, HpsearchError) else describe(error, self._code)
            return TrialResult(Outcome.FAILED, reason=reason)
        metrics |= {f"constraint:{name}": value for name, value in trial.constraints.items()}
        if broken := [f"{name} is {value:g}" for name, value in trial.constraints.items() if value > 0]:
            reason = f"It broke its constraints, which must be at most 0: {', '.join(broken)}."
            return TrialResult(Outcome.RULED_OUT, metrics=metrics, reason=reason)
        if endless := [name for name in self._objectives if not math.isfinite(metrics[name])]:
            return TrialResult(Outcome.DIVERGED, reason=f"Its {endless[0]} was {metrics[endless[0]]}.")
        return TrialResult(Outcome.COMPLETED, metrics[self._objectives[0]], facts.last_step, metrics)

    def _as_metrics(self, returned: Any) -> dict[str, float]:
        names = self._objectives
        if isinstance(returned, Mapping):
            given = dict(returned)
        else:
            is_several = isinstance(returned, list | tuple) or len(getattr(returned, "shape", ())) == 1
            values = list(returned) if is_several else [returned]
            if len(values) != len(names):
                raise RunError(
                    f"{self._code} returned {len(values)} values, but `objective` names {len(names)}. "
                    "List a {name, direction} for each."
                )
            given = dict(zip(names, values, strict=True))
        metrics = {
            str(name): number for name, value in given.items() if (number := _number(value)) is not None
        }
        for name in (name for name in names if name not in metrics):
            raise RunError(f"{self._code} returned no number for {name}, but {returned!r:.300}.")
        return metrics


def _sources_in(folder: Path) -> Iterator[bytes]:
    for path in filter(Path.is_file, folder.glob("*.py")):
        with suppress(OSError):
            yield path.read_bytes()


def _end_lasting_pools() -> None:
    """They would give the next trial this one's folder and seed. Starting them again takes a second."""
    if (loky := sys.modules.get("joblib.externals.loky.reusable_executor")) and loky._executor:
        loky._executor.shutdown(kill_workers=True)
    if (server := sys.modules.get("multiprocessing.forkserver")) and not multiprocessing.active_children():
        server._forkserver._stop()


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None


@contextmanager
def _printing_to(path: Path) -> Iterator[None]:
    """Native libraries and child processes too."""
    with ExitStack() as undo, path.open("ab") as log:
        for stream in (sys.__stdout__, sys.__stderr__):
            assert stream is not None
            undo.callback(os.close, before := os.dup(stream.fileno()))
            undo.callback(os.dup2, before, stream.fileno())
            undo.callback(stream.flush)
            stream.flush()
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
            os.dup2(log.fileno(), stream.fileno())
        yield


@contextmanager
def _refusing_a_search_of_its_own(code: Code) -> Iterator[None]:
    """Many files end in a bare `study.optimize`, which every worker would run whole, in silence."""

    def refuse(*_: Any, **__: Any) -> None:
        problem = (
            f'importing {code.file.name} calls study.optimize. Put that under if __name__ == "__main__".'
        )
        raise SettingError(_KEY, problem)

    optimize = optuna.Study.optimize
    optuna.Study.optimize = refuse  # type: ignore[method-assign]
    try:
        yield
    finally:
        optuna.Study.optimize = optimize  # type: ignore[method-assign]
