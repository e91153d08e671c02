from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import layers, optimizers

from hpsearch.models.keras_tuner.fast_loop import FastEpochs, is_equivalent
from hpsearch.models.keras_tuner.rows import Arrays
from hpsearch.networks.replicas import Replicas


def compiled(*middle, optimizer=None, loss="mse", outputs=1, activation=None):
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(4, "tanh", kernel_regularizer="l2")
    model = keras.Sequential([keras.Input((3,)), hidden, *middle, layers.Dense(outputs, activation)])
    model.compile(optimizer or optimizers.Adam(0.05), loss)
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"loss": keras.losses.Huber(0.3)},
        {"loss": "binary_crossentropy", "activation": "sigmoid"},
        {"loss": "sparse_categorical_crossentropy", "activation": "softmax", "outputs": 2},
    ],
)
def test_it_reaches_the_weights_of_fit(options):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(21, 3)).astype("float32"), random.random(21).astype("float32")
    rows, fast, plain = Arrays(x, (x[:, 0] > 0).astype("int32")), compiled(**options), compiled(**options)
    assert is_equivalent(fast, Replicas())
    *_, (_, outputs) = FastEpochs(fast, rows._replace(weights=weights), rows, Replicas()).run(
        range(1, 3), 8, 1
    )
    shuffling = np.random.default_rng(1)
    for _ in range(2):
        for batch in np.split(shuffling.permutation(21), [8, 16]):
            plain.train_on_batch(x[batch], rows.labels[batch], sample_weight=weights[batch])
    np.testing.assert_allclose(outputs, plain(x), atol=1e-5)
    np.testing.assert_allclose(fast(x), plain(x), atol=1e-5)


def test_dropout_acts_while_it_trains():
    x = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
    rows, (fast, plain) = Arrays(x, x[:, 0]), (compiled(layers.Dropout(0.5, seed=3)) for _ in range(2))
    list(FastEpochs(fast, rows, rows, Replicas()).run(range(1, 2), 8, 1))
    for batch in np.split(np.random.default_rng(1).permutation(16), 2):
        plain.train_on_batch(x[batch], rows.labels[batch])
    np.testing.assert_allclose(fast(x), plain(x), atol=1e-5)


def images(x):
    x = layers.Normalization(axis=None, mean=1, variance=2)(layers.Reshape((4, 4, 1))(x))
    x = layers.BatchNormalization(momentum=0.5)(layers.SeparableConv2D(4, 3)(layers.ZeroPadding2D()(x)))
    x = layers.GroupNormalization(2)(layers.DepthwiseConv2D(2)(layers.SpatialDropout2D(0.3)(x)))
    return layers.GlobalMaxPooling2D()(layers.UpSampling2D()(layers.Conv2DTranspose(2, 2)(x)))


def sequences(x):
    x = layers.SimpleRNN(3, return_sequences=True)(layers.GaussianNoise(0.1)(x))
    x = layers.Bidirectional(layers.GRU(2, dropout=0.3, return_sequences=True))(x)
    return layers.LSTM(3, recurrent_dropout=0.3)(layers.SpatialDropout1D(0.3)(x))


def attention(x):
    x = x + layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x, use_causal_mask=True)
    x = layers.Average()([layers.Attention(use_scale=True)([x, x]), layers.AdditiveAttention()([x, x])])
    x = layers.Dot(1)([layers.Permute((2, 1))(x), layers.GaussianDropout(0.3)(x)])
    return layers.GlobalMaxPooling1D()(x - keras.ops.mean(x, axis=0))


@pytest.mark.parametrize("body", [images, sequences, attention])
def test_layers_that_look_across_rows_or_steps_reach_the_weights_of_fit_under_a_schedule(body):
    def built(**options):
        keras.utils.set_random_seed(0)
        model = keras.Model(inputs := keras.Input((4, 4)), layers.Dense(1)(body(inputs)))
        model.compile(optimizers.SGD(optimizers.schedules.CosineDecay(0.05, 5), 0.9), "mse", **options)
        return model

    x = np.random.default_rng(0).normal(size=(11, 4, 4)).astype("float32")
    rows, fast, plain = Arrays(x, x[:, 0, 0]), built(), built(run_eagerly=True)
    assert is_equivalent(fast, Replicas())
    *_, (_, outputs) = FastEpochs(fast, rows, rows, Replicas()).run(range(1, 3), 8, 1)
    shuffling = np.random.default_rng(1)
    for _ in range(2):
        for batch in np.split(shuffling.permutation(11), [8]):
            plain.train_on_batch(x[batch], rows.labels[batch])
    for ours, theirs in zip(fast.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(outputs, plain(x), atol=1e-4)


def test_what_might_differ_is_left_to_fit():
    class Own(layers.Dense):
        pass

    class OwnDecay(optimizers.schedules.CosineDecay):
        pass

    models = [
        compiled(layers.Embedding(4, 2), layers.Flatten()),
        compiled(layers.RepeatVector(2), layers.Bidirectional(layers.GRU(2, activity_regularizer="l2"))),
        compiled(Own(2)),
        compiled(layers.Dense(2, kernel_constraint="non_neg")),
        compiled(layers.Dense(2, activity_regularizer="l2")),
        compiled(optimizer=optimizers.Adam(clipnorm=1)),
        compiled(optimizer=optimizers.Lamb()),
        compiled(optimizer=optimizers.SGD(OwnDecay(0.1, 10))),
        compiled(loss=keras.losses.MeanSquaredError(reduction="sum")),
        compiled(loss=keras.losses.Dice()),
        compiled(loss=lambda labels, outputs: keras.ops.std(labels - outputs)),
    ]
    assert [is_equivalent(model, Replicas()) for model in models] == [False] * len(models)
    assert not is_equivalent(compiled(layers.BatchNormalization()), SimpleNamespace(count=2))
