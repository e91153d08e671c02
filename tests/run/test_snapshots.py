import numpy as np

from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Outcome, Trial, TrialResult
from hpsearch.config.loading import load_settings
from hpsearch.models.kept_snapshots import BestSnapshots
from hpsearch.networks.snapshot import Snapshot


def test_only_the_best_complete_trial_is_kept(tmp_path):
    space = {"data": {"train": "a.csv", "label": "y"}, "objective": "r2", "study": {"name": "../a"}}
    snapshots, records = BestSnapshots(load_settings([space, {"output": tmp_path}])[0]), []
    for number, (outcome, value) in enumerate(
        [("completed", -0.5), ("completed", 0.5), ("pruned", 0.9), ("completed", 0.5)]
    ):
        snapshot = Snapshot(number, {}, [], np.zeros(1))
        snapshots.trial_ended(Trial(number, {}, 0), TrialResult(Outcome(outcome), value, snapshot=snapshot))
        records.append(TrialRecord(number, {}, 0, Outcome(outcome), value))

    snapshots.drop_strays(lambda: records)
    assert [snapshots.load(record) is not None for record in records] == [False, True, False, False]
    assert len(list(tmp_path.rglob("*.npz"))) == 1
    snapshots.drop_strays(lambda: records[:1])
    assert snapshots.load(records[1]) is None
