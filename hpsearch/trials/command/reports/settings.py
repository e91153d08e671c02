"""`reports`: where a command's reports are found, and which of them is the trial's value."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hpsearch.base.errors import SettingError
from hpsearch.config.section import OneOrMany, Section
from hpsearch.trials.command.reports.files.places import checked_glob


def _with_named_groups(pattern: str) -> str:
    try:
        names = re.compile(pattern).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {error}.") from None
    if not names:
        raise ValueError(r"put each number in a group with its name, such as (?P<val_loss>\S+).")
    return pattern


Globs = Annotated[tuple[Annotated[str, AfterValidator(checked_glob)], ...], OneOrMany]


class ReportSettings(Section):
    # Left out where it is empty, since these settings are part of a program's version.
    files: Globs = Field(default=(), exclude_if=lambda files: not files)
    """Paths or globs under {trial_dir}: CSV, JSON, JSON lines or TensorBoard events. Default: its output."""
    pattern: Annotated[str, AfterValidator(_with_named_groups)] | None = None
    """A regular expression. Only the printed lines that match are read, by its named groups."""
    take: Literal["best", "last"] = "best"
    """Which report is the trial's value."""

    @model_validator(mode="after")
    def _refuse_two_sources(self) -> Self:
        if self.files and self.pattern:
            raise SettingError(("pattern",), "it chooses printed lines, and with files none are read.")
        return self


def _files_alone(given: Any) -> Any:
    return {"files": given} if isinstance(given, str | list | tuple) else given


Reports = Annotated[
    ReportSettings,
    BeforeValidator(_files_alone, json_schema_input_type=ReportSettings | str | list[str] | None),
]
