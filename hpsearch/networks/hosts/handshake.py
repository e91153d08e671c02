"""How the chief and another host prove to each other that they know the group's token.

It comes before anything else is read, since the chief hands out the data and the others unpickle their work.
"""

import os
import socket
import threading
from contextlib import suppress
from ipaddress import ip_address
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

from hpsearch.base.errors import InputError

TOKEN_VARIABLE = "HPSEARCH_TOKEN"
HANDSHAKE_SECONDS = 10.0
_SHORTEST_TOKEN = 16
_REMEDY = f"Give every host the same secret in {TOKEN_VARIABLE}, such as the output of: openssl rand -hex 32"


def loopback_address(host: str) -> str | None:
    """What the name stands for, if it stands for loopback addresses alone."""
    try:
        found = [ip_address(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return None
    is_loopback = all(address.is_loopback for address in found)
    return str(min(found, key=lambda address: address.version)) if is_loopback else None


def read_token(chief_host: str) -> bytes:
    """Empty when none is set, which only a chief on loopback allows."""
    token = os.environ.get(TOKEN_VARIABLE, "")
    if not token and not loopback_address(chief_host):
        raise InputError(
            f"{TOKEN_VARIABLE} is not set, and the chief, {chief_host}, is not on loopback. {_REMEDY}"
        )
    if 0 < len(token) < _SHORTEST_TOKEN:
        raise InputError(f"{TOKEN_VARIABLE} needs at least {_SHORTEST_TOKEN} characters. {_REMEDY}")
    return os.fsencode(token)


def shake_hands(connection: socket.socket, token: bytes, *, as_chief: bool) -> None:
    """Raises AuthenticationError for a wrong answer, and OSError when none comes in time."""
    # Each direction has its own key, or a false chief could have one rank answer another rank's challenge.
    proofs = (b"member " + token, b"chief " + token)
    steps = (deliver_challenge, answer_challenge) if as_chief else (answer_challenge, deliver_challenge)
    connection.setblocking(True)
    # A socket's own time-out would start again with every byte.
    limit = threading.Timer(HANDSHAKE_SECONDS, hang_up, [connection])
    limit.daemon = True
    limit.start()
    try:
        with Connection(os.dup(connection.fileno())) as messages:
            for step, key in zip(steps, proofs, strict=True):
                step(messages, key)
    except EOFError:
        raise ConnectionError("the handshake was not completed") from None
    except AssertionError:  # Python 3.11's word for a message that is no challenge.
        raise AuthenticationError from None
    finally:
        limit.cancel()


def hang_up(connection: socket.socket) -> None:
    """Wakes the thread that is reading from it, as closing would not."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
