"""A KerasTuner HyperModel with a conditional scope. It needs nothing of hpsearch."""

import keras
import keras_tuner
from keras import layers


class Delays(keras_tuner.HyperModel):
    def build(self, hp):
        model = keras.Sequential()
        kind = hp.Choice("kind", ["linear", "deep"])
        with hp.conditional_scope("kind", ["deep"]):
            if kind == "deep":
                for index in range(hp.Int("layers", 1, 2)):
                    model.add(layers.Dense(hp.Int(f"units_{index}", 16, 64, step=16), activation="relu"))
                if hp.Boolean("dropout"):
                    model.add(layers.Dropout(0.1))
        model.add(layers.Dense(1))
        rate = hp.Float("learning_rate", 3e-3, 1e-1, sampling="log")
        model.compile(keras.optimizers.Adam(rate), loss="mae")
        return model
