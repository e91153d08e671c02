"""What an export takes and gives, as an MLflow signature that turns away no values which the model reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import polars as pl


def signature_of(folder: Path) -> Any:
    import polars as pl
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    from hpsearch.models.export.folder import read_folder

    _, info, encoding = read_folder(folder)
    if "arrays" in info:
        return _of_arrays(info, encoding.label)
    # As `double`, MLflow would refuse whole numbers and numbers in strings; as `string`, numbered categories.
    inputs = Schema([ColSpec(AnyType(), feature.column) for feature in encoding.features])
    return ModelSignature(inputs, _columns(pl.DataFrame(encoding.label.output_columns(None))))


def _of_arrays(info: Mapping[str, Any], label: Any) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import Schema, TensorSpec

    from hpsearch.models.export.array_model import as_columns
    from hpsearch.tabular.data.array_files import flatten

    arrays = info["arrays"]
    names = [None] if isinstance(arrays["x"], str) else flatten(_keys(arrays["x"]))
    inputs = [
        TensorSpec(_dtype(spec), [-1, *(length or -1 for length in spec["shape"])], name)
        for name, spec in zip(names, arrays["inputs"], strict=True)
    ]
    if specs := arrays.get("output_specs"):
        row = [np.zeros([1, *spec["shape"]], _dtype(spec)) for spec in specs]
        outputs = _columns(as_columns(row, info, label))
    else:  # The first release did not store them.
        outputs = Schema([TensorSpec(np.dtype(object), [-1, -1])])
    signature = ModelSignature(Schema(inputs), outputs)
    # MLflow would refuse a list, and float64 for float32. This says that the model checks its own inputs.
    signature._is_signature_from_type_hint = True
    return signature


def _keys(names: Any) -> Any:
    """A dict of arrays is given under its own keys, and not under their names in an .npz file."""
    if isinstance(names, Mapping):
        return {key: key if isinstance(each, str) else each for key, each in names.items()}
    return names


def _dtype(spec: Mapping[str, Any]) -> np.dtype[Any]:
    return np.dtype({"string": "str", "bfloat16": "float32"}.get(spec["dtype"], spec["dtype"]))


def _columns(frame: "pl.DataFrame") -> Any:
    from mlflow.types.schema import ColSpec, Schema

    def type_of(column: "pl.Series") -> str:
        dtype = column.to_numpy().dtype
        if dtype.kind == "f":
            return "double" if dtype == np.float64 else "float"
        return {"b": "boolean", "i": "long", "u": "long", "M": "datetime"}.get(dtype.kind, "string")

    return Schema([ColSpec(type_of(column), column.name) for column in frame])
