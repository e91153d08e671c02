"""The learning rate at each step of training."""

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.models.settings.config import Config, Part

_SETTLED = 0.95


def learning_rates(config: Config, epoch: int, steps: int) -> Array:
    """The rates for the steps of one epoch, counted from 1.

    They follow the share of `config.epochs` that is done, so retraining on more rows keeps the same curve.
    """
    progress = (epoch - 1 + (np.arange(steps) + 0.5) / steps) / config.epochs
    return (config.learning_rate * _factor(config, progress)).astype(np.float32)


def first_settled_epoch(config: Config) -> int:
    """The epoch by which the rate has warmed up and made 95% of its fall.

    Before it, a run's score says little about how it will end, so by default nothing stops it.
    """
    if config.schedule.name == "constant":
        return max(1, int(np.ceil(config.warmup * config.epochs)))
    progress = np.linspace(config.warmup, 1, 1001)
    fall = 1 - _factor(config, progress)
    return max(1, int(np.ceil(progress[np.argmax(fall >= _SETTLED * fall[-1])] * config.epochs)))


def _factor(config: Config, progress: Array) -> Array:
    decayed = _decay(config.schedule, np.clip((progress - config.warmup) / (1 - config.warmup), 0, 1))
    return decayed * np.minimum(progress / config.warmup, 1) if config.warmup else decayed


def _decay(schedule: Part, done: Array) -> Array:
    """From 1 where `done` is 0, to the schedule's final share of the rate where it is 1."""
    setting = schedule.settings.get
    factor: Array
    match schedule.name:
        case "cosine":
            final = setting("final", 0.0)
            factor = final + (1 - final) * (1 + np.cos(np.pi * done)) / 2
        case "exponential":
            factor = setting("final", 0.01) ** done
        case "inverse_sqrt":
            factor = (1 + (setting("final", 0.1) ** -2 - 1) * done) ** -0.5
        case "step":
            drops = setting("drops", 2)
            factor = setting("factor", 0.1) ** np.minimum(np.floor(done * (drops + 1)), drops)
        case _:
            factor = np.ones_like(done)
    return factor
