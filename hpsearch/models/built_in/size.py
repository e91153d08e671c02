"""A network's size, known before it is built. No TensorFlow."""

import random
import statistics
from collections.abc import Iterable
from dataclasses import replace

from hpsearch.models.settings.config import Config
from hpsearch.models.settings.space import Space
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.categories import INFERRED_ONE_HOT
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.encoding import Encoding

MAX_PARAMETERS = 500_000_000

EMBEDDING_DEFAULTS: dict[str, dict[str, float]] = {
    "none": {},
    "piecewise_linear": {"bins": 32, "size": 12},
    "periodic": {"frequencies": 16, "sigma": 0.3, "size": 12},
}


def numeric_embedding_settings(config: Config) -> dict[str, float]:
    return {**EMBEDDING_DEFAULTS[config.numeric_embedding.name], **config.numeric_embedding.settings}


def count_parameters(config: Config, encoding: Encoding) -> int:
    """What `model.count_params()` will give."""
    total, width = 0, encoding.number_count
    if embedding := numeric_embedding_settings(config):
        size, frequencies = int(embedding["size"]), int(embedding.get("frequencies", 0))
        basis = int(embedding.get("bins", 2 * frequencies))
        total += encoding.measure_count * (frequencies + (basis + 1) * size)
        width += encoding.measure_count * (size - 1)
    for feature in encoding.categorical:
        total += feature.parameter_count(config.category_embedding)
        width += len(feature.vector_names(config.category_embedding))
    if config.heads > 1:
        total += config.heads * width
    for index, (units, _) in enumerate(config.hidden_units):
        total += (width + 1 + {"none": 0, "layer": 2, "batch": 4}[config.normalization]) * units
        if config.residual and index and units != width:
            total += width * units
        width = units
    return total + config.heads * (width + 1) * len(encoding.label.unit_names)


def flops_per_row(config: Config, encoding: Encoding) -> int:
    """In training: a multiply and an add for each weight, once forwards and twice backwards."""
    size = config.category_embedding  # A row meets one vector of each table.
    unused = sum(max(0, each.parameter_count(size) - size) for each in encoding.categorical)
    return 6 * (count_parameters(config, encoding) - unused) * config.heads


def mean_flops_per_step(space: Space, encoding: Encoding) -> float:
    """Over a fixed sample of the space's networks. 0 if it has none."""
    draws = random.Random(0)
    samples = (space.sample(lambda _, dimension: dimension.at_quantile(draws.random())) for _ in range(32))
    networks = [config for config in map(space.configure, samples) if config.is_mlp]
    return statistics.fmean([flops_per_row(each, encoding) * each.batch_size for each in networks] or [0])


def within_work_limit(config: Config, dataset: Dataset) -> Config:
    """The configuration with the epochs that `max_teraflops` pays for, and at least one.

    Counted, not timed, so that a trial means the same on every machine.
    """
    if not config.max_teraflops:
        return config
    rows = len(dataset.fitted_rows()) * max(1, dataset.fold_count - 1)
    affordable = int(config.max_teraflops * 1e12 / (flops_per_row(config, dataset.encoding) * rows))
    return replace(config, epochs=max(1, min(config.epochs, affordable)))


def has_few_values(feature: ColumnKind) -> bool:
    return feature.index_count == 1 and len(feature.vocabulary) <= INFERRED_ONE_HOT


def one_hot_width(features: Iterable[ColumnKind]) -> int:
    """About how many numbers a row is to the other families."""
    return sum(
        len(each.measure_names) + min(len(each.vocabulary), INFERRED_ONE_HOT) * bool(each.index_count)
        for each in features
    )
