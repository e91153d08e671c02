"""`space.hidden_units`: a searched depth and widths, or a choice of whole networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Choice, Dimension, Suggest, draw, fixed
from hpsearch.config.rules import Number, Rule, Schema, inside, object_schema, shown, wrong
from hpsearch.config.section import refuse_other_keys
from hpsearch.models.settings.catalog import ACTIVATION

MAX_LAYERS = 100
SHAPE_RULES: dict[str, Rule] = {
    "layers": Number(at_least=0, at_most=MAX_LAYERS, whole=True),
    "units": Number(at_least=1, at_most=65_536, whole=True),
    "width": Number(at_least=1, at_most=65_536, whole=True),
    "activation": ACTIVATION,
}

Layers = tuple[tuple[int, str], ...]
"""Each hidden layer's width and activation."""


@dataclass(frozen=True)
class Shape:
    layers: Dimension
    units: Dimension
    activation: Dimension
    one_width: bool = False
    """Whether all layers share one drawn `width`, instead of each drawing its own `units`."""

    def pick(self, suggest: Suggest) -> Layers:
        depth = draw("layers", self.layers, suggest)
        if self.one_width:
            widths = [draw("width", self.units, suggest)] * depth if depth else []
        else:
            widths = [draw(f"units_{index}", self.units, suggest) for index in range(depth)]
        activation = draw("activation", self.activation, suggest) if depth else ""
        return tuple((width, activation) for width in widths)

    def dimensions(self) -> dict[str, Dimension]:
        deepest = int(
            max(cast(Any, self.layers.values)) if isinstance(self.layers, Choice) else self.layers.max
        )
        names = ["width"] if self.one_width else [f"units_{index}" for index in range(deepest)]
        per_layer = dict.fromkeys(names, self.units) | {"activation": self.activation}
        return {"layers": self.layers} | (per_layer if deepest else {})

    def as_written(self) -> dict[str, Any]:
        return {
            "layers": self.layers.as_written(),
            "width" if self.one_width else "units": self.units.as_written(),
            "activation": self.activation.as_written(),
        }


@dataclass(frozen=True)
class Networks:
    """Whole networks, each spelt like `64-32:elu`, since a study stores only scalars."""

    choice: Choice

    def pick(self, suggest: Suggest) -> Layers:
        return _layers(draw("hidden_units", self.choice, suggest))

    def dimensions(self) -> dict[str, Dimension]:
        return {"hidden_units": self.choice}

    def as_written(self) -> dict[str, Any]:
        return {"values": [[list(layer) for layer in _layers(str(name))] for name in self.choice.values]}


def _layers(spelling: str) -> Layers:
    parts = [layer.partition(":") for layer in spelling.split("-") if layer != "none"]
    return tuple((int(width), activation or "relu") for width, _, activation in parts)


def spell_out_layers(layers: Sequence[tuple[int, str]]) -> dict[str, Scalar]:
    """The network under each name that a space might draw it by."""
    values: dict[str, Scalar] = {"layers": len(layers), "hidden_units": HiddenUnits().value(layers)}
    values |= {f"units_{index}": width for index, (width, _) in enumerate(layers)}
    for name, used in zip(("width", "activation"), zip(*layers, strict=True), strict=False):
        if len(set(used)) == 1:
            values[name] = used[0]
    return values


class HiddenUnits(Rule):
    def value(self, given: Any) -> str:
        if not isinstance(given, list | tuple):
            raise wrong(f"expected a list of layers such as [64, 32], got {shown(given)}.")
        if len(given) > MAX_LAYERS:
            raise wrong(f"{len(given)} layers are more than the limit of {MAX_LAYERS}.")
        layers = []
        for index, layer in enumerate(given):
            with inside(index):
                pair = layer if isinstance(layer, list | tuple) else [layer, "relu"]
                if len(pair) != 2 or not isinstance(pair[1], str):
                    raise wrong(
                        "a layer is a width or [width, activation]. "
                        "To choose between networks, write {values: [[64], [128, 64]]}."
                    )
                width, activation = SHAPE_RULES["units"].value(pair[0]), ACTIVATION.value(pair[1])
            layers.append(f"{width}" if activation == "relu" else f"{width}:{activation}")
        return "-".join(layers) or "none"

    def value_schema(self) -> Schema:
        pair = {"type": "array", "prefixItems": [{"type": "integer"}, ACTIVATION.value_schema()]}
        return {"type": "array", "items": {"anyOf": [{"type": "integer"}, pair]}}

    def schema(self) -> Schema:
        network, _, networks = super().schema()["anyOf"]
        shape = object_schema({key: rule.schema() for key, rule in SHAPE_RULES.items()})
        return {"anyOf": [shape, network, networks]}

    def parse(self, given: Any) -> Any:
        if not isinstance(given, dict):
            return Networks(fixed(self.value(given)))
        if "values" in given:
            choice = super().parse(given)
            assert isinstance(choice, Choice)
            return Networks(choice)
        refuse_other_keys(given, [*SHAPE_RULES, "values"])
        if "units" in given and "width" in given:
            raise wrong("give units (drawn for each layer) or width (shared by all), not both.")
        parts: dict[str, Dimension] = {"layers": fixed(2), "units": fixed(64), "activation": fixed("relu")}
        for key, written in given.items():
            with inside(key):
                parts["units" if key == "width" else key] = SHAPE_RULES[key].parse(written)
        return Shape(**parts, one_width="width" in given)
