"""The Keras optimizer that a `Config` names, for the epoch loop's one flat variable.

Adam, AdamW, RMSprop and SGD take their step in one of TensorFlow's fused kernels, not in twenty operations.
"""

import keras
import tensorflow as tf

from hpsearch.models.settings.config import Config
from hpsearch.tabular.metrics import Tensor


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
        # In the order of `variables`, where that comes last.
        self.moment_names = (
            ("ms", "mg", "mom") if self.centered and not self.momentum else ("ms", "mom", "mg")
        )

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        moments = dict(zip(self.moment_names, _moments(self), strict=False))
        apply = tf.raw_ops.ResourceApplyCenteredRMSProp if self.centered else tf.raw_ops.ResourceApplyRMSProp
        settings = {"lr": learning_rate, "rho": self.rho, "momentum": self.momentum, "epsilon": self.epsilon}
        apply(var=variable.handle, grad=gradient, **moments, **settings)


class _SGD(keras.optimizers.SGD):  # type: ignore[misc]
    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if not self.momentums:
            tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=learning_rate, delta=gradient)
            return
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=self.momentums[0].value.handle,
            lr=learning_rate,
            grad=gradient,
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )


_FUSED = {"Adam": _Adam, "AdamW": _AdamW, "RMSprop": _RMSprop, "SGD": _SGD}
