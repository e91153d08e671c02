"""What a kind of column is: all that depends on it, in arrays and in Keras layers.

- An instance is a feature: a column fitted to the training rows. It is plain data, stored in encoding.json.
- A raw column is text with "" for missing if `is_text`, and else float32 with NaN for missing.
- A feature gives a network measures, which are scaled; or indices, which `embed` makes a vector of; or both.
- Each `_layers` method gives what its twin in NumPy does, and every export checks that. It is static, and
  takes at once all the features that share it: Keras takes a time that grows with operations times inputs
  to build or load a model.
- The space file's names come from here, so Keras and Polars are imported only inside methods.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.drift import Drift
from hpsearch.tabular.columns.values import Cells, Content, DateOrder, Values, examples_of, is_missing
from hpsearch.tabular.metrics import Tensor

_LARGEST = float(np.finfo(np.float32).max)
_ROWS_TO_JUDGE_A_SHARE = 20

IDENTIFIER, ROW_NUMBER = "an identifier", "a row number"

Tensors = dict[str, Tensor]
"""By column."""


@dataclass(frozen=True)
class Fitted:
    feature: "ColumnKind"
    values: Values
    """For every row, whatever its role."""


@dataclass(frozen=True)
class LeftOut:
    reason: str

    @property
    def is_identifier(self) -> bool:
        return self.reason in (IDENTIFIER, ROW_NUMBER)


class ColumnKind(BaseModel, frozen=True):
    """A subclass's docstring is its help in the JSON Schema."""

    column: str
    kind: str = ""
    """A subclass's default is its name under `data.features`."""
    vocabulary: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
    """Other spellings of vocabulary entries, which the exported model accepts too."""
    periods: tuple[int, ...] = ()
    """For a datetime, the cycles that it is placed on, in ticks."""
    flags_missing: bool = False
    date_order: DateOrder | None = None
    """How the training files wrote dates like 01/02/2024, if they did."""
    missing_share: float | None = None
    """Roughly, of the training rows. Older model folders lack it."""

    is_text: ClassVar[bool] = False
    refusing_formats: ClassVar[tuple[str, ...]] = ()
    """The export formats that cannot hold its layers."""

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells, rows: Array, content: Content | None) -> Fitted | LeftOut | None:
        """Fit to those rows. With no `content` the kind was declared, and the column must be fitted.

        Otherwise None and `LeftOut` leave it to the next kind.
        """

    @abstractmethod
    def read(self, cells: Cells) -> Values: ...

    def check_new(self, values: Values) -> list[Drift]:
        """How the values that a trained model is given differ from those that it learned from."""
        if self.missing_share is None or not (count := int(np.count_nonzero(self.is_missing(values)))):
            return []
        if not self.missing_share:
            return [Drift(self.column, "was never missing in training, but is", count, len(values))]
        is_far_more = count >= _ROWS_TO_JUDGE_A_SHARE and count / len(values) > self.missing_share + 0.5
        problem = "was missing far less often in training, but is"
        return [Drift(self.column, problem, count, len(values), is_notable=is_far_more)]

    def is_missing(self, values: Values) -> Array:
        return is_missing(values)

    def after(self, earlier: "ColumnKind") -> "ColumnKind":
        """For fine-tuning: such that an earlier model's weights for the column keep their meaning."""
        flags = self.flags_missing or (earlier.flags_missing and not earlier.is_text)
        return self.model_copy(update={"flags_missing": flags})

    def examples(self, values: Values) -> list[str]:
        return examples_of(values)

    @property
    def categories(self) -> tuple[str, ...]:
        """The whole cells that it knows."""
        return self.vocabulary

    @property
    def description(self) -> str:
        return self.kind

    @property
    def measure_names(self) -> Sequence[Hashable]:
        return ["value"]

    def floats(self, values: Values) -> Array:
        """float32 [rows], from which the measures follow. It is missing where it is not finite."""
        return np.asarray(values)

    def measures(self, floats: Array) -> list[Array]:
        return [floats]

    def measures_to_scale_by(self, floats: Array) -> list[Array]:
        return self.measures(floats)

    @staticmethod
    def measure_layers(features: Sequence[Any], raw: Tensors) -> tuple[Tensor, Tensor]:
        """The measures, feature by feature and all finite; and [rows, features], 1.0 where one is known."""
        from keras import ops

        stacked = ops.stack([raw[feature.column] for feature in features], axis=1)
        is_known = ops.less_equal(ops.abs(stacked), _LARGEST)  # false for NaN, in every runtime
        return ops.where(is_known, stacked, 0.0), ops.cast(is_known, "float32")

    @property
    def index_count(self) -> int:
        return 0

    def indices(self, values: Values) -> Array:
        """int32 [rows, index_count], of parsed values or of a raw column."""
        raise NotImplementedError

    @staticmethod
    def index_layers(features: Sequence[Any], raw: Tensors) -> Tensor:
        raise NotImplementedError

    @staticmethod
    def embed(
        inputs: "Sequence[IndexInput]", matrix: Tensor, size: int, seeds: Iterator[int]
    ) -> list[Tensor]:
        """The network's first layers, on its `categories` matrix. `size` is `space.category_embedding`."""
        raise NotImplementedError

    def vector_names(self, size: int) -> Sequence[Hashable]:
        """What each entry that `embed` gives for this feature means."""
        return []

    def parameter_count(self, size: int) -> int:
        return 0


@dataclass(frozen=True)
class IndexInput:
    feature: ColumnKind
    place: int
    """Of its first index, in the `categories` matrix."""
    name: str
    """Safe in a layer's name."""


def picked(matrix: Tensor, places: list[int]) -> Tensor:
    """The matrix's columns at these places."""
    from keras import ops

    is_whole = places == list(range(matrix.shape[1]))
    return matrix if is_whole else ops.take(matrix, np.array(places, np.int32), axis=1)


def side_by_side(matrices: list[Tensor]) -> Tensor:
    from keras import ops

    return ops.concatenate(matrices, axis=1) if len(matrices) > 1 else matrices[0]
