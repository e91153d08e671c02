"""What stands between the search and any tracker, shown with one that fails on purpose."""

from hpsearch.base.trial import EpochReport, Outcome, Trial, TrialResult
from hpsearch.reporting.tracking.session import Tracking
from tests.reporting.fakes import FlakyTracker
from tests.reporting.searches import settings_with
from tests.study.searching import wait_until


def one_trial(tracker, folder, **settings):
    notices = []
    tracking = Tracking([tracker], settings_with(folder, settings), None, notices.append)
    trial = Trial(0, {}, 0)
    tracking.trial_started(trial)
    for epoch in range(1, 2001):  # more than a pipe holds
        tracking.epoch_ended(trial, EpochReport(epoch, 1.0))
    tracking.trial_ended(trial, TrialResult(Outcome.COMPLETED, 1.0))
    return tracking, notices


def test_nothing_is_lost_over_an_outage_and_epochs_go_in_one_batch(tmp_path):
    tracker = FlakyTracker(tmp_path / "journal", outage=tmp_path / "outage")
    tracker.outage.touch()
    tracking, notices = one_trial(tracker, tmp_path)
    wait_until(lambda: notices)
    tracker.outage.unlink()
    tracking.close("finished")
    assert tracker.journal.read_text().split() == ["started", "epochs:2000", "ended", "finished"]
    assert len(notices) == 1


def test_a_refused_call_is_skipped(tmp_path):
    tracker = FlakyTracker(tmp_path / "journal", refuses="started")
    tracking, notices = one_trial(tracker, tmp_path)
    tracking.close("failed")
    assert tracker.journal.read_text().split()[-2:] == ["ended", "failed"]
    assert notices == ["Warning: Flaky refused a request: no. The search is not affected."]


def test_a_call_that_keeps_failing_does_not_keep_the_study_open(tmp_path):
    tracker = FlakyTracker(tmp_path / "journal", fails_at="ended")
    tracking, notices = one_trial(tracker, tmp_path)
    tracking.close("finished")
    assert tracker.journal.read_text().split()[-1] == "finished"
    assert len(notices) == 1


def test_a_call_that_hangs_does_not_keep_the_study_open(tmp_path):
    tracker = FlakyTracker(tmp_path / "journal", hangs_at="ended")
    tracking, notices = one_trial(tracker, tmp_path, flush_timeout=2)
    wait_until(tracker.journal.exists)
    tracking.close("failed")
    assert tracker.journal.read_text().split()[-1] == "failed"
    assert notices == ["Warning: Flaky had not caught up by the end, so it lacks the latest results."]


def test_a_tracker_that_crashes_costs_one_warning(tmp_path):
    tracking, notices = one_trial(FlakyTracker(tmp_path / "journal", dies_at="started"), tmp_path)
    tracking.close("finished")
    assert notices == ["Warning: The process that writes to Flaky has died. The search goes on without it."]
