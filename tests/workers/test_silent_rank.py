"""A rank whose host falls silent, before its launcher knows that."""

from concurrent.futures import Future
from contextlib import nullcontext

import pytest

from hpsearch.base.trial import Outcome, Trial, TrialResult
from hpsearch.launchers import distributed
from hpsearch.launchers.base import Reply
from hpsearch.networks.needs import TensorFlowNeeds


class SecondRankIsSilent(distributed.DistributedLauncher):
    def __init__(self, problem, folder, is_back):
        super().__init__(2, TensorFlowNeeds(), folder)
        self._problem, self._is_back = problem, is_back

    def size(self):
        return 1

    def provide(self, call):
        return []

    def place(self, is_dismissed):
        def call(rank, method, request=("start", None), *_):
            future = Future()
            if request[0] != "trial":
                future.set_result(Reply("done", (f"host-{rank}:1", [])))
            elif rank == 0 or self._is_back:
                future.set_result(Reply("done", TrialResult(Outcome.FAILED, reason=self._problem)))
            return future

        return nullcontext(call)


@pytest.mark.parametrize("is_back", [False, True])
@pytest.mark.parametrize(
    ("problem", "kind"),
    [
        ("UnavailableError: Collective ops is aborted", "lost"),
        ("DeadlineExceededError: Collective ops is aborted by: Deadline Exceeded RPC", "lost"),
        ("CancelledError: Collective ops is aborted", "lost"),
        ("ValueError: the real cause", "crashed"),
    ],
)
def test_its_trial_is_retried_unless_another_rank_has_a_fault_of_its_own(
    tmp_path, monkeypatch, problem, kind, is_back
):
    monkeypatch.setattr(distributed, "_SECONDS_TO_FIND_THE_CAUSE", 0)
    worker = SecondRankIsSilent(problem, tmp_path, is_back).launch()
    assert worker.receive().kind == "done"
    worker.send(("trial", Trial(0, {}, 0)))
    assert worker.receive().kind == kind
    worker.close()
