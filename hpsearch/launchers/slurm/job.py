"""One job as the command sees it, and the worker that stands for it in the pool."""

import math
import shutil
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from hpsearch.base.errors import RunError
from hpsearch.base.trial import Decision, EpochReport, Trial
from hpsearch.launchers.base import Answer, Reply, Request, Worker
from hpsearch.launchers.slurm import mail
from hpsearch.launchers.slurm.mail import Letter, Order, Places, Start

_TOO_LATE = Reply("interrupted", "Its Slurm job ended just before it would have begun.")


class Job:
    """All that a later command needs to go on with it is in its folder."""

    def __init__(self, places: Places, name: str, file_delay: float) -> None:
        self.name, self._places, self._reader = name, places, mail.Reader(file_delay)
        self.script, self._orders, self._heard = places.script(name), places.orders(name), places.heard(name)
        for folder in (self._orders, self._heard):
            folder.mkdir(parents=True, exist_ok=True)
        self._next_order, self._next_letter = (
            max(mail.numbers_in(folder), default=-1) + 1 for folder in (self._orders, self._heard)
        )
        self.worker: JobWorker | None = None
        self.free_since = time.monotonic()
        self.farewell: Letter | None = None
        """Set once nothing runs in it any more."""
        self.is_quitting = False
        self.may_be_saving = False
        """Whether its last worker was ended in the middle of its work."""
        if self._next_letter and (last := mail.read(self._heard / str(self._next_letter - 1))).is_last:
            self.farewell = last

        # The queue's thread sets these.
        self.id: str | None = None
        self.ended_as: str | None = None
        self.ended_at = self.limit_at = self.length = math.inf
        """By `time.monotonic`, when it was seen to have ended and when its time is up; and its seconds."""

    @property
    def has_spoken(self) -> bool:
        return self._next_letter > 0

    @property
    def is_usable(self) -> bool:
        return not (self.farewell or self.ended_as or self.is_quitting)

    def send(self, order: Order, about: Path | None = None) -> int:
        """Returns the order's number."""
        try:
            mail.post(self._orders / str(self._next_order), order, about)
            # The pool asks for a trial only after the last one's result is stored.
            for number in mail.numbers_in(self._heard)[:-1] if order.kind == "trial" else ():
                (self._heard / str(number)).unlink()
        except OSError as error:
            raise RunError(f"{self._places.root} cannot be written: {error.strerror}.") from None
        self._next_order += 1
        return self._next_order - 1

    def quit(self, state: str = "COMPLETED") -> None:
        if not self.is_quitting:
            self.is_quitting = True
            with suppress(RunError):  # It is cancelled as well, in the end.
                self.send(Order("quit", state))

    def collect(self, arrived: Collection[int]) -> None:
        """Reads its letters among those numbers in the inbox."""
        while self._next_letter in arrived:
            path = self._places.inbox / f"{self.name}.{self._next_letter}"
            if not (letter := self._reader.take(path)):
                return
            path.rename(self._heard / str(self._next_letter))
            self._next_letter += 1
            self.hear(letter)

    def hear(self, letter: Letter) -> None:
        if letter.is_last:
            self.farewell = letter
        if self.worker:
            self.worker.hear(letter)

    def take_over(self, release: Callable[["JobWorker"], None]) -> tuple["JobWorker", Trial, float] | None:
        """From an earlier run: a worker that has heard all of the last trial, and when that was ordered."""
        if not (last := self._last_trial()):
            return None
        order, trial, sent = last
        (worker := JobWorker(release)).take_over(self, order, "trial")
        for number in mail.numbers_in(self._heard):
            self.hear(mail.read(self._heard / str(number)))
        return worker, trial, sent

    def _last_trial(self) -> tuple[int, Trial, float] | None:
        for number in reversed(mail.numbers_in(self._orders)):
            with suppress(FileNotFoundError):
                if (order := mail.read(path := self._orders / str(number))).kind == "trial":
                    return number, order.payload, path.stat().st_mtime
        return None

    def uses(self, folder: Path) -> bool:
        """Whether that is the folder of the run that started its last worker."""
        return (self.script.parent / folder.name).exists()

    def use(self, folder: Path) -> None:
        for earlier in self.script.parent.glob(f"{mail.RUN_PREFIX}*"):
            earlier.unlink()
        (self.script.parent / folder.name).touch()

    def remove(self) -> None:
        shutil.rmtree(self.script.parent, ignore_errors=True)


class JobWorker(Worker):
    """A job runs one worker after another, so that replacing one costs no wait in the queue."""

    def __init__(self, release: Callable[["JobWorker"], None]) -> None:
        self._release = release
        self.job: Job | None = None
        self.letters: deque[Letter] = deque()
        self.is_working = False
        """Whether it runs something that must not run twice."""
        self.is_closed = self.is_near_its_limit = False
        self.trial_seconds: float | None = None
        """How long its last trial took."""
        self._task, self._is_trial, self._unasked_until = -1, False, 0

    def start_in(self, job: Job, start: Start) -> None:
        job.use(start.folder)
        self.take_over(job, job.send(Order("start", start), start.folder), "start")

    def take_over(self, job: Job, task: int, kind: str) -> None:
        self.job, job.worker = job, self
        self._task, self._unasked_until, self.trial_seconds = task, 0, None
        self._seconds = 0.0
        """How long the task is known to have run."""
        self._is_trial, self.is_working = kind == "trial", kind in ("trial", "job")

    def hear(self, letter: Letter) -> None:
        if letter.task == self._task:
            self.letters.append(letter)
            self._seconds = letter.seconds
            if letter.reply.kind != "epoch" and self.is_working:
                self.trial_seconds = letter.seconds if self._is_trial else None
                self.is_working = False
        elif letter.is_last:
            self.letters.append(letter._replace(reply=_TOO_LATE, seconds=0))
            self.is_working = False

    def lose(self, reply: Reply) -> Letter:
        """For a job that has ended without a last letter."""
        return Letter(reply, self._task, 0, self._seconds, is_last=True)

    def send(self, message: Request | Answer) -> None:
        assert self.job
        if isinstance(message, tuple):
            kind, payload = message
            about = payload.checkpoint.parent if kind == "trial" and payload.checkpoint else None
            self.take_over(self.job, self.job.send(Order(kind, payload), about), kind)
        elif not isinstance(self._last.reply.payload, EpochReport):
            self.job.send(Order("answer", message, (self._task, self._last.nth)))
        elif isinstance(message, int) and self._is_news(message):
            self.job.send(Order("decision", message, (self._task, self._last.nth)))
            self._unasked_until = self._last.nth + message

    def receive(self) -> Reply:
        self._last = self.letters.popleft()
        return self._last.reply._replace(seconds=self._last.seconds)

    def is_worn_out(self) -> bool:
        return self.is_near_its_limit or not (self.job and self.job.is_usable)

    def kill(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._release(self)

    def close(self) -> None:
        self.kill()

    def _is_news(self, decision: int) -> bool:
        """Each order is a file, so leave that the job has anyway, or no longer needs, is not sent."""
        nth = self._last.nth
        is_known = nth + decision // 2 < self._unasked_until <= nth + decision
        return decision < Decision.CONTINUE or not (is_known or self.letters)

    def _death(self) -> Reply:
        return self.receive()
