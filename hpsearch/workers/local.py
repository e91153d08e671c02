"""Trials in long-lived child processes on this machine."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from multiprocessing.connection import wait
from typing import Any, Self, TypeVar

import cloudpickle

from hpsearch.errors import RunError
from hpsearch.trainables.context import TrainerFactory
from hpsearch.trial import Scalar, Trial
from hpsearch.workers.base import Crashed, Event, Finished, Reported
from hpsearch.workers.process import Process, WorkerProcess
from hpsearch.workers.resources import WORKER_BYTES, auto_workers, thread_environment, worker_environment

__all__ = ["WORKER_BYTES", "LocalExecutor", "auto_workers"]

T = TypeVar("T")

# TensorFlow never frees all that a trial used, so a worker is replaced at whichever of these comes first.
TRIALS_PER_WORKER = 1_000
GROWTH_PER_WORKER = 600 * 2**20
_FAILED_STARTS = 3


class _Doing(Enum):
    STARTING = auto()
    NOTHING = auto()
    LOADING = auto()
    TRIAL = auto()
    JOB = auto()


@dataclass(eq=False)
class _Worker:
    process: Process
    trials_left: int
    gpu: str | None
    doing: _Doing = _Doing.STARTING
    task: int = -1
    """The number of its trial, or the index of its job."""
    trainer: bytes | None = None
    settled_bytes: int | None = None
    """Its memory after its first trial."""


class LocalExecutor:
    """An `Executor`, and a context manager. Entering starts the workers, which import `preload` at once."""

    job_retries = 0
    """How often a job is run again after its worker was taken away."""

    def __init__(self, workers: int, preload: Sequence[str] = (), gpus: Sequence[str] = ()) -> None:
        self.workers = workers
        self._preload, self._gpus = preload, gpus
        self._waiting_jobs: list[int] = []
        self._lost_jobs: Counter[int] = Counter()
        self._pool: list[_Worker] = []
        self._trainer: bytes | None = None
        self._answers: dict[int, Any] = {}
        self._failed_starts = 0

    def __enter__(self) -> Self:
        try:
            self._fill()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._pool:
            worker.process.kill()
        while self._pool:
            self._pool.pop().process.close()

    def limit(self, workers: int) -> None:
        """Lower the number of workers. Call it before giving them work, so that threads can follow."""
        self.workers = max(1, min(self.workers, workers))
        for worker in self._pool[self.workers :]:
            self._dismiss(worker)
        for worker in self._pool:
            worker.process.send(("environment", thread_environment(self.workers)))

    def load(self, trainer: TrainerFactory) -> None:
        self._trainer = self._pack(trainer)

    def has_idle_worker(self) -> bool:
        return self._idle() is not None

    def start(self, trial: Trial) -> None:
        worker = self._idle()
        assert worker is not None
        worker.doing, worker.task = _Doing.TRIAL, trial.number
        worker.process.forget_output()
        worker.process.send(("trial", trial))

    def answer(self, number: int, reply: Scalar) -> None:
        if worker := self._running(number):
            worker.process.send(reply)

    def kill(self, number: int) -> None:
        if worker := self._running(number):
            self._dismiss(worker)

    def poll(self, timeout: float) -> list[Event]:
        self._fill()
        for worker in self._pool:
            if worker.doing is _Doing.NOTHING and worker.trainer is not self._trainer:
                worker.doing, worker.trainer = _Doing.LOADING, self._trainer
                worker.process.send(("load", self._trainer))
        return self._listen(timeout)

    def map(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        packed = [self._pack(job) for job in jobs]
        self._answers, self._waiting_jobs, self._lost_jobs = {}, list(range(len(jobs))), Counter()
        self._listen(0)  # A worker may have died while it was idle.
        try:
            while len(self._answers) < len(jobs):
                self._fill()
                for worker in self._pool:
                    if self._waiting_jobs and worker.doing is _Doing.NOTHING:
                        worker.doing, worker.task = _Doing.JOB, self._waiting_jobs.pop(0)
                        worker.process.forget_output()
                        worker.process.send(("job", packed[worker.task]))
                self._listen(1)
        finally:
            for worker in [worker for worker in self._pool if worker.doing is _Doing.JOB]:
                self._dismiss(worker)
        return [self._answers.pop(index) for index in range(len(jobs))]

    def _idle(self) -> _Worker | None:
        idle = (worker for worker in self._pool if worker.doing is _Doing.NOTHING)
        return next((worker for worker in idle if self._trainer and worker.trainer is self._trainer), None)

    def _running(self, number: int) -> _Worker | None:
        return next((each for each in self._pool if each.doing is _Doing.TRIAL and each.task == number), None)

    def _fill(self) -> None:
        first_fill = not self._pool
        while len(self._pool) < self.workers:
            gpu = min(self._gpus, key=[worker.gpu for worker in self._pool].count, default=None)
            # Staggered lives keep the workers from all being at their largest at once.
            share = (len(self._pool) + 1) / self.workers if first_fill else 1
            life = max(1, round(TRIALS_PER_WORKER * share))
            try:
                self._pool.append(_Worker(self._launch(gpu), life, gpu))
            except OSError as error:
                raise RunError(f"Cannot start a worker process: {error.strerror}.") from None

    def _launch(self, gpu: str | None) -> Process:
        device = {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        return WorkerProcess(self._preload, worker_environment(self.workers) | device)

    def _pack(self, work: object) -> bytes:
        return bytes(cloudpickle.dumps(work))

    def _dismiss(self, worker: _Worker) -> None:
        self._pool.remove(worker)
        worker.process.close()

    def _listen(self, timeout: float) -> list[Event]:
        ready = wait([worker.process.channel for worker in self._pool], timeout)
        events = [self._hear(worker) for worker in list(self._pool) if worker.process.channel in ready]
        return [event for event in events if event]

    def _hear(self, worker: _Worker) -> Event | None:
        if (reply := worker.process.receive()) is None:
            return self._bury(worker)
        kind, payload = reply
        if kind == "epoch":
            return Reported(worker.task, payload)
        did, worker.doing = worker.doing, _Doing.NOTHING
        if kind == "error":
            if did is not _Doing.JOB:
                self._dismiss(worker)
            raise payload
        if did is _Doing.JOB:
            self._answers[worker.task] = payload
        if did is not _Doing.TRIAL:
            return None
        self._failed_starts = 0
        resident = worker.process.resident_bytes()
        worker.settled_bytes = worker.settled_bytes or resident
        worker.trials_left -= 1
        if not worker.trials_left or resident - worker.settled_bytes > GROWTH_PER_WORKER:
            self._dismiss(worker)
        return Finished(worker.task, payload)

    def _bury(self, worker: _Worker) -> Event | None:
        reason, from_outside = worker.process.cause_of_death()
        self._dismiss(worker)
        if worker.doing is _Doing.TRIAL:
            self._failed_starts = 0
            return Crashed(worker.task, reason, from_outside)
        if worker.doing is _Doing.JOB:
            self._lost_jobs[worker.task] += 1
            if not from_outside or self._lost_jobs[worker.task] > self.job_retries:
                raise RunError(reason)
            self._waiting_jobs.insert(0, worker.task)
        elif worker.doing is not _Doing.NOTHING:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS + (self.workers if from_outside else 0):
                raise RunError(f"No worker could be started. {reason}")
        return None
