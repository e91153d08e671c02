"""Ranks that may be anywhere, made to look like one local worker process.

So the rules of `LocalExecutor` hold for a `multi` group and for Ray too. A team lives and dies as one: after
any failure its ranks may be at different collective operations, and only a new team is sure to be in step.
"""

import json
import math
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

from hpsearch.errors import InputError
from hpsearch.trial import Scalar
from hpsearch.workers import shipping
from hpsearch.workers.child import Reply, Request, explain
from hpsearch.workers.local import LocalExecutor
from hpsearch.workers.rank import Answer

_SECONDS_TO_FIND_THE_CAUSE = 35
"""A rank that fails may only have noticed another's death, of which word can take this long."""


class Placement(Protocol):
    """Where one team's ranks are. Once it is released, or a rank is out of reach, calls answer `lost`."""

    ranks: int

    def place(self) -> bool:
        """Wait until there is room. False when it was released first."""

    def call(self, rank: int, method: str, *arguments: Any) -> Answer:
        """Call a method of `Rank`."""

    def provide(self, rank: int) -> Answer:
        """Bring that rank's copy of the encoded data up to date."""

    def release(self) -> None:
        """End the ranks, without waiting for other machines."""


@dataclass(frozen=True)
class Launch:
    """The arguments of `Rank.start`."""

    preload: Sequence[str]
    cores: int | None = None
    environment: Mapping[str, str] = field(default_factory=dict)


class _Death(Exception):
    """Its arguments are those that `cause_of_death` gives."""


class Team:
    """A `Process`. A thread stands at the other end of its channel, and talks to the ranks."""

    def __init__(self, placement: Placement, launch: Launch) -> None:
        self._placement, self._launch = placement, launch
        ours, self._socket = socket.socketpair()
        ours.setblocking(True)
        self._socket.setblocking(True)
        self.channel, self._executor = Connection(ours.detach()), Connection(self._socket.dup().detach())
        self._threads = ThreadPoolExecutor(placement.ranks)
        self._cause, self._resident_bytes = ("The worker was dismissed.", True), 0
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def send(self, message: Request | Scalar) -> None:
        with suppress(OSError):  # `receive` reports the death.
            self.channel.send(message)

    def receive(self) -> Reply | None:
        try:
            reply: Reply = self.channel.recv()
        except (EOFError, OSError):
            return None
        return reply

    def forget_output(self) -> None:
        """Each rank does, when it is given work."""

    def resident_bytes(self) -> int:
        return self._resident_bytes

    def cause_of_death(self) -> tuple[str, bool]:
        return self._cause

    def kill(self) -> None:
        self._placement.release()

    def close(self) -> None:
        self.kill()
        self.channel.close()

    def _serve(self) -> None:
        try:
            if self._placement.place():
                self._form()
                self._executor.send(("done", None))
                while True:
                    self._executor.send(self._handle(self._executor.recv()))
        except _Death as death:
            self._cause = death.args[0], death.args[1]
        except Exception as error:  # Also how it ends once the channel is closed.
            self._cause = explain(error), False
        finally:
            self._placement.release()
            with self._socket, self._executor:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                self._threads.shutdown()

    def _form(self) -> None:
        call, launch = self._placement.call, self._launch
        started = self._on_all(
            lambda rank: call(rank, "start", launch.preload, launch.cores, launch.environment)
        )
        cluster = {"worker": [answer.payload for answer in started]}

        def join(rank: int) -> Answer:
            task = {"type": "worker", "index": rank}
            return call(rank, "join", json.dumps({"cluster": cluster, "task": task}))

        self._on_all(join)

    def _handle(self, request: Request) -> Reply:
        def work(rank: int) -> Answer:
            return self._placement.call(rank, "follow", request) if rank else self._lead(request)

        if request[0] != "trial":
            self._on_all(self._placement.provide)
        answers = self._on_all(work, may_fail=True)
        self._resident_bytes = max(answer.resident_bytes for answer in answers)
        return "done" if answers[0].kind == "done" else "error", answers[0].payload

    def _lead(self, request: Request) -> Answer:
        path, saved = request[1].checkpoint if request[0] == "trial" else None, None
        with suppress(OSError):
            saved = path and path.read_bytes()
        answer = self._placement.call(0, "lead", request, saved)
        while True:
            if path and answer.checkpoint is not None:
                _keep(path, answer.checkpoint)
            for report in answer.earlier:
                self._executor.send(("epoch", report))
                self._executor.recv()  # A stop is given again for every later epoch.
            if answer.kind != "epoch":
                return answer
            self._executor.send(("epoch", answer.payload))
            answer = self._placement.call(0, "lead", self._executor.recv())

    def _on_all(self, work: Callable[[int], Answer], *, may_fail: bool = False) -> list[Answer]:
        """Every rank's answer. With `may_fail`, a failure that leaves the team in step is an answer too."""
        futures = [self._threads.submit(work, rank) for rank in range(self._placement.ranks)]
        waiting, give_up_at = set(futures), math.inf
        failed: list[tuple[int, Answer]] = []
        while waiting and time.monotonic() < give_up_at:
            done, waiting = wait(waiting, 1, FIRST_COMPLETED)
            for future in done:
                if (answer := future.result()).kind == "lost":
                    raise self._death(futures.index(future), answer)
                if answer.problem is not None:
                    failed.append((futures.index(future), answer))
                    give_up_at = min(give_up_at, time.monotonic() + _SECONDS_TO_FIND_THE_CAUSE)
        answers = [] if waiting else [future.result() for future in futures]
        if failed and not (may_fail and _still_in_step(answers)):
            raise self._death(*min(failed, key=lambda each: each[1].kind != "crashed"))
        return answers

    def _death(self, rank: int, answer: Answer) -> _Death:
        whose = f"Rank {rank}: " if self._placement.ranks > 1 else ""
        return _Death(f"{whose}{answer.problem}", answer.kind == "lost")


def _still_in_step(answers: list[Answer]) -> bool:
    if len(answers) == 1:
        return answers[0].kind != "crashed"
    refused = bool(answers) and isinstance(answers[0].payload, InputError)
    return refused and all(answer.kind == "error" for answer in answers)


def _keep(path: Path, checkpoint: bytes) -> None:
    draft = path.with_name(f"{path.name}.partial")
    with suppress(OSError):  # A checkpoint only saves time.
        draft.write_bytes(checkpoint)
        draft.replace(path)


class TeamExecutor(LocalExecutor):
    """An `Executor` whose workers are teams. Each rank has a copy of `folder`, and nothing else of ours."""

    job_retries = 2

    def __init__(self, workers: int, launch: Launch, folder: Path | None) -> None:
        super().__init__(workers)
        self.folder, self._how = folder, launch
        self._teams: list[Team] = []

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for team in self._teams:
            team.thread.join(_SECONDS_TO_FIND_THE_CAUSE)

    def _placement(self) -> Placement:
        raise NotImplementedError

    def _launch(self, gpu: str | None) -> Team:
        self._teams = [team for team in self._teams if team.thread.is_alive()]
        self._teams.append(Team(self._placement(), self._how))
        return self._teams[-1]

    def _pack(self, work: object) -> bytes:
        return shipping.pack(work, self.folder)
