"""Keeps Slurm's queue in step with the jobs that are wanted.

A thread makes the calls, since Slurm may take minutes to answer. It asks about all jobs in one call.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from hpsearch.base.errors import SettingError
from hpsearch.launchers.slurm.job import Job
from hpsearch.launchers.slurm.scheduler import ENDED, TOO_LONG, Listed, Refusal, Scheduler

UNLISTED = "UNLISTED"
"""The state of a job that Slurm has forgotten."""
_USUAL_WAITS = ("None", "Priority", "Resources", "Prolog", "BeginTime")
_SECONDS_TO_DRAIN = 45.0


class Queue:
    def __init__(
        self, scheduler: Scheduler, options: Sequence[str], poll: float, fits: Callable[[Job], bool]
    ) -> None:
        """`fits` tells whether a job asked for those options, which one of an earlier run may not have."""
        self._scheduler, self._options, self._poll, self._fits = scheduler, options, poll, fits
        self.jobs: dict[str, Job] = {}
        """By name. Only the caller's thread changes it, with `add` and `drop`."""
        self.error: Exception | None = None
        """What should end the search."""
        self.news: deque[str] = deque()
        """Sentences for the user."""
        self._known: dict[str, Job] = {}
        """Also those that were dropped, until Slurm lists them no more."""
        self._unsent: deque[Job] = deque()
        self._unwanted: deque[Job] = deque()
        self._is_held = self._is_stopped = self._has_asked = False
        self._wake, self._look_at = threading.Event(), time.monotonic() + poll
        self._thread = threading.Thread(target=self._run, name="hpsearch-slurm", daemon=True)
        self._thread.start()

    def add(self, job: Job, *, is_new: bool) -> None:
        if is_new:
            self._unsent.append(job)
        else:
            self._look_at = 0
        self.jobs[job.name] = self._known[job.name] = job
        self._has_asked = True
        self._wake.set()

    def drop(self, job: Job) -> None:
        """It is cancelled, unless it has ended."""
        del self.jobs[job.name]
        if not (job.farewell or job.ended_as):
            self._unwanted.append(job)
            self._wake.set()

    def hold(self) -> None:
        """Submit nothing until Slurm has been asked again."""
        self._is_held = True

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.set()
        self._thread.join()

    def drain(self) -> bool:
        """After `stop`: cancel every job, and wait until they have left. False if that is not sure."""
        deadline, pause, cancelled = time.monotonic() + _SECONDS_TO_DRAIN, 0.2, set[str]()
        try:
            while self._has_asked and (left := {each.id for each in self._ours() if each.state not in ENDED}):
                if left - cancelled:
                    self._scheduler.cancel(left - cancelled)
                    cancelled |= left
                if time.monotonic() > deadline:
                    return False
                time.sleep(pause)
                pause *= 1.5
        except Refusal:
            return False
        return True

    def cancel_unused(self) -> None:
        """After `stop`: remove the jobs that have not been heard from, and so hold no trial."""
        unused = [job for job in self.jobs.values() if not job.has_spoken]
        kept = self.jobs.keys() - {job.name for job in unused}
        with suppress(Refusal):  # The next run finds them.
            rows = [each for each in self._ours() if each.job_name not in kept]
            if ids := [each.id for each in rows if each.state not in ENDED]:
                self._scheduler.cancel(ids)
            for job in unused:
                del self.jobs[job.name]
                job.remove()

    def _run(self) -> None:
        try:
            self._keep_in_step()
        except Exception as error:  # Or the search would wait for ever.
            self.error = error

    def _keep_in_step(self) -> None:
        while not self._is_stopped:
            self._wake.clear()
            if time.monotonic() >= self._look_at:
                self._look()
            elif self._unwanted:
                unwanted = [self._unwanted.popleft() for _ in range(len(self._unwanted))]
                with suppress(Refusal):  # The next look tries again.
                    if ids := [job.id for job in unwanted if job.id]:
                        self._scheduler.cancel(ids)
            elif self._unsent and not self._is_held:
                self._submit(self._unsent[0])
            else:
                self._wake.wait(self._look_at - time.monotonic())

    def _submit(self, job: Job) -> None:
        try:
            if job.name in self.jobs and job.id is None:
                job.id = self._scheduler.submit(self._options, job.script)
            self._unsent.popleft()
        except Refusal as refusal:
            self.hold()
            if job.name not in self.jobs:  # Its script is gone.
                return
            # Trials that are running are worth more than a prompt error.
            if refusal.will_pass or any(
                each.has_spoken and each.is_usable for each in list(self.jobs.values())
            ):
                self.news.append(f"Slurm takes no more jobs for now, so the rest will wait. {refusal}")
            else:
                self.error = refusal

    def _ours(self) -> list[Listed]:
        return [each for each in self._scheduler.listing() if each.job_name in self._known]

    def _look(self) -> None:
        known, self._look_at = dict(self._known), math.inf
        try:
            rows = self._ours()
            if strays := [
                each.id for each in rows if each.state not in ENDED and each.job_name not in self.jobs
            ]:
                self._scheduler.cancel(strays)
        except Refusal as refusal:
            self.news.append(f"Slurm does not answer. Running trials go on. {refusal}")
            return
        finally:
            self._look_at = min(self._look_at, time.monotonic() + self._poll)
        # Where a submission seemed to fail and was repeated, the job that is still there counts.
        listed = {each.job_name: each for each in sorted(rows, key=lambda x: x.state not in ENDED)}
        unsent, self._is_held = set(self._unsent.copy()), False
        for name, job in known.items():
            if row := listed.get(name):
                self._note(job, row)
            elif name not in self.jobs:
                del self._known[name]
            elif job not in unsent:
                self._note(job, Listed(job.id or "", UNLISTED, None, "", ""))

    def _note(self, job: Job, row: Listed) -> None:
        job.id, now = row.id, time.monotonic()
        if row.state in (*ENDED, UNLISTED):
            if not job.ended_as:
                job.ended_at, job.ended_as = now, row.state
        elif row.state == "PENDING" and self._fits(job):
            if row.is_too_long:
                self.error = SettingError(("slurm", "time"), TOO_LONG)
            elif row.reason not in _USUAL_WAITS:
                self.news.append(f"Jobs are waiting in Slurm's queue, for this reason: {row.reason}.")
        elif row.state == "RUNNING" and row.seconds_left is not None:
            job.limit_at = now + row.seconds_left
            job.length = row.seconds_left if job.length == math.inf else job.length
