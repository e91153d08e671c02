"""The .keras format, which must load with Keras alone, in safe mode."""

from pathlib import Path
from typing import Any

import keras


def can_hold(model: keras.Model) -> bool:
    """Not one with a custom layer, which only a SavedModel holds, as a graph."""
    try:
        return _is_plain(keras.saving.serialize_keras_object(model))
    except (NotImplementedError, TypeError, ValueError):
        return False


def _is_plain(value: Any) -> bool:
    if not isinstance(value, dict):
        return not isinstance(value, list | tuple) or all(map(_is_plain, value))
    is_foreign = "module" in value and str(value["module"]).split(".")[0] != "keras"
    is_code = value.get("class_name") in ("Lambda", "__lambda__")
    return not is_foreign and not is_code and all(map(_is_plain, value.values()))


def write(model: keras.Model, sample: Any, path: Path) -> None:
    model.save(path)


def run(path: Path, inputs: Any) -> Any:
    return keras.saving.load_model(path, safe_mode=True)(inputs)
