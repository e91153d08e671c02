"""A running average of a network's weights, which is scored and kept in their place.

At a high learning rate the weights jitter. The best epoch would then be a lucky one, and retraining would not
share its luck.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.networks.batches import Batches
from hpsearch.networks.epoch import EpochLoop

_UPDATES_AN_EPOCH, _FEWEST_STEPS = 4, 16
_MEMORY = 0.8
"""The share of the average that an update keeps, at the peak of the learning rate."""


@dataclass
class WeightAverage:
    loop: EpochLoop
    peak_rate: float
    values: list[Array]

    def train(self, batches: Batches, rates: Array, epoch: int, *, xla: bool) -> float:
        """As `EpochLoop.train`, with an update after each stretch of steps."""
        steps, total = len(rates), 0.0
        size = min(steps, max(_FEWEST_STEPS, steps // _UPDATES_AN_EPOCH))
        starts = range(0, steps, size)
        for count, start in enumerate(starts, (epoch - 1) * len(starts)):
            own, stretch = (
                rates[start : start + size],
                Batches(*(each[start : start + size] for each in batches)),
            )
            # XLA would compile anew for the few steps that are left over.
            total += len(own) * self.loop.train(stretch, own, xla=xla and len(own) == size)
            self.update(count, own[-1])
        return total / steps

    def update(self, count: int, rate: float) -> None:
        """After `count` others. It forgets the untrained weights, and follows closely at a low rate."""
        taken = 1 - min(_MEMORY, count / (count + 3)) * math.sqrt(rate / self.peak_rate)
        pairs = zip(self.values, self.loop.model_state(), strict=True)
        # Whole numbers are the seeds of dropout.
        self.values = [
            old + np.float32(taken) * (new - old) if new.dtype.kind == "f" else new for old, new in pairs
        ]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        trained = self.loop.model_state()
        self.loop.restore_model(self.values)
        yield
        self.loop.restore_model(trained)
