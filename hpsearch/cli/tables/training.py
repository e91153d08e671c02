"""The command that trains one configuration."""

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
    settings_from,
)
from hpsearch.cli.searching import perform


def train(
    spaces: SpaceFiles,
    params: Annotated[Path, typer.Option(metavar="FILE", help="The configuration, as JSON or YAML.")],
    sets: Set = None,
    timeout: Timeout = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Train and export one fixed configuration, with no search."""
    from hpsearch.config.loading import keys_given
    from hpsearch.models.settings.fixed_params import read_fixed_params, read_model_params
    from hpsearch.models.train import train_fixed

    named = keys_given(spaces, sets or ())
    if named & {"function", "command"}:
        raise InputError("`train` is for Keras models. Fix the space, and use `run --trials 1`.")
    has_model = "model" in named
    layer, given = read_model_params(params) if has_model else (read_fixed_params(params), {})
    loaded = settings_from([*spaces, layer], sets, timeout=timeout, workers="1", output=output)
    perform(loaded, lambda _, listeners: train_fixed(loaded[0], listeners, given), as_json)
