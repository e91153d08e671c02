"""A function's trial in threads, in other processes, and in Lightning's hands."""

import copy
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import numpy as np
import optuna
import pytest

from hpsearch.base.errors import RunError
from hpsearch.base.trial import Decision, Trial
from hpsearch.config.dimensions import Ask
from hpsearch.trials.context import TrialContext
from hpsearch.trials.function.trial import FunctionTrial
from tests.own_code.searches import searched


def lone_trial(heard):
    """It draws each last value, and is pruned from step 2."""

    def answer(message):
        heard.append(message)
        if isinstance(message, Ask):
            return message.dimension.at_quantile(0.999)
        return Decision.STOP if message.epoch >= 2 else Decision.CONTINUE

    return FunctionTrial(TrialContext(Trial(7, {}, 0, config={"fixed": [1]}), answer), ["value"])


def test_threads_and_processes_each_get_their_own_values(tmp_path):
    def objective(trial):
        def draw(n):
            trial.report(0, n)
            trial.set_user_attr(f"x{n}", trial.suggest_float(f"x{n}", n, n + 1))
            return trial.suggest_float("shared", 0, 1)

        with ThreadPoolExecutor(8) as pool:
            later = pool.map(draw, range(4, 30))
            shared = {*joblib.Parallel(2)(map(joblib.delayed(draw), range(4))), *later}
        return len(shared)

    for trial in searched(tmp_path, function=objective, study={"sampler": "auto", "pruner": "auto"}).trials:
        assert (trial.value, trial.reason) == (1, None)
        assert all(n <= trial.params[f"x{n}"] == trial.attributes[f"x{n}"] <= n + 1 for n in range(30))


def elsewhere(trial):
    trial.report(1, 2)
    trial.set_constraint("size", -1)
    trial.suggest_categorical("layers", [[1], [2, 3]])
    assert trial.should_prune() and (trial.number, trial.params["scale"](2)) == (7, 4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_a_copy_in_another_process_acts_on_the_trial(how):
    trial = lone_trial([])
    trial.suggest_categorical("scale", [lambda x: x, lambda x: 2 * x])
    (process := multiprocessing.get_context(how).Process(target=elsewhere, args=[trial])).start()
    process.join()
    assert process.exitcode == 0
    assert (trial.should_prune(), trial.constraints, trial.params["layers"]) == (True, {"size": -1}, [2, 3])


def test_a_trial_that_has_ended_has_its_values_and_refuses_the_rest():
    trial, locks = lone_trial(heard := []), [threading.Lock(), threading.Lock()]
    x, _ = trial.suggest_int("x", 0, 9), trial.suggest_categorical("lock", locks)
    saved = pickle.dumps(trial)
    assert copy.deepcopy(trial) is trial
    trial.end()
    for each in (trial, pickle.loads(saved)):
        assert (each.number, each.params["fixed"], each.suggest_int("x", 0, 9)) == (7, [1], x)
        assert each.suggest_categorical("lock", locks) is locks[1]
        for call, arguments in [
            (each.suggest_int, ("y", 0, 9)),
            (each.report, (1, 1)),
            (each.should_prune, ()),
        ]:
            with pytest.raises(RunError, match="has ended"):
                call(*arguments)
    assert len(heard) == 2


@pytest.mark.parametrize("is_distributed", [False, True])
def test_lightnings_callback_prunes(is_distributed, monkeypatch):
    """Optuna's own callback, with a stand-in for Lightning, which needs torch."""
    from optuna_integration.pytorch_lightning import pytorch_lightning as integration

    monkeypatch.setattr(integration._imports, "check", lambda: None)
    monkeypatch.setattr(integration, "pl", SimpleNamespace(__version__="2.6"), raising=False)
    trainer = SimpleNamespace(
        _accelerator_connector=SimpleNamespace(is_distributed=is_distributed),
        strategy=SimpleNamespace(broadcast=bool),
        callback_metrics={"loss": np.float32(1)},
        is_global_zero=True,
        sanity_checking=False,
        should_stop=False,
    )
    callback = integration.PyTorchLightningPruningCallback(lone_trial(heard := []), "loss")
    callback.check_pruned()
    in_rank = pickle.loads(pickle.dumps(callback))
    in_rank.on_fit_start(trainer, None)
    with pytest.raises(optuna.TrialPruned, match="epoch 2"):
        for epoch in range(3):
            in_rank.on_validation_end(trainer, SimpleNamespace(current_epoch=epoch))
        callback.check_pruned()
    assert [report.epoch for report in heard] == [0, 1, 2]
