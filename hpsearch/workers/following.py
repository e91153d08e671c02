"""What a `multi` group's other tasks do: run whatever the chief sends, until it says how it ended."""

import json
import pickle
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from hpsearch.errors import InputError, RunError
from hpsearch.workers import shipping
from hpsearch.workers.child import explain
from hpsearch.workers.link import Link
from hpsearch.workers.rank import CLOSED, Answer, Rank
from hpsearch.workers.tf_config import Address, Membership

JOIN_SECONDS = 900.0
"""How long the ranks wait for each other at the start."""
RESTART = "Finished trials are saved. Start the whole group again to resume."


def facts_to_agree_on(membership: Membership, fingerprint: Mapping[str, str]) -> dict[str, str]:
    hosts = str(len(membership.addresses))
    return {"version of hpsearch": version("hpsearch"), "number of hosts": hosts, **fingerprint}


def follow(
    membership: Membership,
    fingerprint: Mapping[str, str],
    folder: Path,
    notice: Callable[[str], None],
    patience: float = JOIN_SECONDS,
) -> NoReturn:
    """Ends as the chief does: with SystemExit(0), or the error that has the chief's exit status."""
    chief, hello = membership.addresses[0], [membership.rank, facts_to_agree_on(membership, fingerprint)]
    notice(f"This is rank {membership.rank}. The chief, {chief}, shows the progress and writes the results.")
    with closing(_connect(chief, patience)) as link, closing(_Follower(link, membership, folder)) as follower:
        link.send(json.dumps(hello).encode())
        try:
            status, reason = follower.serve()
        except ConnectionError:
            raise RunError(f"The chief, {chief}, is gone. {RESTART}") from None
        except OSError as error:
            raise RunError(f"The encoded data cannot be written: {error}. TMPDIR sets where.") from None
    _end_as_the_chief(status, reason)


def wait_for_chief(
    membership: Membership, notice: Callable[[str], None], patience: float = JOIN_SECONDS
) -> NoReturn:
    """All that an evaluator does, since trials score themselves. It ends as `follow` does."""
    chief = membership.addresses[0]
    if len(membership.addresses) == 1 and not membership.evaluators:  # Such a chief listens for nobody.
        notice(f"This evaluator has nothing to do. The chief, {chief}, runs the search alone.")
        raise SystemExit(0)
    notice(f"This evaluator has nothing to do, and ends when the chief, {chief}, does.")
    with closing(_connect(chief, patience)) as link:
        link.send(json.dumps([None, {}]).encode())
        try:
            _, status, reason = pickle.loads(link.receive())
        except ConnectionError:
            raise RunError(f"The chief, {chief}, is gone. {RESTART}") from None
    _end_as_the_chief(status, reason)


def _end_as_the_chief(status: int, reason: str) -> NoReturn:
    if status == 0:
        raise SystemExit(0)
    if status == 130:
        raise KeyboardInterrupt
    raise (InputError if status == 2 else RunError)(f"The chief stopped: {reason}")


def _connect(chief: Address, patience: float) -> Link:
    deadline = time.monotonic() + patience
    while True:
        try:
            return Link(socket.create_connection(chief, timeout=10))
        except OSError as error:  # Its name may not even resolve before it has started.
            if time.monotonic() > deadline:
                raise RunError(f"The chief, {chief}, did not answer in {patience:.0f} s: {error}.") from None
            time.sleep(0.2)


class _Follower:
    def __init__(self, link: Link, membership: Membership, folder: Path) -> None:
        assert membership.rank is not None
        self._link, self._folder, self._address = link, folder, membership.addresses[membership.rank]
        self._team: int | None = None
        self._rank: Rank | None = None

    def serve(self) -> tuple[int, str]:
        while True:
            match pickle.loads(self._link.receive()):
                case ("open", team):
                    self.close()
                    self._team, self._rank = team, Rank(self._folder, *self._address)
                case ("close", team) if team == self._team:
                    self.close()
                case ("file", file):
                    shipping.store(self._folder, file, self._chunks(file.size))
                case ("call", team, *call):
                    rank = self._rank if team == self._team else None
                    threading.Thread(target=self._answer, args=(rank, *call), daemon=True).start()
                case ("end", status, reason):
                    return status, reason

    def close(self) -> None:
        if self._rank:
            self._rank.close()

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size > 0:
            yield (chunk := self._link.receive())
            size -= len(chunk)

    def _answer(self, rank: Rank | None, ticket: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            answer = getattr(rank, method)(*arguments) if rank else CLOSED
        except Exception as error:
            answer = Answer("crashed", explain(error))
        # JSON, so that the chief never unpickles what came to its open port.
        self._link.send(json.dumps([ticket, *answer[:3]], default=str).encode())
