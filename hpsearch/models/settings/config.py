"""One point of the space: everything that defines a network and how it is trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hpsearch.models.settings.catalog import KERNEL, MLP
from hpsearch.models.settings.hidden_units import Layers


@dataclass(frozen=True)
class Part:
    """A named choice, such as an optimizer, with the settings that were given for it."""

    name: str
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    """`Space` documents each field."""

    hidden_units: Layers
    optimizer: Part
    loss: Part
    learning_rate: float
    batch_size: int
    epochs: int
    max_teraflops: float
    scaling: str
    numeric_embedding: Part
    category_embedding: int
    dropout: float
    normalization: str
    residual: bool
    heads: int
    l1: float
    l2: float
    weight_decay: float
    gradient_clip: float
    label_smoothing: float
    schedule: Part
    warmup: float
    family: Part = field(default_factory=lambda: Part(MLP, {}))
    linear_path: bool = False
    sample_rows: int = 0
    average_weights: bool = False

    @property
    def holds_training_rows(self) -> bool:
        """Whether they can be read back from its weights."""
        return self.family.name == KERNEL

    @property
    def is_mlp(self) -> bool:
        return self.family.name == MLP
