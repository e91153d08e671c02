"""The network that a `Config` describes: encoded rows in; label units or logits out.

It is made of Keras's own layers and operations alone, so that an export loads with no custom objects.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
from keras import layers, ops

from hpsearch.models.built_in.linear_path import with_linear_path
from hpsearch.models.built_in.mlp.input_layers import embed_inputs
from hpsearch.models.settings.config import Config
from hpsearch.networks.tensors import network_inputs
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import Tensor
from hpsearch.tabular.tasks.base import Task


def build_network(
    config: Config,
    dataset: Dataset,
    seed: int,
    name: str = "network",
    dropout: type[layers.Dropout] = layers.Dropout,
) -> keras.Model:
    """The output is [rows, outputs], or [rows, heads, outputs] with several heads."""
    seeds = itertools.count(seed % 2**20 * 1024)
    inputs = network_inputs(dataset.encoding)
    x = embed_inputs(inputs, config, dataset, seeds)
    if config.heads > 1:
        x = _spread_over_heads(x, config, next(seeds))
    for index, (width, activation) in enumerate(config.hidden_units):
        x = _hidden_block(x, index, width, activation, config, seeds, dropout)
    label = dataset.encoding.label
    units = with_linear_path(_output(x, config, label, next(seeds)), inputs, config, dataset.encoding)
    return keras.Model(inputs, label.output_layer(units), name=name)


def elastic_layers(network: keras.Model, config: Config) -> set[str]:
    """The layers that the hidden widths shape; or none, where an operation has a width built in."""
    if config.heads > 1:
        return set()
    kinds = ("hidden", "normalization", "shortcut", "output")
    return {layer.name for layer in network.layers if layer.name.partition("_")[0] in kinds}


def _spread_over_heads(x: Tensor, config: Config, seed: int) -> Tensor:
    """Give each head its own learned scaling of the inputs, and make the heads extra rows of the batch.

    This is the "mini" form of TabM (Gorishniy et al., 2025): only these scales and the output layer differ.
    """
    width = x.shape[-1]
    # Keras has no layer for a bare variable. A Dense layer fed a single 1 gives its own kernel.
    # Not 0 * x + 1, which LiteRT's converter folds into a constant with no rows.
    one = ops.cast(ops.greater_equal(ops.abs(x[:1, :1]), 0.0), x.dtype)
    initializer = keras.initializers.RandomNormal(stddev=1.0, seed=seed)
    scales = layers.Dense(config.heads * width, use_bias=False, kernel_initializer=initializer, name="heads")
    scaled = ops.multiply(ops.expand_dims(x, 1), ops.reshape(scales(one), (-1, config.heads, width)))
    return ops.reshape(scaled, (-1, width))


def _hidden_block(
    x: Tensor,
    index: int,
    width: int,
    activation: str,
    config: Config,
    seeds: Iterator[int],
    dropout: type[layers.Dropout],
) -> Tensor:
    def dense(name: str, **options: Any) -> Tensor:
        initializer = keras.initializers.GlorotUniform(next(seeds))
        return layers.Dense(
            width, kernel_initializer=initializer, kernel_regularizer=_penalty(config), name=name, **options
        )(x)

    if config.normalization == "none":
        y = dense(f"hidden_{index}", activation=activation)
    else:
        name = f"normalization_{index}"
        normalize = (
            # Keras's default momentum of 0.99 lags too far behind on the short epochs of tables.
            layers.BatchNormalization(momentum=0.9, name=name)
            if config.normalization == "batch"
            else layers.LayerNormalization(name=name)
        )
        y = layers.Activation(activation, name=f"activation_{index}")(normalize(dense(f"hidden_{index}")))
    if config.dropout:
        y = dropout(config.dropout, seed=next(seeds), name=f"dropout_{index}")(y)
    if config.residual and index:
        y = ops.add(y, x if x.shape[-1] == width else dense(f"shortcut_{index}", use_bias=False))
    return y


def _output(x: Tensor, config: Config, label: Task, seed: int) -> Tensor:
    width, count = x.shape[-1], len(label.unit_names)
    limit = math.sqrt(6 / (width + count))
    options = {
        "kernel_initializer": keras.initializers.RandomUniform(-limit, limit, seed),
        "kernel_regularizer": _penalty(config),
        "name": "output",
    }
    if config.heads == 1:
        return layers.Dense(count, **options)(x)
    per_head = layers.EinsumDense("bkw,kwo->bko", (config.heads, count), bias_axes="ko", **options)
    return per_head(ops.reshape(x, (-1, config.heads, width)))


def _penalty(config: Config) -> keras.Regularizer | None:
    return keras.regularizers.L1L2(config.l1, config.l2) if config.l1 or config.l2 else None
