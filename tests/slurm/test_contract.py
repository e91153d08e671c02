"""The pool's contract, on real Slurm."""

import pytest

from hpsearch.config.settings import Settings
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.slurm.launcher import SlurmLauncher
from hpsearch.launchers.slurm.mail import Places
from hpsearch.launchers.slurm.scheduler import Scheduler
from hpsearch.storage.claim import Claim
from hpsearch.trials.needs import Needs
from tests.workers import test_pool

globals().update(test_pool.contract(), job_folder=test_pool.job_folder)
pytestmark = pytest.mark.slow


@pytest.fixture
def pool(cluster, job_folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("output")
    settings = Settings(output=output, study={"workers": 2}, slurm={"poll": 1, "file_delay": 1})
    claim, places = Claim(output / "claim", 60), Places(settings.slurm_folder)
    with Pool(SlurmLauncher(settings, Needs(), job_folder, places, claim, print, Scheduler())) as pool:
        yield pool
    claim.release()
    assert cluster.jobs() == []
