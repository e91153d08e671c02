"""How workers share GPUs. No GPU is used: only the environment that selects one, and the messages."""

import os
import sys
from functools import partial
from unittest import mock

import psutil
import pytest

from hpsearch.errors import RunError
from hpsearch.workers.devices import describe_devices
from hpsearch.workers.local import LocalLauncher, local_pool
from hpsearch.workers.pool import Pool
from hpsearch.workers.resources import visible_gpus


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho GPU-a; echo GPU-b")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("chosen", "gpus"), [(None, ["GPU-a", "GPU-b"]), ("3, 1,-1,2", ["3", "1"]), ("", [])]
)
def test_the_visible_gpus_are_found(two_cards, monkeypatch, chosen, gpus):
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert visible_gpus() == gpus


def test_each_worker_has_its_own_gpu_and_its_successor_inherits_it():
    def devices(pool):
        return sorted(psutil.Process(w.worker._process.pid).environ()[name] for w in pool._slots)

    name = "CUDA_VISIBLE_DEVICES"
    with local_pool(2, gpus=["GPU-a", "GPU-b"]) as pool:
        assert devices(pool) == ["GPU-a", "GPU-b"]
        with pytest.raises(RunError):
            pool.map([partial(os._exit, 1)])
        pool.poll(0)
        assert devices(pool) == ["GPU-a", "GPU-b"]


def test_a_card_that_tensorflow_cannot_use_gets_one_warning_with_the_remedy(two_cards):
    said = []
    with Pool(LocalLauncher(1, ["tensorflow"], ["GPU-a"]), said.append) as pool:
        pool.map([os.getpid])
    device, warning = said
    assert device == "Training on the CPU."
    assert "NVIDIA GPU that TensorFlow cannot use" in warning and 'pip install ".[gpu]"' in warning


def test_devices_are_named_and_a_hidden_card_gets_no_warning(two_cards, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", tf := mock.Mock())
    tf.config.experimental.get_device_details.return_value = {"device_name": "NVIDIA L4"}
    tf.config.list_physical_devices.return_value = ["first", "second"]
    assert describe_devices() == ["Training on 2 x NVIDIA L4."]
    tf.config.list_physical_devices.return_value = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert describe_devices() == ["Training on the CPU."]


def test_workers_that_say_the_same_are_heard_once(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text(
        "from unittest.mock import Mock\nconfig = Mock(list_physical_devices=lambda kind: [])"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    said = []
    with Pool(LocalLauncher(2, ["tensorflow"], []), said.append) as pool:
        while pool._doing("start"):
            pool.poll(1)
    assert said == ["Training on the CPU."]
