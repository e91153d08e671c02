import pytest

from tests.user_models.running import run, settings_with

CODE = """
class Shallowest(keras_tuner.applications.HyperResNet):
    def declare_hyperparameters(self, hp):
        for name, value in {"version": "v1", "conv3_depth": 4, "conv4_depth": 6, "optimizer": "sgd"}.items():
            hp.Fixed(name, value)
        hp.Fixed("learning_rate", 0.001)

model = Shallowest(input_shape=(8, 8, 1), classes=2)

def load():
    return {"train": (np.random.default_rng(0).normal(size=(10, 8, 8, 1)), np.eye(2)[np.arange(10) % 2])}
"""


@pytest.mark.slow
def test_keras_tuners_own_resnet_runs(tmp_path):
    finished, _ = run(settings_with(tmp_path, CODE, {"training": {"epochs": 1}}), export=False)
    assert finished.best.params["pooling"] in ("avg", "max")
    assert finished.best.metrics["parameters"] > 20_000_000
