"""The kinds of trial, by the key of the space file that asks for each."""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from hpsearch.base.distribution import own_name
from hpsearch.base.errors import InputError


class Kind(NamedTuple):
    trainable: str
    """The path of its class, which is loaded only for a space file that asks for it."""
    is_in_core: bool = True
    """Whether `hpsearch-core` installs all that it needs."""


KINDS = {
    "function": Kind("hpsearch.trials.function.trainable:Function"),
    "command": Kind("hpsearch.trials.command.trainable:Command"),
    "model": Kind("hpsearch.models.keras_tuner.trainable:KerasTunerModel", is_in_core=False),
    "data": Kind("hpsearch.models.built_in.trainable:BuiltIn", is_in_core=False),
}
"""Of several keys in one file, the first here counts."""


def kind_named_in(written: Mapping[str, Any]) -> Any:
    """The `Trainable` class, or None."""
    if (key := next((key for key in KINDS if written.get(key) is not None), None)) is None:
        return None
    require_packages(key)
    return pkgutil.resolve_name(KINDS[key].trainable)


def require_packages(key: str) -> None:
    if not KINDS[key].is_in_core and own_name() == "hpsearch-core":
        raise InputError(
            "Tables and Keras models need TensorFlow, Polars and more, which hpsearch-core leaves out. "
            "For the whole of hpsearch, run in a copy of its repository: "
            "pip uninstall -y hpsearch-core && pip install ."
        )
