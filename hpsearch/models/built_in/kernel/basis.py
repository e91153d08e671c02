"""What a kernel's distance is linear in: a ramp for each bin of each number, and then the categories."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from hpsearch.base.objective import Array
from hpsearch.models.built_in.categories import CategoryFeatures
from hpsearch.models.built_in.mlp.input_layers import bin_edges
from hpsearch.tabular.columns.base import side_by_side
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.metrics import Tensor

_MOST_RAMPS, _MOST_BINS = 512, 8
_CODE_SIZE = 12
_SAMPLE = 10_000


@dataclass(frozen=True)
class Features:
    values: Array
    """[rows, features]"""
    axes: Array
    """For each feature, the coordinate that it adds to. A number's ramps share one, and so bend it."""
    groups: Array
    """For each feature, the scale that it shares with others, usually those of its column."""
    tables: list[Array]


class Basis:
    def __init__(self, dataset: Dataset, scaling: str) -> None:
        self._numbers, encoding = dataset.numbers(scaling), dataset.encoding
        self._categories = CategoryFeatures(dataset, _CODE_SIZE)
        bins = int(np.clip(_MOST_RAMPS // max(1, encoding.measure_count), 1, _MOST_BINS))
        edges = [np.unique(each) for each in bin_edges(dataset, scaling, bins)]
        edges = [each if len(each) > 1 else each + np.array([0, 1], np.float32) for each in edges]
        edges += [np.array([0, 1], np.float32)] * (encoding.number_count - encoding.measure_count)
        self._columns = np.repeat(np.arange(len(edges), dtype=np.int32), [len(each) - 1 for each in edges])
        self._starts = np.array([start for each in edges for start in each[:-1]], np.float32)
        self._widths = np.array([width for each in edges for width in np.diff(each)], np.float32)
        spreads = self._numbers[dataset.fitted_rows()[:_SAMPLE]].std(axis=0)
        self._slopes = 1 / np.maximum(spreads, 0.1)[self._columns]

    def features(self, rows: Array, targets: Array) -> Features:
        """The first rows have these targets."""
        ramps = np.clip(self._numbers[rows][:, self._columns] - self._starts, 0, self._widths) * self._slopes
        blocks, tables = self._categories.arrays(rows, targets)
        own = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        axes, groups = (
            np.concatenate([self._columns, self._numbers.shape[1] + each])
            for each in (np.arange(len(own)), own)
        )
        return Features(np.hstack([ramps, *blocks], dtype=np.float32), axes, groups, tables)

    def layers(self, inputs: dict[str, Tensor], tables: Sequence[Array]) -> Tensor:
        blocks = self._categories.layers(inputs, tables)
        if "numbers" in inputs:
            above = ops.subtract(ops.take(inputs["numbers"], self._columns, axis=1), self._starts)
            blocks.insert(0, ops.multiply(ops.minimum(ops.relu(above), self._widths), self._slopes))
        return side_by_side(blocks)
