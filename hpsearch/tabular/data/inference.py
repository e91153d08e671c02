"""What sways the reading of a table, besides its cells and the `data` section."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Inference:
    objective: str | None = None
    """A metric. Where no task is declared, one that it fits comes first."""
    uninferred: Mapping[str, str] = field(default_factory=dict)
    """The kinds that a column gets only by being listed, each with the reason to give."""
    short_texts: Collection[str] | None = None
    """The only columns that are `short_text` without being listed. None leaves that to the labels."""
    lone_truth_is_boolean: bool = False
    """Whether `yes` beside `none` is a boolean with gaps, as some stored studies have it."""
