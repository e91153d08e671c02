"""The label's line (see `tabular/data/line.py`), as a term that a model adds to its units."""

import numpy as np
from keras import ops

from hpsearch.models.settings.config import Config
from hpsearch.tabular.columns.scaling import AffineScaling
from hpsearch.tabular.data.encoding import CLIP, Encoding
from hpsearch.tabular.data.line import REACH
from hpsearch.tabular.metrics import Tensor

_CLIPPED_REACH = REACH / (1 + (REACH / CLIP) ** 2) ** 0.5


def with_linear_path(units: Tensor, inputs: dict[str, Tensor], config: Config, encoding: Encoding) -> Tensor:
    """`units` is [rows, units] or [rows, heads, units]."""
    scaling = encoding.scalings[config.scaling]
    if not (config.linear_path and encoding.line and isinstance(scaling, AffineScaling)):
        return units
    slopes = np.array(encoding.line) * np.array(scaling.spread)[:, None]
    if not len(used := np.flatnonzero(slopes.any(axis=1))):
        return units
    line = ops.matmul(unclipped(ops.take(inputs["numbers"], used, axis=1)), slopes[used].astype(np.float32))
    return ops.add(units, ops.expand_dims(line, 1) if len(units.shape) == 3 else line)


def unclipped(numbers: Tensor) -> Tensor:
    """Affinely scaled numbers as they were before the soft clip, up to `REACH`."""
    numbers = ops.clip(numbers, -_CLIPPED_REACH, _CLIPPED_REACH)
    return ops.multiply(numbers, ops.rsqrt(ops.subtract(1.0, ops.multiply(ops.square(numbers), 1 / CLIP**2))))
