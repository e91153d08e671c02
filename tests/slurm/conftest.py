from contextlib import ExitStack

import pytest

from tests.slurm.cluster import slurm_cluster
from tests.study.conftest import skip_outside_ci
from tests.study.servers import Missing


@pytest.fixture(scope="module")
def running_cluster():
    limits = {"JobAcctGatherType": "jobacct_gather/linux", "JobAcctGatherParams": "OverMemoryKill"}
    with ExitStack() as stack:
        try:
            yield stack.enter_context(slurm_cluster(**limits))
        except Missing as missing:
            skip_outside_ci(str(missing))


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.clear()
