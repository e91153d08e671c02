"""What a study needs of a space, whatever its trials run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import OUTSIDE, Choice, Dimension, Suggest
from hpsearch.config.section import Section

STORED = "stored"
"""The context in which a stored space is validated."""


class SearchSpace(Section):
    """A kind of space gives the first four methods. A study stores it by `model_dump`."""

    def walk(self, suggest: Suggest) -> Any:
        """Asks `suggest` for each searched parameter that is active, and returns the trial's values."""
        raise NotImplementedError

    def configure(self, params: Params) -> Any:
        """What a trial with these parameters runs. Raises `InputError` if one is missing."""
        raise NotImplementedError

    def spell_out(self, params: Params) -> dict[str, Scalar]:
        """Every setting of the trial, fixed or searched, under each name that a space might draw it by."""
        raise NotImplementedError

    def dimensions(self) -> dict[str, Dimension]:
        """Every searched parameter that can be active."""
        raise NotImplementedError

    @classmethod
    def from_stored(cls, written: Any) -> Self:
        """With the meaning that it had when it was stored, which the same words in a file may have lost."""
        return cls.model_validate(written, context=STORED)

    def with_secrets(self, config: Any) -> Any:
        """The configuration of a stored space, which has no secrets, with those that this one has."""
        return config

    def defaults(self) -> dict[str, Scalar]:
        """The values of the searched parameters that the user gave a `default`, as `fill` takes them.

        A default among a choice's own settings selects that choice, or the first of several.
        """
        dimensions = self.dimensions()
        given = {name: each.default for name, each in dimensions.items() if each.default is not OUTSIDE}
        if not given:
            return {}
        for name, each in dimensions.items():
            for value in each.settings if isinstance(each, Choice) else ():
                if any(other.startswith(f"{name}.{value}.") for other in given):
                    given.setdefault(name, value)
        return {name: value for name, value in self.middle(self.with_implied(given)).items() if name in given}

    def starts(self) -> Sequence[Mapping[str, Any]]:
        """Configurations that are known to be good, to try after those that the user asks for."""
        return [defaults] if (defaults := self.defaults()) else ()

    def ungrouped(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """A `start_with` entry, with the values of its groups under their dotted names."""
        return dict(written)

    def with_implied(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """A `start_with` entry, with the parameters that follow from it."""
        return dict(written)

    def epochs_of(self, params: Params, default: int) -> int | None:
        """The most that the trial may run, where that is known. `default` is `training.epochs`."""
        return None

    def can_change(self, name: str) -> bool:
        """Whether a trial can go on from its checkpoint with another value of this parameter."""
        return True

    def sample(self, suggest: Suggest) -> Params:
        """Draw one trial's active, searched parameters."""
        params: dict[str, Scalar] = {}
        self.walk(lambda name, dimension: params.setdefault(name, suggest(name, dimension)))
        return params

    def walk_with(self, params: Params) -> Any:
        def look_up(name: str, _: Dimension) -> Scalar:
            if name not in params:
                raise InputError(f'The trial has no value for "{name}": it was drawn from another space.')
            return params[name]

        return self.walk(look_up)

    def fill(self, given: Mapping[str, Any], suggest: Suggest) -> Params:
        """Like `sample`, but it keeps the values of `given` that lie in the space."""

        def choose(name: str, dimension: Dimension) -> Scalar:
            value = dimension.member(given.get(name, OUTSIDE))
            return suggest(name, dimension) if value is OUTSIDE else value

        return self.sample(choose)

    def middle(self, given: Mapping[str, Any]) -> Params:
        """`fill`, with the middle of its range for each value that is not given."""
        return self.fill(given, lambda _, dimension: dimension.at_quantile(0.5))

    def every_configuration(self) -> Iterator[Params]:
        """Counts through the conditional space like an odometer. A continuous range takes only its middle."""
        digits: list[int] = []
        sizes: list[int] = []

        def suggest(_: str, dimension: Dimension) -> Scalar:
            sizes.append(dimension.size or 1)
            digits.extend([0] * (len(sizes) - len(digits)))
            return dimension.nth(digits[len(sizes) - 1]) if dimension.size else dimension.at_quantile(0.5)

        while True:
            sizes.clear()
            yield self.sample(suggest)
            while digits and digits[-1] == sizes[len(digits) - 1] - 1:
                digits.pop()
            if not digits:
                return
            digits[-1] += 1
