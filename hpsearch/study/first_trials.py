"""The configurations that a study tries before it samples: `start_with` and `warm_start_from`."""

from collections.abc import Mapping
from typing import Any

from hpsearch.errors import SettingError, did_you_mean
from hpsearch.spec.dimensions import Dimension, Range
from hpsearch.spec.hidden_units import HiddenUnits
from hpsearch.spec.rules import inside
from hpsearch.spec.space import Space
from hpsearch.spec.study import StudySettings
from hpsearch.study import points
from hpsearch.trial import Params, Scalar


def start_with(study: StudySettings, space: Space) -> list[Params]:
    """The entries as parameters of `space`. One that it cannot hold is refused."""
    entries = []
    for index, written in enumerate(study.start_with):
        with inside("study"), inside("start_with"), inside(index):
            entries.append(_as_params(written, space))
    return entries


def _as_params(written: Mapping[str, Any], space: Space) -> Params:
    dimensions, given = space.dimensions(), dict(written)
    if isinstance(given.get("hidden_units"), list | tuple):
        with inside("hidden_units"):
            network = HiddenUnits().parse(given["hidden_units"]).pick(None)
        given |= points.spell_out_network(network)
    params = {}
    for name in dimensions.keys() & given.keys():
        if (value := points.member(dimensions[name], given[name])) is None:
            problem = f"{given[name]!r} is outside the space, which has {dimensions[name].as_written()}."
            raise SettingError((name,), problem)
        params[name] = value
    # A nested setting asks for the choice that it belongs to, and a width for its layer.
    for name in [name for name in params if "." in name]:
        parent, choice, _ = name.split(".", 2)
        if parent in dimensions:
            params.setdefault(parent, choice)
    depth = 1 + max((int(name[6:]) for name in params if name.startswith("units_")), default=-1)
    if depth and "layers" in dimensions and "layers" not in params:
        depths = [
            points.nth(dimensions["layers"], at) for at in range(points.size_of(dimensions["layers"]) or 0)
        ]
        params["layers"] = min(int(each) for each in depths if int(each) >= depth)
    deepest = space.sample(lambda name, dimension: params.get(name, points.at_quantile(dimension, 0.999)))
    reached = points.spell_out(space.configure(deepest))
    for name in written:
        if name not in reached and name in dimensions:
            raise SettingError((name,), "it does not apply beside the other values of this entry.")
        if name not in reached:
            raise SettingError((name,), f"the space has no such parameter. {did_you_mean(name, dimensions)}")
        if name not in params and not points.is_same(reached[name], given[name]):
            raise SettingError(
                (name,), f"{written[name]!r} is outside the space, which gives {reached[name]}."
            )
    return params


def nearest_params(values: Mapping[str, Scalar], space: Space) -> Params:
    """Another study's configuration, with numbers moved into range and unknown choices left open."""

    def fit(dimension: Dimension, value: Scalar) -> Scalar | None:
        if isinstance(dimension, Range) and not isinstance(value, str):
            return points.nearest(dimension, value)
        return points.member(dimension, value)

    fitted = {name: fit(each, values[name]) for name, each in space.dimensions().items() if name in values}
    return {name: value for name, value in fitted.items() if value is not None}
