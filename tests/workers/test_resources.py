"""`resources` on a machine with mock cards, and trials that say that they ran out of GPU memory."""

import os
from contextlib import ExitStack
from unittest import mock

import pytest

from hpsearch.base.errors import InputError, RunError
from hpsearch.base.trial import LOG_FILE, Outcome, TrialResult
from hpsearch.config.loading import load_settings
from hpsearch.launchers import allotment, gpu_memory
from hpsearch.launchers import workers as starting
from hpsearch.networks.needs import TensorFlowNeeds
from hpsearch.trials.needs import Needs
from tests.own_code.searches import LOSS, searched, settings_of
from tests.small_tables import space_file
from tests.study.searching import RATES, outcomes, run, settings_for, trials_of
from tests.workers.test_gpus import FAKE_TENSORFLOW, cards_of_workers, install  # noqa: F401

TORCH = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity"
TENSORFLOW = (
    "tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:\n"
    + '  File "layer.py", line 1, in call\n' * 90
    + "OOM when allocating tensor with shape[4096,4096] and type float on "
    "/job:localhost/replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc\n\t [[{{node dense/MatMul}}]]"
)
JAX = "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes."
TORCHRUN = (
    f"[rank1]: {TORCH}\n[rank0]: RuntimeError: Connection reset by peer\n"
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n" + "=====\n" * 20
)


@pytest.fixture
def machine(install, monkeypatch):  # noqa: F811
    """Four cards, eight cores, and 64 GB of which 40 are free."""
    install(*(f"good-{name}" for name in "abcd"))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(starting, "auto_workers", lambda _, cores: int(8 / cores))
    for name, value in {"usable_cores": 8, "total_memory": 64 * 10**9, "usable_memory": 40 * 10**9}.items():
        monkeypatch.setattr(allotment, name, lambda value=value: value)


def started(stack, folder, resources, workers="auto", needs=None, notice=print):
    study = {"workers": workers, "trials": 99}
    settings = settings_of(folder, command="true", objective=LOSS, resources=resources, study=study)
    pools = starting.Workers(settings, needs or Needs(), folder, stack, notice)
    pools.start()
    return pools


@pytest.mark.parametrize(
    ("resources", "workers", "count"),
    [
        ({}, "auto", 4),
        ({"gpus": 3}, "auto", 1),
        ({"gpus": 0.4}, "auto", 8),
        ({"gpus": 0}, "auto", 8),
        ({"gpus": 0.25, "cpus": 0.5}, "auto", 16),
        ({"gpus": 1, "cpus": 3}, "auto", 2),
        ({"memory": "12GB"}, "auto", 3),
        ({"memory": "50GB"}, "auto", 1),
        ({"gpus": 1}, 2, 2),
        ({"gpus": 2}, 3, 2),
    ],
)
def test_as_many_run_as_there_is_room_for(machine, tmp_path, resources, workers, count):
    said = []
    with mock.patch.object(starting, "local_pool"), ExitStack() as stack:
        assert started(stack, tmp_path, resources, workers, notice=said.append).count == count
    assert len(said) == (workers == 3)


@pytest.mark.parametrize(
    ("gpus", "workers", "cards"),
    [
        (2, "auto", ["good-a,good-b", "good-c,good-d"]),
        (1, 1, ["good-a"]),
        (0.5, 2, ["good-a", "good-b"]),
        (0, 1, [""]),
    ],
)
def test_each_worker_sees_its_cards_and_has_its_threads(machine, tmp_path, gpus, workers, cards):
    with ExitStack() as stack:
        pools = started(stack, tmp_path, {"gpus": gpus, "cpus": 3}, workers)
        assert cards_of_workers(pools) == cards
        assert set(pools.pool.on_each_worker(lambda: os.environ["OMP_NUM_THREADS"])) == {"3"}


def test_trials_share_a_card(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    with ExitStack() as stack:
        assert cards_of_workers(started(stack, tmp_path, {"gpus": 0.5})) == ["2", "2"]


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"gpus": 5}, "resources.gpus: a trial needs 5 GPUs, and this machine has 4"),
        ({"cpus": 9}, "resources.cpus: a trial needs 9 cores, and this machine has 8"),
        ({"memory": "1TB"}, "needs 1,000.0 GB, and this machine has 64.0 GB"),
        ({"memory": 32}, "with its unit"),
        ({"memory": "a lot"}, "with its unit"),
        ({"gpus": 1.5}, "a whole number, or a fraction below 1"),
    ],
)
def test_too_much_is_refused(machine, tmp_path, resources, message):
    with pytest.raises(InputError, match=message), ExitStack() as stack:
        started(stack, tmp_path, resources)


def test_a_keras_trial_needs_mirror_for_several_cards_and_cards_that_work(install, tmp_path, monkeypatch):  # noqa: F811
    install("bad-a", "bad-b")
    (tmp_path / "tensorflow.py").write_text(FAKE_TENSORFLOW)
    monkeypatch.syspath_prepend(tmp_path)
    with ExitStack() as stack:
        with pytest.raises(InputError, match="distribute_strategy"):
            started(stack, tmp_path, {"gpus": 2}, needs=TensorFlowNeeds.of([]))
        with pytest.raises(InputError, match="can use none"):
            started(stack, tmp_path, {"gpus": 1}, needs=TensorFlowNeeds.of([])).settle()
        mirror = TensorFlowNeeds.of([], "mirror")
        assert cards_of_workers(started(stack, tmp_path, {"gpus": 1}, needs=mirror)) == ["bad-a", "bad-b"]


@pytest.mark.parametrize(
    ("ray", "resources", "bundle"),
    [
        ({"cpus": 2, "gpus": 1}, {}, {"CPU": 2, "GPU": 1}),
        ({}, {"cpus": 4, "gpus": 0.5, "memory": "2GB"}, {"CPU": 4, "GPU": 0.5, "memory": 2e9}),
        ({"ranks": 2, "cpus": 3}, {"cpus": 8, "gpus": 4}, {"CPU": 3, "GPU": 2}),
    ],
)
def test_on_ray_a_trial_is_divided_among_its_ranks(tmp_path, ray, resources, bundle):
    settings, _ = load_settings([space_file(tmp_path), {"ray": ray, "resources": resources}])
    assert settings.ray.bundle(settings.resources) == bundle


@pytest.mark.parametrize(
    ("earlier", "printed", "is_memory"),
    [
        *(("", text, True) for text in (TORCH, TENSORFLOW, JAX, TORCHRUN)),
        ("", "RuntimeError: CUDA error: out of memory", True),
        ("", TENSORFLOW.replace("GPU", "CPU"), False),
        ("", f"{TORCH}\nTrying a smaller batch.\nKeyError: 'loss'", False),
        (TORCH + "\n", "Segmentation fault", False),
    ],
)
def test_the_cause_is_found_in_the_log(tmp_path, earlier, printed, is_memory):
    (tmp_path / LOG_FILE).write_text(earlier + printed)
    failed = TrialResult(Outcome.FAILED, reason="It exited with status 1.")
    assert gpu_memory.ran_out(gpu_memory.with_cause_from_log(failed, tmp_path, len(earlier))) == is_memory


@pytest.mark.parametrize("kind", ["command", "function"])
def test_own_code_that_runs_out_does_not_stop_the_search(tmp_path, kind):
    (tmp_path / "torchrun.txt").write_text(TORCHRUN)
    (script := tmp_path / "train.sh").write_text(
        f'[ "$1" = 1 ] && echo loss=1 || {{ cat {tmp_path}/torchrun.txt >&2; exit 1; }}'
    )
    (tmp_path / "tune.py").write_text(
        "def objective(trial):\n    if trial.params['size'] == 1: return 1\n"
        f"    raise RuntimeError({TENSORFLOW!r})"
    )
    code = {"command": f"sh {script} {{size}}", "function": f"{tmp_path}/tune.py:objective"}[kind]
    study = {"max_consecutive_failures": 1, "start_with": [{"size": 2}]}
    summary = searched(tmp_path, **{kind: code}, objective=LOSS, space={"size": [1, 2]}, study=study)
    assert [each.outcome for each in summary.trials] == ["out_of_memory", "completed"]
    assert summary.trials[0].reason.startswith("It ran out of GPU memory.")
    assert "metrics" not in summary.trials[0].reason


def too_large_above(limit):
    class ResourceExhaustedError(Exception):
        pass

    def train(context):
        if (rate := context.params["learning_rate"]) > limit:
            raise ResourceExhaustedError(TENSORFLOW)
        return TrialResult(Outcome.COMPLETED, 1 + abs(rate - limit / 3))

    return lambda: train


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_the_sampler_keeps_away(tmp_path, sampler):
    """Three quarters of the range are too large, so chance would waste 15 of the last 20."""
    _, trials = run(settings_for(tmp_path, RATES, sampler=sampler, trials=40), too_large_above(1e-3))
    assert len(trials) == 40 and outcomes(trials[20:])["out_of_memory"] < 10


@pytest.mark.parametrize(("limits", "count"), [({"trials": 7}, 7), ({"trials": None, "timeout": 999}, 20)])
def test_a_search_in_which_all_run_out_ends_and_spends_nothing(tmp_path, limits, count):
    with pytest.raises(RunError, match=f"No trial has completed: {count} trials ran out of GPU memory"):
        run(settings := settings_for(tmp_path, RATES, **limits), too_large_above(0))
    assert outcomes(trials_of(settings)) == {"out_of_memory": count}
    _, trials = run(settings_for(tmp_path, RATES, trials=3), too_large_above(9))
    assert outcomes(trials)["completed"] == 3
