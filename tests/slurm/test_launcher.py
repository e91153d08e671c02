"""The command's side, against a scheduler and jobs that the test plays, for what is hard to make Slurm do."""

import time
from contextlib import ExitStack
from itertools import count

import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Decision, EpochReport, Outcome, Trial, TrialResult
from hpsearch.config.settings import Settings
from hpsearch.launchers.base import Reply
from hpsearch.launchers.pool import Crashed, Finished, Pool, Reported
from hpsearch.launchers.slurm import mail, request, task
from hpsearch.launchers.slurm.launcher import SlurmLauncher
from hpsearch.launchers.slurm.leftovers import AfterSlurm
from hpsearch.launchers.slurm.mail import Letter, Order, Places
from hpsearch.launchers.slurm.scheduler import Listed, Refusal
from hpsearch.storage.claim import Claim
from hpsearch.trials.needs import Needs
from tests.study.searching import wait_until

RESULT = TrialResult(Outcome.COMPLETED, 1.0)


class Played:
    """A scheduler, and its jobs."""

    def __init__(self, folder, stack):
        self.folder, self._stack, self.notices = folder, stack, []
        self.jobs, self.limit, self.seconds_left, self.loses_answers = {}, 99, None, False
        self._letters = {}

    def submit(self, options, script):
        if len(self.running()) >= self.limit:
            raise Refusal("sbatch: error: AssocMaxSubmitJobLimit")
        id = str(len(self.jobs))
        self.jobs[id] = Listed(id, "RUNNING", self.seconds_left, "None", str(script))
        if self.loses_answers:
            raise Refusal("sbatch: error: Socket timed out on send/recv operation")
        return id

    def listing(self):
        return list(self.jobs.values())

    def cancel(self, ids):
        for id in ids:
            self.change(id, state="CANCELLED")

    def change(self, id, **changes):
        self.jobs[id] = self.jobs[id]._replace(**changes)

    def running(self):
        return [id for id, job in list(self.jobs.items()) if job.state == "RUNNING"]

    def pool(self, workers=1, file_delay=0.3, **asked):
        slurm, study = {"poll": 0.05, "file_delay": file_delay, **asked}, {"workers": workers, "grace": 0.01}
        settings = Settings(output=self.folder, study=study, slurm=slurm)
        self.places, claim = (
            Places(settings.slurm_folder),
            Claim(self.folder / f"claim{time.monotonic()}", 60),
        )
        self._stack.callback(claim.release)
        self.settings = settings
        launcher = SlurmLauncher(
            settings, Needs(), self.folder / "run", self.places, claim, self.notices.append, self
        )
        pool = Pool(launcher)
        self._stack.push(lambda *_: launcher.let_go() or pool.__exit__())
        pool.load(int)
        return pool

    def name(self, id):
        return self.jobs[id].script.split("/")[-2]

    def orders(self, id):
        folder = self.places.orders(self.name(id))
        return [mail.read(folder / str(number)) for number in mail.numbers_in(folder)]

    def write(self, id, reply, about=None, seconds=0.0):
        tasks = [nth for nth, order in enumerate(self.orders(id)) if order.kind in ("start", "load", "trial")]
        path = self.places.inbox / f"{self.name(id)}.{next(self._letters.setdefault(id, count()))}"
        mail.post(path, Letter(reply, tasks[-1], 1, seconds), about)
        return path

    def begin(self, pool, number=0, id="0"):
        for kind in ("start", "load"):
            until(pool, lambda kind=kind: id in self.jobs and self.orders(id)[-1].kind == kind)
            self.write(id, Reply("done", []))
        until(pool, pool.has_idle_worker)
        (folder := self.folder / str(number)).mkdir()
        pool.start(Trial(number, {}, 0, folder / "checkpoint"))
        return folder


@pytest.fixture
def slurm(tmp_path):
    with ExitStack() as stack:
        yield Played(tmp_path, stack)


def until(pool, condition):
    wait_until(lambda: pool.poll(0.01) == [] and condition(), 20)


def next_event(pool):
    return wait_until(lambda: pool.poll(0.05), 20)[0]


def test_letters_are_read_in_order_and_a_result_waits_for_its_files(slurm):
    folder = slurm.begin(pool := slurm.pool(file_delay=60))
    (folder / "model").write_text("weights")
    late = slurm.write("0", Reply("epoch", EpochReport(1, 1.0)))
    slurm.write("0", Reply("done", RESULT), folder)
    hidden = [(path, path.rename(slurm.folder / path.name)) for path in (late, folder / "model")]
    for (path, elsewhere), kind in zip(hidden, (Reported, Finished), strict=True):
        assert pool.poll(0.3) == []
        elsewhere.rename(path)
        assert isinstance(next_event(pool), kind)


def test_a_result_that_arrives_after_its_job_has_ended_counts(slurm):
    slurm.begin(pool := slurm.pool(file_delay=60))
    slurm.change("0", state="TIMEOUT")
    assert pool.poll(0.3) == []
    slurm.write("0", Reply("done", RESULT), seconds=7.0)
    assert (event := next_event(pool)) == Finished(0, RESULT) and event.seconds == 7


def test_a_job_on_a_failed_node_is_told_to_quit_before_its_trial_is_given_up(slurm):
    slurm.begin(pool := slurm.pool())
    slurm.change("0", state="NODE_FAIL")
    assert next_event(pool) == Crashed(0, "A node of Slurm job 0 failed.", from_outside=True)
    assert slurm.orders("0")[-1] == Order("quit", "NODE_FAIL")


def test_a_result_that_was_read_but_not_stored_is_repeated_to_the_next_command(slurm):
    slurm.begin(first := slurm.pool())
    slurm.write("0", Reply("done", RESULT), seconds=7.0)
    assert next_event(first) == Finished(0, RESULT)
    told = []
    events = slurm.pool().adopt(lambda trial, seconds: not told.append((trial.number, seconds)))
    assert (list(events), told) == ([Finished(0, RESULT)], [(0, 7.0)])


def test_a_limit_on_submitted_jobs_is_waited_out(slurm):
    slurm.limit, pool = 2, slurm.pool(workers=3)
    until(pool, lambda: slurm.notices)
    assert len(slurm.jobs) == 2 and "AssocMaxSubmitJobLimit" in slurm.notices[0]
    slurm.limit = 3
    until(pool, lambda: len(slurm.jobs) == 3)


def test_a_job_whose_submission_seemed_to_fail_is_found_and_not_repeated(slurm):
    slurm.loses_answers = True
    slurm.begin(pool := slurm.pool())
    assert pool.poll(0.2) == [] and list(slurm.jobs) == ["0"]


def test_jobs_that_the_search_has_no_use_for_leave_the_queue(slurm):
    until(pool := slurm.pool(workers=3), lambda: len(slurm.running()) == 3)
    pool.load(int, demand=lambda: 1)
    until(pool, lambda: slurm.running() == ["0"])


def test_no_trial_begins_in_a_job_whose_time_would_not_do(slurm):
    slurm.seconds_left = 3600
    slurm.begin(pool := slurm.pool())
    pool.poll(0.2)
    slurm.change("0", seconds_left=500)
    pool.poll(0.2)
    slurm.write("0", Reply("done", RESULT), seconds=1000.0)
    assert isinstance(next_event(pool), Finished) and not pool.has_idle_worker()
    until(pool, lambda: len(slurm.jobs) == 2)
    assert slurm.orders("0")[-1].kind == "quit"


def test_a_pending_job_of_an_earlier_request_does_not_speak_for_this_one(slurm):
    until(slurm.pool(time="4h"), lambda: slurm.jobs)
    slurm.change("0", state="PENDING", reason="PartitionTimeLimit")
    (pool := slurm.pool(time="10m")).launcher.survivors()
    time.sleep(0.1)  # Slurm is asked before the job is dropped.
    until(pool, lambda: slurm.jobs["0"].state == "CANCELLED" and slurm.running() == ["1"])


@pytest.mark.parametrize(("is_detached", "state"), [(False, "CANCELLED"), (True, "PENDING")])
def test_letting_go_cancels_pending_jobs_unless_a_successor_needs_them(
    slurm, monkeypatch, is_detached, state
):
    if is_detached:
        monkeypatch.setenv(request.DETACHED_VARIABLE, "1")
    slurm.begin(pool := slurm.pool(workers=2))
    until(pool, lambda: len(slurm.jobs) == 2)
    slurm.change("1", state="PENDING")
    pool.launcher.let_go()
    pool.__exit__()
    assert [job.state for job in slurm.listing()] == ["RUNNING", state]
    assert "go on in their Slurm jobs: 1" in slurm.notices[0] and "scancel --name=" in slurm.notices[0]


def test_only_a_time_limit_gets_advice_on_checkpoints_and_only_after_a_standstill(slurm):
    slurm.begin(pool := slurm.pool())
    slurm.change("0", state="TIMEOUT")
    assert (reason := next_event(pool).reason) == "Slurm job 0 reached its time limit."
    assert "must save checkpoints" in pool.launcher.explain_standstill(reason)
    assert pool.launcher.explain_standstill("A node failed.") == "A node failed."


def test_a_local_run_clears_a_search_away_once_its_jobs_have_left(slurm):
    slurm.begin(pool := slurm.pool())
    pool.launcher.let_go()
    pool.__exit__()
    local = AfterSlurm(slurm.settings, Needs(), slurm.folder, ExitStack(), print)
    with pytest.raises(InputError, match="scancel --name=hpsearch-"):
        local.clear_away(slurm)
    slurm.cancel(["0"])
    local.clear_away(slurm)
    assert not {"slurm", "study.db-desk"} & {path.name for path in slurm.folder.iterdir()}


def test_a_trial_waits_only_once_for_a_silent_command_and_obeys_a_late_decision(monkeypatch):
    monkeypatch.setattr(task, "_PATIENCE", 0.05)
    running = task.Task(3, "trial")
    running.sends(EpochReport(1, 1.0))
    assert wait_until(running.due_answers) == [Decision.CONTINUE]
    running.sends(EpochReport(2, 1.0))
    assert running.due_answers() == [Decision.CONTINUE]
    running.hears(Order("decision", Decision.PAUSE, to=(2, 1)))
    running.hears(Order("decision", Decision.STOP, to=(3, 1)))
    running.sends(EpochReport(3, 1.0))
    assert running.due_answers() == [Decision.STOP]
