"""The `data` section."""

from typing import Annotated, Literal

from pydantic import Field

from hpsearch.metrics import Task
from hpsearch.spec.section import Location, OneOrMany, Section, Whole

Files = Annotated[tuple[Location, ...], OneOrMany, Field(min_length=1)]
Columns = Annotated[tuple[str, ...], OneOrMany]


class Features(Section):
    numeric: Columns = ()
    ordinal: Columns = ()
    one_hot: Columns = ()
    embedding: Columns = ()
    rest: Literal["drop", "infer"] = "drop"


class DataSettings(Section):
    train: Files
    validation: float | Files = 0.2
    test: float | Files | None = None
    label: str
    task: Task | None = None
    weight: str | None = None
    drop: Columns = ()
    features: Features | None = None
    folds: Annotated[Whole, Field(ge=2, le=20)] | None = None
    """Cross-validate every trial over this many folds of the training and validation rows."""
    seed: Annotated[Whole, Field(ge=0)] = 0
    """Seeds the split. It is apart from `study.seed`, so that studies with other seeds stay comparable."""
