"""The pool's contract, on real Slurm, and a worker of several ranks."""

import json
import os

import pytest

from hpsearch.config.settings import Settings
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.slurm.launcher import SlurmLauncher
from hpsearch.launchers.slurm.mail import Places
from hpsearch.launchers.slurm.scheduler import Scheduler
from hpsearch.networks.needs import TensorFlowNeeds
from hpsearch.storage.claim import Claim
from hpsearch.trials.needs import Needs
from tests.workers import test_pool

globals().update(test_pool.contract(), job_folder=test_pool.job_folder)
pytestmark = pytest.mark.slow


@pytest.fixture
def on_slurm(cluster, job_folder, tmp_path_factory):
    def pool(needs, **settings):
        settings = Settings(output=output, slurm={"poll": 1, "file_delay": 1}, **settings)
        places = Places(settings.slurm_folder)
        return Pool(SlurmLauncher(settings, needs, job_folder, places, claim, print, Scheduler()))

    output = tmp_path_factory.mktemp("output")
    claim = Claim(output / "claim", 60)
    yield pool
    claim.release()
    assert cluster.jobs() == []


@pytest.fixture
def pool(on_slurm):
    with on_slurm(Needs(), study={"workers": 2}) as pool:
        yield pool


def test_each_node_is_a_rank_with_its_tf_config(on_slurm, tmp_path):
    def look():
        (tmp_path / os.environ["SLURMD_NODENAME"]).write_text(os.environ["TF_CONFIG"])

    with on_slurm(TensorFlowNeeds(has_ranks=True), resources={"nodes": 2}) as pool:
        pool.map([look])
    first, second = (json.loads((tmp_path / node).read_text()) for node in ("n1", "n2"))
    assert (first["task"]["index"], second["task"]["index"]) == (0, 1)
    assert first["cluster"] == second["cluster"] and len(set(first["cluster"]["worker"])) == 2
