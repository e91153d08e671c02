"""Noisy waves, and one network that tells both their shape and their frequency."""

import keras
import numpy as np
from keras import layers

LENGTH = 32


def waves(count, random):
    shape, frequency = random.integers(2, size=count), random.uniform(1, 4, count)
    sines = np.sin(2 * np.pi * frequency[:, None] * np.linspace(0, 1, LENGTH))
    samples = np.where(shape[:, None], np.sign(sines), sines) + random.normal(0, 0.1, sines.shape)
    return samples, {"shape": shape, "frequency": frequency}


def load():
    random = np.random.default_rng(0)
    return {"train": waves(1500, random), "validation": waves(300, random), "test": waves(300, random)}


def build(hp):
    samples = keras.Input((LENGTH,))
    x = layers.Dense(hp.Int("units", 32, 64, step=16), use_bias=False)(samples)
    x = layers.BatchNormalization(momentum=0.8)(x)  # The default needs hundreds of steps to settle.
    x = layers.Dropout(hp.Choice("dropout", [0.05, 0.1]))(layers.ReLU()(x))
    shape, frequency = layers.Dense(2, "softmax", name="shape"), layers.Dense(1, name="frequency")
    model = keras.Model(samples, {"shape": shape(x), "frequency": frequency(x)})
    model.compile(
        keras.optimizers.Adam(hp.Float("learning_rate", 5e-3, 2e-2, sampling="log")),
        loss={"shape": "sparse_categorical_crossentropy", "frequency": "mse"},
        metrics={"shape": ["accuracy"], "frequency": ["mae"]},
    )
    return model
