"""The Keras optimizer that a `Config` names."""

import keras

from hpsearch.spec.config import Config


def build_optimizer(config: Config) -> keras.Optimizer:
    settings = {"learning_rate": float(config.learning_rate)}
    if config.weight_decay:
        settings["weight_decay"] = config.weight_decay
    if config.gradient_clip:
        settings["global_clipnorm"] = config.gradient_clip
    for key, value in config.optimizer.settings.items():
        # Keras refuses a whole number where it expects a float, such as `momentum: 0`.
        settings[key] = value if isinstance(value, bool) else float(value)
    return getattr(keras.optimizers, config.optimizer.name)(**settings)
