"""The chief of a `multi` group: an executor whose one worker is all the hosts together.

Its command listens at its address in TF_CONFIG until the others have connected, or to the end if an
evaluator is listed, since the search never waits for one. Worker processes that die or time out are replaced
on every host; when a rank's command dies, all the others end.
"""

import itertools
import json
import pickle
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hpsearch.errors import InputError, RunError
from hpsearch.workers import shipping
from hpsearch.workers.following import JOIN_SECONDS, RESTART, facts_to_agree_on
from hpsearch.workers.link import Link
from hpsearch.workers.rank import Answer, Rank
from hpsearch.workers.team import Launch, TeamExecutor
from hpsearch.workers.tf_config import Address, Membership

_LONGEST_ANSWER = 2**20
_SECONDS_TO_TELL_LATECOMERS = 20.0
_SECONDS_TO_HANG_UP = 10.0


class _Peer:
    """Another task's command."""

    def __init__(self, link: Link, address: Address | None, facts: Mapping[str, str]) -> None:
        self.link, self.address, self.facts = link, address, facts
        self._gone = Answer("lost", f"Its command, at {address}, ended or fell silent.")
        self._tickets, self._waiting = itertools.count(), dict[int, Future[Answer]]()
        self._files: set[shipping.File] = set()

    def tell(self, *message: Any) -> None:
        self.link.send(pickle.dumps(message))

    def call(self, team: int, method: str, arguments: tuple[Any, ...]) -> Answer:
        ticket = next(self._tickets)
        answer = self._waiting[ticket] = Future()
        self.tell("call", team, ticket, method, arguments)
        return self._gone if self.link.broken.is_set() else answer.result()

    def provide(self, folder: Path) -> None:
        with self.link.sending:
            for file in set(shipping.files_in(folder)) - self._files:
                self.tell("file", file)
                for chunk in shipping.read_chunks(folder, file):
                    self.link.send(chunk)
                self._files.add(file)

    def listen(self) -> None:
        with suppress(ConnectionError, ValueError, KeyError, TypeError):
            while True:
                ticket, *answer = json.loads(self.link.receive(_LONGEST_ANSWER))
                self._waiting.pop(ticket).set_result(Answer(*answer))
        self.link.close()
        while self._waiting:
            self._waiting.popitem()[1].set_result(self._gone)


class Group:
    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        self.peers: dict[int, _Peer] = {}
        self._evaluators: list[_Peer] = []
        self._door, self._opened = _listen_at(membership.addresses[0]), time.monotonic()
        self._waited = self._formed = False
        threading.Thread(target=self._admit, daemon=True).start()

    def gather(self, fingerprint: Mapping[str, str], patience: float = JOIN_SECONDS) -> None:
        """Wait for every rank, and check that it holds the same data."""
        self._waited = True
        if missing := self._wait(patience):
            absent = ", ".join(f"rank {rank} ({self.membership.addresses[rank]})" for rank in missing)
            raise RunError(f"The group did not form in {patience:.0f} s. Missing: {absent}.")
        self._formed = True
        if not self.membership.evaluators:
            self._close_door()
        ours = facts_to_agree_on(self.membership, fingerprint)
        for rank, peer in sorted(self.peers.items()):
            if differing := [key for key in {**ours, **peer.facts} if ours.get(key) != peer.facts.get(key)]:
                raise InputError(
                    f"Rank {rank} ({peer.address}) and the chief differ in: {', '.join(differing)}. "
                    "Every host needs the same command and the same data."
                )

    def end(self, status: int, reason: str) -> None:
        if not self._waited and status != 130:
            self._wait(_SECONDS_TO_TELL_LATECOMERS)
        deadline = self._opened + (_SECONDS_TO_TELL_LATECOMERS if status != 130 else 0)
        while len(self._evaluators) < self.membership.evaluators and time.monotonic() < deadline:
            time.sleep(0.05)
        self._close_door()
        peers = [*self.peers.values(), *self._evaluators]
        for peer in peers:
            peer.tell("end", status, reason)
        deadline = time.monotonic() + _SECONDS_TO_HANG_UP
        for peer in peers:  # They hang up first: closing here could discard what they have yet to read.
            peer.link.broken.wait(max(0, deadline - time.monotonic()))
            peer.link.close()

    def _wait(self, patience: float) -> list[int]:
        deadline, ranks = time.monotonic() + patience, range(1, len(self.membership.addresses))
        while True:
            missing = [r for r in ranks if r not in self.peers or self.peers[r].link.broken.is_set()]
            if not missing or time.monotonic() > deadline:
                return missing
            time.sleep(0.05)

    def _admit(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._greet, args=(self._door.accept()[0],), daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        """Anything else that connects, such as a health probe, is dropped."""
        with suppress(OSError, ValueError, TypeError), connection:
            link = Link(connection)
            try:
                rank, facts = json.loads(link.receive(_LONGEST_ANSWER))
                is_taken = self._formed or (rank in self.peers and not self.peers[rank].link.broken.is_set())
                if rank is None:
                    self._evaluators.append(peer := _Peer(link, None, {}))
                    peer.listen()
                elif rank in range(1, len(self.membership.addresses)) and not is_taken:
                    peer = self.peers[rank] = _Peer(link, self.membership.addresses[rank], dict(facts))
                    peer.listen()
            finally:
                link.close()

    def _close_door(self) -> None:
        with suppress(OSError), self._door:
            self._door.shutdown(socket.SHUT_RDWR)


@contextmanager
def leading(membership: Membership) -> Iterator[Group]:
    """However the block ends, the other ranks' commands end the same way."""
    group = Group(membership)
    try:
        yield group
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        group.end(130 if interrupted else 2 if isinstance(error, InputError) else 1, str(error))
        raise
    group.end(0, "")


def _listen_at(address: Address) -> socket.socket:
    try:
        if address.host in ("localhost", "::1") or address.host.startswith("127."):
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            return socket.create_server(address, family=family)
        # The name may be that of a service in front of this host, and not of one of its own interfaces.
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", address.port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", address.port))
    except OSError as error:
        raise RunError(f"TF_CONFIG: the chief cannot listen at {address}: {error.strerror}.") from None


class _Hosts:
    """A `Placement`: one fresh worker on each host."""

    def __init__(self, group: Group, team: int, folder: Path) -> None:
        self._peers, self._team, self._folder = group.peers, team, folder
        self.ranks = len(group.membership.addresses)
        self._own = Rank(folder, group.membership.addresses[0].host)
        for peer in self._peers.values():
            peer.tell("open", team)

    def place(self) -> bool:
        return True

    def call(self, rank: int, method: str, *arguments: Any) -> Answer:
        if rank:
            return self._peers[rank].call(self._team, method, arguments)
        answer: Answer = getattr(self._own, method)(*arguments)
        return answer

    def provide(self, rank: int) -> Answer:
        if rank:
            self._peers[rank].provide(self._folder)
        return Answer("done")

    def release(self) -> None:
        self._own.close()
        for peer in self._peers.values():
            peer.tell("close", self._team)


class GroupExecutor(TeamExecutor):
    """For a group that has gathered."""

    def __init__(self, group: Group, preload: Sequence[str], folder: Path) -> None:
        super().__init__(1, Launch(preload), folder)
        self._group, self._arrays, self._numbers = group, folder, itertools.count()

    def _placement(self) -> _Hosts:
        for rank, peer in self._group.peers.items():
            if peer.link.broken.is_set():
                raise RunError(f"Rank {rank} ({peer.address}) is gone. {RESTART}")
        return _Hosts(self._group, next(self._numbers), self._arrays)
