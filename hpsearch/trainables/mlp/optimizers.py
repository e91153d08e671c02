"""The Keras optimizer that a `Config` names, for the epoch loop's one flat variable.

Adam, AdamW and RMSprop take their step in one of TensorFlow's fused kernels, not in twenty operations.
"""

import keras
import tensorflow as tf

from hpsearch.metrics import Tensor
from hpsearch.spec.config import Config


def build_optimizer(config: Config) -> keras.Optimizer:
    name = config.optimizer.name
    return (_FUSED.get(name) or getattr(keras.optimizers, name))(**optimizer_settings(config))


def optimizer_settings(config: Config) -> dict[str, float]:
    settings = {"learning_rate": float(config.learning_rate)}
    if config.weight_decay or config.optimizer.name == "AdamW":  # which has a default other than 0
        settings["weight_decay"] = float(config.weight_decay)
    if config.gradient_clip:
        settings["global_clipnorm"] = config.gradient_clip
    for key, value in config.optimizer.settings.items():
        # Keras refuses a whole number where it expects a float, such as `momentum: 0`.
        settings[key] = value if isinstance(value, bool) else float(value)
    return settings


def _moments(optimizer: keras.Optimizer) -> list[Tensor]:
    return [variable.value.handle for variable in optimizer.variables if variable.ndim]


class _Adam(keras.optimizers.Adam):  # type: ignore[misc]
    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if self.amsgrad:
            super().update_step(gradient, variable, learning_rate)
            return
        step, (momentum, velocity) = tf.cast(self.iterations + 1, tf.float32), _moments(self)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum,
            v=velocity,
            beta1_power=tf.pow(self.beta_1, step),
            beta2_power=tf.pow(self.beta_2, step),
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class _AdamW(_Adam, keras.optimizers.AdamW):  # type: ignore[misc]
    pass


class _RMSprop(keras.optimizers.RMSprop):  # type: ignore[misc]
    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        if not self.momentum:  # The kernel wants somewhere to keep it all the same.
            self.unused_momentum = self.add_variable_from_reference(variables[0])

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if self.centered:
            super().update_step(gradient, variable, learning_rate)
            return
        velocity, momentum = _moments(self)
        tf.raw_ops.ResourceApplyRMSProp(
            var=variable.handle,
            ms=velocity,
            mom=momentum,
            lr=learning_rate,
            rho=self.rho,
            momentum=self.momentum,
            epsilon=self.epsilon,
            grad=gradient,
        )


_FUSED = {"Adam": _Adam, "AdamW": _AdamW, "RMSprop": _RMSprop}
