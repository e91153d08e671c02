import keras
import keras_tuner


class Margins(keras_tuner.HyperModel):
    def build(self, hp):
        model = keras.Sequential()
        kind = hp.Choice("kind", ["linear", "deep"])
        with hp.conditional_scope("kind", ["deep"]):
            if kind == "deep":
                model.add(keras.layers.Dense(hp.Int("units", 4, 12, step=2), activation="tanh"))
        model.add(keras.layers.Dense(1, use_bias=hp.Boolean("bias")))
        rate = hp.Float("learning_rate", 1e-2, 6e-2, sampling="log")
        model.compile(keras.optimizers.Adam(rate), loss="mse")
        return model
