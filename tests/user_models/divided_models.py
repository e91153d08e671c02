"""Trainings that are hard to divide, and how far each ends from its undivided self."""

from contextlib import nullcontext

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from hpsearch.models.keras_tuner.dividing import Divider
from hpsearch.networks.replicas import replicas_for

RANDOM = np.random.default_rng(0)
# In batches of 7, the replicas' parts are uneven, and the last batch has fewer rows than replicas.
X, Y = RANDOM.normal(size=(15, 4)).astype("float32"), RANDOM.integers(3, size=15)
FIT = {"batch_size": 7, "epochs": 2, "verbose": 0}


class Noisy(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(3)

    def call(self, x):
        self.add_loss(0.01 * ops.sum(ops.square(x)))
        return x + keras.random.normal(ops.shape(x), seed=self.seeds)


def two_outputs():
    inputs = keras.Input((4,))
    hidden = layers.Dense(6, use_bias=False, kernel_regularizer="l2", activity_regularizer="l1")(inputs)
    hidden = Noisy()(layers.Dropout(0.3)(layers.BatchNormalization()(hidden)))
    model = keras.Model(inputs, [layers.Dense(3)(hidden), layers.Dense(1)(hidden)])
    spread = lambda labels, outputs: ops.max(ops.abs(labels - outputs))  # noqa: E731
    losses = [keras.losses.SparseCategoricalCrossentropy(from_logits=True), spread]
    model.compile(keras.optimizers.SGD(0.1, global_clipnorm=1), losses, loss_weights=[1, 0.3])
    model.fit(X, [Y, X[:, :1]], sample_weight=[np.abs(X[:, 1]), np.ones(15)], **FIT)
    return model


def masked_sequences():
    model = keras.Sequential([keras.Input((4,), dtype="int32"), layers.Embedding(4, 3, mask_zero=True)])
    for layer in (layers.Dropout(0.2), layers.Dense(1)):
        model.add(layer)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    words = np.random.default_rng(1).integers(4, size=(15, 4))
    model.fit(words, X[..., None], **FIT)
    return model


class Autoencoder(keras.Model):
    def __init__(self, penalises_slope=False):
        super().__init__()
        self.encoder = keras.Sequential([keras.Input((4,)), layers.Dense(2, "tanh")])
        self.decoder = keras.Sequential([keras.Input((2,)), layers.Dense(4)])
        self.penalises_slope = penalises_slope

    def train_step(self, x):
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(x)
                loss = tf.reduce_sum(tf.square(self.decoder(self.encoder(x)) - x))
            loss += tf.norm(inner.gradient(loss, x)) if self.penalises_slope else 0
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def own_train_step(**options):
    model = Autoencoder(**options)
    model.compile(keras.optimizers.SGD(0.01))
    model.fit(X, **FIT)
    return model


def own_loop():
    model = keras.Sequential([keras.Input((4,)), layers.Dropout(0.5), layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.1)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - 1))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    step(X[:7])
    tf.function(step)(X[7:])
    return model


def difference(train, strategy):
    divider, weights = Divider(replicas_for(strategy)), []
    for context in (nullcontext(), divider.in_effect()):
        keras.utils.set_random_seed(0)
        with context:
            weights.append(np.concatenate([each.ravel() for each in train().get_weights()]))
    assert divider.has_divided and divider.replicas.count == 2
    return float(np.abs(weights[0] - weights[1]).max())
