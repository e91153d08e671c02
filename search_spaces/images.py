"""Noisy images of bars, and a small convolutional network that tells which way they lie."""

import keras
import keras_tuner
import numpy as np
from keras import layers

SIZE = 12


def bars(count, random):
    labels = random.integers(3, size=count)
    images = random.normal(0, 0.6, (count, SIZE, SIZE, 1)).astype("float32")
    along = np.arange(SIZE)
    for image, label, at in zip(images, labels, random.integers(SIZE, size=count), strict=True):
        image[[(at, along), (along, at), (along, (along + at) % SIZE)][label]] += 1
    return images, labels


def load():
    random = np.random.default_rng(0)
    return {"train": bars(600, random), "validation": bars(200, random), "test": bars(200, random)}


class Bars(keras_tuner.HyperModel):
    def build(self, hp):
        inputs = keras.Input((SIZE, SIZE, 1))
        filters = hp.Int("filters", 8, 32, step=2, sampling="log")
        x = layers.Conv2D(filters, hp.Choice("kernel", [3, 5]), activation="relu")(inputs)
        x = layers.GlobalMaxPooling2D()(x)
        model = keras.Model(inputs, layers.Dense(3, activation="softmax")(x))
        rate = hp.Float("learning_rate", 3e-3, 3e-2, sampling="log")
        model.compile(keras.optimizers.Adam(rate), loss="sparse_categorical_crossentropy")
        return model

    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, batch_size=hp.Choice("batch_size", [32, 64]), **kwargs)
