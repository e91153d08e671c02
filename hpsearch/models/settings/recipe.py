"""What an info.json says of how its model was trained, so that it can be trained again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hpsearch.base.trial import Params
from hpsearch.models.settings.catalog import MLP
from hpsearch.models.settings.config import Config
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.space import SHARED_KEYS, Space

_NOT_FOR_NEW_ROWS = {
    "data": {"train", "label", "task", "features", "drop", "loader"},
    "training": {"metrics", "init_from", "distribute_strategy"},
    "export": {"ensemble"},
}
"""They name files and machines, or the model itself says more exactly what became of them."""


@dataclass(frozen=True)
class Member:
    """One of the trials that an export averages, or its only one."""

    number: int
    share: float
    params: Params
    space: Mapping[str, Any]
    """Its configuration, as a `space` section would fix it."""
    seed: int | None
    """Older folders record none."""
    networks: int
    """Of as many seeds."""
    has_lineage: bool


def recipe_of(settings: ModelSettings) -> dict[str, Any]:
    """For info.json: the settings around the trials. It has no path or URL, since those may hold a login."""
    sources = {"data": {str(key[-1]) for key in settings.data.sources}}
    recipe: dict[str, Any] = {
        name: getattr(settings, name).model_dump(
            mode="json", exclude=left_out | sources.get(name, set()), exclude_none=True
        )
        for name, left_out in _NOT_FOR_NEW_ROWS.items()
    }
    return recipe | {"is_fine_tuned": settings.training.init_from is not None}


def members_of(info: Mapping[str, Any]) -> list[Member]:
    """From the largest share."""
    written = _own_space if "model" in info else _built_in_space
    return [
        Member(
            each["trial"] or 0,
            each.get("share", 1.0),
            each["params"],
            written(each),
            each.get("seed"),
            each.get("seeds", 1),
            "lineage" in each,
        )
        for each in (info["ensemble"]["members"] if "ensemble" in info else [info])
    ]


def configs_of(members: Sequence[Member], space: Space) -> list[Config]:
    """`space` is the first member's, after the user's overrides. Those hold for every member."""
    now, before = map(_written, (space, Space.model_validate(members[0].space)))
    changed = {key: value for key, value in now.items() if value != before.get(key)}
    return [Space.model_validate({**each.space, **changed}).configure({}) for each in members]


def _written(space: Space) -> dict[str, Any]:
    return dict(space.model_dump(mode="json", exclude_unset=True, exclude={"preset"}))


def _built_in_space(trial: Mapping[str, Any]) -> dict[str, Any]:
    config = {"family": {"name": MLP, "settings": {}}, **trial["config"]}
    return {
        key: {value["name"]: value["settings"]} if isinstance(value, Mapping) else value
        for key, value in config.items()
        if key in SHARED_KEYS or config["family"]["name"] == MLP
    }


def _own_space(trial: Mapping[str, Any]) -> dict[str, Any]:
    """Its `config` also holds what the model drew, and only its `params` a scaling that was searched."""
    config, params = trial["config"], trial["params"]
    scaling = {"scaling": params["scaling"]} if "scaling" in params.keys() - config.keys() else {}
    return {"batch_size": config["batch_size"], "epochs": config["epochs"]} | scaling
