"""The hosts of a `multi` group, which together are one worker. The chief sends the others their work.

Its command listens at its address in TF_CONFIG until the others have connected, or to the end if an
evaluator is listed, since the search never waits for one. Worker processes that die or time out are replaced
on every host; when a rank's command dies, all the others end.
"""

import json
import os
import pickle
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, Self

from hpsearch.errors import InputError, RunError
from hpsearch.workers import shipping
from hpsearch.workers.child import explain
from hpsearch.workers.distributed import Caller, DistributedLauncher
from hpsearch.workers.launcher import Reply, Worker
from hpsearch.workers.rank import Rank
from hpsearch.workers.tf_config import Endpoint, Membership

SILENCE_SECONDS = 30
_HEARTBEAT_SECONDS = 2.0
JOIN_SECONDS = 900.0
"""How long the ranks wait for each other at the start."""
_RESTART = "Finished trials are saved. Start the whole group again to resume."
_LONGEST_REPLY = 2**20
_SECONDS_TO_TELL_LATECOMERS = 20.0
_SECONDS_TO_HANG_UP = 10.0


class Link:
    """Carries bytes, and notices when the other end is gone. Any thread may send; one receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for timeout in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # `Connection` knows none of its own.
            connection.setsockopt(socket.SOL_SOCKET, timeout, struct.pack("ll", SILENCE_SECONDS, 0))
        self._socket, self._messages = connection, Connection(os.dup(connection.fileno()))
        self.sending = threading.RLock()
        """Hold it to keep several messages together."""
        self.broken = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def send(self, message: bytes) -> None:
        """A failure shows in `receive`."""
        with self.sending, suppress(OSError):
            try:
                self._messages.send_bytes(message)
            except OSError:
                self._socket.shutdown(socket.SHUT_WR)

    def receive(self, limit: int | None = None) -> bytes:
        """Raises ConnectionError when the other end has closed or stayed silent, or exceeds the limit."""
        try:
            while not (message := self._messages.recv_bytes(limit)):
                pass  # A heartbeat.
        except (EOFError, OSError):
            self.close()
            raise ConnectionError from None
        return message

    def close(self) -> None:
        self.broken.set()
        with suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _beat(self) -> None:
        while not self.broken.wait(_HEARTBEAT_SECONDS):
            self.send(b"")


def facts_to_agree_on(membership: Membership, fingerprint: Mapping[str, str]) -> dict[str, str]:
    hosts = str(len(membership.addresses))
    return {"version of hpsearch": version("hpsearch"), "number of hosts": hosts, **fingerprint}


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

    def provide(self, folder: Path) -> None:
        with self.sending:
            for file in set(shipping.files_in(folder)) - self._files:
                self.tell(["file", file])
                for chunk in shipping.read_chunks(folder, file):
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
        self._door, self._opened = _listen_at(membership.addresses[0]), time.monotonic()
        self._waited = self._formed = False
        threading.Thread(target=self._admit, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def gather(self, fingerprint: Mapping[str, str], patience: float = JOIN_SECONDS) -> None:
        """Wait for every rank, and check that it holds the same data."""
        self._waited = True
        _wait_while(self._missing, time.monotonic() + patience)
        if missing := self._missing():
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

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        statuses = {KeyboardInterrupt: 130, InputError: 2, BaseException: 1}
        status = next((status for kind, status in statuses.items() if isinstance(error, kind)), 0)
        if not self._waited and status != 130:
            _wait_while(self._missing, time.monotonic() + _SECONDS_TO_TELL_LATECOMERS)
        deadline = self._opened + (_SECONDS_TO_TELL_LATECOMERS if status != 130 else 0)
        _wait_while(lambda: len(self._evaluators) < self.membership.evaluators, deadline)
        self._close_door()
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

    def _admit(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._greet, args=(self._door.accept()[0],), daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        """Anything else that connects, such as a health probe, is dropped."""
        with (
            suppress(OSError, ValueError, TypeError, IndexError),
            connection,
            closing(_Peer(connection)) as peer,
        ):
            rank, facts = json.loads(peer.receive(_LONGEST_REPLY))
            if rank is None:
                self._evaluators.append(peer)
                peer.listen()
            elif not self._formed and rank in self._missing():
                peer.address, peer.facts = self.membership.addresses[rank], dict(facts)
                self.peers[rank] = peer
                peer.listen()

    def _close_door(self) -> None:
        with suppress(OSError), self._door:
            self._door.shutdown(socket.SHUT_RDWR)


def _wait_while(condition: Callable[[], object], deadline: float) -> None:
    while condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def _listen_at(address: Endpoint) -> socket.socket:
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


class MultiLauncher(DistributedLauncher):
    """For a chief that has gathered its group. A worker is one fresh process on each host."""

    def __init__(self, chief: Chief, preload: Sequence[str], folder: Path) -> None:
        super().__init__(len(chief.membership.addresses), preload, folder)
        self._peers, self._host = chief.peers, chief.membership.addresses[0].host
        self._one_at_a_time = threading.Lock()

    def launch(self) -> Worker:
        for rank, peer in self._peers.items():
            if peer.broken.is_set():
                raise RunError(f"Rank {rank} ({peer.address}) is gone. {_RESTART}")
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
            closing(Rank(self.folder, self.preload, {}, self._host)) as own,
        ):
            for peer in self._peers.values():
                peer.tell(["open", self.preload])
            try:
                yield call
            finally:
                for peer in self._peers.values():
                    peer.tell(["close"])

    def provide(self, call: Caller) -> list[Future[Reply]]:
        for peer in self._peers.values():
            peer.provide(self.folder)
        return []


def serve_chief(
    membership: Membership,
    fingerprint: Mapping[str, str],
    folder: Path,
    notice: Callable[[str], None],
    patience: float = JOIN_SECONDS,
) -> NoReturn:
    """Ends as the chief does: with SystemExit(0), or the error that has the chief's exit status.

    An evaluator only waits for that, since trials score themselves.
    """
    chief, rank = membership.addresses[0], membership.rank
    if rank is not None:
        notice(f"This is rank {rank}. The chief, {chief}, shows the progress and writes the results.")
    elif len(membership.addresses) > 1 or membership.evaluators:
        notice(f"This evaluator has nothing to do, and ends when the chief, {chief}, does.")
    else:  # Such a chief listens for nobody.
        notice(f"This evaluator has nothing to do. The chief, {chief}, runs the search alone.")
        raise SystemExit(0)
    with closing(_connect(chief, patience)) as link:
        link.send(json.dumps([rank, facts_to_agree_on(membership, fingerprint)]).encode())
        try:
            status, reason = _obey(link, folder, membership.addresses[rank or 0])
        except ConnectionError:
            raise RunError(f"The chief, {chief}, is gone. {_RESTART}") from None
        except OSError as error:
            raise RunError(f"The encoded data cannot be written: {error}. TMPDIR sets where.") from None
    if status == 0:
        raise SystemExit(0)
    if status == 130:
        raise KeyboardInterrupt
    raise (InputError if status == 2 else RunError)(f"The chief stopped: {reason}")


def _connect(chief: Endpoint, patience: float) -> Link:
    deadline = time.monotonic() + patience
    while True:
        try:
            return Link(socket.create_connection(chief, timeout=10))
        except OSError as error:  # Its name may not even resolve before it has started.
            if time.monotonic() > deadline:
                raise RunError(f"The chief, {chief}, did not answer in {patience:.0f} s: {error}.") from None
            time.sleep(0.2)


def _obey(link: Link, folder: Path, address: Endpoint) -> tuple[int, str]:
    def reply_to(method: Callable[..., Reply], arguments: list[Any]) -> None:
        try:
            reply = method(*arguments)
        except Exception as error:
            reply = Reply("crashed", explain(error))
        # JSON, so that the chief never unpickles what came to its open port.
        link.send(json.dumps(reply[:3], default=str).encode())

    with ThreadPoolExecutor(1) as in_order, ExitStack() as opened:
        while True:
            match pickle.loads(link.receive()):
                case ["open", preload]:
                    rank = opened.enter_context(closing(Rank(folder, preload, {}, *address)))
                case ["call", method, *arguments]:
                    in_order.submit(reply_to, getattr(rank, method), arguments)
                case ["close"]:
                    opened.close()
                case ["file", file]:
                    shipping.store(folder, file, iter(lambda: pickle.loads(link.receive()), None))
                case ["end", status, reason]:
                    return status, reason
