import gc
import sys

from hpsearch.executors.local import LocalExecutor


def test_what_is_hidden_while_preloading_can_be_imported_later(tmp_path, monkeypatch):
    (tmp_path / "boto3.py").write_text("")
    (tmp_path / "eager.py").write_text("try:\n    import boto3\nexcept ImportError:\n    boto3 = None\n")
    monkeypatch.syspath_prepend(tmp_path)

    def look():
        return sys.modules["eager"].boto3, __import__("boto3").__name__, gc.isenabled()

    with LocalExecutor(1, ["eager"]) as executor:
        assert executor.map([look]) == [(None, "boto3", True)]
