"""The side of every other host in a group: it does what the chief says, and ends as the chief does."""

import json
import pickle
import socket
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from multiprocessing import AuthenticationError
from pathlib import Path
from typing import Any, NoReturn

from hpsearch.base.errors import InputError, RunError
from hpsearch.launchers import shipping
from hpsearch.launchers.base import Reply
from hpsearch.launchers.child import explain
from hpsearch.launchers.rank import Rank
from hpsearch.networks.hosts.handshake import TOKEN_VARIABLE, read_token, shake_hands
from hpsearch.networks.hosts.link import JOIN_SECONDS, RESTART, Link, facts_to_agree_on
from hpsearch.networks.hosts.tf_config import Endpoint, Membership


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
            raise RunError(f"The chief, {chief}, is gone. {RESTART}") from None
        except OSError as error:
            raise RunError(f"The encoded data cannot be written: {error}. TMPDIR sets where.") from None
    if status == 0:
        raise SystemExit(0)
    if status == 130:
        raise KeyboardInterrupt
    raise (InputError if status == 2 else RunError)(f"The chief stopped: {reason}")


def _connect(chief: Endpoint, patience: float) -> Link:
    token, deadline = read_token(chief.host), time.monotonic() + patience
    while True:
        try:
            with ExitStack() as on_failure:
                connection = on_failure.enter_context(socket.create_connection(chief, timeout=10))
                shake_hands(connection, token, as_chief=False)
                on_failure.pop_all()
            return Link(connection)
        except AuthenticationError:
            raise InputError(
                f"This host and the chief, {chief}, do not have the same {TOKEN_VARIABLE}, "
                "or another program listens at that address."
            ) from None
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
