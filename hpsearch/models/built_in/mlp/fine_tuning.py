"""Starts a network from an earlier export's weights, matched by the names of layers, columns and classes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain
from pathlib import Path

import keras
import numpy as np

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.objective import Array
from hpsearch.models.built_in.mlp.input_layers import bin_edges
from hpsearch.models.export.names import input_names
from hpsearch.models.settings.config import Config
from hpsearch.tabular.columns.registry import sharing
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.encoding import Encoding

AxisNames = Sequence[Hashable]


def start_from_earlier(network: keras.Model, config: Config, dataset: Dataset, frozen: Sequence[str]) -> None:
    """A weight whose shape no longer fits keeps its fresh values. `frozen` holds layer names or patterns."""
    assert dataset.earlier is not None
    old = _Named(_load(dataset.earlier_model), dataset.earlier)
    new = _Named(network, dataset.encoding)
    carried = set()
    for key in new.layers.keys() & old.layers.keys():
        layer, before = new.layers[key], {weight.name: weight.numpy() for weight in old.layers[key].weights}
        for weight in (weight for weight in layer.weights if weight.name in before):
            fresh, axes = weight.numpy(), new.axes(layer, weight.name)
            if layer is new.first and weight.name == "kernel":
                fresh *= 0  # A new column or category starts with no effect.
            merged = _merge(fresh, axes, before[weight.name], old.axes(old.layers[key], weight.name))
            if merged is not None:
                weight.assign(merged)
                carried.add(layer.name)
    if config.numeric_embedding.name == "piecewise_linear" and "numeric_embedding" in old.layers:
        _resample_bins(
            new, old, bin_edges(dataset, config.scaling, new.layers["numeric_embedding"].kernel.shape[1])
        )
        carried.add("numeric_embedding")
    if not carried:
        raise SettingError(("training", "init_from"), "none of its weights fits this network.")
    _freeze(network, frozen, carried)


def _freeze(network: keras.Model, patterns: Sequence[str], carried: set[str]) -> None:
    for pattern in patterns:
        if not (names := [name for name in carried if fnmatchcase(name, pattern)]):
            hint = did_you_mean(pattern, sorted(carried), otherwise="They are")
            raise SettingError(
                ("training", "freeze"), f'"{pattern}" is not a layer that was carried over. {hint}'
            )
        for name in names:
            network.get_layer(name).trainable = False
    if not network.trainable_weights:
        raise SettingError(("training", "freeze"), "every layer is frozen, so there is nothing to train.")


@cache
def _load(path: Path) -> keras.Model:
    """Of an ensemble, this is the member with the largest share."""
    return keras.saving.load_model(path, safe_mode=True).get_layer("network")


@dataclass
class _Named:
    """A network, with names for the positions along those axes of its weights that depend on the data."""

    model: keras.Model
    encoding: Encoding

    def __post_init__(self) -> None:
        self._columns = {f"embedding_{name}": column for column, name in input_names(self.encoding).items()}
        self.layers = {
            (self._columns[layer.name],) if layer.name in self._columns else layer.name: layer
            for layer in self.model.layers
            if layer.weights
        }
        self.first = self.layers.get("hidden_0", self.layers["output"])

    def axes(self, layer: keras.Layer, weight: str) -> dict[int, AxisNames]:
        axes: dict[int, AxisNames] = {}
        if layer.name in self._columns:
            feature = next(f for f in self.encoding.features if f.column == self._columns[layer.name])
            axes[0] = [None, *feature.vocabulary]
        if layer.name in ("numeric_embedding", "frequencies"):
            axes[0] = self.encoding.measure_names
        if layer.name == "heads":
            inputs = self._inputs()
            axes[1] = [(head, name) for head in range(layer.units // len(inputs)) for name in inputs]
        if layer is self.first and weight == "kernel":
            axes[len(layer.kernel.shape) - 2] = self._inputs()
        if layer.name == "output":
            axes[len(getattr(layer, weight).shape) - 1] = self.encoding.label.unit_names
        return axes

    def _inputs(self) -> AxisNames:
        """The entries of the vector that `input_layers.embed_inputs` gives."""
        embedding, encoding = self.layers.get("numeric_embedding"), self.encoding
        parts = range(embedding.kernel.shape[-1]) if embedding else [None]
        names: list[Hashable] = [(name, part) for name in encoding.measure_names for part in parts]
        names += [(f.column, None) for f in encoding.measured if f.flags_missing]
        for feature in chain(*sharing(encoding.categorical, "embed")):
            size = getattr(self.layers.get((feature.column,)), "output_dim", 0)
            names += [(feature.column, name) for name in feature.vector_names(size)]
        return names


def _merge(
    fresh: Array, axes: dict[int, AxisNames], old: Array, old_axes: dict[int, AxisNames]
) -> Array | None:
    if fresh.ndim != old.ndim or axes.keys() != old_axes.keys():
        return None
    targets, sources = [], []
    for axis, length in enumerate(fresh.shape):
        if axis not in axes and length != old.shape[axis]:
            return None
        place = {name: index for index, name in enumerate(old_axes.get(axis, range(length)))}
        shared = [
            (index, place[name]) for index, name in enumerate(axes.get(axis, range(length))) if name in place
        ]
        if not shared:
            return None
        targets.append([target for target, _ in shared])
        sources.append([source for _, source in shared])
    fresh[np.ix_(*targets)] = old[np.ix_(*sources)]
    return fresh


def _resample_bins(new: _Named, old: _Named, edges: Array) -> None:
    """The bins follow the new rows, so give them the values that the earlier embedding has at their edges."""
    layer, earlier = new.layers["numeric_embedding"], old.layers["numeric_embedding"]
    if layer.kernel.shape[-1] != earlier.kernel.shape[-1]:
        return
    place = {name: index for index, name in enumerate(old.encoding.measure_names)}
    shared = [(index, place[name]) for index, name in enumerate(new.encoding.measure_names) if name in place]
    numbers = np.zeros((edges.shape[1], old.encoding.number_count), np.float32)
    for target, source in shared:
        numbers[:, source] = edges[target]
    values = keras.Model(old.model.input["numbers"], earlier.output)(numbers).numpy()
    kernel, bias = layer.get_weights()
    for target, source in shared:
        kernel[target], bias[target] = np.diff(values[:, source], axis=0), values[0, source]
    layer.set_weights([kernel, bias])
