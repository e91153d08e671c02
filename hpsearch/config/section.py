"""What every section of the space file shares."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from hpsearch.base.errors import SettingError, did_you_mean


class Section(BaseModel):
    """Immutable, and strict about its keys. A field's docstring is its help in the JSON Schema."""

    model_config = ConfigDict(
        frozen=True,
        serialize_by_alias=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,  # A worker gets its settings pickled, so it needs no validators.
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            refuse_other_keys(given, [field.alias or name for name, field in cls.model_fields.items()])
        return {} if given is None else given

    def with_defaults(self, **values: Any) -> Self:
        """These values, for the keys that the file leaves out."""
        return self.model_copy(update={k: v for k, v in values.items() if k not in self.model_fields_set})


def refuse_other_keys(given: Iterable[Any], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            hint = did_you_mean(key, known, otherwise="The keys here are") if known else "It takes none."
            raise SettingError((str(key),), f"unknown key. {hint}")


def switch(section: type[Section], main_key: str, kind: type = str) -> BeforeValidator:
    """Lets a section be written as true, as false, or as the value of its main key."""

    def expand(given: Any) -> Any:
        if isinstance(given, bool):
            return {} if given else None
        return {main_key: given} if isinstance(given, kind) else given

    return BeforeValidator(expand, json_schema_input_type=section | bool | kind | None)


class Text(str):
    """A string from a space file that remembers the file's folder, so that paths can be relative to it."""

    folder: Path


def _anchor(given: Any) -> Any:
    if not isinstance(given, str | Path) or not str(given):
        raise ValueError(f"expected a path, got {given!r}.")
    if "://" in str(given):
        return str(given)
    folder = given.folder if isinstance(given, Text) else Path.cwd()
    return str(folder / Path(given).expanduser())


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _not_a_flag(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError(f"expected a number, got {str(given).lower()}.")
    return given


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*([smhd])\s*"


def _seconds(given: Any) -> Any:
    if not isinstance(given, str) or re.fullmatch(r"\d+(\.\d+)?", given):
        return _not_a_flag(given)
    if not re.fullmatch(f"(?:{_PART})+", given):
        raise ValueError(f'"{given}" is not a duration. Write it like 90s, 10m or 1h30m.')
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, given))


Location = Annotated[str, BeforeValidator(_anchor)]
"""A URL, or a path or glob made absolute: from its space file's folder, or else from the working one."""

LocalPath = Annotated[Path, BeforeValidator(_anchor), AfterValidator(Path.resolve)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Duration = Annotated[
    float, Field(gt=0), BeforeValidator(_seconds), WithJsonSchema({"type": ["number", "string"]})
]
OneOrMany = BeforeValidator(_listed)
"""Lets a list of one be written without its brackets."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
