"""`study.require` over a space: which configurations obey the rules, and how to find one."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

from simpleeval import InvalidExpression

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Params
from hpsearch.config.dimensions import OUTSIDE
from hpsearch.config.expressions import Expression
from hpsearch.config.search_space import SearchSpace

_KEY = ("study", "require")
_MISTAKES = (TypeError, ValueError, LookupError, InvalidExpression)
_PLAIN_DRAWS = 300
_MOST_LISTED = 20_000
_STEPS_WITH_GIVEN, _STEPS_OF_A_CHECK, _STEPS_OF_A_SEARCH = 2_000, 10_000, 100_000
"""A search tries far longer than the check, so that it does not run dry where the check found something."""
_RESTARTS = 0.02
_STRIDES = (0.02, 0.05, 0.1, 0.2, 0.4, 1.0)
_DRAWS_AT_A_STRIDE = 40


class Requirements:
    """It is false where there are no rules."""

    def __init__(self, texts: Sequence[str], space: SearchSpace) -> None:
        self._rules, self._space = [Expression(text) for text in texts], space
        self._dimensions = space.dimensions() if texts else {}

    def __bool__(self) -> bool:
        return bool(self._rules)

    def allow(self, params: Params) -> bool:
        """`params` has a value for each active parameter of the space."""
        return not self._rules or self._broken_by(params) is None

    def allow_some(self, given: Mapping[str, Any]) -> bool:
        """As `allow`, with the middle of its range for each value that is not given."""
        return not self._rules or self.allow(self._space.middle(given))

    def completed(self, given: Mapping[str, Any]) -> Params | None:
        """A configuration with these values that obeys the rules. It is the same at every call."""
        return next(self.allowed(given, Random(0)), None)

    def refusal(self, given: Mapping[str, Any]) -> str | None:
        """Says which rule is broken, if no configuration with these values obeys them all."""
        if not self._rules or self.completed(given) is not None:
            return None
        rule = self._broken_by(params := self._by_chance(given, Random(0)))
        assert rule is not None  # It is the first that `completed` drew.
        return f'it breaks the rule "{rule.text}" of study.require, with {self._shown(rule, params)}.'

    def allowed(
        self, given: Mapping[str, Any], random: Random, steps: int = _STEPS_OF_A_SEARCH
    ) -> Iterator[Params]:
        """Configurations with the given values: some by chance, and then all, if there are few enough."""
        for _ in range(_PLAIN_DRAWS):
            if self.allow(params := self._by_chance(given, random)):
                yield params
            if all(self._dimensions[name].member(given.get(name, OUTSIDE)) is not OUTSIDE for name in params):
                return
        if given:
            yield from self._mended(given, random, _STEPS_WITH_GIVEN)
        elif (listed := self.listed()) is not None:
            yield from listed
        else:
            yield from self._mended(given, random, steps)

    def listed(self) -> Iterator[Params] | None:
        """All that obey the rules, unless the space is too large to go through."""
        if math.prod(each.size or math.inf for each in self._dimensions.values()) > _MOST_LISTED:
            return None
        return filter(self.allow, self._space.every_configuration())

    def near(self, params: Params, given: Mapping[str, Any], random: Random) -> Iterator[Params]:
        """Those that differ only in what the broken rules name, roughly from the nearest."""
        values = self._values(params)
        broken = [rule for rule in self._rules if not _holds(rule, values)]
        free = [name for name in params if name not in given and any(_names(rule, name) for rule in broken)]
        for stride in _STRIDES if free else ():
            for _ in range(_DRAWS_AT_A_STRIDE):
                moved = dict(params)
                for name in random.sample(free, random.randint(1, len(free))):
                    each = self._dimensions[name]
                    place = random.gauss(each.quantile_of(params[name]), stride)
                    if each.is_ordered:  # Folded back at the ends, where clipping would pile values up.
                        moved[name] = each.at_quantile(1 - abs(1 - place % 2))
                    elif random.random() < stride:
                        moved[name] = each.at_quantile(random.random())
                if self.allow(whole := self._by_chance(moved, random)):
                    yield whole

    def changed_within(self, before: Params, after: Params) -> Params:
        """`after`, or else `before` with those of the changes that the rules allow."""
        if self.allow(after):
            return after
        for name, value in after.items():
            if self.allow(changed := {**before, name: value}):
                before = changed
        return before

    def check(self, is_defined_by_run: bool) -> None:
        """Refuse a rule that cannot be worked out, and rules that nothing satisfies."""
        if not self._rules:
            return
        random = Random(0)
        examples = [self._by_chance({}, random) for _ in range(_PLAIN_DRAWS)]
        values = list(map(self._values, examples))
        known = dict.fromkeys([*self._dimensions, *(name for each in values for name in each)])
        if is_defined_by_run and not isinstance(self._space.configure(examples[0]), Mapping):
            # The space has defaults for names that a user's model may draw for itself.
            known = {name: None for name in known if name.partition(".")[0] in self._space.model_fields_set}
        for index, rule in enumerate(self._rules):
            if problem := _unknown_name(rule, list(known), is_defined_by_run):
                raise SettingError((*_KEY, index), problem)
            for params, each in zip(examples, values, strict=True):
                if problem := _mistake(rule, each):
                    where = f" with {self._shown(rule, params)}" if rule.names else ""
                    raise SettingError((*_KEY, index), f'"{rule.text}"{where} {problem}')
        if self._can_be_met():
            return
        none = "no configuration of the space satisfies"
        if self.listed() is None:
            none = f"none of {_STEPS_OF_A_CHECK:,} configurations drawn from the space satisfies"
        for index, rule in enumerate(self._rules):
            if len(self._rules) == 1 or not Requirements([rule.text], self._space)._can_be_met():
                raise SettingError((*_KEY, index), f'{none} "{rule.text}".')
        raise SettingError(_KEY, f"{none} all these rules together.")

    def _can_be_met(self) -> bool:
        return next(self.allowed({}, Random(0), _STEPS_OF_A_CHECK), None) is not None

    def _mended(self, given: Mapping[str, Any], random: Random, steps: int) -> Iterator[Params]:
        """Draws again only what a broken rule names, so that several strict rules do not multiply."""
        kept: Params = {}
        for _ in range(steps):
            rule = self._broken_by(params := self._by_chance({**kept, **given}, random))
            if rule is None:
                yield params
            is_fresh = rule is None or random.random() < _RESTARTS
            kept = {} if is_fresh else {k: v for k, v in params.items() if rule and not _names(rule, k)}

    def _by_chance(self, given: Mapping[str, Any], random: Random) -> Params:
        return self._space.fill(given, lambda _, dimension: dimension.at_quantile(random.random()))

    def _broken_by(self, params: Params) -> Expression | None:
        values = self._values(params)
        return next((rule for rule in self._rules if not _holds(rule, values)), None)

    def _values(self, params: Params) -> dict[str, Any]:
        """Fixed settings too, and a list as a list."""
        config = self._space.configure(params)
        return {**params, **self._space.spell_out(params), **(config if isinstance(config, Mapping) else {})}

    def _shown(self, rule: Expression, params: Params) -> str:
        values = redacted(self._values(params))
        return ", ".join(f"{name}={json.dumps(values[name], default=str)}" for name in rule.names)


def _holds(rule: Expression, values: Mapping[str, Any]) -> bool:
    """`check` refuses a mistake, but sees only some configurations. In the others it breaks the rule."""
    try:
        return bool(rule.value(values))
    except _MISTAKES:
        return False


def _names(rule: Expression, parameter: str) -> bool:
    """A setting under a choice also goes by the end of its name."""
    return any(f".{parameter}".endswith(f".{name}") for name in rule.names)


def _mistake(rule: Expression, values: Mapping[str, Any]) -> str | None:
    try:
        value = rule.value(values)
    except _MISTAKES as error:
        return f"cannot be worked out: {error}."
    return None if isinstance(value, bool) else "is neither true nor false. Compare it, as in a % b == 0."


def _unknown_name(rule: Expression, known: Sequence[str], is_defined_by_run: bool) -> str | None:
    for name in (name for name in rule.names if name not in known):
        problem = f'"{rule.text}" names "{name}", which is not in `space`.'
        if is_defined_by_run:
            problem += (
                " A rule is checked before the trial starts, so it cannot see what your code draws itself."
                " A function's parameter can be declared in `space`."
            )
        if unquoted := next((each for each in known if "-" in each and each in rule.text), None):
            return f"{problem} Write `{unquoted}` in backticks."
        hint = did_you_mean(name, known, otherwise="A text needs quotes. The names are") if known else ""
        return f"{problem} {hint}".strip()
    return None
