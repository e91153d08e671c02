"""The `study` section."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hpsearch.spec.section import Duration, Section, Whole


class StudySettings(Section):
    name: str = "study"
    """Default: the space file's stem."""
    storage: str | None = None
    """A database URL. Default: HPSEARCH_STORAGE, or else SQLite in the output folder."""
    trials: Annotated[Whole, Field(ge=1)] | None = None
    """The total over all workers and restarts. Default: 50, or no limit when there is a timeout."""
    timeout: Duration | None = None
    """The wall clock of one command, retraining and export included."""
    seed: Annotated[Whole, Field(ge=0)] = 0
    sampler: Any = "tpe"
    pruner: Any = "median"
    workers: Annotated[Whole, Field(ge=1)] | Literal["auto"] = "auto"
    start_with: tuple[dict[str, Any], ...] = ()
