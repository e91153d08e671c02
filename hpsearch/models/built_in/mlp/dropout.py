"""Dropout for training, whose random numbers would otherwise take half of a small network's time."""

import keras
import tensorflow as tf

from hpsearch.tabular.metrics import Tensor


class QuickDropout(keras.layers.Dropout):  # type: ignore[misc]
    """For [rows, units]. It draws a number for each row and each unit, and not one for each of their pairs.

    The product of two random odd numbers, modulo 2**32, is uniform again, and is independent of any one other
    product. This is multiplicative hashing (Dietzfelbinger et al., 1997). `rate` may be replaced by a tensor.
    """

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return inputs
        shape, rate = tf.shape(inputs), tf.cast(self.rate, tf.float32)
        drawn = keras.random.randint([tf.reduce_sum(shape), 1], 0, 2**31 - 1, seed=self.seed_generator)
        of_rows, of_units = tf.split(tf.cast(drawn, tf.uint32) * 2 + 1, shape, num=2)
        is_kept = of_rows * tf.reshape(of_units, (1, -1)) >= tf.cast(rate * 2.0**32, tf.uint32)
        factors = tf.cast(is_kept, inputs.dtype) * tf.cast(1 / (1 - rate), inputs.dtype)
        return tf.ensure_shape(inputs * factors, inputs.shape)
