"""How local workers share GPUs. No GPU is used: only the environment that selects one."""

import os
from functools import partial

import psutil
import pytest

from hpsearch.errors import RunError
from hpsearch.workers.gpus import visible_gpus
from hpsearch.workers.local import LocalExecutor


@pytest.mark.parametrize(
    ("chosen", "gpus"), [(None, ["GPU-a", "GPU-b"]), ("3, 1,-1,2", ["3", "1"]), ("", [])]
)
def test_the_visible_gpus_are_found(tmp_path, monkeypatch, chosen, gpus):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho GPU-a; echo GPU-b")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert visible_gpus() == gpus


def test_each_worker_has_its_own_gpu_and_its_successor_inherits_it():
    def devices(executor):
        return sorted(psutil.Process(w.process._process.pid).environ()[name] for w in executor._pool)

    name = "CUDA_VISIBLE_DEVICES"
    with LocalExecutor(2, gpus=["GPU-a", "GPU-b"]) as executor:
        assert devices(executor) == ["GPU-a", "GPU-b"]
        with pytest.raises(RunError):
            executor.map([partial(os._exit, 1)])
        executor.poll(0)
        assert devices(executor) == ["GPU-a", "GPU-b"]
