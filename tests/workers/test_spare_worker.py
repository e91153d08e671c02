"""The worker that a command starts before it has read its settings."""

import os
import sys

import psutil
import pytest
from threadpoolctl import threadpool_info

from hpsearch.launchers import resources
from hpsearch.launchers.local import local_pool, spare_worker


@pytest.fixture
def spare(monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: 2)
    for name in ("OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        monkeypatch.delenv(name, raising=False)
    before = set(psutil.Process().children())
    with spare_worker():
        [process] = set(psutil.Process().children()) - before
        yield process
    assert not process.is_running()


def test_it_becomes_the_worker_that_would_have_been_launched(spare):
    def look():
        blas = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
        told = os.environ["TF_NUM_INTRAOP_THREADS"], os.environ["CUDA_VISIBLE_DEVICES"]
        return os.getpid(), "colorsys" in sys.modules, blas, told

    with local_pool(1, ["colorsys"], gpus=["7"]) as pool:
        assert pool.map([look]) == [(spare.pid, True, {2}, ("2", "7"))]


def test_one_that_died_is_replaced(spare):
    spare.kill()
    with local_pool(1) as pool:
        [pid] = pool.map([os.getpid])
    assert pid not in (spare.pid, os.getpid())


def test_one_that_nothing_takes_is_ended(spare):
    assert spare.is_running()
