"""The `space` of a function or a command: any names, in the usual forms."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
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
    """A study calls a setting under a choice `parameter.choice.setting`.

    A configuration is all active values, by the names that the user's code knows: `setting` alone, unless a
    trial could have two of that name.
    """

    model_config = ConfigDict(extra="allow")
    _tree: dict[str, Dimension] = PrivateAttr()
    _names: dict[str, str] = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        return given or {}

    def model_post_init(self, _: Any) -> None:
        self._tree = _parse_all(self.model_extra or {})
        most = _count(self._tree, operator.or_, {})
        self._names = {name: key if most[key] == 1 else name for name, key, _ in _every(self._tree)}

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

        return {self._names[name]: value for name, value in _walk(self._tree, look_up).items()}

    def dimensions(self) -> dict[str, Dimension]:
        return {name: dimension for name, _, dimension in _every(self._tree) if is_searched(dimension)}

    def names(self) -> tuple[list[str], list[str]]:
        """Those that every trial has, and those that only some have."""
        names, least = dict.fromkeys(self._names.values()), _count(self._tree, operator.and_, self._names)
        return [name for name in names if least[name]], [name for name in names if not least[name]]


def _walk(tree: Mapping[str, Dimension], suggest: Suggest, prefix: str = "") -> dict[str, Scalar]:
    values = {}
    for key, dimension in tree.items():
        values[prefix + key] = value = draw(prefix + key, dimension, suggest)
        if isinstance(dimension, Choice):
            values |= _walk(dimension.settings.get(value, {}), suggest, f"{prefix}{key}.{value}.")
    return values


def _every(tree: Mapping[str, Dimension], prefix: str = "") -> Iterator[tuple[str, str, Dimension]]:
    for key, dimension in tree.items():
        yield prefix + key, key, dimension
        for value, nested in dimension.settings.items() if isinstance(dimension, Choice) else ():
            yield from _every(nested, f"{prefix}{key}.{value}.")


def _count(
    tree: Mapping[str, Dimension],
    across_choices: Callable[[Any, Any], Any],
    names: Mapping[str, str],
    prefix: str = "",
) -> Counter[str]:
    """How often one trial has each name, or else key: at most with `or_`, and at least with `and_`."""
    counts = Counter(names.get(prefix + key, key) for key in tree)
    for key, choice in tree.items():
        if isinstance(choice, Choice) and choice.settings:
            branches = (
                _count(choice.settings.get(value, {}), across_choices, names, f"{prefix}{key}.{value}.")
                for value in choice.values
            )
            counts += reduce(across_choices, branches)
    return counts
