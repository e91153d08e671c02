"""The JSON Schema of space files. To write it again after a change: `python -m hpsearch.config.schema`."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from hpsearch.config.kinds import KINDS, kind_named_in
from hpsearch.config.section import OneOrMany, Section
from hpsearch.config.settings import Settings

SCHEMA_PATH = Path(__file__).parent.parent / "space.schema.json"

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _AsWritten(GenerateJsonSchema):
    """Describes what a file may hold, which is more than the validated settings show."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        is_list_of_one = schema["function"]["function"] is OneOrMany.func and "items" in inner
        return {"anyOf": [inner["items"], inner]} if is_list_of_one else inner

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for name, text in _docstrings(schema["cls"]).items():
            described["properties"][schema["cls"].model_fields[name].alias or name]["description"] = text
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _docstrings(section: type[Section]) -> dict[str, str]:
    """By field. Pydantic's `use_attribute_docstrings` would parse the source in every process that starts."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(Section)]):
        if each.__name__ in ("_ListOfEachKind", "Settings") and each is not Settings:
            continue  # made by `create_model`, so it has no source
        [definition] = ast.parse(inspect.getsource(each)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return {name: text for name, text in found.items() if name in section.model_fields}


def build_schema() -> dict[str, Any]:
    forms = dict.fromkeys(kind_named_in({key: True}).Settings for key in reversed(KINDS))
    everything = create_model("Settings", __base__=tuple(forms))
    schema = _with_standard_bounds(everything.model_json_schema(schema_generator=_AsWritten))
    # A file that is layered over another may leave out anything, and a section may be empty.
    for section in (schema, schema["$defs"]["DataSettings"]):
        del section["required"]
    for key in schema["properties"].values():
        if "$ref" in key:
            key["anyOf"] = [{"$ref": key.pop("$ref")}, {"type": "null"}]
    presets = schema["$defs"]["Space"]["properties"]["preset"]
    schema["properties"]["space"]["anyOf"].append(presets)  # `space: light` is short for {preset: light}
    # A function or a command has a space of any names.
    schema["if"] = {"anyOf": [{"required": ["function"]}, {"required": ["command"]}]}
    schema["else"] = {"properties": {"space": {"anyOf": list(schema["properties"]["space"]["anyOf"])}}}
    schema["properties"]["space"]["anyOf"].append({"type": "object"})
    about = {
        "title": "hpsearch space file",
        "description": "What to train, what may vary, and how to search it.",
    }
    return {"$schema": _AsWritten.schema_dialect, **schema, **about}


def _with_standard_bounds(schema: Any) -> Any:
    """Pydantic keeps its own names for bounds that follow a validator."""
    if isinstance(schema, list):
        return [_with_standard_bounds(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {_BOUNDS.get(key, key): _with_standard_bounds(value) for key, value in schema.items()}


if __name__ == "__main__":
    SCHEMA_PATH.write_text(json.dumps(build_schema(), indent=1) + "\n", encoding="utf-8")
