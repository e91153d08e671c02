"""KerasTuner models for scikit-learn's digits (Alpaydin and Kaynak)."""

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits


def small_images():
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order] / 16).astype("float32"), digits.target[order]
    return {"train": (images[:1400], labels[:1400]), "validation": (images[1400:], labels[1400:])}


def large_images():
    return {role: (x.repeat(4, 1).repeat(4, 2), y) for role, (x, y) in small_images().items()}


def convolutional(x, *widths):
    x = layers.Reshape((*x.shape[1:], 1))(x)
    for width in widths:
        x = layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x))
        x = layers.MaxPooling2D()(layers.ReLU()(x))
    return layers.Flatten()(x)


def attention(x, width):
    x = layers.Dense(width)(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, width // 4)(x, x))
    return layers.Flatten()(x)


BODIES = {
    "convolutional": lambda x, width: convolutional(x, width, width),
    "recurrent": lambda x, width: layers.LSTM(width)(x),
    "attention": attention,
}


def small_model(hp):
    return compiled(hp, keras.Input((8, 8)), BODIES[hp.Choice("body", list(BODIES))])


def large_model(hp):
    return compiled(hp, keras.Input((32, 32)), lambda x, width: convolutional(x, width, 2 * width, 4 * width))


def compiled(hp, inputs, body):
    features = layers.Dropout(hp.Float("dropout", 0.05, 0.4))(body(inputs, hp.Int("width", 8, 48, step=4)))
    model = keras.Model(inputs, layers.Dense(10, "softmax")(features))
    optimizer = keras.optimizers.Adam(hp.Float("rate", 1e-3, 1e-2, sampling="log"))
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return model
