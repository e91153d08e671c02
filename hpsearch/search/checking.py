"""Refuses the `study` settings that do not fit the space. It needs no database, and no Optuna."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import OUTSIDE, Choice, is_same
from hpsearch.config.rules import inside
from hpsearch.config.search_space import SearchSpace
from hpsearch.config.settings import Settings
from hpsearch.config.study import PRUNERS, SAMPLERS
from hpsearch.storage.url import parse_url


def check_study(settings: Settings, defined_by_run: bool = False) -> None:
    parse_url(settings.storage_url)
    SAMPLERS.method(settings.study.sampler.name).check(settings)
    PRUNERS.method(settings.study.pruner.name).check(settings)
    (rules := settings.rules()).check(defined_by_run)
    for index, entry in enumerate(start_with(settings, defined_by_run)):
        if refusal := rules.refusal(entry):
            raise SettingError(("study", "start_with", index), refusal)


def start_with(settings: Settings, defined_by_run: bool) -> list[Params]:
    """The entries as parameters of the space. One that it cannot hold is refused."""
    entries, known = [], settings.space.dimensions()
    for index, entry in enumerate(settings.study.start_with):
        with inside("study"), inside("start_with"), inside(index):
            written = settings.space.ungrouped(entry)
            later = {name: value for name, value in written.items() if defined_by_run and name not in known}
            for name, value in later.items():
                if not isinstance(value, Scalar | list | tuple):
                    raise SettingError((name,), f"expected one value or a list, got {value!r}.")
            now = {name: value for name, value in written.items() if name not in later}
            entries.append(redacted(later) | as_params(now, settings.space))
    return list(entries)


def starts_of(space: SearchSpace) -> list[Params]:
    """Those that it can hold: a study may have kept other ranges than they were written for."""
    starts: list[Params] = []
    for start in space.starts():
        with suppress(SettingError):
            starts.append(as_params(start, space))
    return starts


def as_params(written: Mapping[str, Any], space: SearchSpace) -> dict[str, Scalar]:
    dimensions, given = space.dimensions(), space.with_implied(written)
    params = {}
    for name in dimensions.keys() & given.keys():
        if (value := dimensions[name].member(given[name])) is OUTSIDE:
            problem = f"{given[name]!r} is outside the space, which has {dimensions[name].as_written()}."
            raise SettingError((name,), problem)
        params[name] = value
    # A nested setting asks for the choice that it belongs to.
    for parent, dimension in dimensions.items():
        for choice in dimension.values if isinstance(dimension, Choice) else ():
            if any(name.startswith(f"{parent}.{choice}.") for name in params):
                params.setdefault(parent, choice)
    reached = space.spell_out(space.fill(params, lambda _, dimension: dimension.at_quantile(0.999)))
    for name in written:
        if name not in reached and name in dimensions:
            raise SettingError((name,), "it does not apply beside the other values of this entry.")
        if name not in reached:
            raise SettingError((name,), f"the space has no such parameter. {did_you_mean(name, dimensions)}")
        if name not in params and not is_same(reached[name], given[name]):
            raise SettingError(
                (name,), f"{written[name]!r} is outside the space, which gives {reached[name]}."
            )
    return params
