"""Each column's contribution to a prediction: its Shapley value, against one typical row.

The model is only called, so this holds for any family and any runtime. A folder has no training rows to
compare with, and so the typical row is put together from the encoding.
"""

from collections.abc import Callable, Mapping
from itertools import permutations

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import ColumnKind
from hpsearch.tabular.columns.numeric import TICK_SECONDS, Datetime
from hpsearch.tabular.columns.scaling import QuantileScaling
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.tasks.base import Task

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]
"""From inputs by column to the model's outputs."""

_EXACT_COLUMNS = 7
_MOST_PAIRS, _MOST_CALLS = 8, 512
"""Of orders of the columns, and of the model for one row. A very wide table still gets one pair."""
_BATCH_CELLS = 2_000_000


class Explainer:
    """A row is reached from the typical one a column at a time. Each column gets the mean of its steps."""

    def __init__(self, encoding: Encoding, run: Run) -> None:
        self._label, self._run, self._typical = encoding.label, run, typical_row(encoding)
        self._is_own, self._weights = _steps(len(self._typical))
        self._names = explanation_names(encoding)
        self._base = self._label.scored(run(self._typical))

    def columns(self, inputs: Mapping[str, Array], served: Mapping[str, Array]) -> dict[str, Array]:
        """As `explanation_names` orders them. `served` is what the model gave for these rows."""
        scored, step = self._label.scored(served), max(1, _BATCH_CELLS // self._is_own.size)
        blocks = [
            self._explain(
                {name: each[at : at + step] for name, each in inputs.items()}, scored[at : at + step]
            )
            for at in range(0, len(scored), step)
        ]
        return dict(zip(self._names, np.concatenate(blocks).T, strict=True))

    def _explain(self, inputs: Mapping[str, Array], scored: Array) -> Array:
        """[rows, labels * (1 + columns)]"""
        values = [np.broadcast_to(self._base, scored.shape)[:, None], scored[:, None]]
        if len(between := self._is_own[1:-1]):
            mixed = {
                name: np.where(is_own, inputs[name][:, None], typical).ravel()
                for (name, typical), is_own in zip(self._typical.items(), between.T, strict=True)
            }
            values.insert(1, self._label.scored(self._run(mixed)).reshape(len(scored), -1, *scored.shape[1:]))
        every, parts, blocks = np.concatenate(values, axis=1), self._label.parts, []
        for at, part in enumerate(parts):
            own = _explained(part, every[:, :, at] if parts[1:] else every).astype(np.float64)
            blocks += [own[:, :1], (own - own[:, :1]) @ self._weights]
        return np.hstack(blocks, dtype=np.float32)


def explanation_names(encoding: Encoding) -> list[str]:
    label, names = encoding.label, ["base", *(f"contribution_{each.column}" for each in encoding.features)]
    endings = [f"_{part.column}" for part in label.parts] if label.parts[1:] else [""]
    return [name + ending for ending in endings for name in names]


def typical_row(encoding: Encoding) -> dict[str, Array]:
    """The middle of each number, date and ordinal column, the commonest category, and no text."""
    scaling = min(encoding.scalings.items(), key=lambda each: each[0] == "standard")[1]  # A median, if any.
    if isinstance(scaling, QuantileScaling):
        middles = [float(np.interp(0, *pair)) for pair in zip(scaling.levels, scaling.knots, strict=True)]
    else:
        middles = list(scaling.center)
    by_name = dict(zip(encoding.measure_names, middles, strict=True))
    return {
        each.column: _typical(each, by_name.get((each.column, each.kind, "value"), 0))
        for each in encoding.features
    }


def _typical(feature: ColumnKind, middle: float) -> Array:
    if feature.is_text:  # Unless it is ordinal, a vocabulary starts with the commonest category.
        unknown = "rare" if feature.index_count == 1 else ""  # With no categories, every value is a rare one.
        return np.array([feature.categories[round(middle)] if feature.categories else unknown], object)
    return np.array([middle * (TICK_SECONDS if isinstance(feature, Datetime) else 1)], np.float32)


def _explained(label: Task, values: Array) -> Array:
    """[rows, mixtures]: a number; the positive class's probability; or that of the row's predicted class."""
    if len(label.classes) <= 2:
        return values[..., 1] if label.classes else values
    choices = label.choices(whole := values[:, -1])
    return values[np.arange(len(values)), :, (whole if choices is None else choices).argmax(axis=1)]


def _steps(count: int) -> tuple[Array, Array]:
    """Two of [mixtures, columns]: whether a mixture has the row's own value, and its weight for each column.

    The first mixture is the typical row, and the last the row itself. An order and its reverse together are
    exact where columns interact only in pairs.
    """
    if count <= _EXACT_COLUMNS:
        ranks = np.array(list(permutations(range(count))))
    else:
        random, pairs = np.random.default_rng(0), int(np.clip(_MOST_CALLS // (2 * count), 1, _MOST_PAIRS))
        ranks = np.array([random.permutation(count) for _ in range(pairs)])
        ranks = np.concatenate([ranks, count - 1 - ranks])
    on_the_way = ranks[:, None, :] < np.arange(count + 1)[:, None]
    mixtures, places = np.unique(on_the_way.reshape(-1, count), axis=0, return_inverse=True)
    places, weights = places.reshape(len(ranks), count + 1), np.zeros(mixtures.shape)
    for sign, steps in ((-1, ranks), (1, ranks + 1)):
        np.add.at(weights, (np.take_along_axis(places, steps, 1), np.arange(count)), sign / len(ranks))
    return mixtures, weights
