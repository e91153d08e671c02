"""How local workers share GPUs. No GPU is used: only the environment that selects one."""

import os
from functools import partial

import psutil
import pytest

from hpsearch.errors import RunError
from hpsearch.workers.local import local_pool
from hpsearch.workers.resources import visible_gpus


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
    def devices(pool):
        return sorted(psutil.Process(w.worker._process.pid).environ()[name] for w in pool._slots)

    name = "CUDA_VISIBLE_DEVICES"
    with local_pool(2, gpus=["GPU-a", "GPU-b"]) as pool:
        assert devices(pool) == ["GPU-a", "GPU-b"]
        with pytest.raises(RunError):
            pool.map([partial(os._exit, 1)])
        pool.poll(0)
        assert devices(pool) == ["GPU-a", "GPU-b"]
