"""`hpsearch run` on two hosts, as an orchestrator starts, loses and restarts them."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

import hpsearch
from hpsearch.config.loading import load_settings
from tests.small_tables import space_file, table
from tests.study.searching import trials_of, wait_until
from tests.workers.groups import tf_configs

TOKEN = "known to both hosts"
LAYER = {
    "training": {"distribute_strategy": "multi", "epochs": 40, "early_stopping_epochs": 0},
    "space": {"hidden_units": [8], "learning_rate": [0.02, 1e-6], "batch_size": 128},
    "study": {
        "trials": 2,
        "start_with": [{"learning_rate": 0.02}, {"learning_rate": 1e-6}],
        "pruner": {"name": "median", "n_startup_trials": 1},
    },
    "export": {"formats": "keras"},
}


@contextmanager
def commands(folder, *roles):
    with ExitStack() as stack:
        started = []
        for rank, config in enumerate(tf_configs(*roles)):
            arguments = ["run", folder / "space.yaml", "--output", folder / f"host{rank}"]
            command = subprocess.Popen(
                [sys.executable, "-m", "hpsearch", *arguments],
                env=os.environ | {"TF_CONFIG": config, "HPSEARCH_TOKEN": TOKEN},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            started.append(stack.enter_context(command))
            stack.callback(command.kill)
        yield started


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_search_survives_the_kill_of_a_rank_and_exports_once(tmp_path):
    (tmp_path / "space.yaml").write_text(json.dumps(space_file(tmp_path) | LAYER))
    settings, _ = load_settings([tmp_path / "space.yaml", {"output": str(tmp_path / "host0")}])

    with commands(tmp_path, "chief", "worker") as (chief, other):
        wait_until(lambda: trials_of(settings) or chief.poll() is not None, 280)
        other.kill()
        assert "is gone" in chief.communicate(timeout=60)[1]
        assert chief.returncode == 1
    assert [trial.outcome for trial in trials_of(settings)] == ["lost"]

    with commands(tmp_path, "worker", "worker") as (chief, other):
        (result, progress), (others_result, _) = chief.communicate(), other.communicate(timeout=60)
    assert (chief.returncode, other.returncode) == (0, 0), progress
    assert result and not others_result and not (tmp_path / "host1").exists()
    assert [(trial.outcome, trial.retry_of) for trial in trials_of(settings)] == [
        ("lost", None),
        ("completed", 0),
        ("pruned", None),
    ]
    info = json.loads((tmp_path / "host0" / "best" / "info.json").read_text())
    assert (info["trial"], info["retrained_on"], progress.count("Exporting.")) == (1, "all", 1)
    written = [path.read_bytes() for path in (tmp_path / "host0").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in each for each in [*written, (result + progress).encode()])
    assert hpsearch.load(tmp_path / "host0").evaluate(table(seed=1))["r2"] > 0.9
