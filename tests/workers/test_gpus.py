"""How workers share GPUs. No GPU is used: only the environment that selects one, and the messages."""

import os
import sys
from contextlib import ExitStack
from functools import cache, partial
from unittest import mock

import psutil
import pytest

from hpsearch.base.errors import RunError
from hpsearch.config.loading import load_settings
from hpsearch.job.planning import open_job
from hpsearch.launchers import workers as starting
from hpsearch.launchers.local import LocalLauncher, local_pool
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.resources import gpu_shares, visible_gpus
from hpsearch.networks.devices import describe_devices
from hpsearch.networks.needs import TensorFlowNeeds
from tests.own_code.searches import LOSS, searched, settings_of
from tests.small_tables import space_file

FAKE_TENSORFLOW = """
import os
from unittest.mock import Mock

cards = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if "good" in name]
config = Mock(list_physical_devices=lambda kind: cards)
config.experimental.get_device_details.return_value = {"device_name": "L4"}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts these cards and slices, by their UUIDs, into a machine with three cores."""

    def install(*names):
        lines = [
            f"  MIG 1g.10gb     Device  {at}: (UUID: {name})"
            if name.startswith("MIG")
            else f"GPU {at}: NVIDIA A100 (PCIe) (UUID: {name})"
            for at, name in enumerate(names)
        ]
        program.write_text('#!/bin/sh\n[ "$*" = -L ] && echo "{}"'.format("\n".join(lines)))
        program.chmod(0o755)

    program = tmp_path / "nvidia-smi"
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(starting, "auto_workers", lambda *_: 3)
    return install


@pytest.fixture
def two_cards(install):
    install("GPU-a", "GPU-b")


@pytest.mark.parametrize(
    ("chosen", "gpus"), [(None, ["GPU-a", "GPU-b"]), ("3, 1,-1,2", ["3", "1"]), ("", [])]
)
def test_the_visible_gpus_are_found(two_cards, monkeypatch, chosen, gpus):
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert visible_gpus() == gpus


def test_a_card_with_mig_slices_counts_as_those(install):
    install("GPU-a", "GPU-b", "MIG-1", "MIG-2", "GPU-c", "MIG-GPU-c/1/0", "GPU-d")
    assert visible_gpus() == ["GPU-a", "MIG-1", "MIG-2", "MIG-GPU-c/1/0", "GPU-d"]


@pytest.mark.parametrize(
    ("workers", "shares"),
    [(1, ["a,b,c,d"]), (2, ["a,b", "c,d"]), (3, [*"abc"]), (4, [*"abcd"]), (9, [*"abcd"])],
)
def test_the_cards_are_divided_equally(workers, shares):
    assert gpu_shares([*"abcd"], workers) == shares


def test_a_command_with_one_worker_sees_every_card(install, tmp_path):
    install("GPU-a", "GPU-b", "GPU-c", "GPU-d")
    (program := tmp_path / "train").write_text(
        f'#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" > {tmp_path}/seen; echo loss=1'
    )
    program.chmod(0o755)
    searched(tmp_path, command=str(program), objective=LOSS, study={"trials": 1})
    assert (tmp_path / "seen").read_text() == "GPU-a,GPU-b,GPU-c,GPU-d\n"


def cards_of_workers(pools):
    return sorted(pools.pool.on_each_worker(lambda: os.environ.get("CUDA_VISIBLE_DEVICES", "unset")))


@pytest.mark.parametrize(
    ("cards", "workers", "strategy", "given"),
    [
        (["bad"], "auto", "single", ["unset"] * 3),
        (["good-a", "good-b"], "auto", "single", ["good-a", "good-b"]),
        (["bad", "good"], "auto", "single", ["good"]),
        (["good-a", "good-b"], 1, "single", ["good-a"]),
        (["good-a", "good-b", "good-c", "good-d"], 2, "mirror", ["good-a,good-b", "good-c,good-d"]),
    ],
)
def test_keras_trials_get_the_cards_that_tensorflow_can_use(
    install, tmp_path, monkeypatch, cards, workers, strategy, given
):
    install(*cards)
    (tmp_path / "tensorflow.py").write_text(FAKE_TENSORFLOW)
    monkeypatch.syspath_prepend(tmp_path)
    layer = {"study": {"workers": workers}, "training": {"distribute_strategy": strategy}}
    settings, _ = load_settings([space_file(tmp_path), layer])
    said = []
    with ExitStack() as stack:
        pools = starting.Workers(
            settings, TensorFlowNeeds.of([], strategy), tmp_path, stack, cache(said.append)
        )
        pools.start()
        pools.settle()
        assert (pools.count, cards_of_workers(pools)) == (len(given), given)
        assert pools.here is pools.pool
    assert sum("cannot use" in each for each in said) == cards.count("bad")


@pytest.mark.slow
def test_the_built_in_network_runs_on_every_core_beside_a_card_that_tensorflow_cannot_use(install, tmp_path):
    install("GPU-a")
    with open_job(load_settings([space_file(tmp_path)])[0], []) as job:
        assert (job.workers.count, cards_of_workers(job.workers)) == (3, ["unset"] * 3)


def test_a_function_keeps_cards_that_tensorflow_cannot_use(two_cards, tmp_path):
    (tmp_path / "tune.py").write_text("def objective(trial): return 1")
    settings = settings_of(tmp_path, function=f"{tmp_path}/tune.py:objective", study={"workers": "auto"})
    with open_job(settings, []) as job:
        assert cards_of_workers(job.workers) == ["GPU-a", "GPU-b"]


def test_with_no_card_no_worker_is_waited_for(install, tmp_path):
    install()
    with mock.patch.object(starting, "local_pool") as local_pool, ExitStack() as stack:
        settings, _ = load_settings([space_file(tmp_path)])
        pools = starting.Workers(settings, TensorFlowNeeds.of([]), tmp_path, stack, print)
        pools.start()
        pools.settle()
    assert (local_pool.call_count, pools.pool.method_calls) == (1, [])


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
    with Pool(LocalLauncher(1, TensorFlowNeeds.of([]).preload, ["GPU-a"]), said.append) as pool:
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
    with Pool(LocalLauncher(2, TensorFlowNeeds.of([]).preload, []), said.append) as pool:
        while pool._doing("start"):
            pool.poll(1)
    assert said == ["Training on the CPU."]
