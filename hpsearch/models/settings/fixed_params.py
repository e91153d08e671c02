"""The parameter file of `hpsearch train`: one configuration, as a layer over the space file."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hpsearch.base.errors import InputError, KeyPath, did_you_mean
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.documents import Document, read_document
from hpsearch.config.rules import shown
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.recipe import Member, members_of
from hpsearch.models.settings.space import Space
from hpsearch.storage.export_folder import INFO_FILE, damage_in
from hpsearch.tabular.settings.data import Split

_TARGETS: dict[str, tuple[str, str]] = {name: ("space", name) for name in Space.model_fields} | {
    "loss_fn": ("space", "loss"),
    **{name: ("training", name) for name in ("metrics", "distribute_strategy", "early_stopping_epochs")},
}


def read_fixed_params(path: Path) -> Document:
    """The flat keys that Vertex AI pipelines use, and any other key of `space`."""
    return _as_layer(_read(path))


def read_model_params(path: Path) -> tuple[Document, Params]:
    """A user's model names its own parameters, so only the keys of `training` go into the layer."""
    given = _read(path)
    ours = {name: value for name, value in given.value.items() if _TARGETS.get(name) == ("training", name)}
    own = {str(name): value for name, value in given.value.items() if name not in ours}
    for name, value in given.value.items():
        if name not in ours and (value is None or not isinstance(value, Scalar)):
            raise InputError(f"{given.places[name,]}: {name}: expected one value, got {shown(value)}.")
    return _as_layer(Document(ours, given.places)), own


class Exported(NamedTuple):
    """What `train` takes from an info.json."""

    layer: Document
    """Its first trial."""
    members: list[Member]
    holds_rows: bool
    split: Split
    folds: int | None

    def split_alike(self, settings: ModelSettings) -> ModelSettings:
        """A built-in space chooses the split where the file does not, and the trials were judged by that."""
        if settings.data.model_fields_set & {"split", "folds", "validation"}:
            return settings
        return settings.model_copy(
            update={"data": settings.data.with_defaults(split=self.split, folds=self.folds)}
        )


def read_exported(path: Path, *, has_model: bool) -> Exported | None:
    path = path / INFO_FILE if (path / INFO_FILE).exists() else path
    with suppress(OSError, ValueError):  # Then it is no info.json, and `_read` says what is wrong.
        info = json.loads(path.read_bytes())
        if not isinstance(info, dict) or "format_version" not in info:
            return None
        if not info.get("formats"):
            raise InputError(f"{path}: it describes the files of your own code, and not a Keras model.")
        if ("model" in info) != has_model:
            ours = "a built-in model"
            found, named = (info["model"], ours) if "model" in info else (ours, "one of your own")
            raise InputError(f"{path}: it describes {found}, but the space file asks for {named}.")
        with damage_in(path):
            members, data = members_of(info), info.get("recipe", {}).get("data", {})
            split = Split(time=data.get("split", {}).get("time"))
        layer = Document({"space": dict(members[0].space)}, {("space",): str(path)})
        return Exported(layer, members, info.get("holds_training_rows", False), split, data.get("folds"))
    return None


def _read(path: Path) -> Document:
    given = read_document(path)
    if not isinstance(given.value, dict):
        raise InputError(f"{path}:1: expected a mapping, such as {{learning_rate: 0.01, epochs: 20}}.")
    return given


def _as_layer(given: Document) -> Document:
    tree: dict[str, dict[str, Any]] = {"space": {}, "training": {}}
    places: dict[KeyPath, str] = {}
    for name, value in given.value.items():
        if name not in _TARGETS:
            hint = did_you_mean(name, _TARGETS, otherwise="The keys here are")
            raise InputError(f"{given.places[name,]}: {name}: unknown key. {hint}")
        section, key = _TARGETS[name]
        tree[section][key] = value
        places |= {(section, key, *at[1:]): place for at, place in given.places.items() if at[:1] == (name,)}
    return Document(tree, places)
