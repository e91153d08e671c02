import gc
import pkgutil
import sys
import typing

import pytest

from hpsearch.launchers.local import local_pool


def test_what_is_hidden_while_preloading_can_be_imported_later(tmp_path, monkeypatch):
    (tmp_path / "boto3.py").write_text("")
    (tmp_path / "eager.py").write_text("try:\n    import boto3\nexcept ImportError:\n    boto3 = None\n")
    monkeypatch.syspath_prepend(tmp_path)

    def look():
        return (
            sys.modules["eager"].boto3,
            __import__("boto3").__name__,
            gc.isenabled(),
            hasattr(typing, "compile"),
        )

    with local_pool(1, ["hpsearch.networks.preloading:start", "eager"]) as pool:
        assert pool.map([look]) == [(None, "boto3", True, False)]


def test_what_reads_sound_is_loaded_only_when_used():
    def look():
        before = {"scipy.stats", "scipy.io.matlab"} & set(sys.modules)
        sound = sys.modules["keras.src.utils.audio_dataset_utils"]
        return before, sound.signal.resample([1.0, 1.0], 3).round(6).tolist(), sound.wavfile.read.__name__

    with local_pool(1, ["hpsearch.networks.preloading:start", "hpsearch.models.built_in.trainer"]) as pool:
        assert pool.map([look]) == [(set(), [1, 1, 1], "read")]


@pytest.mark.parametrize("kind", ["built_in", "keras_tuner"])
def test_what_prints_and_posts_for_keras_is_loaded_only_when_used(kind):
    def look():
        import keras

        before, lines = {"rich", "urllib3"} & set(sys.modules), []
        keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)]).summary(print_fn=lines.append)
        requests = sys.modules["keras.src.callbacks.remote_monitor"].requests
        return before, "Total params: 9" in lines[0], requests.exceptions.RequestException.__name__

    with local_pool(1, ["hpsearch.networks.preloading:start", f"hpsearch.models.{kind}.trainer"]) as pool:
        assert pool.map([look]) == [(set(), True, "RequestException")]


def test_deferred_namespaces_hold_what_tensorflows_own_do():
    def look():
        import tensorflow as tf

        is_loaded = "tensorflow.lite.python.lite" in sys.modules
        from tensorflow.saved_model.experimental import TrackableResource

        named = tf.nn.relu, tf.compat.v1.train.Saver, tf.math.special.dawsn, TrackableResource
        origins = [(each.__module__, each.__name__) for each in named]
        namespaces = [each.name for each in pkgutil.iter_modules(tf._api.v2.__path__)]
        assert not any(hasattr(getattr(tf, name, None), "nonsense") for name in namespaces)
        public = {name: {key for key in dir(getattr(tf, name, None)) if key[0] != "_"} for name in namespaces}
        return is_loaded, origins, public

    with local_pool(
        1, ["hpsearch.networks.preloading:start", "hpsearch.models.built_in.deferred_api", "tensorflow"]
    ) as pool:
        assert pool.map([look]) == [(False, *look()[1:])]
