"""The `space` of a function or a command: any names, in the usual forms."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from pydantic import ConfigDict, PrivateAttr, model_serializer, model_validator

from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import (
    OUTSIDE,
    Choice,
    Dimension,
    Suggest,
    draw_all,
    every,
    in_words,
    is_searched,
    spelt,
)
from hpsearch.config.rules import RANGE_KEYS, Number, Rule, Schema, inside, shown, wrong
from hpsearch.config.search_space import STORED, SearchSpace

_RESERVED = ("args", "trial_dir")
_LONGEST_NAME = 500
"""Of Optuna's column."""
_NO_NAME = "this cannot be the name of a parameter."


class Group(dict[str, Any]):
    """A mapping that is known to hold parameters, whatever it looks like."""


@dataclass(frozen=True)
class _Anything(Rule):
    has_groups: bool
    """A stored space has none: it has their dotted names, and what looks like one was read as a choice."""
    name: str = ""
    """Of the parameter, which may say that its values are secrets."""

    def parse_all(self, written: Mapping[str, Any], group: str = "") -> dict[str, Dimension]:
        parsed: dict[str, Dimension] = {}
        for key in sorted(written, key=str):
            with inside(key):
                if not key or not isinstance(key, str) or len(name := group + key) > _LONGEST_NAME:
                    raise wrong(_NO_NAME)
                if self.has_groups and is_group(written[key]):
                    found = self.parse_all(written[key], f"{name}.")
                elif name in _RESERVED:
                    raise wrong(_NO_NAME)
                else:
                    found = {name: replace(self, name=name).parse(written[key])}
                for twice in found.keys() & parsed.keys():
                    raise wrong(f"{twice} is given twice: in its group, and by its dotted name. Keep one.")
                parsed |= found
        return dict(sorted(parsed.items()))

    def _has_default(self, given: Any) -> bool:
        return super()._has_default(given) and _is_one_parameter(given)

    def _shown(self, value: Scalar) -> str:
        return shown(redacted(value, name=self.name))

    def _dimension(self, given: Any) -> Dimension:
        one = super()._dimension(given)
        return one.with_secrets_hidden(self.name) if isinstance(one, Choice) else one

    def value(self, given: Any) -> Scalar:
        if isinstance(given, dict):
            raise wrong("a mapping cannot be one of a list of choices. Name each: {small: {width: 64}, ...}.")
        return repr(value) if isinstance(value := _plain(given), list) else value

    def value_schema(self) -> Schema:
        return {"type": ["number", "string", "boolean", "null", "array"]}

    def _choices(self, given: Any) -> Choice:
        choice = super()._choices(given)
        lists = {self.value(each): _plain(each) for each in given if isinstance(each, list | tuple)}
        return replace(choice, lists=lists)

    def _mapping(self, given: dict[str, Any]) -> Dimension:
        if any(_is_one_value(given.get(key)) or isinstance(given.get(key), list) for key in RANGE_KEYS):
            return Number().parse(given)
        settings: dict[Scalar, Mapping[str, Dimension]] = {}
        for value, nested in given.items():
            with inside(value):
                if not isinstance(nested, dict | None):
                    raise wrong("expected a range {min, max}, or choices that each hold their own settings.")
                if value is None or isinstance(value, tuple):
                    raise wrong("a choice with settings of its own needs a name.")
                settings[self.value(value)] = self.parse_all(nested or {})
        return Choice(self._choices(list(given)).values, {k: v for k, v in settings.items() if v})


def is_group(given: Any) -> bool:
    """Whether a mapping holds parameters, and is neither one itself nor a choice among named settings."""
    if isinstance(given, Group):
        return True
    if not isinstance(given, dict) or _is_one_parameter(given):
        return False
    is_fixed = all(map(_is_one_value, given.values()))
    if is_fixed and given.keys() & {*RANGE_KEYS, "low", "high"}:  # A range, misspelt.
        return False
    return any(not isinstance(each, dict | None) or _is_one_parameter(each or {}) for each in given.values())


def _is_one_parameter(given: Mapping[str, Any]) -> bool:
    return "values" in given or _is_one_value(given.get("min")) or _is_one_value(given.get("max"))


def _is_one_value(given: Any) -> bool:
    return isinstance(given, str | int | float)


def _plain(given: Any) -> Any:
    """As JSON has it."""
    if isinstance(given, list | tuple):
        return [_plain(each) for each in given]
    if isinstance(given, dict):
        return {str(key): _plain(given[key]) for key in sorted(given, key=str)}
    if not isinstance(given, Scalar) or (isinstance(given, float) and not math.isfinite(given)):
        raise wrong(f"expected a number, a text, true, false, null or a list, got {shown(given)}.")
    return str(given) if isinstance(given, str) else float(given) if isinstance(given, float) else given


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

    def model_post_init(self, context: Any) -> None:
        self._tree = _Anything(has_groups=context != STORED).parse_all(self.model_extra or {})
        most = _count(self._tree, operator.or_, {})
        self._names = {name: key if most[key] == 1 else name for name, key, _ in every(self._tree)}

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {name: dimension.as_written() for name, dimension in self._tree.items()}

    def walk(self, suggest: Suggest) -> dict[str, Scalar]:
        return draw_all(self._tree, suggest)

    def configure(self, params: Params) -> dict[str, Any]:
        choices = {name: each for name, _, each in every(self._tree) if isinstance(each, Choice)}
        meanings = {name: {**each.lists, **each.secrets} for name, each in choices.items()}
        return {
            self._names[name]: deepcopy(meanings.get(name, {}).get(value, value))
            for name, value in self.walk_with(params).items()
        }

    def with_secrets(self, config: dict[str, Any]) -> dict[str, Any]:
        known = {
            (self._names[name], label): secret
            for name, _, each in every(self._tree)
            if isinstance(each, Choice)
            for label, secret in each.secrets.items()
        }
        return {k: known.get((k, v), v) if isinstance(v, str) else v for k, v in config.items()}

    def spell_out(self, params: Params) -> dict[str, Scalar]:
        active: dict[str, Scalar] = self.walk_with(params)
        return {self._names[name]: value for name, value in active.items()} | active

    def ungrouped(self, written: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in written.items():
            is_group = isinstance(value, dict)
            values |= (
                self.ungrouped({f"{key}.{k}": v for k, v in value.items()}) if is_group else {key: value}
            )
        return values

    def readings(self) -> dict[str, str]:
        """For `check`: how each parameter was read, since the same form can have several meanings."""
        owners = {
            f"{name}.{value}.{key}": f", only when {name} is {value}"
            for name, _, each in every(self._tree)
            if isinstance(each, Choice)
            for value, nested in each.settings.items()
            for key in nested
        }
        return {
            name: in_words(each)
            + ("" if each.default is OUTSIDE else f", by default {spelt(each, each.default)}")
            + owners.get(name, "")
            for name, _, each in every(self._tree)
        }

    def dimensions(self) -> dict[str, Dimension]:
        return {name: dimension for name, _, dimension in every(self._tree) if is_searched(dimension)}

    def names(self) -> tuple[list[str], list[str]]:
        """Those that every trial has, and those that only some have."""
        names, least = dict.fromkeys(self._names.values()), _count(self._tree, operator.and_, self._names)
        return [name for name in names if least[name]], [name for name in names if not least[name]]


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
