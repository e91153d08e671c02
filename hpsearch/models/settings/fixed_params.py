"""The parameter file of `hpsearch train`: one configuration, as a layer over the space file."""

from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError, KeyPath, did_you_mean
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.documents import Document, read_document
from hpsearch.config.rules import shown
from hpsearch.models.settings.space import Space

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
