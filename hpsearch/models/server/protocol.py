"""The JSON of TensorFlow Serving's predict and metadata calls. A wrong request raises `InputError`."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hpsearch.base.errors import InputError, counted, did_you_mean, printable, quoted
from hpsearch.base.objective import Array

SIGNATURE = "serving_default"


@dataclass(frozen=True)
class PredictRequest:
    columns: dict[str, list[Any]]
    """By the model's columns. All have the same length, of one or more."""
    is_by_row: bool

    @classmethod
    def parse(cls, body: bytes, inputs: Mapping[str, str]) -> "PredictRequest":
        """`inputs` maps each column to its input's name. A request may use either."""
        try:
            request = json.loads(body, object_hook=_decoded)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The body is not valid JSON: {printable(str(error), 200)}.") from None
        if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
            raise InputError('The body must be a JSON object with either "instances" or "inputs".')
        if (signature := request.get("signature_name") or SIGNATURE) != SIGNATURE:
            raise InputError(f'There is no signature {quoted(signature)}. The only one is "{SIGNATURE}".')
        is_by_row = "instances" in request
        columns = (
            _of_rows(request["instances"], inputs) if is_by_row else _of_columns(request["inputs"], inputs)
        )
        return cls(columns, is_by_row)

    def answer(self, outputs: Mapping[str, Array]) -> dict[str, Any]:
        """In the request's form. A model's only output goes without its name."""
        named = {name: _as_json(values) for name, values in outputs.items()}
        if len(named) == 1:
            return {"predictions" if self.is_by_row else "outputs": named.popitem()[1]}
        if not self.is_by_row:
            return {"outputs": named}
        return {
            "predictions": [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]
        }


def signature_def(inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> dict[str, Any]:
    """From a batch of each."""

    def described(arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {name: _tensor_info(name, values) for name, values in arrays.items()}

    signature = {"inputs": described(inputs), "outputs": described(outputs)}
    return {"signature_def": {SIGNATURE: signature | {"method_name": "tensorflow/serving/predict"}}}


def _of_rows(instances: Any, inputs: Mapping[str, str]) -> dict[str, list[Any]]:
    if not isinstance(instances, list) or not instances:
        raise InputError('"instances" must be a list of one row or more.')
    if len(inputs) == 1 and not isinstance(instances[0], dict):
        return dict.fromkeys(inputs, instances)
    rows = [_by_column(row, inputs, f"Instance {number}") for number, row in enumerate(instances, 1)]
    return {column: [row[column] for row in rows] for column in inputs}


def _of_columns(given: Any, inputs: Mapping[str, str]) -> dict[str, list[Any]]:
    is_unnamed = len(inputs) == 1 and isinstance(given, list)
    columns = dict.fromkeys(inputs, given) if is_unnamed else _by_column(given, inputs, '"inputs"')
    first = next(iter(columns))
    for column, values in columns.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{quoted(column)} must be a list of one value or more, one for each row.")
        if len(values) != len(columns[first]):
            counts = f"{counted(len(values), 'value')}, and {quoted(first)} has {len(columns[first]):,}"
            raise InputError(f"{quoted(column)} has {counts}.")
    return columns


def _by_column(given: Any, inputs: Mapping[str, str], what: str) -> dict[str, Any]:
    """Other keys are ignored, as a file's other columns are."""
    if not isinstance(given, dict):
        raise InputError(f"{what} must be an object with a key for each of the model's inputs.")
    try:
        return {column: given[column if column in given else name] for column, name in inputs.items()}
    except KeyError as error:
        others = [printable(key) for key in list(given)[:1000] if key not in inputs]
        hint = did_you_mean(error.args[0], others, otherwise="")
        hint = hint if hint.startswith("Did") else "A missing value is null."
        raise InputError(f"{what} lacks the input {quoted(error.args[0])}. {hint}") from None


def _decoded(value: dict[str, Any]) -> Any:
    if len(value) != 1 or not isinstance(value.get("b64"), str):
        return value
    try:
        return base64.b64decode(value["b64"], validate=True).decode()
    except ValueError:
        raise InputError(f"{quoted(value['b64'])} is not the Base64 of a text in UTF-8.") from None


def _as_json(values: Array) -> Any:
    """A float32 keeps its shortest spelling, as in the CSV of `predict`."""
    return (values.astype(str).astype(float) if values.dtype.kind == "f" else values).tolist()


def _tensor_info(name: str, values: Array) -> dict[str, Any]:
    sizes = [{"size": str(size), "name": ""} for size in (-1, *values.shape[1:])]
    return {
        "dtype": "DT_STRING" if values.dtype == object else "DT_FLOAT",
        "tensor_shape": {"dim": sizes, "unknown_rank": False},
        "name": f"{name}:0",
    }
