import pickle

from hpsearch.spec.loading import load_settings
from hpsearch.workers.shipping import pack


def test_no_login_is_sent_to_other_machines(tmp_path):
    database = "postgresql://me:hunter2@db/studies"
    written = {
        "data": {"train": {"url": database, "query": "SELECT 1"}, "test": "https://me:hunter2@web/t.csv"},
        "study": {"storage": database, "warm_start_from": database},
        "tracking": {"mlflow": "http://me:hunter2@mlflow"},
        "training": {"epochs": 7},
    }
    settings, _ = load_settings([written, {"data": {"label": "y"}}])
    packed = pack([settings], tmp_path)
    assert b"hunter2" in pickle.dumps(settings)
    assert b"hunter2" not in packed
    [arrived] = pickle.loads(packed)
    assert (arrived.training.epochs, arrived.data.validation) == (7, 0.2)
