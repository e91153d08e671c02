"""The pool's contract on a real Ray cluster of two nodes, and then what only Ray does."""

import inspect
import json
import os
import re
import socket
import time
from functools import partial

import numpy as np
import pytest

from hpsearch.base.errors import SettingError
from hpsearch.base.listener import Listener
from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.config.loading import load_settings
from hpsearch.config.ray import RaySettings
from hpsearch.config.resources import Resources
from hpsearch.job.steps import run_search
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.ray_cluster import _require_listener
from hpsearch.models.export.model import Model
from hpsearch.networks.needs import TensorFlowNeeds
from tests.own_code.searches import searched
from tests.small_tables import space_file, table
from tests.study.fakes import FakeTrainer
from tests.study.searching import outcomes, run, settings_for
from tests.workers import test_pool
from tests.workers.ray_nodes import two_nodes

pytestmark = pytest.mark.slow

CONTRACT = test_pool.contract()
globals().update(CONTRACT, job_folder=test_pool.job_folder)


@pytest.fixture(scope="module")
def nodes():
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture
def on_ray(nodes, job_folder):
    from hpsearch.launchers.ray import RayLauncher

    return lambda folder=job_folder, limit=None, **ray: Pool(
        RayLauncher(
            RaySettings(**ray).bundle(Resources()), ray.get("ranks", 1), limit, TensorFlowNeeds(), folder
        )
    )


@pytest.fixture
def pool(on_ray):
    with on_ray(limit=2) as pool:
        yield pool


def test_the_contract_is_found():
    written = re.findall(r"^def (test_\w+)\([^)]*\bpool\b", inspect.getsource(test_pool), re.MULTILINE)
    assert list(CONTRACT) == written
    assert "test_a_trial_reports_each_epoch_and_obeys_the_answer" in CONTRACT


def test_each_node_gets_one_copy_of_the_data_until_the_end(nodes, on_ray, tmp_path):
    def look(rows, me):
        (meeting / str(me)).touch()
        while len(list(meeting.iterdir())) < 2:
            time.sleep(0.05)
        return rows, rows.read_bytes()

    meeting, folder = tmp_path / "meeting", tmp_path / "arrays"
    meeting.mkdir()
    folder.mkdir()
    (folder / "rows.npy").write_bytes(content := np.random.default_rng(0).bytes(2**24 + 5))
    with on_ray(folder) as pool:
        copies = dict(pool.map([partial(look, folder / "rows.npy", me) for me in range(2)]))
    assert {path.parents[1] for path in copies} == set(nodes.folders.values())
    assert [(copy == content, path.exists()) for path, copy in copies.items()] == [(True, False)] * 2


def test_the_ranks_of_a_trial_are_told_of_each_other(on_ray, tmp_path):
    def train(trial):
        config = json.loads(os.environ["TF_CONFIG"])
        (tmp_path / f"rank {config['task']['index']}").write_text(json.dumps(config["cluster"]))
        return TrialResult(Outcome.COMPLETED, config["task"]["index"], 1)

    with on_ray(ranks=2) as pool:
        assert pool.launcher.room() == 1
        _, [trial] = run(settings_for(tmp_path, trials=1), lambda: train, pool)
    first, second = (json.loads((tmp_path / f"rank {rank}").read_text()) for rank in range(2))
    assert trial.value == 0
    assert first == second
    hosts, ports = zip(*(address.split(":") for address in first["worker"]), strict=True)
    assert (hosts, len(set(ports))) == (("127.0.0.1", "127.0.0.1"), 2)


def test_a_lost_node_costs_a_retry_and_a_new_one_is_used(nodes, on_ray, tmp_path):
    gate, journal, doomed = tmp_path / "gate", tmp_path / "journal", list(nodes.folders)[-1]

    class Saboteur(Listener):
        """Trials wait in epoch 2 until the gate opens, so the third can only start on the new node."""

        def __init__(self):
            self.waiting, self.started = set(), 0

        def epoch_ended(self, trial, report):
            self.waiting |= {trial.number} if report.epoch == 2 else set()
            if len(self.waiting) == 2 and doomed in nodes.folders:
                nodes.kill(doomed)
                nodes.add()

        def trial_started(self, trial):
            self.started += 1
            if self.started == 3:
                gate.touch()

    def train(trial):
        def report_and_wait(epoch, metrics):
            go_on = report(epoch, metrics)
            while epoch == 2 and not gate.exists():
                time.sleep(0.05)
            return go_on

        report, trial.report = trial.report, report_and_wait
        return FakeTrainer(faults={"all": "none"}, journal=journal).train(trial)

    with on_ray() as pool:
        _, trials = run(settings_for(tmp_path, trials=4), lambda: train, pool, listeners=[Saboteur()])
    assert outcomes(trials) == {"completed": 4, "lost": 1}
    # The new node may take a fresh trial before Ray has reported the loss.
    [retry] = [each for each in trials if each.retry_of is not None]
    lost = trials[retry.retry_of]
    assert (lost.outcome, retry.outcome, retry.params) == (Outcome.LOST, Outcome.COMPLETED, lost.params)
    first_epochs = {number: first for number, _, first in map(str.split, journal.read_text().splitlines())}
    assert first_epochs == dict.fromkeys("01234", "1") | {str(retry.number): "2"}, "only it has a checkpoint"


def test_a_search_with_two_ranks_a_trial_exports_on_the_driver(nodes, tmp_path):
    def search(folder, *layers):
        one_trial = {"study": {"trials": 1}, "export": {"formats": "keras"}}
        finished = run_search(load_settings([space_file(folder), one_trial, *layers])[0], [], export=True)
        return finished, Model(folder / "out" / "best").predict(table(seed=1))["prediction"]

    finished, predictions = search(tmp_path / "ray", {"ray": {"address": nodes.address, "ranks": 2}})
    alone, expected = search(tmp_path / "alone")
    assert finished.settings.training.distribute_strategy == "multi"
    assert finished.info["retrained_on"] == "all"
    assert finished.best.value == pytest.approx(alone.best.value, rel=1e-4)
    np.testing.assert_allclose(predictions, expected, rtol=1e-4, equal_nan=False)


def test_a_command_travels_with_its_files_and_its_folder_comes_back(nodes, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "loss.txt").write_text("loss=3\n")
    (code / "train").write_text('#!/bin/sh\npwd > "$HPSEARCH_TRIAL_DIR/where"; cat loss.txt')
    (code / "train").chmod(0o755)
    (code / "space.yaml").write_text("command: ./train\nobjective: {name: loss, direction: minimize}")
    layer = {"ray": {"address": nodes.address}, "study": {"trials": 1}, "output": tmp_path / "out"}
    assert run_search(load_settings([code / "space.yaml", layer])[0], [], export=True).best.value == 3
    assert (tmp_path / "out/best/where").read_text().startswith(tuple(map(str, nodes.folders.values())))


def test_a_function_defines_its_space_on_a_node(nodes, tmp_path):
    (tmp_path / "helper.py").write_text("OFFSET = 10")
    (tmp_path / "tune.py").write_text(
        "from helper import OFFSET\ndef objective(trial): return OFFSET + trial.suggest_float('x', 0, 1)"
    )
    summary = searched(tmp_path, function=f"{tmp_path}/tune.py:objective", ray={"address": nodes.address})
    assert [trial.value for trial in summary.trials] == [10 + trial.params["x"] for trial in summary.trials]
    drawn = {trial.params["x"] for trial in summary.trials}
    assert len(drawn) == 3 and all(0 <= x <= 1 for x in drawn)


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(SettingError, match=r"ray\.address: no Ray cluster answers"):
            _require_listener(f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(SettingError, match="expected local, auto or HOST:PORT"):
        _require_listener("cluster")


def test_a_function_gets_its_resources_and_reads_its_study(nodes, tmp_path):
    node = nodes.add(num_gpus=2)
    (tmp_path / "tune.py").write_text(
        "import os\ndef objective(trial):\n"
        "    trial.set_user_attr('cards', os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "    return len(trial.study.trials) + trial.suggest_float('x', 0, 0.1)"
    )
    try:
        summary = searched(
            tmp_path,
            function=f"{tmp_path}/tune.py:objective",
            ray={"address": nodes.address},
            resources={"gpus": 2, "memory": "50MB"},
        )
    finally:
        nodes.kill(node)
    seen = [(int(each.value), each.attributes["cards"]) for each in summary.trials]
    assert seen == [(1, "0,1"), (2, "0,1"), (3, "0,1")]
