"""The front of a network: numbers and category indices become one vector per row."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from hpsearch.base.objective import Array
from hpsearch.models.built_in.size import numeric_embedding_settings
from hpsearch.models.export.names import input_names
from hpsearch.models.settings.config import Config
from hpsearch.tabular.columns.base import IndexInput, side_by_side
from hpsearch.tabular.columns.registry import sharing
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.metrics import Tensor

_ROWS_FOR_BINS = 100_000
_NARROWEST_BIN = 1 / 1024
"""A narrower one would magnify the rounding errors on which runtimes disagree."""


def embed_inputs(inputs: dict[str, Tensor], config: Config, dataset: Dataset, seeds: Iterator[int]) -> Tensor:
    """In order: the measures, the missing flags, and the categories kind by kind."""
    parts = []
    if "numbers" in inputs:
        parts += _embed_numbers(inputs["numbers"], config, dataset, seeds)
    if "categories" in inputs:
        parts += _embed_categories(inputs["categories"], config, dataset.encoding, seeds)
    return side_by_side(parts)


def _embed_numbers(numbers: Tensor, config: Config, dataset: Dataset, seeds: Iterator[int]) -> list[Tensor]:
    """The two embeddings follow "On Embeddings for Numerical Features" (Gorishniy et al., 2022)."""
    settings = numeric_embedding_settings(config)
    if not settings:
        return [numbers]
    count, size = dataset.encoding.measure_count, int(settings["size"])
    measures = ops.expand_dims(numbers[:, :count], -1)
    if config.numeric_embedding.name == "piecewise_linear":
        edges = bin_edges(dataset, config.scaling, int(settings["bins"]))
        vectors = _piecewise_linear(measures, edges, size, next(seeds))
    else:
        vectors = _periodic(measures, int(settings["frequencies"]), settings["sigma"], size, seeds)
    flags = [numbers[:, count:]] if numbers.shape[1] > count else []
    return [ops.reshape(vectors, (-1, count * size)), *flags]


def bin_edges(dataset: Dataset, scaling: str, bins: int) -> Array:
    """[measures, bins + 1] quantiles of the training rows. With few values, the last edge repeats."""
    rows = dataset.fitted_rows()[: dataset.chunk_rows]  # a chunk is a random sample
    sample = dataset.numbers(scaling)[rows[:: math.ceil(len(rows) / _ROWS_FOR_BINS)]]
    edges = []
    for column in sample.T[: dataset.encoding.measure_count]:
        # A value that many rows share would swallow most quantiles, so each counts for one bin at most.
        values, counts = np.unique(np.round(column / _NARROWEST_BIN) * _NARROWEST_BIN, return_counts=True)
        share = np.cumsum(np.minimum(counts, max(1, len(column) // bins)))
        distinct = np.unique(values[np.searchsorted(share, np.linspace(0, share[-1], bins + 1))])
        edges.append(np.pad(distinct, (0, bins + 1 - len(distinct)), mode="edge"))
    return np.array(edges, np.float32)


def _piecewise_linear(measures: Tensor, edges: Array, size: int, seed: int) -> Tensor:
    widths = np.diff(edges)
    slopes = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 0)
    filled = ops.clip(ops.multiply(ops.subtract(measures, edges[:, :-1]), slopes), 0.0, 1.0)
    layer = _per_measure(len(edges), size, "numeric_embedding", bias_axes="mo", kernel_initializer="zeros")
    vectors = layer(filled)
    # Start as a straight line through zero, and let training bend it: random bins would start as noise.
    direction = np.random.default_rng(seed).uniform(-1, 1, (len(edges), size)) / math.sqrt(size)
    layer.set_weights([widths[:, :, None] * direction[:, None, :], edges[:, :1] * direction])
    return vectors


def _periodic(measures: Tensor, frequencies: int, sigma: float, size: int, seeds: Iterator[int]) -> Tensor:
    count = measures.shape[1]
    spread = keras.initializers.TruncatedNormal(stddev=sigma, seed=next(seeds))
    turns = _per_measure(count, frequencies, "frequencies", kernel_initializer=spread)(measures)
    angles = ops.multiply(turns, 2 * math.pi)
    limit = 1 / math.sqrt(2 * frequencies)
    mixing = keras.initializers.RandomUniform(-limit, limit, next(seeds))
    layer = _per_measure(
        count, size, "numeric_embedding", bias_axes="mo", activation="relu", kernel_initializer=mixing
    )
    return layer(ops.concatenate([ops.cos(angles), ops.sin(angles)], axis=-1))


def _per_measure(count: int, size: int, name: str, **options: Any) -> keras.Layer:
    """A separate dense layer for each measure."""
    return layers.EinsumDense("bmi,mio->bmo", (count, size), name=name, **options)


def _embed_categories(
    categories: Tensor, config: Config, encoding: Encoding, seeds: Iterator[int]
) -> list[Tensor]:
    names, features = input_names(encoding), encoding.categorical
    places = accumulate((each.index_count for each in features), initial=0)
    inputs = {each.column: IndexInput(each, next(places), names[each.column]) for each in features}
    parts = []
    for group in sharing(features, "embed"):
        own = [inputs[each.column] for each in group]
        parts += group[0].embed(own, categories, config.category_embedding, seeds)
    return parts
