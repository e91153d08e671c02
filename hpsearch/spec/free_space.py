"""The `space` of a function or a command: any names, in the usual forms."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ConfigDict, PrivateAttr, model_serializer, model_validator

from hpsearch.errors import InputError
from hpsearch.spec.dimensions import Choice, Dimension, Suggest, draw, is_searched
from hpsearch.spec.rules import RANGE_KEYS, Number, Rule, Schema, inside, shown, wrong
from hpsearch.spec.search_space import SearchSpace
from hpsearch.trial import Params, Scalar

_RESERVED = ("args", "trial_dir")
_LONGEST_NAME = 500
"""Of Optuna's column."""


class _Anything(Rule):
    def value(self, given: Any) -> Scalar:
        if not isinstance(given, Scalar) or (isinstance(given, float) and not math.isfinite(given)):
            raise wrong(f"expected a number, a text, true or false, got {shown(given)}.")
        return str(given) if isinstance(given, str) else given

    def value_schema(self) -> Schema:
        return {"type": ["number", "string", "boolean"]}

    def _mapping(self, given: dict[str, Any]) -> Dimension:
        is_range = any(key in given and not isinstance(given[key], dict | None) for key in RANGE_KEYS)
        if is_range:
            return Number().parse(given)
        settings: dict[Scalar, Mapping[str, Dimension]] = {}
        for value, nested in given.items():
            with inside(value):
                if not isinstance(nested, dict | None):
                    raise wrong("expected a range {min, max}, or choices that each hold their own settings.")
                settings[self.value(value)] = _parse_all(nested or {})
        return Choice(self._choices(list(given)).values, {k: v for k, v in settings.items() if v})


def _parse_all(written: Mapping[str, Any]) -> dict[str, Dimension]:
    parsed = {}
    for name in sorted(written, key=str):
        with inside(name):
            if not isinstance(name, str) or name in _RESERVED or not 0 < len(name) <= _LONGEST_NAME:
                raise wrong("this cannot be the name of a parameter.")
            parsed[name] = _Anything().parse(written[name])
    return parsed


class FreeSpace(SearchSpace):
    """A setting under a choice is called `parameter.choice.setting`. A configuration is all active values."""

    model_config = ConfigDict(extra="allow")
    _tree: dict[str, Dimension] = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        return given or {}

    def model_post_init(self, _: Any) -> None:
        self._tree = _parse_all(self.model_extra or {})

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {name: dimension.as_written() for name, dimension in self._tree.items()}

    def sample(self, suggest: Suggest) -> Params:
        params: dict[str, Scalar] = {}
        _walk(self._tree, lambda name, dimension: params.setdefault(name, suggest(name, dimension)))
        return params

    def configure(self, params: Params) -> dict[str, Scalar]:
        def look_up(name: str, _: Dimension) -> Scalar:
            if name not in params:
                raise InputError(f'The trial has no value for "{name}": it was drawn from another space.')
            return params[name]

        return _walk(self._tree, look_up)

    def dimensions(self) -> dict[str, Dimension]:
        return {name: dimension for name, dimension, _ in _every(self._tree) if is_searched(dimension)}

    def names(self) -> tuple[list[str], list[str]]:
        """Those that every trial has, and those that only some have."""
        found = list(_every(self._tree))
        return [name for name, _, always in found if always], [
            name for name, _, always in found if not always
        ]


def _walk(tree: Mapping[str, Dimension], suggest: Suggest, prefix: str = "") -> dict[str, Scalar]:
    values = {}
    for key, dimension in tree.items():
        values[prefix + key] = value = draw(prefix + key, dimension, suggest)
        if isinstance(dimension, Choice):
            values |= _walk(dimension.settings.get(value, {}), suggest, f"{prefix}{key}.{value}.")
    return values


def _every(tree: Mapping[str, Dimension], prefix: str = "") -> Iterator[tuple[str, Dimension, bool]]:
    for key, dimension in tree.items():
        yield prefix + key, dimension, True
        for value, nested in dimension.settings.items() if isinstance(dimension, Choice) else ():
            for name, inner, always in _every(nested, f"{prefix}{key}.{value}."):
                yield name, inner, always and not is_searched(dimension)
