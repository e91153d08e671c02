"""The Python interface: `hpsearch.run`, `hpsearch.open_study` and `hpsearch.refit`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import optuna

from hpsearch.base.errors import InputError
from hpsearch.base.listener import Listener, TrialRecord
from hpsearch.config.documents import Document
from hpsearch.config.kinds import require_packages
from hpsearch.config.loading import load_settings, override
from hpsearch.config.origins import Origins
from hpsearch.config.settings import Settings
from hpsearch.job.steering import Steering
from hpsearch.job.steps import export_study, run_search
from hpsearch.models.export.loading import load
from hpsearch.reporting.listing import trial_columns
from hpsearch.reporting.report.gain import Gain, current_gain
from hpsearch.reporting.report.plots import plots
from hpsearch.reporting.terminal import Display
from hpsearch.search.optuna_objects import Callback, OptunaObjects
from hpsearch.storage.export_folder import export_of
from hpsearch.storage.reading import read_study, study_in

if TYPE_CHECKING:
    import polars as pl

    from hpsearch.models.export.model import Model

SpaceLike = str | os.PathLike[str] | Mapping[str, Any]
_Loader = Callable[[], tuple[Settings, Origins]]


@dataclass(frozen=True)
class Result(Steering):
    output: Path
    best: TrialRecord | None
    """The best trial: its `number`, `params`, `value`, `best_epoch` and `metrics`."""
    _records: Sequence[TrialRecord] = field(repr=False)
    study: optuna.Study = field(repr=False)
    model: "Model | None" = field(repr=False)
    """None when no Keras model was exported to `output`."""
    _settings: Settings = field(repr=False)
    _load_to_train: _Loader = field(repr=False)
    ended_by: str | None = None
    """What ended `run`: trials, timeout, patience, stop, or space if every configuration was tried."""
    gain: Gain | None = None
    """What the winner gains over the space's `default` values. Printed, it says so in words."""

    @cached_property
    def trials(self) -> "pl.DataFrame":
        """A row for each trial, with the columns of `hpsearch trials --csv`."""
        if find_spec("polars") is None:
            raise InputError("Result.trials needs Polars: pip install polars. Result.study.trials does not.")
        import polars as pl

        return pl.DataFrame(trial_columns(self._records), strict=False)

    def plots(self) -> dict[str, Any]:
        """The report's charts as Plotly figures: `history`, `curves`, and `params.<name>` for each."""
        with read_study(self._settings) as study:
            return plots(study)

    def export(
        self, trial: int, to: str | os.PathLike[str] | None = None, *, verbose: bool = True
    ) -> "Model | None":
        """Retrain that trial and export it, by default to `<output>/trial-<number>`. `best/` stays."""
        settings, origins = self._load_to_train()
        with origins.locating(), _display(settings, verbose) as display:
            done = export_study(settings, [display], trial, Path(to or self.output / f"trial-{trial}"))
        return load(done.folder) if done.folder and done.info and done.info["formats"] else None


def run(
    space: SpaceLike,
    *layers: SpaceLike,
    trials: int | None = None,
    timeout: float | str | None = None,
    workers: int | Literal["auto"] | None = None,
    storage: str | None = None,
    output: str | os.PathLike[str] | None = None,
    export: bool = True,
    keep_results: bool = False,
    slurm: bool = False,
    verbose: bool = True,
    sampler: optuna.samplers.BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
    callbacks: Sequence[Callback] | None = None,
) -> Result:
    """Search or resume, then retrain and export, as `hpsearch run` does.

    `space` is a space file, or a mapping with the same keys; `layers` override it in order. In a mapping,
    `data.train`, `data.validation` and `data.test` may be pandas or Polars frames, or Ray Datasets,
    and `function` and `model` may be the object itself. With `verbose=False` nothing is printed.
    `keep_results` says that the latest edit of the code changed no result. `slurm` is as `--slurm`.
    `sampler`, `pruner` and `callbacks` are Optuna's, as `create_study` and `optimize` take them.

    Raises `InputError` when a setting or the data is wrong, and `RunError` when the run fails.
    """
    options = {
        "study.trials": trials,
        "study.timeout": timeout,
        "study.workers": workers,
        "study.storage": storage,
        "output": None if output is None else Path(output),
        "slurm.enabled": slurm or None,
    }
    settings, origins = _load((space, *layers), options, "hpsearch.run")
    (objects := OptunaObjects(sampler, pruner, callbacks or ())).check(settings)
    with origins.locating(), _display(settings, verbose) as display:
        finished = run_search(settings, [display], export=export, keep_results=keep_results, objects=objects)
    model = load(settings.output / "best") if finished.info and finished.info["formats"] else None
    return replace(_result(finished.settings, model, lambda: (settings, origins)), ended_by=finished.ended_by)


def open_study(
    space: SpaceLike,
    *layers: SpaceLike,
    storage: str | None = None,
    output: str | os.PathLike[str] | None = None,
) -> Result:
    """Open a study as it stands. Nothing is trained, no data is read, and the study is not changed.

    `space` is what `run` was given, or else the study's output folder.
    """
    options = {"study.storage": storage, "output": None if output is None else Path(output).resolve()}
    if isinstance(space, Mapping) or not Path(space).is_dir():
        loaded = settings, _ = _load((space, *layers), options, "hpsearch.open_study")
        return _result(settings, _model_of(settings), lambda: loaded)

    place = {"study": study_in(folder := Path(space).resolve()), "output": folder}

    def load_over(first: Mapping[str, Any]) -> tuple[Settings, Origins]:
        return _load((first, place, *layers), options, "hpsearch.open_study")

    settings, _ = _load((place, *layers), options, "hpsearch.open_study", needs_kind=False)
    with read_study(settings) as study:
        stored = study.stored_settings
    # Nothing is sent to a server that only the folder names.
    stored = {key: value for key, value in stored.items() if key not in ("tracking", "ray", "slurm")}
    return _result(settings, _model_of(settings), partial(load_over, stored))


def refit(
    model_dir: "Model | str | os.PathLike[str]",
    data: Any,
    *layers: SpaceLike,
    to: str | os.PathLike[str],
    timeout: float | str | None = None,
    workers: int | Literal["auto"] | None = None,
    verbose: bool = True,
) -> "Model":
    """Train an exported model again on `data`, with no search, and write it to the folder `to`.

    `data` is anything that `data.train` takes. `layers` override the settings that the model records.
    """
    require_packages("data")
    from hpsearch.models.refit import Refit

    job = Refit.of(
        Path(model_dir) if isinstance(model_dir, str | os.PathLike) else model_dir.path, data, Path(to)
    )
    options = {"study.timeout": timeout, "study.workers": workers}
    settings, origins = _load((*job.layers, *layers), options, "hpsearch.refit")
    with origins.locating(), _display(settings, verbose) as display:
        return load(job.run(settings, [display]).settings.output)


def _load(
    layers: Sequence[SpaceLike | Document],
    options: Mapping[str, Any],
    caller: str,
    *,
    needs_kind: bool = True,
) -> tuple[Settings, Origins]:
    return load_settings(
        [layer if isinstance(layer, Mapping | Document) else Path(layer) for layer in layers],
        [override(key, value, caller) for key, value in options.items() if value is not None],
        needs_kind=needs_kind,
    )


def _display(settings: Settings, verbose: bool) -> AbstractContextManager[Listener]:
    return Display(settings.study.timeout) if verbose else nullcontext(Listener())


def _model_of(settings: Settings) -> "Model | None":
    with suppress(InputError):
        return (
            load(settings.output / "best")
            if export_of(settings.study.name, settings.output).get("formats")
            else None
        )
    return None


def _result(settings: Settings, model: "Model | None", load_to_train: _Loader) -> Result:
    with read_study(settings) as study:
        trials = study.listed_trials()
        gain = current_gain(study, settings.space.defaults(), export_of(study.name, settings.output))
        found = Result(settings.output, study.best(), trials, study.optuna, model, settings, load_to_train)
        return replace(found, gain=gain)
