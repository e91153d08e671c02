"""Every combination. Drawing at random without repeats, until none is left, is a shuffled grid."""

from collections.abc import Iterator, Mapping

from hpsearch.base.errors import SettingError
from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Dimension
from hpsearch.config.settings import Settings
from hpsearch.search.samplers.base import Sampler


class Grid(Sampler):
    @classmethod
    def check(cls, settings: Settings) -> None:
        _refuse_continuous(settings.space.dimensions())

    def candidates(self, number: int, name: str, dimension: Dimension) -> Iterator[Scalar]:
        _refuse_continuous({name: dimension})
        return super().candidates(number, name, dimension)


def _refuse_continuous(dimensions: Mapping[str, Dimension]) -> None:
    if endless := [name for name, each in dimensions.items() if each.size is None]:
        problem = f"a grid needs a list of values, or a range with a step, for {', '.join(endless)}."
        raise SettingError(("study", "sampler"), problem)
