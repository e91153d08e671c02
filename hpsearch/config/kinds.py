"""The kinds of trial, by the key of the space file that asks for each."""

import pkgutil
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

from hpsearch.base.errors import InputError


class Kind(NamedTuple):
    trainable: str
    """The path of its class, which is loaded only for a space file that asks for it."""
    packages: tuple[str, ...] = ()
    """Those that it needs and `hpsearch-core` lacks."""


_KERAS = ("tensorflow", "polars")
KINDS = {
    "function": Kind("hpsearch.trials.function.trainable:Function"),
    "command": Kind("hpsearch.trials.command.trainable:Command"),
    "model": Kind("hpsearch.models.keras_tuner.trainable:KerasTunerModel", _KERAS),
    "data": Kind("hpsearch.models.built_in.trainable:BuiltIn", _KERAS),
}
"""Of several keys in one file, the first here counts."""


def kind_named_in(written: Mapping[str, Any]) -> Any:
    """The `Trainable` class, or None."""
    if (key := next((key for key in KINDS if written.get(key) is not None), None)) is None:
        return None
    require_packages(key)
    return pkgutil.resolve_name(KINDS[key].trainable)


def require_packages(key: str) -> None:
    if missing := [name for name in KINDS[key].packages if find_spec(name) is None]:
        raise InputError(
            f"Tables and Keras models need {' and '.join(missing)}, which hpsearch-core leaves out. "
            "For the whole of hpsearch, run in your copy: pip uninstall -y hpsearch-core && pip install ."
        )
