"""What an export is made from. No TensorFlow, so that the parent process can put it together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hpsearch.base.objective import Array
from hpsearch.base.trial import Params
from hpsearch.models.settings.config import Config
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.examples import Examples
from hpsearch.tabular.tasks.base import HeldOut, OutputOptions


@dataclass(frozen=True)
class TrainedNetwork:
    config: Config
    params: Params
    weights: list[Array]
    share: float
    predictions: Array | None = None
    """What it gave for the validation rows when it was trained."""


@dataclass(frozen=True)
class Unseen:
    """Rows, and a network as it was before it was retrained on them."""

    rows: Examples
    on: str
    """Their role: `training` where the trial's weights or the validation rows are not at hand."""
    network: TrainedNetwork | None = None
    """None stands for the exported model as a whole."""


@dataclass(frozen=True)
class ExportPlan:
    networks: Sequence[TrainedNetwork]
    dataset: Dataset
    formats: Sequence[str]
    metrics: Sequence[str]
    sample: Examples
    """The rows that each format is verified on."""
    test: Examples | None
    info: Mapping[str, Any]
    """What the search knows for info.json."""
    history: Mapping[str, Any]
    unseen: Unseen | None = None
    """Where there are no test rows, the columns are weighed on these."""
    held_out: HeldOut | None = None
    """All that calibration, a threshold and intervals are fitted on. `Dataset.held_out` makes it."""
    options: OutputOptions = field(default_factory=OutputOptions)
