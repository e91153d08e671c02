"""Long-lived workers, and the trials and jobs that they run.

- A worker runs one trial at a time, and is never asked to before it is idle.
- After each `Reported` event the trial waits for `answer`, unless an earlier answer covers it.
- Every started trial ends in exactly one `Finished` or `Crashed` event, unless it is killed: then in none.
- A worker that dies or is killed is replaced.
- A trial is started only on a worker that is up, so no wait for a machine counts as the trial's time.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Self, TypeVar

from hpsearch.base.errors import RunError
from hpsearch.base.trial import MAX_RETRIES, Trial, TrialResult
from hpsearch.launchers import gpu_memory
from hpsearch.launchers.base import Answer, Launcher, Reply, Request, Worker
from hpsearch.trials.context import Message, TrainerFactory

T = TypeVar("T")

# TensorFlow never frees all that a trial used, so a worker is replaced at whichever of these comes first.
TRIALS_PER_WORKER = 1_000
GROWTH_PER_WORKER = 600 * 2**20
_FAILED_STARTS = 3


@dataclass(frozen=True)
class Reported:
    number: int
    report: Message


@dataclass(frozen=True)
class Finished:
    number: int
    result: TrialResult
    """An exception in the trainer arrives as `Outcome.FAILED`."""
    seconds: float | None = field(default=None, compare=False)
    """As `Reply.seconds`."""


@dataclass(frozen=True)
class Crashed:
    number: int
    reason: str
    from_outside: bool
    """Whether the worker was taken away, so that a second attempt might succeed."""
    is_blameless: bool = False
    """Whether it is sure that the trial was not the cause."""
    seconds: float | None = field(default=None, compare=False)


PoolEvent = Reported | Finished | Crashed


@dataclass(eq=False)
class _Slot:
    worker: Worker
    trials_left: int
    doing: Literal["start", "load", "trial", "job", None] = "start"
    task: int = -1
    """The number of its trial, or the index of its job."""
    trainer: bytes | None = None
    settled_bytes: int | None = None
    """Its memory after its first trial."""

    def assign(self, request: Request, task: int = -1) -> None:
        self.doing, self.task = request[0], task
        self.worker.send(request)


class Pool:
    """A context manager. Entering launches the workers. `notice` hears what they say as they start."""

    def __init__(self, launcher: Launcher, notice: Callable[[str], None] = lambda _: None) -> None:
        self.launcher = launcher
        self._say_once = cache(notice)
        self._slots: list[_Slot] = []
        self._trainer: bytes | None = None
        self._waiting_jobs: list[int] = []
        self._lost_jobs: Counter[int] = Counter()
        self._answers: dict[int, Any] = {}
        self._failed_starts = 0
        self._demand: Callable[[], float] = lambda: math.inf

    def __enter__(self) -> Self:
        try:
            self._fill()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for slot in self._slots:
            slot.worker.kill()
        while self._slots:
            self._dismiss(self._slots[-1])
        self.launcher.join()

    def load(self, trainer: TrainerFactory, demand: Callable[[], float] = lambda: math.inf) -> None:
        """Have every worker, present and future, build its trainer. `poll` raises if they cannot.

        `demand` tells how many trials could run at once, those that are running included.
        """
        self._trainer, self._demand = self.launcher.pack(trainer), demand

    def adopt(self, is_wanted: Callable[[Trial, float], bool]) -> Iterator[PoolEvent]:
        """Take on the trials that an earlier process left running, and yield what they have done so far.

        `is_wanted` is told of each, and for how many seconds it has run.
        """
        survivors = self.launcher.survivors()
        for worker, trial, seconds, _ in survivors:
            # Its trainer is the earlier process's, so this trial is its last.
            self._slots.append(slot := _Slot(worker, 1, "trial", trial.number))
            if not is_wanted(trial, seconds):
                self._dismiss(slot)
        self._fill(self._demand)
        for _ in range(max((each.replies for each in survivors), default=0)):
            yield from self._listen(0)

    def has_idle_worker(self) -> bool:
        return bool(self._idle())

    def start(self, trial: Trial) -> None:
        self._idle()[0].assign(("trial", trial), trial.number)

    def answer(self, number: int, reply: Answer) -> None:
        """For a question, its answer. For an epoch, a `Decision`, or how many more need no further leave.

        A far worker may run those without waiting, and report them together a moment later.
        """
        if slot := self._running(number):
            slot.worker.send(reply)

    def kill(self, number: int) -> None:
        if slot := self._running(number):
            self._dismiss(slot)

    def poll(self, timeout: float) -> list[PoolEvent]:
        """Wait until something happens. A worker turning idle ends the wait too."""
        self._fill(self._demand)
        for slot in self._doing(None):
            if slot.trainer is not self._trainer:
                slot.trainer = self._trainer
                slot.assign(("load", self._trainer))
        return self._listen(timeout)

    def map(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Run picklable jobs in parallel. `HpsearchError` passes through; other failures are `RunError`."""
        packed = [self.launcher.pack(job) for job in jobs]
        self._answers, self._waiting_jobs, self._lost_jobs = {}, list(range(len(jobs))), Counter()
        self._listen(0)  # A worker may have died while it was idle.
        try:
            while len(self._answers) < len(jobs):
                self._fill(lambda: len(jobs) - len(self._answers))
                for slot in self._doing(None)[: len(self._waiting_jobs)]:
                    index = self._waiting_jobs.pop(0)
                    slot.assign(("job", packed[index]), index)
                self._listen(1)
        finally:
            for slot in self._doing("job"):
                self._dismiss(slot)
        return [self._answers.pop(index) for index in range(len(jobs))]

    def on_each_worker(self, job: Callable[[], T]) -> list[T]:
        """Waits until they have all started."""
        self._fill()
        while self._doing("start"):
            self._listen(1)
            self._fill()
        return self.map([job] * len(self._slots))

    def _doing(self, what: str | None) -> list[_Slot]:
        return [slot for slot in self._slots if slot.doing == what]

    def _idle(self) -> list[_Slot]:
        return [slot for slot in self._doing(None) if self._trainer and slot.trainer is self._trainer]

    def _running(self, number: int) -> _Slot | None:
        return next((slot for slot in self._doing("trial") if slot.task == number), None)

    def _fill(self, demand: Callable[[], float] = lambda: math.inf) -> None:
        first_fill, workers = not self._slots, self.launcher.size()
        if self.launcher.is_on_demand and len(self._slots) > (workers := int(min(workers, demand()))):
            # Those go first that are furthest from being of use.
            spare = [slot for doing in ("start", "load", None) for slot in reversed(self._doing(doing))]
            for slot in spare[: len(self._slots) - workers]:
                self._dismiss(slot)
        while len(self._slots) < workers:
            # Staggered lives keep the workers from all being at their largest at once.
            share = (len(self._slots) + 1) / workers if first_fill else 1
            try:
                self._slots.append(_Slot(self.launcher.launch(), max(1, round(TRIALS_PER_WORKER * share))))
            except OSError as error:
                raise RunError(f"Cannot start a worker process: {error.strerror}.") from None

    def _dismiss(self, slot: _Slot) -> None:
        self._slots.remove(slot)
        slot.worker.close()

    def _listen(self, timeout: float) -> list[PoolEvent]:
        ready = self.launcher.wait([slot.worker for slot in self._slots], timeout)
        events = [self._hear(slot) for slot in list(self._slots) if slot.worker in ready]
        return [event for event in events if event]

    def _hear(self, slot: _Slot) -> PoolEvent | None:
        kind, payload, resident_bytes, *_ = reply = slot.worker.receive()
        if kind == "epoch":
            return Reported(slot.task, payload)
        if kind in ("crashed", "lost", "interrupted"):
            return self._after_death(slot, reply)
        did, slot.doing = slot.doing, None
        if kind == "error":
            if did != "job":
                self._dismiss(slot)
            raise payload
        for sentence in payload if did == "start" else ():
            self._say_once(sentence)
        if did == "job":
            self._answers[slot.task] = payload
        if did != "trial":
            return None
        self._failed_starts = 0
        slot.settled_bytes = slot.settled_bytes or resident_bytes
        slot.trials_left -= 1
        has_grown = resident_bytes - slot.settled_bytes > GROWTH_PER_WORKER
        # A framework keeps the GPU memory that it took, which trials that share the card would lack.
        if not slot.trials_left or has_grown or gpu_memory.ran_out(payload) or slot.worker.is_worn_out():
            self._dismiss(slot)
        return Finished(slot.task, payload, reply.seconds)

    def _after_death(self, slot: _Slot, death: Reply) -> Crashed | None:
        reason, from_outside, is_blameless = (
            death.payload,
            death.kind != "crashed",
            death.kind == "interrupted",
        )
        self._dismiss(slot)
        if slot.doing == "trial":
            self._failed_starts = 0
            return Crashed(slot.task, reason, from_outside, is_blameless, death.seconds)
        if slot.doing == "job":
            self._lost_jobs[slot.task] += not is_blameless
            if not from_outside or self._lost_jobs[slot.task] > MAX_RETRIES:
                raise RunError(reason)
            self._waiting_jobs.insert(0, slot.task)
        elif slot.doing and not is_blameless:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS + (self.launcher.size() if from_outside else 0):
                raise RunError(f"No worker could be started. {reason}")
        return None
