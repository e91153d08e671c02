"""The Python interface: `hpsearch.run` and `hpsearch.load`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import optuna
import polars as pl

from hpsearch.export.model import Model
from hpsearch.listener import TrialRecord
from hpsearch.reporting.columns import trial_columns
from hpsearch.reporting.terminal import Display
from hpsearch.run import run_search
from hpsearch.spec.loading import load_settings, override
from hpsearch.study import read_study

__all__ = ["Model", "Result", "load", "run"]

SpaceLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Result:
    output: Path
    best: TrialRecord | None
    """The best trial: its `number`, `params`, `value`, `best_epoch` and `metrics`."""
    trials: pl.DataFrame = field(repr=False)
    """A row for each trial, with the columns of `hpsearch trials --csv`."""
    study: optuna.Study = field(repr=False)
    model: Model | None = field(repr=False)
    """None when no Keras model was exported to `output`."""


def run(
    space: SpaceLike,
    *layers: SpaceLike,
    trials: int | None = None,
    timeout: float | str | None = None,
    workers: int | Literal["auto"] | None = None,
    storage: str | None = None,
    output: str | os.PathLike[str] | None = None,
    export: bool = True,
) -> Result:
    """Search or resume, then retrain and export, as `hpsearch run` does.

    `space` is a space file, or a mapping with the same keys; `layers` override it in order. In a mapping,
    `data.train`, `data.validation` and `data.test` may be pandas or Polars frames, or Ray Datasets,
    and `function` and `model` may be the object itself.

    Raises `InputError` when a setting or the data is wrong, and `RunError` when the run fails.
    """
    options = {
        "study.trials": trials,
        "study.timeout": timeout,
        "study.workers": workers,
        "study.storage": storage,
        "output": None if output is None else Path(output),
    }
    settings, origins = load_settings(
        [source if isinstance(source, Mapping) else Path(source) for source in (space, *layers)],
        [override(key, value, "hpsearch.run") for key, value in options.items() if value is not None],
    )
    with origins.locating(), Display(settings.study.timeout) as display:
        finished = run_search(settings, [display], export=export)
    with read_study(finished.settings) as study:
        return Result(
            output=settings.output,
            best=finished.best,
            trials=pl.DataFrame(trial_columns(study.listed_trials()), strict=False),
            study=study.optuna,
            model=load(settings.output / "best") if finished.info and finished.info["formats"] else None,
        )


def load(model_dir: str | os.PathLike[str]) -> Model:
    """Open an exported model: a `best/` folder, or the output folder that holds it."""
    return Model(model_dir)
