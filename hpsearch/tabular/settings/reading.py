"""The reading options alone, for rows that a trained model is given."""

from collections.abc import Mapping, Sequence
from typing import Any

from hpsearch.base.errors import InputError, did_you_mean
from hpsearch.config.loading import load_settings, override
from hpsearch.tabular.settings.data import ReadOptions

_KEYS = [f"data.{name}" for name in ReadOptions.model_fields]


def reading_options(given: Mapping[str, Any] | Sequence[str]) -> ReadOptions:
    """From a mapping of keys under `data`, or from `--set` arguments. Errors read as for a space file."""
    if isinstance(given, Mapping):
        place, keys = "options", [f"data.{key}" for key in given]
        overrides: Sequence[Any] = [override(f"data.{key}", value, place) for key, value in given.items()]
    else:
        place, keys, overrides = "--set", [each.partition("=")[0].strip() for each in given], given
    for key in keys:
        if key not in _KEYS:
            hint = did_you_mean(key, _KEYS, otherwise="Those are")
            raise InputError(f"{place}: {key} is not one of the options for reading a file. {hint}")
    data = load_settings([{"data": {"train": "unused", "label": "unused"}}], overrides)[0].data
    return ReadOptions(**{name: getattr(data, name) for name in ReadOptions.model_fields})
