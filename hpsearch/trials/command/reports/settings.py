"""`reports`: where a command's reports are found, and which of them is the trial's value."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from hpsearch.config.section import Section


def _with_named_groups(pattern: str) -> str:
    try:
        names = re.compile(pattern).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {error}.") from None
    if not names:
        raise ValueError(r"put each number in a group with its name, such as (?P<val_loss>\S+).")
    return pattern


class ReportSettings(Section):
    pattern: Annotated[str, AfterValidator(_with_named_groups)] | None = None
    """A regular expression. Only the printed lines that match are read, by its named groups."""
    take: Literal["best", "last"] = "best"
    """Which report is the trial's value."""
