"""The .keras format, which must load in safe mode: with Keras alone, or with registered classes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras


def own_objects(model: Any) -> list[str] | None:
    """The registered names that loading it needs. None if it has code that only a SavedModel can hold."""
    try:
        names = set(_foreign(keras.saving.serialize_keras_object(model)))
    except (NotImplementedError, TypeError, ValueError):
        return None
    return sorted(names) if all(map(keras.saving.get_registered_object, names)) else None


def _foreign(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if value.get("class_name") in ("Lambda", "__lambda__"):
            yield ""
        elif "module" in value and str(value["module"]).split(".")[0] != "keras":
            yield str(value["config"] if value["class_name"] == "function" else value.get("registered_name"))
        value = list(value.values())
    for each in value if isinstance(value, list | tuple) else ():
        yield from _foreign(each)


def write(model: keras.Model, sample: Any, path: Path) -> None:
    model.save(path)


def load(path: Path) -> Any:
    return keras.saving.load_model(path, safe_mode=True)
