"""What the built-in network's workers are spared, so that they start and export quickly."""

import sys

import pytest

from hpsearch.config.loading import load_settings
from hpsearch.job.planning import open_job
from hpsearch.launchers import pool, resources
from hpsearch.models.train import train_fixed
from tests.small_tables import space_file


@pytest.mark.parametrize(
    ("units", "chosen", "threads"), [([8], None, 1), ([1024, 1024], None, 4), ([8], "3", 3)], ids=str
)
def test_small_networks_train_on_one_thread_unless_the_user_chose(
    tmp_path, monkeypatch, units, chosen, threads
):
    monkeypatch.setattr(resources, "usable_cores", lambda: 4)
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", chosen or "")
    if not chosen:
        monkeypatch.delenv("TF_NUM_INTRAOP_THREADS")
    layer = {"space": {"hidden_units": units}, "study": {"workers": 1}}

    def look(trainer):
        trainer()
        set_in_code = sys.modules["tensorflow"].config.threading.get_intra_op_parallelism_threads()
        return set_in_code or int(sys.modules["os"].environ["TF_NUM_INTRAOP_THREADS"])

    with open_job(load_settings([space_file(tmp_path), layer])[0], []) as job:
        trainer = job.trainable.trainer()
        assert job.map([lambda: look(trainer)]) == [threads]


def test_training_and_exporting_load_no_library_that_they_do_not_use(tmp_path, monkeypatch):
    loaded, run_jobs = set(), pool.Pool.map

    def run_and_look(self, jobs):
        results = run_jobs(self, jobs)
        loaded.update(*run_jobs(self, [lambda: list(sys.modules)]))
        return results

    monkeypatch.setattr(pool.Pool, "map", run_and_look)
    train_fixed(load_settings([space_file(tmp_path), {"study": {"workers": 1}}])[0], [])
    assert "tensorflow.python.saved_model.load" in loaded
    assert not loaded & {"polars", "scipy.sparse", "tensorboard", "tensorflow.python.keras"}
