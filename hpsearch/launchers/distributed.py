"""Ranks that may be anywhere, made to look like one local worker process.

They live and die as one: after any failure they may be at different collective operations, and only new ones
are sure to be in step. Each has a copy of the job's folder, or its own part of that, and nothing else of
ours.
"""

import math
import pickle
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError
from hpsearch.base.trial import Decision, EpochReport
from hpsearch.launchers import shipping
from hpsearch.launchers.base import Launcher, Reply, Request, Worker
from hpsearch.launchers.child import explain
from hpsearch.trials.needs import Needs

_SECONDS_TO_FIND_THE_CAUSE = 35
"""A rank that fails may only have noticed another's death, of which word can take this long."""
_DISMISSED = Reply("lost", "The worker was dismissed.")

Caller = Callable[..., Future[Reply]]
"""Takes a rank, the name of a method of `Rank`, and its arguments. A rank out of reach replies `lost`."""


class DistributedLauncher(Launcher):
    def __init__(self, ranks: int, needs: Needs, folder: Path) -> None:
        self.ranks, self.needs, self.folder = ranks, needs, folder
        self._workers: list[_Ranks] = []

    @abstractmethod
    def place(self, is_dismissed: Callable[[], bool]) -> AbstractContextManager[Caller]:
        """Waits for room for one worker's ranks, and ends them with the block."""

    @abstractmethod
    def provide(self, call: Caller) -> list[Future[Reply]]:
        """Bring each rank's copy of the job's folder up to date."""

    def launch(self) -> Worker:
        self._workers = [*(worker for worker in self._workers if worker.thread.is_alive()), _Ranks(self)]
        return self._workers[-1]

    def pack(self, work: object) -> bytes:
        return shipping.pack(work, self.folder, self.needs if self.ranks > 1 else Needs())

    def join(self) -> None:
        for worker in self._workers:
            worker.thread.join(_SECONDS_TO_FIND_THE_CAUSE)


class _Death(Exception):
    """Its argument is the `Reply` that tells the pool."""


class _Ranks(Worker):
    """A thread stands at the other end of the channel, and talks to the ranks."""

    def __init__(self, launcher: DistributedLauncher) -> None:
        self._launcher, self._ranks = launcher, range(launcher.ranks)
        self.channel, self._pool = Pipe()
        self._dismissed, self._cause = Future[Reply](), _DISMISSED
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def kill(self) -> None:
        if not self._dismissed.done():
            self._dismissed.set_result(_DISMISSED)

    def _death(self) -> Reply:
        return self._cause

    def _serve(self) -> None:
        with self._pool:
            try:
                with self._launcher.place(self._dismissed.done) as self._call:
                    self._pool.send(self._start())
                    while True:
                        self._pool.send(self._handle(self._pool.recv()))
            except _Death as death:
                [self._cause] = death.args
            except Exception as error:  # Also how it ends once the channel is closed.
                self._cause = Reply("crashed", explain(error))

    def _start(self) -> Reply:
        started = self._gather([self._call(rank, "address") for rank in self._ranks])
        addresses = [reply.payload[0] for reply in started]
        jobs = [pickle.dumps(partial(self._launcher.needs.join, addresses, rank)) for rank in self._ranks]
        self._gather([self._call(rank, "run", ("job", job)) for rank, job in enumerate(jobs)])
        return Reply("done", [sentence for reply in started for sentence in reply.payload[1]])

    def _handle(self, request: Request) -> Reply:
        kind, trial = request
        if kind != "trial":
            self._gather(self._launcher.provide(self._call))
        home = trial.checkpoint.parent if kind == "trial" and trial.checkpoint else None
        self._halt: int | None = None
        chief = self._call(0, "step", request, home and shipping.take_changes(home, {}))
        others = [self._call(rank, "run", request) for rank in self._ranks[1:]]
        replies = self._gather([chief, *others], home, may_fail=True)
        return Reply(*replies[0][:2], max(reply.resident_bytes for reply in replies))

    def _gather(
        self, calls: list[Future[Reply]], home: Path | None = None, may_fail: bool = False
    ) -> list[Reply]:
        """Every rank's last reply. With `may_fail`, a failure that leaves the ranks in step is one too."""
        waiting, give_up_at = {call: rank for rank, call in enumerate(calls)}, math.inf
        ended: dict[int, Reply] = {}
        while waiting and time.monotonic() < give_up_at:
            done, _ = wait([*waiting, self._dismissed], 1, FIRST_COMPLETED)
            if self._dismissed.done():
                raise _Death(_DISMISSED)
            for rank, reply in sorted((waiting.pop(call), call.result()) for call in done):
                if home:
                    shipping.apply_changes(home, reply.changes)
                for report in reply.earlier:
                    self._ask_pool(report)
                if reply.kind == "epoch":
                    waiting[self._call(rank, "step", self._ask_pool(reply.payload))] = rank
                    continue
                ended[rank] = reply
                if reply.kind == "lost":
                    raise self._death_of(rank, reply)
                if reply.problem is not None:
                    give_up_at = min(give_up_at, time.monotonic() + _SECONDS_TO_FIND_THE_CAUSE)
        replies = [] if waiting else [ended[rank] for rank in sorted(ended)]
        failed = [(rank, reply) for rank, reply in ended.items() if reply.problem is not None]
        if (
            failed
            and len(calls) > 1
            and all(self._launcher.needs.is_out_of_touch(str(each.problem)) for _, each in failed)
        ):
            if waiting:  # They have missed a rank that we miss too, before the launcher has given it up.
                raise self._death_of(min(waiting.values()), Reply("lost", "It has stopped answering."))
            raise self._death_of(failed[0][0], Reply("lost", failed[0][1].problem))
        if failed and not (may_fail and _still_in_step(replies)):
            raise self._death_of(*min(failed, key=lambda each: each[1].kind != "crashed"))
        return replies

    def _ask_pool(self, report: object) -> Any:
        self._pool.send(Reply("epoch", report))
        answer = self._pool.recv()
        if not isinstance(report, EpochReport):
            return answer
        if answer < Decision.CONTINUE:  # For an epoch that ran unasked, it holds for the next one.
            self._halt = answer
        return answer if self._halt is None else self._halt

    def _death_of(self, rank: int, reply: Reply) -> _Death:
        whose = f"Rank {rank}: " if len(self._ranks) > 1 else ""
        return _Death(Reply("lost" if reply.kind == "lost" else "crashed", f"{whose}{reply.problem}"))


def _still_in_step(replies: list[Reply]) -> bool:
    if len(replies) == 1:
        return replies[0].kind != "crashed"
    refused = bool(replies) and isinstance(replies[0].payload, InputError)
    return refused and all(reply.kind == "error" for reply in replies)
