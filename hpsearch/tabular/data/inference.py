"""What sways the reading of a table, besides its cells and the `data` section."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Inference:
    objective: str | None = None
    """A metric. Where no task is declared, one that it fits comes first."""
    uninferred: Mapping[str, str] = field(default_factory=dict)
    """The kinds that a column gets only by being listed, each with the reason to give."""
    reads_pieces: bool = True
    """Whether loosely typed names may become `short_text`, in place of categories or an identifier."""
    lone_truth_is_boolean: bool = False
    """Whether `yes` beside `none` is a boolean with gaps, as some stored studies have it."""
