"""Mixed precision: the arithmetic of the hidden layers in 16 bits, and the weights in float32."""

import keras

_EXACT = ("frequencies", "output", "label_units")
"""Two or three digits are too few for an angle or a prediction."""


def apply_precision(network: keras.Model, precision: str) -> None:
    if precision == "float32":
        return
    for layer in network.layers:
        if layer.name not in _EXACT and not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = precision


def with_loss_scaling(optimizer: keras.Optimizer, precision: str) -> keras.Optimizer:
    # Small gradients round to zero in float16. bfloat16 has the range of float32.
    return keras.optimizers.LossScaleOptimizer(optimizer) if precision == "mixed_float16" else optimizer
