"""The export of a model that takes a loader's arrays: what it takes and gives, and checks of its formats."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpsearch.base.errors import RunError
from hpsearch.base.objective import Array
from hpsearch.models.export.formats import FORMATS
from hpsearch.models.export.verification import TOLERANCE

_MADE_UP_LENGTH = 8


def describe_interface(model: keras.Model, sample: Any, labels: Any, are_logits: bool) -> dict[str, Any]:
    """For info.json. `x` and `y` are nested as the loader's, and hold each array's name in an .npz file."""
    declared = getattr(model, "inputs", None) or []
    flat, outputs = keras.tree.flatten(sample), model(sample)
    shapes = [each.shape for each in (declared if len(declared) == len(flat) == 1 else flat)]
    names = keras.tree.flatten(_names("", outputs))
    if not isinstance(outputs, Mapping):
        own = getattr(model, "output_names", ())
        names = (
            list(own) if 1 < len(set(own)) == len(names) else keras.tree.flatten(_names("output", outputs))
        )
    return {
        "x": _names("x", sample),
        "y": None if labels is None else _names("y", labels),
        "inputs": [
            {
                "dtype": each.dtype.name,
                "shape": list(shape if len(shape) == len(each.shape) else each.shape)[1:],
            }
            for each, shape in zip(flat, shapes, strict=True)
        ],
        "outputs": names,
        "output_specs": [
            {"dtype": each.dtype.name, "shape": list(each.shape)[1:]} for each in keras.tree.flatten(outputs)
        ],
        "logits": are_logits,
    }


def made_up(shape: Sequence[int | None], dtype: str) -> Array:
    """Whole numbers are 0 or 1, which any embedding holds."""
    numbers = np.random.default_rng(0).random([length or _MADE_UP_LENGTH for length in shape])
    if dtype == "string":
        return np.full(numbers.shape, "a", object)
    return np.asarray(numbers if "float" in dtype else numbers.round()).astype(dtype)


def compare_outputs(name: str, got: Sequence[Any], expected: Sequence[Any]) -> None:
    for one, other in zip(got, expected, strict=True):
        one, other = np.asarray(one), np.asarray(other)
        if one.shape != other.shape:
            raise RunError(f"The {name} export gives outputs of shape {one.shape}, not {other.shape}.")
        if other.dtype.kind != "f":
            continue
        scale = np.abs(other) + (np.abs(other).max() or 1)
        if not (worst := np.max(np.abs(one - other) / scale)) <= TOLERANCE:
            raise RunError(f"The {name} export's outputs differ from the trained model's by {worst:.2g}.")


def convert_for_arrays(name: str, saved_model: Path, path: Path) -> None:
    loaded, converter = tf.saved_model.load(str(saved_model)), FORMATS[name].module
    signature = loaded.signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    converter.write(saved_model, path)
    # One row too, since a converter can fix the size of a batch by mistake.
    for rows in (slice(None), slice(1)):
        inputs = {key: made_up(spec.shape, spec.dtype.name)[rows] for key, spec in specs.items()}
        got, expected = converter.run(path, inputs), signature(**tf.nest.map_structure(tf.constant, inputs))
        compare_outputs(name, [got[key] for key in expected], list(expected.values()))


def _names(stem: str, nest: Any) -> Any:
    if not keras.tree.is_nested(nest):
        return stem
    keys = nest if isinstance(nest, Mapping) else range(len(nest))
    named = {key: _names(f"{stem}_{key}" if stem else str(key), nest[key]) for key in keys}
    return named if isinstance(nest, Mapping) else list(named.values())
