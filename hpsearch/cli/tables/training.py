"""The commands that train with no search: train and refit."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hpsearch.base.errors import InputError
from hpsearch.cli.options import (
    Json,
    Output,
    Set,
    SpaceFiles,
    Timeout,
    WorkerCount,
    settings_from,
)
from hpsearch.cli.searching import perform
from hpsearch.cli.tables.predicting import Data, ModelFolder


def train(
    spaces: SpaceFiles,
    params: Annotated[
        Path, typer.Option(metavar="FILE", help="The configuration, as JSON or YAML, or a model's info.json.")
    ],
    sets: Set = None,
    timeout: Timeout = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Train and export one fixed configuration, with no search."""
    from hpsearch.config.loading import keys_given
    from hpsearch.models.settings.fixed_params import read_exported, read_fixed_params, read_model_params
    from hpsearch.models.train import train_fixed, train_members

    named = keys_given(spaces, sets or ())
    if named & {"function", "command"}:
        raise InputError("`train` is for Keras models. Fix the space, and use `run --trials 1`.")
    has_model = "model" in named
    if exported := read_exported(params, has_model=has_model):
        loaded = settings_from([*spaces, exported.layer], sets, timeout=timeout, output=output)
        again = partial(train_members, members=exported.members, may_hold_rows=exported.holds_rows)
        perform(loaded, lambda _, listeners: again(exported.split_alike(loaded[0]), listeners), as_json)
        return
    layer, given = read_model_params(params) if has_model else (read_fixed_params(params), {})
    loaded = settings_from([*spaces, layer], sets, timeout=timeout, workers="1", output=output)
    perform(loaded, lambda _, listeners: train_fixed(loaded[0], listeners, given), as_json)


def refit(
    model_dir: ModelFolder,
    data: Data,
    to: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the new model.")],
    sets: Set = None,
    timeout: Timeout = None,
    workers: WorkerCount = None,
    as_json: Json = False,
) -> None:
    """Train an exported model again on new rows, with no search."""
    from hpsearch.models.refit import Refit

    job = Refit.of(model_dir, data, to)
    loaded = settings_from(job.layers, sets, timeout=timeout, workers=workers)
    perform(loaded, lambda _, listeners: job.run(loaded[0], listeners), as_json)
