"""The inputs of every network that reads a table."""

import keras

from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.metrics import Tensor


def network_inputs(encoding: Encoding) -> dict[str, Tensor]:
    shapes = {
        "numbers": (encoding.number_count, "float32"),
        "categories": (encoding.index_count, "int32"),
    }
    return {
        name: keras.Input((width,), dtype=dtype, name=name)
        for name, (width, dtype) in shapes.items()
        if width
    }
