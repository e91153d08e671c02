"""Refuses the `study` settings that do not fit the space. It needs no database, and no Optuna."""

from hpsearch.errors import SettingError
from hpsearch.spec.settings import Settings
from hpsearch.study import first_trials, points
from hpsearch.study.address import parse_address


def check_study(settings: Settings) -> None:
    parse_address(settings.storage_url)
    endless = [name for name, each in settings.space.dimensions().items() if points.size_of(each) is None]
    if settings.study.sampler.name == "grid" and endless:
        problem = f"a grid needs a list of values, or a range with a step, for {', '.join(endless)}."
        raise SettingError(("study", "sampler"), problem)
    first_trials.start_with(settings.study, settings.space)
