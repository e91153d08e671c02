"""The `space` section: what may vary, and the walk that turns drawn parameters into a `Config`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, cast

from pydantic import (
    ConfigDict,
    Field,
    PrivateAttr,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import Choice, Dimension, Suggest, draw, every, fixed, is_searched
from hpsearch.config.rules import Flag, Number, inside
from hpsearch.config.search_space import SearchSpace
from hpsearch.models.settings import catalog
from hpsearch.models.settings.catalog import MLP
from hpsearch.models.settings.config import Config, Part
from hpsearch.models.settings.hidden_units import HiddenUnits, Networks, Shape, spell_out_layers

SHARED_KEYS = ("family", "scaling", "loss", "max_teraflops", "linear_path", "sample_rows")
"""Those that every family takes. The others are the MLP's."""
_LATER_KEYS: dict[str, Scalar] = {
    "family": MLP,
    "linear_path": False,
    "sample_rows": 0,
    "average_weights": False,
}
"""With their defaults, at which a stored space leaves them out: its digest must not change with a new key."""


def _default(as_written: Any) -> Any:
    return Field(default=as_written, validate_default=True)


class Space(SearchSpace):
    """Each setting is a fixed value, a list of choices, or a range {min, max, log, step, default}."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    preset: Literal["auto", "light", "full"] | None = None
    """A built-in space, which the other keys here then override."""
    family: Annotated[Choice, catalog.FAMILY] = _default(MLP)
    """All but mlp take only scaling, loss, max_teraflops, linear_path and sample_rows of the keys below."""
    hidden_units: Annotated[Shape | Networks, HiddenUnits()] = _default([64, 64])
    """{layers, units, activation}, one network such as [64, 32], or {values: [[64], [128, 64]]}."""
    optimizer: Annotated[Choice, catalog.OPTIMIZER] = _default("Adam")
    loss: Annotated[Choice, catalog.LOSS] = _default("MeanSquaredError")
    """Default: MeanSquaredError, or the cross-entropy that fits the classes."""
    learning_rate: Annotated[Dimension, catalog.POSITIVE] = _default(1e-3)
    batch_size: Annotated[Dimension, Number(at_least=1, below=2**31, whole=True)] = _default(128)
    epochs: Annotated[Dimension, Number(at_least=0, below=2**31, whole=True)] = _default(0)
    """To search the length of training. 0 means `training.epochs`."""
    max_teraflops: Annotated[Dimension, catalog.NOT_NEGATIVE] = _default(0)
    """A trial that would need more arithmetic gets fewer epochs. 0 means no limit."""
    sample_rows: Annotated[Dimension, Number(at_least=0, below=2**31, whole=True)] = _default(0)
    """Trials train on a sample of so many rows, and only retraining on all of them. 0 means no sample."""
    linear_path: Annotated[Choice, Flag()] = _default(False)
    """Where the label is linear in some columns, start from that line, so that large values extrapolate."""
    scaling: Annotated[Choice, catalog.SCALING] = _default("robust")
    """How numeric columns are scaled."""
    numeric_embedding: Annotated[Choice, catalog.NUMERIC_EMBEDDING] = _default("none")
    """Turns each number into a learned vector."""
    category_embedding: Annotated[Dimension, catalog.EMBEDDING_SIZE] = _default(8)
    """The size of the vectors of `embedding` columns."""
    dropout: Annotated[Dimension, catalog.FRACTION] = _default(0)
    normalization: Annotated[Choice, catalog.NORMALIZATION] = _default("none")
    residual: Annotated[Choice, Flag()] = _default(False)
    """Adds each hidden layer's input to its output, from the second layer on."""
    heads: Annotated[Dimension, Number(at_least=1, at_most=256, whole=True)] = _default(1)
    """Ensemble members inside the network, which share its hidden layers."""
    l1: Annotated[Dimension, catalog.NOT_NEGATIVE] = _default(0)
    l2: Annotated[Dimension, catalog.NOT_NEGATIVE] = _default(0)
    weight_decay: Annotated[Dimension, catalog.NOT_NEGATIVE] = _default(0)
    """Decoupled from the loss, for any optimizer. Default: 0, or 0.004 with AdamW."""
    gradient_clip: Annotated[Dimension, catalog.NOT_NEGATIVE] = _default(0)
    """The largest global norm of a step's gradients. 0 turns it off."""
    label_smoothing: Annotated[Dimension, catalog.FRACTION] = _default(0)
    schedule: Annotated[Choice, catalog.SCHEDULE] = _default("constant")
    """How the learning rate falls over the epochs."""
    warmup: Annotated[Dimension, catalog.FRACTION] = _default(0)
    """The share of training over which the learning rate first rises from 0."""
    average_weights: Annotated[Choice, Flag()] = _default(False)
    """Score and keep a running average of the weights, which jitter while the learning rate is high."""

    _starts: Sequence[Params] = PrivateAttr(())

    @model_serializer(mode="wrap")
    def _write_zero_decay(self, write: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        """A stored space lists every key, with 0 for a decay that is not set. So AdamW's real 0 is [0]."""
        written = write(self)
        if not info.exclude_unset:
            for name in (name for name, value in _LATER_KEYS.items() if getattr(self, name) == fixed(value)):
                written.pop(name, None)
            if self._applies_to_adamw() and self._for_adamw().weight_decay == fixed(0):
                written["weight_decay"] = [0]
        return written

    @model_validator(mode="before")
    @classmethod
    def _read_unset_decay(cls, given: Any) -> Any:
        is_stored = isinstance(given, dict) and {*given, *_LATER_KEYS} == cls.model_fields.keys()
        if is_stored and given["weight_decay"] == 0:
            return {key: value for key, value in given.items() if key != "weight_decay"}
        return given

    def _for_adamw(self) -> "Space":
        return self.with_defaults(weight_decay=fixed(catalog.ADAMW_WEIGHT_DECAY))

    def _applies_to_adamw(self) -> bool:
        """Whether `weight_decay` does: one among AdamW's own settings takes its place."""
        own = self.optimizer.settings.get("AdamW", {})
        return "AdamW" in self.optimizer.values and "weight_decay" not in own

    def configure(self, params: Params) -> Config:
        return cast(Config, self.walk_with(params))

    def dimensions(self) -> dict[str, Dimension]:
        found = self.hidden_units.dimensions() | {name: each for name, _, each in every(self._settings())}
        if MLP not in self.family.values:
            found = {name: each for name, each in found.items() if name.partition(".")[0] in SHARED_KEYS}
        return {name: dimension for name, dimension in found.items() if is_searched(dimension)}

    def starts(self) -> Sequence[Params]:
        return (*super().starts(), *self._starts)

    @property
    def built_in_starts(self) -> Sequence[Params]:
        return self._starts

    def starting_from(self, starts: Sequence[Params]) -> "Space":
        space = self.model_copy()
        space._starts = starts
        return space

    def family_of(self, params: Params) -> str:
        """Empty for an MLP. Each family has its own candidates for an ensemble."""
        return "" if (name := params.get("family", MLP)) == MLP else str(name)

    def spell_out(self, params: Params) -> dict[str, Scalar]:
        config = self.configure(params)
        values = spell_out_layers(config.hidden_units) if config.is_mlp else {}
        for name in self._settings() if config.is_mlp else SHARED_KEYS:
            if isinstance(value := getattr(config, name), Part):
                values[name] = value.name
                values |= {f"{name}.{value.name}.{key}": inner for key, inner in value.settings.items()}
            else:
                values[name] = value
        return values

    def with_implied(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """A whole network gives its depth and widths, and a width asks for its layer."""
        given, dimensions = dict(written), self.dimensions()
        if "family" in dimensions and any(name.partition(".")[0] not in SHARED_KEYS for name in given):
            given.setdefault("family", MLP)
        if isinstance(given.get("hidden_units"), list | tuple):
            with inside("hidden_units"):
                given |= spell_out_layers(HiddenUnits().parse(given["hidden_units"]).pick(None))
        widths = [int(name[6:]) for name in given if name.startswith("units_") and name in dimensions]
        if widths and (layers := dimensions.get("layers")):
            depths = (int(cast(float, layers.nth(index))) for index in range(layers.size or 0))
            given.setdefault("layers", min(depth for depth in depths if depth > max(widths)))
        return given

    def epochs_of(self, params: Params, default: int) -> int:
        return self.configure(params).epochs or default

    def can_change(self, name: str) -> bool:
        if name.partition(".")[0] in ("optimizer", "loss", "schedule"):
            return "." in name
        rates = ("learning_rate", "warmup", "batch_size", "gradient_clip")
        return name in (*rates, "dropout", "l1", "l2", "weight_decay", "label_smoothing")

    def without_searched(self) -> tuple["Space", list[str]]:
        """The space with each searched setting at its `default`, or else the plain one, and their names."""
        written = self.model_dump(mode="json", exclude_unset=True, exclude={"preset"})
        searched = [name for name in written if Space.model_validate({name: written[name]}).dimensions()]
        kept, defaults = {k: v for k, v in written.items() if k not in searched}, self.defaults()
        for name in defaults:
            key = "hidden_units" if name in self.hidden_units.dimensions() else name.partition(".")[0]
            value = getattr(self.configure(self.middle(self.with_implied(defaults))), key)
            kept[key] = {value.name: dict(value.settings)} if isinstance(value, Part) else value
        return Space.model_validate(kept), searched

    def _settings(self) -> dict[str, Dimension]:
        return {
            field.name: getattr(self, field.name) for field in fields(Config) if field.name != "hidden_units"
        }

    def walk(self, suggest: Suggest) -> Config:
        def drawn(name: str) -> Any:
            value = draw(name, dimension := getattr(self, name), suggest)
            if name not in _PARTS or not isinstance(dimension, Choice):
                return value
            nested = dimension.settings.get(value, {}).items()
            return Part(value, {key: draw(f"{name}.{value}.{key}", inner, suggest) for key, inner in nested})

        values = {"family": drawn("family")}
        if values["family"].name != MLP:
            values |= {name: drawn(name) for name in SHARED_KEYS if name not in values}
            return replace(Space().configure({}), hidden_units=(), epochs=1, **values)
        values["hidden_units"] = self.hidden_units.pick(suggest)
        values |= {name: drawn(name) for name in self._settings() if name not in values}
        is_adamw = values["optimizer"].name == "AdamW" and self._applies_to_adamw()
        if is_adamw and not is_searched(self.weight_decay):
            values["weight_decay"] = self._for_adamw().weight_decay.nth(0)
        return Config(**values)


_PARTS = {field.name for field in fields(Config) if field.type is Part}
