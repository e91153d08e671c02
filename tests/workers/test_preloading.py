import gc
import sys

from hpsearch.workers.local import local_pool


def test_what_is_hidden_while_preloading_can_be_imported_later(tmp_path, monkeypatch):
    (tmp_path / "boto3.py").write_text("")
    (tmp_path / "eager.py").write_text("try:\n    import boto3\nexcept ImportError:\n    boto3 = None\n")
    monkeypatch.syspath_prepend(tmp_path)

    def look():
        return sys.modules["eager"].boto3, __import__("boto3").__name__, gc.isenabled()

    with local_pool(1, ["eager"]) as pool:
        assert pool.map([look]) == [(None, "boto3", True)]


def test_signal_processing_is_loaded_only_when_used():
    def look():
        before = "scipy.stats" in sys.modules
        return before, sys.modules["keras.src.utils.audio_dataset_utils"].signal.resample(
            [1.0, 1.0], 3
        ).round(6).tolist()

    with local_pool(1, ["hpsearch.trainables.mlp.trainer"]) as pool:
        assert pool.map([look]) == [(False, [1, 1, 1])]
