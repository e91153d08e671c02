import pickle

import numpy as np
import pytest

from hpsearch.config.loading import load_settings
from hpsearch.launchers.shipping import files_for, files_in, pack, store
from hpsearch.networks import shards
from hpsearch.networks.needs import TensorFlowNeeds
from hpsearch.trials.needs import Needs


def test_no_login_is_sent_to_other_machines(tmp_path):
    database = "postgresql://me:hunter2@db/studies"
    written = {
        "data": {"train": {"url": database, "query": "SELECT 1"}, "test": "https://me:hunter2@web/t.csv"},
        "study": {"storage": database, "warm_start_from": database},
        "tracking": {"mlflow": "http://me:hunter2@mlflow"},
        "training": {"epochs": 7},
    }
    settings, _ = load_settings([written, {"data": {"label": "y"}}])
    packed = pack([settings], tmp_path, Needs())
    assert b"hunter2" in pickle.dumps(settings)
    assert b"hunter2" not in packed
    [arrived] = pickle.loads(packed)
    assert (arrived.training.epochs, arrived.data.validation) == (7, 0.2)


@pytest.mark.parametrize(("shape", "ranks"), [((101, 3), 2), ((100, 7), 3), ((2, 1), 3), ((9, 0), 2)])
def test_the_shards_of_a_streamed_matrix_hold_each_row_once(tmp_path, monkeypatch, shape, ranks):
    monkeypatch.setattr(shards, "_PIECE_BYTES", 100)
    matrix, job = np.random.default_rng(0).random(shape, np.float32), tmp_path / "job"
    job.mkdir()
    np.save(job / "streamed", matrix)
    np.save(job / "resident", matrix)
    (job / "streamed.streamed").touch()
    for rank in range(ranks):
        shard, node = shards.Shard(rank, ranks), tmp_path / str(rank)
        node.mkdir()
        for file, chunks in (sent := files_for(rank, ranks, job, TensorFlowNeeds.of([]))).items():
            store(node, file, chunks)
        assert set(files_in(node)) == sent.keys(), "or they would be sent again"
        assert not (node / "streamed.npy").exists()
        np.testing.assert_array_equal(np.load(node / "resident.npy"), matrix)
        for folder in (node, job):
            np.testing.assert_array_equal(shard.map(folder / "streamed.npy"), matrix[rank::ranks])
