"""The chief's side of a group.

Its command listens at its address in TF_CONFIG until the others have connected, or to the end if an
evaluator is listed, since the search never waits for one. Worker processes that die or time out are replaced
on every host; when a rank's command dies, all the others end.
"""

import json
import pickle
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from hpsearch.base.errors import InputError, RunError
from hpsearch.launchers import shipping
from hpsearch.launchers.base import Reply, Worker
from hpsearch.launchers.distributed import Caller, DistributedLauncher
from hpsearch.launchers.rank import Rank
from hpsearch.networks.hosts.door import Door
from hpsearch.networks.hosts.handshake import TOKEN_VARIABLE
from hpsearch.networks.hosts.link import JOIN_SECONDS, RESTART, Link, facts_to_agree_on
from hpsearch.networks.hosts.tf_config import Endpoint, Membership
from hpsearch.trials.needs import Needs

_LONGEST_REPLY = 2**20
_SECONDS_TO_TELL_LATECOMERS = 20.0
_SECONDS_TO_HANG_UP = 10.0


class _Peer(Link):
    """Another task's command. It replies to calls in their order."""

    address: Endpoint | None = None
    facts: Mapping[str, str] = {}

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self._waiting, self._files = deque[Future[Reply]](), set[shipping.File]()

    def tell(self, message: object) -> None:
        self.send(pickle.dumps(message))

    def call(self, *call: Any) -> Future[Reply]:
        self._waiting.append(reply := Future[Reply]())
        self.tell(["call", *call])
        if self.broken.is_set():
            self.close()
        return reply

    def provide(self, files: Mapping[shipping.File, Iterator[bytes]]) -> None:
        with self.sending:
            for file in files.keys() - self._files:
                self.tell(["file", file])
                for chunk in files[file]:
                    self.tell(chunk)
                self.tell(None)
                self._files.add(file)

    def listen(self) -> None:
        while True:
            reply = Reply(*json.loads(self.receive(_LONGEST_REPLY))[:3])
            self._waiting.popleft().set_result(reply)

    def close(self) -> None:
        super().close()
        gone = Reply("lost", f"Its command, at {self.address}, ended or fell silent.")
        with suppress(IndexError):
            while True:
                self._waiting.popleft().set_result(gone)


class Chief:
    """A context manager. However the block ends, the other ranks' commands end the same way."""

    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        self.peers: dict[int, _Peer] = {}
        self._evaluators: list[_Peer] = []
        self._waited = self._formed = False
        self._door, self._opened = Door(membership.addresses[0], self._greet), time.monotonic()

    def __enter__(self) -> Self:
        return self

    def gather(
        self,
        fingerprint: Mapping[str, str],
        patience: float = JOIN_SECONDS,
        notice: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Wait for every rank, and check that it holds the same data."""
        self._waited, deadline = True, time.monotonic() + patience
        _wait_while(lambda: self._missing() and not self._door.refused, deadline)
        if host := self._door.refused:  # It may be a stranger, so the wait goes on.
            notice(f"Refused a connection from {host}, which does not have the chief's {TOKEN_VARIABLE}.")
        _wait_while(self._missing, deadline)
        if missing := self._missing():
            absent = ", ".join(f"rank {rank} ({self.membership.addresses[rank]})" for rank in missing)
            raise RunError(f"The group did not form in {patience:.0f} s. Missing: {absent}.")
        self._formed = True
        if not self.membership.evaluators:
            self._door.close()
        ours = facts_to_agree_on(self.membership, fingerprint)
        for rank, peer in sorted(self.peers.items()):
            if differing := [key for key in {**ours, **peer.facts} if ours.get(key) != peer.facts.get(key)]:
                raise InputError(
                    f"Rank {rank} ({peer.address}) and the chief differ in: {', '.join(differing)}. "
                    "Every host needs the same command and the same data."
                )

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        statuses = {KeyboardInterrupt: 130, InputError: 2, BaseException: 1}
        status = next((status for kind, status in statuses.items() if isinstance(error, kind)), 0)
        if not self._waited and status != 130:
            _wait_while(self._missing, time.monotonic() + _SECONDS_TO_TELL_LATECOMERS)
        deadline = self._opened + (_SECONDS_TO_TELL_LATECOMERS if status != 130 else 0)
        _wait_while(lambda: len(self._evaluators) < self.membership.evaluators, deadline)
        self._door.close()
        peers = [*self.peers.values(), *self._evaluators]
        for peer in peers:
            peer.tell(["end", status, str(error)])
        deadline = time.monotonic() + _SECONDS_TO_HANG_UP
        for peer in peers:  # They hang up first: closing here could discard what they have yet to read.
            peer.broken.wait(max(0, deadline - time.monotonic()))
            peer.close()

    def _missing(self) -> list[int]:
        ranks = range(1, len(self.membership.addresses))
        return [rank for rank in ranks if rank not in self.peers or self.peers[rank].broken.is_set()]

    def _greet(self, connection: socket.socket) -> None:
        with suppress(OSError, ValueError, TypeError, IndexError), closing(_Peer(connection)) as peer:
            rank, facts = json.loads(peer.receive(_LONGEST_REPLY))
            if rank is None:
                self._evaluators.append(peer)
                peer.listen()
            elif not self._formed and rank in self._missing():
                peer.address, peer.facts = self.membership.addresses[rank], dict(facts)
                self.peers[rank] = peer
                peer.listen()


def _wait_while(condition: Callable[[], object], deadline: float) -> None:
    while condition() and time.monotonic() < deadline:
        time.sleep(0.05)


class MultiLauncher(DistributedLauncher):
    """For a chief that has gathered its group. A worker is one fresh process on each host."""

    def __init__(self, chief: Chief, needs: Needs, folder: Path) -> None:
        super().__init__(len(chief.membership.addresses), needs, folder)
        self._peers, self._host = chief.peers, chief.membership.addresses[0].host
        self._one_at_a_time = threading.Lock()

    def launch(self) -> Worker:
        for rank, peer in self._peers.items():
            if peer.broken.is_set():
                raise RunError(f"Rank {rank} ({peer.address}) is gone. {RESTART}")
        return super().launch()

    @contextmanager
    def place(self, is_dismissed: Callable[[], bool]) -> Iterator[Caller]:
        def call(rank: int, method: str, *arguments: Any) -> Future[Reply]:
            if rank:
                return self._peers[rank].call(method, *arguments)
            return thread.submit(getattr(own, method), *arguments)

        with (
            self._one_at_a_time,
            ThreadPoolExecutor(1) as thread,
            closing(Rank(self.folder, self.needs.preload, {}, self._host)) as own,
        ):
            for peer in self._peers.values():
                peer.tell(["open", self.needs.preload])
            try:
                yield call
            finally:
                for peer in self._peers.values():
                    peer.tell(["close"])

    def provide(self, call: Caller) -> list[Future[Reply]]:
        for rank, peer in self._peers.items():
            peer.provide(shipping.files_for(rank, self.ranks, self.folder, self.needs))
        return []
