"""Refuses the `study` settings that do not fit the space. It needs no database, and no Optuna."""

from collections.abc import Mapping
from typing import Any

from hpsearch.errors import SettingError, did_you_mean
from hpsearch.spec.dimensions import Choice, is_same
from hpsearch.spec.rules import inside
from hpsearch.spec.search_space import SearchSpace
from hpsearch.spec.settings import Settings
from hpsearch.study.url import parse_url
from hpsearch.trial import Params


def check_study(settings: Settings) -> None:
    parse_url(settings.storage_url)
    endless = [name for name, each in settings.space.dimensions().items() if each.size is None]
    if settings.study.sampler.name == "grid" and endless:
        problem = f"a grid needs a list of values, or a range with a step, for {', '.join(endless)}."
        raise SettingError(("study", "sampler"), problem)
    start_with(settings)


def start_with(settings: Settings) -> list[Params]:
    """The entries as parameters of the space. One that it cannot hold is refused."""
    entries = []
    for index, written in enumerate(settings.study.start_with):
        with inside("study"), inside("start_with"), inside(index):
            entries.append(_as_params(written, settings.space))
    return entries


def _as_params(written: Mapping[str, Any], space: SearchSpace) -> Params:
    dimensions, given = space.dimensions(), space.with_implied(written)
    params = {}
    for name in dimensions.keys() & given.keys():
        if (value := dimensions[name].member(given[name])) is None:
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
