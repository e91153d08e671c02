"""Gives each of the pool's workers a job, carries their mail, and lets go of the jobs that have no work."""

import os
import shutil
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

from hpsearch.base.errors import RunError
from hpsearch.config.section import digest
from hpsearch.config.settings import Settings
from hpsearch.launchers import shipping
from hpsearch.launchers.base import Launcher, Reply, Survivor, Worker
from hpsearch.launchers.slurm import mail, request
from hpsearch.launchers.slurm.endings import ending, last_words, state_in, with_advice
from hpsearch.launchers.slurm.job import Job, JobWorker
from hpsearch.launchers.slurm.mail import Order, Places, Start
from hpsearch.launchers.slurm.queue import UNLISTED, Queue
from hpsearch.launchers.slurm.scheduler import Scheduler
from hpsearch.storage.claim import Claim
from hpsearch.trials.needs import Needs

DEFAULT_JOBS = 8
_LONGEST_PAUSE = 0.2
_FREE_SECONDS = 0.3
"""How long a job is kept without a worker."""
_SECONDS_FOR_A_LOG = 5.0
_MAY_STILL_RUN = ("NODE_FAIL", UNLISTED)
"""A node that Slurm cannot reach may still reach the disk."""


class SlurmLauncher(Launcher):
    """It touches the jobs of an earlier command only after `survivors`."""

    is_on_demand = outlives_us = True

    def __init__(
        self,
        settings: Settings,
        needs: Needs,
        folder: Path,
        places: Places,
        claim: Claim,
        notice: Callable[[str], None],
        scheduler: Scheduler,
    ) -> None:
        self._settings, self._places, self._claim, self._say_once = settings, places, claim, cache(notice)
        self._grace, self._file_delay = settings.study.grace, settings.slurm.file_delay
        path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        variables = {shipping.FOLDER_VARIABLE: str(folder)}
        self._start = Start(needs, folder, path, os.environ.get("PYTHONPATH"), variables)
        options = request.for_trials(settings)
        self._shape = digest([options, self._script("")])
        """How the names start of the jobs that asked for what this run asks for."""
        for each in (places.inbox, places.jobs, request.log_folder(settings)):
            each.mkdir(parents=True, exist_ok=True)
        self._queue = Queue(scheduler, options, settings.slurm.poll, self._fits)
        self._homeless: list[JobWorker] = []
        self._trial_seconds: deque[float] = deque(maxlen=20)
        self._active_at = self._step_at = 0.0
        self._is_let_go = False

    def size(self) -> int:
        workers = self._settings.study.workers
        return DEFAULT_JOBS if workers == "auto" else workers

    def launch(self) -> Worker:
        self._homeless.append(JobWorker(self._release))
        return self._homeless[-1]

    def pack(self, work: object) -> bytes:
        needs = self._start.needs if self._settings.resources.nodes > 1 else Needs()
        return shipping.pack(work, self._start.folder, needs)

    def wait(self, workers: Collection[Worker], timeout: float) -> Collection[Worker]:
        """The pool has dealt with every earlier reply by now, so what an ended job left can go."""
        self._claim.require()
        until = time.monotonic() + timeout
        while True:
            if time.monotonic() >= self._step_at:
                self._step()
            ready = {worker for worker in workers if isinstance(worker, JobWorker) and worker.letters}
            if ready:
                self._active_at = time.monotonic()
                self._step_at = min(self._step_at, self._active_at + mail.pause_after(0, _LONGEST_PAUSE))
            if ready or time.monotonic() >= until:
                return ready
            time.sleep(max(0, min(self._step_at, until) - time.monotonic()))

    def survivors(self) -> list[Survivor]:
        with tempfile.TemporaryFile(dir=self._places.root) as new:
            now = os.fstat(new.fileno()).st_mtime  # By the clock that stamped the orders.
        begun = []
        for folder in self._places.jobs.iterdir():
            if folder.name not in self._queue.jobs:
                self._queue.add(job := Job(self._places, folder.name, self._file_delay), is_new=False)
                if last := job.take_over(self._release):
                    begun.append(last)
        self._collect()
        for run in set(self._places.root.glob(f"{mail.RUN_PREFIX}*")) - {self._start.folder}:
            if not any(job.uses(run) for job in self._queue.jobs.values()):
                shutil.rmtree(run, ignore_errors=True)
        if working := sum(worker.is_working for worker, *_ in begun):
            self._say_once(f"Taking over from an earlier run. Trials that were still running: {working}.")
        return [
            Survivor(worker, trial, worker.trial_seconds or now - sent, len(worker.letters))
            for worker, trial, sent in begun
        ]

    def let_go(self) -> None:
        self._is_let_go = True

    def explain_standstill(self, reason: str) -> str:
        return with_advice(reason)

    def join(self) -> None:
        self._queue.stop()
        if not self._claim.is_ours():
            return
        if self._is_let_go:
            self._leave_jobs()
            return
        try:
            self._let_trials_save()
        finally:
            if self._queue.drain():
                for job in self._queue.jobs.values():
                    job.remove()
            else:
                name = request.job_name(self._settings)
                self._say_once(f"Warning: some jobs may be left. To end them: scancel --name={name}")

    def _leave_jobs(self) -> None:
        # A detached command may be renewed more often than a job gets to the front of the queue.
        if request.DETACHED_VARIABLE not in os.environ:
            self._queue.cancel_unused()
        if working := sum(bool(job.worker and job.worker.is_working) for job in self._queue.jobs.values()):
            self._say_once(
                f"Trials that go on in their Slurm jobs: {working}. The next `hpsearch run --slurm` takes "
                f"them over. To end them now: scancel --name={request.job_name(self._settings)}"
            )

    def _script(self, name: str) -> str:
        arguments = [self._places.root, name, self._grace, self._file_delay]
        return request.script(self._settings.slurm.setup, "agent", arguments)

    def _step(self) -> None:
        while self._queue.news:
            self._say_once(self._queue.news.popleft())
        if self._queue.error:
            raise self._queue.error
        try:
            self._collect()
            self._house_workers()
            for job in list(self._queue.jobs.values()):
                self._look_after(job)
        except OSError as error:
            raise RunError(f"{self._places.root} cannot be used: {error.strerror}.") from None
        self._step_at = (now := time.monotonic()) + mail.pause_after(now - self._active_at, _LONGEST_PAUSE)

    def _collect(self) -> None:
        for name, numbers in self._places.arrived().items():
            if job := self._queue.jobs.get(name):
                job.collect(numbers)
                self._judge_time_left(job)

    def _judge_time_left(self, job: Job) -> None:
        """A trial should not begin where it would be cut short, if a new job could hold it whole."""
        if (worker := job.worker) and worker.trial_seconds is not None:
            self._trial_seconds.append(worker.trial_seconds)
            needed = max(self._trial_seconds) + request.warning_seconds(self._settings)
            worker.is_near_its_limit = job.limit_at - time.monotonic() < needed < job.length

    def _release(self, worker: JobWorker) -> None:
        if not (job := worker.job) or self._is_let_go or not self._claim.is_ours():
            return
        job.worker, job.free_since, job.may_be_saving = None, time.monotonic(), worker.is_working
        if job.has_spoken and job.is_usable:
            with suppress(RunError):  # The next order finds that out too.
                job.quit() if worker.is_near_its_limit else job.send(Order("end"))

    def _look_after(self, job: Job) -> None:
        if job.worker:
            if job.ended_as and not job.farewell:
                self._give_up_in_time(job, job.worker, job.ended_as)
            return
        is_unwanted = time.monotonic() - job.free_since > _FREE_SECONDS or not self._fits(job)
        if job.farewell or job.ended_as or (is_unwanted and not job.has_spoken):
            self._queue.drop(job)
            job.remove()
        elif is_unwanted:
            job.quit()  # A trial that was stopped may still be saving, which `scancel` would cut short.

    def _give_up_in_time(self, job: Job, worker: JobWorker, state: str) -> None:
        """Its last letters may be on their way, with a result."""
        patience = self._file_delay if worker.is_working else min(self._file_delay, _SECONDS_FOR_A_LOG)
        if worker.is_working and state in _MAY_STILL_RUN:
            job.quit(state)
            patience += self._file_delay + self._grace
        if time.monotonic() - job.ended_at < patience:
            return
        words = last_words(request.log_folder(self._settings) / f"{job.id}.log")
        state = state_in(words) or state
        reply = ending(state, str(job.id), words)
        if not job.has_spoken and state in ("FAILED", "COMPLETED"):
            # One bad node must not end a search that is under way on the others.
            is_alone = not any(each.has_spoken for each in self._queue.jobs.values())
            reply = Reply("crashed" if is_alone else "interrupted", f"Slurm job {job.id} failed. {words}")
            if not is_alone:
                self._say_once(f"Warning: {reply.payload}")
                self._queue.hold()
        job.hear(worker.lose(reply))

    def _fits(self, job: Job) -> bool:
        return job.name.startswith(self._shape)

    def _house_workers(self) -> None:
        if not self._homeless:
            return
        free = [
            job for job in self._queue.jobs.values() if not job.worker and job.is_usable and self._fits(job)
        ]
        free.sort(key=lambda job: job.has_spoken)
        for worker in self._homeless:
            if not worker.is_closed:
                worker.start_in(free.pop() if free else self._new_job(), self._start)
        self._homeless = []

    def _new_job(self) -> Job:
        job = Job(self._places, f"{self._shape}-{uuid4().hex[:12]}", self._file_delay)
        job.script.write_bytes(os.fsencode(self._script(job.name)))
        self._queue.add(job, is_new=True)
        return job

    def _let_trials_save(self) -> None:
        """`scancel` would give them only as long as the cluster allows."""
        busy = [job for job in self._queue.jobs.values() if job.may_be_saving]
        for job in busy:
            job.quit("CANCELLED")
        deadline = time.monotonic() + self._grace + _SECONDS_FOR_A_LOG
        with suppress(OSError):
            while not all(job.farewell or job.ended_as for job in busy) and time.monotonic() < deadline:
                time.sleep(_LONGEST_PAUSE)
                self._collect()
