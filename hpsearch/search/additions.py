"""Checks a configuration that the user adds to a study, against the space that the study searches."""

from collections.abc import Mapping
from typing import Any

from hpsearch.base.errors import InputError, SettingError, did_you_mean
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import OUTSIDE, Dimension
from hpsearch.config.requirements import Requirements
from hpsearch.search.checking import as_params
from hpsearch.storage.view import StudyView


def checked_params(study: StudyView, entry: Mapping[str, Any]) -> Params:
    space, drawn = study.spaces.current, _drawn_by_code(study)
    if not (written := space.ungrouped(entry)):
        raise InputError("Give at least one value, such as lr=0.01.")
    known = [*space.dimensions(), *drawn]
    try:
        declared = as_params({name: value for name, value in written.items() if name not in drawn}, space)
        later = {name: _member(name, value, drawn[name]) for name, value in written.items() if name in drawn}
    except SettingError as error:
        name = str(error.key[-1])
        is_unknown = drawn and name not in known and "no such parameter" in error.problem
        problem = f"no trial has had it. {did_you_mean(name, known)}" if is_unknown else error.problem
        raise InputError(f"Nothing was added. {name}: {redacted(problem)}") from None
    rules = Requirements(study.stored_settings.get("study", {}).get("require", ()), space)
    if refusal := rules.refusal(declared):
        raise InputError(f"Nothing was added: {refusal}")
    return dict(sorted(declared.items())) | later


def _drawn_by_code(study: StudyView) -> dict[str, list[Dimension]]:
    """The parameters that trials have defined as they ran, each with the dimensions that it has had."""
    found: dict[str, list[Dimension]] = {}
    for record in study.trials():
        declared = study.space(record.number).dimensions().keys() | study.spaces.dimensions.keys()
        for name, dimension in study.history.trials[record.number].dimensions.items():
            if name not in declared and dimension not in found.setdefault(name, []):
                found[name].append(dimension)
    return found


def _member(name: str, value: Any, dimensions: list[Dimension]) -> Scalar:
    for dimension in reversed(dimensions):
        if (member := dimension.member(value)) is not OUTSIDE:
            return member
    raise SettingError((name,), f"{value!r} is outside the space, which has {dimensions[-1].as_written()}.")
