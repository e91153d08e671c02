"""How a setting of the space is written (a value, choices or a range), and which values it allows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import CoreSchema, core_schema

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import OUTSIDE, Choice, Dimension, Range, in_words
from hpsearch.config.section import refuse_other_keys

RANGE_KEYS = ("min", "max", "log", "step")
Schema = dict[str, Any]


@contextmanager
def inside(*key: str | int) -> Iterator[None]:
    """Place the errors of a nested value under its key."""
    try:
        yield
    except SettingError as error:
        raise SettingError((*key, *error.key), error.problem) from None


def wrong(problem: str, *key: str | int) -> SettingError:
    return SettingError(key, problem)


def shown(given: Any) -> str:
    if isinstance(given, str):
        return f'"{given}"'
    if isinstance(given, dict | list):
        return "a mapping" if isinstance(given, dict) else "a list"
    return "nothing" if given is None else str(given).lower()


def object_schema(properties: Schema, *required: str) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


class Rule(ABC):
    """Reads one setting. As the metadata of a pydantic field, it also writes and describes it."""

    @abstractmethod
    def value(self, given: Any) -> Scalar:
        """One allowed value, in its canonical spelling."""

    @abstractmethod
    def value_schema(self) -> Schema: ...

    def parse(self, given: Any) -> Dimension:
        if not self._has_default(given):
            return self._dimension(given)
        one = self._dimension({key: each for key, each in given.items() if key != "default"})
        with inside("default"):
            value = self.value(given["default"])
            # A list that holds a secret is known only as it was written.
            for found in map(one.member, (value, given["default"])):
                if found is not OUTSIDE:
                    return replace(one, default=found)
            problem = f"{self._shown(value)} is outside the space: {in_words(one)}."
            raise wrong(f"{problem} Make room for it, or leave the default out.")

    def _has_default(self, given: Any) -> bool:
        return isinstance(given, dict) and "default" in given

    def _shown(self, value: Scalar) -> str:
        return shown(value)

    def _dimension(self, given: Any) -> Dimension:
        if isinstance(given, dict) and "values" in given:
            refuse_other_keys(given, ["values"])
            with inside("values"):
                return self._choices(given["values"])
        if isinstance(given, dict):
            return self._mapping(given)
        return self._choices(given) if isinstance(given, list | tuple) else Choice((self.value(given),))

    def schema(self) -> Schema:
        choices = {"type": "array", "items": self.value_schema(), "minItems": 1}
        listed = object_schema({"values": choices, "default": self.value_schema()}, "values")
        return {"anyOf": [self.value_schema(), choices, listed]}

    def _mapping(self, given: dict[str, Any]) -> Dimension:
        raise wrong("expected a value or a list of choices, got a mapping.")

    def _choices(self, given: Any) -> Choice:
        if not isinstance(given, list | tuple) or not given:
            raise wrong("expected a list of at least one choice.")
        values: list[Any] = []
        for index, item in enumerate(given):
            with inside(index):
                if (value := self.value(item)) in values:
                    raise wrong(f"{shown(value)} is listed twice.")
            values.append(value)
        return Choice(
            tuple(sorted(values, key=lambda value: (value is not None, isinstance(value, str), value)))
        )

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        as_written = core_schema.plain_serializer_function_ser_schema(lambda parsed: parsed.as_written())
        return core_schema.no_info_plain_validator_function(self.parse, serialization=as_written)

    def __get_pydantic_json_schema__(self, *_: object) -> Schema:
        return self.schema()


@dataclass(frozen=True)
class Flag(Rule):
    def value(self, given: Any) -> bool:
        if not isinstance(given, bool):
            raise wrong(f"expected true or false, got {shown(given)}.")
        return given

    def value_schema(self) -> Schema:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Number(Rule):
    at_least: float = -math.inf
    above: float = -math.inf
    at_most: float = math.inf
    below: float = math.inf
    whole: bool = False

    def value(self, given: Any) -> float:
        if isinstance(given, bool) or not isinstance(given, int | float) or not abs(given) < 1e30:
            raise wrong(f"expected a number, got {shown(given)}.")
        if self.whole and given != int(given):
            raise wrong(f"expected a whole number, got {given}.")
        for holds, limit in [
            (given >= self.at_least, f"at least {self.at_least}"),
            (given > self.above, f"above {self.above}"),
            (given <= self.at_most, f"at most {self.at_most}"),
            (given < self.below, f"below {self.below}"),
        ]:
            if not holds:
                raise wrong(f"must be {limit}, got {given}.")
        return int(given) if self.whole else given

    def value_schema(self) -> Schema:
        return {"type": "integer" if self.whole else "number"}

    def schema(self) -> Schema:
        number = self.value_schema()
        ends = {"min": number, "max": number, "log": {"type": "boolean"}, "step": number, "default": number}
        return {"anyOf": [*super().schema()["anyOf"], object_schema(ends)]}

    def _mapping(self, given: dict[str, Any]) -> Dimension:
        refuse_other_keys(given, [*RANGE_KEYS, "values"])
        rules = {"min": self, "max": self, "log": Flag(), "step": Number(above=0, whole=self.whole)}
        parts: dict[str, Any] = {}
        for key, part in given.items():
            with inside(key):
                parts[key] = rules[key].value(part)
        if "min" not in parts or "max" not in parts:
            raise wrong("a range needs both min and max.")
        if any(isinstance(part, float) for part in parts.values()):
            parts |= {key: float(part) for key, part in parts.items() if key != "log"}
        span = Range(**parts)
        if span.min > span.max:
            raise wrong(f"min ({span.min}) is above max ({span.max}). Swap them.")
        if span.log and span.min <= 0:
            raise wrong(f"a log range must start above 0, but min is {span.min}.")
        if span.log and span.step is not None:
            raise wrong("a range takes log or step, not both.")
        if span.step and not math.isclose(steps := (span.max - span.min) / span.step, round(steps)):
            raise wrong(f"steps of {span.step} from {span.min} do not land on max ({span.max}).")
        return Choice((span.min,)) if span.min == span.max else span


@dataclass(frozen=True, eq=False)
class Name(Rule):
    noun: str
    """With its article, for errors."""
    options: Mapping[str, Mapping[str, Rule]]
    """Each name, and the settings that it may carry."""
    aliases: Mapping[str, str] = field(default_factory=dict)

    def value(self, given: Any) -> str:
        spellings = {name: name for name in self.options} | dict(self.aliases)
        for spelling, name in spellings.items():
            if isinstance(given, str) and _fold(given) == _fold(spelling):
                return name
        raise wrong(f"{shown(given)} is not {self.noun}. {did_you_mean(given, self.options)}")

    def value_schema(self) -> Schema:
        return {"enum": [*self.options, *self.aliases]}

    def schema(self) -> Schema:
        with_settings = {
            name: object_schema({key: rule.schema() for key, rule in rules.items()})
            | {"type": ["object", "null"]}
            for name, rules in self.options.items()
        }
        return {
            "anyOf": [
                *super().schema()["anyOf"],
                object_schema(with_settings | {"default": self.value_schema()}),
            ]
        }

    def _mapping(self, given: dict[str, Any]) -> Choice:
        values = self._choices(list(given)).values
        settings: dict[Scalar, dict[str, Dimension]] = {}
        for written, nested in given.items():
            name = self.value(written)
            with inside(written):
                if not isinstance(nested, dict | None):
                    raise wrong(f"expected the settings of {name} as a mapping, got {shown(nested)}.")
                nested = nested or {}
                refuse_other_keys(nested, self.options[name])
            for key in sorted(nested):
                with inside(written, key):
                    settings.setdefault(name, {})[key] = self.options[name][key].parse(nested[key])
        return Choice(values, settings)


def _fold(name: str) -> str:
    return name.casefold().replace("_", "")
