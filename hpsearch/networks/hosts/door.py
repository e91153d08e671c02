"""The chief's port, which lets in only those that know the group's token."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError

from hpsearch.base.errors import RunError
from hpsearch.networks.hosts.handshake import hang_up, loopback_address, read_token, shake_hands
from hpsearch.networks.hosts.tf_config import Endpoint

MOST_UNPROVEN = 64
"""Handshakes at a time, so that silent connections cannot use up our files. A rank pushed out tries again."""


class Door:
    """Calls `welcome` with each connection that has passed the handshake, in a thread of its own."""

    def __init__(self, address: Endpoint, welcome: Callable[[socket.socket], None]) -> None:
        self.refused: str | None = None
        """The last host that gave a wrong answer."""
        self._token, self._welcome = read_token(address.host), welcome
        self._unproven: list[socket.socket] = []
        self._closed = threading.Event()
        try:
            self._socket = _listen_at(address, has_token=bool(self._token))
        except OSError as error:
            raise RunError(f"TF_CONFIG: the chief cannot listen at {address}: {error.strerror}.") from None
        threading.Thread(target=self._admit, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        hang_up(self._socket)
        self._socket.close()

    def _admit(self) -> None:
        while not self._closed.is_set():
            try:
                connection, (host, *_) = self._socket.accept()
            except OSError:  # Also for a connection that was reset as it waited.
                self._closed.wait(0.05)
                continue
            self._unproven.append(connection)
            for oldest in self._unproven[:-MOST_UNPROVEN]:
                hang_up(oldest)
            threading.Thread(target=self._check, args=(connection, host), daemon=True).start()

    def _check(self, connection: socket.socket, host: str) -> None:
        """Anything else that connects, such as a health probe, is dropped."""
        with connection, suppress(OSError):
            try:
                shake_hands(connection, self._token, as_chief=True)
            except AuthenticationError:
                self.refused = host.removeprefix("::ffff:")
                return
            finally:
                self._unproven.remove(connection)
            self._welcome(connection)


def _listen_at(address: Endpoint, *, has_token: bool) -> socket.socket:
    loopback = loopback_address(address.host)
    # Debian gives a machine's own name a loopback address, by which the other hosts do not know it.
    if not has_token or (loopback and address.host in (loopback, "localhost")):
        host = loopback or "127.0.0.1"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, address.port), family=family)
    # The name may be that of a service in front of this host, and not of one of its own interfaces.
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", address.port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", address.port))
