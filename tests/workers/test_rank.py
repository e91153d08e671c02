from contextlib import closing

import cloudpickle
import pytest

from hpsearch.base.trial import Outcome, Trial, TrialResult
from hpsearch.launchers import rank as rank_module
from hpsearch.launchers.rank import Rank


@pytest.fixture
def rank(tmp_path):
    def trainer(trial):
        for epoch in range(1, 9):
            if not trial.report(epoch, {"value": 1.0}):
                return TrialResult(Outcome.PRUNED, best_epoch=epoch)
        return TrialResult(Outcome.COMPLETED)

    with closing(Rank(tmp_path, [], {}, "127.0.0.1")) as rank:
        rank.address()
        rank.step(("load", cloudpickle.dumps(lambda: trainer)))
        assert rank.step(("trial", Trial(0, {}, 0))).payload.epoch == 1
        yield rank


def held(answer):
    return [report.epoch for report in answer.earlier]


def test_epochs_that_need_no_leave_travel_together(rank, monkeypatch):
    monkeypatch.setattr(rank_module, "_SECONDS_UNHEARD", 1000)
    answer = rank.step(3)
    assert (held(answer), answer.payload.epoch) == ([2, 3], 4)
    answer = rank.step(32)
    assert (held(answer), answer.payload.outcome) == ([5, 6, 7, 8], Outcome.COMPLETED)


def test_slow_epochs_travel_alone_and_can_be_stopped(rank, monkeypatch):
    monkeypatch.setattr(rank_module, "_SECONDS_UNHEARD", 0)
    answer = rank.step(32)
    assert (held(answer), answer.payload.epoch) == ([], 2)
    assert rank.step(0).payload == TrialResult(Outcome.PRUNED, best_epoch=2)


@pytest.mark.parametrize(("seconds", "second"), [(1000, []), (0, [b"2"])])
def test_changed_files_travel_with_few_epochs_and_at_the_end(rank, tmp_path, monkeypatch, seconds, second):
    def trainer(trial):
        for epoch in (1, 2):
            (trial.folder / "log").write_text(str(epoch))
            trial.report(epoch, {})
        (trial.folder / "log").write_text("end")
        return TrialResult(Outcome.COMPLETED)

    monkeypatch.setattr(rank_module, "_SECONDS_BETWEEN_CHANGES", seconds)
    rank.step(0)
    rank.step(("load", cloudpickle.dumps(lambda: trainer)))
    replies = [rank.step(each) for each in (("trial", Trial(1, {}, 0, tmp_path / "checkpoint")), 1, 1)]
    assert [list(reply.changes.values()) for reply in replies] == [[b"1"], second, [b"end"]]
